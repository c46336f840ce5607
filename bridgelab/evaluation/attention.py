"""What a policy sees of one observation, and where its queries look."""

from typing import Any

import torch
from numpy.typing import ArrayLike

from bridgelab import Array
from bridgelab.images import Patches, Retina
from bridgepolicy import Aligner, BridgePolicy, attend, from_hand, tensor


@torch.no_grad()
def looks(policy: BridgePolicy, seen: torch.Tensor, state: ArrayLike) -> tuple[Array, Array]:
    """The places in an accepted observation, and each query's weighted mean of them.

    In an image, places are shares of its width and height, with cameras side by side.
    """
    eye, aligner, robot = policy.eye, policy.aligner, tensor(state, "f4")[None]
    shown, places, dots = eye.show(seen[None], robot), seen, seen
    if isinstance(eye, Retina):
        camera = seen[:, -eye.cameras :].argmax(1, keepdim=True)
        places = eye.pixels(seen[:, :2]) + camera * torch.tensor([1, 0])
        dots = places[seen[:, 2] > -5]  # the others only fill the list
    scaled = policy.scale_state(policy.scale_state.hold(robot))
    if isinstance(aligner, Patches):
        return dots.numpy(), (aligner.attention(shown, scaled)[0] @ places).numpy()
    if isinstance(aligner, Aligner):
        o_pc, o_s, _ = from_hand(shown, scaled, aligner.hand)
        queries = aligner.state_mlp(o_s).unflatten(1, (aligner.queries, -1))
        return dots.numpy(), attend(queries, aligner.point_mlp(o_pc), places[None])[0].numpy()
    return dots.numpy(), dots[:0].numpy()


def query_places(policy: BridgePolicy, points: Any, state: ArrayLike) -> Array:
    """Each query's weighted mean of one cloud's points, (Q, D), in the cloud's units."""
    return looks(policy, policy.accept(points), state)[1]
