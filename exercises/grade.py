"""Make the handout or the autograder, or grade what students hand in.

Grading RUNS THE STUDENTS' CODE with your rights. It is no sandbox: use a container.
"""

import hashlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gradebook
import handout
import marking
import roster
import tyro
from probes import EXERCISES

SEED = 1  # not the handout's, so that copying its expected numbers earns nothing


@dataclass(frozen=True)
class Flags:
    """Grade students' copies of bridgepolicy.py. This RUNS THEIR CODE with your rights."""

    files: tyro.conf.Positional[tuple[Path, ...]] = ()
    """A class's folder, with a file or a folder for each student; or files, or a pattern."""
    handout: Path | None = None
    """Write the students' copy to this folder, and grade nothing."""
    autograder: Path | None = None
    """Write the .zip that Gradescope takes, and grade nothing."""
    json: Path | None = None
    """The grades to add to; the CSV goes beside it. Default: the first free grades[-N].json."""
    resubmitted: bool = False
    """A new file at a path that was graded is the same student's, and takes over that row."""
    gradescope: Path | None = None
    """Write the marks of one student's file or folder here, as Gradescope's results.json."""


def fingerprint(file: Path) -> str | None:
    try:
        with open(file, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return None


def grade(file: Path, truth: dict[str, Any], beside: tuple[Path, ...] = ()) -> gradebook.Grade:
    """One file's marks. `beside` is the student's own bridgepolicy.py, which it may import."""
    given = marking.run([*beside, file], handout.blanked(), handout.CORE, SEED)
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
    about = {"file": str(file), "path": str(file.resolve()), "sha256": fingerprint(file)}
    return about | {"score": score, "max_score": len(marks), "exercises": marks}


def grade_student(files: list[Path], truth: dict[str, Any]) -> gradebook.Grade:
    """The best of one student's files, with the scores of the others."""
    grades = []
    for file in sorted(files, key=lambda f: (f.name != "bridgepolicy.py", f.suffix)):
        core = file.with_name("bridgepolicy.py")
        grades.append(grade(file, truth, (core,) if core in files and core != file else ()))
    best = max(grades, key=lambda one: one["score"])
    others = {one["file"]: one["score"] for one in grades if one is not best}
    return best | ({"others": others} if others else {})


def report(one: gradebook.Grade) -> list[str]:
    """Its score, and each different piece of feedback once."""
    lost: dict[str, list[str]] = {}
    for mark in one["exercises"]:
        if not mark["score"]:
            lost.setdefault(mark["feedback"], []).append(f"{mark['exercise']}. {mark['name']}")
    lines = [f"{one['file']}: {one['score']} of {one['max_score']}"]
    lines += [f"  {', '.join(names)}: {feedback}" for feedback, names in lost.items()]
    for file, score in one.get("others", {}).items():
        lines.append(f"  note: {file} earns {score}; it is taken to be the same student's")
    return lines


def for_gradescope(one: gradebook.Grade) -> bytes:
    tests = [
        {"name": m["name"], "score": m["score"], "max_score": 1, "output": m["feedback"]}
        for m in one["exercises"]
    ]
    results = {"output": f"Graded: {one['file']}", "output_format": "text", "tests": tests}
    return json.dumps(results, indent=1).encode()


def students(flags: Flags) -> list[list[Path]]:
    if not flags.files:
        raise ValueError("name a folder or files to grade, or use --handout DIR")
    first = flags.files[0]
    if flags.gradescope and len(flags.files) == 1 and first.is_dir():
        return [roster.work(first) or [first]]
    found = [files for name in flags.files for files in roster.students(name)]
    if flags.gradescope and len(found) > 1:
        raise ValueError(f"--gradescope takes one student's file or folder, not {len(found)}")
    return found


def main() -> None:
    flags = tyro.cli(Flags)
    if flags.handout or flags.autograder:
        if flags.files:
            raise ValueError("--handout and --autograder grade nothing: leave the files out")
        if flags.handout:
            handout.write(flags.handout)
        if flags.autograder:
            handout.write_autograder(flags.autograder)
        return
    everyone = students(flags)
    out = flags.json or gradebook.first_free(Path("grades.json"))
    gradebook.read(out)  # refuses a wrong file before any work is done
    truth = handout.expected(SEED)
    for files in everyone:
        one = grade_student(files, truth)
        notes = gradebook.enter(out, one, flags.resubmitted)  # after each: Ctrl-C loses none
        for line in report(one) + [f"  note: {note}" for note in notes]:
            print(marking.printable(line))
        if flags.gradescope:
            flags.gradescope.parent.mkdir(parents=True, exist_ok=True)
            gradebook.replace(flags.gradescope, for_gradescope(one))
    print(marking.printable(f"wrote {out} and {out.with_suffix('.csv')}"))


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
