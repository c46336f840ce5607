"""The toy and the SDE check, as commands."""

import json
import math
import re
import shutil
import subprocess
import sys
from dataclasses import fields, replace

import pytest
import torch
from conftest import MISPRINTS, ROOT, core_with
from PIL import Image

import demo_toy
from bridgelab.training import quick
from bridgepolicy import Bridge, BridgePolicy, Config, Schedule, train

TOY = (ROOT / "demo_toy.py").read_text()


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


def off(line, by="1.0001"):
    return line, line.replace("return ", f"return {by} * (").replace(" = ", f" = {by} * (") + ")"


ONLY_IF = "(1 + 1e-4 * (self.gamma {}))"
WRONG = [  # the equation to be named, a right line of the core, and a wrong one
    (2, "self.g2(t) * decay / (1", "1.0001 * self.g2(t) * decay / (1"),
    (3, "torch.exp(-self.theta_bar(t)) * self.slack(t)", "torch.exp(-self.theta_bar(t))"),
    (3, *off("return torch.exp(-self.theta_bar(t)) * self.slack(t)", ONLY_IF.format("< 2"))),
    (3, *off("return self.sigma2(0, t) * self.slack(t)", ONLY_IF.format("> 1e6"))),
    (3, *MISPRINTS["variance"]),
    (3, "xi * x_0 + (1 - xi) * x_T + sigma", "xi * x_0 + 1.0001 * (1 - xi) * x_T + sigma"),
    (3, "self.variance(t).sqrt())", "self.variance(t).sqrt() * 0.9999)"),
    (4, *MISPRINTS["reverse_drift"]),
    (4, "forward(x, t) - schedule.g2(t)", "-forward(x, t) - schedule.g2(t)"),
    (4, "forward(x, t) - schedule.g2(t)", "1.0001 * forward(x, t) - schedule.g2(t)"),
    (4, "- schedule.g2(t) * score", "- 0.9999 * schedule.g2(t) * score"),
    (5, *MISPRINTS["step"]),
    (5, *off("c_T = 1 - c_s - c_0")),
    (5, *off("delta = (before * between / whole).sqrt()")),
    (5, "return c_s, c_0, c_T, delta", "return c_s * 1.0001, c_0, c_T, delta"),
    (5, "sigma * noise) / xi", "sigma * noise) / xi * 1.0001"),
    (5, "+ c_T * x_T + delta * z", "+ 1.0001 * c_T * x_T + delta * z"),
    (5, "denoise(x_s, s)", "denoise(x_T, s)"),
    (5, "denoise(x_s, s)", "denoise(x_s, times[len(path)])"),
    (5, "denoise(x_s, s)", "denoise(x_s, times[0])"),
    (5, "+ delta * z", "+ delta * noise[0]"),
]


def verdict(right, wrong, monkeypatch):
    """How the check ends on a core with this edit. The ODEs must find it alone."""
    for name, source in ("bridgepolicy", core_with((right, wrong))), ("toy", TOY):
        monkeypatch.setitem(sys.modules, name, module := type(sys)(name))
        exec(source, vars(module))
    monkeypatch.setattr(module, "against_paths", lambda *_: [])
    monkeypatch.setattr(module, "show", lambda *_: None)
    with pytest.raises(SystemExit) as stop:
        module.main(["check"])
    return stop.value.code


@pytest.mark.parametrize(("equation", "right", "wrong"), WRONG)
def test_the_check_names_a_wrong_formula(equation, right, wrong, monkeypatch):
    message = verdict(right, wrong, monkeypatch)
    assert re.search(f"disagree.*Eq. {equation}", message)
    assert equation == 2 or len(set(re.findall(r"Eq. (\d)", message)) - {"5"}) <= 1


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("theta", "right(self, *times) + 1e-5"),
        ("theta_bar", "1.0001 * right(self, *times)"),
        ("g2", "right(self, *times) / 2"),
        ("sigma2", "-right(self, *times)"),
        ("sigma2", "right(self, 0, times[1] - times[0])"),
        ("sigma2", "math.nan * right(self, *times)"),
    ],
)
def test_the_check_names_the_cause_and_not_what_follows(name, change, monkeypatch):
    after = "def forward_drift("
    patch = f"Schedule.{name} = lambda self, *times, right=Schedule.{name}: {change}\n"
    message = verdict(after, patch + after, monkeypatch)
    assert f" {name} is wrong" in message and message.count("Eq.") == 1


@pytest.mark.parametrize("seed", range(10))
def test_the_right_formulas_pass_whatever_the_seed(seed):
    torch.manual_seed(seed)
    rows = list(demo_toy.against_paths(Schedule(gamma=100), 2000))
    assert len(rows) == 34 and all(row.fits(row.exact) for row in rows)


@pytest.mark.parametrize(("lam", "T"), [(0.01, 2), (1, 1000)])
def test_the_right_formulas_solve_the_odes_at_the_extremes(lam, T):
    schedules = [Schedule(lam, gamma, T) for gamma in (1e-3, 1, 1e12, math.inf)]
    for forms in demo_toy.foundations, demo_toy.consequences:
        assert demo_toy.against_odes(forms, schedules) == []


@pytest.mark.parametrize("weighting", ["printed", "elbo"])
def test_the_papers_loss_learns_the_toy(weighting):
    torch.manual_seed(0)
    data = demo_toy.scenes(demo_toy.obstacles(20000))
    config = replace(demo_toy.SMALL, weighting=weighting)
    policy = BridgePolicy.for_data(data, config, head=quick(Bridge))
    list(train(policy, data))
    fresh = demo_toy.obstacles(2000)
    scores = demo_toy.scores(demo_toy.walk(policy, fresh, 10)[-1], fresh)
    assert scores["on_mode"] >= 0.95
    assert (scores["majority_share"] > 0.8) == (weighting == "printed")  # its L1 learns a median


def test_every_field_of_config_is_a_flag(tmp_path, capsys):
    with pytest.raises(SystemExit):
        demo_toy.main(["--help"])
    shown = capsys.readouterr().out
    assert all(f"--{field.name.replace('_', '-')}" in shown for field in fields(Config))
    flags = "--steps 2 --horizon 2 --hand 0 --T 8 --gamma inf --predict noise --out"
    demo_toy.main([*flags.split(), str(tmp_path)])
    assert json.loads((tmp_path / "result.json").read_text())["exact"]["on_mode"] > 0.9
