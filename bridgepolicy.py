"""BridgePolicy: a robot policy that walks a diffusion bridge from an observation to an action.

An unofficial implementation of Liu et al., "Sample from What You See" (arXiv 2512.07212), with the
symbols and equation numbers of its review version. A diffusion policy starts from noise and is told
about the observation. Here the observation *is* the start:

    points, state --aligner--> x_T --sampler and U-Net--> x_0, the next few actions

Part 1 is the paper, from the bridge to Algorithms 1 and 2. Part 2 puts it to use.

Shapes: B batch, P points, D coordinates of a point, S state numbers, H horizon, A action numbers,
and in the aligner Q queries, d numbers in a query or key, V numbers in a value, F features.
Every x has the shape of an action chunk, (B, H, A). Time runs from 0 (action) to T (observation).
A [tag] marks a departure from the printed paper; docs/paper.md explains each one.
"""

import io
import json
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.util import find_spec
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

# ---- The bridge: Eq. 1 to 5 --------------------------------------------------------------------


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

    def theta(self, t: Time) -> Tensor:
        """The rate at which x drifts towards x_T. Any positive one would do: take it as given."""
        return height(self.T) * cosine(t, self.T)  # Eq. 11, at the end of this part

    def theta_bar(self, t: Time) -> Tensor:
        """The integral of theta from 0 to t."""
        return height(self.T) * cosine_area(t, self.T)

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
        In the paper's symbols, c_s = rho_t / rho_s and c_0 = (kappa_t - c_s kappa_s) / kappa_0.
        Its rho_t is sigma2(0, t), and its kappa_t is 1 / gamma + sigma2(t, T), each over lam^2
        and times the exponential of theta's integral over the same stretch of time.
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

SHARP = 8.0  # LayerNorm's first weight. At 1, queries start too blurred to find small things
VALUES = 8  # learned features in a point's value, beside its place


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Eq. 8: each of Q queries averages the values of the points whose keys match it. [attention]

    Shapes: queries (B, Q, d), keys (B, P, d), values (B, P, V); the result is (B, Q, V).
    """
    scores = queries @ keys.mT / math.sqrt(keys.shape[-1])  # (B, Q, P)
    return scores.softmax(-1) @ values


def mlp(*sizes: int) -> nn.Sequential:
    """Linear layers of these sizes, each followed by a ReLU."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers)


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
        o_pc, o_s, places = from_hand(points, state, self.hand)  # the observation; see below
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


# ---- Our addition: the aligner's view from the hand --------------------------------------------

NEAR = 0.12  # how far "near the hand" reaches, in radii of the scene: a few centimetres
ZOOM = 4.0  # enlarges what is measured from the hand, so that it outweighs absolute positions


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


# ---- Eq. 11: the shape of theta ----------------------------------------------------------------

OFFSET = 0.008  # Eq. 11's s
THETA_BAR_T = -math.log(0.005)  # uncontrolled, 0.5% of x_0 is left at T, as in UniDB [scale]


def cosine(t: Time, T: int) -> Tensor:
    """Eq. 11, the flipped cosine, which rises from 0 to 1."""
    t = torch.as_tensor(t, dtype=torch.float64)
    angle = (t / T + OFFSET) / (1 + OFFSET) * math.pi / 2
    first = OFFSET / (1 + OFFSET) * math.pi / 2
    return 1 - angle.cos() ** 2 / math.cos(first) ** 2


def cosine_area(t: Time, T: int) -> Tensor:
    """The integral of Eq. 11 from 0 to t, by cos^2 a = (1 + cos 2a) / 2."""
    t = torch.as_tensor(t, dtype=torch.float64)
    speed = math.pi / 2 / (1 + OFFSET) / T  # of Eq. 11's angle
    first = OFFSET * T * speed
    turned = speed * t
    under_cos2 = (turned + turned.sin() * (2 * first + turned).cos()) / (2 * speed)
    return t - under_cos2 / math.cos(first) ** 2


@cache
def height(T: int) -> float:
    """The factor on Eq. 11 that makes its whole integral THETA_BAR_T."""
    return THETA_BAR_T / float(cosine_area(T, T))


# ==== PART 2: USING IT. A reader of the paper can stop here. ====================================

# ---- Settings ----------------------------------------------------------------------------------


class Refused(ValueError):
    """An observation that the policy will not act on, such as a dead camera's."""


def require(condition: object, message: str, kind: type[Exception] = ValueError) -> None:
    """Refuse bad input where it enters."""
    if not condition:
        raise kind(message)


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

    def __post_init__(self) -> None:
        Schedule(self.lam, self.gamma, self.T)  # checks those three
        counts = "horizon sampling_steps points point_width queries features widths steps batch"
        for name in *counts.split(), "tau", "lr":
            require(np.all(np.array(getattr(self, name)) > 0), f"{name} must be positive")
        for name in "alpha", "beta", "hand", "weight_decay":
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


# ---- Data, and their units ---------------------------------------------------------------------

RARE = 0.006  # a value stands out if no more than this share of the frames are like it,
FAR = 2.0  # and if it lies this many times the others' range away from them


class Batch(NamedTuple):
    """Frames in the data's own units: what was seen, and the H actions that came next."""

    points: Tensor  # (B, P, D); (B, 0, 0) with no camera; or whatever your own encoder takes
    state: Tensor  # (B, S)
    actions: Tensor  # (B, H, A)


class Columns(NamedTuple):
    """What the numbers mean. This file never guesses it; bridgelab.cleaning.clean works it out."""

    state: Mapping[int, float] = {}  # an angle's whole turn, or 0: take the column as it is
    action: Mapping[int, float] = {}  # the same
    targets: Mapping[int, int] | None = None  # for an absolute target, the state that follows it


def tensor(x: Any, dtype: Any = None) -> Tensor:
    """Fractions become float32. Whole numbers, such as pixels, stay as they are."""
    x = np.asarray(x, dtype)
    return torch.from_numpy(np.require(x, "f4" if x.dtype.kind == "f" else x.dtype, ["C", "W"]))


def chunk(points: Any, state: Any, action: Any, episode_ends: ArrayLike, horizon: int) -> Batch:
    """Pair frame t with actions t to t + H - 1. Past an episode's end its last action repeats."""
    state, action = tensor(state, np.float32), tensor(action, np.float32)
    points = torch.zeros(len(state), 0, 0) if points is None else tensor(points)
    ends = np.ravel(episode_ends).astype(np.int64)
    require(state.ndim == action.ndim == 2, "the state must be (N, S) and the action (N, A)")
    require(len(points) == len(state) == len(action) == ends[-1], "N must be episode_ends[-1]")
    require(np.all(np.diff(ends, prepend=0) > 0), "episode_ends must rise: it is cumulative")
    for name, x in ("state", state), ("action", action):
        bad = ~x.isfinite().all(1)
        require(not bad.any(), f"{name} is NaN or infinite in frame {bad.int().argmax()}")
    frames = np.arange(len(state))
    last = np.repeat(ends - 1, np.diff(ends, prepend=0))  # of each frame's episode
    return Batch(points, state, action[np.minimum(frames[:, None] + range(horizon), last[:, None])])


def robust_range(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's lowest and highest value, without the few that stand out."""
    x = x.sort(0).values
    rare = min(math.ceil(RARE * len(x)), len(x) // 4)
    varies = x[-1 - rare] > x[rare]  # if not, a value that recurs is the column's whole point
    low = torch.where(varies, x[rare], x[min(1, rare)])
    high = torch.where(varies, x[-1 - rare], x[-1 - min(1, rare)])
    sound = (x >= low - FAR * (high - low)) & (x <= high + FAR * (high - low))
    return x.where(sound, low).amin(0), x.where(sound, high).amax(0)


def check_meaning(data: Batch, columns: Columns) -> None:
    """Refuse actions that say nothing, and what has two readings unless one is declared."""
    action = data.actions[:, 0]
    lead = (data.actions[:, :2][:, -1] - action).abs()  # how far the next action goes
    moving = action != action.roll(-1, 0)
    copies = [(moving & ((action - x[:, None]).abs() <= lead / 5)).sum(0) for x in data.state.T]
    stale = torch.stack(copies).amax(0) > 0.6 * moving.sum(0)
    varied = torch.tensor([len(column.unique()) > 3 for column in action.T])  # unlike a switch
    fix = "each action repeats its frame's state: record action[t] = state[t + 1]"
    require(2 * (stale & varied).sum() <= varied.sum(), fix)

    fix = "let bridgelab.cleaning.clean read the recording, or give for_data the columns"
    goes_on = (data.actions[:-1, 1:] == data.actions[1:, :-1]).flatten(1).all(1)  # chunks overlap
    for name, x, known in ("state", data.state, columns.state), ("action", action, columns.action):
        jumps = x.diff(dim=0)[goes_on, :, None].abs() / torch.tensor([2 * math.pi, 360])
        turning = {*((jumps > 0.95) & (jumps < 1.002)).nonzero()[:, 1].tolist()} - {*known}
        require(not turning, f"{name} column {turning} jumps a whole turn, as an angle does: {fix}")

    episode = F.pad((~goes_on).cumsum(0), (1, 0))
    wild = action != action.clamp(*robust_range(action))
    for j in {*wild.nonzero()[:, 1].tolist()} - {*columns.action}:
        usual = 2 * len(episode[wild[:, j]].unique()) > 2 + episode[-1]  # as a trigger's pull is
        require(usual, f"action column {j} is wild in frame {wild[:, j].int().argmax()}: {fix}")


class Scale(nn.Module):
    """Maps centre +- reach to +-1 and back. A column that never varied maps to 0."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(size))
        self.reach = nn.Buffer(torch.zeros(size))
        self.inverse = nn.Buffer(torch.zeros(size))
        self.low = nn.Buffer(torch.full([size], -math.inf))  # no value is believed beyond these
        self.high = nn.Buffer(torch.full([size], math.inf))
        self.period = nn.Buffer(torch.zeros(size))  # an angle's whole turn
        self.heading = nn.Buffer(torch.zeros(size))  # its mean direction
        self.middle = nn.Buffer(torch.zeros(size))  # of the turn in which it was recorded

    def fit(self, low: Tensor, high: Tensor, columns: slice = slice(None)) -> None:
        self.centre[columns] = (high + low) / 2
        self.reach[columns] = (high - low) / 2
        varies = self.reach > 1e-7 + 3e-7 * self.centre.abs()  # by more than float32's rounding
        self.inverse[:] = torch.where(varies, 1 / self.reach, 0)

    def fit_angles(self, x: Tensor, turns: Mapping[int, float]) -> Tensor:
        """Returns x with each angle's jump moved to the side opposite its heading."""
        for i in filter(turns.get, turns):
            self.period[i] = turn = turns[i]
            self.heading[i] = (2j * math.pi * x[:, i] / turn).exp().mean().angle() * turn / math.tau
            self.middle[i] = ((x[:, i].min() + x[:, i].max()) / turn).round() * turn / 2
        return self.wrap(x, self.heading)

    def wrap(self, x: Tensor, about: Tensor | float) -> Tensor:
        """Move angles by whole turns, to where they are nearest `about`."""
        return x - self.period * ((x - about) / self.period.where(self.period > 0, 1)).round()

    def hold(self, x: Tensor) -> Tensor:
        return self.wrap(x, self.heading).clamp(self.low, self.high)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) * self.inverse

    def undo(self, x: Tensor | float) -> Tensor:
        return self.centre + x * self.reach


# ---- Observations ------------------------------------------------------------------------------

BEYOND = "the data lie beyond this policy's ranges: make a new one with for_data, from all of them"


def measured(points: Tensor) -> Tensor:
    """Which points are real: not a depth camera's NaN or infinite holes, nor zero padding."""
    size = points.abs().sum(-1)
    return (size > 0) & (size < math.inf)


def diagonal(points: Tensor) -> Tensor:
    return (points.amax(0) - points.amin(0)).norm()


class Cloud(Scale):
    """The eye for points: all that is done to them before an encoder sees them.

    An encoder of anything else gets that untouched, or names a class like this one as its `eye`.
    """

    def __init__(self, config: Config, dim: int, state: int) -> None:
        super().__init__(dim)
        require(all(i + dim <= state for i in config.hand), f"hand must fit {state} state numbers")
        self.config = config
        self.dim = dim
        self.size = nn.Buffer(torch.zeros(()))  # how wide a recorded cloud typically was

    def survey(self, data: Batch, scale_state: Scale) -> None:
        """Measure a recording. Points count within its box, grown by half the diagonal."""
        some = data.points[:: 1 + data.points.numel() // 10**6, :, : self.dim].float()  # plenty
        require(measured(some).any(), "point_cloud has only NaN, infinite or zero points")
        places = [slice(i, i + self.dim) for i in self.config.hand]
        scene = [some[measured(some)], *(data.state[:, place] for place in places[:1])]
        scene = [x.clamp(*robust_range(x)) for x in scene]  # the points, and any hand
        centre = scene[0].mean(0)
        radius = sum((x - centre).square().sum(1).mean() for x in scene) ** 0.5
        self.fit(centre - radius, centre + radius)  # one length keeps shapes undistorted
        whole = torch.cat(scene)
        self.low[:] = whole.amin(0) - diagonal(whole) / 2
        self.high[:] = whole.amax(0) + diagonal(whole) / 2
        self.size.fill_(np.median([diagonal(self.accept(cloud)[0]) for cloud in some[:200]]))
        for place in places:  # positions in the state are scaled as points are
            scale_state.fit(centre - radius, centre + radius, place)
            scale_state.low[place], scale_state.high[place] = self.low, self.high

    def usable(self, points: Tensor) -> Tensor:
        return measured(points) & ((points >= self.low) & (points <= self.high)).all(-1)

    def prepare(self, recorded: Tensor) -> Callable[[Tensor], Tensor]:
        """To train: a function from frame numbers to some usable points of each."""
        clouds = recorded[..., : self.dim].float()
        real = torch.cat([measured(some).sum(1) for some in clouds.split(256)])
        require(real.all(), f"point_cloud has only NaN or zero points in frame {real.argmin()}")
        usable = torch.cat([self.usable(some) for some in clouds.split(256)])
        require(usable.sum() > 0.9 * real.sum(), BEYOND)
        rank = torch.arange(min(self.config.points, clouds.shape[1]), device=clouds.device)

        def draw(frames: Tensor) -> Tensor:
            good = usable[frames]
            order = (good + torch.rand(good.shape, device=good.device)).topk(len(rank)).indices
            order = order.gather(1, rank % good.sum(1, keepdim=True).clamp(min=1))
            points = clouds[frames[:, None], order]
            share = self.config.strays * torch.rand_like(points[:, :1, 0]) ** 3  # mostly small
            stray = (torch.rand_like(points[..., 0]) < share) | ~good.any(1, keepdim=True)
            anywhere = self.low.lerp(self.high, torch.rand_like(points))
            return torch.where(stray[..., None], anywhere, points)  # so that strays get ignored

        return draw

    def accept(self, seen: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """To act: the usable points of one cloud, and which reasons to refuse it apply."""
        coloured = self.dim == 3 and seen.shape[1:] in [(4,), (6,)] and len(seen) != 3
        fits = coloured or seen.shape[1:] == (self.dim,)
        require(fits, f"each state needs points (P, {self.dim}), not {tuple(seen.shape)}")
        cloud = F.pad(seen[:, : self.dim].float(), (0, 0, 0, 1))  # a hole, so that none is empty
        usable = self.usable(cloud)
        count = usable.sum()
        points = cloud[usable | (count == 0)]
        size = diagonal(points)
        return points, {
            "most points are far off: check the units and frame": 2 * count < measured(cloud).sum(),
            "a cloud has no usable point: all are NaN, infinite or zero": count == 0,
            "the cloud is far too small: check its units": (size > 0) & (size < self.size / 200),
        }

    def show(self, seen: Tensor, state: Tensor) -> Tensor:
        return self(seen[..., : self.dim])


# ---- The policy --------------------------------------------------------------------------------

Part = Callable[..., Any]  # an encoder, made from (config, dim, state); a head, (config, action)
UNDECLARED = Columns()


class BridgePolicy(nn.Module):
    """An encoder and an action head, and the way between the data's units and theirs."""

    def __init__(
        self, config: Config, *sizes: Any, encoder: Part = Aligner, head: Part = Bridge
    ) -> None:
        super().__init__()
        dim, state, action = self.sizes = sizes  # dim: a cloud's D, 0, or another thing's shape
        fix = "transpose (N, 3, P), keep xyz alone, or pass an encoder for images"
        require(type(dim) is int or encoder is not Aligner, f"a cloud is (P, 3), not {dim}: {fix}")
        require(dim or not config.hand, "hand places the hand in a cloud, and there is none")
        eye = getattr(encoder, "eye", Cloud if dim and type(dim) is int else None)
        self.config = replace(config, predict=config.prediction)
        self.notes: dict[str, Any] = {}  # saved with the weights: the sensor's settings, say
        self.eye: Any = eye(self.config, dim, state) if eye else None
        self.aligner = encoder(self.config, dim, state)
        self.head = head(self.config, action)
        self.scale_state = Scale(state)
        self.scale_action = Scale(action)
        self.follows = nn.Buffer(torch.zeros(state, action))  # 1: learnt as an offset from it
        self.trained = nn.Buffer(torch.tensor(False))

    @classmethod
    def for_data(
        cls, data: Batch, config: Config, *, columns: Columns = UNDECLARED, **parts: Part
    ) -> Self:
        """An untrained policy whose sizes and scaling suit the data. Parts: encoder and head."""
        require(data.actions.shape[1] == config.horizon, "the data were chunked to another horizon")
        if config.predict == "x0" and config.weighting in FOR_NOISE:
            problem = f"with x0, the {config.weighting} weights train little but t = 1"
            warnings.warn(f"{problem}: leave predict unset to predict the noise", stacklevel=2)
        check_meaning(data, columns)
        shape = tuple(data.points.shape[1:])
        cloud = len(shape) == 2 and shape[1] <= 6 and not hasattr(parts.get("encoder"), "eye")
        dim = min(shape[1], 3) if cloud else shape
        policy = cls(config, dim, data.state.shape[1], data.actions.shape[2], **parts)
        policy.sampling_calls(None)  # refuses too few now, and not after training
        scale = policy.scale_state
        scale.fit(*robust_range(scale.fit_angles(data.state, columns.state)))
        scale.low[:], scale.high[:] = scale.undo(-2), scale.undo(2)  # half a range beyond each end
        if policy.eye:
            policy.eye.survey(data, scale)
        policy.fit_actions(data, columns)
        return policy

    def fit_actions(self, data: Batch, columns: Columns) -> None:
        scale = self.scale_action
        actions = scale.fit_angles(data.actions.flatten(0, 1), columns.action)
        scale.low[:], scale.high[:] = actions.aminmax(dim=0)
        for j, i in (columns.targets or {}).items():
            self.follows[i, j] = 1
        if columns.targets is None and self.config.hand and isinstance(self.eye, Cloud):
            first = self.config.hand[0]  # a number that stays near the hand is measured from it
            hand = data.state[:, first : first + self.eye.dim, None]
            gap, axis = (data.actions[:, :1] - hand).square().mean(0).min(0)
            self.follows[first + axis, range(len(axis))] = (gap < actions.var(0) / 2).float()
        absolute = self.follows.any(0)
        low, high = self.offsets(data.state, data.actions).flatten(0, 1).aminmax(dim=0)
        farthest = torch.maximum(-low, high)  # a robot that overshoots must be able to come back
        scale.fit(low.where(~absolute, -farthest), high.where(~absolute, farthest))

    def offsets(self, state: Tensor, actions: Tensor) -> Tensor:
        """Actions, with absolute targets as offsets from the state columns that follow them."""
        about = self.scale_action.heading * (1 - self.follows.sum(0))
        return self.scale_action.wrap(actions - (state @ self.follows)[:, None], about)

    def target(self, state: Tensor, actions: Tensor) -> Tensor:
        """x_0: the actions as the head learns them."""
        return self.scale_action(self.offsets(state, actions)).clamp(-1, 1)

    def command(self, state: Tensor, x_0: Tensor) -> Tensor:
        """The way back, to actions within the recorded range, and angles as they were recorded."""
        scale = self.scale_action
        actions = (state @ self.follows)[:, None] + scale.undo(x_0)
        return scale.wrap(scale.hold(actions), scale.middle)

    def observe(self, points: Tensor, state: Tensor) -> Tensor:
        """The features, (B, F), of usable points and a state in the data's units."""
        points = self.eye.show(points, state) if self.eye else points
        return self.aligner(points, self.scale_state(self.scale_state.hold(state)))

    def endpoint(self, features: Tensor) -> Tensor:
        """The bridge's x_T."""
        return self.head.endpoint(features)

    def loss(self, features: Tensor, x_0: Tensor) -> Tensor:
        """The head's loss: for the bridge, Algorithm 1 and Eq. 10."""
        self.trained.fill_(True)
        return self.head.loss(features, x_0)

    def generate(self, features: Tensor, calls: int, rng: torch.Generator | None) -> list[Tensor]:
        """The head's path to x_0: for the bridge, Algorithm 2."""
        return self.head.generate(features, calls, rng)

    @torch.inference_mode()
    def act(
        self, points: Any, state: Any, steps: int | None = None, seed: int | None = None
    ) -> NDArray[np.float32]:
        """The next H actions in the data's units, (H, A), for points (P, D) and a state (S,).

        A batch of each gives (B, H, A). `steps` replaces config.sampling_steps, and a seed fixes
        the sampler's noise.
        """
        states = tensor(state, np.float32).to(self.follows.device)
        if states.ndim == 1:
            return self.act(None if points is None else [points], [state], steps, seed)[0]
        dim, size, _ = self.sizes
        width, kept = self.notes.get("layout", (size, slice(None)))  # of a state that was wider
        states = states[..., kept] if states.shape[1:] == (width,) else states
        require(states.shape[1:] == (size,), f"the state must have {size} numbers")
        require(states.isfinite().all(), "the state holds NaN or infinite numbers")
        require(points is not None or not dim, "this policy was trained with points: give some")
        points = points if dim else np.zeros((len(states), 0, 0))
        require(len(points) == len(states), "a batch needs one observation for each state")
        if not self.trained:
            warnings.warn("this policy is untrained: train() yields, so loop over it", stacklevel=3)
        if self.training:
            self.eval()
        seen = [self.accept(one)[None] for one in points]
        groups = [torch.cat(seen)] if len({x.shape for x in seen}) == 1 else seen
        features = torch.cat(list(map(self.observe, groups, states.chunk(len(groups)))))
        rng = None if seed is None else torch.Generator().manual_seed(int(seed))
        actions = self.command(states, self.generate(features, self.sampling_calls(steps), rng)[-1])
        require(actions.isfinite().all(), "no finite action: check the units", Refused)
        return actions.cpu().numpy()

    def accept(self, observation: Any) -> Tensor:
        seen = tensor(observation).to(self.follows.device)
        usable, faults = self.eye.accept(seen) if self.eye else (seen, {})
        for fault, applies in faults.items():
            require(not applies, fault, Refused)
        return usable

    def sampling_calls(self, asked: int | None) -> int:
        """Near T, the x_0 that a predicted noise implies is mostly error. Later steps mend it."""
        calls = self.config.sampling_steps if asked is None else asked
        fewest = self.notes.get("fewest_steps", 3 if self.config.prediction == "noise" else 1)
        require(calls >= fewest, f"this policy needs at least {fewest} sampling steps")
        return calls

    @property
    def kind(self) -> str:
        return f"{type(self.head).__name__} on {type(self.aligner).__name__}"

    def save(self, path: str | Path) -> None:
        """Write one file of tensors and plain values."""
        require(all(x.isfinite().all() for x in self.parameters()), "training diverged: lower lr")
        about = {"sizes": self.sizes, "config": asdict(self.config), "notes": self.notes}
        saved = json.loads(json.dumps(about, default=lambda x: getattr(x, "tolist", x.__str__)()))
        saved |= {"format": FORMAT, "kind": self.kind, "weights": self.state_dict()}
        write_atomically(path, lambda file: torch.save(saved, file))

    @classmethod
    def load(cls, path: str | Path, **parts: Part) -> Self:
        """Read a policy onto the CPU. Nothing in the file is run, so pass your own parts again."""
        saved = read_saved(path)
        config = Config(**{name: frozen(value) for name, value in saved["config"].items()})
        policy = cls(config, *map(frozen, saved["sizes"]), **parts)
        problem = f"{path} holds {saved['kind']}, not {policy.kind}"
        require(saved["kind"] == policy.kind, f"{problem}: pass its head and encoder to load")
        policy.load_state_dict(saved["weights"], strict=saved["format"] != 2)
        policy.notes = saved["notes"]
        return policy


# ---- Training ----------------------------------------------------------------------------------

WARM_UP = 100  # steps over which the learning rate rises, before it falls along a cosine


def make_optimiser(policy: BridgePolicy) -> torch.optim.AdamW:
    """The paper has Adam, at a rate of 1e-4. [optimiser]"""
    decay = policy.config.weight_decay
    return torch.optim.AdamW(policy.parameters(), betas=(0.9, 0.99), weight_decay=decay, fused=True)


def check_ranges(policy: BridgePolicy, state: Tensor, actions: Tensor) -> None:
    """Data other than those that set the policy's scaling would be clipped."""
    scale = policy.scale_state
    low, high = robust_range(scale.wrap(state, scale.heading))
    beyond = (low < scale.low) | (high > scale.high)
    require(not (beyond & ((high > low) | (scale.inverse > 0))).any(), BEYOND)
    back = policy.command(state, policy.target(state, actions))
    lost = policy.scale_action.wrap(back - actions, 0).abs()
    allowed = (actions.amax((0, 1)) - actions.amin((0, 1))) / 10 + 1e-5 * (1 + actions.abs())
    require((lost <= allowed).all(), BEYOND)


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
    check_ranges(policy, data.state, data.actions)
    draw = policy.eye.prepare(data.points) if policy.eye else data.points.__getitem__
    for step in range(done, config.steps):
        if not policy.training:
            policy.train()
        frames = torch.randint(len(data.state), (config.batch,))
        batch = augment(Batch(draw(frames), data.state[frames], data.actions[frames]))
        features = policy.observe(batch.points, batch.state)
        loss = policy.loss(features, policy.target(batch.state, batch.actions))
        rate = min((step + 1) / WARM_UP, (1 + math.cos(math.pi * step / config.steps)) / 2)
        for group in optimiser.param_groups:
            group["lr"] = config.lr * rate
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.detach()


# ---- Files -------------------------------------------------------------------------------------

FORMAT = 3


def frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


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
    """A saved policy, in today's format."""
    with open(path, "rb") as file:
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
            version = saved["format"]
        except Exception as error:  # a damaged file fails in many ways
            raise ValueError(f"{path} is not a saved policy, or is cut off") from error
    require(version in (1, 2, FORMAT), f"{path} has format {version}: upgrade bridgepolicy")
    if version == 1:
        require(find_spec("bridgelab"), f"{path} has format 1: load and save it with bridgelab")
        from bridgelab.baselines.format_1 import upgrade

        return upgrade(saved)
    return from_format_2(saved) if version == 2 else saved


def from_format_2(saved: dict[str, Any]) -> dict[str, Any]:
    """The same numbers, which lay in more places."""
    weights = saved["weights"]
    homes = {"state_range": "scale_state", "action_range": "scale_action"}
    homes |= {"workspace": "eye", "scale_points": "eye"}
    for name in list(weights):
        home, dot, rest = name.partition(".")
        weights[homes.get(home, home) + dot + rest] = weights[name]
    bound = weights["bound"]  # on the scaled state; infinite if the policy began as format 1
    margin = (bound * weights["scale_state.reach"]).where(bound.isfinite(), math.inf)
    weights["scale_state.low"] = weights["scale_state.centre"] - margin
    weights["scale_state.high"] = weights["scale_state.centre"] + margin
    weights["eye.size"], weights["trained"] = torch.tensor([saved["cloud_size"], saved["trained"]])
    saved["notes"] |= {"layout": saved["layout"]} if saved["layout"] else {}
    saved["notes"] |= {} if bound.isfinite().all() else {"fewest_steps": 1}
    del saved["config"]["slip"]
    return saved
