"""What a policy sees of one observation, and where its queries look."""

from typing import Any

import torch
from numpy.typing import ArrayLike

from bridgelab import Array
from bridgelab.images import Patches, Retina
from bridgepolicy import Aligner, BridgePolicy, attend, from_hand, tensor


def places_of(policy: BridgePolicy, seen: torch.Tensor) -> torch.Tensor:
    """Points as they are; patches as shares of the width and height, with cameras side by side."""
    if not isinstance(eye := policy.eye, Retina):
        return seen
    camera = seen[:, -eye.cameras :].argmax(1, keepdim=True)
    return eye.pixels(seen[:, :2]) + camera * torch.tensor([1, 0])


@torch.no_grad()
def looks(policy: BridgePolicy, seen: torch.Tensor, state: ArrayLike) -> tuple[Array, Array]:
    """The places in an accepted observation, and Eq. 8 with those for values."""
    places = places_of(policy, seen)
    if not isinstance(policy.aligner, Aligner | Patches):
        return places.numpy(), places[:0].numpy()
    aligner, robot = policy.aligner, tensor(state, "f4")[None]
    scaled = policy.eye.show(seen[None], robot), policy.scale_state(policy.scale_state.hold(robot))
    view = (
        aligner.view(*scaled) if isinstance(aligner, Patches) else from_hand(*scaled, aligner.hand)
    )
    queries = aligner.state_mlp(view[1]).unflatten(1, (aligner.queries, -1))
    return places.numpy(), attend(queries, aligner.point_mlp(view[0]), places[None])[0].numpy()


def query_places(policy: BridgePolicy, points: Any, state: ArrayLike) -> Array:
    """Each query's weighted mean of one cloud's points, (Q, D), in the cloud's units."""
    return looks(policy, policy.accept(points), state)[1]
