"""A depth camera for MuJoCo that casts rays, so it needs no OpenGL."""

from functools import cached_property
from itertools import product

import mujoco
import numpy as np
from numpy.typing import NDArray

from bridgelab.cloud import Array, pixel_rays

FAR = 3.0  # metres; the depth of a pixel that hits nothing nearer
SCENE, HIDDEN, ROBOT = 0, 4, 5  # geom groups, which is how MuJoCo's rays tell geoms apart
CORNERS = np.array(list(product((-1, 1), repeat=3)))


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
        self.model, self.data, self.pose, self.size = model, data, pose, size
        self.fovy, self.robot = fovy, robot
        focal, centre = size / 2 / np.tan(np.radians(fovy) / 2), (size - 1) / 2
        self.intrinsics = np.array([[focal, 0, centre], [0, focal, centre], [0, 0, 1]])
        rays = pixel_rays(self.intrinsics, pose, np.ones((size, size), bool))
        self.lengths = np.linalg.norm(rays, axis=1)
        self.rays, self.origin = rays / self.lengths[:, None], pose[:3, 3].copy()
        own = model.body_rootid == model.body_rootid[model.body(robot).id]
        drawn = (model.geom_group < 3) | (model.geom_group == ROBOT)
        model.geom_group[:] = np.where(
            drawn, np.where(own[model.geom_bodyid], ROBOT, SCENE), HIDDEN
        )
        self.geoms = np.flatnonzero(model.geom_group == SCENE)
        spheres = (model.site_type == mujoco.mjtGeom.mjGEOM_SPHERE) & (model.site_group < 3)
        self.markers = np.flatnonzero(
            spheres & (model.site_rgba[:, 3] > 0) & ~own[model.site_bodyid]
        )
        self.reset()

    def reset(self) -> None:
        """Forget the last image. Within an episode, only rays near what moved are cast again."""
        self.boxes: Array | None = None
        self.distance, self.hit = np.zeros(self.size**2), np.zeros(self.size**2, np.int32)

    def cast(self, pixels: NDArray[np.intp], group: int) -> tuple[Array, NDArray[np.int32]]:
        """The distance to the nearest geom of a group along each pixel's ray, and that geom."""
        hit, distance = np.zeros(len(pixels), np.int32), np.zeros(len(pixels))
        groups, rays = np.eye(6, dtype=np.uint8)[group], self.rays[pixels].ravel()
        query = self.model, self.data, self.origin, rays, groups
        mujoco.mj_multiRay(*query, 1, -1, hit, distance, len(pixels), mujoco.mjMAXVAL)
        return np.where(distance < 0, np.inf, distance), hit

    def covered(self, boxes: Array) -> NDArray[np.intp]:
        """The pixels within the image rectangle around any box, given by its corners (n, 8, 3)."""
        seen = (boxes - self.origin) @ self.pose[:3, :3] @ self.intrinsics.T
        if (seen[..., 2] <= 0).any():  # partly behind the camera: it could be anywhere
            return np.arange(self.size**2)
        uv, mask = seen[..., :2] / seen[..., 2:], np.zeros((self.size, self.size), bool)
        bounds = np.ceil(np.hstack([uv.min(1), uv.max(1)])).clip(0, self.size).astype(int)
        for left, top, right, bottom in bounds.tolist():
            mask[top:bottom, left:right] = True
        return np.flatnonzero(mask)

    def scene(self) -> Array:
        """The depth image as it would be with the robot out of view."""
        model, data, geoms = self.model, self.data, self.geoms
        corners = model.geom_aabb[geoms, None, :3] + CORNERS * model.geom_aabb[geoms, None, 3:]
        boxes = data.geom_xpos[geoms, None] + corners @ data.geom_xmat[geoms].reshape(-1, 3, 3).mT
        if self.boxes is None:
            pixels, self.boxes = np.arange(self.size**2), boxes
        else:
            moved = np.abs(boxes - self.boxes).max((1, 2)) > 1e-5
            pixels = self.covered(np.concatenate([self.boxes[moved], boxes[moved]]))
            self.boxes[moved] = boxes[moved]
        self.distance[pixels], self.hit[pixels] = self.cast(pixels, SCENE)
        distance, self.shown = self.distance.copy(), self.hit.copy()
        for site in self.markers:  # rays pass through sites, so intersect their spheres here
            centre, radius = data.site_xpos[site] - self.origin, model.site_size[site, 0]
            along = self.rays @ centre
            pixels = np.flatnonzero(along > np.sqrt(max(centre @ centre - radius**2, 0)))
            near = along[pixels] - np.sqrt(abs(along[pixels] ** 2 - centre @ centre + radius**2))
            self.shown[pixels[near < distance[pixels]]] = model.ngeom + site
            distance[pixels] = np.minimum(distance[pixels], near)
        return np.minimum(distance / self.lengths, FAR).reshape(self.size, self.size)

    def body(self, where: NDArray[np.bool_]) -> Array:
        """The depth image of the robot alone, cast only at the pixels `where`; inf elsewhere."""
        pixels, depth = np.flatnonzero(where), np.full(where.shape, np.inf)
        depth[where] = self.cast(pixels, ROBOT)[0] / self.lengths[pixels]
        return depth

    @cached_property
    def colours(self) -> Array:
        """One colour for each geom, then for each site. A texture counts as its mean."""
        model = self.model
        textures = np.split(model.tex_data, model.tex_adr[1:])
        means = [
            t.reshape(-1, n)[::97, :3].mean(0) / 255 for t, n in zip(textures, model.tex_nchannel)
        ]
        materials = model.mat_rgba[:, :3] * np.array([*means, (1, 1, 1)])[model.mat_texid[:, 1]]
        painted = model.geom_matid[:, None] >= 0
        geoms = np.where(painted, materials[model.geom_matid], model.geom_rgba[:, :3])
        return np.vstack([geoms, model.site_rgba[:, :3]])

    def picture(self) -> NDArray[np.uint8]:
        """A shaded colour image, for people to look at. No policy gets it."""
        scene = self.scene().ravel() * self.lengths
        body, part = self.cast(np.arange(self.size**2), ROBOT)
        surface = (self.rays * np.minimum(scene, body)[:, None]).reshape(self.size, self.size, 3)
        normal = np.cross(*np.gradient(surface, axis=(0, 1))).reshape(-1, 3)
        light = np.abs(normal @ [0.36, 0.48, 0.8]) / (np.linalg.norm(normal, axis=1) + 1e-12)
        shown = np.where(body < scene, part, self.shown)
        image = np.where(
            shown[:, None] < 0, 1, self.colours[shown] * (0.45 + 0.55 * light[:, None])
        )
        return (255 * image).astype(np.uint8).reshape(self.size, self.size, 3)
