"""From a colour image to a few patches, and where the hand is among them. No calibration."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bridgelab.images.frames import layout, shrunk, shrunk_shape
from bridgepolicy import Batch, Config, Scale, require

KEPT = 128  # patches of a camera's frame. They are 4 x 4 pixels, around cells of 2 x 2
COLOURS = 48  # numbers in a patch
SHADES = 8  # of red, green and blue: cells count as the same colour within one
CHANGE = 12  # levels of 255, over the three colours, by which a cell must differ from the usual
PROBES = 255  # cells at which a frame's brightness is measured
FLAT = 6  # levels: a frame with less contrast comes from a dead camera
DARKEST = 0.15  # of the recorded brightness
SURVEYED = 400  # frames, at most, from which the usual picture and the hand's track are found
TRACKED = 0.4  # the largest share of a colour's movement that the state may leave unexplained
DEAD = "the image is black or of one colour: check the camera"


def cells_of(x: Tensor) -> Tensor:
    """(N, C, H, W, 3) to the mean colours of its cells, (N, C, 3, cells)."""
    pooled = F.avg_pool2d(x.flatten(0, 1).movedim(-1, 1).float(), 2)
    return pooled.flatten(2).unflatten(0, x.shape[:2])


def dead(x: Tensor) -> Tensor:
    """Which of N frames, (N, C, H, W, 3), have a camera that shows next to nothing."""
    cells = cells_of(x)
    return ((cells.amax(3) - cells.amin(3)).amax(2) < FLAT).any(1)


def middle(x: Tensor) -> Tensor:
    """The median along the last axis, in a form that ONNX has."""
    return x.topk(x.shape[-1] // 2 + 1).values[..., -1:]


def follow(state: Tensor, places: Tensor) -> tuple[float, Tensor]:
    """A robust linear map from states to places, and the share of their movement that it misses."""
    weights = torch.ones_like(places[:, :1])
    ridge = 1e-3 * torch.eye(state.shape[1])
    for _ in range(4):
        weighted = (weights * state).T / weights.sum()
        track = torch.linalg.solve(weighted @ state + ridge, weighted @ places)
        miss = (state @ track - places).norm(dim=1, keepdim=True)
        weights = 1 / (1 + (miss / (2 * miss.median() + 1e-6)) ** 2)
    movement = (places - places.mean(0)).norm(dim=1).mean()
    return float((miss.mean() + 0.005) / (movement + 1e-6)), track


class Retina(nn.Module):
    """A patch is its place (2), its colours, and a 1 for its camera. Places run from -2 to 2."""

    def __init__(self, config: Config, shape: tuple[int, ...], state: int) -> None:
        super().__init__()
        self.config = config
        self.shape = shrunk_shape(shape)
        self.frame = shape  # as the camera gives it
        *cameras, rows, columns, _ = self.shape
        self.cameras = math.prod(cameras)
        self.unit = max(rows, columns) / 4  # pixels
        v, u = (torch.arange(n // 2) * 2 + 1.0 - n / 2 for n in (rows, columns))
        self.places = nn.Buffer(torch.cartesian_prod(v, u).flip(1) / self.unit, persistent=False)
        cells = len(self.places)
        self.usual = nn.Buffer(torch.zeros(self.cameras, 3, cells))
        self.probes = nn.Buffer(torch.zeros(self.cameras, 1, min(PROBES, cells), dtype=torch.long))
        self.known = nn.Buffer(torch.ones(self.cameras, SHADES**3))  # colours seen to change
        self.luck = nn.Buffer(1 / (0.1 + 0.9 * torch.rand(cells)))  # spreads the choice evenly
        self.track = nn.Buffer(torch.zeros(self.cameras, state + 1, 2))  # to the hand's place

    def get_extra_state(self) -> list[int]:
        return list(self.frame)

    def set_extra_state(self, frame: list[int]) -> None:
        self.frame = tuple(frame)

    def small(self, frames: Tensor) -> Tensor:
        return shrunk(frames).reshape(len(frames), self.cameras, *self.shape[-3:])

    def changes(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Which cells differ from the usual, their colours' numbers, and the frame's brightness."""
        cells = cells_of(x)
        probed = self.probes.expand(len(x), -1, 3, -1)
        gain = middle(((cells + 4) / (self.usual + 4)).gather(3, probed))  # (N, C, 3, 1)
        difference = (cells - (gain * self.usual).clamp(max=255)).abs().sum(2)
        noise = middle(difference.gather(2, probed[:, :, 0]))
        shades = (cells / gain * SHADES / 256).clamp(max=SHADES - 1).long()
        colours = (shades[:, :, 0] * SHADES + shades[:, :, 1]) * SHADES + shades[:, :, 2]
        return (difference > CHANGE + 2 * noise).float(), colours, gain

    def survey(self, data: Batch, scale_state: Scale) -> None:
        """Finds the usual picture, and a colour that moves as the state does: the hand's."""
        some = torch.linspace(0, len(data.state) - 1, min(SURVEYED, len(data.state))).long()
        x = torch.cat([self.small(data.points[part]) for part in some.split(16)])
        cells = cells_of(x)
        self.usual[:] = cells.median(0).values
        unsteady = (cells - self.usual).abs().mean((0, 2)) > CHANGE / 3
        clipped = (self.usual.amax(1) > 180) | (self.usual.amax(1) < 30)
        worth = torch.rand(unsteady.shape) - clipped.float() - 2 * unsteady
        self.probes[:] = worth.topk(self.probes.shape[2]).indices[:, None]
        changed, colours, _ = self.changes(x)
        empty = torch.zeros(len(x), self.cameras, SHADES**3)
        counts, u, v = (empty.scatter_add(2, colours, changed * w) for w in (1, *self.places.T))
        seen = counts.sum(0).view(-1, 1, SHADES, SHADES, SHADES)
        self.known[:] = F.max_pool3d(seen, 3, 1, 1).flatten(1).clamp(max=1)  # and their neighbours
        self.fit_hand(data.state, scale_state)
        state = F.pad(scale_state(data.state[some]), (0, 1), value=1)
        centres = torch.stack([u, v], 3) / counts[..., None]
        for camera, shown in enumerate(counts.movedim(0, -1) > 0):
            common = (shown.float().mean(1) > 0.5).nonzero()[:, 0]
            fits = [follow(state[shown[c]], centres[shown[c], camera, c]) for c in common]
            missed, track = min(fits, key=lambda fit: fit[0], default=(1, None))
            if track is not None and missed < TRACKED:
                self.track[camera, :-1] = scale_state.inverse[:, None] * track[:-1]
                self.track[camera, -1] = track[-1] + scale_state(0 * state[0, :-1]) @ track[:-1]

    def fit_hand(self, state: Tensor, scale_state: Scale) -> None:
        """Hand and fingertips share one scale, so that their differences mean something."""
        for i in self.config.hand:
            require(i + 3 <= state.shape[1], f"hand must fit the state's {state.shape[1]} numbers")
        places = [slice(i, i + 3) for i in self.config.hand]
        if places:
            centre = scale_state.centre[places[0]].clone()
            radius = scale_state.reach[places[0]].norm()
        for place in places:
            scale_state.fit(centre - radius, centre + radius, place)
            scale_state.low[place], scale_state.high[place] = (
                centre - 3 * radius,
                centre + 3 * radius,
            )

    def patches(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each changed colour gets a like share, so that the arm cannot crowd out a small thing."""
        changed, colours, gain = self.changes(x)
        known = self.known.expand(len(x), -1, -1)
        share = known / (torch.zeros_like(known).scatter_add(2, colours, changed) + 4)
        worth, cells = (changed * share.gather(2, colours) * self.luck).topk(
            min(KEPT, len(self.luck))
        )
        rank = torch.arange(cells.shape[2], device=x.device)
        count = (worth > 0).sum(2, keepdim=True)
        cells = cells.gather(2, rank % count.clamp(min=1)) * (count > 0)  # too few are repeated
        rows, columns = self.shape[-3:-1]
        around = torch.arange(-1, 3, device=x.device)
        v = (2 * (cells // (columns // 2))[..., None] + around).clamp(0, rows - 1)
        u = (2 * (cells % (columns // 2))[..., None] + around).clamp(0, columns - 1)
        pixels = (v[..., None] * columns + u[..., None, :]).flatten(2)[..., None]
        values = x.flatten(2, 3).gather(2, pixels.expand(-1, -1, -1, 3)) / gain.mT
        values = values.clamp(max=255).reshape(*cells.shape, COLOURS) / 64 - 1.5
        cameras = torch.eye(self.cameras, device=x.device)[:, None].expand(*cells.shape, -1)
        return torch.cat([self.places[cells], values, cameras], 3).flatten(1, 2), gain

    def prepare(self, recorded: Tensor) -> Callable[[Tensor], Tensor]:
        """Each frame's patches are found once."""
        size = self.cameras * min(KEPT, len(self.luck)), 2 + COLOURS + self.cameras
        patches = recorded.new_empty(len(recorded), *size, dtype=torch.half)
        for first in range(0, len(recorded), 32):
            x = self.small(recorded[first : first + 32])
            blank = dead(x)
            require(not blank.any(), f"in frame {first + blank.int().argmax()}, {DEAD}")
            patches[first : first + 32] = self.patches(x)[0]
        count = min(self.config.points * self.cameras, patches.shape[1])

        def draw(frames: Tensor) -> Tensor:
            """Some patches of each frame. A few become strays of a random colour, to be ignored."""
            order = torch.rand(len(frames), patches.shape[1]).topk(count).indices
            rows = (frames[:, None] * patches.shape[1] + order).to(patches.device)
            x = F.embedding(rows, patches.flatten(0, 1)).float()
            share = self.config.strays * torch.rand_like(x[:, :1, 0]) ** 3
            chosen = (torch.rand_like(x[..., 0]) < share).nonzero(as_tuple=True)
            stray = x[chosen]
            stray[:, :2] = 4 * torch.rand_like(stray[:, :2]) - 2
            paint = 4 * torch.rand_like(stray[:, :3]) - 1.5
            stray[:, 2 : 2 + COLOURS] = paint.repeat(1, COLOURS // 3)
            x[chosen] = stray
            return x

        return draw

    def accept(self, seen: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        wanted = layout(self.frame)
        fits = seen.ndim > 1 and layout(tuple(seen.shape)) == wanted
        require(fits, f"each state needs an image {(*wanted, 3)}, not {tuple(seen.shape)}")
        return self.look(self.small(seen[None]))

    def look(self, x: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """`accept`, for a frame that is small already."""
        patches, gain = self.patches(x)
        return patches[0], {DEAD: dead(x)[0] | (gain.amax(2) < DARKEST).any()}

    def hand_places(self, patches: Tensor, state: Tensor, origin: float = 1) -> Tensor:
        """For each patch, where the hand appears in its camera's frame, padded like a patch."""
        places = F.pad(state, (0, 1), value=origin) @ self.track  # (C, B, 2)
        own = patches[..., -self.cameras :] @ places.transpose(0, 1)
        return F.pad(own, (0, COLOURS + self.cameras))

    def moved(self, patches: Tensor, change: Tensor) -> Tensor:
        """The scene, had it moved with the hand by this change of the state."""
        return patches + self.hand_places(patches, change, origin=0)

    def pixels(self, places: Tensor) -> Tensor:
        """Places as shares of the frame's width and height."""
        return 0.5 + places * self.unit / torch.tensor(self.shape[-2:-4:-1])

    def show(self, seen: Tensor, state: Tensor) -> Tensor:
        return seen - self.hand_places(seen, state)
