"""The handout and the grader. Many cases share a file, since each exercise is marked alone."""

import csv
import json
import signal
import subprocess
import sys

import grade
import gradebook
import handout
import marking
import pytest
from conftest import MISPRINTS, ROOT, core_with
from probes import EXERCISES

GRADE = [sys.executable, ROOT / "exercises/grade.py"]
ALL = {exercise.name for exercise in EXERCISES.values()}
ATTEND, PULL = "return scores.softmax(-1) @ values", "return self.theta(t) + self.g2(t)"
VARIANCE = "return self.sigma2(0, t) * self.slack(t)"
DRAW = "return xi * x_0 + (1 - xi) * x_T + sigma * noise"
CLIP = "logits = a @ z.T / tau"
LOSS = "return (weight * (mu_theta - mu_gamma)).abs().pow(power).mean()"
BROKEN = [  # each edit, and what its feedback must say
    {
        "attend": (ATTEND, "return (scores.softmax(-1) @ values).detach()", "no gradient"),
        "clip_loss": (CLIP, "logits = a @ torch.tensor(z.tolist()).T / tau", "gradient of"),
        "pull": (PULL, "t.shape\n        " + PULL, "AttributeError (line"),
        "variance": (VARIANCE, VARIANCE + " ** 2 / self.slack(t)", "gamma = inf, T = 100: nan"),
        "sample": ("_steps(schedule, tuple", "_steps(Schedule(), tuple", "the path"),
        "step": (*MISPRINTS["step"], "% off"),
        "Marginal.sample": (
            DRAW,
            "return x_0.mul_(xi) + (1 - xi) * x_T + sigma * noise",
            "in place",
        ),
        "bridge_loss": (LOSS, "with torch.no_grad():\n        " + LOSS, "no gradient"),
    },
    {
        "attend": ("math.sqrt(keys.shape[-1])", "math.sqrt(5)", "should be"),
        "clip_loss": (
            "z = F.normalize(x_T.flatten(1))",
            "z = x_T.flatten(1)\n    z /= z.norm(dim=1, keepdim=True)",
            "in place",
        ),
        "sigma2": ("-(self.lam**2) * torch.expm1", "torch.expm1", "should be"),
        "reverse_drift": (*MISPRINTS["reverse_drift"], "the drift"),
        "variance": (*MISPRINTS["variance"], "gamma = 1,"),
        "pull": (PULL, "while True: print(1)\n        " + PULL, "endless loop"),
        "xi": ("return torch.exp(-self.theta_bar(t)) * self.slack(t)", "os._exit(0)", "ended"),
        "bridge_loss": (LOSS, "raise SystemExit(0)", "SystemExit"),
    },
]
ODD_BUT_RIGHT = """
try:
    import scipy.special as special
except ImportError:
    special = None
import time
pause = time.sleep(5) or -1  # as a slow import on a busy machine
scores = attend(torch.ones(1), no_such_name)
whole = between = [1] * 10**18
while True:
    print("scratch")

def step(x):
    return x.softmax(pause) if special else None

def later(self, t):
    return self.sigma2(0, t) * self.slack(t)

Schedule.variance = later
"""
RIGHT = core_with(
    (ATTEND, "return step(scores) @ values"),
    (VARIANCE, "raise NotImplementedError"),
    ("(before * between / whole).sqrt()", "(before * between / whole).clamp(min=1e-12).sqrt()"),
)


def lost(one):
    return {mark["name"]: mark["feedback"] for mark in one["exercises"] if not mark["score"]}


@pytest.fixture(scope="module")
def truth():
    return handout.expected(grade.SEED)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    handout.write(folder := tmp_path_factory.mktemp("handout"))
    return folder


def check(folder, source):
    (folder / "bridgepolicy.py").write_text(source)
    return subprocess.run([sys.executable, "check.py"], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("edits", BROKEN)
def test_broken_code_loses_its_mark_and_no_other(edits, truth, tmp_path):
    (file := tmp_path / "broken.py").write_text(core_with(*(e[:2] for e in edits.values())))
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # as under `nohup ... &`
    try:
        feedback = lost(grade.grade(file, truth))
    finally:
        signal.signal(signal.SIGINT, before)
    assert feedback.keys() == edits.keys()
    for name, (_, _, says) in edits.items():
        assert says in feedback[name]


def test_check_finds_what_the_grader_finds(folder):
    edits = {name: BROKEN[0][name][:2] for name in ("attend", "clip_loss", "sample", "variance")}
    printed = check(folder, core_with(*edits.values())).stdout.splitlines()
    right = {number for number, line in zip(EXERCISES, printed) if line.endswith(": right")}
    assert right == {number for number in EXERCISES if EXERCISES[number].name not in edits}


def test_odd_but_right_code_gets_full_marks_from_both(truth, folder):
    assert "11 of 11" in check(folder, RIGHT + ODD_BUT_RIGHT).stdout
    assert not lost(grade.grade(folder / "bridgepolicy.py", truth))


def test_the_worst_mismatch_is_shown():
    given = {"small": [1.001, 5], "large": [1.001, 1.72]}
    label, problem = marking.worst(given, {"small": [1, 5], "large": [1, 1]})
    assert (label, problem) == ("large", "1.72, but should be 1 (72.00% off)")


def test_a_class_and_a_late_student(tmp_path):
    cells = ["!pip install torch", "%%bash\nls -l ~ 1 2", "%matplotlib inline\n" + core_with()]
    notebook = {"cells": [{"cell_type": "code", "source": [cell]} for cell in cells]}
    students = {
        "=colab.py": "\ufeff" + ("!pip install torch\n" + core_with()).replace("\n", "\r\n"),
        "notebook.ipynb": json.dumps(notebook),
        "syntax.py": core_with() + "\ndef (",
    }
    for name, source in students.items():
        (tmp_path / name).write_bytes(source.encode())
    subprocess.run(
        [*GRADE, "*.py", "missing.py", "--json", "grades.json"], cwd=tmp_path, check=True
    )
    late = "notebook.ipynb", "--json", "grades.json", "--gradescope", "out/results.json"
    subprocess.run([*GRADE, *late], cwd=tmp_path, check=True)
    with open(tmp_path / "grades.csv", encoding="utf-8-sig") as file:
        scores = {row["file"]: row["score"] for row in csv.DictReader(file)}
    assert scores == {
        "'=colab.py": "11",
        "syntax.py": "0",
        "missing.py": "0",
        "notebook.ipynb": "11",
    }
    tests = json.loads((tmp_path / "out/results.json").read_text())["tests"]
    assert len(tests) == 11
    assert tests[0] == {"name": "sigma2", "score": 1, "max_score": 1, "output": "right"}


def test_no_mark_is_lost(tmp_path):
    def one(score):
        marks = [{"name": "pull", "score": score, "feedback": ""}]
        return {"file": "a.py", "path": "a", "score": score, "max_score": 1, "exercises": marks}

    gradebook.enter(book := tmp_path / "grades.json", one(1))
    (tmp_path / "grades.csv").write_text("with the written marks added")
    gradebook.enter(book, one(0))
    assert gradebook.read(book) == [one(0) | {"earlier": [one(1)]}]
    assert (tmp_path / "grades-edited.csv").read_text() == "with the written marks added"
    book.write_text('{"other": "work"}')
    with pytest.raises(ValueError, match="other than grades"):
        gradebook.enter(book, one(1))


def test_work_on_the_first_handout_earns_its_nine_marks(truth):
    one = grade.grade(ROOT / "tests/fixtures/handout-1-solved.txt", truth)
    assert lost(one).keys() == {"Marginal.sample", "bridge_loss"}


def test_the_handout_has_no_answers_and_a_solved_one_drives(tmp_path):
    handout.write(tmp_path)
    everything = "".join(file.read_text() for file in tmp_path.iterdir())
    answers = ATTEND, PULL, DRAW, LOSS, *(right for right, _ in MISPRINTS.values())
    assert not any(line in everything for line in answers)
    blank = check(tmp_path, handout.blanked())
    assert blank.returncode == 1 and blank.stdout.count("not written yet") == len(ALL)
    (tmp_path / "bridgepolicy.py").write_text(core_with())
    driven = subprocess.check_output([sys.executable, "drive.py"], cwd=tmp_path, text=True)
    one, ten = (int(line.split()[3][:-1]) for line in driven.splitlines()[:2])
    assert one < 50 < 90 < ten
    with pytest.raises(ValueError, match="not empty"):
        handout.write(tmp_path)
