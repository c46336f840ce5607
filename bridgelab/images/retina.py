"""From a colour image to a few patches, and where the hand is among them. No calibration."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bridgelab.images.frames import layout, shrunk, shrunk_shape
from bridgepolicy import Batch, Config, Scale, require

KEPT = 128  # patches of a camera's frame, each around a cell of 2 x 2 pixels
SIDE, BLOCK = 5, 3  # a patch is so many blocks a side, and a block so many cells
LOOKS = 3 * (1 + SIDE**2)  # numbers in a patch: its cell's colour, and each block's change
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


def colours_of(cells: Tensor) -> Tensor:
    """A number for each cell's colour."""
    red, green, blue = (cells * (SHADES / 256)).long().unbind(2)
    return (red * SHADES + green) * SHADES + blue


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
    """A patch is its place (2, from -2 to 2), its log weight, its looks, and a 1 for its camera."""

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
        self.kept = min(KEPT, cells)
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
        """Cells at the recording's brightness, their change beyond noise, and the brightness."""
        cells = cells_of(x)
        probed = self.probes.expand(len(x), -1, 3, -1)
        gain = middle(((cells + 4) / (self.usual + 4)).gather(3, probed))  # (N, C, 3, 1)
        change = cells - (gain * self.usual).clamp(max=255)
        size = change.abs().sum(2, keepdim=True)
        noise = middle(size.gather(3, probed[:, :, :1]))
        return (cells / gain).clamp(max=255), change * (size > CHANGE + 2 * noise) / gain, gain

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
        cells, change, _ = self.changes(x)
        changed, colours = change.any(2).float(), colours_of(cells)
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
        cells, change, gain = self.changes(x)
        colours, known = colours_of(cells), self.known.expand(len(x), -1, -1)
        change = change * known.gather(2, colours)[:, :, None] / 64
        weight = change.abs().sum(2)
        changed = (weight > 0).float()
        counts = torch.zeros_like(known).scatter_add(2, colours, changed).gather(2, colours)
        chosen = ((changed / (counts + 4) + 1e-9) * self.luck).topk(self.kept).indices

        rows, columns = self.shape[-3] // 2, self.shape[-2] // 2
        blocks = F.avg_pool2d(change.reshape(-1, 3, rows, columns), BLOCK, 1, BLOCK // 2)
        around = BLOCK * (torch.arange(SIDE, device=x.device) - SIDE // 2)
        v = ((chosen // columns)[..., None] + around).clamp(0, rows - 1)
        u = ((chosen % columns)[..., None] + around).clamp(0, columns - 1)
        index = (v[..., None] * columns + u[..., None, :]).flatten(2)[:, :, None]
        context = blocks.reshape(change.shape).gather(3, index.expand(-1, -1, 3, -1))

        parts = [
            self.places[chosen],
            (weight.gather(2, chosen)[..., None] + 1e-4).log(),
            cells.gather(3, chosen[:, :, None].expand(-1, -1, 3, -1)).mT / 64 - 2,
            context.mT.reshape(*chosen.shape, -1),
            torch.eye(self.cameras, device=x.device)[:, None].expand(*chosen.shape, -1),
        ]
        return torch.cat(parts, 3).flatten(1, 2), gain

    def prepare(self, recorded: Tensor) -> Callable[[Tensor], Tensor]:
        """Each frame's patches are found once."""
        size = self.cameras * self.kept, 3 + LOOKS + self.cameras
        patches = recorded.new_empty(len(recorded), *size, dtype=torch.half)
        for first in range(0, len(recorded), 32):
            x = self.small(recorded[first : first + 32])
            blank = dead(x)
            require(not blank.any(), f"in frame {first + blank.int().argmax()}, {DEAD}")
            patches[first : first + 32] = self.patches(x)[0]
        count = min(self.config.points * self.cameras, patches.shape[1])

        def draw(frames: Tensor) -> Tensor:
            """Some patches of each frame. A few stray and change colour, so those get ignored."""
            x = patches[frames]
            if count < x.shape[1]:
                order = torch.rand(x.shape[:2], device=x.device).topk(count).indices
                x = x[torch.arange(len(x))[:, None], order]
            x = x.float()
            share = self.config.strays * torch.rand_like(x[:, :1, 0]) ** 3
            chosen = (torch.rand_like(x[..., 0]) < share).nonzero(as_tuple=True)
            stray = x[chosen]
            stray[:, :2] = 4 * torch.rand_like(stray[:, :2]) - 2
            stray[:, 3 : 3 + LOOKS] *= torch.randn_like(stray[:, :3]).repeat(1, LOOKS // 3)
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
        """For each patch, where the hand appears in its camera's frame."""
        places = F.pad(state, (0, 1), value=origin) @ self.track  # (C, B, 2)
        return patches[..., -self.cameras :] @ places.transpose(0, 1)

    def moved(self, patches: Tensor, change: Tensor) -> Tensor:
        """The scene, had it moved with the hand by this change of the state."""
        places = patches[..., :2] + self.hand_places(patches, change, origin=0)
        return torch.cat([places, patches[..., 2:]], 2)

    def pixels(self, places: Tensor) -> Tensor:
        """Places as shares of the frame's width and height."""
        return 0.5 + places * self.unit / torch.tensor(self.shape[-2:-4:-1])

    def show(self, seen: Tensor, state: Tensor) -> Tensor:
        """Each patch, after its offset from the hand."""
        return torch.cat([seen[..., :2] - self.hand_places(seen, state), seen], 2)
