"""A MuJoCo task with its camera: what the experiments on MetaWorld and Adroit share."""

from collections.abc import Callable
from typing import Any

from bridgelab import demos
from bridgelab.baselines import load_policy
from bridgelab.cloud import Sensor
from bridgelab.job.run import Run
from bridgelab.rollout import collect
from bridgelab.sim.perception import Masked, Task
from bridgepolicy import BridgePolicy, Part


class Stage:
    def __init__(self, make_task: Callable[[], Task], kind: type[Masked], points: int) -> None:
        self.make_task = make_task
        self.kind = kind
        self.sensor = kind.calibrate(make_task(), points)

    def environment(self) -> Masked:
        return self.kind(self.make_task(), self.sensor)

    def record(self, job: Any, run: Run) -> demos.Demos:
        """The expert's demonstrations, which also go into the run's folder."""
        with run.phase("collect"):
            recorded = collect(self.environment(), job.view.demos, job.seed)
            demos.write(run.folder / "demos.npz", recorded, **self.sensor.describe())
        return recorded

    def load(self, job: Any, **own: Part) -> BridgePolicy:
        """The policy that --load names. From now on, the stage has that policy's sensor."""
        policy = load_policy(job.trial.load, **own)
        self.sensor = Sensor.restore(policy.notes.get("sensor") or self.sensor.describe())
        return policy

    @property
    def notes(self) -> dict[str, Any]:
        return {"sensor": self.sensor.describe()}
