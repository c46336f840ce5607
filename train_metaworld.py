"""Train BridgePolicy on a MetaWorld task: python train_metaworld.py pick-place

Settings, then collect, train and evaluate. Copy this file to start a project of your own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import tyro

from bridgelab.cleaning import POINTS, clean
from bridgelab.evaluation import assess, summary
from bridgelab.job import Job, Optimiser, Presets, Recipe, Trial
from bridgelab.job.command import parse, refusals
from bridgelab.job.run import Result, Run, carry_out
from bridgelab.sim.metaworld import MetaWorld, task_name
from bridgelab.sim.perception import PRESETS, Lab, View
from bridgelab.sim.stage import Stage
from bridgelab.training import Augment, fit
from bridgepolicy import Part, require

OWN: dict[str, Part] = {}  # your own parts, as in {"head": Median}: see docs/extending.md


@dataclass(frozen=True, kw_only=True)
class Settings(Job):
    """Train BridgePolicy on one of MetaWorld's 50 tasks, such as pick-place, and evaluate it.

    The flags that most runs need:

      --seed N        another seed           --method diffusion   a baseline
      --demos N       more demonstrations    --perception image   colour in place of depth
      --steps N       longer training        --rig lab            a noisy camera
      --episodes N    more evaluation        --load policy.pt     evaluate, and do not train
      --out FOLDER    where the run goes     --device cuda        train on a GPU
    """

    task: tyro.conf.Positional[str]
    """The task's name."""
    rig: Literal["clean", "lab"] = "clean"
    """lab: noisy depth, the arm in view, absolute targets and a bumped camera."""
    view: View = View()
    trial: Trial = Trial(execute=2)
    optimiser: Optimiser = "soap"
    # The state is the hand and both fingertips, and an action of 1 moves the hand by 1 cm.
    config: Recipe = Recipe(
        hand=(0, 3, 6),
        horizon=8,
        points=48,
        strays=0.008,
        features=128,
        widths=(16, 32, 128),
        steps=1500,
        lr=4e-3,
    )
    augment: Augment = Augment(displacement=0.01, bump=0, bend=0.5)

    presets: ClassVar[Presets] = {  # other defaults that a flag brings; later ones prevail
        **Job.presets,
        ("predict", "noise"): {"alpha": 0.05, "lr": 8e-3},  # Eq. 6 then teaches the aligner little
        **PRESETS,
        ("displacement", 0): vars(Augment()),
        ("rig", "lab"): {  # what a user's own file gets
            **vars(Recipe(hand=(0, 3, 6), points=POINTS)),
            **vars(Augment()),
            **{"demos": 50, "optimiser": "adamw", "execute": 1},
        },
    }

    def completed(self, typed: set[str]) -> Settings:
        return super().completed(typed).changed(task=task_name(self.task))

    def check(self) -> None:
        super().check()
        own = self.rig == "clean" or self.view.perception == "ours"
        require(own, "--rig lab has its own perception: leave out --perception")


def experiment(job: Settings, run: Run) -> Result:
    camera = Lab if job.rig == "lab" else job.view.kind
    stage = Stage(partial(MetaWorld, job.task), camera, job.view.cloud)

    if job.trial.load:
        policy = stage.load(job, **OWN)
    else:
        recorded = stage.record(job, run)  # the scripted expert acts, and the camera watches
        columns = None
        if job.rig == "lab":  # read as a user's file is
            recorded, reading = clean(recorded, job.config.hand)
            columns = reading.columns
        policy = fit(job, run, recorded, columns, stage.notes, **OWN)  # Algorithm 1

    return assess(job, run, stage.environment, policy)  # Algorithm 2, in closed loop, on new starts


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        print(summary(carry_out(parse(Settings, argv), experiment)))


if __name__ == "__main__":
    main()
