"""The core alone, against answers that do not come from its formulas."""

import math
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq
from scipy.special import logsumexp

import bridgepolicy as bp
from bridgepolicy import BridgePolicy, Columns, Config, Schedule

every_gamma = pytest.mark.parametrize("gamma", [1, 100, 1e7, math.inf])
quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
SMALL = Config(point_width=16, queries=4, features=32, widths=(32, 32, 32), steps=400, lr=5e-3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


# ---- The schedule and the SDE ----


@pytest.mark.parametrize("T", [2, 100, 1000])
def test_schedule_is_eq_11_and_its_quadrature(T):
    def printed(t, s=0.008):
        return (
            1
            - (math.cos((t / T + s) / (1 + s) * math.pi / 2) / math.cos(s / (1 + s) * math.pi / 2))
            ** 2
        )

    schedule, scale = Schedule(T=T), -math.log(0.005) / quad(printed, 0, T)[0]
    for t in T * np.array([0, 0.001, 0.137, 0.5, 1]):
        assert float(schedule.theta(t)) == pytest.approx(scale * printed(t), rel=1e-9)
        assert float(schedule.theta_bar(t)) == pytest.approx(
            scale * quad(printed, 0, t)[0], rel=1e-9
        )


@pytest.mark.parametrize("gamma", [1, 100, 1e4])
def test_controller_solves_the_riccati_equation(gamma):
    """Eq. 1's cost to go is P (x - x_T)^2 / 2, with P(T) = gamma; the best drift adds g^2 P."""
    schedule = Schedule(gamma=gamma)

    def riccati(t, P):
        theta = float(schedule.theta(t))
        return 2 * theta * P + 2 * schedule.lam**2 * theta * P**2

    solved = solve_ivp(riccati, (100, 10), [gamma], "DOP853", [99, 90, 50, 10], rtol=1e-10)
    for t, P in zip(solved.t, solved.y[0]):
        assert float(schedule.pull(t)) == pytest.approx(
            float(schedule.theta(t) + schedule.g2(t) * P), rel=1e-7
        )


@cache
def moments(schedule, start, end):
    """Mean and variance at `end` of Eq. 2 from x = 1 at `start`, with x_T = 0, by their ODEs."""

    def rates(t, y):
        pull = float(schedule.pull(t))
        return [-pull * y[0], -2 * pull * y[1] + float(schedule.g2(t))]

    return solve_ivp(rates, (start, end), [1, 0], "DOP853", rtol=1e-12, atol=1e-16).y[:, -1]


@every_gamma
@pytest.mark.parametrize("T", [7, 100])
def test_marginal_solves_the_moment_odes(gamma, T):
    schedule = Schedule(gamma=gamma, T=T)
    for t in 0.3 * T, 0.9 * T, 0.999 * T if gamma > 100 else T:
        found = [float(schedule.xi(t)), float(schedule.variance(t))]
        assert found == pytest.approx(moments(schedule, 0, t), rel=1e-8)


@every_gamma
def test_marginal_matches_simulated_paths(gamma):
    schedule, x_0, x_T = Schedule(gamma=gamma), torch.ones(20000).double(), torch.tensor(-0.5)
    x, drift = x_0, bp.forward_drift(schedule, x_T)
    for before, t in pairwise([0, 40, 90]):
        x = bp.integrate(schedule, drift, x, np.linspace(before, t, 400))
        jumped = schedule.marginal(t).sample(x_0, x_T, torch.randn_like(x_0))
        assert float(x.mean()) == pytest.approx(float(jumped.mean()), abs=0.006)
        assert float(x.var()) == pytest.approx(float(jumped.var()), rel=0.06)


@every_gamma
@pytest.mark.parametrize(("s", "t"), [(90, 30), (30, 29)])
def test_step_is_gaussian_conditioning(gamma, s, t):
    schedule = Schedule(gamma=gamma)
    (mean_t, var_t), (carry, added) = moments(schedule, 0, t), moments(schedule, t, s)
    slope = carry * var_t / (carry**2 * var_t + added)  # cov(x_t, x_s) / var(x_s)
    of_x_0 = mean_t - slope * carry * mean_t
    of_x_T = (1 - mean_t) - slope * (1 - carry * mean_t)
    expected = slope, of_x_0, of_x_T, math.sqrt(var_t - slope * carry * var_t)
    assert [float(c) for c in schedule.step(s, t)] == pytest.approx(expected, abs=1e-9)


@quick
@given(st.floats(0.01, 1), st.floats(0.5, 1e9), st.floats(0.01, 1), st.floats(0, 0.99))
def test_a_step_back_carries_one_marginal_to_the_other(lam, gamma, late, share):
    schedule, s, t = Schedule(lam, gamma), 100 * late, 100 * late * share
    c_s, c_0, _, delta = schedule.step(s, t)
    assert float(c_s * schedule.xi(s) + c_0) == pytest.approx(float(schedule.xi(t)), abs=1e-12)
    assert float(c_s**2 * schedule.variance(s) + delta**2) == pytest.approx(
        float(schedule.variance(t)), abs=1e-12
    )


@pytest.mark.parametrize("gamma", [1, 1e7])
def test_step_in_the_papers_rho_and_kappa(gamma):
    schedule, s, t = Schedule(gamma=gamma), 70, 40
    u = {time: float(schedule.theta_bar(time)) for time in (0, t, s, 100)}
    rho = {time: math.exp(u[time]) * (1 - math.exp(-2 * u[time])) for time in u}
    left = {time: u[100] - u[time] for time in u}
    kappa = {
        k: math.exp(r) * (1 / gamma / schedule.lam**2 + 1 - math.exp(-2 * r))
        for k, r in left.items()
    }
    c_s = rho[t] / rho[s]
    expected = c_s, (kappa[t] - c_s * kappa[s]) / kappa[0]
    assert [float(c) for c in schedule.step(s, t)[:2]] == pytest.approx(expected, rel=1e-9)


def test_step_matches_the_unidb_authors_code():
    """Values printed by UniDB++ (Pan et al., MIT), where our theta_bar equals theirs."""
    schedule = Schedule()
    for u_s, u_t, *expected in UNIDB:
        s, t = (brentq(lambda t, u=u: float(schedule.theta_bar(t)) - u, 0, 101) for u in (u_s, u_t))
        assert [float(c) for c in schedule.step(s, t)] == pytest.approx(expected, abs=5e-5)


UNIDB = [  # theta_bar at s and t; c_s, c_0, c_T, delta
    (5.2983174, 1.0193714, 0.012053452, 0.36076403, 0.62718254, 0.10971257),
    (2.8262174, 1.0193714, 0.14330012, 0.35233563, 0.50436425, 0.10842342),
    (0.25970635, 0.087488823, 0.33354372, 0.6589787, 0.0074775815, 0.03997454),
    (5.2983174, 0, 0, 1.0000073, -7.2717667e-06, 0),
]


# ---- Both samplers, with an exact denoiser for 70% at -0.5 and 30% at +0.5 ----


def two_answers(schedule, x_T):
    modes, shares = torch.tensor([-0.5, 0.5]).double(), torch.tensor([0.7, 0.3]).double()

    def log_joint(x, t):
        xi, sigma = schedule.marginal(t)
        return shares.log() - (x[:, None] - xi * modes - (1 - xi) * x_T) ** 2 / (
            2 * sigma**2 + 1e-30
        )

    def denoise(x, t):
        return (log_joint(x, t).log_softmax(1).exp() @ modes) if t < schedule.T else shares @ modes

    def score(x, t):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(log_joint(x, t).logsumexp(1).sum(), x)[0]

    return denoise, score


@pytest.mark.parametrize(("steps", "share"), [(10, 0.74), (97, 0.705)])
def test_sampler_recovers_both_answers(steps, share):
    schedule, x_T = Schedule(), torch.full([20000], 0.2).double()
    times, noise = np.linspace(100, 0, steps + 1), torch.randn(steps, 20000)
    path = bp.sample(schedule, two_answers(schedule, 0.2)[0], x_T, times, noise)
    assert len(path) == steps + 1 and path[0] is x_T
    assert (path[-1].abs() - 0.5).abs().mean() < 1e-3
    assert float((path[-1] < 0).double().mean()) == pytest.approx(share, abs=0.015)


@every_gamma
def test_reverse_sde_recovers_both_answers(gamma):
    schedule, x_T = Schedule(gamma=gamma), torch.tensor(0.2)
    x_0 = torch.where(torch.rand(5000) < 0.7, -0.5, 0.5).double()
    x = schedule.marginal(95).sample(x_0, x_T, torch.randn_like(x_0))
    drift = bp.reverse_drift(schedule, x_T, two_answers(schedule, x_T)[1])
    x = bp.integrate(schedule, drift, x, np.linspace(95, 2, 400))
    assert (x.abs() - 0.5).abs().max() < 0.02
    assert float((x < 0).double().mean()) == pytest.approx(0.7, abs=0.025)


# ---- The losses ----


def weighted_terms(weighting, predict):
    """Eq. 6's term at each time, for an error of 1 in what the network predicts, and its means."""
    schedule, t = Schedule(gamma=100), torch.arange(1, 100)
    x_0, x_T, noise = torch.randn(3, 99).double()
    x_t = schedule.marginal(t).sample(x_0, x_T, noise)
    guess = x_0 + 1 if predict == "x0" else schedule.marginal(t).solve(x_t, x_T, noise + 1)
    means = [bp.step_mean(schedule, t, x_t, x, x_T) for x in (guess, x_0)]
    gain, weight = bp.loss_factors(schedule, t, weighting, predict)
    torch.testing.assert_close(gain, means[0] - means[1])
    terms = [bp.bridge_loss(*one, bp.POWER[weighting]) for one in zip(*means, weight)]
    return torch.stack(terms), means, schedule.g2(t)


@pytest.mark.parametrize("predict", ["x0", "noise"])
def test_loss_is_the_weighted_difference_of_two_means(predict):
    """Each weighting is, but for a factor, a known distance between two steps of the sampler."""
    normal, laplace = torch.distributions.Normal, torch.distributions.Laplace

    def surprise(means, scale):
        return laplace(0, scale).log_prob(0 * scale) - laplace(means[0], scale).log_prob(means[1])

    distances = {
        "equal": lambda means, g2: torch.ones_like(g2),
        "elbo": lambda means, g2: torch.distributions.kl_divergence(
            *(normal(mean, g2.sqrt()) for mean in means)
        ),
        "printed": lambda means, g2: surprise(means, g2),
        "unidb": lambda means, g2: F.l1_loss(*means, reduction="none"),
    }
    for weighting, distance in distances.items():
        terms, means, g2 = weighted_terms(weighting, predict)
        expected = distance(means, g2)
        torch.testing.assert_close(terms, expected / expected.mean(), atol=1e-7, rtol=1e-5)


def test_the_true_mean_of_a_step_is_the_regression_of_simulated_paths():
    schedule, x_0, x_T = Schedule(gamma=100), torch.ones(40000).double(), torch.tensor(-0.5)
    drift = bp.forward_drift(schedule, x_T)
    before = bp.integrate(schedule, drift, x_0, np.linspace(0, 29, 200))
    now = bp.integrate(schedule, drift, before, np.linspace(29, 30, 20))
    miss = before - bp.step_mean(schedule, torch.tensor(30), now, x_0, x_T)
    assert np.abs(np.polyfit(now - now.mean(), miss, 1)).max() < 0.01 and abs(miss.mean()) < 5e-4


def test_attention_matches_torch():
    q, k, v = torch.randn(2, 3, 5), torch.randn(2, 7, 5), torch.randn(2, 7, 4)
    torch.testing.assert_close(
        bp.attend(q, k, v), torch.nn.functional.scaled_dot_product_attention(q, k, v)
    )


def test_clip_loss_pair_by_pair():
    a, z = np.random.default_rng(0).normal(size=(2, 5, 6))
    cosines = np.array([[p @ q / math.hypot(*p) / math.hypot(*q) for q in z] for p in a]) / 0.2
    expected = np.mean([logsumexp(cosines, axis) - np.diag(cosines) for axis in (0, 1)])
    assert float(bp.clip_loss(torch.tensor(a), 7 * torch.tensor(z), 0.2)) == pytest.approx(expected)


def test_kl_loss_matches_torch():
    (mean, log_std), normal = torch.randn(2, 4, 3), torch.distributions.Normal
    expected = torch.distributions.kl_divergence(normal(mean, log_std.exp()), normal(0, 1))
    torch.testing.assert_close(bp.kl_loss(mean, log_std), expected.mean())


# ---- The policy ----


def reaching(frames=400, horizon=4):
    """A blob somewhere, a hand somewhere, and the action that leads from the hand to the blob."""
    goal, hand = torch.rand(2, frames, 3)
    points = goal[:, None] + 0.02 * torch.randn(frames, 8, 3)
    return bp.chunk(points, hand, goal - hand, np.arange(1, frames + 1), horizon)


def trained(config):
    data = reaching(horizon=config.horizon)
    policy = BridgePolicy.for_data(data, config)
    assert torch.stack(list(bp.train(policy, data))).isfinite().all()
    return policy


@pytest.fixture(scope="module")
def policy():
    torch.manual_seed(0)
    return trained(replace(SMALL, steps=50, hand=(0,)))


@pytest.mark.parametrize(
    ("changes", "bound"),
    [
        ({}, 0.15),
        ({"hand": (0,)}, 0.1),
        ({"weighting": "printed", "steps": 800}, 0.3),
    ],
)
def test_training_learns(changes, bound):
    policy, fresh = trained(replace(SMALL, **changes)), reaching()
    error = np.abs(
        policy.act(fresh.points.numpy(), fresh.state.numpy()) - fresh.actions.numpy()
    ).mean()
    assert error < bound * fresh.actions.abs().mean()


def test_state_and_points_both_move_x_T():
    data = reaching()
    policy = BridgePolicy.for_data(data, SMALL)
    points, state = data.points.requires_grad_(), data.state.requires_grad_()
    x_T = policy.endpoint(policy.observe(points, state))
    assert x_T.shape == data.actions.shape
    x_T.square().sum().backward()
    assert points.grad.abs().sum((1, 2)).min() > 0 and state.grad.abs().sum(1).min() > 0
    assert policy.aligner.state_mlp[0].weight.grad.abs().sum() > 0  # through the attention itself


def test_the_observation_reaches_the_actions_only_through_x_T():
    data = reaching()
    policy = trained(replace(SMALL, steps=1))
    torch.nn.init.zeros_(policy.head.to_x_T.weight)
    first, second = (
        policy.act(data.points[i].numpy(), data.state[i].numpy(), seed=0) for i in (0, 1)
    )
    np.testing.assert_array_equal(first, second)


@quick
@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(1, 8))
def test_chunks_start_at_their_frame_and_stay_in_their_episode(lengths, horizon):
    labels = [(episode, i) for episode, length in enumerate(lengths) for i in range(length)]
    data = bp.chunk(np.ones((len(labels), 1, 3)), labels, labels, np.cumsum(lengths), horizon)
    for (episode, i), actions in zip(labels, data.actions.tolist()):
        assert actions == [[episode, min(i + k, lengths[episode] - 1)] for k in range(horizon)]


@pytest.mark.parametrize(
    "changes",
    [{"horizon": h} for h in (1, 3, 5, 16)]
    + [{"T": T, "predict": p} for T in (2, 1000) for p in ("x0", "noise")]
    + [{"gamma": math.inf, "weighting": w} for w in bp.POWER],
    ids=str,
)
def test_any_horizon_T_and_step_count(changes):
    policy = trained(config := replace(SMALL, steps=3, **changes))
    for steps in 1 if config.prediction == "x0" else 3, 7, 100:
        actions = policy.act(np.ones((5, 3)), np.ones(3), steps)
        assert actions.shape == (config.horizon, 3) and np.isfinite(actions).all()


@pytest.mark.parametrize(
    ("changes", "says"),
    [({"lam": 30}, "30/255"), ({"gamma": -1}, "gamma"), ({"horizon": 0}, "horizon"),
     ({"T": 1}, "T"),
     ({"lr": math.nan}, "lr"), ({"alpha": -1}, "alpha"), ({"weighting": "l2"}, "weighting")],
)  # fmt: skip
def test_bad_settings_are_refused(changes, says):
    with pytest.raises(ValueError, match=says):
        Config(**changes)


def test_act_takes_what_users_bring(policy):
    rng = np.random.default_rng(0)
    points, state = rng.random((300, 3)), rng.random(3)
    expected = policy.act(points, state, seed=np.int64(1))
    holes = np.vstack([points, [[np.nan, 1, 1], [np.inf, -np.inf, 1], [0, 0, 0], [9, 0, 0]]])
    coloured = np.c_[points, np.full((300, 3), 200)]
    for same in points.tolist(), points[::-1], rng.permutation(points), holes, coloured:
        np.testing.assert_allclose(policy.act(same, list(state), seed=1), expected, atol=1e-5)
    assert not np.allclose(policy.act(points, state, seed=2), expected)
    one_step = policy.act(points, state, steps=1)
    for cloud in points, holes:
        np.testing.assert_allclose(
            policy.act([cloud] * 2, [state] * 2, steps=1), [one_step] * 2, atol=1e-5
        )


@pytest.mark.parametrize(
    ("points", "state", "says"),
    [(np.ones((4, 3)), np.ones(4), "state"), (np.ones((4, 3)), [0, np.nan, 0], "NaN"),
     (np.ones((3, 4)), np.ones(3), "points"), (np.zeros((4, 3)), np.ones(3), "no usable point"),
     (np.ones((0, 3)), np.ones(3), "no usable point"), (np.ones((2, 4, 3)), np.ones(3), "state"),
     (np.ones((2, 0, 3)), np.ones((2, 3)), "no usable point"),
     (np.ones((1, 4, 3)), np.ones((2, 3)), "one observation for each"),
     (500 + np.eye(3), np.ones(3), "units and frame"), (np.eye(3) / 1e4, np.ones(3), "units"),
     (np.eye(3) + [0, 0, 3], np.ones(3), "frame"), (None, np.ones(3), "give some")],
)  # fmt: skip
def test_act_refuses_bad_input(policy, points, state, says):
    with pytest.raises(ValueError, match=says):
        policy.act(points, state)


def test_each_member_of_a_seeded_batch_has_its_own_noise(policy):
    padded = np.vstack([np.random.default_rng(0).random((9, 3)), np.zeros((3, 3))])
    for clouds in [padded] * 2, [padded, padded[:9].repeat(2, 0)]:
        first, second = actions = policy.act(clouds, np.ones((2, 3)), seed=0)
        assert abs(first - second).max() > 1e-3
        np.testing.assert_array_equal(policy.act(clouds, np.ones((2, 3)), seed=0), actions)


@pytest.mark.parametrize("noise", [0, 1e-9])
def test_constant_columns(noise):
    points, state, actions = reaching()
    state[:, 0], actions[..., 0] = noise * torch.randn(400), 0.7
    data = bp.Batch(points, state, actions)
    policy = BridgePolicy.for_data(data, replace(SMALL, steps=20))
    assert torch.stack(list(bp.train(policy, data))).isfinite().all()
    usual, nudged = (policy.act(points[0].numpy(), [x, 0.5, 0.5], seed=0) for x in (0, 0.01))
    np.testing.assert_array_equal(usual, nudged)
    np.testing.assert_allclose(usual[:, 0], 0.7)


def test_eq_10_is_the_bridge_loss_plus_alpha_times_the_alignment_loss():
    """With a U-Net that says 0 and an x_T with no noise, each term can be worked out by hand."""
    features, x_0 = torch.randn(6, 32), torch.rand(6, 4, 3)

    def loss(**changes):
        torch.manual_seed(1)
        policy = BridgePolicy(replace(SMALL, tau=0.5, **changes), 3, 3, 3)
        policy.head.unet.register_forward_hook(lambda _, inputs, guess: 0 * guess)
        torch.nn.init.constant_(policy.head.log_std, -20)
        return policy.loss(features, x_0).item(), policy.endpoint(features).detach().flatten(1)

    bridge, z = loss(alpha=0)
    cosines = torch.cosine_similarity(x_0.flatten(1)[:, None], z, 2).numpy() / 0.5
    clip = np.mean([logsumexp(cosines, axis) - np.diag(cosines) for axis in (0, 1)])
    normal = torch.distributions.Normal
    kl = float(torch.distributions.kl_divergence(normal(z, math.exp(-20)), normal(0, 1)).mean())
    assert bridge == pytest.approx(float(x_0.square().mean()), rel=1e-3)
    for alpha, beta in (0, 5), (2, 0), (0.3, 0.7):
        expected = bridge + alpha * (clip + beta * kl)
        assert loss(alpha=alpha, beta=beta)[0] == pytest.approx(expected, rel=1e-4)


def test_alpha_aligns_x_T_with_the_action_and_beta_gives_it_noise():
    def after_training(**changes):
        policy, data = trained(replace(SMALL, steps=200, **changes)), reaching()
        x_T = policy.endpoint(policy.observe(data.points, data.state)).flatten(1)
        cosine = torch.cosine_similarity(x_T, data.actions.flatten(1)).mean()
        return cosine.item(), policy.head.log_std.mean().item()

    none, aligned, loose = (after_training(alpha=a, beta=b) for a, b in [(0, 0), (1, 0), (1, 1)])
    assert aligned[0] > 0.8 and aligned[0] > none[0] + 0.3
    assert loose[1] > aligned[1] + 0.3


def test_no_pairing_of_weighting_and_prediction_fails_silently():
    data = reaching()
    for weighting in "elbo", "printed":
        config = replace(SMALL, weighting=weighting, steps=1)
        assert BridgePolicy.for_data(data, config).config.predict == "noise"
        with pytest.warns(match="leave predict unset"):
            BridgePolicy.for_data(data, replace(config, predict="x0"))
    with pytest.raises(ValueError, match="at least 3 sampling steps"):
        BridgePolicy.for_data(data, replace(config, sampling_steps=1))
    with pytest.raises(ValueError, match="at least 3 sampling steps"):
        trained(config).act(data.points[0], data.state[0], steps=1)


def test_an_own_encoder_with_batch_norm_and_dropout_trains_saves_and_loads(tmp_path):
    class Mean(torch.nn.Sequential):
        def __init__(self, config, dim, state):
            nn = torch.nn
            linear = nn.Linear(dim + state, config.features)
            super().__init__(linear, nn.BatchNorm1d(config.features), nn.Dropout(0.1))

        def forward(self, points, state):
            return super().forward(torch.cat([points.mean(1), state], 1))

    data = reaching()
    policy = BridgePolicy.for_data(data, SMALL, encoder=Mean)
    for _ in bp.train(policy, data, optimiser=torch.optim.AdamW(policy.parameters())):
        assert policy.training
        first = policy.act(data.points[0], data.state[0], 1)
    policy.save(tmp_path / "policy.pt")
    loaded = BridgePolicy.load(tmp_path / "policy.pt", encoder=Mean)
    np.testing.assert_array_equal(loaded.act(data.points[0], data.state[0], 1), first)
    assert abs(loaded.act(data.points, data.state) - data.actions.numpy()).mean() < 0.07
    with pytest.raises(ValueError, match="pass its head and encoder"):
        BridgePolicy.load(tmp_path / "policy.pt")


def test_an_own_encoder_gets_other_observations_untouched(tmp_path):
    class Brightness(torch.nn.Linear):
        def __init__(self, config, shape, state):
            assert shape == (5, 9)
            super().__init__(1, config.features)

        def forward(self, images, state):
            assert images.dtype == torch.uint8 and images.shape[1:] == (5, 9)
            return super().forward(images[:, 4, 8:] / 128 - 1)

    images = np.random.default_rng(0).integers(256, size=(300, 5, 9), dtype=np.uint8)
    data = bp.chunk(images, np.zeros((300, 1)), images[:, 4, 8:], np.arange(1, 301), 4)
    policy = BridgePolicy.for_data(data, SMALL, encoder=Brightness)
    list(bp.train(policy, data))
    policy.save(tmp_path / "policy.pt")
    loaded = BridgePolicy.load(tmp_path / "policy.pt", encoder=Brightness)
    assert abs(loaded.act(images, np.zeros((300, 1)))[:, 0] - images[:, 4, 8:]).mean() < 8
    assert loaded.act(images[0], [0]).shape == (4, 1)


@pytest.mark.parametrize("shape", [(3, 64), (20, 30), (20, 30, 3)])
def test_the_aligner_refuses_what_is_no_cloud(shape):
    data = bp.chunk(torch.rand(9, *shape), torch.rand(9, 2), torch.rand(9, 2), [9], 4)
    with pytest.raises(ValueError, match="transpose .* encoder for images"):
        BridgePolicy.for_data(data, SMALL)


# ---- Real data ----


@quick
@given(st.integers(0, 999), st.integers(30, 2000), st.sampled_from([-999, 7.0, 1e9]))
def test_a_glitch_sets_no_range_and_a_rare_grip_does(seed, frames, wild):
    x = np.random.default_rng(seed).random((frames, 2))
    x[:, 1] = np.arange(frames) < max(2, frames // 100)
    expected = x[1:].min(0), x[1:].max(0)
    x[0, 0] = wild
    np.testing.assert_array_equal(bp.robust_range(torch.tensor(x)), expected)


@quick
@given(st.sampled_from([(2 * math.pi, 0), (2 * math.pi, 0.5), (360, 0), (360, 0.5)]), st.booleans())
def test_angles_and_absolute_targets_come_back_as_recorded(convention, turning):
    (turn, middle), walk = convention, torch.randn(301, 2).cumsum(0) / 50
    turns = (torch.linspace(-0.1, 2, 301) if turning else torch.randn(301) / 300) + middle + 0.5
    angle = ((turns - middle + 0.5) % 1 + middle - 0.5) * turn
    path = torch.cat([walk, angle[:, None]], 1)
    _, state, actions = data = bp.chunk(None, path[:-1].flip(1), path[1:], [300], 4)
    with pytest.raises(ValueError, match="state column .0. jumps a whole turn.*clean"):
        BridgePolicy.for_data(data, SMALL)
    columns = Columns(state={0: turn}, action={2: turn}, targets={0: 2, 1: 1, 2: 0})
    policy = BridgePolicy.for_data(data, SMALL, columns=columns)
    assert policy.scale_action.reach[2] < 0.03 * turn
    back = policy.command(state, policy.target(state, actions))
    assert (torch.cos((back - actions)[..., 2] * 2 * math.pi / turn) > 0.9999).all()
    assert (back[..., 2] / turn - middle).abs().max() < 0.5001
    torch.testing.assert_close(back[..., :2], actions[..., :2])
    far = policy.command(state + 100, torch.ones_like(actions))
    assert (far[..., :2] == path[1:, :2].amax(0)).all()


def survives(data, config=SMALL, **declared):
    policy = BridgePolicy.for_data(data, config, **declared)
    back = policy.command(data.state, policy.target(data.state, data.actions))
    torch.testing.assert_close(back, data.actions, atol=1e-4, rtol=1e-5)
    return policy


def test_a_rail_is_no_angle_and_a_jump_may_be_declared_to_be_none():
    path = torch.linspace(0, 355, 31)[:, None]
    rail = path[:-1].repeat(5, 1), path[1:].repeat(5, 1)
    survives(bp.chunk(None, *rail, 30 * np.arange(1, 6), 4))
    switch = bp.chunk(None, rail[0], 355 * (rail[0] > 99), 30 * np.arange(1, 6), 4)
    with pytest.raises(ValueError, match="action column .0. jumps"):
        survives(switch)
    survives(switch, columns=Columns(action={0: 0}))


def test_a_rare_action_is_kept_if_most_episodes_have_it_or_it_is_declared():
    state, action, ends = torch.rand(2000, 1), torch.randn(2000, 1) / 999, 250 * np.arange(1, 9)
    action[40] = 1
    with pytest.raises(ValueError, match="wild in frame 40.*clean"):
        survives(bp.chunk(None, state, action, ends, 4))
    survives(bp.chunk(None, state, action, ends, 4), columns=Columns(action={0: 0}))
    action[40::250] = 1
    survives(bp.chunk(None, state, action, ends, 4))


def test_only_an_action_near_the_declared_hand_is_measured_from_it():
    path = torch.randn(301, 3).cumsum(0)
    state, moves = torch.cat([path[:-1], path.diff(dim=0).roll(1, 0)], 1), path.diff(dim=0)
    data = bp.chunk(torch.rand(300, 4, 3), state, torch.cat([moves, path[1:]], 1), [300], 4)
    assert not survives(data).follows.any()
    follows = survives(data, replace(SMALL, hand=(0,))).follows
    assert follows.nonzero().tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("part", bp.Batch._fields)
def test_training_goes_on_with_like_data_and_refuses_data_beyond_the_ranges(part):
    policy, more = BridgePolicy.for_data(reaching(2000), replace(SMALL, steps=1)), reaching()
    assert len(list(bp.train(policy, more))) == 1
    with pytest.raises(ValueError, match="beyond this policy's ranges.*for_data"):
        next(bp.train(policy, more._replace(**{part: getattr(more, part) + 1.5})))


@pytest.mark.parametrize(("horizon", "noise"), [(1, 0), (4, 0), (4, 1e-4)])
def test_an_action_that_repeats_the_state_is_refused(horizon, noise):
    state = torch.randn(300, 3).cumsum(0) / 100
    action = torch.cat([state + noise * torch.randn(300, 3), torch.rand(300, 1).round()], 1)
    with pytest.raises(ValueError, match=r"action\[t\] = state\[t \+ 1\]"):
        BridgePolicy.for_data(bp.chunk(None, state, action, [300], horizon), Config(horizon))


def test_holes_padding_and_wild_points_are_never_trained_on():
    points, state, actions = reaching()
    bad = torch.tensor([[math.nan, 1, 1], [0, 0, 0], [0, 0, 0], [1, math.inf, 1]]).repeat(400, 1, 1)
    bad[7, 1] = 1e6
    data = bp.chunk(torch.cat([bad, points], 1), state, actions[:, 0], np.arange(1, 401), 4)
    policy, clean = (
        BridgePolicy.for_data(d, replace(SMALL, strays=0))
        for d in (data, (reaching()._replace(points=points)))
    )
    torch.testing.assert_close(policy.eye.state_dict(), clean.eye.state_dict(), atol=0.01, rtol=0)
    drawn = policy.eye.prepare(data.points)(torch.arange(400))
    assert (drawn[:, :, None] == points[:, None]).all(3).any(2).all()
    data.points[5] = 0
    with pytest.raises(ValueError, match="point_cloud .* frame 5"):
        next(bp.train(policy, data))


def test_even_a_small_cloud_gets_its_share_of_strays():
    data = reaching(2000)
    drawn = BridgePolicy.for_data(data, SMALL).eye.prepare(data.points)(torch.arange(2000))
    kept = (drawn[:, :, None] == data.points[:, None]).all(3).any(2)
    assert 1 - kept.float().mean() == pytest.approx(SMALL.strays / 4, rel=0.25)


def test_strays_within_the_workspace_change_little():
    goal, hand = torch.rand(2, 1000, 3)
    points = goal[:, None] + 0.02 * torch.randn(1000, 32, 3)
    data = bp.chunk(points, hand, goal - hand, np.arange(1, 1001), 4)
    policy = BridgePolicy.for_data(data, replace(SMALL, hand=(0,)))
    list(bp.train(policy, data))
    strayed = torch.cat([points.repeat(1, 4, 1), torch.rand(1000, 2, 3)], 1)
    assert abs(policy.act(strayed, hand, 1) - policy.act(points, hand, 1)).mean() < 0.01


def test_a_state_alone_trains_and_a_far_off_one_is_bounded():
    state = torch.rand(500, 2)
    data = bp.chunk(None, state, -state, np.arange(1, 501), 4)
    policy = BridgePolicy.for_data(data, replace(SMALL, steps=200))
    list(bp.train(policy, data))
    assert abs(policy.act(None, [0.3, 0.6]) + [0.3, 0.6]).max() < 0.05
    np.testing.assert_array_equal(*(policy.act(None, [x, 0.6], 1) for x in (2, 1e9)))


# ---- Files ----


def test_a_saved_policy_acts_the_same(policy, tmp_path):
    policy.notes = {"camera": [1.5, "left"]}
    policy.save(tmp_path / "new folder" / "policy.pt")
    loaded, seen = (
        BridgePolicy.load(tmp_path / "new folder" / "policy.pt"),
        (np.ones((4, 3)), np.ones(3)),
    )
    np.testing.assert_array_equal(loaded.act(*seen, seed=0), policy.act(*seen, seed=0))
    assert (loaded.config, loaded.notes) == (policy.config, policy.notes)
    assert all(buffer.dtype != torch.float64 for buffer in loaded.buffers())  # Apple GPUs refuse it


def test_a_diverged_policy_is_not_saved(tmp_path):
    policy = BridgePolicy.for_data(data := reaching(), replace(SMALL, steps=9, lr=1e30))
    list(bp.train(policy, data))
    with pytest.raises(ValueError, match="diverged"):
        policy.save(tmp_path / "policy.pt")
    assert not list(tmp_path.iterdir())


def test_a_broken_save_keeps_the_old_file(policy, tmp_path, monkeypatch):
    policy.save(file := tmp_path / "policy.pt")
    before = file.read_bytes()

    def interrupted(saved, file):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(torch, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        policy.save(file)
    assert file.read_bytes() == before


def test_load_refuses_code_damage_and_later_formats(policy, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    policy.save(file := tmp_path / "policy.pt")
    saved = torch.load(file)
    for content in pickle.dumps(Trap(), 2), b"", file.read_bytes()[:999]:
        file.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved policy"):
            BridgePolicy.load(file)
    assert not (tmp_path / "ran").exists()
    torch.save(saved | {"format": bp.FORMAT + 1}, file)
    with pytest.raises(ValueError, match="upgrade"):
        BridgePolicy.load(file)


def test_a_policy_saved_with_numpy_settings_can_be_loaded(tmp_path):
    policy = BridgePolicy(replace(SMALL, lam=np.float64(0.2), horizon=np.int64(2)), 3, 3, 3)
    policy.notes = {"pose": np.eye(2), "from": tmp_path}
    policy.save(tmp_path / "policy.pt")
    loaded = BridgePolicy.load(tmp_path / "policy.pt")
    assert loaded.config == policy.config
    assert loaded.notes == {"pose": [[1, 0], [0, 1]], "from": str(tmp_path)}
    with pytest.warns(match="loop over it"):
        loaded.act(np.ones((4, 3)), np.ones(3))


def test_the_core_works_alone(tmp_path):
    shutil.copy(bp.__file__, tmp_path)
    script = """
from bridgepolicy import *
data = chunk(np.random.rand(9, 5, 3), np.random.rand(9, 2), np.random.rand(9, 7), [9], 4)
policy = BridgePolicy.for_data(data, Config(steps=2))
print(len(list(train(policy, data))), policy.act(np.ones((5, 3)), [0, 0]).shape)
print(__import__("bridgepolicy").__file__)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.startswith("2 (4, 7)") and str(tmp_path) in printed
