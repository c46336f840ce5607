"""Train BridgePolicy on your own recordings: python -m bridgelab.train_demos FILE"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import tyro

from bridgelab import pictures
from bridgelab.cleaning import POINTS, clean, findings
from bridgelab.cloud import Array
from bridgelab.command import parse, refusals
from bridgelab.demos import NAMES, Demos, checksum, read
from bridgelab.job import Job
from bridgelab.run import Result, Run, carry_out
from bridgelab.training import fit
from bridgepolicy import BridgePolicy, Config, chunk, floats, require, wrap

SCORED = 4000  # the most held-out frames that are scored
Layout = tuple[int, list[int]]  # the width of the state in the file, and the columns kept
CLEARLY = 0.9  # an error must fall below this share of a control's to count as better


@dataclass(frozen=True, kw_only=True)
class Settings(Job):
    """Train BridgePolicy on a demonstration file, and report its error on held-out episodes."""

    file: tyro.conf.Positional[Path]
    """An .npz, or a zarr store as a folder or a zip."""
    point_cloud_key: str | None = None
    """The name of the (frames, points, 3) array, if it is not point_cloud; or none."""
    state_key: str | None = None
    """The name of the (frames, numbers) array, if it is not state or agent_pos."""
    action_key: str | None = None
    """The name of the (frames, numbers) array, if it is not action."""
    episode_ends_key: str | None = None
    """The name of the (episodes,) array, if it is not episode_ends."""
    state_columns: tuple[int, ...] = ()
    """The state columns to keep, from 0; all by default. --hand counts among those kept."""
    held_out: float = 0.1
    """The share of episodes, from the file's end, that is scored and not trained on."""
    config: Config = Config(points=POINTS)

    @property
    def name(self) -> str:
        return self.file.resolve().stem

    def check(self) -> None:
        super().check()
        require(0 <= self.held_out < 1, "--held-out is a share: from 0 up to, but not, 1")


def load(job: Settings) -> tuple[Demos, Layout]:
    """Read and clean the file, and say what was found. Also returns the state columns kept."""
    demos, remarks = read(job.file, {role: getattr(job, f"{role}_key") for role in NAMES})
    size = demos.state.shape[1]
    columns = job.state_columns or range(size)
    require(all(0 <= i < size for i in columns), f"--state-columns lie between 0 and {size - 1}")
    shuffled = len(columns) == size and list(columns) != list(range(size))
    require(
        not shuffled, "--state-columns must leave one out: act could not tell the two orders apart"
    )
    demos = demos._replace(state=demos.state[:, columns])
    dim = demos.point_cloud.shape[2]
    fits = all(i + dim <= len(columns) for i in job.config.hand)
    require(fits, f"--hand needs {dim} columns of the state's {len(columns)}")
    frames = len(demos.action)
    demos, mended = clean(demos, job.config.hand)
    print(f"found {len(demos.episode_ends)} episodes, {frames} frames")
    for name, array in zip(NAMES, demos[:3]):
        if array.size:
            print(f"  {name} {array.shape}, from {np.nanmin(array):.4g} to {np.nanmax(array):.4g}")
    for remark in remarks + mended:
        print(f"  note: {remark}")
    return demos, (size, list(columns))


def split(demos: Demos, share: float) -> tuple[Demos, Demos]:
    """The first episodes and the last. Both are views, so nothing is copied."""
    *arrays, ends = demos
    kept = max(1, len(ends) - max(round(share * len(ends)), share > 0))
    cut = ends[kept - 1]
    first = Demos._make([*(array[:cut] for array in arrays), ends[:kept]])
    last = Demos._make([*(array[cut:] for array in arrays), ends[kept:] - cut])
    return first, last


@torch.no_grad()
def errors(policy: BridgePolicy, seen: Demos, unseen: Demos) -> dict[str, float]:
    """Mean absolute error over held-out chunks, in the file's units, with two controls."""
    _, state, truth = chunk(*unseen, policy.config.horizon)
    frames = np.unique(np.linspace(0, len(truth) - 1, SCORED).astype(int))
    # The control's points come from as far into a training episode as the frame is into its own.
    edges, other_edges = np.r_[0, unseen.episode_ends], np.r_[0, seen.episode_ends]
    progress = np.interp(frames, edges, np.arange(len(edges))) % len(seen.episode_ends)
    others = np.interp(progress, np.arange(len(other_edges)), other_edges).astype(int)
    policy.eval()

    def predict(clouds: Array, rows: Array) -> torch.Tensor:
        torch.manual_seed(0)
        guesses = []
        for part in np.array_split(np.arange(len(rows)), len(rows) // 32 + 1):
            points = floats(clouds[rows[part]])
            if points.numel():
                points = policy.workspace.draw(points, points.shape[1], strays=0)
            guesses.append(policy(points, state[frames[part]], policy.config.sampling_steps))
        return torch.cat(guesses)

    guesses = {"policy": predict(unseen.point_cloud, frames)}
    if policy.sizes[0]:
        guesses["other_points"] = predict(seen.point_cloud, others)
    _, seen_state, seen_actions = chunk(None, *seen[1:], policy.config.horizon)
    usual = policy.target(seen_state, seen_actions).mean(0)  # of absolute targets, the mean offset
    guesses["mean_action"] = policy.command(state[frames], usual)
    period = policy.action_range.period
    return {n: float(wrap(g - truth[frames], 0, period).abs().mean()) for n, g in guesses.items()}


def verdict(error: dict[str, float]) -> str:
    if error["policy"] >= CLEARLY * error["mean_action"]:
        return "the policy is no better than the mean action: record more episodes, or check them"
    if "other_points" not in error:
        return "the policy has learnt from the state"
    if error["policy"] >= CLEARLY * error["other_points"]:
        return "the policy ignores its camera: check cloud.png, and vary the scene between episodes"
    return "the policy uses its camera"


def experiment(demos: Demos, layout: Layout, job: Settings, run: Run) -> Result:
    if (path := run.picture("cloud.png")) and demos.point_cloud.size:
        hand = demos.state[0, job.config.hand[0] :] if job.config.hand else None
        pictures.cloud(path, demos.point_cloud[0], hand)
    seen, unseen = split(demos, job.held_out)
    with run.phase("train"):
        policy = fit(job, run, seen, layout=layout)
    for remark in findings(policy):
        print(f"  note: {remark}")
    with run.phase("evaluate"):
        episodes = len(unseen.episode_ends)
        error = errors(policy, seen, unseen) if episodes else None
    return {"successes": None, "episodes": episodes, "error": error}


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        job = parse(Settings, argv)
        demos, layout = load(job)
        result = carry_out(job, partial(experiment, demos, layout), checksum(demos))
        if not (error := result["error"]):
            print("no episode was held out, so there is no error to report")
            return
        print(f"mean absolute error on {result['episodes']} held-out episodes, in action units:")
        print(f"  {error['policy']:10.4g}  the policy")
        if "other_points" in error:
            print(f"  {error['other_points']:10.4g}  the policy, given another episode's points")
        print(f"  {error['mean_action']:10.4g}  always the mean action, or the mean offset")
        print(verdict(error))


if __name__ == "__main__":
    main()
