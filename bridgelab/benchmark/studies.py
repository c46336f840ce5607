"""What each study runs: commands, on some tasks, with some flags, from some seeds."""

from collections.abc import Sequence
from typing import NamedTuple

from bridgelab.benchmark.published import SETS, TIER

METAWORLD, ADROIT, PUSHT = "train_metaworld", "bridgelab.train_adroit", "bridgelab.train_pusht"


class Runs(NamedTuple):
    command: str  # a module with Settings and main
    tasks: Sequence[str]
    variants: Sequence[str]  # the flags that set each apart
    seeds: Sequence[int]


HARDER = [task for task in TIER if TIER[task] != "easy"]
LAB = "pick-place", "push", "assembly", "door-open", "hand-insert", "sweep"
HANDS = "door", "hammer", "pen"
DIFFUSION, FLOW, REGRESSION = HEADS = [f"--method {m}" for m in ("diffusion", "flow", "regression")]
PERCEPTIONS = [
    "--displacement 0",
    "--perception dp3-cloud",
    "--perception dp3-cloud --displacement 0",
    "--perception blind",
]
STEPS = "--sampling-steps 3 --also-steps 1 2 10"
ON_PUSHT = [STEPS, f"{DIFFUSION} {STEPS}", f"{FLOW} {STEPS}", REGRESSION]
IMAGE = "--perception image"
BESIDE_IMAGE = [IMAGE, f"{IMAGE} --no-mirror", f"{IMAGE} {DIFFUSION}"]

# The paper's experiments: its name for each variant, and our flags
PEERS = {
    "DP": f"{IMAGE} {DIFFUSION}",
    "DP3": f"--perception dp3 {DIFFUSION}",
    "FlowPolicy": f"--perception dp3 {FLOW}",
}
BY_DEMOS = {
    (method, demos): f"--method {method} --demos {demos}"
    for method in ("bridge", "flow", "diffusion")
    for demos in (10, 30, 50)
}
BY_SCHEDULE = {
    (lam, gamma): f"--lam {lam / 255} --gamma {gamma}"
    for gamma in ("1e7", "1e5")
    for lam in (30, 50, 70)
}

ON_METAWORLD = Runs(METAWORLD, SETS["all"], [""], [3, 4, 5])
ON_ADROIT = Runs(ADROIT, HANDS, [""], [3, 4, 5])
STUDIES = {
    "tasks": [ON_METAWORLD],
    "baselines": [Runs(METAWORLD, HARDER, ["", "--weighting elbo", *HEADS], [3])],
    "ablations": [Runs(METAWORLD, ["pick-place", "hand-insert"], ["", *PERCEPTIONS], [3])],
    "lab": [Runs(METAWORLD, LAB, ["--rig lab", "--rig lab --demos 10"], [0])],
    "images": [Runs(METAWORLD, HARDER, [IMAGE, PEERS["DP"]], [3])],
    "adroit": [ON_ADROIT],
    "pusht": [Runs(PUSHT, ["pusht"], [STEPS], [0, 1, 2])],
    "pusht-cloud": [Runs(PUSHT, ["pusht"], ["--perception cloud"], [0])],
    "pusht-image": [Runs(PUSHT, ["pusht"], [IMAGE], [0, 1, 2])],
    "pusht-image-others": [Runs(PUSHT, ["pusht"], BESIDE_IMAGE, [0])],
    "pusht-heads": [Runs(PUSHT, ["pusht"], ON_PUSHT, [0])],
    "table-1": [
        ON_METAWORLD,
        ON_ADROIT,
        Runs(METAWORLD, SETS["all"], [*PEERS.values()], [3]),
        Runs(ADROIT, HANDS, [*PEERS.values()], [3]),
    ],
    "figure-3": [
        Runs(METAWORLD, ["pick-place-wall", "box-close", "push"], [*BY_DEMOS.values()], [3]),
        Runs(ADROIT, ["door"], [*BY_DEMOS.values()], [3]),
    ],
    "table-3": [Runs(ADROIT, HANDS, [*BY_SCHEDULE.values()], [3, 4, 5])],
}
