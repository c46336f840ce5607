"""The worked answers' formulas and numbers, against ODEs, the sampler and training."""

import math
import re
from dataclasses import replace

import pytest
import torch
from conftest import ROOT

import demo_toy
from bridgepolicy import BridgePolicy, Schedule, clip_loss, forward_drift, kl_loss, sample, train

ANSWERS = (ROOT / "exercises/answers.md").read_text().split("\n## ")


def table(question):
    rows = re.findall(r"^\| ([\d.]+) \| (.*) \|$", ANSWERS[question], re.MULTILINE)
    assert rows
    return [(float(key), value) for key, value in rows]


def moments(schedule):
    """Times, and the mean and variance of Eq. 2 from 1 towards 0, by the ODEs."""
    t = demo_toy.grid(schedule.T)
    return t[::2], *demo_toy.moments(schedule, forward_drift(schedule, torch.zeros(())), (1, 0), t)


@pytest.mark.parametrize("theta", [0.3, 1e-6])
def test_1_a_constant_theta_gives_a_brownian_bridge(theta):
    class Constant(Schedule):
        def theta(self, t):
            return theta + 0 * torch.as_tensor(t, dtype=torch.float64)

        def theta_bar(self, t):
            return self.theta(t) * t

    T, g2 = 10, 1e-6
    t, mean, variance = moments(Constant(math.sqrt(g2 / 2 / theta), math.inf, T))
    xi = (theta * (T - t)).sinh() / math.sinh(theta * T)
    forms = xi, g2 / theta * (theta * t).sinh() * xi
    limits = 1 - t / T, g2 * t * (T - t) / T
    torch.testing.assert_close(
        (mean, variance), forms if theta > 0.1 else limits, rtol=1e-4, atol=0
    )


def test_2_the_terminal_cost():
    S = Schedule.lam**2 * (1 - 0.005**2)
    for gamma, stated in table(2):
        _, mean, variance = moments(Schedule(gamma=gamma))
        cost = float(gamma / 2 * (mean[-1] ** 2 + variance[-1]))
        formula = gamma * 0.005**2 / 2 / (1 + gamma * S) ** 2 + gamma * S / 2 / (1 + gamma * S)
        assert cost == pytest.approx(formula, rel=1e-3) and f"{cost:.3f}" == stated


def share(r):
    return torch.special.ndtr(0.4 * r + math.log(7 / 3) / (2 * r))


@pytest.mark.parametrize(("lam", "stated"), table(3))
def test_3_the_share_after_two_steps(lam, stated):
    schedule, answers = Schedule(lam), torch.tensor([-0.55, 0.55], dtype=torch.float64)

    def denoise(x, t):
        xi, sigma = schedule.marginal(t)
        likelihood = -(((x[:, None] - xi * answers) / sigma) ** 2) / 2
        return (likelihood + torch.tensor([0.7, 0.3]).log()).softmax(1) @ answers

    torch.manual_seed(0)
    noise = torch.randn(2, 400_000, dtype=torch.float64)
    ends = sample(schedule, denoise, 0 * noise[0], [100, 50, 0], noise)[-1]
    xi, sigma = schedule.marginal(50)
    formula = float(share(xi * 0.55 / sigma))
    assert (ends < 0).double().mean() == pytest.approx(formula, abs=0.003)
    assert f"{formula:.1%}" == stated


def test_3_the_least_share_and_the_toys_m():
    r = torch.linspace(0.01, 10, 10**5, dtype=torch.float64)
    assert f"{share(r).min():.1%}, at r = {r[share(r).argmin()]:.2f}" in ANSWERS[3]
    torch.manual_seed(0)
    policy = BridgePolicy.for_data(demo_toy.scenes(demo_toy.obstacles(20000)), demo_toy.SMALL)
    left, right = policy.scale_action(demo_toy.SIDES)[:, 0]
    assert (right - left) / 2 == pytest.approx(0.55, abs=0.02)


def test_4_clip_objects_to_one_x_T_for_all_and_kl_does_not():
    torch.manual_seed(0)
    actions, one = torch.randn(64, 1, 2), torch.randn(1, 1, 2).expand(64, 1, 2)
    assert clip_loss(actions, actions, 0.1) < math.log(64) <= clip_loss(actions, one, 0.1)
    assert kl_loss(0 * one, torch.zeros(1, 2)) < kl_loss(actions, torch.zeros(1, 2))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("alpha", "stated"), table(6))
def test_6_a_strong_clip_term_harms_the_toy(alpha, stated, seed):
    torch.manual_seed(seed)
    data = demo_toy.scenes(demo_toy.obstacles(20000))
    config = replace(demo_toy.SMALL, steps=400, batch=128, lr=0.015, alpha=alpha)
    list(train(policy := BridgePolicy.for_data(data, config), data))
    fresh = demo_toy.obstacles(5000)
    hits = 100 * demo_toy.scores(demo_toy.walk(policy, fresh, 10)[-1], fresh)["on_mode"]
    side, bound = stated.removesuffix("%").split()
    assert hits > int(bound) if side == "over" else hits < int(bound)
