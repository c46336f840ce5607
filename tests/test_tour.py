"""The notebook runs with no simulator, and what its text claims still holds."""

import os
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from conftest import ROOT
from nbclient import NotebookClient

NO_SIMULATOR = "import sys; sys.modules.update(mujoco=None, metaworld=None, gymnasium=None)"
CLAIMS = """
def past(method, steps):
    return show_drives(plt.figure().gca(), drivers[method], steps)

assert max(past("regression", 10), past("bridge", 1)) < 0.3
assert min(past("bridge", 10), past("diffusion", 10)) > 0.9

def hits(policy, steps):
    return score(policy, steps)["on_mode"]

assert hits(toys["bridge"], 2) > hits(toys["diffusion"], 2) + 0.3
assert abs(hits(bridges[-1], 2) - hits(toys["diffusion"], 2)) < 0.1
for bridge, diffusion in zip(bridges, matched):
    assert all(hits(bridge, steps) < hits(diffusion, steps) + 0.12 for steps in (2, 3, 10))
assert min(hits(bridges[-1], 3), hits(matched[-1], 3)) > hits(toys["diffusion"], 3)
assert score(bridges[0], 2)["majority_share"] > 0.85
xi, sigma = Schedule().marginal(50)
assert f"{sigma / xi:.2f} {noise / signal:.1f}" == "0.29 1.0"

assert on_obstacle["before"] < 0.5 and on_obstacle["after"] > 0.95
for whole, end in rows.T:
    assert all((a.get_ydata() == b.get_ydata()).all() for a, b in zip(whole.lines, end.lines))
"""


def test_the_tour():
    notebook = nbformat.read(ROOT / "tour.ipynb", 4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 7
    first, last = map(nbformat.v4.new_code_cell, (NO_SIMULATOR, CLAIMS))
    notebook.cells = [first, *notebook.cells, last]
    NotebookClient(notebook, timeout=None, resources={"metadata": {"path": ROOT}}).execute()


@pytest.mark.parametrize("top", ["", "bridgepolicy-main/"])
def test_the_colab_cell_finds_the_repository_beside_a_handout(top, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile("repository (1).zip", "w") as archive:
        archive.writestr("a handout/bridgepolicy.py", "blank")
        archive.writestr(f"{top}handout/bridgepolicy.py", "blank")
        for name in "bridgepolicy.py", "tour.ipynb", "bridgelab/__init__.py":
            archive.writestr(top + name, "real")
    files = SimpleNamespace(upload=lambda: {"repository (1).zip": b""})
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(files=files))
    monkeypatch.setattr(sys, "path", list(sys.path))
    cell = nbformat.read(ROOT / "tour.ipynb", 4).cells[1].source
    for _ in range(2):  # running it again must do no harm
        exec(cell.replace("%pip", "# pip"), {})
        assert Path("bridgepolicy.py").read_text() == "real" and sys.path[0] == os.getcwd()
