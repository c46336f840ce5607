"""Write a policy's `act` as one ONNX file: python -m bridgelab.export POLICY.pt"""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import tyro
from torch import Tensor, nn

from bridgelab.baselines import load_policy
from bridgelab.command import ascii_only, refusals
from bridgelab.speed import hasten
from bridgepolicy import BridgePolicy, require, write_atomically


class Act(nn.Module):
    """`act` for one observation, without the checks that raise."""

    def __init__(self, policy: BridgePolicy, calls: int) -> None:
        super().__init__()
        self.policy, self.calls = policy, calls

    def forward(self, state: Tensor, points: Tensor | None = None) -> Tensor:
        if points is None:
            cloud = state.new_zeros(0, 0)
        else:
            cloud = points[self.policy.workspace(points)]
            torch._check(cloud.shape[0] > 0)
        return self.policy(cloud[None], state[None], self.calls)[0]


def random_normal(size: Sequence[int], **unset: Any) -> Any:
    """torch.randn with its generator left unset, for which torch has no translation of its own."""
    from onnxscript import opset18  # an extra

    return opset18.RandomNormal(shape=size)


def export(policy: BridgePolicy, path: Path, calls: int) -> None:
    """Trace the core's own code, for any number of points."""
    dim, size, _ = policy.sizes
    hasten(policy)
    act = Act(policy, calls).eval()
    example = {"state": policy.scale_state.centre.clone()}
    shapes: dict[str, dict[int, torch.export.Dim]] = {"state": {}}
    if dim:
        example["points"] = policy.scale_points.undo(0.1 * torch.randn(16, dim))
        shapes["points"] = {0: torch.export.Dim("P")}
    act(**example)  # works out Eq. 5's coefficients, which the graph then holds as constants
    program = torch.onnx.export(
        act,
        kwargs=example,
        dynamic_shapes=shapes,
        output_names=["actions"],
        custom_translation_table={torch.ops.aten.randn.generator: random_normal},
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    write_atomically(path, lambda file: file.write(program.model_proto.SerializeToString()))


@dataclass(frozen=True)
class Flags:
    """Write a policy as an ONNX file, which a robot runs without torch."""

    policy: tyro.conf.Positional[Path]
    """A policy.pt. The file is written beside it, as policy.onnx."""
    sampling_steps: int | None = None
    """Calls of the U-Net in the graph. Default: the policy's own setting."""


def main(argv: Sequence[str] | None = None) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with refusals(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        flags = tyro.cli(Flags, args=argv)
        policy = load_policy(flags.policy)
        calls = policy.sampling_calls(flags.sampling_steps)
        path = flags.policy.with_suffix(".onnx")
        require(path != flags.policy, f"{path} would be overwritten: rename it to end in .pt")
        export(policy, path, calls)
        print(ascii_only(f"wrote {path}, with {calls} sampling steps"))


if __name__ == "__main__":
    main()
