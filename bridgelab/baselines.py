"""What BridgePolicy is compared with: three other action heads, and DP3's point encoder.

The heads keep the core's scaling, U-Net, training loop and `act`. Their U-Net is steered by all the
observation's features, where the bridge's sees only x_T.
"""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bridgepolicy import BridgePolicy, Config, UNet, mlp


class Conditional(BridgePolicy):
    """A policy with no x_T: the observation is a condition."""

    def __init__(self, config: Config, dim: int, state: int, action: int) -> None:
        super().__init__(config, dim, state, action)
        del self.to_x_T, self.log_std
        self.shape = config.horizon, action
        self.unet = UNet(*self.shape, config.features, config.widths)

    def net(self, x: Tensor, features: Tensor, time: Tensor | float) -> Tensor:
        return self.unet(
            x, self.unet.films(features, (torch.zeros_like(x[:, :1, :1]) + time)[:, 0])
        )

    def noise(self, features: Tensor, rng: torch.Generator | None) -> Tensor:
        return torch.randn(len(features), *self.shape, generator=rng).to(features)


class Regression(Conditional):
    """One pass, squared error, no noise."""

    def loss(self, features: Tensor, x_0: Tensor) -> Tensor:
        return F.mse_loss(self.net(torch.zeros_like(x_0), features, 0), x_0)

    def generate(self, features: Tensor, steps: int, rng: torch.Generator | None) -> list[Tensor]:
        return [self.net(features.new_zeros(len(features), *self.shape), features, 0).clamp(-1, 1)]


class Diffusion(Conditional):
    """DP3's process (Ze et al., 2024): a cosine schedule, x_0 prediction and DDIM sampling."""

    @staticmethod
    def mix(time: Tensor) -> tuple[Tensor, Tensor]:
        """The shares of action and noise in x_t, at a time in [0, 1]."""
        signal = torch.cos((time + 0.008) / 1.008 * math.pi / 2) / math.cos(0.004 / 1.008 * math.pi)
        return signal, (1 - signal**2).clamp(min=0).sqrt()

    def loss(self, features: Tensor, x_0: Tensor) -> Tensor:
        T = self.config.T
        time = torch.randint(1, T + 1, (len(x_0), 1, 1), device=x_0.device) / T
        signal, sigma = self.mix(time)
        x_t = signal * x_0 + sigma * torch.randn_like(x_0)
        return F.mse_loss(self.net(x_t, features, time), x_0)

    def generate(self, features: Tensor, steps: int, rng: torch.Generator | None) -> list[Tensor]:
        path = [self.noise(features, rng)]
        for now, then in pairwise(torch.linspace(1, 0, min(steps, self.config.T) + 1).to(features)):
            x_0 = self.net(path[-1], features, now).clamp(-1, 1)
            (signal, sigma), (next_signal, next_sigma) = self.mix(now), self.mix(then)
            path.append(next_signal * x_0 + next_sigma * (path[-1] - signal * x_0) / sigma)
        return [*path[:-1], x_0]


class Flow(Conditional):
    """FlowPolicy's consistency flow matching (Zhang et al., 2025): two segments, one step.

    Time runs from noise (0) to the action (1). Two nearby times must aim at the same end of their
    segment, and just before that end the target is the true point.
    """

    START, DELTA, ALPHA = 0.01, 0.01, 1e-5

    def loss(self, features: Tensor, x_0: Tensor) -> Tensor:
        noise = torch.randn_like(x_0)
        t = self.START + (1 - self.START) * torch.rand_like(x_0[:, :1, :1])
        end = (2 * t).ceil() / 2
        r = torch.minimum(t + self.DELTA, end)
        x_t, x_r = noise.lerp(x_0, t), noise.lerp(x_0, r)
        v_t, v_r = self.net(x_t, features, t), self.net(x_r, features, r)
        aims = F.mse_loss(x_t + (end - t) * v_t, x_r + (end - r) * v_r)
        return (aims + self.ALPHA * ((v_t - v_r) ** 2 * (r < end)).mean()) / self.DELTA**2

    def generate(self, features: Tensor, steps: int, rng: torch.Generator | None) -> list[Tensor]:
        noise = self.noise(features, rng)
        return [noise, (noise + self.net(noise, features, self.START)).clamp(-1, 1)]


class DP3Encoder(nn.Module):
    """DP3's encoder: a max-pooled point MLP beside a state MLP, with no attention."""

    def __init__(self, config: Config, dim: int, state: int) -> None:
        super().__init__()
        sizes, half = pairwise([dim, 64, 128, 256]), config.features // 2
        layers = [m for i, o in sizes for m in (nn.Linear(i, o), nn.LayerNorm(o), nn.ReLU())]
        self.point_mlp = nn.Sequential(*layers)
        self.project = nn.Sequential(nn.Linear(256, half), nn.LayerNorm(half))
        self.state_mlp = nn.Sequential(mlp(state, 64), nn.Linear(64, config.features - half))

    def forward(self, points: Tensor, state: Tensor) -> Tensor:
        pooled = self.point_mlp(points).max(1).values
        return torch.cat([self.project(pooled), self.state_mlp(state)], 1)


def policy_class(method: str, perception: str = "ours") -> type[BridgePolicy]:
    """The class that trains and loads this method with this perception."""
    head = {"bridge": BridgePolicy, "diffusion": Diffusion, "flow": Flow, "regression": Regression}[
        method
    ]
    if perception != "dp3":
        return head
    return type(f"{head.__name__}OnDP3", (head,), {"encoder": DP3Encoder})
