"""A class's marks on disk: a JSON list, and a CSV beside it. No mark is ever lost.

An instructor may edit either. Each grade notes under "written" the scores that were last put in
both, so a score that differs from those was set by hand.
"""

import csv
import io
import json
import math
import os
from collections import Counter
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock
from probes import EXERCISES

Grade = dict[str, Any]
COLUMNS = ["file", "score", "max_score", *(e.name for e in EXERCISES.values()), "feedback"]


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
        sum(mark["score"] for grade in grades for mark in scored(grade).values())
        return grades + []  # only a list will do
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} holds something other than grades: {error}") from None


def scored(grade: Grade) -> dict[str, Any]:
    """All that has a "score", by its column: each exercise, and the grade itself for the total."""
    return {mark["name"]: mark for mark in grade["exercises"]} | {"score": grade}


# ---- The CSV -----------------------------------------------------------------------------------


def as_number(cell: str) -> float | None:
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return None
    return (int(number) if number.is_integer() else number) if math.isfinite(number) else None


def as_text(cell: str) -> str:
    """Keep a spreadsheet from reading a student's text as a formula."""
    formula = cell.lstrip().startswith(("=", "+", "-", "@")) and as_number(cell) is None
    return "'" + cell if formula else cell


def labels(files: Iterable[str]) -> list[str]:
    """A different name for each row: a.py, a.py (2) and so on."""
    seen: Counter[str] = Counter()
    names = []
    for file in files:
        seen[file] += 1
        names.append(as_text(file) + f" ({seen[file]})" * (seen[file] > 1))
    return names


def as_csv(grades: list[Grade]) -> bytes:
    added = {name: None for grade in grades for name in grade.get("columns", {})}
    table = csv.DictWriter(text := io.StringIO(), [*COLUMNS, *added], extrasaction="ignore")
    table.writeheader()
    for label, grade in zip(labels(grade["file"] for grade in grades), grades):
        lost = [f"{m['name']}: {m['feedback']}" for m in grade["exercises"] if not m["score"]]
        row = {name: as_text(cell) for name, cell in grade.get("columns", {}).items()}
        row |= {name: mark["score"] for name, mark in scored(grade).items()}
        row |= {"file": label, "max_score": grade["max_score"]}
        table.writerow(row | {"feedback": as_text(" | ".join(lost))})
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


def read_csv(content: bytes) -> dict[str, dict[str, str]]:
    """The rows by their labels, also as a spreadsheet saves them: with ; or in Windows-1252."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    table = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter, restval="")
    rows = [row for row in table if row.get("file")]
    return dict(zip(labels(row["file"] for row in rows), rows))


# ---- Marks set by hand -------------------------------------------------------------------------


def last_written(grade: Grade) -> dict[str, float]:
    """Releases 0.1 and 0.2 did not note these, but their feedback tells."""
    scores = {mark["name"]: int(mark["feedback"] == "right") for mark in grade["exercises"]}
    return grade.get("written", scores | {"score": sum(scores.values())})


def take_edits(grade: Grade, row: dict[str, str]) -> None:
    """Flag the scores that were edited, here or in the CSV's row, and keep its added columns."""
    written = last_written(grade)
    for name, mark in scored(grade).items():
        before, cell = written.get(name), row.get(name, "").strip()
        edited = as_number(cell) if cell else before
        if cell and edited is None:
            raise ValueError(f"{name} of {grade['file']} is {cell!a} in the CSV: make it a number")
        if len({before, edited, mark["score"]}) == 3:
            raise ValueError(f"{name} of {grade['file']} was set differently in the CSV and JSON")
        if edited != before:
            mark["score"] = edited
        just_the_sum = mark is grade and grade["score"] == total(grade)
        if mark["score"] != before and not just_the_sum:
            mark["by_hand"] = True
    if added := {name: cell for name, cell in row.items() if name and name not in COLUMNS}:
        grade["columns"] = added


def total(grade: Grade) -> float:
    return sum(mark["score"] for mark in grade["exercises"])


def settle(grade: Grade) -> None:
    if not grade.get("by_hand"):
        grade["score"] = total(grade)
    grade["written"] = {name: mark["score"] for name, mark in scored(grade).items()}


# ---- Grading a file again ----------------------------------------------------------------------


def path_of(grade: Grade) -> Path:
    return Path(grade.get("path") or Path(grade["file"]).resolve())  # release 0.1 had no "path"


def former(grades: list[Grade], new: Grade, resubmitted: bool) -> Grade | None:
    """The row of this same file, if it has one. A file is known by its content and its place."""
    path, content = path_of(new), new["sha256"]
    here = [old for old in grades if path.is_relative_to(path_of(old))]
    gone = [old for old in grades if not os.path.exists(path_of(old))]
    gone.sort(key=lambda old: len(os.path.commonprefix([old["file"][::-1], new["file"][::-1]])))
    found = [  # the surest last
        *(old for old in gone if not old.get("sha256") and old["file"] == new["file"]),
        *(old for old in gone if content and old.get("sha256") == content),
        *(old for old in here if resubmitted or not content or not old.get("sha256")),
        *(old for old in here if old.get("sha256") == content),
    ]
    return found[-1] if found else None


def regrade(old: Grade, new: Grade) -> None:
    """Bring a row up to date, but for what was set by hand. What it was goes under "earlier"."""
    earlier, was = old.pop("earlier", []), dict(old)
    marks = {mark["name"]: mark for mark in new["exercises"]}
    marks |= {mark["name"]: mark for mark in old["exercises"] if mark.get("by_hand")}
    old |= new | {"exercises": list(marks.values())}
    old["max_score"] = max(was["max_score"], new["max_score"])
    if old.get("by_hand"):
        old["score"] = was["score"]
    if any(old[key] != was.get(key, old[key]) for key in ("exercises", "path", "sha256")):
        earlier.append(was)
    if earlier:
        old["earlier"] = earlier


def add(grades: list[Grade], new: Grade, resubmitted: bool) -> list[str]:
    """Add a grade or renew one. Returns what the instructor should know of it."""
    old = former(grades, new, resubmitted)
    if old is None:
        twins = [g["file"] for g in grades if new["sha256"] and g.get("sha256") == new["sha256"]]
        notes = [f"it is the same, byte for byte, as {twin}" for twin in twins[:1]]
        if any(path_of(grade) == path_of(new) for grade in grades):
            notes.append(
                "another file was graded at this path: both have a row (see --resubmitted)"
            )
        grades.append(dict(new))
        settle(grades[-1])
        return notes
    if not new["sha256"]:
        return [f"there is no file, so its row stays at {old['score']}"]
    notes = []
    if path_of(old) != path_of(new):
        notes.append(f"it takes over the row of {path_of(old)}")
    before = old["score"]
    regrade(old, new)
    settle(old)
    if kept := [f"{name} = {m['score']}" for name, m in scored(old).items() if m.get("by_hand")]:
        notes.append(f"kept as set by hand: {', '.join(kept)}")
    if kept or old["score"] != before:
        notes.append(f"its row had {before}, and has {old['score']}")
    return notes


def replace(path: Path, content: bytes) -> None:
    unfinished = Path(f"{path}.partial")
    unfinished.write_bytes(content)
    unfinished.replace(path)


def enter(path: Path, new: Grade, resubmitted: bool = False) -> list[str]:
    """Write a grade into both files. Returns what the instructor should know."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        grades, sheet = read(path), path.with_suffix(".csv")
        content = sheet.read_bytes() if sheet.exists() else b""
        edited = content not in (b"", as_csv(grades))
        rows = read_csv(content) if edited else {}
        for label, grade in zip(labels(grade["file"] for grade in grades), grades):
            take_edits(grade, rows.pop(label, {}))
            settle(grade)
        notes = add(grades, new, resubmitted)
        if edited:
            kept = sheet.rename(first_free(sheet.with_stem(f"{sheet.stem}-edited")))
            notes.append(f"{sheet} differed from {path}, so it is also kept as {kept}")
            notes += [f"{label} matches no grade: its row is only in {kept}" for label in rows]
        sheet.unlink(missing_ok=True)  # if a kill left it stale, it would pass for an edit
        replace(path, json.dumps(grades, indent=1).encode())
        replace(sheet, as_csv(grades))
    return notes
