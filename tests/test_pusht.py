"""Push-T: the adapter against gym-pusht's own geometry and physics, and its command."""

import numpy as np
import pytest
from conftest import TINY, refusal, run_command
from PIL import Image
from scipy.spatial.distance import cdist

from bridgelab.baselines import load_policy
from bridgelab.demos import Demos
from bridgelab.evaluation import pilot
from bridgelab.job.command import parse
from bridgelab.rollout import rollouts
from bridgelab.train_pusht import Settings, main

pytest.importorskip("gym_pusht")
from shapely import Polygon  # noqa: E402

from bridgelab.sim import pusht  # noqa: E402


def push(env, steps=25):
    """Head for the block's middle. Returns the simulator's states and the actions."""
    states, actions = [], []
    for _ in range(steps):
        states.append(env.now)
        actions.append(env.now[:2] + (env.observe()[0].mean(0) - env.now[:2]).clip(-20, 20))
        env.step(actions[-1])
    return np.array(states), np.array(actions)


def test_the_corners_are_the_simulators():
    env = pusht.PushT("cloud")
    env.reset(3)
    theirs = env.env.get_keypoints(env.env.block.shapes)
    assert cdist(theirs, env.observe()[0]).min(1).max() < 1e-6


def test_a_mirrored_episode_is_one_that_the_physics_allows_and_scores_alike():
    env = pusht.PushT("cloud")
    for start in range(99):  # until a push ends on part of the goal
        env.reset(start)
        states, actions = push(env)
        if (score := env.step(actions[-1])) > 0.05 and np.ptp(states[:, 2]) > 20:
            break
    assert abs(states[-1, 2:4] - states[0, 2:4]).max() > 20 and score > 0.05
    images, actions = pusht.mirrored(states, actions)
    env.reset(4)
    env.env.block.angle = images[0, 4]  # first, since it turns about the centre of mass
    env.env.block.position, env.env.agent.position = list(images[0, 2:4]), list(images[0, :2])
    for action in actions[:-1]:
        env.step(action)
    assert abs(pusht.keypoints(env.now[2:]) - pusht.keypoints(images[-1, 2:])).max() < 3
    env.step(actions[-1])
    assert env.step(actions[-1]) == pytest.approx(score, abs=0.03)


@pytest.mark.parametrize("perception", ["ours", "image"])
def test_training_sees_what_acting_sees(monkeypatch, perception):
    monkeypatch.setattr(pusht, "FORGET", 0)
    env = pusht.PushT("cloud")
    env.reset(4)
    states, actions = push(env, 5)
    recorded = pusht.demonstrations(Demos(None, states, actions, np.array([5])), perception, False)
    env = pusht.PushT(perception)
    env.reset(4)
    for image, state, action in zip(*recorded[:3]):
        np.testing.assert_allclose(env.observe()[1], state)
        if perception == "image":
            assert state.shape == (4,) and abs(env.observe()[0] - image.astype(int)).mean() < 0.1
        env.step(action)


class Covering(pusht.PushT):
    """Works out for itself the largest share of the goal that the block covers."""

    most = 0

    def step(self, action):
        score = super().step(action)
        block, goal = (Polygon(pusht.keypoints(x)) for x in (self.now[2:], self.env.goal_pose))
        self.most = max(self.most, block.intersection(goal).area / goal.area)
        return score


def test_the_image_is_gym_pushts_own_observation():
    env, theirs = pusht.PushT("image"), pusht.PushTEnv(obs_type="pixels")
    start = {"reset_to_state": [100, 300, 220, 140, 0.7]}
    env.reset(0)
    env.env.reset(options=start)
    expected, _ = theirs.reset(options=start)
    np.testing.assert_array_equal(env.observe()[0], expected)


def test_a_short_horizon_shortens_what_is_executed():
    assert parse(Settings, ["pusht.zip", "--horizon", "3"]).trial.execute == 3
    assert "--execute" in refusal(main, "pusht.zip", "--horizon", 3, "--execute", 4)


@pytest.mark.parametrize("perception", ["ours", "cloud", "image"])
def test_the_command(tmp_path, perception):
    env = pusht.PushT("cloud")
    episodes = [env.reset(start) or push(env) for start in range(8)]
    state, action = map(np.concatenate, zip(*episodes))
    np.savez(tmp_path / "demos.npz", state=state, action=action, episode_ends=25 * np.arange(1, 9))
    flags = "--seed", 2, "--episodes", 2, "--perception", perception, "--also-steps", 1, *TINY
    result = run_command(main, tmp_path / "out", tmp_path / "demos.npz", *flags)
    policy = load_policy(tmp_path / "out/policy.pt")
    for tally, calls in (result, 3), (result["by_steps"]["1"], 1):
        envs = [Covering(perception) for _ in range(2)]
        list(rollouts(envs, result["starts"], pilot(policy, 4, calls, 2)))
        expected = sorted(min(env.most / 0.95, 1) for env in envs)
        assert sorted(tally["outcomes"]) == pytest.approx(expected, abs=1e-4) and expected[1] > 0.01
        assert tally["score"] == pytest.approx(np.mean(expected), abs=1e-4)
    assert Image.open(tmp_path / "out/rollout.gif").n_frames > 1
