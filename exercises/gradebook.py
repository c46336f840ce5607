"""A class's marks on disk: a JSON list, and a CSV beside it. No mark is ever lost."""

import csv
import io
import json
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock
from probes import EXERCISES

Grade = dict[str, Any]


def first_free(path: Path) -> Path:
    """`path`, or the first numbered one beside it for which neither JSON nor CSV exists."""
    names = (path.with_stem(path.stem + f"-{n}" * (n > 1)) for n in count(1))
    return next(p for p in names if not any(p.with_suffix(s).exists() for s in (".json", ".csv")))


def read(path: Path) -> list[Grade]:
    if path.suffix != ".json":
        raise ValueError(f"--json must name a .json file, not {path}")
    try:
        grades = json.loads(path.read_bytes()) if path.exists() else []
        as_csv(grades)
        return grades + []  # only a list will do
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(f"{path} holds something other than grades: name another file") from None


def as_text(cell: str) -> str:
    """Keep a spreadsheet from reading a student's text as a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def as_csv(grades: list[Grade]) -> bytes:
    names = [exercise.name for exercise in EXERCISES.values()]
    table = csv.writer(text := io.StringIO())
    table.writerow(["file", "score", "max_score", *names, "feedback"])
    for grade in grades:
        marks = {mark["name"]: mark for mark in grade["exercises"]}
        scores = [marks[name]["score"] if name in marks else "" for name in names]
        lost = [f"{name}: {mark['feedback']}" for name, mark in marks.items() if not mark["score"]]
        row = as_text(grade["file"]), grade["score"], grade["max_score"]
        table.writerow([*row, *scores, as_text(" | ".join(lost))])
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


def replace(path: Path, content: bytes) -> None:
    unfinished = Path(f"{path}.partial")
    unfinished.write_bytes(content)
    unfinished.replace(path)


def enter(path: Path, grade: Grade) -> None:
    """Add a grade. If its file was graded before, other marks of then are kept under "earlier"."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        grades, sheet = read(path), path.with_suffix(".csv")
        if sheet.exists() and sheet.read_bytes() != as_csv(grades):
            kept = sheet.rename(first_free(sheet.with_stem(f"{sheet.stem}-edited")))
            print(f"{sheet} had changes of yours, so it is kept as {kept}")
        paths = [old.get("path", str(Path(old["file"]).resolve())) for old in grades]
        if grade["path"] in paths:
            place = paths.index(grade["path"])
            earlier = grades[place].pop("earlier", [])
            if grades[place]["exercises"] != grade["exercises"]:
                earlier.append(grades[place])
            grades[place] = grade | ({"earlier": earlier} if earlier else {})
        else:
            grades.append(grade)
        replace(path, json.dumps(grades, indent=1).encode())
        replace(sheet, as_csv(grades))
