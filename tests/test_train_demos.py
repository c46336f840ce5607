"""Training on a user's file, from the command line."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import ROOT, TINY, recording, refusal

from bridgelab import training
from bridgelab.augment import Augment, occlude
from bridgelab.train_demos import main
from bridgepolicy import Batch, BridgePolicy, Config, chunk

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
    first = run(arrays, *TINY, "--state-columns", "0", "2", out="a")[1]
    arrays["action"][18:] += 1000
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


def test_augmented_frames_still_obey_the_expert():
    """This expert covers a fifth of the way to a point with each action, as recovery assumes."""
    torch.manual_seed(0)
    hand, offset = torch.rand(500, 3), 0.01 * torch.randn(500, 3)
    data = chunk((hand + offset)[:, None], hand, 0.2 * offset / 0.01, np.arange(1, 501), 1)
    policy = BridgePolicy.for_data(data, Config(horizon=1, hand=(0,)))
    augment = Augment(displacement=0.01, jitter=0, bump=0, correction=0.2).prepare(policy, data)
    points, state, actions = augment(Batch(*(x[1:] for x in data)))
    assert (actions - data.actions[1:]).abs().mean() > 0.02
    torch.testing.assert_close(actions, 0.2 * (points - state[:, None]) / 0.01, atol=1e-4, rtol=0)


def test_a_bend_moves_a_far_goal_with_its_action_and_spares_what_is_held():
    torch.manual_seed(0)
    hand = torch.rand(500, 3)
    held, goal = hand + torch.tensor([1e-3, 0, -0.04]), hand + torch.tensor([0, 9.0, 1])
    data = chunk(torch.stack([held, goal], 1), hand, (goal - hand) / 9, np.arange(1, 501), 1)
    policy = BridgePolicy.for_data(data, Config(horizon=1, hand=(0,)))
    only = Augment(0.01, occlusion=0, jitter=0, bump=0, shift=0, warp=0, bend=0.7, recovery=0)
    points, _, actions = only.prepare(policy, data)(data)
    assert (actions[:, 0, 0] < -0.3).any() and (actions[:, 0, 0] > 0.3).any()  # to either side
    torch.testing.assert_close(actions[:, 0], (points[:, 1] - hand) / 9, atol=0.01, rtol=0)
    torch.testing.assert_close(points[:, 0], held, atol=1e-4, rtol=0)
    torch.testing.assert_close(points[..., 2], data.points[..., 2])
    unseen = data._replace(points=data.points[:, :1])  # with no goal in view, nothing may change
    torch.testing.assert_close(only.prepare(policy, data)(unseen).actions, data.actions)


def test_only_a_scene_that_shows_something_far_leaps():
    torch.manual_seed(0)
    hand = torch.rand(500, 3)
    points = hand[:, None] + torch.tensor([[0, 0, -0.04], [0, 0.3, 0]])  # what is held, and a goal
    data = chunk(points, hand, torch.rand(500, 3), np.arange(1, 501), 1)
    policy = BridgePolicy.for_data(data, Config(horizon=1, hand=(0,)))
    only = Augment(0.01, occlusion=0, jitter=0, bump=0, shift=0, warp=0, recovery=0, leap=6)
    augment = only.prepare(policy, data)
    leapt = augment(data)
    assert 0.3 < (leapt.state != hand).any(1).float().mean() < 0.5
    torch.testing.assert_close(leapt.points - leapt.state[:, None], points - hand[:, None])
    assert torch.equal(augment(data._replace(points=points[:, :1])).state, hand)


def test_an_action_at_its_limit_stays_there_when_the_hand_slips():
    """This expert is far from its goal along x, and would go at full speed from anywhere near."""
    torch.manual_seed(0)
    hand = torch.rand(500, 3)
    actions = torch.tensor([1, 0.2, 0]).expand(500, 3)
    data = chunk(hand[:, None] + 0.5, hand, actions, np.arange(1, 501), 1)
    speeds = []
    for overshoot in 0, 1:
        policy = BridgePolicy.for_data(data, Config(horizon=1, hand=(0,)))
        _, state, moves = Augment(0.01, overshoot=overshoot).prepare(policy, data)(data)
        speeds.append(policy.target(state, moves)[:, 0].mean(0))
    assert speeds[0][0] < 0.98 and speeds[1][0] > 0.999
    assert abs(speeds[1][1] - 0.2) < 0.03


def test_occlusion_hides_one_stretch_of_a_line_and_invents_no_point():
    torch.manual_seed(0)
    line = torch.arange(50.0)[:, None] * torch.tensor([0.6, 0, 0.8])  # points 1 apart
    seen = occlude(line.expand(2000, -1, -1), share=0.25, radius=10)
    hidden = (seen != line).any(2)
    assert abs(hidden.any(1).float().mean() - 0.25) < 0.03
    assert hidden.sum(1).max() == 19 and hidden.any(0).all()
    assert hidden.int().diff().abs().sum(1).max() == 2  # one unbroken stretch
    assert (seen[:, :, None] == line).all(3).any(2).all()


def test_augmented_targets_move_with_the_scene_and_not_with_a_slip():
    torch.manual_seed(0)
    hand = torch.randn(501, 3).cumsum(0) / 100
    data = chunk(hand[1:, None], hand[:-1], hand[1:], [500], 1)  # the target is the one point
    policy = BridgePolicy.for_data(data, Config(horizon=1, hand=(0,)))
    points, state, actions = Augment(jitter=0, bump=0).prepare(policy, data)(data)
    assert (actions - state[:, None] - (data.actions - data.state[:, None])).abs().mean() > 5e-4
    torch.testing.assert_close(actions, points)
    with pytest.raises(ValueError, match="absolute targets.*leave out --displacement"):
        Augment(displacement=1).prepare(policy, data)
    with pytest.raises(ValueError, match="augmentation needs --hand"):
        Augment(jitter=1).prepare(BridgePolicy.for_data(data, Config(horizon=1)), data)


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
