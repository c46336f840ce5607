"""The baselines, the sweep and its tables."""

import json

import numpy as np
import pytest
import torch
from conftest import TINY

from bridgelab import benchmark, report
from bridgelab.baselines import policy_class
from bridgelab.run import MetaWorldRun
from bridgelab.train_adroit import AdroitRun
from bridgepolicy import Config, chunk, train


@pytest.mark.parametrize(
    ("method", "perception"),
    [("diffusion", "ours"), ("flow", "ours"), ("regression", "ours"), ("diffusion", "dp3")],
)
def test_baselines_learn_and_reload(method, perception, tmp_path):
    torch.manual_seed(0)
    goal, hand = torch.rand(2, 600, 3)
    data, kind = (
        chunk(goal[:, None], hand, goal - hand, np.arange(1, 601), 2),
        policy_class(method, perception),
    )
    policy = kind.for_data(
        data, Config(horizon=2, features=32, point_width=8, widths=(32, 32, 32), steps=600, lr=5e-3)
    )
    list(train(policy, data))
    policy.save(tmp_path / "policy.pt")
    actions = kind.load(tmp_path / "policy.pt").act(data.points.numpy(), hand.numpy())
    assert abs(actions - data.actions.numpy()).mean() < 0.3 * data.actions.abs().mean()
    with pytest.raises(ValueError, match="not a BridgePolicy"):
        policy_class("bridge").load(tmp_path / "policy.pt")


def test_the_sweep_resumes_merges_and_shows_failures(tmp_path, capsys):
    out, work = tmp_path / "results", tmp_path / "work"

    def sweep(*flags):
        common = (
            f"--tasks reach --seeds 0 --demos 2 --episodes 1 --workers 2 --out {out} --work {work}"
        )
        benchmark.main([*common.split(), *TINY, *flags])
        return capsys.readouterr().out

    def rows():
        return sum(len(file.read_text().split()) for file in out.glob("*.jsonl"))

    both = "--methods", "bridge", "regression"
    table = sweep(*both)
    assert rows() == 2 and len(list(work.glob("*.npz"))) == 1 and (out / "custom.png").exists()
    first, second = (out / "rows.jsonl").read_text().split()
    (out / "rows.jsonl").write_text(second[:50])  # killed while writing
    (out / "other machine.jsonl").write_text(first)
    assert "not run" in sweep(*both, "--report-only")
    assert sweep(*both) == table and rows() == 3
    assert sweep(*both) == table and rows() == 3
    assert "not run" in sweep(*both, "--lr", "1e-4", "--report-only")
    with pytest.raises(SystemExit, match="failed: reach.*diverged"):
        sweep("--lr", "1e30")
    assert "| failed |" in capsys.readouterr().out
    assert "error" in json.loads((out / "rows.jsonl").read_text().splitlines()[-1])


def test_the_two_hammers_do_not_share_demonstrations(tmp_path):
    runs = MetaWorldRun(task="hammer"), AdroitRun(task="hammer", expert=tmp_path)
    assert len({benchmark.demo_file(run) for run in runs}) == 2


def test_tables_average_and_never_hide_a_gap():
    def cell(task, successes):
        return report.Cell(
            "", task, 0, {"successes": successes, "expert_successes": 10, "episodes": 10}
        )

    assert "| all 2 | 70.0 (48.1-85.5) | 70.0 | 100.0 |" in report.tables(
        [cell("reach", 10), cell("push", 4)]
    )
    assert "| all 2 | failed |" in report.tables(
        [cell("reach", 10), report.Cell("", "push", 0, {"error": "x"})]
    )
