"""Speed that would cost the core's reader: the same numbers, computed another way."""

from functools import cache, cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bridgelab import Array
from bridgepolicy import Bridge, Config, Marginal, Part, Schedule, Time, UNet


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
        t = torch.arange(self.T + 1)
        return torch.stack([*super().marginal(t), *super().step(t, t - 1)])

    def marginal(self, t: Time) -> Marginal:
        if isinstance(t, Tensor) and t.dtype == torch.long:
            return Marginal(*self.rows[:2, t])
        return super().marginal(t)

    def step(self, s: Time, t: Time) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        if isinstance(s, Tensor) and s.dtype == torch.long and (s - t == 1).all():
            c_s, c_0, c_T, delta = self.rows[2:, s]
            return c_s, c_0, c_T, delta
        return super().step(s, t)


def quick(head: Part) -> Part:
    """Builds this head from the faster pieces. Its weights, and so a saved file, are the same."""

    def build(config: Config, action: int) -> nn.Module:
        built = head(config, action)
        if isinstance(unet := getattr(built, "unet", None), UNet):
            for name, conv in list(unet.named_modules()):
                if type(conv) is nn.Conv1d:
                    product = ProductConv1d(1, 1, conv.kernel_size[0], device="meta")
                    product.weight, product.bias = conv.weight, conv.bias
                    unet.set_submodule(name, product)
        if isinstance(built, Bridge) and type(built.schedule) is Schedule:
            built.schedule = Table(config.lam, config.gamma, config.T)
        return built

    return build
