"""Push-T: the adapter against gym-pusht's own geometry and physics, and its command."""

import numpy as np
import pytest
from conftest import TINY, run_command
from PIL import Image
from scipy.spatial.distance import cdist

from bridgelab.demos import Demos
from bridgelab.train_pusht import main

pytest.importorskip("gym_pusht")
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
    env = pusht.PushT(as_cloud=True)
    env.reset(3)
    theirs = env.env.get_keypoints(env.env.block.shapes)
    assert cdist(theirs, env.observe()[0]).min(1).max() < 1e-6


def test_a_mirrored_episode_is_one_that_the_physics_allows_and_scores_alike():
    env = pusht.PushT(as_cloud=True)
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


def test_training_sees_what_acting_sees(monkeypatch):
    monkeypatch.setattr(pusht, "FORGET", 0)
    env = pusht.PushT(as_cloud=True)
    env.reset(4)
    states, actions = push(env, 5)
    recorded = pusht.demonstrations(Demos(None, states, actions, np.array([5])), False, False)
    env = pusht.PushT(as_cloud=False)
    env.reset(4)
    for state, action in zip(recorded.state, actions):
        np.testing.assert_allclose(env.observe()[1], state)
        env.step(action)


@pytest.mark.parametrize("perception", ["ours", "cloud"])
def test_the_command(tmp_path, perception):
    env = pusht.PushT(as_cloud=True)
    episodes = [env.reset(start) or push(env) for start in range(8)]
    state, action = map(np.concatenate, zip(*episodes))
    np.savez(tmp_path / "demos.npz", state=state, action=action, episode_ends=25 * np.arange(1, 9))
    flags = "--episodes", 2, "--perception", perception, "--also-steps", 1, *TINY
    result = run_command(main, tmp_path / "out", tmp_path / "demos.npz", *flags)
    assert 0 <= result["score"] < 1 and "score" in result["by_steps"]["1"]
    assert Image.open(tmp_path / "out/rollout.gif").n_frames > 1
