"""The sets of MetaWorld tasks that published work reports on, and the paper's scores."""

import csv
from importlib.resources import files

TASKS = list(
    csv.DictReader(files("bridgelab.benchmark").joinpath("published.csv").read_text().splitlines())
)
TIER = {row["task"]: row["tier"] for row in TASKS}
PAPER = {row["task"]: row["paper_score"] for row in TASKS}  # its appendix, above the easy tier
PAPER_TIERS = {"easy": 87, "medium": 75, "hard": 63, "very hard": 79}  # its Table 1
SETS = {
    "all": list(TIER),
    **{
        tier: [t for t in TIER if TIER[t] == tier]
        for tier in ("easy", "medium", "hard", "very hard")
    },
    "the paper's": [row["task"] for row in TASKS if row["in_paper"] == "yes"],
}
