"""No mark is lost, doubled or undone, and the grades of earlier releases open."""

import csv
import hashlib
import json
import shutil
from pathlib import Path

import gradebook
import pytest
from conftest import ROOT
from probes import EXERCISES

BOOK, SHEET = Path("grades.json"), Path("grades.csv")
RELEASED = ROOT / "tests/fixtures/grades-2"  # written by release 0.2's grader


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def enter(name, content, lost=(), resubmitted=False):
    """Hand in a file, or none, and enter it as right but for the `lost` exercises."""
    file = Path(name)
    if content is not None:
        file.parent.mkdir(exist_ok=True)
        file.write_text(content)
    marks = [
        {"exercise": n, "name": e.name, "score": int(e.name not in lost)}
        | {"feedback": "wrong" if e.name in lost else "right"}
        for n, e in EXERCISES.items()
    ]
    grade = {"file": name, "path": str(file.resolve()), "score": 11 - len(lost), "max_score": 11}
    grade |= {"sha256": content and hashlib.sha256(content.encode()).hexdigest()}
    return "\n".join(gradebook.enter(BOOK, grade | {"exercises": marks}, resubmitted))


def rows():
    with open(SHEET, encoding="utf-8-sig", newline="") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def scores():
    return {name: float(row["score"]) for name, row in rows().items()}


def save(table, delimiter=",", encoding="utf-8-sig"):
    """As a spreadsheet would, after sorting."""
    columns = list({name: None for row in table.values() for name in row})
    with open(SHEET, "w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, columns, delimiter=delimiter)
        writer.writeheader()
        writer.writerows(reversed(table.values()))


def test_two_students_through_one_path_both_keep_a_row():
    enter("in.py", "a")
    assert "both have a row" in enter("in.py", "b", ["xi"])
    enter("in.py", "a")
    assert scores() == {"in.py": 11, "in.py (2)": 10}


def test_a_resubmission_takes_over_its_row():
    enter("a.py", "draft", ["xi"])
    assert "had 10, and has 11" in enter("a.py", "final", resubmitted=True)
    (grade,) = gradebook.read(BOOK)
    assert [grade["score"], *(old["score"] for old in grade["earlier"])] == [11, 10]


def test_a_moved_class_counts_once_and_a_copy_is_another_student():
    enter("old/a.py", "same")
    assert "byte for byte" in enter("old/b.py", "same")
    table = rows()
    table["old/a.py"]["xi"] = "0"
    save(table)
    Path("old").rename("new")
    assert "takes over" in enter("new/a.py", "same")
    enter("new/b.py", "same")
    assert scores() == {"new/a.py": 10, "new/b.py": 11}


def test_a_missing_file_costs_no_mark_and_a_late_one_fills_its_row():
    everything = [exercise.name for exercise in EXERCISES.values()]
    enter("a.py", "a")
    Path("a.py").unlink()
    enter("a.py", None, everything)
    enter("b", None, everything)
    assert scores() == {"a.py": 11, "b": 0}
    enter("b/late.py", "b")
    assert scores() == {"a.py": 11, "b/late.py": 11}


def test_marks_set_in_the_json_outlast_regrading():
    enter("a.py", "a", ["sigma2"])
    enter("b.py", "b")
    a, b = json.loads(BOOK.read_text())
    a["exercises"][0] |= {"score": 1, "feedback": "right"}
    b |= {"score": 8, "comment": "late"}
    BOOK.write_text(json.dumps([a, b]))
    for _ in range(2):
        assert "sigma2 = 1" in enter("a.py", "a", ["sigma2", "xi"])
        enter("b.py", "b")
    assert scores() == {"a.py": 10, "b.py": 8}
    assert gradebook.read(BOOK)[1]["comment"] == "late"


@pytest.mark.parametrize(
    ("delimiter", "encoding", "half"), [(",", "utf-8-sig", "0.5"), (";", "cp1252", "0,5")]
)
def test_marks_and_columns_set_in_the_csv_outlast_regrading(delimiter, encoding, half):
    enter("\xe9.py", "a", ["xi"])
    enter("=b.py", "b")
    table = rows()
    table["\xe9.py"] |= {"xi": half, "written": "-2"}
    table["'=b.py"] |= {"score": "7", "written": "=1+1"}
    table["c"] = {"file": "on paper", "score": "9"}
    save(table, delimiter, encoding)
    edited = SHEET.read_bytes()
    assert "on paper matches no grade" in enter("\xe9.py", "a", ["xi"])
    enter("=b.py", "b")
    assert scores() == {"\xe9.py": 10.5, "'=b.py": 7}
    assert [row["written"] for row in rows().values()] == ["-2", "'=1+1"]
    assert [file.read_bytes() for file in Path().glob("*edited*")] == [edited]


def test_what_cannot_be_understood_is_refused_and_left_alone():
    enter("a.py", "a")
    table = rows()
    table["a.py"]["xi"] = "late"
    save(table)
    with pytest.raises(ValueError, match="xi of a.py is 'late'"):
        enter("b.py", "b")
    table["a.py"] |= {"xi": "1", "score": "5"}
    save(table)
    BOOK.write_text(BOOK.read_text().replace('"score": 11', '"score": 6', 1))
    with pytest.raises(ValueError, match="differently"):
        enter("b.py", "b")
    assert scores() == {"a.py": 5}
    BOOK.write_text('{"other": "work"}')
    with pytest.raises(ValueError, match="other than grades"):
        enter("b.py", "b")


def test_grades_of_release_2_open_whole():
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    assert enter("late.py", "late") == ""
    assert SHEET.read_bytes().startswith((RELEASED / SHEET).read_bytes())
    released = json.loads((RELEASED / BOOK).read_text())
    assert len(released) == 3 and "earlier" in released[1]
    for old, new in zip(released, gradebook.read(BOOK)):
        assert old.items() <= new.items()


def test_a_mark_set_by_hand_in_release_2s_grades_outlasts_regrading():
    grades = json.loads((RELEASED / BOOK).read_text())
    grades[1]["exercises"][3]["score"] = 1
    grades[1]["path"] = str(Path("moved/since/student-b.py").resolve())
    BOOK.write_text(json.dumps(grades))
    enter("submissions/student-b.py", "b", ["variance", "reverse_drift"])
    assert list(scores().values()) == [11, 10, 0]
    assert gradebook.read(BOOK)[1]["earlier"][0] == grades[1]["earlier"][0]
