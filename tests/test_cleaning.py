"""Everyday troubles of a recording: each is mended and named, and a clean one is left alone."""

import numpy as np
import pytest

from bridgelab.cleaning import clean
from bridgelab.demos import Demos


def reaches(wait=0, pause=0, noise=0.0, arriving=False):
    """A hand goes to a block in 30 steps and stays for 20. Its action is its next place."""
    rng, episodes = np.random.default_rng(0), []
    for _ in range(20):
        block, start = rng.uniform(0.3, 0.6, 3), np.array([0.1, 0, 0.9])
        pace = np.r_[np.zeros(wait + 1), np.ones(15), np.zeros(pause), np.ones(15), np.zeros(20)]
        path = start + pace.cumsum()[:, None] / 30 * (block - start)
        belt = np.minimum(np.arange(len(path) - 1) - wait, 0)[:, None, None] * [0.02, 0, 0]
        cloud = block + arriving * belt + np.linspace(-0.02, 0.02, 8)[:, None]
        episodes.append((cloud, path[:-1], path[1:]))
    clouds, state, action = (np.concatenate(part, dtype="f4") for part in zip(*episodes))
    state += rng.normal(0, noise, state.shape)
    return Demos(clouds, state, action, len(episodes[0][1]) * np.arange(1, 21))


def test_a_clean_recording_is_left_alone():
    cleaned, remarks = clean(reaches(noise=1e-3), hand=(0,))
    np.testing.assert_equal(cleaned, reaches(noise=1e-3))
    assert not remarks


@pytest.mark.parametrize("noise", [0, 5e-4])
@pytest.mark.parametrize(("wait", "pause"), [(6, 0), (80, 0), (0, 40)])
def test_waits_are_cut_and_the_rest_at_the_end_is_not(wait, pause, noise):
    cleaned, remarks = clean(reaches(wait, pause, noise))
    np.testing.assert_allclose(cleaned.action, reaches().action)
    assert "waited" in remarks[0] and (cleaned.episode_ends == reaches().episode_ends).all()


def test_waiting_for_something_that_moves_is_kept():
    assert not clean(reaches(wait=20, arriving=True))[1]


@pytest.mark.parametrize("name", ["state", "action", "point_cloud"])
@pytest.mark.parametrize("wild", [6.28, -999])
def test_a_wild_value_is_named_and_mended(name, wild):
    recorded = reaches()
    getattr(recorded, name)[110].flat[1] = wild
    cleaned, (remark,) = clean(recorded)
    assert remark.startswith(name) and remark.endswith("frame 110")
    np.testing.assert_allclose(cleaned[1:3], reaches()[1:3], atol=0.025)


@pytest.mark.parametrize(
    "jitter", [0.0014 * (np.arange(1000) // 170 % 2), np.cos(np.arange(1000) * 2) / 200]
)
def test_a_parked_joint_is_ignored_and_a_narrow_gripper_is_not(jitter):
    recorded, gripper = reaches(), 0.01 * (np.arange(1000) % 50 > 30)
    cleaned, (remark,) = clean(
        recorded._replace(state=np.c_[recorded.state, 0.6 + jitter, gripper])
    )
    assert "column 3 only jitters" in remark
    assert np.ptp(cleaned.state[:, 3]) == 0 and (cleaned.state[:, 4] == gripper).all()


@pytest.mark.parametrize(
    ("cloud", "hand", "says"),
    [((1000, 0), 1, "units"), ((1, 0), 1000, "units"), ((1, 1.5), 1, "frame")],
)
def test_a_hand_in_other_units_or_another_frame_is_refused(cloud, hand, says):
    points, state, action, ends = reaches()
    with pytest.raises(ValueError, match=f"same {says}"):
        clean(Demos(points * cloud[0] + cloud[1], state * hand, action, ends), hand=(0,))
