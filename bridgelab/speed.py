"""Speed that would cost the core's reader: the same numbers, computed another way."""

from functools import cache, cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bridgepolicy import Array, Bridge, BridgePolicy, Marginal, Schedule, Time, UNet


@cache
def neighbours(length: int, kernel: int) -> Array:
    """(length kernel, length): picks out each position's window, with zeros past the ends."""
    shifts = [np.eye(length, k=k - kernel // 2, dtype=np.float32) for k in range(kernel)]
    return np.stack(shifts, 1).reshape(-1, length)


class ProductConv1d(nn.Conv1d):
    """A convolution as matrix products. Over a few positions, Conv1d's set-up costs most."""

    def forward(self, h: Tensor) -> Tensor:
        (kernel,) = self.kernel_size
        batch, _, length = h.shape
        windows = h.mT  # (B, L, C)
        if kernel > 1:
            picks = torch.from_numpy(neighbours(length, kernel)).to(h)
            windows = picks.expand(batch, -1, -1) @ windows
        out = F.linear(windows.reshape(batch * length, -1), self.weight.mT.flatten(1), self.bias)
        return out.view(batch, length, -1).mT


class Table(Schedule):
    """Looks up what Algorithm 1 asks for at every step: Eq. 3 and Eq. 5 at whole times."""

    @cached_property
    def rows(self) -> Tensor:
        t = torch.arange(1, self.T + 1)
        return torch.stack([*super().marginal(t), *super().step(t, t - 1)])

    def marginal(self, t: Time) -> Marginal:
        if isinstance(t, Tensor) and t.dtype == torch.long and t.min() > 0:
            return Marginal(*self.rows[:2, t - 1])
        return super().marginal(t)

    def step(self, s: Time, t: Time) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        if isinstance(s, Tensor) and s.dtype == torch.long and (s - t == 1).all():
            c_s, c_0, c_T, delta = self.rows[2:, s - 1]
            return c_s, c_0, c_T, delta
        return super().step(s, t)


def hasten(policy: BridgePolicy) -> None:
    """Switch a policy over. Its weights, and so a saved file, stay the same."""
    for unet in policy.modules():
        for module in unet.modules() if isinstance(unet, UNet) else ():
            if type(module) is nn.Conv1d:
                module.__class__ = ProductConv1d
    if isinstance(policy.head, Bridge):
        policy.head.schedule = Table(policy.config.lam, policy.config.gamma, policy.config.T)
