"""New training frames from old ones, for a robot whose actions move its hand."""

from collections.abc import Callable
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from bridgepolicy import Batch, BridgePolicy, require


def occlude(points: Tensor, share: float, radius: float) -> Tensor:
    """In a share of the clouds (B, P, D), hide what lies within up to `radius` of a random point.

    A hidden point becomes a copy of the farthest one, so that all clouds keep their size.
    """
    chosen, size, centre = torch.rand(3, len(points), 1, 1, device=points.device)
    centre = points.take_along_dim((centre * points.shape[1]).long(), 1)
    distance = (points - centre).norm(dim=2, keepdim=True)
    hidden = (chosen < share) & (distance < size * radius)
    return torch.where(hidden, points.take_along_dim(distance.argmax(1, keepdim=True), 1), points)


@dataclass(frozen=True)
class Augment:
    """Augmentation. A stride is the farthest that one action moves the hand along an axis."""

    displacement: float = 0
    """How far the hand moves, in the cloud's units, for 1 in the action's first numbers (x, y, z).
    0 says that actions are not displacements, and turns all augmentation off. Needs --hand."""
    occlusion: float = 0.25
    """The share of frames that lose a ball of points, as when the arm comes before the camera."""
    jitter: float = 0.05
    """Noise on each point, in strides."""
    shift: float = 1.5
    """Cloud and hand move together by up to this many strides; by 0.3 of it along z."""
    warp: float = 0.02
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
        stride, radius = self.displacement * largest, float(policy.scale_points.reach[0]) / 2

        def augment(batch: Batch) -> Batch:
            points = occlude(batch.points, self.occlusion, radius)
            state, actions = batch.state.clone(), batch.actions.clone()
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
