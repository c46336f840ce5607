"""What the adapter assumes of metaworld, and the command on top of it."""

import json

import numpy as np
import pytest
import torch
from conftest import TINY, refusal
from PIL import Image
from scipy.spatial.distance import cdist

from bridgelab import demos, published, rollout
from bridgelab.metaworld_task import TASKS, MetaWorld, task_name
from bridgepolicy import BridgePolicy
from train_metaworld import main


def play(task, start, steps=15):
    task.reset(start)
    depth = task.camera.scene()
    for _ in range(steps):
        task.step(task.expert())
    return np.r_[depth.ravel(), task.privileged, task.state()]


@pytest.mark.parametrize("name", TASKS)
def test_an_episode_depends_only_on_task_and_start(name):
    task = MetaWorld(name)
    first, other = play(task, 1), play(task, 2, steps=80)
    np.testing.assert_array_equal(play(task, 1), first)
    assert (first[: 128**2] != other[: 128**2]).any()


def test_there_are_more_than_50_starts():
    task, goals = MetaWorld("reach"), set()
    for start in range(60):
        task.reset(start)
        goals.add(tuple(task.privileged[-3:]))
    assert len(goals) == 60 and set(TASKS) == set(published.TIER)


@pytest.mark.parametrize("name", ["reach", "pick-place", "shelf-place", "pick-out-of-hole"])
def test_the_goal_marker_is_in_the_first_cloud_where_the_goal_is(name):
    task = MetaWorld(name)
    _, sensor = rollout.collect(task, 3, 0, 128, "ours")
    task.reset(5)
    points, marker = rollout.look(task, sensor, "ours"), task.env.data.site("goal").xpos
    assert cdist([marker], points).min() < 0.025
    if name != "pick-out-of-hole":  # metaworld draws that one elsewhere, and we leave it there
        np.testing.assert_allclose(marker, task.env._target_pos, atol=1e-6)


def test_experts_see_the_goal_are_clipped_and_change_nothing():
    largest = 0
    for name in "door-open", "door-close", "shelf-place":
        task = MetaWorld(name)
        task.reset(0)
        seen, state = task.privileged.copy(), task.state()
        kept, largest = state.copy(), max(largest, abs(task.script.get_action(seen.copy())).max())
        assert abs(task.expert()).max() <= 1
        np.testing.assert_array_equal(task.privileged, seen)
        task.step(np.ones(4))
        np.testing.assert_array_equal(state, kept)  # no live view
        np.testing.assert_allclose(task.privileged[-3:], task.env._target_pos, atol=0.05)
    assert largest > 1


def test_failed_attempts_are_not_demonstrations_and_no_episode_reaches_step_501():
    task = MetaWorld("push-back")
    wins = [any(rollout.rollout(task, start, lambda: task.expert()[None])) for start in range(12)]
    assert 0 < sum(wins) < 12
    recorded, _ = rollout.collect(task, sum(wins), 0, 1, "blind")
    assert np.diff(recorded.episode_ends, prepend=0).max() < task.limit < task.env.max_path_length


@pytest.mark.parametrize("name", ["push", "hand-insert"])  # the second has a table with a hole
def test_clouds_hold_neither_table_nor_wall_nor_robot(name):
    task = MetaWorld(name)
    recorded, _ = rollout.collect(task, 3, 0, 128, "ours")
    first = recorded.point_cloud[0]
    assert abs(recorded.point_cloud[..., 0]).max() < 0.3 and first[:, 2].max() < 0.1
    assert cdist(first, task.env.obj_init_pos[None]).max() < 0.5


def test_the_camera_hangs_upside_down_but_the_geometry_does_not():
    task = MetaWorld("reach")
    assert task.upside_down and task.camera.pose[2, 1] > 0  # down the image is up in the world


@pytest.mark.parametrize("typed", ["pick-place", "pick-place-v2", "Pick_Place-v3"])
def test_task_names(typed):
    assert task_name(typed) == "pick-place"


@pytest.mark.parametrize(
    ("argv", "says"),
    [
        ("pick-plase", "pick-place"),
        ("reach --execute 5", "--horizon"),
        ("reach --lam 30", "30/255"),
        ("reach --gamma -1", "gamma"),
        ("reach --demos 0", "--demos"),
        ("reach --seed -1", "seed"),
        ("reach --method magic", "magic"),
        ("reach --stesp 3", "--stesp"),
        ("reach --load nowhere.pt", "nowhere.pt"),
        ("reach --device " + ("mps" if torch.cuda.is_available() else "cuda"), "no device"),
    ],
)
def test_refusals(tmp_path, argv, says):
    assert says in refusal(main, *argv.split(), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def run(folder, *argv):
    main([*map(str, argv), "--out", str(folder)])
    return json.loads((folder / "result.json").read_text())


def test_a_short_run_learns_and_can_be_evaluated_again(tmp_path, capsys):
    out, flags = tmp_path / "run", ("--episodes", 10, "--split", "tune")
    result = run(out, "reach", "--steps", 800, *flags)
    assert result["successes"] >= 8 and result["expert_successes"] == 10  # blind: about 1
    printed = capsys.readouterr()
    assert (printed.out + printed.err).isascii() and "95% interval" in printed.out
    assert len(demos.read(out / "demos.npz")[0].episode_ends) == 10
    assert Image.open(out / "rollout.gif").n_frames > 5 and Image.open(out / "loss.png").width > 400
    again = run(tmp_path / "again", "reach", "--load", out / "policy.pt", *flags)
    assert again["successes"] == result["successes"] and again["settings"]["steps"] == 800
    assert (
        run(tmp_path / "fast", "reach", "--load", out / "policy.pt", "--sampling-steps", 1, *flags)[
            "successes"
        ]
        >= 8
    )
    assert "trained on reach" in refusal(main, "push", "--load", out / "policy.pt")
    assert "steps 800" in refusal(main, "reach", "--out", out, *flags)


def test_the_same_seed_gives_the_same_policy(tmp_path):
    """soccer's gripper action is constant, and a horizon of 1 cannot be halved."""
    for name in "ab":
        run(tmp_path / name, "soccer", "--demos", 2, "--episodes", 1, "--horizon", 1, *TINY)
    first, second = (BridgePolicy.load(tmp_path / name / "policy.pt") for name in "ab")
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert (first.act(np.ones((4, 3)), np.ones(9))[:, 3] == 1).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_training_on_a_gpu(tmp_path):
    result = run(tmp_path, "pick-place", "--episodes", 10, "--split", "tune", "--device", "cuda")
    assert result["successes"] >= 8
    actions = BridgePolicy.load(tmp_path / "policy.pt").act(np.ones((4, 3)), np.ones(9))
    assert actions.shape == (4, 4)
