"""Train on people's Push-T demonstrations: python -m bridgelab.train_pusht FILE"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal

import tyro

from bridgelab.baselines import load_policy
from bridgelab.demos import Demos, checksum, read
from bridgelab.evaluation import assess, summary
from bridgelab.job import Job, Presets, Recipe, Trial
from bridgelab.job.command import parse, refusals
from bridgelab.job.run import Result, Run, carry_out
from bridgelab.training import fit
from bridgepolicy import Columns

TARGETS = Columns(dict.fromkeys(range(60), 0), {0: 0, 1: 0}, {0: 0, 1: 1})  # for the agent


@dataclass(frozen=True, kw_only=True)
class Settings(Job):
    """Train BridgePolicy on Diffusion Policy's Push-T recording, and evaluate it in closed loop.

    The flags that most runs need:

      --seed N        another seed           --perception image   pixels in place of keypoints
      --steps N       longer training        --method diffusion   a baseline
      --episodes N    more evaluation        --load policy.pt     evaluate, and do not train
      --out FOLDER    where the run goes     --no-mirror          the recording alone
    """

    file: tyro.conf.Positional[Path]
    """pusht_cchi_v7_replay.zarr, or pusht.zip. docs/pusht.md says how to fetch it."""
    perception: Literal["ours", "cloud", "image"] = "ours"
    """The block's corners go into the state, or through the aligner as a cloud; or the policy
    gets the 96 x 96 image in their place."""
    mirror: bool = True
    """Also learn from each demonstration's mirror image, since the task is symmetric."""
    trial: Trial = Trial(episodes=200, execute=4)
    config: Recipe = Recipe(
        horizon=16,
        widths=(16, 32, 256),
        queries=1,
        point_width=1,
        batch=256,
        steps=14000,
        lr=3e-3,
        strays=0,
        sampling_steps=3,
    )
    presets: ClassVar[Presets] = Job.presets | {
        ("perception", "cloud"): {"hand": (0,), "queries": 8, "point_width": 32, "steps": 7000},
        ("perception", "image"): {
            "queries": 16,
            "point_width": 16,
            "points": 128,
            "batch": 128,
            "steps": 18000,
        },
    }

    @property
    def name(self) -> str:
        return "pusht"


def experiment(recorded: Demos, job: Settings, run: Run) -> Result:
    from bridgelab.sim.pusht import PushT, demonstrations  # an extra

    if job.trial.load:
        policy = load_policy(job.trial.load)
    else:
        with run.phase("collect"):
            shown = demonstrations(recorded, job.perception, job.mirror)
        policy = fit(job, run, shown, TARGETS)
    return assess(job, run, partial(PushT, job.perception), policy)


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        job = parse(Settings, argv)
        recorded, _ = read(job.file, {"point_cloud": "none"})
        result = carry_out(job, partial(experiment, recorded), checksum(recorded))
        print(f"{summary(result)}\nscore: {result['score']:.3f}")


if __name__ == "__main__":
    main()
