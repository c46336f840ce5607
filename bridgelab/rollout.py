"""The one rollout loop, and what is built on it: starts, observations and demonstrations."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import count
from typing import Protocol

import numpy as np

from bridgelab.camera import Camera
from bridgelab.cloud import Array, Sensor, background_of
from bridgelab.demos import Demos
from bridgelab.settings import Perception
from bridgepolicy import BridgePolicy, require

Actor = Callable[[], Array]  # gives the actions, (n, A), to carry out before it is asked again
SPLITS = "demo", "tune", "test"
MOST = 10**6  # starts of one split and seed


class Task(Hashable, Protocol):
    """What a simulator supplies."""

    package: str  # the simulator's, for the record of versions
    camera: Camera
    limit: int  # steps in an episode
    tail: int  # steps that a demonstration goes on after its first success
    judged_at_end: bool  # whether an evaluation plays on to the limit, to see if success lasts
    upside_down: bool
    box: Array  # the workspace's lowest and highest corner, to which DP3 crops

    def reset(self, start: int) -> None: ...
    def step(self, action: Array) -> bool: ...
    def state(self) -> Array: ...
    def hand(self) -> Array: ...
    def expert(self) -> Array: ...


def start_of(split: str, seed: int, index: int) -> int:
    """The number that fixes an episode. No two (split, seed, index) share one."""
    require(0 <= index < MOST, f"a run has at most {MOST} starts")
    return (seed * len(SPLITS) + SPLITS.index(split)) * MOST + index


def rollout(task: Task, start: int, actor: Actor, tail: int | None = 0) -> list[bool]:
    """Play one episode and return, for each step, whether the task stood solved after it.

    It ends `tail` steps after the first success, or at the task's limit if `tail` is None.
    """
    task.reset(start)
    solved: list[bool] = []
    end = task.limit
    while len(solved) < end:
        for action in actor():
            solved.append(task.step(action))
            if solved[-1] and tail is not None:
                end = min(end, len(solved) + tail)
            if len(solved) == end:
                break
    return solved


def look(task: Task, sensor: Sensor, perception: Perception) -> Array:
    """The points that a policy gets now."""
    if perception == "blind":
        return task.hand()[None]
    depth = task.camera.scene()
    if perception == "dp3":
        return sensor.points(np.minimum(depth, task.camera.body(depth > 0)))
    depth[task.camera.body(sensor.foreground(depth)) < depth] = np.nan  # the robot hides these
    return sensor.points(depth, task.hand())


def pilot(
    task: Task,
    policy: BridgePolicy,
    see: Callable[[], Array],
    execute: int,
    steps: int,
    start: int,
) -> Actor:
    """An actor that looks, predicts a chunk and carries out its first `execute` actions."""
    seeds = np.random.default_rng(start)
    return lambda: policy.act(see(), task.state(), steps, int(seeds.integers(2**31)))[:execute]


def collect(
    task: Task, demos: int, seed: int, points: int, perception: Perception
) -> tuple[Demos, Sensor]:
    """Record the expert's first successful episodes, and the sensor that made their points.

    Each is played twice: once to learn the background, and once to see what stands before it.
    """
    camera, tail = task.camera, task.tail
    starts: list[int] = []
    farthest: list[Array] = []

    def survey() -> Array:
        np.maximum(far, camera.scene(), out=far)
        return task.expert()[None]

    for attempt in count():
        require(attempt < 20 * demos, f"the expert solved only {len(starts)} of {attempt} starts")
        far, start = np.zeros((camera.size, camera.size)), start_of("demo", seed, attempt)
        if any(rollout(task, start, survey, tail)):
            starts.append(start)
            farthest.append(far)
        if len(starts) == demos:
            break
    sensor = Sensor(camera.intrinsics, camera.pose, background_of(farthest), count=points)
    if perception == "dp3":
        sensor = replace(sensor, background=None, box=task.box)
    frames: list[tuple[Array, Array, Array]] = []

    def record() -> Array:
        frames.append((look(task, sensor, perception), task.state(), task.expert()))
        return frames[-1][2][None]

    ends = np.cumsum([len(rollout(task, start, record, tail)) for start in starts])
    clouds, states, actions = (np.stack(column) for column in zip(*frames))
    return Demos(clouds, states, actions, ends), sensor
