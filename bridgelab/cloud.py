"""From a depth image to a small point cloud, for a simulated camera or a real one."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from bridgelab import Array
from bridgepolicy import require

CANDIDATES = 4096  # pixels, at least, among which a cloud's points are chosen
CELLS = 24  # along each side of the image, for judging how crowded a place is
DEEPEST = 30.0  # no table-top scene is this many metres away, so such depths are millimetres
NEIGHBOURS = np.array([(v, u) for v in (-1, 0, 1) for u in (-1, 0, 1) if v or u]).T[..., None]


def pixel_rays(intrinsics: Array, pose: Array, v: Array, u: Array) -> Array:
    """For pixels in rows v and columns u, the step in the world that one unit of depth makes."""
    to_world = np.asarray(pose)[:3, :3] @ np.linalg.inv(intrinsics)
    return np.stack([u, v, np.ones_like(u)], -1) @ to_world.T


def farthest_points(points: Array, count: int, weights: Array | float = 1) -> NDArray[np.intp]:
    """Indices of `count` points, each the farthest from those before; too few are repeated.

    A point's squared distances are multiplied by its weight.
    """
    if len(points) <= count:
        return np.arange(count) % len(points)
    points = (points - points.mean(0)).astype(np.float32)
    square = (points**2).sum(1)
    one = np.ones_like(square)
    # |p - q|^2 = -2 p.q + |q|^2 + |p|^2: one product gives the distances to all points
    rows = np.column_stack([-2 * points, one, square])
    columns = (np.vstack([points.T, square, one]) * weights).astype(np.float32)
    nearest = one * np.inf
    chosen = [square.argmax()]
    for _ in range(count - 1):
        chosen.append(np.minimum(nearest, rows[chosen[-1]] @ columns, out=nearest).argmax())
    return np.array(chosen)


def crowding(v: Array, u: Array, shape: tuple[int, ...]) -> Array:
    """For each pixel, how many of them all lie within about a tenth of the image from it."""
    cell = v * CELLS // shape[0] * CELLS + u * CELLS // shape[1]
    counts = np.bincount(cell, minlength=CELLS**2).reshape(CELLS, CELLS)
    return ndimage.correlate(counts, np.ones((3, 3)), mode="constant").ravel()[cell]


def steady(background: Array) -> tuple[Array, float]:
    """A noisy background with its holes filled and its edges widened, and its noise's size."""
    holes = ~(background > 0)
    require(not holes.all(), "the background image holds no measured depth")
    nearest = ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)
    filled = background[tuple(nearest)]
    bends = np.abs(np.diff(np.where(np.isfinite(filled), filled, np.nan), 2))  # 0 on a flat table
    bends = bends[np.isfinite(bends)]
    noise = np.median(bends) / 1.65 if bends.size else 0  # that median is 1.65 deviations
    return ndimage.minimum_filter(filled, 3), float(noise)


@dataclass(frozen=True, eq=False)
class Sensor:
    """A calibrated depth camera. Lengths are in metres; depth images may be in millimetres."""

    intrinsics: Array  # (3, 3), as in OpenCV
    pose: Array  # (4, 4), from the camera's frame (x right, y down, z forward) to the robot's
    background: Array | None = None  # a depth image; only what stands before it is kept
    box: Array | None = None  # (2, 3), the lowest and highest corner of what is kept
    count: int = 128  # points in a cloud
    margin: float = 0.003  # how far before the background a point must be, or its noise if more
    focus: float = 0.15  # within about this distance of the hand, points are kept more densely
    noisy: bool = True  # False for a perfect camera: single pixels are trusted
    balance: float = 0.5  # how much small, lone things are favoured over large ones; 0: not at all
    size: tuple[int, int] | None = None  # rows and columns, if the optical centre is off-centre

    def metres(self, image: ArrayLike) -> Array:
        """A depth image as libraries store it, as (rows, columns) in the sensor's unit."""
        depth = np.asarray(image)
        depth = depth.squeeze() if depth.ndim > 2 else depth
        require(depth.ndim == 2, f"a depth image is (rows, columns), not {depth.shape}")
        require(depth.dtype != np.uint8, "8-bit depth is a picture of depth: use the raw image")
        some = depth[:: 1 + len(depth) // 32].ravel()
        some = some[(some > 0) & (some < np.inf)]
        all_in_millimetres = self.margin >= 1
        if some.size and np.median(some) > DEEPEST and not all_in_millimetres:
            return np.divide(depth, 1000, dtype=np.float32)
        return depth.astype(np.float32, copy=False)

    @lru_cache(4)  # noqa: B019 (a few sensors may outlive their use)
    def limits(self, shape: tuple[int, int]) -> tuple[Array, Array]:
        """For each pixel, the depths at which it is inside the box and before the background."""
        centre = np.asarray(self.intrinsics)[1::-1, 2]
        centred = (np.abs(centre - np.divide(shape, 2)) < np.divide(shape, 10) + 1).all()
        fits = centred if self.size is None else tuple(self.size) == shape
        cause = f"the intrinsics, centred on row and column {centre}, suit no {shape} image"
        require(fits, f"{cause}: scale them with the image, or give a cropped one's size")
        near, far = np.zeros(shape), np.full(shape, np.inf)
        if self.background is not None:
            behind = self.metres(self.background)
            require(behind.shape == shape, "depth and background differ in size")
            behind, noise = steady(behind) if self.noisy else (behind, 0)
            far = np.where(behind > 0, behind, np.inf) - max(self.margin, 4 * noise)
        if self.box is not None:
            rays = pixel_rays(self.intrinsics, self.pose, *np.indices(shape))
            corners = np.asarray(self.box) - np.asarray(self.pose)[:3, 3]
            low, high = (corner / np.where(rays, rays, 1e-12) for corner in corners)
            near = np.maximum(near, np.minimum(low, high).max(2))
            far = np.minimum(far, np.maximum(low, high).min(2))
        return near.astype(np.float32), far.astype(np.float32)

    def foreground(self, depth: Array) -> NDArray[np.bool_]:
        """The pixels that hold a measurement, within the box and before the background."""
        near, far = self.limits(depth.shape)
        return (depth > near) & (depth < far)

    def supported(self, depth: Array, kept: Array, v: Array, u: Array) -> NDArray[np.bool_]:
        """Which pixels have two kept neighbours on the same surface. Speckle has not."""
        around = np.pad(np.where(kept, depth, 0), 1)[v + 1 + NEIGHBOURS[0], u + 1 + NEIGHBOURS[1]]
        steep = 3 * depth[v, u] / self.intrinsics[0][0]  # three pixels' width at that depth
        alike = np.abs(around - depth[v, u]) < np.maximum(steep, 3 * self.margin)
        return alike.sum(0) >= 2

    def points(self, depth: ArrayLike, hand: Array | None = None) -> NDArray[np.float32]:
        """A cloud (count, 3) in the robot's frame, from depths along the camera's z axis.

        Given the hand's position, sampling favours what is near it, and an empty view gives the
        hand itself. Without it, sampling is even and an empty view is an error.
        """
        depth = self.metres(depth)
        kept = self.foreground(depth)
        pixels = np.flatnonzero(kept)
        if self.noisy and len(pixels) > (most := max(CANDIDATES, 2 * self.count)):
            pixels = np.random.default_rng(0).choice(pixels, most, replace=False, shuffle=False)
        v, u = np.divmod(pixels, depth.shape[1])
        if self.noisy:
            sound = self.supported(depth, kept, v, u)
            v, u = v[sound], u[sound]
        if not len(v):
            require(hand is not None, "the camera sees nothing but background")
            return np.tile(np.asarray(hand, np.float32), (self.count, 1))
        rays = pixel_rays(self.intrinsics, self.pose, v, u)
        points = view = np.asarray(self.pose)[:3, 3] + rays * depth[v, u, None]
        if hand is not None:  # a lens that magnifies what is near the hand
            offsets = points - hand
            view = offsets / (np.linalg.norm(offsets, axis=1, keepdims=True) + self.focus)
        weights = crowding(v, u, depth.shape) ** -float(self.balance)
        return points[farthest_points(view, self.count, weights)].astype(np.float32)

    def describe(self) -> dict[str, Any]:
        """The settings as plain numbers and lists, fit for `policy.notes`."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: np.asarray(v).tolist() for name, v in values.items() if v is not None}

    @classmethod
    def restore(cls, described: Mapping[str, Any]) -> Self:
        """The sensor that `describe` described. One from format 1 has no filter or balance."""
        names = [field.name for field in fields(cls) if field.name in described]
        values: dict[str, Any] = {name: np.array(described[name])[()] for name in names}
        values.setdefault("noisy", False)
        values.setdefault("balance", 0)
        return cls(**values)
