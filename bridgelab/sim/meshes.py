"""Many small triangles at once. Projecting each is cheaper than casting each pixel's ray."""

import mujoco
import numpy as np

from bridgelab import Array


def cross(a: Array, b: Array) -> Array:
    return a[0] * b[1] - a[1] * b[0]


class Meshes:
    """Some mesh geoms of a model, all of which lie before the camera."""

    def __init__(self, model: mujoco.MjModel, geoms: Array) -> None:
        self.geoms = geoms
        self.vertices: list[Array] = []  # for each geom, (4, n) in its own frame
        faces, count = [], 0
        for mesh in model.geom_dataid[geoms]:
            own = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            faces.append(
                count + model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
            )
            self.vertices.append(np.vstack([own.T, np.ones_like(own[:, 0])]))
            count += len(own)
        self.faces = np.concatenate(faces).T.astype(np.intp, order="C")  # (3 corners, triangles)
        self.owner = np.repeat(geoms, [len(own) for own in faces])

    def draw(
        self, data: mujoco.MjData, origin: Array, lens: Array, size: int
    ) -> tuple[Array, Array]:
        """Each pixel's depth and geom. `lens` maps an offset from `origin` to (u z, v z, z)."""
        turns = data.geom_xmat[self.geoms].reshape(-1, 3, 3)
        poses = np.dstack([turns, data.geom_xpos[self.geoms] - origin])
        seen = np.hstack(list(map(np.matmul, (lens @ poses).astype(np.float32), self.vertices)))
        seen[2] = 1 / seen[2]  # nearness, which is linear across a triangle's image
        seen[:2] *= seen[2]

        bounds = np.ceil(seen[:2]).clip(0, size).astype(np.int16).take(self.faces, 1)
        first = bounds.min(1)  # of the pixels around each triangle. Most have none
        extent = bounds.max(1) - first
        kept = np.flatnonzero(extent.all(0))
        a, b, c = seen.take(self.faces.take(kept, 1), 1).swapaxes(0, 1)
        b, c = b - a, c - a
        area = cross(b, c) + 1e-20

        (left, top), (width, height) = (x.take(kept, 1).astype(np.int32) for x in (first, extent))
        counts = width * height
        triangle = np.repeat(np.arange(len(kept)), counts)
        index = np.arange(len(triangle)) - (counts.cumsum() - counts)[triangle]
        down, along = np.divmod(index.astype(np.int32), width[triangle])
        u, v = left[triangle] + along, top[triangle] + down
        a, b, c = (x.take(triangle, 1) for x in (a, b, c))
        offset = np.array([u, v], np.float32) - a[:2]
        to_b, to_c = cross(offset, c) / area[triangle], cross(b, offset) / area[triangle]
        inside = np.flatnonzero((to_b >= 0) & (to_c >= 0) & (to_b + to_c <= 1))

        pixels = (v * size + u)[inside]
        nearness = (a[2] + to_b * b[2] + to_c * c[2])[inside]
        nearest = np.full(size**2, 1e-9, np.float32)
        np.maximum.at(nearest, pixels, nearness)
        shown = nearness == nearest[pixels]
        hit = np.full(size**2, -1, np.int32)
        hit[pixels[shown]] = self.owner[kept[triangle[inside[shown]]]]
        return np.where(hit < 0, np.inf, 1 / nearest), hit
