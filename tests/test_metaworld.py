"""What the adapter assumes of metaworld, and the command on top of it."""

from functools import partial

import numpy as np
import pytest
import torch
from conftest import ROOT, TINY, refusal, run_command
from PIL import Image
from scipy.spatial.distance import cdist

from bridgelab import demos, rollout, train_demos
from bridgelab.benchmark import published
from bridgelab.job.command import parse
from bridgelab.sim.metaworld import TASKS, MetaWorld, task_name
from bridgelab.sim.perception import Blind, Cropped, Lab, Masked, as_measured
from bridgepolicy import BridgePolicy
from train_metaworld import Settings, main


def seen_by(kind, name, count=128):
    task = MetaWorld(name)
    return kind(task, kind.calibrate(task, count))


def play(task, start, steps=15):
    task.reset(start)
    depth = task.camera.scene()
    for _ in range(steps):
        task.step(task.expert())
    return np.r_[depth.ravel(), task.privileged, task.state()]


@pytest.mark.parametrize("name", TASKS)
def test_an_episode_depends_only_on_task_and_start(name):
    task = MetaWorld(name)
    first, other = play(task, 1), play(task, 2, steps=60)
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
    env = seen_by(Masked, name)
    env.reset(5)
    task = env.task
    points, marker = env.look(), task.env.data.site("goal").xpos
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
    env = seen_by(Blind, "push-back")
    task = env.task
    wins = [episode.best == 1 for episode in rollout.rollouts([env], range(12), rollout.expert)]
    assert 0 < sum(wins) < 12
    recorded = rollout.collect(env, sum(wins), 0)
    assert np.diff(recorded.episode_ends, prepend=0).max() < task.limit < task.env.max_path_length


@pytest.mark.parametrize("name", ["push", "hand-insert"])  # the second has a table with a hole
def test_clouds_hold_neither_table_nor_wall_nor_robot(name):
    env = seen_by(Masked, name)
    task, recorded = env.task, rollout.collect(env, 3, 0)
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
        ("reach --execute 9", "--horizon"),
        ("reach --lam 30", "30/255"),
        ("reach --gamma -1", "gamma"),
        ("reach --demos 0", "--demos"),
        ("reach --seed -1", "seed"),
        ("reach --rig lab --perception dp3", "--perception"),
        ("reach --weighting elbo --sampling-steps 1", "3 sampling steps"),
        ("reach --method diffusion --lam 0.2", "no use for --lam"),
        ("reach --method flow --weighting elbo", "no use for --weighting"),
        ("reach --method regression --also-steps 3", "no use for --also-steps"),
        ("reach --perception dp3 --queries 4", "no use for --queries"),
        ("reach --occlusion 25", "share"),
        ("reach --slipping 1.5", "share"),
        ("reach --stesp 3", "--stesp"),
        ("reach --load nowhere.pt", "nowhere.pt"),
        ("reach --device " + ("mps" if torch.cuda.is_available() else "cuda"), "no device"),
    ],
)
def test_refusals(tmp_path, argv, says, capsys):
    assert says in refusal(main, *argv.split(), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists() and not capsys.readouterr().err


def test_dp3s_cloud_has_the_robot_and_no_table_and_is_sampled_evenly():
    env = seen_by(Cropped, "push", 512)
    env.reset(0)
    points, state = env.observe()
    low, high = env.task.box
    assert points.shape == (512, 3) and (points > low - 1e-5).all() and (points < high + 1e-5).all()
    assert cdist([state[:3], env.task.env.obj_init_pos], points).min(1).max() < 0.05
    assert (points[:, 2] > 0.2).mean() > 0.3  # the arm
    gaps = np.sort(cdist(points, points))[:, 1]
    assert gaps.min() > 0.5 * np.median(gaps)


def test_the_lab_camera_has_the_stated_noise():
    depth = np.where(np.arange(200) < 100, 1.0, 1.5) + np.zeros((2000, 1))
    measured = as_measured(depth, np.random.default_rng(0))
    flat, edge = measured[:, :90], measured[:, 99:101]
    assert measured.dtype == np.uint16 and flat[flat > 0].std() == pytest.approx(2, abs=0.1)
    assert (flat == 0).mean() == pytest.approx(0.02, abs=0.004)
    assert (edge == 0).mean() == pytest.approx(0.1 + 0.02, abs=0.02)
    assert (abs(edge - 1250.0) < 240).mean() == pytest.approx(0.15, abs=0.02)


def test_the_lab_rig_has_targets_the_arm_and_a_bump_after_the_demonstrations():
    env = seen_by(Lab, "push")
    recorded, camera = rollout.collect(env, 1, 0), env.task.camera
    assert (camera.origin == camera.pose[:3, 3]).all()
    assert abs(recorded.action[:, :3] - recorded.state[:, :3]).max() < 0.1
    assert (recorded.point_cloud[0, :, 2] > 0.15).mean() > 0.3
    env.reset(rollout.start_of("test", 0, 0))
    assert np.linalg.norm(camera.origin - camera.pose[:3, 3]) == pytest.approx(0.007)
    assert env.sensor.noisy and (env.sensor.pose == camera.pose).all()
    env.step(target := env.expert())
    np.testing.assert_allclose(env.task.env.data.mocap_pos[0], target[:3], atol=1e-6)


def test_what_is_typed_overrules_a_preset():
    implied = parse(Settings, ["reach", "--perception", "dp3"]).settings()
    assert (implied["cloud"], implied["hand"], implied["displacement"]) == (512, [], 0)
    typed = parse(Settings, "reach --perception dp3 --cloud 1024 --points 64".split()).settings()
    assert (typed["cloud"], typed["points"]) == (1024, 64)
    assert parse(Settings, "reach --rig lab".split()).view.demos == 50
    assert parse(Settings, "reach --rig lab --demos 10".split()).view.demos == 10
    assert parse(Settings, "reach --displacement 0".split()).augment.bend == 0
    assert parse(Settings, "reach --horizon 1".split()).trial.execute == 1
    assert parse(Settings, "reach --weighting elbo".split()).config.alpha == 0.05
    assert parse(Settings, "reach --weighting elbo --alpha 0".split()).config.alpha == 0


def test_the_lab_rig_trains_as_a_users_file_does():
    lab = parse(Settings, "reach --rig lab".split())
    own = train_demos.Settings(file=None).changed(hand=(0, 3, 6))
    assert (lab.config, lab.augment, lab.optimiser) == (own.config, own.augment, own.optimiser)


run = partial(run_command, main)


def test_a_loaded_policy_keeps_its_settings(tmp_path):
    flags = "--horizon 8 --execute 8 --sampling-steps 2 --seed 7 --method diffusion --episodes 1"
    first = run(tmp_path / "a", "reach", "--demos", 1, "--no-pictures", *flags.split(), *TINY)
    load = "reach", "--no-pictures", "--load", tmp_path / "a/policy.pt"
    again = run(tmp_path / "b", *load)["settings"]
    assert again == first["settings"] | {"load": again["load"]}
    assert run(tmp_path / "c", *load, "--execute", 7)["settings"]["execute"] == 7
    assert "trained with horizon 8, not 16" in refusal(main, *load, "--horizon", 16)


def test_a_loaded_noise_predictor_refuses_too_few_steps():
    load = "reach", "--load", ROOT / "tests/fixtures/format-2/noise.pt"
    assert "at least 3 sampling steps" in refusal(main, *load, "--sampling-steps", 2)


def test_colour_alone_trains_and_films(tmp_path):
    flags = "--perception image --method diffusion --demos 1 --episodes 1 --execute 8".split()
    assert run(tmp_path, "reach", *flags, *TINY)["encoder"] == "Patches"
    assert demos.read(tmp_path / "demos.npz")[0].point_cloud.shape[1:] == (128, 128, 3)
    assert Image.open(tmp_path / "rollout.gif").n_frames > 1


def test_a_policy_trained_from_a_file_is_evaluated_in_the_simulator(tmp_path):
    demos.write(tmp_path / "demos.npz", rollout.collect(seen_by(Masked, "reach"), 10, 0))
    flags = "--hand 0 --displacement 0.01 --steps 500 --held-out 0".split()
    run_command(train_demos.main, tmp_path / "a", tmp_path / "demos.npz", *flags)
    load = "--load", tmp_path / "a/policy.pt", "--no-pictures", "--episodes", 10, "--split", "tune"
    assert run(tmp_path / "b", "reach", *load)["successes"] >= 6  # blind: about 1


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
    assert "trained with task reach" in refusal(main, "push", "--load", out / "policy.pt")
    assert "steps 800" in refusal(main, "reach", "--out", out, *flags)


def test_the_same_seed_gives_the_same_policy(tmp_path):
    """soccer's gripper action is constant, and a horizon of 1 cannot be halved."""
    flags = "--horizon", 1, "--no-pictures", *TINY
    for name in "ab":
        run(tmp_path / name, "soccer", "--demos", 2, "--episodes", 1, *flags)
    first, second = (BridgePolicy.load(tmp_path / name / "policy.pt") for name in "ab")
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert (first.act(*seen_by(Masked, "soccer").observe())[:, 3] == 1).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_training_on_a_gpu(tmp_path):
    result = run(tmp_path, "pick-place", "--episodes", 10, "--split", "tune", "--device", "cuda")
    assert result["successes"] >= 8
    actions = BridgePolicy.load(tmp_path / "policy.pt").act(
        *seen_by(Masked, "pick-place").observe()
    )
    assert actions.shape == (8, 4)
