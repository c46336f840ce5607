"""The ONNX file against `act`, and the faster arithmetic against the core's."""

import numpy as np
import pytest
import torch
from conftest import ROOT

from bridgelab.baselines import load_policy
from bridgelab.export import main
from bridgelab.training import quick
from bridgepolicy import Bridge, BridgePolicy, Columns, Config, chunk, train


def policy_and_data(camera=True, **changes):
    """Absolute targets, one of them an angle that wraps."""
    torch.manual_seed(0)
    path = torch.cat([torch.randn(301, 3).cumsum(0), torch.randn(301, 1) % 200 / 200], 1) / 100
    path[:, 3] = torch.randn(301) / 100 % (2 * torch.pi) - torch.pi
    points = path[:-1, None, :3] + torch.randn(300, 20, 3) / 30 if camera else None
    config = Config(steps=20, hand=(0,) * camera, **changes)
    data = chunk(points, path[:-1], path[1:], [300], config.horizon)
    columns = Columns({3: 2 * torch.pi}, {3: 2 * torch.pi}, {i: i for i in range(4)})
    policy = BridgePolicy.for_data(data, config, columns=columns)
    list(train(policy, data))
    return policy, data


def exported(policy, folder, *flags):
    runtime = pytest.importorskip("onnxruntime")
    policy.save(folder / "policy.pt")
    main([str(folder / "policy.pt"), *flags])
    assert sorted(file.name for file in folder.iterdir()) == ["policy.onnx", "policy.pt"]
    content = (folder / "policy.onnx").read_bytes()
    assert b".py" not in content and str(ROOT).encode() not in content
    session = runtime.InferenceSession(folder / "policy.onnx")
    return lambda **inputs: session.run(None, inputs)[0]


def test_one_step_is_act_for_any_cloud_and_nan_where_act_refuses(tmp_path):
    policy, data = policy_and_data(sampling_steps=1)
    graph, cloud, state = exported(policy, tmp_path), data.points[9].numpy(), data.state[9].numpy()
    holes = np.vstack([cloud, [[np.nan, 0, 0], [0, 0, 0], [50, 0, 0]]], dtype="f4")
    for points in cloud, cloud[:1], np.tile(cloud, (100, 1)), holes:
        np.testing.assert_allclose(
            graph(points=points, state=state), policy.act(points, state), atol=1e-5
        )
    tiny = cloud.mean(0) + (cloud - cloud.mean(0)) / 1000
    mostly_far = np.vstack([cloud[:5], cloud + 50])
    bad = [
        (x, state) for x in (np.nan * cloud, 0 * cloud, cloud[:0], 1000 * cloud, tiny, mostly_far)
    ]
    for points, wrong in [
        *bad,
        (cloud, state + np.float32([0, np.inf, 0, 0])),
        (cloud, np.nan * state),
    ]:
        assert np.isnan(graph(points=points, state=wrong)).all()
        with pytest.raises(ValueError):
            policy.act(points, wrong)


@pytest.mark.parametrize("name", ["noise", "diffusion-dp3", "flow", "regression"])
def test_every_head_and_encoder_agrees_with_act(name, tmp_path):
    folder = ROOT / "tests/fixtures/format-2"
    policy, then = load_policy(folder / f"{name}.pt"), np.load(folder / "expected.npz")
    graph = exported(policy, tmp_path, "--sampling-steps", "3")
    points, state = then["points"][1], then["state"][1]
    theirs = np.array([graph(points=points, state=state) for _ in range(1000)])
    ours = policy.act([points] * 1000, [state] * 1000, 3, seed=0)
    assert (abs(theirs.mean(0) - ours.mean(0)) < 0.25 * ours.std(0) + 1e-4).all()
    assert theirs.std(0).mean() == pytest.approx(ours.std(0).mean(), rel=0.1, abs=1e-4)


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
def test_the_quick_head_changes_no_number(changes):
    plain, data = policy_and_data(**changes)
    fast = BridgePolicy(plain.config, *plain.sizes, head=quick(Bridge))
    fast.load_state_dict(plain.state_dict())
    results = []
    for policy in plain, fast:
        torch.manual_seed(0)
        policy.zero_grad()
        x_0 = policy.target(data.state, data.actions)
        (loss := policy.loss(policy.observe(data.points, data.state), x_0)).backward()
        actions = policy.act(data.points[0], data.state[0], seed=0)
        results.append([loss, actions, *(p.grad for p in policy.parameters())])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
