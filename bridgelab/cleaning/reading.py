"""A recording while it is being read: what has been settled so far, and on what evidence."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from bridgelab import Array
from bridgelab.demos import Demos
from bridgepolicy import Columns, robust_range, tensor

ROLES = "state", "action"
AHEAD = 3  # frames within which a robot answers a command


@dataclass(frozen=True)
class Overrule:
    """How to read the file, where you know better than its evidence. Columns count from 0."""

    as_recorded: bool = False
    """Cut no frame, replace no value, reinterpret no column and doubt no flag."""
    state_angles: tuple[int, ...] | None = None
    """Exactly these state columns are angles that wrap. With no number, none is."""
    action_angles: tuple[int, ...] | None = None
    """The same for the action."""
    targets: tuple[int, ...] | None = None
    """For each action column, the state column that it is an absolute target for, or -1.
    With no number, none is."""
    ignore_state: tuple[int, ...] | None = None
    """Exactly these state columns are ignored, as a parked joint or a running clock is."""
    wild: Literal["by-evidence", "keep", "replace"] = "by-evidence"
    """What becomes of rare values far from all the others."""
    keep_waits: bool = False
    """Keep the frames in which the operator seems to wait."""
    timing: Literal["by-evidence", "keep", "earlier"] = "by-evidence"
    """earlier: each action was logged with the state that it led to, and moves up a frame."""
    keep_signs: bool = False
    """Leave quaternions and rotation vectors as they are, even if they change sign."""


class Row(NamedTuple):
    what: str
    taken: str
    evidence: str
    overrule: str


def wrap(x: Array, turn: Array | float) -> Array:
    """Differences of angles, by the shorter way round. A turn of 0 is no angle."""
    return x - turn * np.round(x / np.where(turn, turn, 1))


def sound_range(x: Array) -> tuple[Array, Array]:
    low, high = robust_range(tensor(x))
    return low.numpy(), high.numpy()


def correlation(a: Array, b: Array, centred: bool = True) -> Array:
    """Between each column of a and each of b. It is 0 for a constant."""
    if centred and len(a):
        a, b = a - a.mean(0), b - b.mean(0)
    return a.T @ b / (np.outer(np.linalg.norm(a, axis=0), np.linalg.norm(b, axis=0)) + 1e-30)


def cosine(a: Array, b: Array) -> float:
    return correlation(a.reshape(-1, 1), b.reshape(-1, 1), centred=False).item()


class Reading:
    """Printed, it is the table of all that was done. `columns` and `slip` go on to training."""

    def __init__(self, recorded: Demos) -> None:
        self.recorded = recorded
        self.values = {role: np.array(getattr(recorded, role), "f4") for role in ROLES}
        self.turns = {role: np.zeros(self.values[role].shape[1]) for role in ROLES}
        self.rotations: dict[str, set[int]] = {role: set() for role in ROLES}
        self.targets: dict[int, int] = {}
        self.slip = 0.0
        lengths = np.diff(recorded.episode_ends, prepend=0)
        self.episode = np.repeat(np.arange(len(lengths)), lengths)  # of each frame
        self.kept = np.ones(len(self.episode), bool)
        self.rows: list[Row] = []

    def say(self, what: str, taken: str, evidence: str, overrule: str = "") -> None:
        self.rows.append(Row(what, taken, evidence, overrule))

    def pairs(self, apart: int = 1) -> tuple[Array, Array]:
        """Frames, and those so many later in the same episode."""
        first = np.flatnonzero(self.episode[apart:] == self.episode[:-apart])
        return first, first + apart

    def smooth(self, role: str) -> Array:
        """The values, with each angle's jump moved opposite its mean direction."""
        x, angles = self.values[role].astype(float), self.turns[role] > 0
        turns = self.turns[role][angles]
        heading = np.angle(np.exp(2j * np.pi * x[:, angles] / turns).mean(0)) * turns / (2 * np.pi)
        x[:, angles] = heading + wrap(x[:, angles] - heading, turns)
        return x

    def steps(self, role: str, apart: int = 1, columns: Any = slice(None)) -> Array:
        """The changes over `pairs`."""
        now, later = self.pairs(apart)
        x = self.values[role][:, columns].astype(float)
        return wrap(x[later] - x[now], self.turns[role][columns])

    def jitters(self, x: Array) -> bool:
        """Whether a column is constant, or white noise: as far apart in a step as it ever is."""
        now, later = self.pairs()
        return ((x[later] - x[now]) ** 2).sum() >= 1.3 * len(now) * x.var() or not np.ptp(x)

    @property
    def columns(self) -> Columns:
        state, action = (dict(enumerate(self.turns[role].tolist())) for role in ROLES)
        return Columns(state, action, self.targets)

    def demos(self, wanted: Array | bool = True) -> Demos:
        """The frames to train on, as they were read."""
        frames = np.flatnonzero(self.kept & wanted)
        seen = self.recorded.point_cloud
        ends = np.unique(np.searchsorted(frames, self.recorded.episode_ends))
        state, action = (self.values[role][frames] for role in ROLES)
        return Demos(
            seen if len(frames) == len(seen) else seen[frames], state, action, ends[ends > 0]
        )

    def __iter__(self) -> Iterator[str]:
        """The table's lines."""
        rows = [Row("what", "taken for", "evidence", "to overrule"), *self.rows]
        widths = [max(len(row[i]) for row in rows) for i in range(len(Row._fields))]
        for row in rows if self.rows else []:
            yield "  ".join(map(str.ljust, row, widths)).rstrip()

    def __str__(self) -> str:
        return "\n".join(self)
