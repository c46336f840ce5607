"""Time and peak memory of each part, at two sizes: python -m bridgelab.timing"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np

from bridgelab import demos
from bridgelab.camera import Camera
from bridgelab.rollout import collect, look
from bridgelab.run import MetaWorldRun
from bridgepolicy import Batch, BridgePolicy, chunk, train

RUN = MetaWorldRun(task="door-open")  # its swinging door makes the camera work hard
Work = Callable[[], object]


def made_up(frames: int, points: int) -> demos.Demos:
    shapes, rng = [(frames, points, 3), (frames, 9), (frames, 4)], np.random.default_rng(0)
    cloud, state, action = (rng.random(shape, np.float32) for shape in shapes)
    return demos.Demos(cloud, state, action, np.array([frames]))


def untrained(size: int) -> tuple[BridgePolicy, Batch]:
    data = chunk(*made_up(600, size * RUN.cloud), RUN.config.horizon)
    return BridgePolicy.for_data(data, replace(RUN.config, points=size * RUN.config.points)), data


def acting(batch: int, steps: int, size: int, _: Path) -> Work:
    policy, data = untrained(size)
    return partial(
        policy.act,
        data.points[:batch].squeeze(0).numpy(),
        data.state[:batch].squeeze(0).numpy(),
        steps,
    )


def training(size: int, _: Path) -> Work:
    policy, data = untrained(size)
    return train(policy, data, RUN.augment.prepare(policy, data)).__next__


def looking(size: int, _: Path) -> Work:
    """Each call replays the next frame of an episode, so that things move."""
    task = RUN.simulator()
    view = task.camera
    task.camera = Camera(
        view.model, view.data, view.pose, view.fovy, view.robot, round(view.size * size**0.5)
    )
    recorded, sensor = collect(task, 2, 0, RUN.cloud, "ours")
    frames = cycle(enumerate(recorded.action[: recorded.episode_ends[0]]))

    def frame() -> None:
        index, action = next(frames)
        if index == 0:
            task.reset(0)
        task.step(action)
        look(task, sensor, "ours")

    return frame


def writing(size: int, folder: Path) -> None:
    demos.write(folder / f"{size}.npz", made_up(size * 15000, 2048))


def loading(size: int, folder: Path) -> Work:
    return partial(demos.read, folder / f"{size}.npz")


def measure(case: Callable[[int, Path], Work], size: int, folder: Path) -> str:
    timer = timeit.Timer(case(size, folder))
    calls = timer.autorange()[0]
    seconds = statistics.median(timer.repeat(3, calls)) / calls
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )
    return f"{1000 * seconds:,.2f} ms, {peak:,.0f} MB"


def main() -> None:
    cases: dict[str, Callable[[int, Path], Work]] = {
        "`act`, 10 steps, 128 points": partial(acting, 1, 10),
        "`act`, 1 step, 128 points": partial(acting, 1, 1),
        "`act` on a batch of 256, 128 points": partial(acting, 256, 10),
        "a training step, 64 points": training,
        "a simulator step and its observation, 16,384 pixels": looking,
        "loading an `.npz` of 2,048 points, 15,000 frames": loading,
    }
    print("| what, at its usual size | usual | ten times that |\n| --- | --- | --- |")
    spawn = multiprocessing.get_context("spawn")  # a fresh process for each, for its own peak
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
    ):
        sizes, folders = (1, 10), [Path(folder)] * 2
        list(pool.map(writing, sizes, folders))
        for name, case in cases.items():
            print(f"| {name} | {' | '.join(pool.map(measure, [case] * 2, sizes, folders))} |")


if __name__ == "__main__":
    main()
