"""Train BridgePolicy on an Adroit task: python -m bridgelab.train_adroit door --expert FILE"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tyro

from bridgelab import demos
from bridgelab.baselines import load_policy
from bridgelab.cloud import Sensor
from bridgelab.command import parse, refusals
from bridgelab.evaluation import evaluate, summary
from bridgelab.job import Job, Optimiser, Trial
from bridgelab.rollout import collect
from bridgelab.run import Result, Run, carry_out
from bridgelab.sim.perception import View
from bridgelab.training import fit
from bridgepolicy import Config, require

TASKS = "door", "hammer", "pen"


@dataclass(frozen=True, kw_only=True)
class Settings(Job):
    """Train BridgePolicy on one of Adroit's dexterous-hand tasks, and evaluate it."""

    task: tyro.conf.Positional[str]
    """door, hammer or pen."""
    expert: Path
    """The task's DAPG policy, TASK-v0.pickle. docs/adroit.md says how to fetch it."""
    view: View = View()
    trial: Trial = Trial(execute=2)
    optimiser: Optimiser = "soap"
    config: Config = Config(
        points=48, strays=0, features=128, widths=(64, 64, 128), steps=1000, lr=4e-3
    )

    def implied(self) -> dict[str, Any]:
        return self.view.kind.defaults | super().implied()

    def check(self) -> None:
        from bridgelab.sim.adroit import read_expert  # an extra

        require(self.task in TASKS, f"unknown task {self.task!a}: choose from {', '.join(TASKS)}")
        read_expert(self.task, self.expert)
        super().check()


def experiment(job: Settings, run: Run) -> Result:
    from bridgelab.sim.adroit import Adroit, read_expert

    make_task = partial(Adroit, job.task, read_expert(job.task, job.expert))
    sensor = job.view.kind.calibrate(make_task(), job.view.cloud)
    if job.trial.load:
        policy = load_policy(job.trial.load)
        sensor = Sensor.restore(policy.notes.get("sensor") or sensor.describe())
    else:
        with run.phase("collect"):
            recorded = collect(job.view.kind(make_task(), sensor), job.view.demos, job.seed)
            demos.write(run.folder / "demos.npz", recorded, **sensor.describe())
        with run.phase("train"):
            policy = fit(job, run, recorded, task=job.task, sensor=sensor.describe())
    with run.phase("evaluate"):
        calls, gif = job.config.sampling_steps, run.picture("rollout.gif")
        return evaluate(
            lambda: job.view.kind(make_task(), sensor), policy, job.trial, job.seed, calls, gif
        )


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        print(summary(carry_out(parse(Settings, argv), experiment)))


if __name__ == "__main__":
    main()
