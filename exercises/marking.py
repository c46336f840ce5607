"""Run a submission on the exercises' inputs in a process of its own, and say what is wrong.

check.py and the grader both mark through this file.
"""

import _thread
import ast
import importlib
import json
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import loading
import numpy as np
import submission
import torch
from probes import EXERCISES, TOGETHER, Exercise

PATIENCE = 4.0  # seconds of CPU time for one exercise, or for one top-level statement
DEADLINE = 120.0  # seconds on the clock, for code that waits and so uses no CPU
ALL = {str(number): exercise for number, exercise in EXERCISES.items()} | {"together": TOGETHER}
FUNCTIONS = [function for exercise in EXERCISES.values() for function in exercise.functions]
Answers = dict[str, Any] | str  # the numbers for each case, or why there are none
UNREADABLE = OSError, SyntaxError, ValueError, LookupError, TypeError, RecursionError


def answers(core: ModuleType, exercise: Exercise, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    cases = exercise.probe(core, lambda *shape: torch.tensor(rng.normal(size=shape)))
    return {label: torch.as_tensor(value).double().tolist() for label, value in cases}


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Interrupt the block once it has used this much CPU time. A busy machine uses none of it."""
    done, limit = threading.Event(), time.process_time() + seconds

    def watch() -> None:
        while not done.wait(0.05):
            if time.process_time() > limit + seconds:  # it swallowed the interrupts
                os._exit(1)
            if time.process_time() > limit:
                _thread.interrupt_main()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def explain(error: BaseException) -> str:
    """An exception in words, with the student's line that raised it."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith("your")]
    where = f" (line {frames[-1].lineno} of {frames[-1].filename})" if frames else ""
    if isinstance(error, KeyboardInterrupt):
        return f"still running after {PATIENCE:g} s of CPU time{where}: an endless loop?"
    if isinstance(error, NotImplementedError):
        return f"not written yet: {error}"
    if isinstance(error, AssertionError) and not frames:
        return str(error)
    return f"raised {type(error).__name__}{where}: {error}"[:300]


def load(files: list[Path], blank: str) -> tuple[ModuleType, dict[str, str]]:
    """The student's module; and for each statement or cell that failed, its source and why."""
    student = loading.new_module("bridgepolicy", blank)
    blanks = {name: getattr(student, name) for name in FUNCTIONS if "." not in name}
    statements = []
    failures: dict[str, str] = {}
    for file in files:
        with suppress(*UNREADABLE):  # `run` has read the last, which is the one to be marked
            some, errors = submission.read(file)
            statements += some
            failures |= {source: f"SyntaxError: {error}" for source, error in errors.items()}
    code: dict[str, Any] = {}
    loading.remember(code, student, blanks)
    for where, node in loading.needed(statements, FUNCTIONS):
        try:
            with cpu_limit(PATIENCE * (5 if loading.imports(node) else 1)):  # imports are slow
                loading.execute((where, node), student)
        except BaseException as error:
            failures[ast.unparse(node)] = explain(error)
        loading.remember(code, student, blanks)
    vars(student).update(code)
    return student, failures


def cause(error: BaseException, exercise: Exercise, failures: dict[str, str]) -> str:
    """If a name is lacking, the failure of a statement that might have given it."""
    names = []
    if isinstance(error, NameError):
        names = [str(error.name)]
    if isinstance(error, NotImplementedError):
        names = [function.rpartition(".")[2] for function in exercise.functions]
    for source, failure in failures.items():
        if any(re.search(rf"\b{name}\b(?!\()|def {name}\b", source) for name in names):
            return f"; earlier, {failure}"
    return ""


def attempt(files: list[Path], blank: str, real: str, seed: int, keys: list[str], to: Path) -> None:
    """Write each exercise's answers to a file. With no `real` core, all the student's are used."""
    os.chdir(to)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    torch.set_num_threads(1)
    sys.stdout = sys.stderr = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
    sys.path.append(str(files[-1].parent))  # for a module of helpers
    sys.dont_write_bytecode = True
    importlib.reload = lambda module: module  # or it might fetch an installed, solved core
    student, failures = load(files, blank)
    for key in keys:
        core = loading.new_module("core", real or blank)
        try:
            for function in ALL[key].functions or FUNCTIONS:
                loading.graft(core, student, function)
            for function in () if real else FUNCTIONS:
                with suppress(NotImplementedError):
                    loading.graft(core, student, function)
            with cpu_limit(PATIENCE):
                text = json.dumps(answers(core, ALL[key], seed))
        except BaseException as error:
            text = json.dumps(explain(error) + cause(error, ALL[key], failures))
        (to / "partial").write_text(text)
        (to / "partial").replace(to / key)


def processes() -> Any:
    """Where it is safe, they are forked from one that has imported torch, which takes seconds."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(["torch"])
    return multiprocessing.get_context("forkserver")


def run(files: list[Path], blank: str, real: str, seed: int) -> dict[str, Answers]:
    """Each exercise's answers, after these files in turn. If one ends Python, the rest go on."""
    try:
        submission.read(files[-1])
    except UNREADABLE as error:
        undecoded = any(word in str(error) for word in ("null bytes", "decode", "encoding"))
        hint = " Save it as UTF-8." * undecoded
        return dict.fromkeys(ALL, f"cannot be read: {type(error).__name__}: {error}.{hint}")
    given: dict[str, Answers] = {}
    deadline = time.monotonic() + DEADLINE
    with tempfile.TemporaryDirectory() as scratch:
        while (left := [key for key in ALL if key not in given]) and time.monotonic() < deadline:
            arguments = [file.resolve() for file in files], blank, real, seed, left, Path(scratch)
            process = processes().Process(target=attempt, args=arguments)
            process.start()
            process.join(deadline - time.monotonic())
            process.kill()
            process.join()
            for key in left:
                if not (answer := Path(scratch, key)).exists():
                    given[key] = "ended or hung the interpreter"
                    break
                given[key] = json.loads(answer.read_bytes())
    return dict.fromkeys(ALL, "not reached: an earlier exercise hung") | given


def mismatch(given: Any, expected: Any) -> tuple[float, str]:
    """The largest error among the numbers that are wrong, and that number in words.

    Where the expected number is itself NaN or infinite, as in some mistakes, anything will do.
    """
    got, want = np.array(given, float), np.array(expected)
    if got.shape != want.shape:
        return np.inf, f"shape {got.shape}, but should be {want.shape}"
    known = np.isfinite(want)
    got, want = got[known], want[known]
    error = np.nan_to_num(np.abs(got - want), nan=np.inf)
    error[error <= 1e-4 * np.abs(want) + 1e-6 * np.abs(want).max(initial=1)] = 0
    if not error.any():
        return 0, ""
    yours, right = got[error.argmax()], want[error.argmax()]
    share = f" ({abs(yours / right - 1):.2%} off)" if abs(yours - right) < abs(right) else ""
    return error.max(), f"{yours:.6g}, but should be {right:.6g}{share}"


def errors(given: dict[str, Any], expected: dict[str, Any]) -> dict[str, tuple[float, str]]:
    """The cases that are wrong, each with its mismatch."""
    found = {label: mismatch(given.get(label), want) for label, want in expected.items()}
    return {label: found[label] for label in found if found[label][0]}


def worst(given: dict[str, Any], expected: dict[str, Any]) -> str:
    """The case to show, if any is wrong: furthest off, of those that are one number if possible."""
    if not (wrong := errors(given, expected)):
        return ""
    label = max(wrong, key=lambda label: (np.ndim(expected[label]) == 0, wrong[label][0]))
    return f"{label}: {wrong[label][1]}."


def printable(line: str) -> str:
    """A student's text as any console can show it, and with no control characters."""
    return "".join(sign if " " <= sign <= "~" else ascii(sign)[1:-1] for sign in line)


def faults(given: dict[str, Answers], expected: dict[str, Any]) -> dict[int, str]:
    """For each exercise what is wrong, or nothing. The last also needs all to work together."""

    def fault(key: str) -> str:
        if isinstance(answer := given[key], str):
            return answer
        if not (problem := worst(answer, expected[key])):
            return ""
        usual = expected["mistakes"].get(key, [])
        hints = [hint for hint, numbers in usual if not errors(answer, expected[key] | numbers)]
        return " ".join([problem, *hints[:1]])

    found = {number: fault(str(number)) for number in EXERCISES}
    if not any(found.values()) and (problem := fault("together")):
        found[max(found)] = f"with all your answers together: {problem}"
    return found
