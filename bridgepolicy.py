"""BridgePolicy: a robot policy that walks a diffusion bridge from an observation to an action.

An unofficial implementation of "BridgePolicy: Visuomotor Policy Learning via Stochastic Optimal
Control", in the paper's order and symbols. A diffusion policy starts from noise and is told about
the observation. Here the observation *is* the start:

    points, state --aligner--> x_T --sampler and U-Net--> x_0, the next few actions

Shapes: B batch, P points, D coordinates of a point, S state numbers, H horizon, A action numbers,
and in the aligner Q queries, d numbers in a query or key, F features.
Every x has the shape of an action chunk, (B, H, A). Time runs from 0 (action) to T (observation).
A [tag] marks a departure from the printed paper; docs/paper.md explains each one.
"""

import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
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


# ---- The bridge: Eq. 11 and Eq. 2 to 5 ---------------------------------------------------------


class Marginal(NamedTuple):
    """Eq. 3: given both ends of the bridge, x_t is Gaussian."""

    xi: Tensor
    sigma: Tensor

    def sample(self, x_0: Tensor, x_T: Tensor, noise: Tensor) -> Tensor:
        """Jump straight to x_t, given standard normal noise. Training needs no simulation."""
        return self.xi * x_0 + (1 - self.xi) * x_T + self.sigma * noise

    def solve(self, x_t: Tensor, x_T: Tensor, noise: Tensor) -> Tensor:
        """The x_0 from which this noise leads to x_t. Useless at T, where xi is nearly 0."""
        return (x_t - (1 - self.xi) * x_T - self.sigma * noise) / self.xi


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

    def _cosine(self, t: Time) -> tuple[Tensor, Tensor]:
        """Eq. 11's flipped cosine and its integral from 0, both up to one constant factor."""
        s = 0.008
        b, speed = math.pi * s / (1 + s), math.pi / (self.T * (1 + s))
        h = speed * torch.as_tensor(t, dtype=torch.float64)
        area = math.cos(b) * (h - h.sin()) + 2 * math.sin(b) * (h / 2).sin() ** 2
        return 2 * (b + h / 2).sin() * (h / 2).sin(), area / speed  # the first: cos b - cos(b + h)

    def theta(self, t: Time) -> Tensor:
        """Eq. 11: the rate, scaled so that exp(-theta_bar(T)) = 0.005. [scale]"""
        return -math.log(0.005) * self._cosine(t)[0] / self._cosine(self.T)[1]

    def theta_bar(self, t: Time) -> Tensor:
        """The integral of theta from 0 to t."""
        return -math.log(0.005) * self._cosine(t)[1] / self._cosine(self.T)[1]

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
        left, whole = self.sigma2(t, self.T), self.sigma2(0, self.T)
        return (1 / self.gamma + left) / (1 / self.gamma + whole)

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
        u_s, u_t = self.theta_bar(s), self.theta_bar(t)
        before, between, whole = self.sigma2(0, t), self.sigma2(t, s), self.sigma2(0, s)
        c_s = torch.exp(u_t - u_s) * before / whole
        c_0 = torch.exp(-u_t) * between / whole
        return c_s, c_0, 1 - c_s - c_0, (before * between / whole).sqrt()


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
        t, dt = (now + later) / 2, later - now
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


def loss_factors(
    schedule: Schedule, t: Tensor, weighting: Weighting, predict: Prediction
) -> tuple[Tensor, Tensor]:
    """Eq. 6 matches two means of x_{t-1}. Both are Eq. 5's mean for the step from t: [means]

        mu_gamma = c_s x_t + c_0 x_0     + c_T x_T      knows the true action
        mu_theta = c_s x_t + c_0 x_0_hat + c_T x_T      knows the network's guess

    So mu_theta - mu_gamma is a `gain` times the network's error. Returns that gain, and the
    `scale` by which the weighting multiplies the difference, at each training time t. [weight]
    """
    gain = schedule.step(t, t - 1)[1]
    if predict == "noise":  # Marginal.solve turns an error in the noise into one in x_0
        xi, sigma = schedule.marginal(t)
        gain = -gain * sigma / xi
    scale = {
        "equal": 1 / gain.abs(),  # every time step counts alike
        "elbo": (2 * schedule.g2(t)) ** -0.5,  # the KL divergence between two Gaussian steps
        "printed": 1 / (2 * schedule.g2(t)),
        "unidb": torch.ones_like(gain),
    }[weighting]
    power = POWER[weighting]
    return gain, scale / (scale * gain).abs().pow(power).mean() ** (1 / power)


def bridge_loss(error: Tensor, gain: Tensor, scale: Tensor, power: int) -> Tensor:
    """Eq. 6: the mean of |scale (mu_theta - mu_gamma)|^power, from the network's error."""
    difference = gain * error  # mu_theta - mu_gamma; subtracting the two would lose digits
    return (scale * difference).abs().pow(power).mean()


# ---- The aligner: Eq. 7 to 9 -------------------------------------------------------------------


def mlp(*sizes: int) -> nn.Sequential:
    """Linear layers of these sizes, each followed by a ReLU."""
    pairs = pairwise(sizes)
    return nn.Sequential(*[m for i, o in pairs for m in (nn.Linear(i, o), nn.ReLU(inplace=True))])


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Eq. 8: each of Q queries averages the values of the points whose keys match it. [attention]

    Shapes: queries (B, Q, d), keys (B, P, d), values (B, P, V); the result is (B, Q, V).
    """
    scores = queries @ keys.mT / math.sqrt(keys.shape[-1])  # (B, Q, P)
    return scores.softmax(-1) @ values


class Aligner(nn.Module):
    """Eq. 7 and 8: the state asks where things are, and the points answer."""

    def __init__(self, config: "Config", dim: int, state: int) -> None:
        super().__init__()
        self.hand, self.dim, self.queries = config.hand, dim, config.queries
        state, width = state + dim * len(self.hand[1:]), config.point_width
        self.point_mlp = mlp(3 * dim + 1, width, width)
        self.state_mlp = nn.Sequential(*mlp(state, width), nn.Linear(width, self.queries * width))
        self.fuse = mlp(self.queries * dim + state, config.features, config.features)

    def forward(self, points: Tensor, state: Tensor) -> Tensor:
        """The observation's features, (B, F). The factors only bring numbers to a useful size."""
        offsets = points
        if self.hand:  # what to do depends above all on where things are from the hand [hand]
            hand, *tips = (state[:, i : i + self.dim] for i in self.hand)
            offsets = points - hand[:, None]
            state = torch.cat([state / 2, *(6 * (tip - hand) for tip in tips)], 1)
        near = 0.12 / (0.12 + offsets.norm(dim=2, keepdim=True))  # 1 at the hand, 0 far from it
        views = points / 2, 2 * offsets, 25 * near * offsets, 3 * near  # the last two magnify
        z_pc = self.point_mlp(torch.cat(views, 2))  # (B, P, d)
        z_s = self.state_mlp(state).view(len(state), self.queries, -1)  # (B, Q, d)
        places = attend(8 * z_s, z_pc, offsets)  # (B, Q, D): one place for each query
        return self.fuse(torch.cat([4 * places.flatten(1), state], 1))


def clip_loss(actions: Tensor, x_T: Tensor, tau: float) -> Tensor:
    """Eq. 9: each x_T should pick out its own action from the batch, and the reverse. [clip]"""
    a, z = F.normalize(actions.flatten(1)), F.normalize(x_T.flatten(1))  # (B, H A), length 1
    logits, own = a @ z.T / tau, torch.arange(len(a), device=a.device)
    return (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2


def kl_loss(mean: Tensor, log_std: Tensor) -> Tensor:
    """Eq. 9: the KL divergence of x_T's Gaussian from N(0, I), averaged over its numbers. [kl]"""
    return ((mean**2 + (2 * log_std).exp() - 1) / 2 - log_std).mean()


# ---- The network -------------------------------------------------------------------------------


class UNet(nn.Module):
    """A 1-D U-Net along the horizon: single actions, pairs, the whole chunk, and back. [network]

    A convolution whose stride equals its kernel is a reshape and a Linear layer, and is written so.
    x_T and t steer each layer by a gain and a shift (FiLM). Those do not depend on x_t, so `films`
    can make them for all the sampling steps at once.
    """

    def __init__(self, horizon: int, action: int, context: int, widths: Sequence[int]) -> None:
        super().__init__()
        fine, middle, coarse = widths
        stride = 1 if horizon % 2 else 2  # an odd horizon cannot be halved
        self.length = horizon // stride
        self.first, self.last = nn.Linear(action, fine), nn.Linear(fine, action)
        self.down1, self.up1 = nn.Linear(stride * fine, middle), nn.Linear(middle, stride * fine)
        self.down2 = nn.Linear(self.length * middle, coarse)
        self.up2 = nn.Linear(coarse, self.length * middle)
        layers = fine, middle, coarse, self.length * middle, stride * fine
        self.sizes = [size for size in layers for _ in ("gain", "shift")]
        self.steer = nn.Sequential(mlp(context + 16, middle), nn.Linear(middle, sum(self.sizes)))
        self.frequencies = nn.Buffer(torch.logspace(0, 1.6, 16), persistent=False)

    def films(self, context: Tensor, time: Tensor) -> Tensor:
        """Every gain and shift, from a context (..., C) and a time (..., 1) in [0, 1]."""
        waves = (time * self.frequencies).cos()
        return self.steer(torch.cat([context, waves], -1)).unsqueeze(-2)

    def forward(self, x: Tensor, films: Tensor) -> Tensor:
        film, batch = iter(films.split_with_sizes(self.sizes, -1)), len(x)

        def layer(linear: nn.Linear, h: Tensor) -> Tensor:
            h, gain, shift = linear(h), next(film), next(film)
            return F.silu(torch.addcmul(h + shift, gain, h))  # (1 + gain) h + shift

        fine = layer(self.first, x)  # (B, H, fine)
        middle = layer(self.down1, fine.view(batch, self.length, -1))  # (B, H / 2, middle)
        coarse = layer(self.down2, middle.view(batch, 1, -1))  # (B, 1, coarse)
        middle = middle + layer(self.up2, coarse).view_as(middle)
        return self.last(fine + layer(self.up1, middle).view_as(fine))


# ---- The policy: Eq. 10, Algorithms 1 and 2 ----------------------------------------------------


@dataclass(frozen=True)
class Config:
    """The policy's settings."""

    horizon: int = 4  # actions predicted at once
    sampling_steps: int = 10  # calls of the U-Net for one chunk; more than T act as T
    lam: float = Schedule.lam  # noise level, for actions in [-1, 1]; the paper's 30 is 30/255
    gamma: float = Schedule.gamma  # the controller's penalty for missing x_T; may be inf
    T: int = Schedule.T  # time steps of the bridge
    predict: Prediction = "x0"  # what the U-Net predicts; the paper: noise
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
    steps: int = 4000  # training steps
    batch: int = 64  # frames in a training step
    lr: float = 2e-3  # AdamW's peak learning rate
    weight_decay: float = 0.1  # AdamW's weight decay

    def __post_init__(self) -> None:
        Schedule(self.lam, self.gamma, self.T)
        for name, value in asdict(self).items():
            if name in ("alpha", "beta", "weight_decay", "hand"):
                require(np.all(np.array(value) >= 0), f"{name} must not be negative, got {value}")
            elif not isinstance(value, str):
                require(np.all(np.array(value) > 0), f"{name} must be positive, got {value}")
        require(self.predict in ("x0", "noise"), "predict must be x0 or noise")
        require(self.weighting in POWER, f"weighting must be one of {', '.join(POWER)}")


class Batch(NamedTuple):
    """Frames in the data's own units: what was seen, and the H actions that came next."""

    points: Tensor  # (B, P, D)
    state: Tensor  # (B, S)
    actions: Tensor  # (B, H, A)


def chunk(
    points: ArrayLike, state: ArrayLike, action: ArrayLike, episode_ends: ArrayLike, horizon: int
) -> Batch:
    """Pair frame t with actions t to t + H - 1. Past an episode's end its last action repeats."""
    data = [torch.from_numpy(np.asarray(x, np.float32, order="C")) for x in (points, state, action)]
    ends, frames = np.asarray(episode_ends, np.int64), np.arange(len(data[0]))
    require([x.ndim for x in data] == [3, 2, 2], "expected shapes (N, P, D), (N, S) and (N, A)")
    require({len(x) for x in data} == {ends[-1]}, "all arrays must have episode_ends[-1] frames")
    require(np.all(np.diff(ends, prepend=0) > 0), "episode_ends must rise: it is cumulative")
    require(all(x.sum().isfinite() for x in data), "the data hold NaN or infinite numbers")
    last = ends[np.searchsorted(ends, frames, side="right")] - 1
    index = np.minimum(frames[:, None] + np.arange(horizon), last[:, None])
    return Batch(data[0], data[1], data[2][index])


class Scale(nn.Module):
    """Maps centre +- reach to +-1 and back. A column that never varied maps to 0."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.centre, self.reach, self.inverse = (nn.Buffer(torch.zeros(size)) for _ in range(3))

    def fit(self, centre: Tensor, reach: Tensor) -> None:
        varies = reach > 1e-7 + 3e-7 * centre.abs()  # by more than float32's rounding
        self.centre[:], self.reach[:] = centre, reach
        self.inverse[:] = torch.where(varies, 1 / reach, 0)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) * self.inverse

    def undo(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.centre, x, self.reach)


class BridgePolicy(nn.Module):
    """The aligner, the U-Net and the scaling between the data's units and theirs."""

    FORMAT = 1
    encoder: Callable[[Config, int, int], nn.Module] = Aligner

    def __init__(self, config: Config, dim: int, state: int, action: int) -> None:
        super().__init__()
        require(all(i + dim <= state for i in config.hand), f"hand must fit {state} state numbers")
        self.config, self.sizes = config, (dim, state, action)
        self.notes: dict[str, Any] = {}  # saved with the weights: the sensor's settings, say
        self.scale_points, self.scale_state, self.scale_action = map(Scale, self.sizes)
        self.aligner = self.encoder(config, dim, state)
        self.to_x_T = nn.Linear(config.features, config.horizon * action)
        self.log_std = nn.Parameter(torch.full((config.horizon, action), -3.0))
        self.unet = UNet(config.horizon, action, config.horizon * action, config.widths)
        self.schedule = Schedule(config.lam, config.gamma, config.T)
        self.start = config.T - (config.predict == "noise")  # noise says nothing of x_0 at T
        t = torch.arange(1, self.start + 1)
        factors = loss_factors(self.schedule, t, config.weighting, config.predict)
        table = torch.stack([t / config.T, *self.schedule.marginal(t), *factors])
        self.table = nn.Buffer(table.float()[..., None, None], persistent=False)  # a column per t

    @classmethod
    def for_data(cls, data: Batch, config: Config) -> Self:
        """An untrained policy whose sizes and scaling suit the data."""
        require(data.actions.shape[1] == config.horizon, "the data were chunked to another horizon")
        dim = data.points.shape[2]
        policy = cls(config, dim, data.state.shape[1], data.actions.shape[2])
        spread, middle = torch.var_mean(data.points, (0, 1), correction=0)
        for i in config.hand[:1]:  # the scene includes the hand
            spread = spread + (data.state[:, i : i + dim] - middle).square().mean(0)
        radius = spread.sum().sqrt()  # one length for all axes keeps shapes undistorted
        policy.scale_points.fit(middle, radius)
        low, high = data.state.aminmax(dim=0)
        for i in config.hand:  # positions are scaled as points are
            low[i : i + dim], high[i : i + dim] = middle - radius, middle + radius
        policy.scale_state.fit((high + low) / 2, (high - low) / 2)
        low, high = data.actions.flatten(0, 1).aminmax(dim=0)
        policy.scale_action.fit((high + low) / 2, (high - low) / 2)
        return policy

    def observe(self, points: Tensor, state: Tensor) -> Tensor:
        """Eq. 7 and 8: the observation's features, (B, F)."""
        return self.aligner(self.scale_points(points), self.scale_state(state))

    def endpoint(self, features: Tensor) -> Tensor:
        """The mean of x_T: the observation in the shape of an action chunk."""
        return self.to_x_T(features).unflatten(1, self.log_std.shape)

    def loss(self, features: Tensor, x_0: Tensor) -> Tensor:
        """Algorithm 1 and Eq. 10, for a batch of observations and their scaled actions."""
        config, mean = self.config, self.endpoint(features)
        x_T = mean + self.log_std.exp() * torch.randn_like(mean)
        t = torch.randint(1, self.start + 1, (len(x_0),), device=x_0.device)
        time, xi, sigma, gain, scale = self.table[:, t - 1]  # each (B, 1, 1)
        noise = torch.randn_like(x_0)
        x_t = Marginal(xi, sigma).sample(x_0, x_T, noise)
        guess = self.unet(x_t, self.unet.films(x_T.flatten(1), time[:, 0]))
        error = guess - (x_0 if config.predict == "x0" else noise)
        align = clip_loss(x_0, x_T, config.tau) + config.beta * kl_loss(mean, self.log_std)
        return bridge_loss(error, gain, scale, POWER[config.weighting]) + config.alpha * align

    def generate(self, features: Tensor, steps: int, rng: torch.Generator | None) -> list[Tensor]:
        """Algorithm 2: the path from x_T to the scaled actions, through whole times. [sampling]"""
        x_T, steps = self.endpoint(features), min(steps, self.start)
        times = [round(self.start * i / steps) for i in range(steps, -1, -1)]
        time = x_T.new_tensor(times[:-1])[:, None, None].expand(-1, len(x_T), 1) / self.config.T
        films = dict(zip(times, self.unet.films(x_T.flatten(1).expand(steps, -1, -1), time)))

        def denoise(x_t: Tensor, t: float) -> Tensor:
            guess = self.unet(x_t, films[int(t)])
            if self.config.predict == "noise":
                guess = Marginal(*self.table[1:3, int(t) - 1]).solve(x_t, x_T, guess)
            return guess.clamp(-1, 1)

        noise = torch.randn(steps, *x_T.shape, generator=rng).to(x_T)
        return sample(self.schedule, denoise, x_T, times, noise)

    @torch.inference_mode()
    def act(
        self, points: ArrayLike, state: ArrayLike, steps: int | None = None, seed: int | None = None
    ) -> NDArray[np.float32]:
        """The next H actions in the data's units, (H, A), for points (P, D) and a state (S,).

        A batch, (B, P, D) and (B, S), gives (B, H, A). A seed fixes the sampler's noise.
        """
        cloud, robot = (np.array(x, np.float32, order="C") for x in (points, state))
        (dim, size, _), steps = self.sizes, self.config.sampling_steps if steps is None else steps
        fits = cloud.ndim in (2, 3) and cloud.shape[-1] == dim
        require(fits, f"points must be (P, {dim}) or (B, P, {dim}), not {cloud.shape}")
        shape = *cloud.shape[:-2], size
        require(robot.shape == shape, f"the state must be {shape}, not {robot.shape}")
        require(steps >= 1, "steps must be at least 1")
        require(np.isfinite(robot).all(), "the state holds NaN or infinite numbers")
        real = real_points(cloud)
        require(real.any(-1).all(), "a cloud has no usable point: all are NaN, infinite or zero")
        if not real.all():
            if cloud.ndim == 3:
                return np.stack([self.act(*one, steps, seed) for one in zip(cloud, robot)])
            cloud = cloud[real]
        rng = None if seed is None else torch.Generator().manual_seed(seed)
        batch = cloud.reshape(-1, *cloud.shape[-2:]), robot.reshape(-1, size)
        features = self.observe(*(torch.from_numpy(x).to(self.table.device) for x in batch))
        actions = self.scale_action.undo(self.generate(features, steps, rng)[-1]).cpu().numpy()
        require(np.isfinite(actions).all(), "no finite action: check the observation's units")
        return actions if cloud.ndim == 3 else actions[0]

    def save(self, path: str | Path) -> None:
        """Write one file of tensors and plain values that `load` needs nothing else to read."""
        about = {"config": asdict(self.config), "sizes": self.sizes, "notes": self.notes}
        saved = json.loads(json.dumps(about, default=lambda x: x.tolist()))  # no NumPy types
        saved |= {"format": self.FORMAT, "kind": type(self).__name__, "weights": self.state_dict()}
        write_atomically(path, lambda file: torch.save(saved, file))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a saved policy onto the CPU. Nothing in the file is ever run."""
        with open(path, "rb") as file:
            try:
                saved = torch.load(file, map_location="cpu", weights_only=True)
                version, kind = saved["format"], saved["kind"]
            except Exception as error:  # a damaged file fails in many ways
                raise ValueError(f"{path} is not a saved policy, or is cut off") from error
        require(version == cls.FORMAT, f"{path} has format {version}: upgrade bridgepolicy")
        require(kind == cls.__name__, f"{path} holds a {kind}, not a {cls.__name__}")
        settings: Any = {k: tuple(v) if type(v) is list else v for k, v in saved["config"].items()}
        policy = cls(Config(**settings), *saved["sizes"])
        policy.load_state_dict(saved["weights"])
        policy.notes = saved["notes"]
        return policy


def make_optimiser(policy: BridgePolicy) -> torch.optim.AdamW:
    """AdamW, with its rate in a tensor so that a GPU can replay a recorded step."""
    rate, decay = policy.table.new_tensor(policy.config.lr), policy.config.weight_decay
    adamw = partial(torch.optim.AdamW, betas=(0.9, 0.99), fused=True, capturable=rate.is_cuda)
    return adamw(policy.parameters(), rate, weight_decay=decay)


def train(
    policy: BridgePolicy,
    data: Batch,
    augment: Callable[[Batch], Batch] = lambda batch: batch,
    optimiser: torch.optim.Optimizer | None = None,
    done: int = 0,
    wrap: Callable[[Callable[[], Tensor]], Callable[[], Tensor]] = lambda step: step,
) -> Iterator[Tensor]:
    """Algorithm 1's loop. It yields each step's loss, so logging and saving are the caller's.

    To resume, pass the optimiser and the number of steps done. `wrap` may speed a step up.
    """
    config, device = policy.config, policy.table.device
    adam = optimiser or make_optimiser(policy)
    points, state, actions = (x.to(device) for x in data)

    @wrap
    def step() -> Tensor:
        frames = torch.randint(len(points), (config.batch,), device=device)
        order = torch.rand(config.batch, points.shape[1], device=device)
        some = order.topk(min(config.points, points.shape[1]), sorted=False).indices
        batch = augment(Batch(points[frames[:, None], some], state[frames], actions[frames]))
        features = policy.observe(batch.points, batch.state)
        loss = policy.loss(features, policy.scale_action(batch.actions))
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.detach()

    for i in range(done, config.steps):  # the rate warms up, then falls along a cosine
        rate = min((i + 1) / 100, (1 + math.cos(math.pi * i / config.steps)) / 2)
        adam.param_groups[0]["lr"].fill_(config.lr * rate)
        yield step()


# ---- Housekeeping ------------------------------------------------------------------------------


def require(condition: object, message: str) -> None:
    """Refuse bad input where it enters."""
    if not condition:
        raise ValueError(message)


def real_points(points: NDArray[Any]) -> NDArray[np.bool_]:
    """Which points were measured: not a depth camera's NaN or infinite holes, nor zero padding."""
    size = np.abs(points) @ np.ones(points.shape[-1], np.float32)
    return (size > 0) & (size < np.inf)


def write_atomically(path: str | Path, write: Callable[[Any], object]) -> None:
    """Write beside `path`, then rename: a kill leaves the old file or the new, never a part."""
    unfinished = Path(f"{path}.partial")
    unfinished.parent.mkdir(parents=True, exist_ok=True)
    with open(unfinished, "wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)
