"""A MuJoCo task as an environment: one class for each way in which a policy may see it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
from scipy import ndimage

from bridgelab import Array
from bridgelab.cloud import Sensor
from bridgelab.job import Presets
from bridgelab.rollout import Observation, split_of
from bridgelab.sim.camera import Camera
from bridgelab.training.augment import FOR_CLOUDS, Augment
from bridgepolicy import require

PICTURE = 280  # pixels


class Task(Protocol):
    """What a MuJoCo adapter supplies."""

    camera: Camera
    limit: int
    tail: int
    judged_at_end: bool
    upside_down: bool
    box: Array  # the workspace's lowest and highest corner

    def reset(self, start: int) -> None: ...
    def step(self, action: Array) -> bool: ...
    def state(self) -> Array: ...
    def hand(self) -> Array: ...
    def expert(self) -> Array: ...


class Masked:
    """Ours: a perfect camera, with the background and the robot's own pixels removed."""

    def __init__(self, task: Task, sensor: Sensor) -> None:
        self.task, self.sensor = task, sensor
        self.limit, self.tail, self.judged_at_end = task.limit, task.tail, task.judged_at_end

    @classmethod
    def calibrate(cls, task: Task, count: int) -> Sensor:
        """The sensor, with an image of the empty table. A few starts show what is no part of it."""
        camera, placements = task.camera, []
        for start in range(3):
            task.reset(start)
            placements.append(camera.placement())
        background = camera.empty(placements)
        return Sensor(camera.intrinsics, camera.pose, background, count=count, noisy=False)

    def look(self) -> Array:
        camera = self.task.camera
        depth = camera.scene()
        depth[camera.body(self.sensor.foreground(depth)) < depth] = np.nan  # the robot hides these
        return self.sensor.points(depth, self.task.hand())

    def reset(self, start: int) -> None:
        self.task.reset(start)

    def observe(self) -> Observation:
        return self.look(), self.task.state()

    def step(self, action: Array) -> float:
        return self.task.step(action)

    def expert(self) -> Array:
        return self.task.expert()

    @cached_property
    def viewer(self) -> Camera:
        own = self.task.camera
        return Camera(own.model, own.data, own.pose, own.fovy, own.robot, PICTURE)

    def picture(self) -> Array:
        return np.rot90(self.viewer.picture(), 2 * self.task.upside_down)

    def project(self, points: Array) -> Array:
        seen = self.viewer.homogeneous(points)
        pixels = seen[:, :2] / seen[:, 2:]
        return PICTURE - 1 - pixels if self.task.upside_down else pixels


class Blind(Masked):
    """No camera: the cloud is the hand itself."""

    def look(self) -> Array:
        return self.task.hand()[None]


class Cropped(Masked):
    """DP3's cloud: all that lies in a box, the robot too, sampled evenly."""

    @classmethod
    def calibrate(cls, task: Task, count: int) -> Sensor:
        return replace(super().calibrate(task, count), background=None, box=task.box, balance=0)

    def depth(self) -> Array:
        scene = self.task.camera.scene()
        return np.minimum(scene, self.task.camera.body(scene > 0))

    def look(self) -> Array:
        return self.sensor.points(self.depth())


class Colour(Masked):
    """The colour image alone: no depth, no mask and no calibration."""

    def look(self) -> Array:
        return np.rot90(self.task.camera.picture(), 2 * self.task.upside_down)

    def project_pixels(self, shares: Array) -> Array:
        return PICTURE * shares


def as_measured(depth: Array, rng: np.random.Generator) -> Array:
    """A depth image as a real camera gives it: whole millimetres, with 0 for a hole."""
    near, far = ndimage.minimum_filter(depth, 3), ndimage.maximum_filter(depth, 3)
    edge = far - near > 0.05
    luck = rng.random(depth.shape)
    flying = near + rng.random(depth.shape) * (far - near)
    depth = np.where(edge & (luck < 0.15), flying, depth) + rng.normal(0, 0.002, depth.shape)
    blobs = ndimage.gaussian_filter(rng.normal(size=depth.shape), 1.5)
    holes = (edge & (luck > 0.9)) | (blobs > np.quantile(blobs, 0.98))
    return np.where(holes, 0, 1000 * depth).round().astype(np.uint16)


class Lab(Cropped):
    """MetaWorld as a lab records it: noisy depth, the arm in view, absolute targets, and a camera
    that is bumped before each evaluation. Sensor and training have a user's defaults."""

    task: Any  # a MetaWorld
    BUMP = 0.007  # metres

    @classmethod
    def calibrate(cls, task: Task, count: int) -> Sensor:
        exact = Masked.calibrate(task, count)
        background = as_measured(np.asarray(exact.background), np.random.default_rng(0))
        box = task.box - [[0, 0, 0.1], [0, 0, 0]]  # the background removes the table, but no hole
        return Sensor(exact.intrinsics, exact.pose, background, box, count)

    def reset(self, start: int) -> None:
        self.task.reset(start)
        self.rng = np.random.default_rng(start)
        way = self.rng.normal(size=3)
        self.task.camera.move(self.BUMP * way / np.linalg.norm(way) * (split_of(start) != "demo"))

    def look(self) -> Array:
        return self.sensor.points(as_measured(self.depth(), self.rng), self.task.hand())

    def step(self, action: Array) -> float:
        return self.task.step(self.task.towards(action))

    def expert(self) -> Array:
        return self.task.target(self.task.expert())


@dataclass(frozen=True)
class View:
    """What the policy is shown."""

    demos: int = 10
    """Successful demonstrations to learn from."""
    perception: Literal["ours", "dp3", "image", "dp3-cloud", "blind"] = "ours"
    """image: colour in place of depth. dp3: its cloud and encoder, and no augmentation.
    dp3-cloud: its cloud alone. blind: no camera."""
    cloud: int = 128
    """Points in an observation."""

    def check(self) -> None:
        require(1 <= self.demos <= 50000, "--demos counts from 1 to 50000")
        require(1 <= self.cloud <= 50000, "--cloud counts from 1 to 50000")

    @property
    def kind(self) -> type[Masked]:
        kinds = {"ours": Masked, "image": Colour, "blind": Blind}
        return kinds.get(self.perception, Cropped)


WHOLE_CLOUD = {"cloud": 512, "points": 512}
COLOUR = {"points": 64, "point_width": 32, "strays": 0.02, "steps": 1200, "execute": 4}
PRESETS: Presets = {
    ("perception", "dp3-cloud"): WHOLE_CLOUD,
    ("perception", "dp3"): WHOLE_CLOUD | {"hand": (), "strays": 0.0} | vars(Augment()),
    ("perception", "image"): COLOUR | dict.fromkeys(FOR_CLOUDS, 0.0),
}
