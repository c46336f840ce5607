"""Frames in which the operator waited. A policy with no clock would wait there for ever."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bridgelab import Array
from bridgelab.cleaning.reading import Reading, correlation

STILL = 0.01  # of a signal's range: less is no movement
SHORTEST = 4  # frames, at an episode's start. Later on it takes three times as many


def rests(signals: Array, tolerance: Array) -> Iterator[range]:
    """An episode as runs of frames in which nothing moves, but for the last, which is meant."""
    first = 0
    for frame, values in enumerate(signals):
        if (np.abs(values - signals[first]) > tolerance).any():
            yield range(first, frame)
            first = frame


def creeps(rest: Array, tolerance: Array) -> bool:
    """Whether something moves steadily, if too slowly to end the rest."""
    trend = correlation(np.arange(len(rest), dtype=float)[:, None], rest)[0] ** 2
    steady = (trend > 0.6) & (trend * (len(rest) - 2) > 25 * (1 - trend))
    return bool((steady & (np.ptp(rest, axis=0) > tolerance / 10)).any())


def recurs(changes: Array, tolerance: Array) -> bool:
    """Whether many rests end with one and the same change, though each is lost in noise."""
    if len(changes) < 5:
        return False
    error = changes.std(0) / len(changes) ** 0.5
    return bool((abs(changes.mean(0)) > np.maximum(6 * error, tolerance / 10)).any())


def waits(reading: Reading, scene: Array) -> None:
    """A rest is cut only if the action ends it. One that the observation ends waited for that."""
    seen = np.hstack([reading.smooth("state"), scene])
    signals = np.hstack([seen, reading.smooth("action")])
    before, after = reading.pairs(2)
    if not len(before):
        return
    noise = np.median(abs(signals[before] - 2 * signals[before + 1] + signals[after]), 0)
    tolerance = np.maximum(STILL * np.ptp(signals, axis=0), 4 * noise)  # 6.6 deviations
    episodes = pairwise([0, *reading.recorded.episode_ends])
    runs = [(a, run) for a, b in episodes for run in rests(signals[a:b], tolerance)]
    usual = np.median([len(run) for _, run in runs]) if runs else 0
    cut: list[range] = []
    spared: list[range] = []
    for begin, run in runs:
        frames = range(begin + run.start, begin + run.stop)
        if len(run) >= SHORTEST * (3 if run.start else 1) * max(1, usual / 2):
            cued = (abs(signals[frames.stop] - signals[frames.start]) > tolerance)[: seen.shape[1]]
            (spared if cued.any() or creeps(signals[frames], tolerance) else cut).append(frames)
    ends = np.array([frames.stop for frames in cut], np.int64)
    changes, state = signals[ends] - signals[ends - 1], reading.values["state"].shape[1]
    robot, others = slice(state), slice(state, seen.shape[1])
    if recurs(changes[:, others], tolerance[others]) and not recurs(
        changes[:, robot], tolerance[robot]
    ):
        cut, spared = [], spared + cut
    for frames in cut:
        reading.kept[frames] = False
    if cut:
        evidence = f"{len(cut)} rests end with a new action, and nothing new to see"
        reading.say(f"{sum(map(len, cut))} frames", "waiting: cut", evidence, "--keep-waits")
    if spared:
        evidence = f"{len(spared)} rests creep, or end with something new to see"
        reading.say(f"{sum(map(len, spared))} frames", "holding still: kept", evidence)
