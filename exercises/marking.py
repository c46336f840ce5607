"""Run a submission on the exercises' inputs in a process of its own, and say what is wrong.

check.py and the grader both mark through this file.
"""

import _thread
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import submission
import torch
from probes import EXERCISES, TOGETHER, Exercise

PATIENCE = 4.0  # seconds of CPU time for one exercise, or for one top-level statement
DEADLINE = 120.0  # seconds on the clock, for code that waits and so uses no CPU
ALL = {str(number): exercise for number, exercise in EXERCISES.items()} | {"together": TOGETHER}
FUNCTIONS = [function for exercise in EXERCISES.values() for function in exercise.functions]
Answers = dict[str, Any] | str  # the numbers for each case, or why there are none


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


def attempt(file: Path, blank: str, real: str, seed: int, keys: list[str], folder: Path) -> None:
    """Write each exercise's answers to a file. With no `real` core, all the student's are used."""
    statements = submission.needed(submission.read(file), set(FUNCTIONS))
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    torch.set_num_threads(1)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    submission.new_module("bridgepolicy", blank)  # for a notebook that imports its handout
    student, failures = submission.new_module("submission"), []
    for statement in statements:
        try:
            with cpu_limit(PATIENCE * (5 if submission.defines(statement[1]) else 1)):  # imports
                submission.execute(statement, student)
        except BaseException as error:
            failures.append(explain(error))
    for key in keys:
        core = submission.new_module("core", real or blank)
        try:
            for function in ALL[key].functions or FUNCTIONS:
                submission.graft(core, student, function)
            for function in () if real else FUNCTIONS:
                if hasattr(student, function.partition(".")[0]):
                    submission.graft(core, student, function)
            with cpu_limit(PATIENCE):
                text = json.dumps(answers(core, ALL[key], seed))
        except BaseException as error:
            lacking = failures and isinstance(error, NameError)
            cause = f"; earlier, {failures[0]}" if lacking else ""
            text = json.dumps(explain(error) + cause)
        (folder / "partial").write_text(text)
        (folder / "partial").replace(folder / key)


def run(file: Path, blank: str, real: str, seed: int) -> dict[str, Answers]:
    """Each exercise's answers. If one ends the interpreter, a new one takes the rest."""
    try:
        submission.read(file)
    except (OSError, SyntaxError, ValueError, LookupError, TypeError, RecursionError) as error:
        undecoded = any(word in str(error) for word in ("null bytes", "decode", "encoding"))
        hint = " Save it as UTF-8." * undecoded
        return dict.fromkeys(ALL, f"cannot be read: {type(error).__name__}: {error}.{hint}")
    given: dict[str, Answers] = {}
    deadline = time.monotonic() + DEADLINE
    with tempfile.TemporaryDirectory() as scratch:
        while (left := [key for key in ALL if key not in given]) and time.monotonic() < deadline:
            arguments = file.resolve(), blank, real, seed, left, Path(scratch)
            process = multiprocessing.get_context("spawn").Process(target=attempt, args=arguments)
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
    """The largest error among the numbers that are wrong, and that number in words."""
    got, want = np.array(given, float), np.array(expected)
    if got.shape != want.shape:
        return np.inf, f"shape {got.shape}, but should be {want.shape}"
    error = np.nan_to_num(np.abs(got - want), nan=np.inf).ravel()
    error[error <= 1e-4 * np.abs(want).ravel() + 1e-6 * max(1, np.abs(want).max())] = 0
    if not error.any():
        return 0, ""
    yours, right = got.flat[error.argmax()], want.flat[error.argmax()]
    share = f" ({abs(yours / right - 1):.2%} off)" if right and np.isfinite(yours) else ""
    return error.max(), f"{yours:.6g}, but should be {right:.6g}{share}"


def worst(given: dict[str, Any], expected: dict[str, Any]) -> tuple[str, str]:
    """The case that is furthest off, and how; or the first case, and nothing."""
    found = {label: mismatch(given.get(label), want) for label, want in expected.items()}
    label = max(found, key=lambda label: found[label][0])
    return label, found[label][1]


def faults(given: dict[str, Answers], expected: dict[str, Any]) -> dict[int, str]:
    """For each exercise what is wrong, or nothing. The last also needs all to work together."""

    def fault(key: str) -> str:
        if isinstance(answer := given[key], str):
            return answer
        label, problem = worst(answer, expected[key])
        return problem and f"{label}: {problem}. {ALL[key].hint}"

    found = {number: fault(str(number)) for number in EXERCISES}
    if not any(found.values()) and (problem := fault("together")):
        found[max(found)] = f"with all your answers together: {problem}"
    return found
