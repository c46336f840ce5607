"""The action heads that BridgePolicy is compared with.

They share the core's scaling, U-Net, training loop and `act`. Their U-Net is steered by all
the observation's features, where the bridge's sees only x_T.
"""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bridgepolicy import Config, UNet


class Conditional(nn.Module):
    """A head with no x_T: the observation is a condition."""

    def __init__(self, config: Config, action: int) -> None:
        super().__init__()
        self.T = config.T
        self.shape = config.horizon, action
        self.unet = UNet(config, action, action, config.features)

    def net(self, x: Tensor, features: Tensor, time: Tensor | float) -> Tensor:
        return self.unet(x, features, torch.zeros_like(x[:, :1, :1]) + time)

    def noise(self, features: Tensor, rng: torch.Generator | None) -> Tensor:
        return torch.randn(len(features), *self.shape, generator=rng).to(features)


class Regression(Conditional):
    """One pass, squared error, no noise."""

    def loss(self, features: Tensor, x_0: Tensor) -> Tensor:
        return F.mse_loss(self.net(torch.zeros_like(x_0), features, 0), x_0)

    def generate(self, features: Tensor, calls: int, rng: torch.Generator | None) -> list[Tensor]:
        nothing = features.new_zeros(len(features), *self.shape)
        return [self.net(nothing, features, 0).clamp(-1, 1)]


class Diffusion(Conditional):
    """DP3's process (Ze et al., 2024): a cosine schedule, x_0 prediction and DDIM sampling."""

    @staticmethod
    def mix(time: Tensor) -> tuple[Tensor, Tensor]:
        """The shares of action and noise in x_t, at a time in [0, 1]."""
        signal = torch.cos((time + 0.008) / 1.008 * math.pi / 2) / math.cos(0.004 / 1.008 * math.pi)
        return signal, (1 - signal**2).clamp(min=0).sqrt()

    def loss(self, features: Tensor, x_0: Tensor) -> Tensor:
        time = torch.randint(1, self.T + 1, (len(x_0), 1, 1), device=x_0.device) / self.T
        signal, sigma = self.mix(time)
        x_t = signal * x_0 + sigma * torch.randn_like(x_0)
        return F.mse_loss(self.net(x_t, features, time), x_0)

    def generate(self, features: Tensor, calls: int, rng: torch.Generator | None) -> list[Tensor]:
        path = [self.noise(features, rng)]
        for now, then in pairwise(torch.linspace(1, 0, min(calls, self.T) + 1).to(features)):
            x_0 = self.net(path[-1], features, now).clamp(-1, 1)
            signal, sigma = self.mix(now)
            noise = (path[-1] - signal * x_0) / sigma
            signal, sigma = self.mix(then)
            path.append(signal * x_0 + sigma * noise)
        return [*path[:-1], x_0]


class Flow(Conditional):
    """FlowPolicy's consistency flow matching (Zhang et al., 2025), in two segments.

    Time runs from noise (0) to the action (1). Two nearby times must aim at the same end of their
    segment. The later time stops at that end, where its aim is the true point; FlowPolicy's stops
    only at 1. FlowPolicy samples in one step; here any number of Euler steps may be asked for.
    """

    START = 0.01  # the earliest time
    DELTA = 0.01  # between the two times
    ALPHA = 1e-5  # the weight of the velocities' agreement

    def loss(self, features: Tensor, x_0: Tensor) -> Tensor:
        noise = torch.randn_like(x_0)
        t = self.START + (1 - self.START) * torch.rand_like(x_0[:, :1, :1])
        end = (2 * t).ceil() / 2
        r = torch.minimum(t + self.DELTA, end)
        x_t = noise.lerp(x_0, t)
        x_r = noise.lerp(x_0, r)
        v_t = self.net(x_t, features, t)
        v_r = self.net(x_r, features, r)
        aims = F.mse_loss(x_t + (end - t) * v_t, x_r + (end - r) * v_r)
        return (aims + self.ALPHA * ((v_t - v_r) ** 2 * (r < end)).mean()) / self.DELTA**2

    def generate(self, features: Tensor, calls: int, rng: torch.Generator | None) -> list[Tensor]:
        path = [self.noise(features, rng)]
        for i in range(calls):
            time = self.START + (1 - self.START) * i / calls
            path.append(path[-1] + self.net(path[-1], features, time) / calls)
        return [*path[:-1], path[-1].clamp(-1, 1)]
