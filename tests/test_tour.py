"""The notebook runs with no simulator, and what its text claims still holds."""

import nbformat
from conftest import ROOT
from nbclient import NotebookClient

NO_SIMULATOR = "import sys; sys.modules.update(mujoco=None, metaworld=None, gymnasium=None)"
CLAIMS = """
def past(method, steps):
    return show_drives(plt.figure().gca(), drivers[method], steps)

assert max(past("regression", 10), past("bridge", 1)) < 0.3
assert min(past("bridge", 10), past("diffusion", 10)) > 0.9
"""


def test_the_tour():
    notebook = nbformat.read(ROOT / "tour.ipynb", 4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 6
    first, last = map(nbformat.v4.new_code_cell, (NO_SIMULATOR, CLAIMS))
    notebook.cells = [first, *notebook.cells, last]
    NotebookClient(notebook, timeout=None, resources={"metadata": {"path": ROOT}}).execute()
