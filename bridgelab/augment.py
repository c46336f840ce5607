"""New training frames from old ones, for a robot whose actions move its hand."""

from collections.abc import Callable
from dataclasses import asdict, dataclass

import torch

from bridgepolicy import Batch, BridgePolicy, require


@dataclass(frozen=True)
class Augment:
    """Augmentation. A stride is the farthest that one action moves the hand along an axis."""

    displacement: float = 0
    """How far the hand moves, in the cloud's units, for 1 in the action's first numbers (x, y, z).
    0 says that actions are not displacements, and turns all augmentation off. Needs --hand."""
    jitter: float = 0.2
    """Noise on each point, in strides."""
    shift: float = 3
    """Cloud and hand move together by up to this many strides; by 0.3 of it along z."""
    warp: float = 0.05
    """Scene and action are stretched and turned about the hand by about this fraction."""
    recovery: float = 0.6
    """The hand alone slips in x and y by about this many strides."""
    slipping: float = 0.5
    """The share of frames in which it does."""
    correction: float = 0.3
    """The share of that slip which each action then takes back."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require(0 <= value < torch.inf, f"{name} must be zero or positive, got {value}")

    def prepare(self, policy: BridgePolicy, data: Batch) -> Callable[[Batch], Batch]:
        """The function to train with. It also widens the policy's actions to make room for it."""
        if not self.displacement:
            return lambda batch: batch
        dim, columns, scale = policy.sizes[0], policy.config.hand, policy.scale_action
        require(policy.sizes[2] >= dim, f"a displacement takes {dim} action numbers")
        largest = float(data.actions[..., :dim].abs().max())
        centre, reach = scale.centre.clone(), scale.reach.clone()
        centre[:dim], reach[:dim] = 0, largest  # a correction may point in any direction
        scale.fit(centre, reach)
        stride = self.displacement * largest

        def augment(batch: Batch) -> Batch:
            points, state, actions = batch.points, batch.state.clone(), batch.actions.clone()
            own = torch.stack([state[:, i : i + dim] for i in columns], 1)  # hand, fingertips
            grip = own[:, -2:].mean(1, keepdim=True)  # between the fingertips, if there are any
            warp = self.warp * torch.randn(len(points), dim, dim, device=points.device)
            shift = self.shift * stride * (2 * torch.rand_like(grip) - 1)
            shift[..., 2:] *= 0.3
            slip = self.recovery * stride * torch.randn_like(grip)
            slip *= torch.rand_like(slip[..., :1]) < self.slipping
            slip[..., 2:] = 0  # height decides when to grasp and lift, and must stay exact
            noise = self.jitter * stride * torch.randn_like(points)
            for i in columns:
                state[:, i : i + dim] += (shift + slip)[:, 0]
            moves = actions[..., :dim]
            moves += moves @ warp - self.correction * slip / self.displacement
            moves.clamp_(-largest, largest)
            return Batch(points + (points - grip) @ warp + shift + noise, state, actions)

        return augment
