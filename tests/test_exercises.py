"""The handout and the grader. Many cases share a file, since each exercise is marked alone."""

import hashlib
import signal
import subprocess
import sys

import grade
import handout
import marking
import pytest
from conftest import MISPRINTS, core_with
from mistakes import MISTAKES
from probes import EXERCISES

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
        "step": (*MISPRINTS["step"], "Eq. 5 as the paper prints"),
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
        "reverse_drift": (*MISPRINTS["reverse_drift"], "Eq. 4 as the paper misprints"),
        "variance": (*MISPRINTS["variance"], "Eq. 3 as the paper prints"),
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
    problem = marking.worst(given, {"small": [1, 5], "large": [1, 1]})
    assert problem == "large: 1.72, but should be 1 (72.00% off)."


def test_each_usual_mistake_is_wrong_and_is_told_from_the_others(truth):
    assert sum(map(len, truth["mistakes"].values())) == len(MISTAKES)
    for key, usual in truth["mistakes"].items():
        for hint, numbers in usual:
            assert marking.faults(truth | {key: truth[key] | numbers}, truth)[int(key)].endswith(
                hint
            )


def test_a_hint_fits_the_mistake_and_an_unknown_mistake_gets_none(truth, folder):
    c_s = "c_s = torch.exp(self.theta_bar(t) - self.theta_bar(s)) * before / whole"
    edits = [
        (c_s, "c_s = self.xi(s) * self.variance(t) / (self.xi(t) * self.variance(s))"),
        (ATTEND, f"{ATTEND} * 1.01"),
        MISPRINTS["clip_loss"],
        ("F.normalize(actions.flatten(1))", "actions.flatten(1)"),
    ]
    printed = check(folder, core_with(*edits)).stdout.splitlines()
    feedback = lost(grade.grade(folder / "bridgepolicy.py", truth))
    for step, attend, clip in [printed[i] for i in (5, 7, 8)], feedback.values():
        assert "s = 100" in step and "gamma = inf" in step and "Only s = T" in step
        assert attend.endswith("% off).")  # and no hint after it
        assert "Eq. 9 as the paper prints" in clip


def test_the_handout_has_no_answers_and_a_solved_one_drives(tmp_path):
    handout.write(tmp_path)
    everything = "".join(file.read_text() for file in tmp_path.iterdir())
    answers = ATTEND, PULL, DRAW, LOSS, *(right for right, _ in MISPRINTS.values())
    assert not any(line in everything for line in answers)
    assert not any(text in everything for text in ("docs/", "answers.md", "kappa_0"))
    blank = check(tmp_path, handout.blanked())
    assert blank.returncode == 1 and blank.stdout.count("not written yet") == len(ALL)
    (tmp_path / "bridgepolicy.py").write_text(core_with())
    driven = subprocess.check_output([sys.executable, "drive.py"], cwd=tmp_path, text=True)
    one, ten = (int(line.split()[3][:-1]) for line in driven.splitlines()[:2])
    assert one < 50 < 80 < ten
    assert hashlib.sha256((tmp_path / "bridgepolicy.py").read_bytes()).hexdigest()[:8] in driven
    with pytest.raises(ValueError, match="not empty"):
        handout.write(tmp_path)
