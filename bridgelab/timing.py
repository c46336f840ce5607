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
import torch

from bridgelab import Array, demos
from bridgelab.cleaning import clean
from bridgelab.cloud import Sensor
from bridgelab.export import export
from bridgelab.images import Patches
from bridgelab.training import quick
from bridgelab.training.soap import soap
from bridgepolicy import Batch, Bridge, BridgePolicy, Part, chunk, make_optimiser, train
from train_metaworld import Settings

CLOUD = 128
Work = Callable[[], object]


def made_up(frames: int, points: int) -> demos.Demos:
    shapes, rng = [(frames, points, 3), (frames, 9), (frames, 4)], np.random.default_rng(0)
    cloud, state, action = (rng.random(shape, np.float32) for shape in shapes)
    return demos.Demos(cloud, state, action, np.array([frames]))


def started(size: int, head: Part = Bridge) -> tuple[BridgePolicy, Batch]:
    """A policy of MetaWorld's sizes, after one step of training."""
    config = replace(Settings.config, points=size * Settings.config.points)
    data = chunk(*made_up(600, size * CLOUD), config.horizon)
    policy = BridgePolicy.for_data(data, config, head=head)
    next(train(policy, data))
    return policy, data


def acting(batch: int, steps: int, size: int, _: Path) -> Work:
    policy, data = started(size)
    points, state = (x[:batch].squeeze(0).numpy() for x in data[:2])
    return partial(policy.act, points, state, steps)


def in_runtime(policy: BridgePolicy, file: Path, **inputs: Array) -> Work:
    import onnxruntime  # an extra

    if not file.exists():
        export(policy, file)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return partial(onnxruntime.InferenceSession(file, options).run, None, inputs)


def exported(size: int, folder: Path) -> Work:
    policy, data = started(size)
    points, state = data.points[0].numpy(), data.state[0].numpy()
    return in_runtime(policy, folder / "policy.onnx", points=points, state=state)


def training(size: int, _: Path) -> Work:
    policy, data = started(size, quick(Bridge))
    soap(optimiser := make_optimiser(policy))
    return train(policy, data, Settings.augment.prepare(policy, data), optimiser).__next__


def seeing(through: str, size: int, folder: Path) -> Work:
    """Colour images, of 84 x 84 and of 640 x 480."""
    shape = (84, 84, 3) if size == 1 else (480, 640, 3)
    _, state, action, ends = made_up(64, 1)
    images = np.random.default_rng(0).integers(256, size=(64, *shape), dtype=np.uint8)
    config = replace(Settings.config, point_width=32, points=64)
    data = chunk(images, state, action, ends, config.horizon)
    head = quick(Bridge) if through == "train" else Bridge
    policy = BridgePolicy.for_data(data, config, encoder=Patches, head=head)
    next(steps := train(policy, data))
    if through == "onnx":
        return in_runtime(policy, folder / f"{size}.onnx", image=images[0], state=state[0])
    return steps.__next__ if through == "train" else partial(policy.act, images[0], state[0])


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
        "`act`, an image": partial(seeing, "act"),
        "the ONNX file, an image": partial(seeing, "onnx"),
        "a training step, 64 patches": partial(seeing, "train"),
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
