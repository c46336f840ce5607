"""A study's runs over all cores, each through the command that a user would type."""

import json
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Annotated, NamedTuple

import torch
import tyro
from tqdm import tqdm

from bridgelab.baselines import Method
from bridgelab.benchmark import paper, report, rows
from bridgelab.benchmark.rows import Cell, Row
from bridgelab.benchmark.studies import ADROIT, PUSHT, STUDIES, Runs
from bridgelab.job import Job
from bridgelab.job.command import flag_names, parse, refusals
from bridgelab.job.fingerprint import code_hash
from bridgepolicy import require

PICTURED = "tasks", "baselines", "figure-3"  # the studies whose chart the docs show
NOT_FOR_RUNS = {
    "seed": "use --seeds",
    "load": "a sweep trains its own policies",
    "expert": "use --experts",
    "pictures": "a sweep keeps no run's folder",
}


@dataclass(frozen=True)
class Sweep:
    """Run what a study still lacks, then print its tables and draw its chart.

    Any other flag of the study's command, such as --device or --episodes, applies to every run.
    """

    study: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(STUDIES) + "}")] = "tasks"
    """The command, tasks, variants and seeds of one table in the docs."""
    tasks: tuple[str, ...] = ()
    """These tasks in place of the study's."""
    methods: tuple[Method, ...] = ()
    """These methods in place of the study's variants."""
    seeds: tuple[int, ...] = ()
    """These seeds in place of the study's."""
    workers: int = field(default_factory=torch.get_num_threads)
    """Runs at a time, on one core each."""
    out: Path = Path("runs/benchmark")
    """The folder of rows and charts. Every .jsonl file in it is read."""
    name: str = "rows"
    """New rows go to NAME.jsonl. Give each machine its own name, and copy the files together."""
    work: Path = Path("runs/benchmark/work")
    """The folder for unfinished runs."""
    experts: Path = Path("experts")
    """For Adroit: the folder that holds TASK-v0.pickle."""
    pusht: Path = Path("pusht.zip")
    """For Push-T: its recording."""
    report_only: bool = False
    """Run nothing."""
    published: bool = False
    """Run nothing, and show the study's published rows in place of your own."""
    publish: bool = False
    """Replace the study's published rows and chart by this sweep's."""
    results: Path = Path("results")
    """The folder of published rows."""


class Planned(NamedTuple):
    variant: str
    command: str
    argv: list[str]
    job: Job
    code: str

    @property
    def key(self) -> str:
        return rows.key(self.job.settings(), self.code)

    @property
    def task(self) -> str:
        """Adroit's hammer is not MetaWorld's."""
        return f"Adroit {self.job.name}" if self.command == ADROIT else self.job.name


def plan(sweep: Sweep, study: Runs, flags: list[str]) -> Iterator[Planned]:
    """Every run that is wanted, seed by seed."""
    variants = [f"--method {method}" for method in sweep.methods] or study.variants
    for flag in flag_names(flags):
        require(flag not in NOT_FOR_RUNS, f"--{flag} has no place here: {NOT_FOR_RUNS.get(flag)}")
        varied = flag in flag_names(" ".join(variants).split())
        require(
            not varied, f"this sweep sets --{flag} itself: leave it out, or use another --study"
        )
    code = code_hash(import_module(study.command).Settings)
    tasks = sweep.tasks or study.tasks
    if len(STUDIES[sweep.study]) > 1:  # each task goes to the command that knows it
        tasks = [task for task in tasks if task in study.tasks]
    for seed, task, variant in product(sweep.seeds or study.seeds, tasks, variants):
        argv = [task]
        if study.command == ADROIT:
            argv += ["--expert", str(sweep.experts / f"{task}-v0.pickle")]
        if study.command == PUSHT:
            require(task == "pusht", "Push-T has no other --tasks")
            argv = [str(sweep.pusht)]
        argv += [*flags, *variant.split(), "--seed", str(seed)]
        job = parse(import_module(study.command).Settings, argv)
        yield Planned(" ".join([*flags, *variant.split()]), study.command, argv, job, code)


def start_worker() -> None:
    """Use one core, and do not outlive the sweep."""

    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    torch.set_num_threads(1)
    threading.Thread(target=follow_parent, daemon=True).start()


def work(command: str, argv: list[str], folder: Path) -> Row:
    with open(os.devnull, "w") as quiet, redirect_stdout(quiet), redirect_stderr(quiet):
        import_module(command).main([*argv, "--out", str(folder), "--no-pictures"])
    return json.loads((folder / "result.json").read_bytes())


def execute(runs: list[Planned], sweep: Sweep) -> None:
    """Do the runs, and append each one's row as it ends."""
    sweep.out.mkdir(parents=True, exist_ok=True)
    os.environ["OMP_NUM_THREADS"] = "1"
    pool = ProcessPoolExecutor(sweep.workers, multiprocessing.get_context("spawn"), start_worker)
    with ExitStack() as stack, open(sweep.out / f"{sweep.name}.jsonl", "ab", 0) as file:
        stack.callback(pool.shutdown, cancel_futures=True)  # on Ctrl-C, start nothing more
        futures = {pool.submit(work, r.command, r.argv, sweep.work / r.key): r for r in runs}
        for future in tqdm(as_completed(futures), "runs", len(runs), ascii=True):
            run = futures[future]
            if error := future.exception():
                failure = {"task": run.job.name, "error": repr(error), "code": run.code}
                file.write(b"\n" + rows.line(failure | {"settings": run.job.settings()}))
            else:
                file.write(b"\n" + rows.line(future.result()))
                shutil.rmtree(sweep.work / run.key)


def own_cells(sweep: Sweep, flags: list[str]) -> list[Cell]:
    """The sweep's runs, done by today's code."""
    require(sweep.workers >= 1, "--workers must be at least 1")
    parts = STUDIES[sweep.study]
    strangers = {*sweep.tasks} - {task for part in parts for task in part.tasks}
    require(len(parts) == 1 or not strangers, f"{sweep.study} has no task {', '.join(strangers)}")
    require(not (sweep.methods and sweep.study in paper.TABLES), "this study fixes its --methods")
    wanted = [run for part in parts for run in plan(sweep, part, flags)]
    twice = "the same run is asked for twice: look at --seeds, --tasks and --methods"
    require(len({run.key for run in wanted}) == len(wanted), twice)
    done = rows.read(sweep.out)
    lacking = [run for run in wanted if "successes" not in done.get(run.key, {})]
    if lacking and not sweep.report_only:
        execute(lacking, sweep)
        done = rows.read(sweep.out)
    return [Cell(r.variant, r.task, r.job.seed, done.get(r.key, {})) for r in wanted]


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        sweep, flags = tyro.cli(Sweep, args=argv, return_unknown_args=True)
        require(sweep.study in STUDIES, f"--study is one of {', '.join(STUDIES)}")
        file = sweep.results / f"{sweep.study}.jsonl"
        tables = paper.TABLES.get(sweep.study, report.tables)
        chart = paper.draw_figure_3 if sweep.study == "figure-3" else report.chart
        if sweep.published:
            chosen = flags or sweep.tasks or sweep.methods or sweep.seeds or sweep.publish
            require(not chosen, "--published shows a whole study: give it only --study")
            made, cells = rows.published(file)
            print(f"Published with version {made['version']} ({made['code']}), not run now.\n")
            print(tables(cells))
            return
        cells = own_cells(sweep, flags)
        print(tables(cells))
        own = sweep.tasks or sweep.methods or sweep.seeds or flags
        chart(sweep.out / f"{'custom' if own else sweep.study}.png", cells)
        if failed := [cell for cell in cells if "error" in cell.row]:
            lines = [
                f"failed: {c.task} seed {c.seed} {c.variant}: {c.row['error']}" for c in failed
            ]
            sys.exit("\n".join(lines))
        if sweep.publish:
            rows.publish(file, cells)
            if sweep.study in PICTURED:
                chart(file.with_suffix(".png"), cells)
