"""New training frames from old ones, for a robot whose actions move its hand."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor

from bridgepolicy import Batch, BridgePolicy, require

LONGEST = 0.05  # of the scene's radius: caps a stride that is read from a recording
HELD = 3  # strides: what lies nearer than this to the hand's axis hardly bends
BENT = 0.2  # the share of frames that are bent. Their actions are only roughly right
LEAPING = 0.4  # the share of frames that leap
SEEN = 0.05  # a smaller share of a cloud may be strays


def occlude(points: Tensor, share: float, radius: float) -> Tensor:
    """In a share of the clouds (B, P, D), hide what lies within up to `radius` of a random point.

    A hidden point becomes a copy of the farthest one, so that all clouds keep their size.
    """
    chosen, size, centre = torch.rand(3, len(points), 1, 1, device=points.device)
    centre = points.take_along_dim((centre * points.shape[1]).long(), 1)
    distance = (points - centre).norm(dim=2, keepdim=True)
    hidden = (chosen < share) & (distance < size * radius)
    return torch.where(hidden, points.take_along_dim(distance.argmax(1, keepdim=True), 1), points)


def sees_afar(points: Tensor, grip: Tensor, held: float) -> Tensor:
    """Which clouds show something away from the hand, (B, 1, 1).

    The others cannot show where to go: only the hand's own position tells that.
    """
    distance = (points - grip)[..., :2].norm(dim=2, keepdim=True)
    return (distance > 2 * held).float().mean(1, keepdim=True) > SEEN


def bent(points: Tensor, grip: Tensor, size: Tensor, held: float) -> tuple[Tensor, Tensor]:
    """Clouds (B, P, D), each moved by a random linear map that fades towards the grip's axis.

    `size`, (B, 1, 1), says how strong each map is. Also returns the maps.
    """
    dim = points.shape[2]
    offsets = points - grip
    distance = offsets[..., :2].norm(dim=2, keepdim=True)
    bend = torch.randn(len(points), dim, dim, device=points.device)
    bend *= size * (torch.rand_like(grip[..., :1]) < BENT)
    bend[:, 2:] = bend[:, :, 2:] = 0  # heights stay as they are
    return points + offsets @ bend * distance / (distance + held + 1e-12), bend


@dataclass(frozen=True)
class Augment:
    """Augmentation, for actions that move the hand: by --displacement, or as absolute targets.

    A stride is the farthest that one action moves the hand along an axis.
    """

    displacement: float = 0
    """How far the hand moves, in the cloud's units, for 1 in the action's first numbers (x, y, z).
    0 says that actions are not displacements. Needs --hand."""
    occlusion: float = 0.25
    """The share of frames that lose a ball of points, as when the arm comes before the camera."""
    jitter: float = 0.05
    """Noise on each point, in strides."""
    bump: float = 0.4
    """The cloud alone moves by about this many strides, as when the camera is knocked."""
    shift: float = 3.0
    """Cloud and hand move together by up to this many strides; by 0.3 of it along z."""
    leap: float = 0
    """In 40% of the frames that show something away from the hand, they move by about this many
    strides more, so that the policy goes by what it sees and not by where it is."""
    warp: float = 0.02
    """Scene and action are stretched and turned about the hand by about this fraction."""
    bend: float = 0
    """The same in a fifth of the frames, across the table, and sparing what is held. It shows
    goals in directions that no demonstration has."""
    recovery: float = 0.6
    """The hand alone slips in x and y by about this many strides."""
    slipping: float = 0.5
    """The share of frames in which it does."""
    correction: float = 0.3
    """The share of that slip which each displacement then takes back. A target takes back all."""
    overshoot: float = 0
    """A displacement at its limit was cut off there. While it is changed, it counts as longer by
    this fraction: it would otherwise only ever shrink, and the policy would dawdle."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require(0 <= value < torch.inf, f"{name} must be zero or positive, got {value}")

    def prepare(self, policy: BridgePolicy, data: Batch) -> Callable[[Batch], Batch]:
        """The function to train with. It also widens the policy's actions to make room for it."""
        dim, columns = policy.sizes[0], policy.config.hand
        absolute = targets_hand(policy) and not self.displacement
        if self.displacement:
            require(policy.sizes[2] >= dim, f"a displacement takes {dim} action numbers")
            found = "the actions are absolute targets, which the state follows"
            require(policy.follows[:, :dim].sum() < 2, f"{found}: leave out --displacement")
            policy.follows[:, :dim] = 0  # one axis may follow the state by chance
        elif not absolute or dim < 3:  # flat keypoints come from no depth camera
            needs = "--hand, with --displacement or with absolute targets for the hand in 3-D"
            require(replace(self, bump=0) == Augment(bump=0), f"augmentation needs {needs}")
            require(self.bump in (0, Augment.bump), f"--bump needs {needs}")
            return lambda batch: batch
        scale = policy.scale_action
        low, high = scale.centre - scale.reach, scale.centre + scale.reach
        radius = float(policy.scale_points.reach[0])
        if absolute:
            steps = data.state[:, columns[0] : columns[0] + dim].diff(dim=0).abs().amax(1)
            stride = min(float(steps.quantile(0.9)), LONGEST * radius)
        else:
            recorded = policy.action_range
            largest = float(torch.maximum(-recorded.low, recorded.high)[:dim].max())
            stride = self.displacement * largest
            low[:dim] = recorded.low[:dim] = -largest  # a correction may point any way
            high[:dim] = recorded.high[:dim] = largest
        scale.fit(low, high)

        def augment(batch: Batch) -> Batch:
            points = occlude(batch.points, self.occlusion, radius / 2)
            state, actions = batch.state.clone(), batch.actions.clone()
            own = torch.stack([state[:, i : i + dim] for i in columns], 1)  # hand, fingertips
            grip = own[:, -2:].mean(1, keepdim=True)  # between the fingertips, if there are any
            warp = self.warp * torch.randn(len(points), dim, dim, device=points.device)
            afar = sees_afar(points, grip, HELD * stride)
            points, bend = bent(points, grip, self.bend * afar, HELD * stride)
            shift = self.shift * stride * (2 * torch.rand_like(grip) - 1)
            if self.leap:
                leaps = afar * (torch.rand_like(grip[..., :1]) < LEAPING)
                shift += self.leap * stride * leaps * torch.randn_like(grip)
            shift[..., 2:] *= 0.3
            slip = self.recovery * stride * torch.randn_like(grip)
            slip *= torch.rand_like(slip[..., :1]) < self.slipping
            slip[..., 2:] = 0  # height decides when to grasp and lift, and must stay exact
            noise = self.jitter * torch.randn_like(points) + self.bump * torch.randn_like(grip)
            for i in columns:
                state[:, i : i + dim] += (shift + slip)[:, 0]
            moves = actions[..., :dim]
            if absolute:
                moves += (moves - own[:, :1]) @ (warp + bend) + shift
            else:
                moves += self.overshoot * moves * (moves.abs() >= largest)
                moves += moves @ (warp + bend) - self.correction * slip / self.displacement
            return Batch(points + (points - grip) @ warp + shift + stride * noise, state, actions)

        return augment


def targets_hand(policy: BridgePolicy) -> bool:
    """Whether the first action numbers are absolute targets for the hand or a fingertip."""
    dim, hand = policy.sizes[0], policy.config.hand
    if not hand or policy.sizes[2] < dim:
        return False
    return all(policy.follows[[i + axis for i in hand], axis].any() for axis in range(dim))
