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
PERCEPTIONS = ["--perception dp3-cloud", "--perception dp3-cloud --displacement 0"]
STEPS = "--also-steps 1 2 3 10"
STUDIES = {
    "tasks": Study("train_metaworld", SETS["all"], [""], [3, 4, 5]),
    "lab": Study("train_metaworld", LAB, ["--rig lab", "--rig lab --demos 10"], [3]),
    "loss": Study("train_metaworld", HARDER, ["", "--weighting elbo"], [3]),
    "baselines": Study("train_metaworld", HARDER, ["", *HEADS], [3]),
    "ablations": Study("train_metaworld", ["pick-place", "hand-insert"], ["", *PERCEPTIONS], [3]),
    "adroit": Study("bridgelab.train_adroit", ["door", "hammer", "pen"], [""], [3, 4, 5]),
    "pusht": Study("bridgelab.train_pusht", ["pusht"], [""], [3, 4, 5]),
    "pusht-heads": Study(
        "bridgelab.train_pusht",
        ["pusht"],
        [f"{head} {STEPS}".strip() for head in ["", *HEADS]],
        [3],
    ),
}
