"""The sets of MetaWorld tasks that published work reports on, and the paper's scores."""

import csv
from importlib.resources import files

TASKS = list(
    csv.DictReader(files("bridgelab.benchmark").joinpath("published.csv").read_text().splitlines())
)
TIER = {row["task"]: row["tier"] for row in TASKS}
PAPER = {row["task"]: row["paper_score"] for row in TASKS}  # its appendix, above the easy tier
TABLE_1 = {  # success on Adroit, on each of MetaWorld's tiers, and its printed MetaWorld mean
    "DP": (31, 79, 31, 10, 26, 37),
    "DP3": (68, 87, 61, 40, 51, 60),
    "FlowPolicy": (70, 86, 67, 59, 76, 72),
    "BridgePolicy": (73, 87, 75, 63, 79, 76),
}
TIERS = "easy", "medium", "hard", "very hard"
PAPER_TIERS = dict(zip(TIERS, TABLE_1["BridgePolicy"][1:]))
TABLE_3 = {  # by lambda and gamma: success on door, hammer and pen, and their printed mean
    (30, "1e7"): (75, 90, 65, 77),
    (50, "1e7"): (85, 100, 75, 87),
    (70, "1e7"): (85, 100, 65, 83),
    (30, "1e5"): (65, 85, 65, 72),
    (50, "1e5"): (85, 100, 65, 83),
    (70, "1e5"): (82.5, 100, 60, 81),
}
SETS = {
    "all": list(TIER),
    **{tier: [task for task in TIER if TIER[task] == tier] for tier in TIERS},
    "the paper's": [row["task"] for row in TASKS if row["in_paper"] == "yes"],
}
