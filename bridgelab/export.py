"""Write a policy's `act` as one ONNX file: python -m bridgelab.export POLICY.pt"""

import logging
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import tyro
from torch import Tensor, nn

from bridgelab.baselines import load_policy
from bridgelab.images import Retina
from bridgelab.job.command import ascii_only, refusals
from bridgelab.training import quick
from bridgepolicy import BridgePolicy, Cloud, require, write_atomically


class Act(nn.Module):
    """`act` for one observation. A graph cannot raise, so where `act` would, it answers NaN."""

    def __init__(self, policy: BridgePolicy, calls: int) -> None:
        super().__init__()
        self.policy = deepcopy(policy).cpu()
        self.policy.head = quick(lambda *_: self.policy.head)(policy.config, policy.sizes[2])
        self.calls = calls

    def forward(self, state: Tensor, seen: Tensor | None = None) -> Tensor:
        policy = self.policy
        usable, faults = state.new_zeros(0, 0) if seen is None else seen, {}
        if policy.eye:
            usable, faults = policy.eye.accept(usable)
            torch._check(usable.shape[0] > 0)
        x_0 = policy.generate(policy.observe(usable[None], state[None]), self.calls, None)[-1]
        actions = policy.command(state[None], x_0)[0]
        nothing = 0 * state.sum() + 0 * x_0.sum()  # NaN, unless all of them are finite
        for applies in faults.values():
            nothing = torch.where(applies, torch.nan, nothing)
        return actions + nothing


def random_normal(size: Sequence[int], **unset: Any) -> Any:
    """torch.randn with its generator left unset, for which torch has no translation of its own."""
    from onnxscript import opset18  # an extra

    return opset18.RandomNormal(shape=size)


def example(policy: BridgePolicy) -> dict[str, Tensor]:
    """The graph's inputs, by their names."""
    inputs, eye = {"state": policy.scale_state.centre.clone()}, policy.eye
    if isinstance(eye, Cloud):
        return inputs | {"points": eye.undo(0.1 * torch.randn(16, eye.dim))}
    if isinstance(eye, Retina):
        return inputs | {"image": torch.randint(256, eye.frame, dtype=torch.uint8)}
    return inputs | ({"points": torch.rand(policy.sizes[0])} if policy.sizes[0] else {})


def export(policy: BridgePolicy, path: Path, calls: int | None = None) -> None:
    """Trace the core's own code, for any number of points."""
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass  # an extra

    act = Act(policy, policy.sampling_calls(calls)).eval()
    inputs = example(act.policy)
    act(*inputs.values())  # works out Eq. 5's coefficients, which the graph then holds as constants
    program = torch.onnx.export(
        act,
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=["actions"],
        dynamic_shapes=({}, {0: torch.export.Dim("P")}) if isinstance(policy.eye, Cloud) else None,
        custom_translation_table={torch.ops.aten.randn.generator: random_normal},
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # the tracer notes each line's file and folder
    write_atomically(path, lambda file: file.write(program.model_proto.SerializeToString()))


@dataclass(frozen=True)
class Flags:
    """Write a policy as an ONNX file, which a robot runs without torch."""

    policy: tyro.conf.Positional[Path]
    """A policy.pt. The file is written beside it, as policy.onnx."""
    sampling_steps: int | None = None
    """Calls of the U-Net in the graph. Default: the policy's own setting."""
    encoder: str | None = None
    """The policy's encoder, if it is your own, as MODULE:CLASS."""
    head: str | None = None
    """The same for its head."""


def named_part(name: str) -> Any:
    sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import {name}, which should be MODULE:CLASS: {error}") from error


def main(argv: Sequence[str] | None = None) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with refusals(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        flags = tyro.cli(Flags, args=argv)
        own = {"encoder": flags.encoder, "head": flags.head}
        policy = load_policy(flags.policy, **{k: named_part(v) for k, v in own.items() if v})
        calls = policy.sampling_calls(flags.sampling_steps)
        path = flags.policy.with_suffix(".onnx")
        require(path != flags.policy, f"{path} would be overwritten: rename it to end in .pt")
        export(policy, path, calls)
        print(ascii_only(f"wrote {path}, with {calls} sampling steps"))


if __name__ == "__main__":
    main()
