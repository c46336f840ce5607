"""A depth camera for MuJoCo that casts rays, so it needs no OpenGL."""

from functools import cached_property
from itertools import product

import mujoco
import numpy as np
from numpy.typing import NDArray

from bridgelab import Array
from bridgelab.cloud import pixel_rays
from bridgelab.sim.meshes import Meshes

FAR = 3.0  # metres; the depth of a pixel that hits nothing nearer
SCENE, ROBOT, SHELL, HIDDEN = range(4)  # geom groups, for rays. SHELL is the robot's meshes
MANY = 400  # rays. From about so many, it is quicker to project the robot's triangles
CORNERS = np.array(list(product((-1, 1), repeat=3)))
STILL = 1e-5  # metres; a geom that moved less is not looked at again
type Mask = NDArray[np.bool_]


class Layer:
    """One geom group's image. Only the pixels around what moved are cast again."""

    def __init__(self, camera: Camera, group: int) -> None:
        self.camera = camera
        self.group = group
        self.geoms = np.flatnonzero(camera.model.geom_group == group)
        aabb = camera.model.geom_aabb[self.geoms, None]
        self.corners = aabb[..., :3] + CORNERS * aabb[..., 3:]
        self.boxes = self.boxes_now()
        self.distance = np.full(camera.size**2, np.inf)
        self.hit = np.full(camera.size**2, -1, np.int32)
        self.stale = camera.covered(self.boxes)

    def boxes_now(self) -> Array:
        """Each geom's bounding box in the world, as corners (n, 8, 3)."""
        data = self.camera.data
        turned = self.corners @ data.geom_xmat[self.geoms].reshape(-1, 3, 3).mT
        return data.geom_xpos[self.geoms, None] + turned

    def update(self, where: Mask | bool = True) -> None:
        """Bring the pixels `where` up to date."""
        boxes = self.boxes_now()
        moved = np.abs(boxes - self.boxes).max((1, 2)) > STILL
        if moved.any():
            self.stale |= self.camera.covered(np.concatenate([self.boxes[moved], boxes[moved]]))
            self.boxes[moved] = boxes[moved]
        pixels = np.flatnonzero(self.stale & where)
        self.distance[pixels], self.hit[pixels] = self.camera.cast(pixels, self.group)
        self.stale[pixels] = False


class Camera:
    """Sees what MuJoCo draws by default: geoms, and the spherical sites that mark goals.

    `pose` maps the camera's frame (x right, y down, z forward) to the world's. `robot` names any
    body of the robot. The model's geom groups are rewritten, which changes no physics.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        pose: Array,
        fovy: float,
        robot: str,
        size: int = 128,
    ) -> None:
        self.model, self.data = model, data
        self.pose, self.fovy, self.robot, self.size = pose, fovy, robot, size
        focal = size / 2 / np.tan(np.radians(fovy) / 2)
        centre = (size - 1) / 2
        self.intrinsics = np.array([[focal, 0, centre], [0, focal, centre], [0, 0, 1]])
        rays = pixel_rays(self.intrinsics, pose, *np.indices((size, size))).reshape(-1, 3)
        self.lengths = np.linalg.norm(rays, axis=1)
        self.rays = rays / self.lengths[:, None]
        own = model.body_rootid == model.body_rootid[model.body(robot).id]
        groups = np.where(model.geom_type == mujoco.mjtGeom.mjGEOM_MESH, SHELL, ROBOT)
        groups = np.where(own[model.geom_bodyid], groups, SCENE)
        model.geom_group[:] = np.where(model.geom_group < HIDDEN, groups, HIDDEN)
        spheres = (model.site_type == mujoco.mjtGeom.mjGEOM_SPHERE) & (model.site_group < 3)
        visible = model.site_rgba[:, 3] > 0
        self.markers = np.flatnonzero(spheres & visible & ~own[model.site_bodyid])
        self.move(np.zeros(3))

    def move(self, offset: Array) -> None:
        """Stand this far from the calibrated pose, and forget the last image."""
        self.origin = self.pose[:3, 3] + offset
        self.things, self.own, self.shell = (Layer(self, group) for group in (SCENE, ROBOT, SHELL))

    @cached_property
    def meshes(self) -> Meshes:
        return Meshes(self.model, self.shell.geoms)

    def cast(self, pixels: NDArray[np.intp], group: int) -> tuple[Array, NDArray[np.int32]]:
        """The distance to the nearest geom of a group along each pixel's ray, and that geom."""
        if group == SHELL and len(pixels) > MANY and self.ahead(self.shell.boxes):
            lens = self.intrinsics @ self.pose[:3, :3].T
            depth, geoms = self.meshes.draw(self.data, self.origin, lens, self.size)
            return (depth * self.lengths)[pixels], geoms[pixels]
        hit = np.zeros(len(pixels), np.int32)
        distance = np.zeros(len(pixels))
        groups = np.eye(6, dtype=np.uint8)[group]
        query = self.model, self.data, self.origin, self.rays[pixels].ravel(), groups
        bounds = self.model.body_bvhadr.copy()
        self.model.body_bvhadr[:] = -1  # with them, MuJoCo culls surfaces that are in view
        try:
            mujoco.mj_multiRay(*query, 1, -1, hit, distance, None, len(pixels), mujoco.mjMAXVAL)
        finally:
            self.model.body_bvhadr[:] = bounds
        return np.where(distance < 0, np.inf, distance), hit

    def homogeneous(self, points: Array) -> Array:
        return (points - self.origin) @ self.pose[:3, :3] @ self.intrinsics.T

    def ahead(self, points: Array) -> bool:
        return bool(((points - self.origin) @ self.pose[:3, 2] > 0).all())

    def covered(self, boxes: Array) -> Mask:
        """The pixels within the image rectangle around any box, given by its corners (n, 8, 3)."""
        if not self.ahead(boxes):  # partly behind the camera: it could be anywhere
            return np.ones(self.size**2, bool)
        seen = self.homogeneous(boxes)
        uv = seen[..., :2] / seen[..., 2:]
        bounds = np.ceil(np.hstack([uv.min(1), uv.max(1)])).clip(0, self.size).astype(int)
        mask = np.zeros((self.size, self.size), bool)
        for left, top, right, bottom in bounds.tolist():
            mask[top:bottom, left:right] = True
        return mask.ravel()

    def with_markers(self, distance: Array, hit: Array, sites: Array) -> tuple[Array, Array]:
        """Rays pass through sites, so their spheres are drawn here, numbered after the geoms."""
        distance, hit = distance.copy(), hit.copy()
        for site in sites:
            centre = self.data.site_xpos[site] - self.origin
            tangent2 = centre @ centre - self.model.site_size[site, 0] ** 2
            along = self.rays @ centre
            pixels = np.flatnonzero(along > np.sqrt(max(tangent2, 0)))
            near = along[pixels] - np.sqrt(np.abs(along[pixels] ** 2 - tangent2))
            hit[pixels[near < distance[pixels]]] = self.model.ngeom + site
            distance[pixels] = np.minimum(distance[pixels], near)
        return distance, hit

    def depth(self, distance: Array) -> Array:
        return np.minimum(distance / self.lengths, FAR).reshape(self.size, self.size)

    def scene(self) -> Array:
        """The depth image as it would be with the robot out of view."""
        self.things.update()
        distance, self.shown = self.with_markers(
            self.things.distance, self.things.hit, self.markers
        )
        return self.depth(distance)

    def body(self, where: Mask) -> Array:
        """The depth image of the robot alone, at the pixels `where`; FAR elsewhere."""
        for layer in self.own, self.shell:
            layer.update(where.ravel())
        return np.where(where, self.depth(np.minimum(self.own.distance, self.shell.distance)), FAR)

    def placement(self) -> Array:
        """Where every geom's box, then every marker, stands now: (n, 8, 3)."""
        sites = self.data.site_xpos[self.markers, None].repeat(8, 1)
        return np.concatenate([self.things.boxes_now(), sites])

    def empty(self, placements: list[Array]) -> Array:
        """The depth image with the robot, and all that has a joint or changes place, taken away."""
        model, geoms = self.model, self.things.geoms
        bodies = np.r_[model.geom_bodyid[geoms], model.site_bodyid[self.markers]]
        fixed = (np.ptp(placements, axis=0).max((1, 2)) < STILL) & (model.body_weldid[bodies] == 0)
        model.geom_group[geoms[~fixed[: len(geoms)]]] = HIDDEN
        distance, hit = self.cast(np.arange(self.size**2), SCENE)
        model.geom_group[geoms] = SCENE
        return self.depth(self.with_markers(distance, hit, self.markers[fixed[len(geoms) :]])[0])

    @cached_property
    def colours(self) -> Array:
        """One colour for each geom, then for each site. A texture counts as its mean."""
        model = self.model
        materials = model.mat_rgba[:, :3].copy()
        for material in np.flatnonzero(model.mat_texid[:, 1] >= 0):
            texture = model.mat_texid[material, 1]
            channels = model.tex_nchannel[texture]
            size = model.tex_width[texture] * model.tex_height[texture] * channels
            texels = model.tex_data[model.tex_adr[texture] :][:size].reshape(-1, channels)
            materials[material] *= texels[::97, :3].mean(0) / 255
        geoms = model.geom_rgba[:, :3].copy()
        painted = model.geom_matid >= 0
        geoms[painted] = materials[model.geom_matid[painted]]
        return np.vstack([geoms, model.site_rgba[:, :3]])

    def picture(self) -> NDArray[np.uint8]:
        """A shaded colour image."""
        scene = self.scene()
        body = self.body(scene > 0)
        distance = np.minimum(scene, body).ravel() * self.lengths
        surface = (self.rays * distance[:, None]).reshape(self.size, self.size, 3)
        normal = np.cross(*np.gradient(surface, axis=(0, 1))).reshape(-1, 3)
        light = np.abs(normal @ [0.36, 0.48, 0.8]) / (np.linalg.norm(normal, axis=1) + 1e-12)
        own = np.where(self.shell.distance < self.own.distance, self.shell.hit, self.own.hit)
        shown = np.where((body < scene).ravel(), own, self.shown)
        image = self.colours[shown] * (0.45 + 0.55 * light[:, None])
        image[shown < 0] = 1
        return (255 * image).astype(np.uint8).reshape(self.size, self.size, 3)
