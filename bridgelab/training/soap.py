"""AdamW along better axes: SOAP (Vyas et al., arXiv 2409.11321), on each layer's input side.

Adam scales every weight's step by itself, which suits inputs that vary independently. A layer's
inputs move together, and what tells a grasp from a miss hides in their small differences. Turned
to the principal axes of its gradient, the layer learns those as fast as the rest.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

WIDEST = 1024  # inputs. A wider layer keeps its axes, since finding new ones would take too long
SAMPLE = 4  # steps between two gradients that enter the covariance
MEMORY = 0.95  # the share of the covariance that outlasts each of them
RENEW = 64  # steps between two choices of axes


def layers(optimiser: torch.optim.Optimizer) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The weights of each layer, and what Adam keeps of them."""
    for weights, state in optimiser.state.items():
        if (
            weights.ndim > 1
            and weights.grad is not None
            and weights.numel() <= WIDEST * len(weights)
        ):
            yield weights, state


def turned(x: Tensor, axes: Tensor) -> Tensor:
    return (x.flatten(1) @ axes).view_as(x)


def renew_axes(state: dict[str, Any]) -> None:
    """Find the principal axes, and carry the weights and Adam's two averages over to them."""
    covariance = state["covariance"].cpu().double().nan_to_num(0, 0, 0)  # training may diverge
    axes = torch.linalg.eigh(covariance).eigenvectors.to(state["axes"])
    turn = state["axes"].T @ axes
    for name, change in ("weights", turn), ("exp_avg", turn), ("exp_avg_sq", turn**2):
        state[name] = turned(state[name], change)
    state["axes"] = axes


def turn_to_axes(optimiser: torch.optim.Optimizer, *_: object) -> None:
    """Adam is handed the turned weights, which are kept from step to step."""
    for weights, state in layers(optimiser):
        gradient = weights.grad.flatten(1)
        if "axes" not in state:
            state["axes"] = torch.eye(gradient.shape[1], device=weights.device)
            state["covariance"] = torch.zeros_like(state["axes"])
            state["weights"] = weights.data
        step = int(state["step"])
        if step % SAMPLE == 1:
            state["covariance"].addmm_(gradient.T, gradient, beta=MEMORY)
        if step % RENEW == 0 or step.bit_count() == 1:  # more often at first
            renew_axes(state)
        weights.data = state["weights"]
        weights.grad = turned(weights.grad, state["axes"])


def turn_back(optimiser: torch.optim.Optimizer, *_: object) -> None:
    for weights, state in layers(optimiser):
        if "axes" in state:
            weights.data = turned(state["weights"], state["axes"].T)


def soap(optimiser: torch.optim.AdamW) -> None:
    """Make this optimiser take its steps along those axes. Its state_dict includes them."""
    optimiser.register_step_pre_hook(turn_to_axes)
    optimiser.register_step_post_hook(turn_back)
