"""Other heads and encoders, and the loading of a policy that is made of any of ours."""

from pathlib import Path
from typing import Literal

from bridgelab.baselines.dp3 import DP3Encoder
from bridgelab.baselines.heads import Diffusion, Flow, Regression
from bridgelab.images import Patches
from bridgepolicy import Aligner, Bridge, BridgePolicy, Part, read_saved

Method = Literal["bridge", "diffusion", "flow", "regression"]
HEADS = {"bridge": Bridge, "diffusion": Diffusion, "flow": Flow, "regression": Regression}
ENCODERS = {"ours": Aligner, "dp3": DP3Encoder, "image": Patches}
OF_BRIDGE = "lam", "gamma", "predict", "weighting", "alpha", "beta", "tau"
IGNORED = {  # the settings that a method or perception has no use for
    "bridge": (),
    "diffusion": OF_BRIDGE,
    "flow": (*OF_BRIDGE, "T"),
    "regression": (*OF_BRIDGE, "T", "sampling_steps", "also_steps"),
    "dp3": ("queries", "point_width", "layer_norm"),
    "image": ("cloud", "layer_norm"),
    "blind": ("cloud",),
}


def parts_of(kind: str) -> dict[str, Part]:
    """Those of ours among the parts that a saved policy names, as in "Flow on Aligner"."""
    ours = {part.__name__: part for part in (*HEADS.values(), *ENCODERS.values())}
    names = zip(("head", "encoder"), kind.split(" on "))
    return {role: ours[name] for role, name in names if name in ours}


def load_policy(path: str | Path, **own: Part) -> BridgePolicy:
    """A saved policy of any method and perception. Pass an `encoder` or `head` of your own."""
    return BridgePolicy.load(path, **parts_of(read_saved(path)["kind"]) | own)
