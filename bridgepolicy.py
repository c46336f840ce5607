"""BridgePolicy: a robot policy that walks a diffusion bridge from an observation to an action.

An unofficial implementation of Liu et al., "Sample from What You See" (arXiv 2512.07212), with the
symbols and equation numbers of its review version. A diffusion policy starts from noise and is told
about the observation. Here the observation *is* the start:

    points, state --aligner--> x_T --sampler and U-Net--> x_0, the next few actions

Part 1 is the paper, from the schedule to Algorithms 1 and 2. Part 2 puts it to use.

Shapes: B batch, P points, D coordinates of a point, S state numbers, H horizon, A action numbers,
and in the aligner Q queries, d numbers in a query or key, V numbers in a value, F features.
Every x has the shape of an action chunk, (B, H, A). Time runs from 0 (action) to T (observation).
A [tag] marks a departure from the printed paper; docs/paper.md explains each one.
"""

from __future__ import annotations

import io
import json
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

Time = float | Tensor
Field = Callable[[Tensor, float], Tensor]  # a function of x_t and t: a drift, a score, a denoiser
Weighting = Literal["equal", "elbo", "printed", "unidb"]
Prediction = Literal["x0", "noise"]


# ==== PART 1: THE PAPER =========================================================================

# ---- The bridge: Eq. 11 and Eq. 1 to 5 ---------------------------------------------------------

OFFSET = 0.008  # Eq. 11's s
THETA_BAR_T = -math.log(0.005)  # uncontrolled, 0.5% of x_0 is left at T, as in UniDB [scale]


def like(x: Tensor, coefficients: Iterable[Tensor]) -> list[Tensor]:
    """Coefficients are worked out in float64. This brings them to x's precision and device."""
    return [c.to(x) for c in coefficients]


class Marginal(NamedTuple):
    """Eq. 3: given both ends of the bridge, x_t is Gaussian."""

    xi: Tensor
    sigma: Tensor

    def sample(self, x_0: Tensor, x_T: Tensor, noise: Tensor) -> Tensor:
        """Jump straight to x_t, given standard normal noise. Training needs no simulation."""
        xi, sigma = like(x_0, self)
        return xi * x_0 + (1 - xi) * x_T + sigma * noise

    def solve(self, x_t: Tensor, x_T: Tensor, noise: Tensor) -> Tensor:
        """The x_0 from which this noise leads to x_t. Useless at T, where xi is nearly 0."""
        xi, sigma = like(x_t, self)
        return (x_t - (1 - xi) * x_T - sigma * noise) / xi


@dataclass(frozen=True)
class Schedule:
    """The bridge's coefficients, in float64, at any real time in [0, T].

    Left alone, x drifts towards x_T at the rate theta and jitters around it with standard deviation
    lam. A controller adds a push, and pays gamma / 2 per squared distance by which it misses at T.
    """

    lam: float = 30 / 255
    gamma: float = 1e7
    T: int = 100

    def __post_init__(self) -> None:
        require(0 < self.lam <= 1, "lam must lie in (0, 1]: the paper's 30 means 30/255 = 0.1176")
        require(self.gamma > 0, "gamma weighs a squared distance: it must be positive, or inf")
        require(self.T >= 2, "T counts time steps and must be at least 2")

    def cosine(self, t: Time) -> Tensor:
        """Eq. 11, the flipped cosine: the shape of theta."""
        t = torch.as_tensor(t, dtype=torch.float64)
        angle = (t / self.T + OFFSET) / (1 + OFFSET) * math.pi / 2
        first = OFFSET / (1 + OFFSET) * math.pi / 2
        return 1 - angle.cos() ** 2 / math.cos(first) ** 2

    def cosine_area(self, t: Time) -> Tensor:
        """The integral of Eq. 11 from 0 to t, by cos^2 a = (1 + cos 2a) / 2."""
        t = torch.as_tensor(t, dtype=torch.float64)
        speed = math.pi / 2 / (1 + OFFSET) / self.T  # of Eq. 11's angle
        first = OFFSET * self.T * speed
        turned = speed * t
        under_cos2 = (turned + turned.sin() * (2 * first + turned).cos()) / (2 * speed)
        return t - under_cos2 / math.cos(first) ** 2

    @cached_property
    def height(self) -> Tensor:
        """The factor on Eq. 11 that makes its whole integral THETA_BAR_T."""
        return THETA_BAR_T / self.cosine_area(self.T)

    def theta(self, t: Time) -> Tensor:
        """The rate at which x drifts towards x_T."""
        return self.height * self.cosine(t)

    def theta_bar(self, t: Time) -> Tensor:
        """The integral of theta from 0 to t."""
        return self.height * self.cosine_area(t)

    def g2(self, t: Time) -> Tensor:
        """Eq. 1: g^2, the variance that the noise adds per unit of time."""
        return 2 * self.lam**2 * self.theta(t)

    def sigma2(self, s: Time, t: Time) -> Tensor:
        """The paper's sigma-bar^2_{s:t}: the variance built up from s to t with no controller."""
        return -(self.lam**2) * torch.expm1(-2 * (self.theta_bar(t) - self.theta_bar(s)))

    def pull(self, t: Time) -> Tensor:
        """Eq. 2: the drift is pull(t) (x_T - x), theta's share plus the optimal controller's."""
        decay = torch.exp(-2 * (self.theta_bar(self.T) - self.theta_bar(t)))
        return self.theta(t) + self.g2(t) * decay / (1 / self.gamma + self.sigma2(t, self.T))

    def slack(self, t: Time) -> Tensor:
        """The fraction in Eq. 3: 1 at t = 0, and at T nearer to 0 the larger gamma is."""
        return (1 / self.gamma + self.sigma2(t, self.T)) / (1 / self.gamma + self.sigma2(0, self.T))

    def xi(self, t: Time) -> Tensor:
        """Eq. 3: the share of the action x_0 left in the mean of x_t; 1 at t = 0, nearly 0 at T."""
        return torch.exp(-self.theta_bar(t)) * self.slack(t)

    def variance(self, t: Time) -> Tensor:
        """Eq. 3: the variance of x_t. The printed form is its limit as gamma grows. [variance]"""
        return self.sigma2(0, t) * self.slack(t)

    def marginal(self, t: Time) -> Marginal:
        """Eq. 3: the distribution of x_t."""
        return Marginal(self.xi(t), self.variance(t).sqrt())

    def step(self, s: Time, t: Time) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Eq. 5: going back from s to t < s, x_t = c_s x_s + c_0 x_0 + c_T x_T + delta noise.

        This is the exact distribution of x_t given x_s, x_0 and x_T, and gamma cancels. [step]
        """
        whole = self.sigma2(0, s)
        before = self.sigma2(0, t)
        between = self.sigma2(t, s)
        c_s = torch.exp(self.theta_bar(t) - self.theta_bar(s)) * before / whole
        c_0 = torch.exp(-self.theta_bar(t)) * between / whole
        c_T = 1 - c_s - c_0
        delta = (before * between / whole).sqrt()
        return c_s, c_0, c_T, delta


def forward_drift(schedule: Schedule, x_T: Tensor) -> Field:
    """Eq. 2: the controlled SDE, which carries an action to the observation."""
    return lambda x, t: schedule.pull(t) * (x_T - x)


def reverse_drift(schedule: Schedule, x_T: Tensor, score: Field) -> Field:
    """Eq. 4: the same process run backwards, given the gradient of log p(x_t | x_T). [sign]"""
    forward = forward_drift(schedule, x_T)
    return lambda x, t: forward(x, t) - schedule.g2(t) * score(x, t)


def integrate(schedule: Schedule, drift: Field, x: Tensor, times: Sequence[float]) -> Tensor:
    """Simulate dx = drift dt + g dW by Euler-Maruyama steps through `times`, rising or falling.

    It uses no closed form, so it can check them. Near T the pull is huge: take short steps there.
    """
    for now, later in pairwise(times):
        t = (now + later) / 2
        dt = later - now
        x = x + drift(x, t) * dt + (schedule.g2(t) * abs(dt)).sqrt() * torch.randn_like(x)
    return x


@cache
def _steps(schedule: Schedule, times: tuple[float, ...]) -> list[list[float]]:
    """Eq. 5's coefficients depend on no data, so each list of times is worked out once."""
    return [[float(c) for c in schedule.step(s, t)] for s, t in pairwise(times)]


def sample(
    schedule: Schedule, denoise: Field, x_T: Tensor, times: Sequence[float], noise: Tensor
) -> list[Tensor]:
    """Eq. 5, the UniDB++ sampler: guess x_0, step back towards the guess, repeat.

    `times` falls to 0 in any number of steps, and `noise` holds one standard normal x for each.
    Returns the path, one x for each time: x_T first and the sample of x_0 last.
    """
    path = [x_T]
    for s, (c_s, c_0, c_T, delta), z in zip(times, _steps(schedule, tuple(times)), noise):
        x_s = path[-1]
        path.append(c_s * x_s + c_0 * denoise(x_s, s) + c_T * x_T + delta * z)
    return path


# ---- The bridge's loss: Eq. 6 ------------------------------------------------------------------

POWER = {"equal": 2, "elbo": 2, "printed": 1, "unidb": 1}  # the norm that each weighting takes
FOR_NOISE = "elbo", "printed"  # the weightings that were derived for a network that predicts noise


def step_mean(schedule: Schedule, t: Tensor, x_t: Tensor, x_0: Tensor, x_T: Tensor) -> Tensor:
    """Eq. 6's mean of x_{t-1}: mu_gamma given the true x_0, mu_theta given a guess. [means]"""
    c_s, c_0, c_T, _ = like(x_t, schedule.step(t, t - 1))
    return c_s * x_t + c_0 * x_0 + c_T * x_T


def bridge_loss(mu_theta: Tensor, mu_gamma: Tensor, weight: Tensor, power: int) -> Tensor:
    """Eq. 6: the mean of |weight (mu_theta - mu_gamma)|^power."""
    return (weight * (mu_theta - mu_gamma)).abs().pow(power).mean()


def loss_factors(
    schedule: Schedule, t: Tensor, weighting: Weighting, predict: Prediction
) -> tuple[Tensor, Tensor]:
    """The two means differ by a `gain` times the network's error.

    Returns that gain, and Eq. 6's `weight`, at each training time t. [weight]
    """
    _, gain, _, _ = schedule.step(t, t - 1)
    if predict == "noise":  # Marginal.solve turns an error in the noise into one in x_0
        xi, sigma = schedule.marginal(t)
        gain = -gain * sigma / xi
    weight = {
        "equal": 1 / gain.abs(),  # every time step counts alike
        "elbo": (2 * schedule.g2(t)) ** -0.5,  # the KL divergence between two Gaussian steps
        "printed": 1 / (2 * schedule.g2(t)),
        "unidb": torch.ones_like(gain),
    }[weighting]
    power = POWER[weighting]
    typical = (weight * gain).abs().pow(power).mean() ** (1 / power)
    return gain, weight / typical  # an error of 1 then costs 1, so one alpha suits all weightings


# ---- The aligner: Eq. 7 to 9 -------------------------------------------------------------------

NEAR = 0.12  # how far "near the hand" reaches, in radii of the scene: a few centimetres
ZOOM = 4.0  # enlarges what is measured from the hand, so that it outweighs absolute positions
SHARP = 8.0  # LayerNorm's first weight. At 1, queries start too blurred to find small things
VALUES = 8  # learned features in a point's value, beside its place


def mlp(*sizes: int) -> nn.Sequential:
    """Linear layers of these sizes, each followed by a ReLU."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers)


def from_hand(points: Tensor, state: Tensor, hand: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The scene as the hand sees it, since a grasp depends on millimetres between the two. [hand]

    `hand` lists the state columns where its position, then each fingertip's, begins. With none,
    the view is from the scene's centre. Returns o_pc, o_s and each point's place in this view.
    """
    dim = points.shape[2]
    positions = [state[:, i : i + dim] for i in hand]
    origin = positions[0] if hand else torch.zeros_like(state[:, :1])
    tips = [ZOOM * (tip - origin) for tip in positions[1:]]
    offsets = points - origin[:, None]  # (B, P, D)
    near = NEAR / (NEAR + offsets.norm(dim=2, keepdim=True))  # 1 at the hand, 0 far from it
    lens = offsets * near / NEAR  # spreads out what is near, and stays shorter than 1
    places = ZOOM * offsets
    o_pc = torch.cat([points, places, ZOOM * lens, ZOOM * near], 2)  # (B, P, 3 D + 1)
    o_s = torch.cat([state, *tips], 1)
    return o_pc, o_s, places


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Eq. 8: each of Q queries averages the values of the points whose keys match it. [attention]

    Shapes: queries (B, Q, d), keys (B, P, d), values (B, P, V); the result is (B, Q, V).
    """
    scores = queries @ keys.mT / math.sqrt(keys.shape[-1])  # (B, Q, P)
    return scores.softmax(-1) @ values


class Aligner(nn.Module):
    """Eq. 7 and 8: the state asks what is where, and the points answer."""

    def __init__(self, config: Config, dim: int, state: int) -> None:
        super().__init__()
        self.hand = config.hand
        self.queries = config.queries
        state += dim * len(config.hand[1:])  # from_hand adds the fingertips
        d = config.point_width
        norm = nn.LayerNorm(d)
        nn.init.constant_(norm.weight, SHARP)
        last = norm if config.layer_norm else nn.ReLU()
        self.point_mlp = nn.Sequential(*mlp(3 * dim + 1, d), nn.Linear(d, d), last)
        self.state_mlp = nn.Sequential(*mlp(state, d), nn.Linear(d, config.queries * d))
        self.value = nn.Linear(d, VALUES)
        answers = config.queries * (dim + VALUES)
        self.summary = mlp(answers + state, config.features, config.features)

    def forward(self, points: Tensor, state: Tensor) -> Tensor:
        """The first lines of both algorithms. Returns the observation's features, (B, F)."""
        o_pc, o_s, places = from_hand(points, state, self.hand)
        z_s = self.state_mlp(o_s).unflatten(1, (self.queries, -1))  # Eq. 7, (B, Q, d)
        z_pc = self.point_mlp(o_pc)  # Eq. 7, (B, P, d)
        values = torch.cat([places, self.value(z_pc)], 2)  # (B, P, V): where, and what
        fused = attend(z_s, z_pc, values)  # Eq. 8, (B, Q, V)
        return self.summary(torch.cat([fused.flatten(1), o_s], 1))


def clip_loss(actions: Tensor, x_T: Tensor, tau: float) -> Tensor:
    """Eq. 9: each x_T should pick out its own action from the batch, and the reverse. [clip]"""
    a = F.normalize(actions.flatten(1))  # (B, H A), of length 1
    z = F.normalize(x_T.flatten(1))
    logits = a @ z.T / tau  # (B, B)
    own = torch.arange(len(a), device=a.device)
    return (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2


def kl_loss(mean: Tensor, log_std: Tensor) -> Tensor:
    """Eq. 9: the KL divergence of x_T's Gaussian from N(0, I), averaged over its numbers. [kl]"""
    return ((mean**2 + (2 * log_std).exp() - 1) / 2 - log_std).mean()


# ---- The network -------------------------------------------------------------------------------

FREQUENCIES = torch.logspace(0, 1.6, 16)  # cosines of t / T, from under one turn to about six


class Block(nn.Module):
    """A convolution along the horizon, whose channels the context stretches and shifts (FiLM)."""

    def __init__(self, inputs: int, outputs: int, context: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2)
        self.film = nn.Linear(context, 2 * outputs)

    def forward(self, h: Tensor, context: Tensor) -> Tensor:
        stretch, shift = self.film(context)[..., None].chunk(2, 1)
        h = self.conv(h)
        return F.silu(h + stretch * h + shift)


def fold(h: Tensor, n: int) -> Tensor:
    """Downsample by stacking n neighbours as channels: (B, C, L) to (B, n C, L / n)."""
    return h.mT.reshape(len(h), h.shape[2] // n, -1).mT


def unfold(h: Tensor, n: int) -> Tensor:
    """Upsample by undoing that: (B, n C, L) to (B, C, n L)."""
    return h.mT.reshape(len(h), h.shape[2] * n, -1).mT


class UNet(nn.Module):
    """A 1-D U-Net along the horizon: single actions, pairs, the whole chunk, and back. [network]"""

    def __init__(self, config: Config, inputs: int, outputs: int, condition: int) -> None:
        super().__init__()
        fine, middle, coarse = config.widths
        self.pair = 1 if config.horizon % 2 else 2  # an odd horizon cannot be halved
        self.pairs = config.horizon // self.pair
        self.context = mlp(condition + len(FREQUENCIES), middle)
        self.down1 = Block(inputs, fine, middle, kernel=3)
        self.down2 = Block(self.pair * fine, middle, middle, kernel=3)
        self.bottom = Block(self.pairs * middle, coarse, middle, kernel=1)
        self.up2 = Block(coarse, self.pairs * middle, middle, kernel=1)
        self.up1 = Block(middle, self.pair * fine, middle, kernel=3)
        self.out = nn.Conv1d(fine, outputs, 1)

    def forward(self, x: Tensor, condition: Tensor, time: Tensor) -> Tensor:
        """x is (B, H, inputs). A condition and a time, (B, 1, 1) in [0, 1], steer each block."""
        waves = (time[:, 0] * FREQUENCIES.to(x)).cos()
        context = self.context(torch.cat([condition.flatten(1), waves], 1))
        fine = self.down1(x.mT, context)  # (B, fine, H)
        middle = self.down2(fold(fine, self.pair), context)  # (B, middle, H / 2)
        coarse = self.bottom(fold(middle, self.pairs), context)  # (B, coarse, 1)
        middle = middle + unfold(self.up2(coarse, context), self.pairs)  # up, plus the skip
        fine = fine + unfold(self.up1(middle, context), self.pair)  # up, plus the skip
        return self.out(fine).mT


class BridgeUNet(UNet):
    """The paper's network of x_t, x_T and t. It sees the observation through x_T alone."""

    def __init__(self, config: Config, action: int) -> None:
        super().__init__(config, 2 * action, action, config.horizon * action)
        self.T = config.T
        xi = config.schedule.xi(torch.arange(config.T + 1))
        spread = (xi**2 + config.lam**2).sqrt()  # about how far x_t lies from x_T, at each t
        self.spread = nn.Buffer(spread.float(), persistent=False)

    def forward(self, x_t: Tensor, x_T: Tensor, t: Tensor) -> Tensor:
        gap = (x_t - x_T) / self.spread[t]  # the noise hides in this small difference [gap]
        return super().forward(torch.cat([x_t, gap], 2), x_T, t.to(x_t) / self.T)


# ---- Eq. 10, and Algorithms 1 and 2 ------------------------------------------------------------

FIRST_LOG_STD = -3.0  # x_T starts with little noise, so that it can carry the observation


class Bridge(nn.Module):
    """From the aligner's features to actions, scaled to [-1, 1]."""

    def __init__(self, config: Config, action: int) -> None:
        super().__init__()
        self.config = config
        self.schedule = config.schedule
        self.to_x_T = nn.Linear(config.features, config.horizon * action)
        self.log_std = nn.Parameter(torch.full((config.horizon, action), FIRST_LOG_STD))
        self.unet = BridgeUNet(config, action)
        self.last = config.T - 1 if config.prediction == "noise" else config.T  # [sampling]
        t = torch.arange(1, self.last + 1)
        _, weights = loss_factors(self.schedule, t, config.weighting, config.prediction)
        self.weights = nn.Buffer(weights.float(), persistent=False)

    def endpoint(self, features: Tensor) -> Tensor:
        """The paper's z_obs: the observation in the shape of an action chunk."""
        return self.to_x_T(features).unflatten(1, self.log_std.shape)

    def denoise(self, x_t: Tensor, x_T: Tensor, t: Tensor) -> Tensor:
        """The U-Net's guess at x_0, at whole times t of shape (B, 1, 1)."""
        guess = self.unet(x_t, x_T, t)
        if self.config.prediction == "noise":
            return self.schedule.marginal(t).solve(x_t, x_T, guess)
        return guess

    def loss(self, features: Tensor, x_0: Tensor) -> Tensor:
        """Algorithm 1, under the lines of its box. `train` repeats it until converged."""
        config = self.config
        # z_obs = softmax(...) z_pc, from the aligner
        z_obs = self.endpoint(features)
        # x_0 = a, x_T = z_obs
        x_T = z_obs + self.log_std.exp() * torch.randn_like(z_obs)  # [kl]
        # t ~ Uniform({1, ..., T})
        t = torch.randint(1, self.last + 1, (len(x_0), 1, 1))
        # Compute mu_theta and mu_gamma from (3)
        x_t = self.schedule.marginal(t).sample(x_0, x_T, torch.randn_like(x_0))
        mu_theta = step_mean(self.schedule, t, x_t, self.denoise(x_t, x_T, t), x_T)
        mu_gamma = step_mean(self.schedule, t, x_t, x_0, x_T)
        # Compute L_DB and L_align from (6) and (9)
        L_DB = bridge_loss(mu_theta, mu_gamma, self.weights[t - 1], POWER[config.weighting])
        L_align = clip_loss(x_0, x_T, config.tau) + config.beta * kl_loss(z_obs, self.log_std)
        # Gradient descent on L = L_DB + alpha L_align, Eq. 10
        return L_DB + config.alpha * L_align

    def generate(self, features: Tensor, calls: int, rng: torch.Generator | None) -> list[Tensor]:
        """Algorithm 2, in so many calls of the U-Net. Returns the path from x_T to x_0."""
        # x_T = z_obs
        x_T = self.endpoint(features)
        # for t = T to 1, here in a few long strides [sampling]
        calls = min(calls, self.last)
        times = [round(self.last * i / calls) for i in range(calls, -1, -1)]
        noise = torch.randn(calls, *x_T.shape, generator=rng).to(x_T)

        def denoise(x_t: Tensor, t: float) -> Tensor:
            x_0 = self.denoise(x_t, x_T, torch.full((len(x_t), 1, 1), t))
            return x_0.clamp(-1, 1)

        # x_{t-1} <- Update(x_t, x_T, epsilon_theta, epsilon, t) from (5); return x_0
        return sample(self.schedule, denoise, x_T, times, noise)


# ==== PART 2: USING IT. A reader of the paper can stop here. ====================================

# ---- Settings ----------------------------------------------------------------------------------


def require(condition: object, message: str) -> None:
    """Refuse bad input where it enters."""
    if not condition:
        raise ValueError(message)


@dataclass(frozen=True)
class Config:
    """The policy's settings."""

    horizon: int = 4  # actions predicted at once
    sampling_steps: int = 10  # calls of the U-Net for one chunk; more than T act as T
    lam: float = Schedule.lam  # noise level, for actions in [-1, 1]; the paper's 30 is 30/255
    gamma: float = Schedule.gamma  # the controller's penalty for missing x_T; may be inf
    T: int = Schedule.T  # time steps of the bridge
    predict: Prediction | None = None  # the U-Net's output; None: noise for elbo and printed
    weighting: Weighting = "equal"  # Eq. 6's weight and norm; the paper: printed
    alpha: float = 0.005  # Eq. 10: the weight of the alignment loss
    beta: float = 0.01  # Eq. 9: the weight of the KL term
    tau: float = 0.1  # Eq. 9: CLIP's temperature
    hand: tuple[int, ...] = ()  # the state columns of the hand's x, then of any fingertips' x
    points: int = 64  # points drawn from each cloud for a training step
    point_width: int = 64  # size d of the keys and queries
    queries: int = 16  # queries Q that the state makes
    features: int = 256  # size F of the fused observation, before it becomes x_T
    widths: tuple[int, int, int] = (32, 64, 128)  # channels at the U-Net's three levels
    steps: int = 3500  # training steps
    batch: int = 64  # frames in a training step
    lr: float = 2e-3  # AdamW's peak learning rate
    weight_decay: float = 0.1  # AdamW's weight decay
    layer_norm: bool = True  # Eq. 7: end the points' MLP with LayerNorm, or else with a ReLU
    strays: float = 0.05  # the largest share of a training cloud that is thrown about at random
    slip: float = 3.5  # with absolute targets and no hand: noise on the state, in mean moves

    def __post_init__(self) -> None:
        Schedule(self.lam, self.gamma, self.T)  # checks those three
        counts = "horizon sampling_steps points point_width queries features widths steps batch"
        for name in *counts.split(), "tau", "lr":
            require(np.all(np.array(getattr(self, name)) > 0), f"{name} must be positive")
        for name in "alpha", "beta", "hand", "weight_decay", "slip":
            require(np.all(np.array(getattr(self, name)) >= 0), f"{name} must not be negative")
        require(0 <= self.strays < 1, "strays is a share: from 0 up to, but not, 1")
        require(self.predict in (None, "x0", "noise"), "predict must be x0 or noise")
        require(self.weighting in POWER, f"weighting must be one of {', '.join(POWER)}")

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.lam, self.gamma, self.T)

    @property
    def prediction(self) -> Prediction:
        """What the U-Net predicts."""
        return self.predict or ("noise" if self.weighting in FOR_NOISE else "x0")

    def check_sampling(self, calls: int) -> None:
        enough = calls >= 3 or self.prediction == "x0"
        reason = "near T, the x_0 that a predicted noise implies is mostly error"
        require(enough, f"noise prediction needs at least 3 sampling steps: {reason}")


# ---- Data, and their units ---------------------------------------------------------------------

RARE = 0.006  # a value may be a glitch if it occurs in no more than this share of the frames
FAR = 2.0  # and if it lies this many times the others' range away from them
BOUND = 2.0  # a scaled input stops here: half its recorded range beyond either end
Array = NDArray[np.float32]


class Batch(NamedTuple):
    """Frames in the data's own units: what was seen, and the H actions that came next."""

    points: Tensor  # (B, P, D); (B, 0, 0) with no camera
    state: Tensor  # (B, S)
    actions: Tensor  # (B, H, A)


def floats(x: Any) -> Tensor:
    return torch.from_numpy(np.require(x, np.float32, ["C", "W"]))


def measured(points: Tensor) -> Tensor:
    """Which points are real: not a depth camera's NaN or infinite holes, nor zero padding."""
    size = points.abs().sum(-1)
    return (size > 0) & (size < math.inf)


def diagonal(clouds: Tensor) -> Tensor:
    """The diagonal of the box around a cloud, or around each of a batch."""
    if not clouds.numel():
        return torch.zeros(())
    return (clouds.amax(-2) - clouds.amin(-2)).norm(dim=-1)


def chunk(
    points: ArrayLike | None,
    state: ArrayLike,
    action: ArrayLike,
    episode_ends: ArrayLike,
    horizon: int,
) -> Batch:
    """Pair frame t with actions t to t + H - 1. Past an episode's end its last action repeats."""
    states, actions = floats(state), floats(action)
    clouds = torch.zeros(len(states), 0, 0) if points is None else floats(points)
    ends = np.ravel(episode_ends).astype(np.int64)
    ranks = clouds.ndim, states.ndim, actions.ndim
    require(ranks == (3, 2, 2), "expected shapes (N, P, D), (N, S) and (N, A)")
    lengths = {len(clouds), len(states), len(actions)}
    require(lengths == {ends[-1]}, "all arrays must have episode_ends[-1] frames")
    require(np.all(np.diff(ends, prepend=0) > 0), "episode_ends must rise: it is cumulative")
    clouds = clouds[..., :3]  # without colour
    faults = {
        "state is NaN or infinite": ~states.isfinite().all(1),
        "action is NaN or infinite": ~actions.isfinite().all(1),
    }
    if clouds.numel():
        seen = [measured(some).any(1) for some in clouds.split(256)]
        faults["point_cloud has only NaN, infinite or zero points"] = ~torch.cat(seen)
    for fault, where in faults.items():
        require(not where.any(), f"{fault} in frame {where.int().argmax()}")
    frames = np.arange(len(states))
    last = ends[np.searchsorted(ends, frames, side="right")] - 1
    index = np.minimum(frames[:, None] + np.arange(horizon), last[:, None])
    return Batch(clouds, states, actions[index])


def robust_range(x: Tensor, repeats: int = 1) -> tuple[Tensor, Tensor]:
    """Each column's lowest and highest value, but for rare ones far from all the others.

    A glitch may stand in `repeats` rows, as it does in overlapping chunks.
    """
    x = x.sort(0).values
    rare = min(repeats * math.ceil(RARE * len(x) / repeats), len(x) // 4)
    once = min(repeats, rare)
    varies = x[-1 - rare] > x[rare]  # if not, a value that recurs is the column's whole point
    low = torch.where(varies, x[rare], x[once])
    high = torch.where(varies, x[-1 - rare], x[-1 - once])
    sound = (x >= low - FAR * (high - low)) & (x <= high + FAR * (high - low))
    return x.where(sound, low).amin(0), x.where(sound, high).amax(0)


def wrap(x: Tensor, centre: Tensor | float, period: Tensor) -> Tensor:
    """Move angles by whole turns to where they are nearest the centre. Period 0: not an angle."""
    return x - period * ((x - centre) / period.clamp(min=1)).round()


class Scale(nn.Module):
    """Maps centre +- reach to +-1 and back. A column that never varied maps to 0."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(size))
        self.reach = nn.Buffer(torch.zeros(size))
        self.inverse = nn.Buffer(torch.zeros(size))

    def fit(self, low: Tensor, high: Tensor) -> None:
        self.centre[:] = (high + low) / 2
        self.reach[:] = (high - low) / 2
        varies = self.reach > 1e-7 + 3e-7 * self.centre.abs()  # by more than float32's rounding
        self.inverse[:] = torch.where(varies, 1 / self.reach, 0)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) * self.inverse

    def undo(self, x: Tensor) -> Tensor:
        return self.centre + x * self.reach


class Range(nn.Module):
    """Where each column of a recording lay, and which columns are angles that wrap around."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.low = nn.Buffer(torch.full([size], -math.inf))
        self.high = nn.Buffer(torch.full([size], math.inf))
        self.period = nn.Buffer(torch.zeros(size))
        self.heading = nn.Buffer(torch.zeros(size))  # an angle's mean direction
        self.middle = nn.Buffer(torch.zeros(size))  # of the turn in which it was recorded

    def fit(self, x: Tensor, repeats: int = 1) -> None:
        """An angle fills one turn, in radians or degrees, and jumps from end to end."""
        jump = x.diff(dim=0, prepend=x[:1]).abs()
        low, high = robust_range(x, repeats)
        for turn in 2 * math.pi, 360.0:
            for middle in 0.0, turn / 2:
                within = torch.maximum(high - middle, middle - low) < 0.501 * turn
                leaps = (jump > 0.95 * turn).any(0) & (high - low > 0.95 * turn)
                angle = within & leaps
                phase = x[:, angle] * 2 * math.pi / turn
                heading = torch.atan2(phase.sin().mean(0), phase.cos().mean(0))
                self.heading[angle] = heading * turn / (2 * math.pi)
                self.period[angle] = turn
                self.middle[angle] = middle
        self.low[:], self.high[:] = robust_range(self.unwrap(x), repeats)

    def unwrap(self, x: Tensor) -> Tensor:
        """Move each angle's jump to the side opposite its heading."""
        return wrap(x, self.heading, self.period)

    def clip(self, x: Tensor) -> Tensor:
        """The nearest values within the range, with angles as they were recorded."""
        return wrap(self.unwrap(x).clamp(self.low, self.high), self.middle, self.period)


def bulk(x: Tensor) -> Tensor:
    """The width of the middle nine tenths of each column."""
    x = x.sort(0).values
    return x[-1 - len(x) // 20] - x[len(x) // 20]


def followed(state: Tensor, action: Tensor, recorded: Range) -> Tensor:
    """(S, A), with a 1 where an action is an absolute target that a state column follows.

    Such an action stays near that column, and varies much less as an offset from it.
    """
    follows = torch.zeros(state.shape[1], action.shape[1])
    for j, column in enumerate(recorded.unwrap(action).T):
        offsets = wrap(column[:, None] - state, 0, recorded.period[j])
        near = offsets.median(0).values.abs() < bulk(column)
        bulks = bulk(offsets).where(near, math.inf)
        switch = len(column.unique()) <= 3  # a gripper: what matters is its setting
        if bulks.min() < 0.7 * bulk(column) and not switch:
            follows[bulks.argmin(), j] = 1
    return follows


class Workspace(nn.Module):
    """The box in which points make sense: the recorded one, grown by half its diagonal."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.low = nn.Buffer(torch.full([dim], -math.inf))
        self.high = nn.Buffer(torch.full([dim], math.inf))

    def fit(self, *places: Tensor) -> None:
        corners = torch.stack([corner for some in places for corner in robust_range(some)])
        low, high = corners.aminmax(dim=0)
        margin = (high - low).norm() / 2
        self.low[:] = low - margin
        self.high[:] = high + margin

    def forward(self, points: Tensor) -> Tensor:
        """Which points to use."""
        return measured(points) & ((points >= self.low) & (points <= self.high)).all(-1)

    def draw(self, clouds: Tensor, count: int, strays: float) -> Tensor:
        """`count` usable points of each cloud. A few become strays, so that those are ignored."""
        usable = self(clouds)
        count = min(count, clouds.shape[1])
        rank = torch.arange(count, device=clouds.device)
        order = (usable + torch.rand_like(clouds[..., 0])).topk(count).indices  # usable ones first
        order = order.gather(1, rank % usable.sum(1, keepdim=True).clamp(min=1))
        points = clouds.take_along_dim(order[..., None], 1)
        share = strays * torch.rand_like(points[:, :1, 0]) ** 2  # most clouds get few or none
        stray = (rank + 1 <= share * count) | ~usable.any(1, keepdim=True)
        anywhere = self.low.lerp(self.high, torch.rand_like(points))
        return torch.where(stray[..., None], anywhere, points)


# ---- The policy --------------------------------------------------------------------------------

# An encoder is made from (config, dim, state), and a head from (config, action).
Part = Callable[..., Any]


class BridgePolicy(nn.Module):
    """An encoder and an action head, and the way between the data's units and theirs."""

    parts: tuple[Part, Part] = Aligner, Bridge  # the encoder and head, unless others are passed

    def __init__(
        self,
        config: Config,
        dim: int,
        state: int,
        action: int,
        encoder: Part | None = None,
        head: Part | None = None,
    ) -> None:
        super().__init__()
        require(all(i + dim <= state for i in config.hand), f"hand must fit {state} state numbers")
        require(dim or not config.hand, "hand places the hand in a cloud, and there is none")
        self.config = replace(config, predict=config.prediction)
        self.sizes = dim, state, action
        self.notes: dict[str, Any] = {}  # saved with the weights: the sensor's settings, say
        self.aligner = (encoder or self.parts[0])(self.config, dim, state)
        self.head = (head or self.parts[1])(self.config, action)
        self.workspace = Workspace(dim)
        self.state_range = Range(state)
        self.action_range = Range(action)
        self.follows = nn.Buffer(torch.zeros(state, action))
        self.scale_points = Scale(dim)
        self.scale_state = Scale(state)
        self.scale_action = Scale(action)
        self.bound = nn.Buffer(torch.full([state], math.inf))  # on the scaled state
        self.cloud_size = 0.0  # how wide a recorded cloud typically was
        self.layout: tuple[int, list[int]] | None = None  # a wider state's size, and our columns
        self.trained = False

    @classmethod
    def for_data(
        cls, data: Batch, config: Config, encoder: Part | None = None, head: Part | None = None
    ) -> Self:
        """An untrained policy whose sizes and scaling suit the data."""
        require(data.actions.shape[1] == config.horizon, "the data were chunked to another horizon")
        config.check_sampling(config.sampling_steps)
        if config.predict == "x0" and config.weighting in FOR_NOISE:
            problem = f"with x0, the {config.weighting} weights train little but t = 1"
            warnings.warn(f"{problem}: leave predict unset to predict the noise", stacklevel=2)
        sizes = data.points.shape[2], data.state.shape[1], data.actions.shape[2]
        policy = cls(config, *sizes, encoder, head)
        policy.fit_observations(data.points, data.state)
        policy.fit_actions(data.state, data.actions)
        return policy

    def fit_observations(self, clouds: Tensor, state: Tensor) -> None:
        self.state_range.fit(state)
        self.bound[:] = BOUND
        low = self.state_range.low.clone()
        high = self.state_range.high.clone()
        if dim := clouds.shape[2]:
            some = clouds[:: 1 + clouds.numel() // 10**6]  # plenty, however long the recording
            hands = [state[:, i : i + dim] for i in self.config.hand[:1]]
            self.workspace.fit(some[measured(some)], *hands)
            self.cloud_size = float(np.median([diagonal(c[measured(c)]) for c in some[:200]]))
            variance, centre = torch.var_mean(some[self.workspace(some)], 0, correction=0)
            for hand in hands:  # the scene includes the hand
                variance += (hand.clamp(*robust_range(hand)) - centre).square().mean(0)
            radius = variance.sum().sqrt()  # one length for all axes keeps shapes undistorted
            self.scale_points.fit(centre - radius, centre + radius)
            for i in self.config.hand:  # positions are scaled as points are
                low[i : i + dim] = centre - radius
                high[i : i + dim] = centre + radius
                self.bound[i : i + dim] = (self.workspace.high - self.workspace.low) / radius
        self.scale_state.fit(low, high)

    def fit_actions(self, state: Tensor, actions: Tensor) -> None:
        horizon = actions.shape[1]
        self.action_range.fit(actions.transpose(0, 1).flatten(0, 1), horizon)  # in time order
        self.follows[:] = followed(state, actions[:, 0], self.action_range)
        absolute = self.follows.any(0)
        low, high = robust_range(self.offsets(state, actions).flatten(0, 1), horizon)
        farthest = torch.maximum(-low, high)  # a robot that overshoots must be able to come back
        self.scale_action.fit(low.where(~absolute, -farthest), high.where(~absolute, farthest))
        lead = self.target(state, actions)[:, :2, absolute].abs().mean(0)  # of two actions
        stale = lead[0] <= lead[-1] / 5  # the first should lead half as far as the second
        fix = "an action says where to go next, so record action[t] = state[t + 1]"
        require(2 * stale.sum() <= len(stale), f"each action repeats its frame's state: {fix}")

    def offsets(self, state: Tensor, actions: Tensor) -> Tensor:
        """Actions, with absolute targets as offsets from the state columns that follow them."""
        origin = (state @ self.follows)[:, None]
        centre = self.action_range.heading * (1 - self.follows.sum(0))
        return wrap(actions - origin, centre, self.action_range.period)

    def target(self, state: Tensor, actions: Tensor) -> Tensor:
        """x_0: the actions as the head learns them."""
        return self.scale_action(self.offsets(state, actions)).clamp(-1, 1)

    def command(self, state: Tensor, x_0: Tensor) -> Tensor:
        """The way back, to actions that lie within the recorded range."""
        origin = (state @ self.follows)[:, None]
        return self.action_range.clip(origin + self.scale_action.undo(x_0))

    def observe(self, points: Tensor, state: Tensor) -> Tensor:
        """The features, (B, F), of usable points and a state in the data's units."""
        state = self.scale_state(self.state_range.unwrap(state))
        state = state.clamp(-self.bound, self.bound)
        return self.aligner(self.scale_points(points), state)

    def endpoint(self, features: Tensor) -> Tensor:
        """The bridge's x_T."""
        return self.head.endpoint(features)

    def loss(self, features: Tensor, x_0: Tensor) -> Tensor:
        """The head's loss: for the bridge, Algorithm 1 and Eq. 10."""
        self.trained = True
        return self.head.loss(features, x_0)

    def generate(self, features: Tensor, calls: int, rng: torch.Generator | None) -> list[Tensor]:
        """The head's path to x_0: for the bridge, Algorithm 2."""
        return self.head.generate(features, calls, rng)

    def forward(
        self, points: Tensor, state: Tensor, calls: int, rng: torch.Generator | None = None
    ) -> Tensor:
        """`act` on a batch of tensors with usable points, and with no checks."""
        path = self.generate(self.observe(points, state), calls, rng)
        return self.command(state, path[-1])

    @torch.inference_mode()
    def act(
        self,
        points: ArrayLike | None,
        state: ArrayLike,
        steps: int | None = None,
        seed: int | None = None,
    ) -> Array:
        """The next H actions in the data's units, (H, A), for points (P, D) and a state (S,).

        A batch, (B, P, D) and (B, S), gives (B, H, A). `steps` replaces config.sampling_steps,
        and a seed fixes the sampler's noise.
        """
        calls = self.sampling_calls(steps)
        self.warn_if_untrained()
        if self.training:
            self.eval()
        clouds, states = self.as_tensors(points, state)
        single = states.ndim == 1
        if single:
            clouds = self.usable_points(clouds)[None]
            states = states[None]
        elif not self.workspace(clouds).all():  # each cloud keeps a number of points of its own
            return np.stack(
                [self.act(*one, calls, seed) for one in zip(clouds.cpu(), states.cpu())]
            )
        size = diagonal(clouds)
        tiny = (size > 0) & (size < self.cloud_size / 200)
        require(not tiny.any(), "the cloud is hundreds of times too small: check its units")
        rng = None if seed is None else torch.Generator().manual_seed(int(seed))
        actions = self(clouds, states, calls, rng).cpu().numpy()
        require(np.isfinite(actions).all(), "no finite action: check the observation's units")
        return actions[0] if single else actions

    def sampling_calls(self, asked: int | None) -> int:
        calls = self.config.sampling_steps if asked is None else asked
        require(calls >= 1, "steps must be at least 1")
        if calls < 3 and self.bound.isfinite().all():  # format 1 had no bounds, and took any count
            self.config.check_sampling(calls)
        return calls

    def as_tensors(self, points: ArrayLike | None, state: ArrayLike) -> tuple[Tensor, Tensor]:
        """An observation in the layout that was recorded, as tensors of the networks' sizes."""
        dim, size, _ = self.sizes
        states = floats(state)
        if self.layout and states.shape[-1:] == (self.layout[0],):
            states = states[..., self.layout[1]]
        require(points is not None or not dim, "this policy was trained with points: give some")
        clouds = floats(points) if dim else torch.zeros(*states.shape[:-1], 0, 0)
        if dim == 3 and clouds.ndim > 1 and clouds.shape[-1] in (4, 6) and clouds.shape[-2] != 3:
            clouds = clouds[..., :3]  # without colour
        fits = clouds.ndim in (2, 3) and clouds.shape[-1] == dim
        require(fits, f"points must be (P, {dim}) or (B, P, {dim}), not {tuple(clouds.shape)}")
        shape = *clouds.shape[:-2], size
        require(states.shape == shape, f"the state must be {shape}, not {tuple(states.shape)}")
        require(states.isfinite().all(), "the state holds NaN or infinite numbers")
        return clouds.to(self.follows), states.to(self.follows)

    def usable_points(self, cloud: Tensor) -> Tensor:
        """One cloud without its holes and far-off points. If most are far off, it is refused."""
        real = measured(cloud).sum()
        require(real or not self.sizes[0], "a cloud has no usable point: all are NaN, inf or zero")
        cloud = cloud[self.workspace(cloud)]
        cause = "check the cloud's units and frame"
        require(2 * len(cloud) >= real, f"most points lie far from all recorded ones: {cause}")
        return cloud

    def warn_if_untrained(self) -> None:
        if not self.trained:
            cause = "train() is a generator, so loop over it"
            warnings.warn(f"this policy is untrained: {cause}", stacklevel=3)

    def save(self, path: str | Path) -> None:
        """Write one file of tensors and plain values."""
        self.warn_if_untrained()
        about = {name: getattr(self, name) for name in ("sizes", *FACTS)}
        about["config"] = asdict(self.config)
        saved = json.loads(json.dumps(about, default=plain))
        saved |= {"format": FORMAT, "kind": self.kind, "weights": self.state_dict()}
        write_atomically(path, lambda file: torch.save(saved, file))

    @property
    def kind(self) -> str:
        return f"{type(self.head).__name__} on {type(self.aligner).__name__}"

    @classmethod
    def load(cls, path: str | Path, encoder: Part | None = None, head: Part | None = None) -> Self:
        """Read a policy onto the CPU. Nothing in the file is run, so pass your own parts again."""
        saved = read_saved(path)
        settings: Any = {k: tuple(v) if type(v) is list else v for k, v in saved["config"].items()}
        dim, state, action = saved["sizes"]
        policy = cls(Config(**settings), dim, state, action, encoder, head)
        fix = "pass its head and encoder to load"
        kind, weights = saved["kind"], saved["weights"]
        require(kind == policy.kind, f"{path} holds {kind}, not {policy.kind}: {fix}")
        if saved["format"] == 1:
            weights = upgrade_weights(weights, policy)
        policy.load_state_dict(weights)
        for name in FACTS:
            setattr(policy, name, saved[name])
        return policy


# ---- Training ----------------------------------------------------------------------------------

WARM_UP = 100  # steps over which the learning rate rises, before it falls along a cosine


def make_optimiser(policy: BridgePolicy) -> torch.optim.AdamW:
    """The paper has Adam, at a rate of 1e-4. [optimiser]"""
    decay = policy.config.weight_decay
    return torch.optim.AdamW(policy.parameters(), betas=(0.9, 0.99), weight_decay=decay, fused=True)


def train(
    policy: BridgePolicy,
    data: Batch,
    augment: Callable[[Batch], Batch] = lambda batch: batch,
    optimiser: torch.optim.Optimizer | None = None,
    done: int = 0,
) -> Iterator[Tensor]:
    """Algorithm 1's loop. It yields each step's loss, so logging and saving are the caller's.

    To go on from an earlier run, pass its optimiser and the number of steps done.
    """
    config = policy.config
    optimiser = optimiser or make_optimiser(policy)
    data = Batch(*(x.to(policy.follows.device) for x in data))
    ahead = policy.target(data.state, data.actions)[:, -1] * policy.scale_action.reach
    move = policy.follows @ ahead.abs().mean(0) / config.horizon  # of each state column, in a step
    slip = 0 if config.hand else config.slip * move  # teaches the way back to an absolute target
    for step in range(done, config.steps):
        if not policy.training:
            policy.train()
        frames = torch.randint(len(data.state), (config.batch,))
        points = data.points[frames]
        if points.numel():
            points = policy.workspace.draw(points, config.points, config.strays)
        state = data.state[frames]
        state[::2] += slip * torch.randn_like(state[::2])  # in every second frame
        points, state, actions = augment(Batch(points, state, data.actions[frames]))
        loss = policy.loss(policy.observe(points, state), policy.target(state, actions))
        rate = min((step + 1) / WARM_UP, (1 + math.cos(math.pi * step / config.steps)) / 2)
        for group in optimiser.param_groups:
            group["lr"] = config.lr * rate
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.detach()


# ---- Files -------------------------------------------------------------------------------------

FORMAT = 2
FACTS = "notes", "cloud_size", "layout", "trained"  # saved beside the weights


def plain(x: Any) -> Any:
    """A path, a tensor or a NumPy value as JSON can hold it."""
    return os.fspath(x) if isinstance(x, os.PathLike) else x.tolist()


def write_atomically(path: str | Path, write: Callable[[Any], object]) -> None:
    """Write beside `path`, then rename: a kill leaves the old file or the new, never a part."""
    unfinished = Path(f"{path}.partial")
    unfinished.parent.mkdir(parents=True, exist_ok=True)
    write(content := io.BytesIO())  # so that a full disk raises OSError, whoever writes
    try:
        with open(unfinished, "wb") as file:
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def read_saved(path: str | Path) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
            version = saved["format"]
        except Exception as error:  # a damaged file fails in many ways
            raise ValueError(f"{path} is not a saved policy, or is cut off") from error
    require(version in (1, FORMAT), f"{path} has format {version}: upgrade bridgepolicy")
    return upgrade(saved) if version == 1 else saved


def upgrade(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1's description of a policy, in today's terms."""
    head = saved["kind"].removesuffix("OnDP3").removesuffix("Policy")
    encoder = "DP3Encoder" if saved["kind"].endswith("OnDP3") else "Aligner"
    config = saved["config"] | {"layer_norm": False, "strays": 0.0, "slip": 0.0}
    if head == "Flow":  # it took one step, whatever its setting
        config["sampling_steps"] = 1
    facts = {"cloud_size": 0.0, "layout": None, "trained": True}
    return saved | facts | {"kind": f"{head} on {encoder}", "config": config}


def upgrade_weights(old: dict[str, Tensor], policy: BridgePolicy) -> dict[str, Tensor]:
    """Today's networks contain format 1's: new inputs and taps get zeros, old factors fold in."""
    new = policy.state_dict()
    for name, value in old.items():
        name = name.replace("steer.0", "context")
        new |= {place: value for place in (name, f"head.{name}") if place in new}
    layers = {"first": "down1.conv", "down1": "down2.conv", "down2": "bottom.conv"}
    layers |= {"up2": "up2.conv", "up1": "up1.conv", "last": "out"}
    for before, after in layers.items():  # a Linear layer is a convolution's centre tap
        linear = old[f"unet.{before}.weight"]
        taps = new[f"head.unet.{after}.weight"].zero_()
        taps[:, : linear.shape[1], taps.shape[2] // 2] = linear
        new[f"head.unet.{after}.bias"] = old[f"unet.{before}.bias"]
    for part in "weight", "bias":  # one layer made all the blocks' FiLM
        films = [name for name in new if name.endswith(f".film.{part}")]
        new |= zip(films, old[f"unet.steer.1.{part}"].split([len(new[name]) for name in films]))
    if isinstance(policy.aligner, Aligner):
        dim, state, _ = policy.sizes
        config = policy.config
        tips = dim * len(config.hand[1:])
        o_s = torch.tensor([0.5 if config.hand else 1] * state + [6 / ZOOM] * tips)
        o_pc = torch.tensor([0.5] * dim + [2 / ZOOM] * dim + [3 / ZOOM] * (dim + 1))
        new["aligner.point_mlp.0.weight"] *= o_pc
        new["aligner.state_mlp.0.weight"] *= o_s
        places, rest = old["aligner.fuse.0.weight"].split([config.queries * dim, state + tips], 1)
        answers = F.pad(places.unflatten(1, (-1, dim)) * 4 / ZOOM, (0, VALUES)).flatten(1)
        new["aligner.summary.0.weight"] = torch.cat([answers, rest * o_s], 1)
        for name in "0.bias", "2.weight", "2.bias":
            new[f"aligner.summary.{name}"] = old[f"aligner.fuse.{name}"]
        for part in "weight", "bias":
            new[f"aligner.state_mlp.2.{part}"] *= 8
    return new
