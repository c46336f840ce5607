"""A sweep's rows as Markdown tables and a chart."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import t as student

from bridgelab import pictures
from bridgelab.interval import wilson
from bridgelab.published import PAPER, SETS, TIER


class Cell(NamedTuple):
    """One wanted run. Its row is empty if it has not run, and holds an error if it failed."""

    variant: str
    task: str
    seed: int
    row: dict[str, Any]


def pick(cells: Iterable[Cell], **equal: object) -> list[Cell]:
    return [c for c in cells if all(getattr(c, name) == value for name, value in equal.items())]


def distinct(cells: Iterable[Cell], name: str) -> list[Any]:
    return list(dict.fromkeys(getattr(cell, name) for cell in cells))


def adroit(cells: Iterable[Cell]) -> bool:
    """Only Adroit is judged at the end too. Its hammer is not MetaWorld's."""
    return any("successes_at_end" in cell.row for cell in cells)


def rate(cells: Sequence[Cell], count: str = "successes") -> float:
    """Percent of episodes; NaN unless every run has a result, so that no gap flatters a mean."""
    return float(
        np.mean([100 * c.row.get(count, np.nan) / c.row.get("episodes", 1) for c in cells])
    )


def score(cells: Sequence[Cell], count: str = "successes", interval: bool = False) -> str:
    if np.isnan(percent := rate(cells, count)):
        return "failed" if any("error" in cell.row for cell in cells) else "not run"
    text = f"{percent:.{int(len(distinct(cells, 'task')) > 1)}f}"
    low, high = wilson(*(sum(cell.row[name] for cell in cells) for name in (count, "episodes")))
    return f"{text} ({100 * low:.1f}-{100 * high:.1f})" if interval else text


def difference(cells: Sequence[Cell], reference: Sequence[Cell]) -> str:
    """The mean gap between paired runs, with a 95% t interval that counts training's luck too."""
    gaps = np.array([rate([a]) - rate([b]) for a, b in zip(cells, reference)])
    if len(gaps) < 2 or np.isnan(gaps).any() or cells == reference:
        return ""
    half = student.ppf(0.975, len(gaps) - 1) * gaps.std(ddof=1) / len(gaps) ** 0.5
    return f"{gaps.mean():+.1f} +- {half:.1f}"


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def one_variant(cells: list[Cell]) -> list[str]:
    """A table by set of tasks, and one by task."""
    tasks, seeds = distinct(cells, "task"), distinct(cells, "seed")
    header = ["success % (95% interval)", "by seed", "expert"]
    at_end = adroit(cells)
    header += ["at the end", "expert at the end"] * at_end

    def columns(some: list[Cell]) -> list[str]:
        by_seed = ", ".join(score(pick(some, seed=seed)) for seed in seeds)
        ends = [score(some, f"{who}successes_at_end") for who in ("", "expert_") if at_end]
        return [score(some, interval=True), by_seed, score(some, "expert_successes"), *ends]

    sets = {name: some for name, some in SETS.items() if set(some) <= set(tasks)} | {"all": tasks}
    by_set = [
        [f"{name} {len(some)}", *columns([c for c in cells if c.task in some])]
        for name, some in sets.items()
    ]
    context = ["tier", "paper"] if not at_end and set(tasks) <= set(TIER) else []
    by_task = [
        [task, *columns(pick(cells, task=task)), *([TIER[task], PAPER[task]] if context else [])]
        for task in tasks
    ]
    return [markdown(["tasks", *header], by_set), markdown(["task", *header, *context], by_task)]


def many_variants(cells: list[Cell]) -> list[str]:
    """A table by variant, with tasks as further columns if they are few, or in a second table."""
    tasks = distinct(cells, "task")
    runs = {
        f"`{v}`" if v else "defaults": pick(cells, variant=v) for v in distinct(cells, "variant")
    }
    first, few = next(iter(runs.values())), tasks if len(tasks) <= 5 else []
    rows = [
        [
            name,
            score(some, interval=True),
            difference(some, first),
            *(score(pick(some, task=t)) for t in few),
        ]
        for name, some in runs.items()
    ]
    expert = [score(pick(first, task=task), "expert_successes") for task in tasks]
    rows.append(["expert", score(first, "expert_successes", True), "", *expert[: len(few)]])
    summary = markdown(["flags", "success % (95% interval)", "against the first", *few], rows)
    by_task = [
        [task, *(score(pick(some, task=task)) for some in runs.values()), e]
        for task, e in zip(tasks, expert)
    ]
    return [summary] if few else [summary, markdown(["task", *runs, "expert"], by_task)]


def tables(cells: list[Cell]) -> str:
    return "\n\n".join(
        (many_variants if len(distinct(cells, "variant")) > 1 else one_variant)(cells)
    )


def chart(path: Path, cells: list[Cell]) -> None:
    """Success by task: bars for the first variant, dots for the others, a line for the expert."""
    variants = distinct(cells, "variant")
    first = pick(cells, variant=variants[0])
    tasks = sorted(distinct(cells, "task"), key=lambda t: -np.nan_to_num(rate(pick(first, task=t))))
    figure = Figure((11, 4.8), layout="constrained")
    axes, x = figure.subplots(), np.arange(len(tasks))
    ours = [rate(pick(first, task=task)) for task in tasks]
    axes.bar(
        x,
        ours,
        color=pictures.BLUE,
        alpha=0.75 if len(variants) == 1 else 0.25,
        label=variants[0] or "BridgePolicy",
    )
    expert = [rate(pick(first, task=task), "expert_successes") for task in tasks]
    axes.hlines(expert, x - 0.45, x + 0.45, "black", lw=2, label="expert")
    for i, variant in enumerate(variants[1:]):
        rates = [rate(pick(cells, variant=variant, task=task)) for task in tasks]
        axes.plot(
            x + 0.7 * ((i + 1) / len(variants) - 0.5), rates, "osD^vPX"[i % 7], ms=5, label=variant
        )
    paper = [float(PAPER.get(task) or 0) for task in tasks]
    if len(variants) == 1 and any(paper) and not adroit(cells):
        axes.plot(
            x,
            [p or np.nan for p in paper],
            "D",
            color=pictures.ORANGE,
            mec="black",
            label="the paper (above the easy tier; another protocol)",
        )
    labels = [task + " (no result)" * bool(np.isnan(value)) for task, value in zip(tasks, ours)]
    axes.set_xticks(x, labels, rotation=60, ha="right", rotation_mode="anchor", fontsize=9)
    axes.set(ylabel="success, %", ylim=(-2, 103), xlim=(-0.7, len(tasks) - 0.3))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    pictures.save(path, figure)
