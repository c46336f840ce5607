"""The baselines, the sweep and its tables."""

import json

import numpy as np
import pytest
import torch
from conftest import TINY, refusal

from bridgelab import benchmark
from bridgelab.baselines import ENCODERS, HEADS, load_policy
from bridgelab.benchmark import paper, report
from bridgelab.benchmark import sweep as sweeping
from bridgelab.benchmark.rows import Cell
from bridgelab.benchmark.studies import BY_DEMOS, PEERS
from bridgepolicy import BridgePolicy, Config, chunk, train


@pytest.mark.parametrize(
    ("method", "perception"),
    [("diffusion", "ours"), ("flow", "ours"), ("regression", "ours"), ("diffusion", "dp3")],
)
def test_baselines_learn_and_reload(method, perception, tmp_path):
    torch.manual_seed(0)
    goal, hand = torch.rand(2, 600, 3)
    data = chunk(goal[:, None], hand, goal - hand, np.arange(1, 601), 2)
    config = Config(horizon=2, features=32, point_width=8, widths=(32, 32, 32), steps=600, lr=5e-3)
    policy = BridgePolicy.for_data(data, config, encoder=ENCODERS[perception], head=HEADS[method])
    list(train(policy, data))
    policy.save(tmp_path / "policy.pt")
    actions = load_policy(tmp_path / "policy.pt").act(data.points.numpy(), hand.numpy())
    assert all(parameter.grad is not None for parameter in policy.parameters())
    assert abs(actions - data.actions.numpy()).mean() < 0.3 * data.actions.abs().mean()
    with pytest.raises(ValueError, match="not Bridge on Aligner"):
        BridgePolicy.load(tmp_path / "policy.pt")


def test_the_sweep_resumes_merges_and_shows_failures(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "runs/benchmark"

    def sweep(*flags):
        common = "--tasks reach --seeds 0 --demos 2 --episodes 1 --workers 1"
        benchmark.main([*common.split(), *TINY, *flags])
        return capsys.readouterr().out

    def rows():
        return sum(len(file.read_text().split()) for file in out.glob("[ro]*.jsonl"))

    both = "--methods", "bridge", "regression"
    table = sweep(*both)
    assert rows() == 2 and (out / "custom.png").exists() and not (tmp_path / "results").exists()
    (out / "stranger.jsonl").write_bytes(b'{"settings":1}\n[2]\n\xff')
    first, second = (out / "rows.jsonl").read_text().split()
    (out / "rows.jsonl").write_text(second[:50])  # killed while writing
    (out / "other machine.jsonl").write_text(first)
    assert "not run" in sweep(*both, "--report-only")
    assert sweep(*both) == table and rows() == 3
    assert sweep(*both) == table and rows() == 3
    assert "not run" in sweep(*both, "--lr", "1e-4", "--report-only")
    assert sweep(*both, "--publish") == table
    with monkeypatch.context() as edited:
        edited.setattr(sweeping, "code_hash", lambda _: "a student's change")
        assert sweep(*both, "--report-only").count("not run") >= 2
        with pytest.raises(SystemExit, match="nothing was published"):
            sweep(*both, "--report-only", "--publish")
        capsys.readouterr()
        benchmark.main(["--published"])
        label, tables = capsys.readouterr().out.split("\n\n", 1)
        assert "version 0." in label and tables == table
    with pytest.raises(SystemExit, match="failed: reach.*diverged"):
        sweep("--lr", "1e30")
    assert "| failed |" in capsys.readouterr().out
    assert "error" in json.loads((out / "rows.jsonl").read_text().splitlines()[-1])


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--seed 1", "--seeds"),
        ("--load=policy.pt", "trains its own"),
        ("--tasks reach --seeds 0 0 0", "twice"),
        ("--tasks reach Reach-v2", "twice"),
        ("--study baselines --method flow", "sets --method itself"),
        ("--study table-3 --methods flow", "fixes its --methods"),
        ("--study figure-3 --tasks reach", "has no task reach"),
        ("--stesp 3", "--stesp"),
        ("--published --seeds 0", "whole study"),
    ],
)
def test_the_sweep_refuses_what_it_would_not_honour(flags, says, tmp_path):
    assert says in refusal(benchmark.main, *flags.split(), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_interval_grows_with_the_spread_between_seeds():
    def interval(*counts):
        rows = [{"successes": count, "episodes": 1000} for count in counts]
        return report.score([Cell("", "push", *pair) for pair in enumerate(rows)], interval=True)

    assert interval(500, 500, 500) == "50 (48.2-51.8)"
    assert interval(400, 500, 600) == "50 (25.2-74.8)"  # t is 4.303 for three seeds


def test_tables_average_and_never_hide_a_gap():
    def cell(task, successes):
        return Cell("", task, 0, {"successes": successes, "expert_successes": 10, "episodes": 10})

    assert "| all 2 | 70.0 (48.1-85.5) | 70.0 | 100.0 |" in report.tables(
        [cell("reach", 10), cell("push", 4)]
    )
    assert "| all 2 | failed |" in report.tables(
        [cell("reach", 10), Cell("", "push", 0, {"error": "x"})]
    )


def made_up(variant, task, seed, successes):
    return Cell(variant, task, seed, {"successes": successes, "episodes": 10})


def test_table_1_pairs_by_seed_and_keeps_the_two_hammers_apart():
    tasks = "reach", "hammer", "assembly"
    cells = [made_up("--steps 9", t, seed, n) for seed, n in [(3, 8), (4, 10)] for t in tasks]
    cells += [made_up("--steps 9", "Adroit hammer", 3, 1)]
    cells += [made_up(f"--steps 9 {flags}", t, 3, 5) for flags in PEERS.values() for t in tasks]
    *_, flow, bridge = paper.table_1(cells).splitlines()
    assert bridge.startswith("| BridgePolicy | 10 [73] | 90 [87] | 90 [75] | 90 [63] | not run")
    assert flow.startswith("| FlowPolicy | not run [70] | 50 [86]") and "| -30.0 +- 0.0 |" in flow


def test_figure_3_bears_a_missing_run(tmp_path):
    cells = [made_up(flags, "push", 3, demos // 10) for (_, demos), flags in BY_DEMOS.items()]
    cells[-1] = cells[-1]._replace(row={})
    table = paper.figure_3(cells)
    assert "| flow | 30 | 30 |" in table and "| diffusion | 50 | not run |" in table
    paper.draw_figure_3(tmp_path / "figure.png", cells)
    assert (tmp_path / "figure.png").stat().st_size > 5000
