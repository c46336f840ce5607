"""A sweep's rows as Markdown tables and a chart."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import t as student

from bridgelab import pictures
from bridgelab.benchmark.published import PAPER, SETS, TIER
from bridgelab.benchmark.rows import Cell
from bridgelab.evaluation import wilson

FEW = 6  # tasks that fit as columns of one table


def pick(cells: Iterable[Cell], **equal: object) -> list[Cell]:
    return [c for c in cells if all(getattr(c, name) == value for name, value in equal.items())]


def distinct(cells: Iterable[Cell], name: str) -> list[Any]:
    return list(dict.fromkeys(getattr(cell, name) for cell in cells))


def rate(cells: Sequence[Cell], count: str = "successes") -> float:
    """Percent of episodes; NaN unless every run has a result, so that no gap flatters a mean."""
    return float(
        np.mean([100 * c.row.get(count, np.nan) / c.row.get("episodes", 1) for c in cells])
    )


def half_width(values: Sequence[float]) -> float:
    """Of the 95% t interval for their mean; 0 for a single value."""
    if len(values) < 2:
        return 0
    return student.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / len(values) ** 0.5


def missing(cells: Sequence[Cell]) -> str:
    return "failed" if any("error" in cell.row for cell in cells) else "not run"


def score(cells: Sequence[Cell], count: str = "successes", interval: bool = False) -> str:
    """The interval covers both Wilson's over the episodes and the t interval over the seeds."""
    if np.isnan(percent := rate(cells, count)):
        return missing(cells)
    text = f"{percent:.{int(len(distinct(cells, 'task')) > 1)}f}"
    if not interval:
        return text
    low, high = wilson(*(sum(cell.row[name] for cell in cells) for name in (count, "episodes")))
    half = half_width([rate(pick(cells, seed=seed), count) for seed in distinct(cells, "seed")])
    low = max(0, min(100 * low, percent - half))
    high = min(100, max(100 * high, percent + half))
    return f"{text} ({low:.1f}-{high:.1f})"


def difference(cells: Sequence[Cell], reference: Sequence[Cell]) -> str:
    """The mean gap between paired runs, with a 95% t interval that counts training's luck too."""
    gaps = [rate([a]) - rate([b]) for a, b in zip(cells, reference)]
    if len(gaps) < 2 or np.isnan(gaps).any() or cells == reference:
        return ""
    interval = f" +- {half_width(gaps):.1f}" if len(gaps) > 2 else ""  # of two it says nothing
    return f"{np.mean(gaps):+.1f}{interval}"


def mean_score(tallies: list[dict[str, Any]], episodes: int) -> str:
    """A graded score, with the wider of its 95% intervals over episodes and over seeds."""
    scores = [tally["score"] for tally in tallies]
    variance = np.mean([tally["score_sd"] ** 2 for tally in tallies])
    half = max(1.96 * (variance / episodes / len(tallies)) ** 0.5, half_width(scores))
    return f"{np.mean(scores):.3f} +- {half:.3f}"


def label(variant: str) -> str:
    return f"`{variant}`" if variant else "defaults"


def graded(cells: list[Cell]) -> list[str]:
    """Push-T's table: a score and not only successes, for each number of sampling steps."""
    steps = list(dict.fromkeys(n for cell in cells for n in cell.row.get("by_steps", {})))
    lines = []
    for variant in distinct(cells, "variant"):
        some = pick(cells, variant=variant)
        if np.isnan(rate(some)):
            lines.append([label(variant), missing(some)])
            continue
        results, episodes = [cell.row for cell in some], some[0].row["episodes"]
        by_seed = ", ".join(f"{result['score']:.3f}" for result in results)
        lines.append([label(variant), mean_score(results, episodes), by_seed, score(some)])
        for n in steps:
            tallies = [r["by_steps"][n] for r in results if n in r.get("by_steps", {})]
            lines[-1].append(mean_score(tallies, episodes) if tallies else "")
    return [
        markdown(["flags", "score", "by seed", "solved %", *(f"steps = {n}" for n in steps)], lines)
    ]


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def one_variant(cells: list[Cell]) -> list[str]:
    """A table by set of tasks, and one by task."""
    tasks, seeds = distinct(cells, "task"), distinct(cells, "seed")
    header = ["success % (95% interval)", "by seed", "expert"]
    at_end = any("successes_at_end" in cell.row for cell in cells)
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
    context = ["tier", "paper"] if set(tasks) <= set(TIER) else []
    by_task = [
        [task, *columns(pick(cells, task=task)), *([TIER[task], PAPER[task]] if context else [])]
        for task in tasks
    ]
    return [markdown(["tasks", *header], by_set), markdown(["task", *header, *context], by_task)]


def many_variants(cells: list[Cell]) -> list[str]:
    """A table by variant, with tasks as further columns if they are few, or in a second table."""
    tasks = distinct(cells, "task")
    runs = {label(variant): pick(cells, variant=variant) for variant in distinct(cells, "variant")}
    first = next(iter(runs.values()))
    few = tasks if len(tasks) <= FEW else []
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
    layout = many_variants if len(distinct(cells, "variant")) > 1 else one_variant
    return "\n\n".join((graded if cells[0].task == "pusht" else layout)(cells))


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
    if len(variants) == 1 and any(paper):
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
