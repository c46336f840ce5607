"""Columns that jump although the robot does not: angles, quaternions and rotation vectors."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.linalg import norm

from bridgelab import Array
from bridgelab.cleaning.actions import moves
from bridgelab.cleaning.reading import Reading, sound_range
from bridgelab.demos import spans
from bridgepolicy import require


def flips_of(v: Array, now: Array, later: Array) -> Array:
    """The frames after which these 4 or 3 columns change sign, if they can be a rotation."""
    size = norm(v, axis=1)
    flips = now[norm(v[now] + v[later], axis=1) < norm(v[now] - v[later], axis=1) / 4]
    if v.shape[1] == 4:  # a gripper of +-1 beside small moves is as long, but does not trade length
        error = np.quantile(abs(size - 1), 0.98)
        return flips if error < min(0.01, abs(v).max(1).std() / 3) else flips[:0]
    flips = flips[size[flips] > 0.9 * math.pi]
    if not len(flips) or np.quantile(size, 0.98) > 1.002 * math.pi:
        return flips[:0]
    across, left = (np.median(abs(v[flips] + sign * v[flips + 1]), 0) for sign in (-1, 1))
    return flips if (across > 0.05 + 3 * left).sum() >= 2 else flips[:0]  # one alone is an angle


def rotations(reading: Reading, role: str) -> None:
    """q and -q are the same turn. Actions are given one sign; the state is learnt with both."""
    x, (now, later) = reading.values[role], reading.pairs()
    found = []
    for size in [size for size in (4, 3) if size <= x.shape[1]]:
        for first, v in enumerate(sliding_window_view(x, size, 1).swapaxes(0, 1)):
            if len(flips := flips_of(v, now, later)):
                left = norm(v[flips] + v[flips + 1], axis=1).mean() / norm(v[flips], axis=1).mean()
                found.append((size == 3, left, range(first, first + size), len(flips)))
    for vector, _, columns, count in sorted(found, key=lambda one: one[:2]):
        if reading.rotations[role] & {*columns}:
            continue
        reading.rotations[role] |= {*columns}
        what = f"{role} {spans(np.array(columns))}"
        kind = "a rotation vector" if vector else "a quaternion"
        if role == "action":
            v = x[:, columns.start : columns.stop]
            far = v @ np.linalg.eigh(v.T @ v).eigenvectors[:, -1] < 0
            far = ~far if far.mean() > 0.5 else far
            length = norm(v[far], axis=1, keepdims=True) + 1e-9
            v[far] *= 1 - math.tau / length if vector else -1
            smooth = (norm(v[later] - v[now], axis=1) < (math.pi if vector else 1)).all()
            fix = "record two columns of its matrix in its place, or give --keep-signs"
            require(smooth, f"{what} is {kind} that turns too far to have one sign: {fix}")
        taken = f"{kind}, {'given one sign' if role == 'action' else 'left as it is'}"
        reading.say(what, taken, f"changes sign {count} times within episodes", "--keep-signs")


def wraps(reading: Reading, role: str, i: int, turn: float) -> int:
    """How often a column jumps by this turn within an episode, if an angle would jump so."""
    x, steps = reading.values[role][:, i], abs(reading.steps(role, columns=i))
    seam = (steps > 0.8 * turn) & (steps < 1.002 * turn)
    if not seam.any():
        return 0
    low, high = sound_range(x)
    middle = turn / 2 * (low > -0.001 * turn)
    fits = max(middle - low, high - middle) < 0.501 * turn
    glitch = min((x > middle).sum(), (x < middle).sum()) < 3
    usual = np.quantile(np.r_[0, steps[~seam]], 0.9)
    gentle = usual < 0.15 * turn and np.median(turn - steps[seam]) <= 3 * usual + 0.002 * turn
    if not fits or glitch or not gentle or (role == "action" and moves(reading)[i].any()):
        return 0
    if min((x == x.min()).mean(), (x == x.max()).mean()) > 0.02:  # it rests at both ends
        if np.ptp(x) < 0.998 * turn:
            return 0
        switch = turn == 360 and len(np.unique(x)) == 2
        both = f"give --{role}-angles with {i} if it is an angle, and without it if not"
        problem = f"{role} column {i} jumps between limits of {x.min():.4g} and {x.max():.4g}"
        require(not switch and (abs(x - middle) > turn / 4).all(), f"{problem}: {both}")
    return int(seam.sum())


def angles(reading: Reading, role: str, typed: tuple[int, ...] | None) -> None:
    """An angle jumps by a turn within an episode. A rail jumps only between two."""
    x, turns, flag = reading.values[role], reading.turns[role], f"--{role}-angles"
    for i in typed or ():
        require(0 <= i < len(turns), f"{flag} lie between 0 and {len(turns) - 1}")
        low, high = sound_range(x[:, i])
        require(high - low < 361, f"{flag} {i}: it runs from {low:.4g} to {high:.4g}, over a turn")
        turns[i] = math.tau if max(-low, high) < 1.01 * math.tau else 360
        reading.say(f"{role} {i}", f"an angle, with turns of {turns[i]:.3g}", "typed", flag)
    for i in range(len(turns)) if typed is None else ():
        for turn in math.tau, 360:
            if i not in reading.rotations[role] and (count := wraps(reading, role, i, turn)):
                turns[i] = turn
                evidence = f"jumps by one {count} times within episodes"
                reading.say(f"{role} {i}", f"an angle, with turns of {turn:.3g}", evidence, flag)
