"""Many runs over all cores: python -m bridgelab.benchmark"""

import hashlib
import json
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import torch
from filelock import FileLock
from tqdm import tqdm

from bridgelab import report, train_adroit
from bridgelab.published import SETS, TIER
from bridgelab.run import MetaWorldRun, Run, demonstrations, experiment
from bridgelab.settings import Method, parse, parse_all, refusals
from bridgepolicy import require

BASELINES = [f"--method {method}" for method in ("diffusion", "flow", "regression")]
BASELINES += ["--method diffusion --perception dp3 --execute 2", "--perception blind"]
ABLATIONS = [
    *(f"--demos {demos}" for demos in (30, 50)),
    *(f"--lam {lam / 255:.4f}" for lam in (50, 70)),
    *(f"--lam {lam / 255:.4f} --gamma 1e5" for lam in (30, 50, 70)),
    *(f"--sampling-steps {steps}" for steps in (1, 2)),
    "--alpha 0",
    *(f"--weighting {weighting}" for weighting in ("elbo", "unidb", "printed")),
    "--predict noise",
    "--predict noise --weighting printed",
    "--recovery 0",
]
STUDIES: dict[str, tuple[Sequence[str], Sequence[str], Sequence[int]]] = {  # tasks, flags, seeds
    "tasks": (SETS["all"], [""], [0, 1, 2]),
    "baselines": ([task for task in TIER if TIER[task] != "easy"], ["", *BASELINES], [0]),
    "ablations": (["box-close", "pick-place", "pick-place-wall", "push"], ["", *ABLATIONS], [0]),
    "adroit": (train_adroit.TASKS, [""], [0, 1, 2]),
}


@dataclass(frozen=True)
class Sweep:
    """Run what a study still lacks, then print its tables and draw its chart.

    Any other flag of train_metaworld.py, such as --device or --episodes, applies to every run.
    """

    study: Literal["tasks", "baselines", "ablations", "adroit"] = "tasks"
    """The tasks, variants and seeds of one part of docs/benchmark.md."""
    tasks: tuple[str, ...] = ()
    """These tasks in place of the study's."""
    methods: tuple[Method, ...] = ()
    """These methods in place of the study's variants."""
    seeds: tuple[int, ...] = ()
    """These seeds in place of the study's."""
    workers: int = os.cpu_count() or 1
    """Runs at a time, on one core each."""
    out: Path = Path("results")
    """The folder of rows and charts. Every .jsonl file in it is read."""
    name: str = "rows"
    """New rows go to NAME.jsonl. Give each machine its own name, and copy the files together."""
    work: Path = Path("runs/benchmark")
    """The folder for demonstrations and unfinished runs."""
    experts: Path = Path("experts")
    """For Adroit: the folder that holds TASK-v0.pickle."""
    report_only: bool = False
    """Run nothing."""


def digest(settings: object) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def plan(sweep: Sweep, flags: list[str]) -> Iterator[tuple[str, Run]]:
    """Every run that is wanted, with the flags that set it apart."""
    tasks, variants, seeds = STUDIES[sweep.study]
    variants = [f"--method {method}" for method in sweep.methods] or variants
    for variant, task in product(variants, sweep.tasks or tasks):
        argv = [task, *flags, *variant.split()]
        if sweep.study == "adroit":
            argv += ["--expert", str(sweep.experts / f"{task}-v0.pickle")]
        kind: type[Run] = train_adroit.AdroitRun if sweep.study == "adroit" else MetaWorldRun
        base = parse_all(kind, argv)
        for seed in sweep.seeds or seeds:
            run = replace(base, seed=seed).checked()
            yield variant, replace(run, out=sweep.work / f"{digest(run.settings())}-{run.device}")


def read_rows(folder: Path) -> dict[str, dict[str, Any]]:
    """Rows by their settings. A result beats a failure; a line that a kill cut short is skipped."""
    rows = []
    for file in sorted(folder.glob("*.jsonl")):
        for line in file.read_bytes().splitlines():
            with suppress(json.JSONDecodeError):
                rows.append(json.loads(line))
    return {
        digest(row["settings"]): row for row in sorted(rows, key=lambda row: "error" not in row)
    }


def demo_file(run: Run) -> Path:
    """Named by all that decides its content. Both simulators have a task called hammer."""
    parts = type(run).__name__, run.task, run.seed, run.demos, run.perception, run.cloud
    return run.folder.parent / f"{'-'.join(map(str, parts))}.npz"


def start_worker() -> None:
    """Use one core, and do not outlive the sweep."""

    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    torch.set_num_threads(1)
    threading.Thread(target=follow_parent, daemon=True).start()


def work(run: Run) -> dict[str, Any]:
    demo_file(run).parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{demo_file(run)}.lock"):  # the first run that needs these collects them
        if not demo_file(run).exists():
            demonstrations(run, run.simulator(), demo_file(run))
    return experiment(run, demo_file(run), show=False)


def execute(runs: list[Run], workers: int, rows: Path) -> None:
    """Do the runs, and append each one's row as it ends."""
    rows.parent.mkdir(parents=True, exist_ok=True)
    spawn = multiprocessing.get_context("spawn")
    os.environ["OMP_NUM_THREADS"] = "1"
    pool = ProcessPoolExecutor(workers, spawn, start_worker)
    with ExitStack() as stack, open(rows, "ab", 0) as file:
        stack.callback(pool.shutdown, cancel_futures=True)  # on Ctrl-C, start nothing more
        futures = {pool.submit(work, run): run for run in sorted(runs, key=demo_file)}
        for future in tqdm(as_completed(futures), "runs", len(runs), ascii=True):
            run, error = futures[future], future.exception()
            row = (
                {"task": run.task, "error": repr(error), "settings": run.settings()}
                if error
                else future.result()
            )
            file.write(b"\n" + json.dumps(row, separators=(",", ":")).encode())
            if not error:
                shutil.rmtree(run.folder)


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        sweep, flags = parse(Sweep, argv)
        require(sweep.workers >= 1, "--workers must be at least 1")
        wanted = [(variant, digest(run.settings()), run) for variant, run in plan(sweep, flags)]
        rows = read_rows(sweep.out)
        lacking = {key: run for _, key, run in wanted if "successes" not in rows.get(key, {})}
        if lacking and not sweep.report_only:
            execute(list(lacking.values()), sweep.workers, sweep.out / f"{sweep.name}.jsonl")
            rows = read_rows(sweep.out)
        cells = [
            report.Cell(variant, run.task, run.seed, rows.get(key, {}))
            for variant, key, run in wanted
        ]
        print(report.tables(cells))
        own = sweep.tasks or sweep.methods or flags  # these must not replace the study's chart
        report.chart(sweep.out / f"{'custom' if own else sweep.study}.png", cells)
        if failed := [cell for cell in cells if "error" in cell.row]:
            sys.exit(
                "\n".join(
                    f"failed: {c.task} seed {c.seed} {c.variant}: {c.row['error']}" for c in failed
                )
            )


if __name__ == "__main__":
    main()
