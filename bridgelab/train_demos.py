"""Train BridgePolicy on your own recordings: python -m bridgelab.train_demos FILE"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import tyro

from bridgelab import pictures
from bridgelab.cleaning import POINTS, Overrule, Reading, interpret
from bridgelab.demos import NAMES, checksum, read, would_read_images
from bridgelab.evaluation import held_out
from bridgelab.evaluation.attention import looks
from bridgelab.job import Job, Presets, Recipe
from bridgelab.job.command import ascii_only, parse, refusals
from bridgelab.job.run import Result, Run, carry_out
from bridgelab.training import fit
from bridgepolicy import BridgePolicy, require


@dataclass(frozen=True, kw_only=True)
class Settings(Job):
    """Train BridgePolicy on a demonstration file, and report its error on held-out episodes.

    The flags that most runs need:

      --hand I          the hand's x in the state    --perception image   colour, not the cloud
      --displacement D  actions move it by D         --as-recorded        change nothing in the file
      --steps N         longer training              --held-out 0         train on every episode
      --horizon N       actions in a chunk           --device cuda        train on a GPU
      --out FOLDER      where the run goes           --seed N             another seed
    """

    file: tyro.conf.Positional[Path]
    """An .npz, or a zarr store as a folder or a zip."""
    perception: Literal["ours", "image"] = "ours"
    """ours: the file's cloud, or with none its images. image: its images, even beside a cloud."""
    image_key: str | None = None
    """The name of the (frames, rows, columns, 3) array, if it is not image, img or images."""
    point_cloud_key: str | None = None
    """The name of the (frames, points, 3) array, if it is not point_cloud. none: no camera."""
    state_key: str | None = None
    """The name of the (frames, numbers) array, if it is not state or agent_pos."""
    action_key: str | None = None
    """The name of the (frames, numbers) array, if it is not action."""
    episode_ends_key: str | None = None
    """The name of the (episodes,) array, if it is not episode_ends."""
    state_columns: tuple[int, ...] = ()
    """The state columns to keep, from 0; all by default. --hand counts among those kept."""
    held_out: float = 0.1
    """The share of episodes that is scored and not trained on."""
    overrule: Overrule = Overrule()
    config: Recipe = Recipe(points=POINTS)
    presets: ClassVar[Presets] = Job.presets | {
        ("perception", "image"): {
            "points": 64,
            "point_width": 32,
            "optimiser": "soap",
            "steps": 2000,
        }
    }

    @property
    def name(self) -> str:
        return self.file.resolve().stem

    @property
    def keys(self) -> dict[str, str | None]:
        return {role: getattr(self, f"{role}_key") for role in NAMES}

    def completed(self, typed: set[str]) -> Settings:
        if self.perception != "image" and would_read_images(self.file, self.keys):
            return self.changed(perception="image").completed(typed)
        return super().completed(typed)

    def check(self) -> None:
        super().check()
        require(0 <= self.held_out < 1, "--held-out is a share: from 0 up to, but not, 1")


def load(job: Settings) -> tuple[Reading, dict[str, Any]]:
    """Read the file, and say how. Also returns what the policy must know of its layout."""
    demos, about = read(job.file, job.keys, job.perception == "image")
    notes = {"frame": about["frame"]} if about["frame"] else {}
    if columns := list(job.state_columns):
        size = demos.state.shape[1]
        require(
            all(0 <= i < size for i in columns), f"--state-columns lie between 0 and {size - 1}"
        )
        shuffled = len(columns) == size and columns != list(range(size))
        require(not shuffled, "--state-columns must leave one out, or act cannot tell the order")
        demos = demos._replace(state=demos.state[:, columns])
        notes["layout"] = size, columns
    print(f"found {len(demos.episode_ends)} episodes, {len(demos.action)} frames")
    for name, array in zip(
        ["image" if about["frame"] else "point_cloud", "state", "action"], demos
    ):
        if array.size:
            print(f"  {name} {array.shape}, from {np.nanmin(array):.4g} to {np.nanmax(array):.4g}")
    for remark in about["remarks"]:
        print(ascii_only(f"  note: {remark}"))
    reading = interpret(demos, job.config.hand, job.augment.displacement, job.overrule)
    if job.augment.slip is not None:
        reading.rows = [row for row in reading.rows if row.overrule != "--slip"]
    print(f"\n{reading}\nall else is" if reading.rows else "all is", "taken as recorded\n")
    return reading, notes


def draw(run: Run, policy: BridgePolicy, reading: Reading) -> None:
    """Where the encoder looks, in the course of the first episode."""
    images, state, _, ends = reading.recorded
    if images.ndim > 3 and (path := run.picture("looks.png")):
        frames = np.linspace(0, ends[0] - 1, 4).astype(int)
        found = [looks(policy, held_out.accepted(policy, images[t]), state[t]) for t in frames]
        pictures.looks(path, images[frames], found)


def experiment(reading: Reading, notes: dict[str, Any], job: Settings, run: Run) -> Result:
    seen, state, *_ = reading.recorded
    if (path := run.picture("cloud.png")) and seen.ndim == 3 and seen.size:
        pictures.cloud(path, seen[0], state[0, job.config.hand[0] :] if job.config.hand else None)
    held = held_out.choose(reading, job.held_out)
    policy = fit(job, run, reading.demos(~held), reading.columns, notes)
    draw(run, policy, reading)
    with run.phase("evaluate"):
        errors = held_out.errors(policy, reading, held) if held.any() else {}
    episodes = np.unique(reading.episode[held]).tolist()
    result = {"successes": None, "episodes": len(episodes), "held_out": episodes, "error": None}
    return result | errors | {"reading": [row._asdict() for row in reading.rows]}


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        job = parse(Settings, argv)
        reading, notes = load(job)
        if job.augment.slip is None:
            job = job.changed(slip=reading.slip)
        result = carry_out(job, partial(experiment, reading, notes), checksum(reading.recorded))
        print(held_out.report(result))


if __name__ == "__main__":
    main()
