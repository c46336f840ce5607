"""Make the handout, or grade what students hand in.

Grading RUNS THE STUDENTS' CODE with your rights. It is no sandbox: use a container.
"""

import glob
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gradebook
import handout
import marking
import tyro
from probes import EXERCISES

SEED = 1  # not the handout's, so that copying its expected numbers earns nothing


@dataclass(frozen=True)
class Flags:
    """Grade students' copies of bridgepolicy.py. This RUNS THEIR CODE with your rights."""

    files: tyro.conf.Positional[tuple[Path, ...]] = ()
    """The files or notebooks handed in, or a pattern such as submissions/*.py."""
    handout: Path | None = None
    """Write the students' copy to this folder, and grade nothing."""
    json: Path | None = None
    """The grades to add to; the CSV goes beside it. Default: the first free grades[-N].json."""
    gradescope: Path | None = None
    """Write one file's marks here, as Gradescope's results.json."""


def expand(pattern: Path) -> list[Path]:
    """The files that a name stands for, where the shell has not worked that out."""
    if pattern.exists() or not any(sign in str(pattern) for sign in "*?["):
        return [pattern]
    if not (found := sorted(glob.glob(str(pattern), recursive=True))):
        raise ValueError(f"no file matches {pattern}")
    return [Path(name) for name in found]


def grade(file: Path, truth: dict[str, Any]) -> gradebook.Grade:
    given = marking.run(file, handout.blanked(), handout.CORE, SEED)
    marks = [
        {
            "exercise": n,
            "name": EXERCISES[n].name,
            "score": int(not text),
            "feedback": text or "right",
        }
        for n, text in marking.faults(given, truth).items()
    ]
    score = sum(mark["score"] == 1 for mark in marks)
    about = {"file": str(file), "path": str(file.resolve())}
    return about | {"score": score, "max_score": len(marks), "exercises": marks}


def for_gradescope(one: gradebook.Grade) -> bytes:
    tests = [
        {"name": m["name"], "score": m["score"], "max_score": 1, "output": m["feedback"]}
        for m in one["exercises"]
    ]
    return json.dumps({"tests": tests}, indent=1).encode()


def main() -> None:
    flags = tyro.cli(Flags)
    if flags.handout:
        return handout.write(flags.handout)
    files = [file for pattern in flags.files for file in expand(pattern)]
    if not files:
        raise ValueError("name the files to grade, or use --handout DIR")
    if flags.gradescope and len(files) > 1:
        raise ValueError(f"--gradescope takes one student's file, not {len(files)}")
    out = flags.json or gradebook.first_free(Path("grades.json"))
    gradebook.read(out)  # refuses a wrong file before any work is done
    truth = handout.expected(SEED)
    for file in files:
        one = grade(file, truth)
        print(ascii(f"{file}: {one['score']} of {one['max_score']}")[1:-1])
        for mark in one["exercises"]:
            if not mark["score"]:
                print(ascii(f"  {mark['exercise']}. {mark['name']}: {mark['feedback']}")[1:-1])
        gradebook.enter(out, one)  # after each, so that Ctrl-C loses none
        if flags.gradescope:
            flags.gradescope.parent.mkdir(parents=True, exist_ok=True)
            gradebook.replace(flags.gradescope, for_gradescope(one))
    print(f"wrote {out} and {out.with_suffix('.csv')}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
