"""Release 0.1's checkpoints in today's terms. The core's `load` hands them over."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bridgelab.baselines import parts_of
from bridgepolicy import VALUES, ZOOM, Aligner, BridgePolicy, Config


def upgrade(saved: dict[str, Any]) -> dict[str, Any]:
    head = saved["kind"].removesuffix("OnDP3").removesuffix("Policy")
    encoder = "DP3Encoder" if saved["kind"].endswith("OnDP3") else "Aligner"
    kind = f"{head} on {encoder}"
    config = saved["config"] | {"layer_norm": False, "strays": 0.0}
    if head == "Flow":  # it took one step, whatever its setting
        config["sampling_steps"] = 1
    policy = BridgePolicy(Config(**config), *saved["sizes"], **parts_of(kind))
    policy.trained.fill_(True)
    weights = upgrade_weights(saved["weights"], policy)
    notes = saved["notes"] | {"fewest_steps": 1}
    return saved | {"kind": kind, "config": config, "weights": weights, "notes": notes}


def upgrade_weights(old: dict[str, Tensor], policy: BridgePolicy) -> dict[str, Tensor]:
    """Today's networks contain format 1's: new inputs and taps get zeros, old factors fold in."""
    new = policy.state_dict()
    for name, value in old.items():
        name = name.replace("scale_points", "eye")
        name = name.replace("steer.0", "context")
        new |= {place: value for place in (name, f"head.{name}") if place in new}
    layers = {"first": "down1.conv", "down1": "down2.conv", "down2": "bottom.conv"}
    layers |= {"up2": "up2.conv", "up1": "up1.conv", "last": "out"}
    for before, after in layers.items():  # a Linear layer is a convolution's centre tap
        linear = old[f"unet.{before}.weight"]
        taps = new[f"head.unet.{after}.weight"].zero_()
        taps[:, : linear.shape[1], taps.shape[2] // 2] = linear
        new[f"head.unet.{after}.bias"] = old[f"unet.{before}.bias"]
    for part in "weight", "bias":  # one layer made all the blocks' FiLM
        films = [name for name in new if name.endswith(f".film.{part}")]
        new |= zip(films, old[f"unet.steer.1.{part}"].split([len(new[name]) for name in films]))
    if isinstance(policy.aligner, Aligner):
        dim, state, _ = policy.sizes
        config = policy.config
        tips = dim * len(config.hand[1:])
        o_s = torch.tensor([0.5 if config.hand else 1] * state + [6 / ZOOM] * tips)
        o_pc = torch.tensor([0.5] * dim + [2 / ZOOM] * dim + [3 / ZOOM] * (dim + 1))
        new["aligner.point_mlp.0.weight"] *= o_pc
        new["aligner.state_mlp.0.weight"] *= o_s
        places, rest = old["aligner.fuse.0.weight"].split([config.queries * dim, state + tips], 1)
        answers = F.pad(places.unflatten(1, (-1, dim)) * 4 / ZOOM, (0, VALUES)).flatten(1)
        new["aligner.summary.0.weight"] = torch.cat([answers, rest * o_s], 1)
        for name in "0.bias", "2.weight", "2.bias":
            new[f"aligner.summary.{name}"] = old[f"aligner.fuse.{name}"]
        for part in "weight", "bias":
            new[f"aligner.state_mlp.2.{part}"] *= 8
    return new
