"""Where the aligner's queries look."""

import torch
from numpy.typing import ArrayLike

from bridgepolicy import VALUES, ZOOM, Array, BridgePolicy


@torch.no_grad()
def query_places(policy: BridgePolicy, points: ArrayLike, state: ArrayLike) -> Array:
    """Each query's weighted mean of one cloud's points, (Q, D), in the cloud's units."""
    dim, hand = policy.sizes[0], policy.config.hand
    cloud, robot = policy.as_tensors(points, state)
    inputs: list[torch.Tensor] = []
    with policy.aligner.summary.register_forward_pre_hook(lambda _, given: inputs.extend(given)):
        policy.observe(cloud[None], robot[None])
    fused = inputs[0][0, : policy.config.queries * (dim + VALUES)].view(-1, dim + VALUES)
    origin = policy.scale_state(robot)[hand[0] : hand[0] + dim] if hand else 0
    return policy.scale_points.undo(origin + fused[:, :dim] / ZOOM).numpy()
