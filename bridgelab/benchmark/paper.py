"""Table 1, Figure 3 and Table 3 in the paper's own layout, with its figures beside ours."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bridgelab import pictures
from bridgelab.benchmark.published import SETS, TABLE_1, TABLE_3, TIERS
from bridgelab.benchmark.report import difference, distinct, markdown, pick, rate, score
from bridgelab.benchmark.rows import Cell
from bridgelab.benchmark.studies import BY_DEMOS, BY_SCHEDULE, HANDS, PEERS
from bridgelab.evaluation import wilson

ADROIT = [f"Adroit {task}" for task in HANDS]


def runs(cells: list[Cell], flags: str, tasks: list[str] | None = None) -> list[Cell]:
    """Those of one variant. The flags that a user gave the whole sweep stand before its own."""
    variants = [variant for variant in distinct(cells, "variant") if variant.endswith(flags)]
    own = pick(cells, variant=min(variants, key=len))
    return [cell for cell in own if tasks is None or cell.task in tasks]


def beside(cells: list[Cell], paper: float) -> str:
    return f"{score(cells) if cells else 'not run'} [{paper}]"


def table_1(cells: list[Cell]) -> str:
    """The last column pairs each peer's MetaWorld runs with the bridge's on the same seed."""
    groups = [ADROIT, *(SETS[tier] for tier in TIERS), SETS["the paper's"]]
    lines = []
    for name, flags in (PEERS | {"BridgePolicy": ""}).items():
        figures = [beside(runs(cells, flags, tasks), n) for tasks, n in zip(groups, TABLE_1[name])]
        own = runs(cells, flags, SETS["all"])
        paired = [c for c in runs(cells, "", SETS["all"]) if c.seed in distinct(own, "seed")]
        lines.append([name, *figures, difference(own, paired)])
    header = ["% [the paper's]", "Adroit", *TIERS, "the paper's 45", "against the bridge, on 50"]
    return markdown(header, lines)


def figure_3(cells: list[Cell]) -> str:
    tasks, lines = distinct(cells, "task"), []
    for (method, demos), flags in BY_DEMOS.items():
        own = runs(cells, flags)
        by_task = [score(pick(own, task=task)) for task in tasks]
        lines.append([method, demos, *by_task, score(own, interval=True)])
    return markdown(["method", "demonstrations", *tasks, "mean % (95% interval)"], lines)


def draw_figure_3(path: Path, cells: list[Cell]) -> None:
    """Success against demonstrations, with Wilson's intervals."""
    tasks = distinct(cells, "task")
    figure = Figure((11, 3.3), layout="constrained")
    methods = dict.fromkeys(method for method, _ in BY_DEMOS)
    counts = np.unique([demos for _, demos in BY_DEMOS])
    for task, axes in zip(tasks, figure.subplots(1, len(tasks), sharey=True, squeeze=False)[0]):
        for i, method in enumerate(methods):
            groups = [runs(cells, BY_DEMOS[method, demos], [task]) for demos in counts]
            x = counts + 1.5 * (i - 1)
            (line,) = axes.plot(x, [*map(rate, groups)], marker="os^"[i], label=method)
            for place, group in zip(x, groups):
                if not np.isnan(rate(group)):
                    totals = (sum(c.row[n] for c in group) for n in ("successes", "episodes"))
                    ends = 100 * np.array(wilson(*totals))
                    axes.vlines(place, *ends, line.get_color(), lw=1, alpha=0.6)
        axes.set(title=task, xlabel="demonstrations", xticks=counts)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("success, % (95% interval)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    pictures.save(path, figure)


def table_3(cells: list[Cell]) -> str:
    first, lines = runs(cells, BY_SCHEDULE[30, "1e7"]), []
    for schedule, flags in BY_SCHEDULE.items():
        own = runs(cells, flags)
        groups = [*(pick(own, task=task) for task in ADROIT), own]
        lines.append([*schedule, *map(beside, groups, TABLE_3[schedule]), difference(own, first)])
    header = ["lambda x 255", "gamma", *HANDS, "mean % [the paper's]", "against the first"]
    return markdown(header, lines)


TABLES = {"table-1": table_1, "figure-3": figure_3, "table-3": table_3}
