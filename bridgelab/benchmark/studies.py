"""What each study runs: a command, on some tasks, with some flags, from some seeds."""

from collections.abc import Sequence
from typing import NamedTuple

from bridgelab.benchmark.published import SETS, TIER


class Study(NamedTuple):
    command: str  # a module with Settings and main
    tasks: Sequence[str]
    variants: Sequence[str]  # the flags that set each apart
    seeds: Sequence[int]


HARDER = [task for task in TIER if TIER[task] != "easy"]
LAB = "pick-place", "push", "assembly", "door-open", "hand-insert", "sweep"
HEADS = [f"--method {method}" for method in ("diffusion", "flow", "regression")]
PERCEPTIONS = [
    "--displacement 0",
    "--perception dp3-cloud",
    "--perception dp3-cloud --displacement 0",
    "--perception blind",
]
STEPS = "--sampling-steps 3 --also-steps 1 2 10"
ON_PUSHT = [STEPS, *(f"{head} {STEPS}" for head in HEADS[:2]), HEADS[2]]
IMAGE = "--perception image"
BESIDE_IMAGE = [IMAGE, f"{IMAGE} --no-mirror", f"{IMAGE} {HEADS[0]}"]
STUDIES = {
    "tasks": Study("train_metaworld", SETS["all"], [""], [3, 4, 5]),
    "baselines": Study("train_metaworld", HARDER, ["", "--weighting elbo", *HEADS[::2]], [3]),
    "ablations": Study("train_metaworld", ["pick-place", "hand-insert"], ["", *PERCEPTIONS], [3]),
    "lab": Study("train_metaworld", LAB, ["--rig lab", "--rig lab --demos 10"], [0]),
    "images": Study("train_metaworld", HARDER, [IMAGE, f"{IMAGE} {HEADS[0]}"], [3]),
    "adroit": Study("bridgelab.train_adroit", ["door", "hammer", "pen"], [""], [3, 4, 5]),
    "pusht": Study("bridgelab.train_pusht", ["pusht"], [STEPS], [0, 1, 2]),
    "pusht-cloud": Study("bridgelab.train_pusht", ["pusht"], ["--perception cloud"], [0]),
    "pusht-image": Study("bridgelab.train_pusht", ["pusht"], [IMAGE], [0, 1, 2]),
    "pusht-image-others": Study("bridgelab.train_pusht", ["pusht"], BESIDE_IMAGE, [0]),
    "pusht-heads": Study("bridgelab.train_pusht", ["pusht"], ON_PUSHT, [0]),
}
