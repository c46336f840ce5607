"""A right answer earns its mark, however a student's file arrives at it, and in whatever folder."""

import ast
import csv
import json
import os
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import grade
import handout
import pytest
import roster
from conftest import ROOT, core_with
from marking import FUNCTIONS

GRADE = [sys.executable, ROOT / "exercises/grade.py"]
CORE = core_with()


def answer(function):
    """The core's own function, as it would stand alone in a cell."""
    node = ast.parse(CORE)
    for name in function.split("."):
        node = next(n for n in node.body if getattr(n, "name", "") == name)
    return ast.unparse(node)


def attached(how, mine="mine"):
    """A notebook's cells that write each answer, named `mine`, and attach it."""
    cells = ["import bridgepolicy as bp\nfrom bridgepolicy import *"]
    for function in FUNCTIONS:
        owner, _, name = f"bp.{function}".rpartition(".")
        called = mine.format(name=name)
        source = answer(function).replace(f"def {name}(", f"def {called}(")
        cells += [source.replace("_steps", "bp._steps"), how.format(owner=owner, name=name)]
    return cells


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": [cell]} for cell in cells]})


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source.encode())


COMMANDS = "pip install torch\n!pip install a \\\n  b\ncd /content/x\nfiles = !ls\nattend?\n"
NAMESAKES = """
sample = torch.randn(3)
attend, F = None, 32
for clip_loss in range(3):
    pass
from random import sample
def step_mean(values):
    return sum(values) / len(values)
torch.set_grad_enabled(False)
"""
FILLED = """
WAYS, ROOTS = {}, []
for name in ["points"]:
    WAYS[name] = -1
if WAYS:
    ROOTS.append(0.5)
def attend(queries, keys, values):
    return (queries @ keys.mT / keys.shape[2] ** ROOTS[0]).softmax(WAYS["points"]) @ values
"""
SLOW_SCRATCH = "def show():\n    print(epoch)\n" + "for epoch in iter(int, 1):\n    show()\n" * 40
COLAB = "# Commented out IPython magic to ensure Python compatibility.\n"
RIGHT = {
    "attached.ipynb": notebook(*attached("{owner}.{name} = mine"), NAMESAKES),
    "same names.ipynb": notebook(*attached("{owner}.{name} = {name}", mine="{name}")),
    "helper.ipynb": notebook(
        "def put(owner, name):\n    setattr(owner, name, mine)", *attached("put({owner}, '{name}')")
    ),
    "commands.ipynb": notebook("%%bash\nls -l ~ 1 2 (", "def (", COMMANDS + CORE),
    "writefile.ipynb": notebook(
        f"%%writefile bridgepolicy.py\n{CORE}", "from bridgepolicy import *"
    ),
    "commands.py": "\ufeff" + (COMMANDS + CORE).replace("\n", "\r\n"),
    "colab.py": COLAB
    + textwrap.indent(f"%%writefile bridgepolicy.py\n{CORE}", "# ", bool)
    + f"\n{COLAB}# %%bash\n# ls (\n\nimport bridgepolicy\n",
    "jupyter.py": f"get_ipython().run_cell_magic('writefile', 'bridgepolicy.py', {CORE!r})",
    "namesakes.py": CORE + NAMESAKES,
    "filled.py": CORE + FILLED,
    "slow.py": CORE + SLOW_SCRATCH,
}


@pytest.fixture(scope="module")
def truth():
    return handout.expected(grade.SEED)


def lost(file, truth):
    marks = grade.grade(file, truth)["exercises"]
    return {mark["name"]: mark["feedback"] for mark in marks if not mark["score"]}


@pytest.mark.parametrize("name", RIGHT)
def test_right_work_earns_full_marks(name, truth, tmp_path):
    write(tmp_path, {name: RIGHT[name]})
    assert lost(tmp_path / name, truth) == {}


def test_the_last_answer_counts_and_a_broken_cell_is_named(truth, tmp_path):
    cells = attached("{owner}.{name} = mine")
    cells[1] = "def sigma2(self, s, t)\n    return 0"
    write(tmp_path, {"a.ipynb": notebook(*cells, "bp.attend = lambda q, k, v: q @ k.mT @ v")})
    feedback = lost(tmp_path / "a.ipynb", truth)
    assert feedback.keys() == {"sigma2", "attend"}
    assert "SyntaxError" in feedback["sigma2"] and "your cell 2" in feedback["sigma2"]


@pytest.mark.parametrize(
    ("release", "beyond"), [(1, {"Marginal.sample", "bridge_loss"}), (2, set())]
)
def test_work_on_an_earlier_handout_earns_its_marks(release, beyond, truth):
    assert lost(ROOT / f"tests/fixtures/handout-{release}-solved.txt", truth).keys() == beyond


def test_reloading_fetches_no_answers(truth, tmp_path):
    cell = "import importlib, bridgepolicy as bp\nbp = importlib.reload(bp)\nbp.note = 1"
    write(tmp_path, {"a.ipynb": notebook(cell)})
    assert len(lost(tmp_path / "a.ipynb", truth)) == 11


def test_who_is_who_in_a_download(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    students = [
        ["a.ipynb"],
        ["b.PY"],
        ["c/bridgepolicy.py", "c/old/try.ipynb"],
        ["d/attachments/submission.py"],
        ["section/e/hw.py"],
        ["section/f/hw.py"],
    ]
    others = "a.pdf ._a.ipynb c/check.py c/probes.py c/submission.py c/.ipynb_checkpoints/a.ipynb"
    others += " c/env/pyvenv.cfg c/env/lib/x.py d/figures/x.png ../__MACOSX/hw/a.py"
    write(Path("class/hw"), dict.fromkeys(sum(students, []) + others.split(), ""))
    found = [
        [str(f.relative_to("class/hw")) for f in one] for one in roster.students(Path("class"))
    ]
    assert found == students
    with pytest.raises(ValueError, match="no .py or .ipynb"):
        list(roster.students(Path("class/hw/d/figures")))


def test_a_class_and_a_late_student_on_an_ascii_console(tmp_path):
    cut = "return scores.softmax(-1) @ values"
    files = {
        "=a.py": core_with((cut, f"print('\u03b8')\n    {cut}")),
        "b.ipynb": RIGHT["attached.ipynb"],
        "c/bridgepolicy.py": core_with((cut, "raise ValueError('\u03b8')")),
        "c/rest.ipynb": notebook("from helpers import attend"),
        "c/helpers.py": f"from bridgepolicy import *\n{answer('attend')}",
        "d/answers.pdf": "",
        "e.py": CORE + "\ndef (",
        "f.zip": "",
        "g.py": core_with((cut, "raise ValueError('\u03b8')")),
    }
    write(tmp_path, files)
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = {"cwd": tmp_path, "env": ascii_only, "text": True}
    printed = subprocess.check_output([*GRADE, ".", "--json", "grades.json"], **run)
    assert all(
        text in printed for text in ("unpacked", "holds no .py", "c/bridgepolicy.py earns 10")
    )
    write(tmp_path, {"late.py": CORE})
    subprocess.run([*GRADE, "l*.py", "missing.py", "--json", "grades.json"], check=True, **run)
    with open(tmp_path / "grades.csv", encoding="utf-8-sig") as file:
        scores = {row["file"]: int(row["score"]) for row in csv.DictReader(file)}
    full = dict.fromkeys(["'=a.py", "b.ipynb", "c/rest.ipynb", "late.py"], 11)
    assert scores == full | {"g.py": 10} | dict.fromkeys(["d", "e.py", "f.zip", "missing.py"], 0)
    assert not list(tmp_path.rglob("__pycache__"))


def test_the_autograder_in_gradescopes_layout(tmp_path):
    """setup.sh downloads a Python, so here ours stands in for that."""
    handout.write_autograder(tmp_path / "autograder.zip")
    with zipfile.ZipFile(tmp_path / "autograder.zip") as archive:
        archive.extractall(tmp_path / "source")
        assert archive.getinfo("run_autograder").external_attr >> 16 & 0o111
    subprocess.run(["bash", "-n", tmp_path / "source/setup.sh"], check=True)
    write(tmp_path, {"python/bin/python": f'#!/bin/sh\nexec "{sys.executable}" "$@"'})
    (tmp_path / "python/bin/python").chmod(0o755)
    wrong = core_with(("scores.softmax(-1)", "scores.softmax(1)"))
    write(tmp_path / "submission", {"hw/bridgepolicy.py": wrong, "notes.py": "", "drive.png": ""})
    script = tmp_path / "source/run_autograder"
    subprocess.run(["bash", script], env=os.environ | {"AUTOGRADER": str(tmp_path)}, check=True)
    tests = json.loads((tmp_path / "results/results.json").read_text())["tests"]
    assert tests[0] == {"name": "sigma2", "score": 1, "max_score": 1, "output": "right"}
    assert [test["score"] for test in tests] == [1] * 7 + [0] + [1] * 3
    with pytest.raises(ValueError, match="new .zip"):
        handout.write_autograder(tmp_path / "autograder.zip")
