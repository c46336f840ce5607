"""Train BridgePolicy on an Adroit task: python -m bridgelab.train_adroit door --expert FILE"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import tyro

from bridgelab.evaluation import assess, summary
from bridgelab.job import Job, Optimiser, Presets, Recipe, Trial
from bridgelab.job.command import parse, refusals
from bridgelab.job.run import Result, Run, carry_out
from bridgelab.sim.perception import PRESETS, View
from bridgelab.sim.stage import Stage
from bridgelab.training import fit
from bridgepolicy import require

TASKS = "door", "hammer", "pen"


@dataclass(frozen=True, kw_only=True)
class Settings(Job):
    """Train BridgePolicy on one of Adroit's dexterous-hand tasks, and evaluate it.

    The flags that most runs need:

      --expert FILE   the DAPG policy        --method diffusion   a baseline
      --seed N        another seed           --load policy.pt     evaluate, and do not train
      --demos N       more demonstrations    --out FOLDER         where the run goes
    """

    task: tyro.conf.Positional[str]
    """door, hammer or pen."""
    expert: Path
    """The task's DAPG policy, TASK-v0.pickle. docs/adroit.md says how to fetch it."""
    view: View = View()
    trial: Trial = Trial(execute=2)
    optimiser: Optimiser = "soap"
    config: Recipe = Recipe(
        points=48, strays=0, features=128, widths=(64, 64, 128), steps=1000, lr=4e-3
    )
    presets: ClassVar[Presets] = Job.presets | PRESETS

    def check(self) -> None:
        from bridgelab.sim.adroit import read_expert  # an extra

        require(self.task in TASKS, f"unknown task {self.task!a}: choose from {', '.join(TASKS)}")
        read_expert(self.task, self.expert)
        super().check()


def experiment(job: Settings, run: Run) -> Result:
    from bridgelab.sim.adroit import Adroit, read_expert

    make_task = partial(Adroit, job.task, read_expert(job.task, job.expert))
    stage = Stage(make_task, job.view.kind, job.view.cloud)
    if job.trial.load:
        policy = stage.load(job)
    else:
        policy = fit(job, run, stage.record(job, run), notes=stage.notes)
    return assess(job, run, stage.environment, policy)


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        print(summary(carry_out(parse(Settings, argv), experiment)))


if __name__ == "__main__":
    main()
