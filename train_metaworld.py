"""Train BridgePolicy on a MetaWorld task: python train_metaworld.py pick-place

Settings, then collect, train and evaluate. Copy this file to start a project of your own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import tyro

from bridgelab import demos
from bridgelab.augment import Augment
from bridgelab.baselines import load_policy
from bridgelab.cleaning import clean
from bridgelab.cloud import Sensor
from bridgelab.command import parse, refusals
from bridgelab.evaluation import evaluate, summary
from bridgelab.job import Job, Optimiser, Trial
from bridgelab.rollout import collect
from bridgelab.run import Result, Run, carry_out
from bridgelab.sim.metaworld import MetaWorld, task_name
from bridgelab.sim.perception import Lab, Masked, View
from bridgelab.training import fit
from bridgepolicy import Config, require


@dataclass(frozen=True, kw_only=True)
class Settings(Job):
    """Train BridgePolicy on one of MetaWorld's 50 tasks, such as pick-place, and evaluate it."""

    task: tyro.conf.Positional[str]
    """The task's name."""
    rig: Literal["clean", "lab"] = "clean"
    """lab: noisy depth, the arm in view, absolute targets and a bumped camera."""
    view: View = View()
    trial: Trial = Trial(execute=2)
    optimiser: Optimiser = "soap"
    # The state is the hand and both fingertips, and an action of 1 moves the hand by 1 cm.
    config: Config = Config(
        hand=(0, 3, 6),
        horizon=8,
        points=48,
        strays=0.025,
        features=128,
        widths=(16, 32, 128),
        steps=1500,
        lr=4e-3,
    )
    augment: Augment = Augment(displacement=0.01, bump=0, bend=0.5, leap=6, overshoot=1)

    def __post_init__(self) -> None:
        object.__setattr__(self, "task", task_name(self.task))

    @property
    def perception(self) -> type[Masked]:
        return Lab if self.rig == "lab" else self.view.kind

    def implied(self) -> dict[str, Any]:
        flags: dict[str, Any] = {"execute": min(self.trial.execute, self.config.horizon)}
        if not self.augment.displacement:
            flags |= vars(Augment())
        if self.method == "bridge" and self.config.prediction == "noise":
            flags |= {"alpha": 0.05, "lr": 8e-3}  # Eq. 6 then teaches the aligner little
        return flags | self.perception.defaults | super().implied()

    def check(self) -> None:
        super().check()
        own = self.rig == "clean" or self.view.perception == "ours"
        require(own, "--rig lab has its own perception: leave out --perception")


def experiment(job: Settings, run: Run) -> Result:
    task = MetaWorld(job.task)
    sensor = job.perception.calibrate(task, job.view.cloud)

    if job.trial.load:
        policy = load_policy(job.trial.load)
        sensor = Sensor.restore(policy.notes.get("sensor") or sensor.describe())
    else:
        with run.phase("collect"):  # the scripted expert acts, and the camera watches
            recorded = collect(job.perception(task, sensor), job.view.demos, job.seed)
            demos.write(run.folder / "demos.npz", recorded, **sensor.describe())
            if job.rig == "lab":  # as a user's file is
                recorded, _ = clean(recorded, job.config.hand)

        with run.phase("train"):  # Algorithm 1
            policy = fit(job, run, recorded, task=job.task, sensor=sensor.describe())

    with run.phase("evaluate"):  # Algorithm 2, in closed loop, from starts that are new to it
        return evaluate(
            lambda: job.perception(MetaWorld(job.task), sensor),
            policy,
            job.trial,
            job.seed,
            job.config.sampling_steps,
            run.picture("rollout.gif"),
        )


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        print(summary(carry_out(parse(Settings, argv), experiment)))


if __name__ == "__main__":
    main()
