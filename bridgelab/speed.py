"""Speed that would cost the core's reader: the same numbers, computed another way."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bridgepolicy import Bridge, BridgePolicy, Marginal, Schedule, Time, UNet


class ProductConv1d(nn.Conv1d):
    """A convolution as one matrix product. Over a few positions, Conv1d's set-up costs most."""

    def forward(self, h: Tensor) -> Tensor:
        (kernel,) = self.kernel_size
        windows = h.mT  # (B, L, C)
        if kernel > 1:
            padded = F.pad(windows, (0, 0, kernel // 2, kernel // 2))
            windows = torch.cat([padded[:, i : i + h.shape[2]] for i in range(kernel)], 2)
        return F.linear(windows, self.weight.mT.flatten(1), self.bias).mT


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
