"""Make the handout, or grade what students hand in.

Grading RUNS THE STUDENTS' CODE with your rights. It is no sandbox: use a container.
"""

import _thread
import ast
import csv
import faulthandler
import json
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import types
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import tyro
from check import EXERCISES, answers, fault

ROOT = Path(__file__).resolve().parent.parent
CORE = (ROOT / "bridgepolicy.py").read_text(encoding="utf-8")
SEED = 1  # not the handout's, so that copying its expected numbers earns nothing
PATIENCE, DEADLINE, LARGEST = 1.0, 17.0, 2**20  # seconds an exercise; seconds and bytes a file


def scopes(tree: ast.Module) -> dict[str, list[ast.stmt]]:
    """Where exercises and their helpers live: the module's body, and the Schedule class's."""
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    return {"module": tree.body, **{c.name: c.body for c in classes if c.name == "Schedule"}}


def functions(tree: ast.Module) -> dict[str, ast.FunctionDef]:
    return {
        n.name: n for body in scopes(tree).values() for n in body if isinstance(n, ast.FunctionDef)
    }


def blanked() -> str:
    """The real core, with each exercise's body taken out from under its docstring."""
    lines, found = CORE.splitlines(), functions(ast.parse(CORE))
    blanks = [(found[name], number) for number, e in EXERCISES.items() for name in e.functions]
    for node, number in sorted(blanks, key=lambda blank: -blank[0].lineno):
        todo = " " * node.body[0].col_offset + f'raise NotImplementedError("exercise {number}")'
        lines[node.body[0].end_lineno : node.end_lineno] = [todo]
    return "\n".join(lines) + "\n"


def module_of(tree: ast.Module) -> types.ModuleType:
    module = sys.modules["submission"] = types.ModuleType("submission")
    exec(compile(tree, "submission", "exec"), vars(module))
    return module


def expected(seed: int) -> dict[int, Any]:
    core = module_of(ast.parse(CORE))
    return {number: answers(core, number, seed) for number in EXERCISES}


def handout(folder: Path) -> None:
    if any(folder.glob("*")):
        sys.exit(
            f"error: {folder} is not empty, and may hold someone's work: choose another folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "bridgepolicy.py").write_text(blanked(), encoding="utf-8")
    (folder / "expected.json").write_text(json.dumps(expected(seed=0)))
    shutil.copy(ROOT / "exercises" / "sheet.md", folder / "README.md")
    for file in "exercises/check.py", "demo_toy.py", "LICENSE":
        shutil.copy(ROOT / file, folder)
    print(f"wrote the handout to {folder}; its README.md is the exercise sheet")


def names_in(node: ast.AST) -> set[str]:
    """Every name and attribute that a piece of code mentions."""
    return {getattr(n, "id", "") or getattr(n, "attr", "") for n in ast.walk(node)} - {""}


def defines(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).split(".")[0] for alias in node.names}
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return {
            n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
    return {node.name} if isinstance(node, ast.FunctionDef | ast.ClassDef) else set()


def graft(source: bytes, number: int) -> ast.Module:
    """The real core with one exercise of the student's in it, and whatever helpers that uses."""
    tree, student, wanted = ast.parse(CORE), ast.parse(source), set(EXERCISES[number].functions)
    if missing := wanted - set(functions(student)):
        raise NameError(f"the file has no function {min(missing)}")
    ours, theirs = (
        scopes(tree),
        [(scope, n) for scope, body in scopes(student).items() for n in body],
    )
    given = {name for body in ours.values() for node in body for name in defines(node)} - wanted
    for body in ours.values():
        body[:] = [node for node in body if not defines(node) & wanted]
    while (
        more := {name for _, n in theirs if defines(n) & wanted for name in names_in(n)}
        - given
        - wanted
    ):
        wanted |= more
    for scope, node in theirs:
        if defines(node) & (wanted | {"*"}):
            ours[scope].append(node)
    return tree


def attempt(source: bytes, numbers: list[int], folder: Path) -> None:
    """In a process of its own: write each exercise's answers to a file, for the grader to judge."""
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    with open(os.devnull, "w") as sys.stdout:
        sys.stderr = sys.stdout
        for number in numbers:
            faulthandler.dump_traceback_later(5 * PATIENCE, exit=True)  # if the interrupt fails
            timer = threading.Timer(PATIENCE, _thread.interrupt_main)
            try:
                module = module_of(graft(source, number))  # a slow import is no endless loop
                timer.start()
                given = answers(module, number, SEED)
            except KeyboardInterrupt:
                given = f"still running after {PATIENCE:g} s: an endless loop?"
            except (Exception, SystemExit) as error:
                given = f"raised {type(error).__name__}: {error}"[:300]
            timer.cancel()
            (folder / "partial").write_text(json.dumps(given))
            (folder / "partial").replace(folder / str(number))


def run_student(file: Path) -> dict[int, Any]:
    """Each exercise's answers, or why there are none."""
    try:
        if file.stat().st_size > LARGEST:
            raise ValueError("the file is over 1 MiB")
        ast.parse(source := file.read_bytes(), file.name)
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
        hint = " Save it as UTF-8." * ("null bytes" in str(error) or "decode" in str(error))
        return dict.fromkeys(EXERCISES, f"cannot be read: {type(error).__name__}: {error}.{hint}")
    given: dict[int, Any] = {}
    deadline = time.monotonic() + DEADLINE
    with tempfile.TemporaryDirectory() as scratch:
        while (left := [n for n in EXERCISES if n not in given]) and time.monotonic() < deadline:
            process = multiprocessing.get_context("spawn").Process(
                target=attempt, args=(source, left, Path(scratch))
            )
            process.start()
            process.join(deadline - time.monotonic())
            process.kill()
            process.join()
            for number in left:
                if not (answer := Path(scratch, str(number))).exists():
                    given[number] = "ended or hung the interpreter"
                    break
                given[number] = json.loads(answer.read_bytes())
    return dict.fromkeys(EXERCISES, "not reached: earlier exercises used up the time") | given


def grade(file: Path, truth: dict[int, Any]) -> dict[str, Any]:
    faults = {
        number: fault(number, given, truth[number]) for number, given in run_student(file).items()
    }
    marks = [
        {
            "exercise": n,
            "name": EXERCISES[n].functions[-1],
            "score": int(not text),
            "feedback": text or "right",
        }
        for n, text in faults.items()
    ]
    return {
        "file": str(file),
        "score": list(faults.values()).count(""),
        "max_score": len(marks),
        "exercises": marks,
    }


def as_text(cell: str) -> str:
    """Keep a spreadsheet from reading a student's text as a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_csv(path: Path, grades: list[dict[str, Any]]) -> None:
    with open(path, "w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        table = csv.writer(file)
        table.writerow(
            [
                "file",
                "score",
                "max_score",
                *(e.functions[-1] for e in EXERCISES.values()),
                "feedback",
            ]
        )
        for one in grades:
            marks = one["exercises"]
            feedback = " | ".join(f"{m['name']}: {m['feedback']}" for m in marks if not m["score"])
            table.writerow(
                [
                    as_text(one["file"]),
                    one["score"],
                    one["max_score"],
                    *(m["score"] for m in marks),
                    feedback,
                ]
            )


@dataclass(frozen=True)
class Flags:
    """Grade students' copies of bridgepolicy.py. This RUNS THEIR CODE with your rights."""

    files: tyro.conf.Positional[tuple[Path, ...]] = ()
    """The files handed in."""
    handout: Path | None = None
    """Write the students' copy to this folder, and grade nothing."""
    json: Path | None = None
    """Where the grades go; the CSV goes beside it. Default: the first free grades[-N].json."""


def main() -> None:
    tyro._experimental_options["utf8_boxes"] = False
    flags = tyro.cli(Flags)
    if flags.handout:
        return handout(flags.handout)
    if not flags.files:
        sys.exit("error: name the files to grade, or use --handout DIR")
    names = (Path("grades" + f"-{n}" * (n > 1) + ".json") for n in count(1))
    out = flags.json or next(
        p for p in names if not p.exists() and not p.with_suffix(".csv").exists()
    )
    if out.suffix != ".json":
        sys.exit(f"error: --json must name a .json file, not {out}")
    out.parent.mkdir(parents=True, exist_ok=True)
    truth, grades = expected(SEED), []
    for file in flags.files:
        grades.append(one := grade(file, truth))
        lines = [f"{file}: {one['score']} of {one['max_score']}"]
        lines += [
            f"  {m['exercise']}. {m['name']}: {m['feedback']}"
            for m in one["exercises"]
            if not m["score"]
        ]
        print(*(ascii(line)[1:-1] for line in lines), sep="\n")
        out.write_text(json.dumps(grades, indent=1))  # after each, so that Ctrl-C loses none
        write_csv(out.with_suffix(".csv"), grades)
    print(f"wrote {out} and {out.with_suffix('.csv')}")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"error: {error}")
