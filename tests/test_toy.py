"""The toy and the SDE check, as commands."""

import json
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT
from PIL import Image

import demo_toy
from bridgepolicy import Schedule


def test_the_toy_meets_its_targets_with_the_core_alone(tmp_path):
    for name in "demo_toy.py", "bridgepolicy.py":
        shutil.copy(ROOT / name, tmp_path)
    script = "import sys; sys.modules.update(bridgelab=None, mujoco=None)"
    script += "; import demo_toy; demo_toy.main()"
    assert subprocess.check_output(
        [sys.executable, "-c", script, "--out", "."], cwd=tmp_path
    ).isascii()
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["on_mode"] >= 0.95 and abs(result["majority_share"] - 0.7) <= 0.07
    assert Image.open(tmp_path / "toy.gif").n_frames > 10 and (tmp_path / "toy.png").exists()


@pytest.mark.parametrize(
    ("flags", "misprints"),
    [
        ("--gamma 1 --T 2", {"variance", "c_0"}),
        ("--gamma 100", {"variance", "c_0"}),
        ("--gamma 1e7", {"variance"}),
        ("--gamma inf --lambda 0.3", set()),
    ],
)
def test_exact_forms_pass_and_misprints_show(flags, misprints, tmp_path, capsys):
    demo_toy.main(["check", *flags.split(), "--paths", "4000", "--out", str(tmp_path)])
    assert {
        line.split()[0] for line in capsys.readouterr().out.splitlines() if "FAILS" in line
    } == misprints


def test_the_check_fails_on_a_wrong_closed_form(tmp_path, monkeypatch):
    monkeypatch.setattr(Schedule, "variance", lambda self, t: self.sigma2(0, t))
    with pytest.raises(SystemExit, match="disagree"):
        demo_toy.main(["check", "--paths", "4000", "--out", str(tmp_path)])
