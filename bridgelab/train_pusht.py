"""Train on people's Push-T demonstrations: python -m bridgelab.train_pusht FILE"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import tyro

from bridgelab.baselines import load_policy
from bridgelab.command import parse, refusals
from bridgelab.demos import Demos, checksum, read
from bridgelab.evaluation import evaluate, summary
from bridgelab.job import Job, Trial
from bridgelab.run import Result, Run, carry_out
from bridgelab.training import fit
from bridgepolicy import Config


@dataclass(frozen=True, kw_only=True)
class Settings(Job):
    """Train BridgePolicy on Diffusion Policy's Push-T recording, and evaluate it in closed loop."""

    file: tyro.conf.Positional[Path]
    """pusht_cchi_v7_replay.zarr, or pusht.zip. docs/pusht.md says how to fetch it."""
    perception: Literal["ours", "cloud"] = "ours"
    """Where the block's corners go: into the state, or through the aligner as a cloud."""
    mirror: bool = True
    """Also learn from each demonstration's mirror image, since the task is symmetric."""
    trial: Trial = Trial(episodes=200, execute=4)
    config: Config = Config(
        horizon=16,
        widths=(16, 32, 256),
        queries=1,
        point_width=1,
        batch=256,
        steps=14000,
        lr=3e-3,
        slip=0,  # the state has more than the agent in it, and all would have to move
        sampling_steps=3,
    )

    @property
    def name(self) -> str:
        return "pusht"

    def implied(self) -> dict[str, Any]:
        cloud = {"hand": (0,), "queries": 8, "point_width": 32, "steps": 7000}
        return (cloud if self.perception == "cloud" else {}) | super().implied()


def experiment(recorded: Demos, job: Settings, run: Run) -> Result:
    from bridgelab.sim.pusht import PushT, demonstrations  # an extra

    as_cloud = job.perception == "cloud"
    if job.trial.load:
        policy = load_policy(job.trial.load)
    else:
        with run.phase("train"):
            policy = fit(job, run, demonstrations(recorded, as_cloud, job.mirror))
    with run.phase("evaluate"):
        calls, gif = job.config.sampling_steps, run.picture("rollout.gif")
        return evaluate(partial(PushT, as_cloud), policy, job.trial, job.seed, calls, gif)


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        job = parse(Settings, argv)
        recorded, _ = read(job.file, {"point_cloud": "none"})
        result = carry_out(job, partial(experiment, recorded), checksum(recorded))
        print(f"{summary(result)}\nscore: {result['score']:.3f}")


if __name__ == "__main__":
    main()
