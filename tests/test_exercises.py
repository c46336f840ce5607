"""The handout and the grader, through their commands."""

import csv
import json
import signal
import subprocess
import sys

import pytest
from conftest import MISPRINTS, ROOT, core_with

GRADE = [sys.executable, ROOT / "exercises/grade.py"]
ALL = {"sigma2", "pull", "xi", "variance", "reverse_drift", "step", "sample", "attend", "clip_loss"}
ATTEND, PULL = "return scores.softmax(-1) @ values", "return self.theta(t) + self.g2(t)"


@pytest.fixture(scope="module")
def handout(tmp_path_factory):
    subprocess.run([*GRADE, "--handout", folder := tmp_path_factory.mktemp("handout")], check=True)
    return folder


def test_a_whole_class(handout, tmp_path):
    blank, real = (handout / "bridgepolicy.py").read_text(), core_with()
    helper = "\nimport scipy.special as sp\nimport time\nslow = time.sleep(1.5) or -1\n"
    helper += "def weights(x):\n    return torch.tensor(sp.softmax(x.numpy(), slow))\n"
    students = {  # what each hands in, and the marks lost
        "blank.py": (blank, ALL),
        "real.py": (real, set()),
        "misprints.py": (core_with(*MISPRINTS.values()), set(MISPRINTS)),
        "early.py": (core_with(("-(self.lam**2) * torch.expm1", "torch.expm1")), {"sigma2"}),
        "helper.py": (core_with((ATTEND, "return weights(scores) @ values")) + helper, set()),
        "=windows.py": ("\ufeff" + real.replace("\n", "\r\n"), set()),
        "syntax.py": (real + "\ndef (", ALL),
        "exit.py": ("import sys\nsys.exit(0)\n" + blank, ALL),
        "stuck.py": (
            core_with(
                (PULL, "while True: print(1)\n        " + PULL), (ATTEND, "raise SystemExit(0)")
            ),
            {"pull", "attend"},
        ),
        "crash.py": (
            core_with((PULL, "os._exit(0)\n        " + PULL), (ATTEND, "return None")),
            {"pull", "attend"},
        ),
    }
    for name, (source, _) in students.items():
        (tmp_path / name).write_bytes(source.encode())
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # as under `nohup ... &`
    try:
        subprocess.run([*GRADE, *students, "missing.py"], cwd=tmp_path, check=True)
    finally:
        signal.signal(signal.SIGINT, before)
    grades = json.loads((tmp_path / "grades.json").read_text())
    lost = {g["file"]: {e["name"] for e in g["exercises"] if not e["score"]} for g in grades}
    assert lost == {name: marks for name, (_, marks) in students.items()} | {"missing.py": ALL}
    assert all(g["score"] == g["max_score"] - len(lost[g["file"]]) for g in grades)
    with open(tmp_path / "grades.csv", encoding="utf-8-sig") as file:
        rows = {row["file"]: row for row in csv.DictReader(file)}
    assert rows["'=windows.py"]["score"] == "9" and "endless loop" in rows["stuck.py"]["feedback"]


def test_the_handout_has_no_answers_and_checks_them(handout):
    everything = "".join(file.read_text() for file in handout.iterdir() if file.is_file())
    assert not any(
        line in everything for line in (ATTEND, PULL, *(right for right, _ in MISPRINTS.values()))
    )
    check = [sys.executable, "check.py"]
    blank = subprocess.run(check, cwd=handout, capture_output=True, text=True)
    assert blank.returncode == 1 and "0 of 9" in blank.stdout
    (handout / "bridgepolicy.py").write_text(core_with())
    assert b"9 of 9" in subprocess.check_output(check, cwd=handout)
    assert subprocess.run([*GRADE, "--handout", handout]).returncode == 1
    assert (handout / "bridgepolicy.py").read_text() == core_with()
