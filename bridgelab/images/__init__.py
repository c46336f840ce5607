"""A policy's way of seeing colour images: pass `encoder=Patches`.

The retina picks small patches that differ from the usual picture, and measures their places from
where the hand appears. The encoder then treats them as the aligner treats points.
"""

import math

import torch
from torch import Tensor, nn

from bridgelab.images.retina import LOOKS, Retina
from bridgepolicy import SHARP, ZOOM, Config, mlp

__all__ = ["Patches", "Retina"]
NEAR = 0.24  # how far "near the hand" reaches, where the picture is 4 wide


def lens(offsets: Tensor) -> Tensor:
    """Offsets from the hand, then magnified near it, then their nearness: as in `from_hand`."""
    near = NEAR / (NEAR + offsets.norm(dim=2, keepdim=True))
    return torch.cat([offsets, offsets * near / NEAR, near], 2)


class Patches(nn.Module):
    """Eq. 7 and 8, with patches for points. Each query returns where its patches lie."""

    eye = Retina

    def __init__(self, config: Config, shape: tuple[int, ...], state: int) -> None:
        super().__init__()
        self.hand = config.hand
        self.queries = config.queries
        state += 3 * len(config.hand[1:])  # the fingertips, from the hand
        cameras = math.prod(shape[:-3])
        d = config.point_width
        norm = nn.LayerNorm(d)
        nn.init.constant_(norm.weight, SHARP)
        self.patch_mlp = nn.Sequential(*mlp(5 + LOOKS + cameras, d), nn.Linear(d, d), norm)
        self.state_mlp = nn.Sequential(*mlp(state, d), nn.Linear(d, config.queries * d))
        self.summary = mlp(7 * config.queries + state, config.features, config.features)

    def with_tips(self, state: Tensor) -> Tensor:
        positions = [state[:, i : i + 3] for i in self.hand]
        return torch.cat([state, *(ZOOM * (tip - positions[0]) for tip in positions[1:])], 1)

    def attention(self, patches: Tensor, state: Tensor) -> Tensor:
        """(B, Q, P). A patch counts for more, the more it differs from the usual picture."""
        offsets, _, log_weight, looks = patches.tensor_split([2, 4, 5], 2)
        keys = self.patch_mlp(torch.cat([ZOOM * lens(offsets), looks], 2))
        queries = self.state_mlp(self.with_tips(state)).unflatten(1, (self.queries, -1))
        return torch.baddbmm(log_weight.mT, queries, keys.mT, alpha=keys.shape[2] ** -0.5).softmax(
            2
        )

    def forward(self, patches: Tensor, state: Tensor) -> Tensor:
        offsets, places = (self.attention(patches, state) @ patches[..., :4]).split(2, 2)
        answers = torch.cat([2 * lens(offsets), places], 2)
        return self.summary(torch.cat([answers.flatten(1), self.with_tips(state)], 1))
