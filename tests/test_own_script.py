"""A copy of train_metaworld.py with a head of one's own, as docs/extending.md has it."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT, TINY

PAGE = (ROOT / "docs/extending.md").read_text().partition("## Your own command")[2]


def test_an_own_head_trains_loads_exports_and_is_fingerprinted(tmp_path):
    everything = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    head = next(code for code in everything if "class Median" in code).partition("\n\n\npolicy")[0]
    (tmp_path / "mine.py").write_text(f"from torch import nn\n{head}\n")
    (lines,) = re.findall(r"```py\n(.*?)```", PAGE, re.S)
    script = re.sub(r"(?m)^OWN.*\n", lines, (ROOT / "train_metaworld.py").read_text())
    (tmp_path / "my_train.py").write_text(script)

    def python(*words):
        program = f"import sys, runpy; sys.path.append(r'{ROOT}'); sys.argv.pop(0); "
        program += "runpy.run_module(sys.argv[0], run_name='__main__', alter_sys=True)"
        ran = subprocess.run(
            [sys.executable, "-c", program, *words], cwd=tmp_path, capture_output=True
        )
        return (ran.stdout + ran.stderr).decode()

    train = "my_train", "reach", *"--demos 1 --episodes 1 --no-pictures".split()
    assert "of 1 episodes succeeded" in python(*train, *TINY)
    result = json.loads((tmp_path / "runs/reach/result.json").read_text())
    assert result["head"] == "Median"
    assert "of 1 episodes succeeded" in python(*train, "--load", "runs/reach/policy.pt")
    with open(tmp_path / "mine.py", "a") as file:
        file.write("EDITED = True\n")
    assert "made by other code" in python(*train, *TINY)
    runtime = pytest.importorskip("onnxruntime")
    assert "wrote" in python("bridgelab.export", "runs/reach/policy.pt", "--head", "mine:Median")
    recorded = np.load(tmp_path / "runs/reach/demos.npz")
    seen = {"points": recorded["point_cloud"][0], "state": recorded["state"][0]}
    (actions,) = runtime.InferenceSession(tmp_path / "runs/reach/policy.onnx").run(None, seen)
    assert actions.shape == (8, 4) and np.isfinite(actions).all()
