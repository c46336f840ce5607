"""Augmented frames are ones that the expert could have recorded."""

import numpy as np
import pytest
import torch

from bridgelab.training.augment import Augment, occlude
from bridgepolicy import Batch, BridgePolicy, Columns, Config, chunk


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
    with pytest.raises(ValueError, match="--jitter needs --hand"):
        Augment(jitter=1).prepare(BridgePolicy.for_data(data, Config(horizon=1)), data)


def test_a_slip_moves_only_the_state_that_targets_follow():
    torch.manual_seed(0)
    path = torch.arange(1001.0)[:, None]
    data = chunk(None, torch.cat([path[:-1], torch.rand(1000, 1)], 1), path[1:], [1000], 4)
    policy = BridgePolicy.for_data(data, Config(), columns=Columns(targets={0: 0}))
    slipped = Augment(slip=3).prepare(policy, data)(data)
    assert (slipped.state - data.state)[::2].std(0).tolist() == pytest.approx([3, 0], rel=0.1)
    assert torch.equal(slipped.actions, data.actions)
    with pytest.raises(ValueError, match="needs absolute targets"):
        Augment(slip=3).prepare(BridgePolicy.for_data(data, Config()), data)
