"""Train BridgePolicy on your own recordings: python -m bridgelab.train_demos FILE"""

import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from bridgelab import pictures
from bridgelab.cloud import Array
from bridgelab.demos import NAMES, Demos, read
from bridgelab.settings import Job, claim, parse_all, refusals, versions, write_json
from bridgelab.training import fit
from bridgepolicy import BridgePolicy, Config, chunk, require

SCORED = 4000  # the most held-out frames that are scored


@dataclass(frozen=True, kw_only=True)
class DemoJob(Job):
    """Train BridgePolicy on a demonstration file, and report its error on held-out episodes."""

    file: tyro.conf.Positional[Path]
    """An .npz, or a zarr store as a folder or a zip."""
    point_cloud_key: str | None = None
    """The name of the (frames, points, 3) array, if it is not point_cloud."""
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
    config: Config = Config(points=128, widths=(64, 128, 256), steps=6000)

    @property
    def name(self) -> str:
        return self.file.resolve().stem


def split(demos: Demos, share: float) -> tuple[Demos, Demos]:
    """The first episodes and the last. Both are views, so nothing is copied."""
    ends = demos.episode_ends
    kept = max(1, len(ends) - max(round(share * len(ends)), share > 0))
    cut = ends[kept - 1]
    first = Demos(demos.point_cloud[:cut], demos.state[:cut], demos.action[:cut], ends[:kept])
    return first, Demos(
        demos.point_cloud[cut:], demos.state[cut:], demos.action[cut:], ends[kept:] - cut
    )


def errors(policy: BridgePolicy, seen: Demos, unseen: Demos) -> dict[str, float]:
    """Mean absolute error over held-out chunks, in the file's units, with two controls."""
    truth, ends = chunk(*unseen, policy.config.horizon).actions.numpy(), unseen.episode_ends
    frames = np.unique(np.linspace(0, len(truth) - 1, SCORED).astype(int))
    # The control's points come from as far into a training episode as the frame is into its own.
    progress = np.interp(frames, np.r_[0, ends], np.arange(len(ends) + 1)) % len(seen.episode_ends)
    others = np.interp(progress, np.arange(len(seen.episode_ends) + 1), np.r_[0, seen.episode_ends])

    def predict(clouds: Array, rows: Array) -> Array:
        parts = np.array_split(np.arange(len(rows)), len(rows) // 32 + 1)
        return np.concatenate(
            [policy.act(clouds[rows[i]], unseen.state[frames[i]], seed=int(i[0])) for i in parts]
        )

    guesses = {
        "policy": predict(unseen.point_cloud, frames),
        "other_points": predict(seen.point_cloud, others.astype(int)),
        "mean_action": seen.action.mean(0, dtype=np.float64),
    }
    return {name: float(np.abs(guess - truth[frames]).mean()) for name, guess in guesses.items()}


def load(job: DemoJob) -> Demos:
    """Read the file, and say what was found."""
    demos, remarks = read(job.file, {role: getattr(job, f"{role}_key") for role in NAMES})
    size, columns = demos.state.shape[1], job.state_columns
    require(
        all(0 <= i < size for i in columns), f"--state-columns must lie between 0 and {size - 1}"
    )
    demos = demos._replace(state=demos.state[:, columns]) if columns else demos
    size, dim = demos.state.shape[1], demos.point_cloud.shape[2]
    require(
        all(i + dim <= size for i in job.config.hand),
        f"--hand needs {dim} columns of the state's {size}",
    )
    print(f"found {len(demos.episode_ends)} episodes, {len(demos.action)} frames")
    for name, array in zip(NAMES, demos[:3]):
        print(f"  {name} {array.shape}, from {array.min():.4g} to {array.max():.4g}")
    for remark in remarks:
        print(f"  note: {remark}")
    return demos


def run(flags: DemoJob) -> None:
    job, began = flags.checked(), time.perf_counter()
    require(0 <= job.held_out < 1, "--held-out is a share: from 0 up to, but not, 1")
    demos = load(job)
    checksums = [zlib.crc32(np.ascontiguousarray(array).data) for array in demos]
    settings = job.settings() | {"file": job.file.resolve().name, "data": checksums}
    if not (result := claim(job.folder, settings)):
        hand = demos.state[0, job.config.hand[0] :] if job.config.hand else None
        pictures.cloud(job.folder / "cloud.png", demos.point_cloud[0], hand)
        (seen, unseen), loaded = split(demos, job.held_out), time.perf_counter()
        policy, losses = fit(job, seen)
        policy.notes = {"settings": settings}
        policy.save(job.folder / "policy.pt")
        pictures.loss_curve(job.folder / "loss.png", losses)
        trained, episodes = time.perf_counter(), len(unseen.episode_ends)
        result = {"task": job.name, "method": job.method, "seed": job.seed, "successes": None}
        result |= {
            "episodes": episodes,
            "error": errors(policy, seen, unseen) if episodes else None,
        }
        phases = np.diff([began, loaded, trained, time.perf_counter()]).round(2).tolist()
        result |= {"seconds": dict(zip(("load", "train", "evaluate"), phases))}
        write_json(
            job.folder / "result.json", result | {"settings": settings, "versions": versions()}
        )
        (job.folder / "resume.pt").unlink()
    if error := result["error"]:
        print(f"mean absolute error on {result['episodes']} held-out episodes, in action units:")
        print(f"  {error['policy']:10.4g}  the policy")
        print(f"  {error['other_points']:10.4g}  the policy, given another episode's points")
        print(f"  {error['mean_action']:10.4g}  always the mean action")
    else:
        print("no episode was held out, so there is no error to report")
    print(
        f"the policy is in {job.folder / 'policy.pt'}".encode("ascii", "backslashreplace").decode()
    )


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        run(parse_all(DemoJob, argv))


if __name__ == "__main__":
    main()
