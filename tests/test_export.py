"""The ONNX file against `act`, and the faster arithmetic against the core's."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from conftest import ROOT

from bridgelab.export import main
from bridgelab.speed import hasten
from bridgepolicy import BridgePolicy, Config, chunk, train


def policy_and_data(camera=True, **changes):
    """Absolute targets, one of them an angle that wraps."""
    torch.manual_seed(0)
    path = torch.cat([torch.randn(301, 3).cumsum(0), torch.randn(301, 1) % 200 / 200], 1) / 100
    path[:, 3] = torch.randn(301) / 100 % (2 * torch.pi) - torch.pi
    points = path[:-1, None, :3] + torch.randn(300, 20, 3) / 30 if camera else None
    config = Config(steps=20, hand=(0,) * camera, **changes)
    data = chunk(points, path[:-1], path[1:], [300], config.horizon)
    policy = BridgePolicy.for_data(data, config)
    list(train(policy, data))
    return policy, data


def exported(policy, folder, *flags):
    runtime = pytest.importorskip("onnxruntime")
    policy.save(folder / "policy.pt")
    main([str(folder / "policy.pt"), *flags])
    assert sorted(file.name for file in folder.iterdir()) == ["policy.onnx", "policy.pt"]
    session = runtime.InferenceSession(folder / "policy.onnx")
    return lambda **inputs: session.run(None, inputs)[0]


def test_one_step_is_act_for_any_number_of_points_and_with_holes(tmp_path):
    policy, data = policy_and_data(sampling_steps=1)
    graph, cloud, state = exported(policy, tmp_path), data.points[9].numpy(), data.state[9].numpy()
    holes = np.vstack([cloud, [[np.nan, 0, 0], [0, 0, 0], [50, 0, 0]]], dtype="f4")
    for points in cloud, cloud[:1], np.tile(cloud, (100, 1)), holes:
        np.testing.assert_allclose(
            graph(points=points, state=state), policy.act(points, state), atol=1e-5
        )


def test_more_steps_draw_noise_as_act_does_and_a_state_alone_works(tmp_path):
    policy, data = policy_and_data(camera=False, horizon=3)
    graph, state = exported(policy, tmp_path, "--sampling-steps", "3"), data.state[9].numpy()
    theirs = np.array([graph(state=state) for _ in range(2000)])[..., :3]
    ours = policy.act(None, [state] * 2000, 3)[..., :3]
    assert abs(theirs.mean(0) - ours.mean(0)).max() < 0.2 * ours.std(0).max()
    np.testing.assert_allclose(theirs.std(0), ours.std(0), rtol=0.15)


def test_a_format_1_policy_exports(tmp_path):
    folder = ROOT / "tests/fixtures/format-1"
    then = np.load(folder / "expected.npz")
    graph = exported(BridgePolicy.load(folder / "hand.pt"), tmp_path, "--sampling-steps", "1")
    actions = [graph(points=p, state=s) for p, s in zip(then["points"], then["state"])]
    np.testing.assert_allclose(actions, then["hand"][0], atol=1e-4)


@pytest.mark.parametrize("changes", [{}, {"horizon": 1}, {"horizon": 5, "weighting": "elbo"}])
def test_hastening_changes_no_number(changes):
    plain, data = policy_and_data(**changes)
    hasten(fast := deepcopy(plain))
    results = []
    for policy in plain, fast:
        torch.manual_seed(0)
        policy.zero_grad()
        x_0 = policy.target(data.state, data.actions)
        (loss := policy.loss(policy.observe(data.points, data.state), x_0)).backward()
        actions = policy.act(data.points[0], data.state[0], seed=0)
        results.append([loss, actions, *(p.grad for p in policy.parameters())])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
