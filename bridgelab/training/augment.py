"""New training frames from old ones, for a robot whose actions move its hand."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from bridgelab.images import Retina
from bridgepolicy import Batch, BridgePolicy, Cloud, require

Change = Callable[[Batch], Batch]
LONGEST = 0.05  # of the scene's radius: caps a stride that is read from a recording
HELD = 3  # strides: what lies nearer than this to the hand's axis hardly bends
BENT = 0.2  # the share of frames that are bent. Their actions are only roughly right
SEEN = 0.05  # a smaller share of a cloud may be strays
SHARES = "occlusion", "slipping", "correction"
FOR_CLOUDS = "occlusion", "jitter", "bump", "warp", "bend"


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
    slip: float | None = None
    """Noise on the state that absolute targets follow, in mean moves. It teaches the way back to
    a target, and needs no --hand. Default: what the reading of a recording finds, or none."""

    def check(self) -> None:
        for name, value in asdict(self).items():
            require(0 <= (value or 0) < torch.inf, f"--{name} must not be negative, but is {value}")
            require(name not in SHARES or value <= 1, f"--{name} is a share: from 0 to 1")

    def refuse(self, names: Iterable[str], needs: str) -> None:
        """These settings would have no effect, so none may have been chosen."""
        for name in names:
            require(getattr(self, name) in (0, getattr(Augment, name)), f"--{name} needs {needs}")

    def prepare(self, policy: BridgePolicy, data: Batch) -> Change:
        """The function to train with. It also widens the policy's actions to make room for it."""
        self.check()
        require(not self.slip or policy.follows.any(), "--slip needs absolute targets")
        ahead = policy.target(data.state, data.actions)[:, -1] * policy.scale_action.reach
        move = policy.follows @ ahead.abs().mean(0) / policy.config.horizon  # of each state column
        move_scene = self.for_hand(policy, data)

        def augment(batch: Batch) -> Batch:
            if self.slip:
                state = batch.state.clone()
                state[::2] += self.slip * move.to(state) * torch.randn_like(state[::2])
                batch = batch._replace(state=state)
            return move_scene(batch)

        return augment

    def stride(self, policy: BridgePolicy, data: Batch, dim: int) -> float:
        """Measures it, and makes room for displacements that point any way."""
        scale, first = policy.scale_action, policy.config.hand[0]
        if not self.displacement:
            steps = data.state[:, first : first + dim].diff(dim=0).abs().amax(1)
            radius = float(policy.scale_state.reach[first])
            return min(float(steps.quantile(0.9)), LONGEST * radius)
        require(policy.sizes[2] >= dim, f"a displacement takes {dim} action numbers")
        found = "the actions are absolute targets, which the state follows"
        require(not policy.follows[:, :dim].any(), f"{found}: leave out --displacement")
        largest = torch.maximum(-scale.low, scale.high)[:dim].max()
        scale.low[:dim], scale.high[:dim] = -largest, largest
        scale.fit(-largest, largest, slice(dim))
        return self.displacement * float(largest)

    def for_hand(self, policy: BridgePolicy, data: Batch) -> Change:
        eye, columns = policy.eye, policy.config.hand
        dim = eye.dim if isinstance(eye, Cloud) else 3
        absolute = dim == 3 and targets_hand(policy)  # flat keypoints come from no depth camera
        if not (columns and isinstance(eye, Cloud | Retina) and (self.displacement or absolute)):
            needs = "--hand and a camera, and displacements or absolute targets for the hand in 3-D"
            self.refuse(asdict(self).keys() - {"slip"}, needs)
            return lambda batch: batch
        if isinstance(eye, Retina):
            self.refuse(FOR_CLOUDS, "a point cloud")
        stride = self.stride(policy, data, dim)
        radius = float(policy.scale_state.reach[columns[0]])

        def augment(batch: Batch) -> Batch:
            points, state, actions = batch.points, batch.state.clone(), batch.actions.clone()
            own = torch.stack([state[:, i : i + dim] for i in columns], 1)  # hand, fingertips
            grip = own[:, -2:].mean(1, keepdim=True)  # between the fingertips, if there are any
            shift = self.shift * stride * (2 * torch.rand_like(grip) - 1)
            turn = grip.new_zeros(len(grip), dim, dim)
            if isinstance(eye, Cloud):
                points = occlude(points, self.occlusion, radius / 2)
                afar = sees_afar(points, grip, HELD * stride)
                points, bend = bent(points, grip, self.bend * afar, HELD * stride)
                warp = self.warp * torch.randn_like(turn)
                noise = self.jitter * torch.randn_like(points) + self.bump * torch.randn_like(grip)
                points = points + (points - grip) @ warp + stride * noise
                turn = warp + bend
            shift[..., 2:] *= 0.3
            for i in columns:
                state[:, i : i + dim] += shift[:, 0]
            seen = eye.moved(points, state - batch.state) if isinstance(eye, Retina) else None
            slip = self.recovery * stride * torch.randn_like(grip)
            slip *= torch.rand_like(slip[..., :1]) < self.slipping
            slip[..., 2:] = 0  # height decides when to grasp and lift, and must stay exact
            for i in columns:
                state[:, i : i + dim] += slip[:, 0]
            moves = actions[..., :dim]
            if self.displacement:
                moves += moves @ turn - self.correction * slip / self.displacement
            else:
                moves += (moves - own[:, :1]) @ turn + shift
            return Batch(points + shift if seen is None else seen, state, actions)

        return augment


def targets_hand(policy: BridgePolicy) -> bool:
    """Whether the first three action numbers are absolute targets for the hand or a fingertip."""
    hand = policy.config.hand
    if not hand or policy.sizes[2] < 3:
        return False
    return all(policy.follows[[i + axis for i in hand], axis].any() for axis in range(3))
