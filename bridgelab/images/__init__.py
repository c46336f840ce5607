"""A policy's way of seeing colour images: pass `encoder=Patches`.

The retina picks the small patches that differ from the usual picture, and measures their places
from where the hand appears. The encoder then treats them as the aligner treats points.
"""

import math

import torch
from torch import Tensor, nn

from bridgelab.images.retina import COLOURS, Retina
from bridgepolicy import NEAR, SHARP, VALUES, ZOOM, Config, attend, mlp

__all__ = ["Patches", "Retina"]
SMALLEST = 0.1  # about two pixels: a smaller thing has no shape to speak of


def lens(offsets: Tensor) -> Tensor:
    """Offsets from the hand, then magnified near it, then their nearness: as in `from_hand`."""
    near = NEAR / (NEAR + offsets.norm(dim=2, keepdim=True))
    return torch.cat([offsets, offsets * near / NEAR, near], 2)


def powers(x: Tensor) -> Tensor:
    """x, x x^T and |x|^2 x: 8 numbers, whose means over a thing give its place and its shape."""
    square = (x[..., None] * x[..., None, :]).flatten(2)
    return torch.cat([x, square, x.square().sum(2, keepdim=True) * x], 2)


def outline(means: Tensor) -> Tensor:
    """From the means of `powers`: along which axis a thing is long, and which end is light."""
    centre, square, cube = means.split([2, 4, 2], 2)
    _, own_square, own_cube = powers(centre).split([2, 4, 2], 2)
    spread = square - own_square
    variance = spread[..., :1] + spread[..., 3:]
    along = (spread.unflatten(2, (2, 2)) * centre[..., None, :]).sum(3)
    skew = cube - own_cube - 2 * along - variance * centre
    size = variance + SMALLEST**2
    return torch.cat([spread / size, skew / size**1.5], 2)


class Patches(nn.Module):
    """Eq. 7 and 8, with patches for points."""

    eye = Retina

    def __init__(self, config: Config, shape: tuple[int, ...], state: int) -> None:
        super().__init__()
        self.hand = config.hand
        self.queries = config.queries
        state += 3 * len(config.hand[1:])
        cameras = math.prod(shape[:-3])
        d = config.point_width
        norm = nn.LayerNorm(d)
        nn.init.constant_(norm.weight, SHARP)
        last = norm if config.layer_norm else nn.ReLU()
        self.point_mlp = nn.Sequential(*mlp(5 + COLOURS + cameras, d), nn.Linear(d, d), last)
        self.state_mlp = nn.Sequential(*mlp(state, d), nn.Linear(d, config.queries * d))
        self.value = nn.Linear(d, VALUES)
        self.summary = mlp(config.queries * (11 + VALUES) + state, config.features, config.features)

    def view(self, patches: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As the core's `from_hand`: o_pc, o_s and each patch's place."""
        positions = [state[:, i : i + 3] for i in self.hand]
        tips = [ZOOM * (tip - positions[0]) for tip in positions[1:]]
        places = patches[..., :2]
        o_pc = torch.cat([ZOOM * lens(places), patches[..., 2:]], 2)
        return o_pc, torch.cat([state, *tips], 1), places

    def forward(self, patches: Tensor, state: Tensor) -> Tensor:
        o_pc, o_s, places = self.view(patches, state)
        z_s = self.state_mlp(o_s).unflatten(1, (self.queries, -1))
        z_pc = self.point_mlp(o_pc)
        fused = attend(z_s, z_pc, torch.cat([powers(places), z_pc], 2))
        where, what = fused[..., :8], self.value(fused[..., 8:])
        answers = torch.cat([2 * lens(where[..., :2]), 3 * outline(where), what], 2)
        return self.summary(torch.cat([answers.flatten(1), o_s], 1))
