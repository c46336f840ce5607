"""The encoder that BridgePolicy's aligner is compared with (Ze et al., 2024)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from bridgepolicy import Config, mlp


class DP3Encoder(nn.Module):
    """DP3's encoder: a max-pooled point MLP beside a state MLP, with no attention."""

    def __init__(self, config: Config, dim: int, state: int) -> None:
        super().__init__()
        half = config.features // 2
        self.point_mlp = nn.Sequential()
        for inputs, outputs in pairwise([dim, 64, 128, 256]):
            self.point_mlp.extend([nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.ReLU()])
        self.project = nn.Sequential(nn.Linear(256, half), nn.LayerNorm(half))
        self.state_mlp = nn.Sequential(mlp(state, 64), nn.Linear(64, config.features - half))

    def forward(self, points: Tensor, state: Tensor) -> Tensor:
        pooled = self.point_mlp(points).max(1).values
        return torch.cat([self.project(pooled), self.state_mlp(state)], 1)
