"""From a depth image to a small point cloud, for a simulated camera or a real one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bridgepolicy import require

Array = NDArray[Any]


def pixel_rays(intrinsics: Array, pose: Array, pixels: NDArray[np.bool_]) -> Array:
    """For each marked pixel, row by row, the step in the world that one unit of depth makes."""
    v, u = np.nonzero(pixels)
    return np.stack([u, v, np.ones_like(u)], 1) @ np.linalg.inv(intrinsics).T @ pose[:3, :3].T


def background_of(depths: Sequence[Array], margin: float = 1e-4) -> Array:
    """What never moves, from one depth image of each episode: each pixel's farthest depth.

    If no second image confirms that depth, it may be a movable thing at its farthest, which would
    vanish whenever it stood there again. Such a pixel gets no background (inf).
    """
    ranked = np.sort(np.nan_to_num(depths, posinf=0), axis=0)[-2:]
    return np.where((ranked[-1] - ranked[0] <= margin) & (ranked[-1] > 0), ranked[-1], np.inf)


def farthest_points(points: Array, count: int) -> NDArray[np.intp]:
    """Indices of `count` points, each the farthest from those before; too few are repeated."""
    if len(points) <= count:
        return np.arange(count) % len(points)
    points = (points - points.mean(0)).astype(np.float32)
    square, one = (points**2).sum(1), np.ones(len(points), np.float32)
    # |p - q|^2 = -2 p.q + |q|^2 + |p|^2: one product gives the distances to all points
    rows, columns = np.c_[-2 * points, one, square], np.c_[points, square, one].T.copy()
    nearest, chosen = one * np.inf, [square.argmax()]
    for _ in range(count - 1):
        chosen.append(np.minimum(nearest, rows[chosen[-1]] @ columns, out=nearest).argmax())
    return np.array(chosen)


@dataclass(frozen=True, eq=False)
class Sensor:
    """A calibrated depth camera. All lengths share one unit; the defaults are in metres."""

    intrinsics: Array  # (3, 3), as in OpenCV
    pose: Array  # (4, 4), from the camera's frame (x right, y down, z forward) to the robot's
    background: Array | None = None  # a depth image; only what stands before it is kept
    box: Array | None = None  # (2, 3), the lowest and highest corner of what is kept
    count: int = 128  # points in a cloud
    margin: float = 0.003  # how far before the background a point must be; above the depth noise
    focus: float = 0.15  # within about this distance of the hand, points are kept more densely

    def foreground(self, depth: Array) -> NDArray[np.bool_]:
        """The pixels that hold a measurement and are not background."""
        behind = np.inf if self.background is None else self.background
        require(np.shape(behind) in ((), depth.shape), "depth and background differ in size")
        return (depth > 0) & (depth < np.where(behind > 0, behind, np.inf) - self.margin)

    def points(self, depth: Array, hand: Array | None = None) -> NDArray[np.float32]:
        """A cloud (count, 3) in the robot's frame, from depths along the camera's z axis.

        Given the hand's position, sampling favours what is near it, and an empty view gives the
        hand itself. Without it, sampling is even and an empty view is an error.
        """
        require(depth.ndim == 2, f"a depth image is (rows, columns), not {depth.shape}")
        kept = self.foreground(depth)
        points = self.pose[:3, 3] + pixel_rays(self.intrinsics, self.pose, kept) * depth[kept, None]
        if self.box is not None:
            points = points[((points >= self.box[0]) & (points <= self.box[1])).all(1)]
        if hand is None:
            require(len(points), "the camera sees nothing but background")
            return points[farthest_points(points, self.count)].astype(np.float32)
        points = points if len(points) else np.array([hand])
        offsets = points - hand
        lens = offsets / (np.linalg.norm(offsets, axis=1, keepdims=True) + self.focus)
        return points[farthest_points(lens, self.count)].astype(np.float32)

    def describe(self) -> dict[str, Any]:
        """The settings as plain numbers and lists, fit for `policy.notes`."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: np.array(v).tolist() for name, v in values.items() if v is not None}

    @classmethod
    def restore(cls, described: Mapping[str, Any]) -> Self:
        """The sensor that `describe` described. Other entries are ignored."""
        names = [field.name for field in fields(cls) if field.name in described]
        values: dict[str, Any] = {name: np.array(described[name])[()] for name in names}
        return cls(**values)
