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
from pathlib import Path

import numpy as np

from bridgelab import demos
from bridgelab.cleaning import clean
from bridgelab.cloud import Sensor
from bridgelab.export import export
from bridgelab.soap import soap
from bridgelab.speed import hasten
from bridgepolicy import Batch, BridgePolicy, chunk, make_optimiser, train
from train_metaworld import Settings

CLOUD = 128
Work = Callable[[], object]


def made_up(frames: int, points: int) -> demos.Demos:
    shapes, rng = [(frames, points, 3), (frames, 9), (frames, 4)], np.random.default_rng(0)
    cloud, state, action = (rng.random(shape, np.float32) for shape in shapes)
    return demos.Demos(cloud, state, action, np.array([frames]))


def started(size: int) -> tuple[BridgePolicy, Batch]:
    """A policy of MetaWorld's sizes, after one step of training."""
    config = replace(Settings.config, points=size * Settings.config.points)
    data = chunk(*made_up(600, size * CLOUD), config.horizon)
    policy = BridgePolicy.for_data(data, config)
    next(train(policy, data))
    return policy, data


def acting(batch: int, steps: int, size: int, _: Path) -> Work:
    policy, data = started(size)
    points, state = (x[:batch].squeeze(0).numpy() for x in data[:2])
    return partial(policy.act, points, state, steps)


def exported(size: int, folder: Path) -> Work:
    import onnxruntime  # an extra

    policy, data = started(size)
    if not (file := folder / "policy.onnx").exists():
        export(policy, file, calls=10)
    inputs = {"points": data.points[0].numpy(), "state": data.state[0].numpy()}
    return partial(onnxruntime.InferenceSession(file).run, None, inputs)


def training(size: int, _: Path) -> Work:
    policy, data = started(size)
    hasten(policy)
    soap(optimiser := make_optimiser(policy))
    return train(policy, data, Settings.augment.prepare(policy, data), optimiser).__next__


def sensing(size: int, _: Path) -> Work:
    """A noisy table, half of it in the box, so that very many pixels are candidates."""
    rows, columns = round(720 * size**0.5), round(1280 * size**0.5)
    intrinsics = np.array([[rows, 0, columns / 2], [0, rows, rows / 2], [0, 0, 1]])
    depth = np.random.default_rng(0).normal(800, 2, (rows, columns)).astype(np.uint16)
    box = np.array([[-0.4, -0.4, 0], [0.4, 0.4, 1]])
    return partial(Sensor(intrinsics, np.eye(4), box=box, count=1024).points, depth)


def writing(size: int, folder: Path) -> None:
    demos.write(folder / f"{size}.npz", made_up(size * 1500, 2048))


def loading(size: int, folder: Path) -> Work:
    return lambda: clean(demos.read(folder / f"{size}.npz")[0])


def measure(case: Callable[[int, Path], Work], size: int, folder: Path) -> str:
    timer = timeit.Timer(case(size, folder))
    timer.timeit(1)  # a first call fills caches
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
        "the ONNX file, 10 steps, 128 points": exported,
        "a training step, 48 points": training,
        "`Sensor.points`, 720p to 1,024 points": sensing,
        "reading and cleaning 1,500 frames of 2,048 points": loading,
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
