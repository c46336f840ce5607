"""Training on a user's file, from the command line."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import ROOT, TINY, recording, refusal

from bridgelab import training
from bridgelab.train_demos import main
from bridgepolicy import BridgePolicy, chunk

LEARN = "--steps 300 --features 32 --point-width 16 --widths 32 32 32 --lr 5e-3".split()


@pytest.fixture
def run(tmp_path):
    def train(arrays, *flags, out="out"):
        np.savez(tmp_path / "demos.npz", **arrays)
        main([str(tmp_path / "demos.npz"), "--out", str(tmp_path / out), *flags])
        result = json.loads((tmp_path / out / "result.json").read_text())
        return result, BridgePolicy.load(tmp_path / out / "policy.pt")

    return train


@pytest.mark.parametrize("flags", [[], ["--hand", "0", "--displacement", "0.01"]])
def test_any_units_and_frame(run, flags):
    base, errors = recording(episodes=300, frames=1), []
    for unit, origin in (0.001, 0), (1, 0), (0.001, 50):
        arrays = base | {name: base[name] * unit + origin for name in ("point_cloud", "state")}
        arrays["action"] = base["action"] * unit
        error = run(arrays, *LEARN, *flags, out=f"{unit} {origin}")[0]["error"]
        assert error["policy"] < 0.3 * min(error["mean_action"], error["other_points"])
        errors.append(error["policy"] / unit)
    assert max(errors) < 1.3 * min(errors)


@pytest.mark.parametrize(
    ("points", "dim", "actions"),
    [(9, 2, [2]), (2048, 3, [7]), (1, 3, [28]), (5, 3, [1]), (5, 3, [])],
)
def test_any_sizes(run, points, dim, actions):
    rng = np.random.default_rng(0)
    arrays = recording() | {
        "point_cloud": rng.random((24, points, dim)),
        "action": rng.random((24, *actions)),
    }
    result, policy = run(arrays, *TINY)
    assert np.isfinite(result["error"]["policy"])
    assert policy.act(arrays["point_cloud"][0, :3], np.ones(3)).shape == (4, *(actions or [1]))


@pytest.mark.parametrize(("ends", "held_out"), [([1, 3, 8], 1), ([2, 7, 8], 1), ([8], 0)])
def test_short_and_single_episodes(run, ends, held_out):
    result, _ = run(recording(1, 8) | {"episode_ends": ends}, *TINY)
    assert result["episodes"] == held_out and bool(result["error"]) == bool(held_out)


def test_held_out_episodes_and_dropped_columns_are_never_trained_on(run):
    arrays = recording()
    result, first = run(arrays, *TINY, "--state-columns", "0", "2", out="a")
    arrays["action"].reshape(4, 6, 3)[result["held_out"]] += 10
    arrays["state"][:, 1] = np.nan
    second = run(arrays, *TINY, "--state-columns", "0", "2", out="b")[1]
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    points, state = arrays["point_cloud"][0], arrays["state"][0]
    np.testing.assert_array_equal(second.act(points, state, 1), first.act(points, state[::2], 1))


def test_a_resumed_run_equals_an_unbroken_one(run, monkeypatch, tmp_path):
    flags = *TINY, "--steps", "30", "--hand", "0", "--displacement", "0.1"
    whole, real, starts = run(recording(), *flags, out="whole")[1], training.train, []

    def breaking(policy, data, augment, optimiser, done):
        starts.append(done)
        for i, loss in enumerate(real(policy, data, augment, optimiser, done)):
            if i == 17:
                raise KeyboardInterrupt
            yield loss

    monkeypatch.setattr(training, "SAVE_EVERY", -1)
    monkeypatch.setattr(training, "train", breaking)
    with pytest.raises(SystemExit, match="goes on"):
        run(recording(), *flags)
    assert not (tmp_path / "out/policy.pt").exists()
    torch.testing.assert_close(
        run(recording(), *flags)[1].state_dict(), whole.state_dict(), rtol=0, atol=0
    )
    assert starts == [0, 17]


def test_another_run_is_never_overwritten(run, tmp_path):
    run(recording(), *TINY)
    before = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    argv = tmp_path / "demos.npz", "--out", tmp_path / "out", *TINY
    assert "seed 0" in refusal(main, *argv, "--seed", 1)
    run(recording(), *TINY)
    np.savez(tmp_path / "demos.npz", **recording(seed=1))
    assert "data" in refusal(main, *argv)
    assert before == {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--displacement 1", "--hand"),
        ("--hand 1", "--hand"),
        ("--state-columns 3", "between 0 and 2"),
        ("--held-out 1", "share"),
        ("--state-columns 2 1 0", "leave one out"),
    ],
)
def test_refusals(tmp_path, flags, says):
    assert says in refusal(
        main, ROOT / "tests/fixtures/demos-1.npz", "--out", tmp_path / "out", *flags.split()
    )
    assert not (tmp_path / "out").exists()


def test_no_simulator_is_needed(tmp_path):
    block = "import sys; sys.modules.update(mujoco=None, metaworld=None, gymnasium=None, zarr=None)"
    script = f"{block}; from bridgelab.train_demos import main; main()"
    argv = ["tests/fixtures/demos-1.npz", "--out", tmp_path, *TINY]
    printed = subprocess.check_output([sys.executable, "-c", script, *argv], cwd=ROOT)
    assert printed.isascii() and b"held-out" in printed and (tmp_path / "cloud.png").exists()


@pytest.mark.parametrize(
    ("blind", "says"), [(False, "uses its camera"), (True, "ignores its camera")]
)
def test_the_verdict(run, capsys, blind, says):
    arrays = recording(episodes=200, frames=1)
    run(arrays | ({"action": -arrays["state"]} if blind else {}), *LEARN)
    assert says in capsys.readouterr().out


def test_a_state_alone(run):
    arrays = recording(episodes=200, frames=1)
    result, policy = run(
        {
            "state": arrays["state"],
            "action": -arrays["state"],
            "episode_ends": arrays["episode_ends"],
        },
        *LEARN,
    )
    assert result["error"]["policy"] < 0.2 * result["error"]["mean_action"]
    assert abs(policy.act(None, [50, 60, 70]) + [50, 60, 70]).max() < 6


def test_tasks_in_order_are_all_trained_on(run):
    arrays = recording(episodes=21)
    tasks = np.repeat([0] * 10 + [1] * 8 + [2] * 2 + [3], 6)
    arrays["state"] = np.c_[arrays["state"], np.eye(4)[tasks]]
    for share in "0.1", "0.5":
        result, policy = run(arrays, *TINY, "--held-out", share, out=share)
        assert policy.scale_state.inverse.all() and result["held_out"][0] < 11


def test_a_wrong_reading_shows_in_the_error_and_is_stored(run, capsys):
    """Speeds of +-3.1 are declared to be angles, between which the policy cannot tell."""
    arrays = recording(episodes=200, frames=1)
    arrays["action"] = np.where(arrays["state"][:, :1] > 70, np.pi, -np.pi)
    result, _ = run(arrays, *LEARN, "--action-angles", "0")
    assert result["error"]["policy"] > 1 and result["error_as_read"]["policy"] < 0.1
    assert result["reading"][0]["evidence"] == "typed" and "departs" in capsys.readouterr().out


def test_as_recorded_trains_on_the_files_own_numbers(run, monkeypatch):
    arrays, given = recording(episodes=40), []
    arrays["action"][7] = 9999
    monkeypatch.setattr(training, "chunk", lambda *args: given.append(args) or chunk(*args))
    result, policy = run(arrays, *TINY, "--as-recorded", "--held-out", "0")
    np.testing.assert_equal(list(given[0][:4]), list(arrays.values()))
    assert not result["reading"] and policy.scale_action.high[0] == 9999
    assert run(arrays, *TINY, out="read")[1].scale_action.high[0] < 200
