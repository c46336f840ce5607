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
FOUR = "box-close", "pick-place", "pick-place-wall", "push"
LOSSES = [f"--split tune --weighting {name}" for name in ("equal", "elbo", "printed")]
HEADS = [f"--method {method}" for method in ("diffusion", "flow", "regression")]
DP3 = "--method diffusion --perception dp3 --execute 2"
PERCEPTIONS = ["--perception dp3-cloud", "--perception dp3-cloud --displacement 0"]
STEPS = "--sampling-steps 3 --also-steps 1 2 10"
ON_PUSHT = [STEPS, *(f"{head} {STEPS}" for head in HEADS[:2]), HEADS[2]]
STUDIES = {
    "tasks": Study("train_metaworld", SETS["all"], [""], [0, 1, 2]),
    "clean": Study("train_metaworld", LAB, [""], [0]),
    "lab": Study("train_metaworld", LAB, ["--rig lab", "--rig lab --demos 10"], [0]),
    "loss": Study("train_metaworld", FOUR, LOSSES, [100]),
    "baselines": Study("train_metaworld", HARDER, ["", *HEADS, DP3, "--perception blind"], [0]),
    "ablations": Study("train_metaworld", ["pick-place", "hand-insert"], ["", *PERCEPTIONS], [0]),
    "adroit": Study("bridgelab.train_adroit", ["door", "hammer", "pen"], [""], [0]),
    "pusht": Study("bridgelab.train_pusht", ["pusht"], [STEPS], [0, 1, 2]),
    "pusht-cloud": Study("bridgelab.train_pusht", ["pusht"], ["--perception cloud"], [0]),
    "pusht-heads": Study("bridgelab.train_pusht", ["pusht"], ON_PUSHT, [0]),
}
