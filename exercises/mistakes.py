"""The usual wrong answers, and what to tell a student whose numbers are theirs.

A handout gets their numbers and hints, and never this file. Each function here stands in for the
core's function of an exercise.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Step = tuple[Tensor, Tensor, Tensor, Tensor]


class Mistake(NamedTuple):
    function: str
    wrong: Callable[..., Any]
    hint: str


def decay(schedule: Any, s: Any, t: Any) -> Tensor:
    return torch.exp(schedule.theta_bar(s) - schedule.theta_bar(t))


def control(schedule: Any, t: Any, slack: float) -> Tensor:
    """Eq. 2's controller without its g, and with `slack` for 1 / gamma."""
    return decay(schedule, t, schedule.T) ** 2 / (slack + schedule.sigma2(t, schedule.T))


def tight_slack(schedule: Any, t: Any) -> Tensor:
    return schedule.sigma2(t, schedule.T) / schedule.sigma2(0, schedule.T)


def printed_variance(schedule: Any, t: Any) -> Tensor:
    return schedule.sigma2(0, t) * tight_slack(schedule, t)


def drift(forward: float, push: float) -> Callable[..., Any]:
    """Eq. 4, with a factor on each of its terms."""
    return lambda schedule, x_T, score: (
        lambda x, t: forward * schedule.pull(t) * (x_T - x) + push * schedule.g2(t) * score(x, t)
    )


def printed_step(schedule: Any, s: Any, t: Any, repaired: bool = False) -> Step:
    """Eq. 5 in the paper's rho and kappa. Its delta is 0 times infinity at t = 0."""
    u_s, u_t, u_T = (schedule.theta_bar(time) for time in (s, t, schedule.T))
    k = 1 / (schedule.gamma * schedule.lam**2)
    kappa_s, kappa_t, kappa_0 = (k * (u_T - u).exp() + 2 * (u_T - u).sinh() for u in (u_s, u_t, 0))
    c_s = u_t.sinh() / u_s.sinh()
    c_0 = (kappa_t - c_s * kappa_s) / (kappa_0 if repaired else 2 * u_T.sinh())
    delta = schedule.lam * 2 * u_t.sinh() * (1 / (2 * u_t).expm1() - 1 / (2 * u_s).expm1()).sqrt()
    return c_s, c_0, 1 - c_s - c_0, delta


def conditioned(schedule: Any, s: Any, t: Any, printed: bool = False) -> Step:
    """Eq. 5 by conditioning, with nothing cancelled."""
    v_s, v_t = (printed_variance(schedule, r) if printed else schedule.variance(r) for r in (s, t))
    c_s = schedule.xi(s) / schedule.xi(t) * v_t / v_s
    c_0 = schedule.xi(t) - c_s * schedule.xi(s)
    return c_s, c_0, 1 - c_s - c_0, (v_t - c_s**2 * v_s).sqrt()


def unrooted_step(schedule: Any, s: Any, t: Any) -> Step:
    c_s, c_0, c_T, delta = printed_step(schedule, s, t, repaired=True)
    return c_s, c_0, c_T, delta**2


def sampler(late: bool = False, stale: bool = False, noisy: bool = True, first: int = 0) -> Any:
    def sample(schedule: Any, denoise: Any, x_T: Tensor, times: Any, noise: Tensor) -> list[Tensor]:
        path = [x_T]
        for s, t, z in zip(times, times[1:], noise):
            c_s, c_0, c_T, delta = map(float, schedule.step(s, t))
            x_0 = denoise(x_T if stale else path[-1], t if late else s)
            path.append(c_s * path[-1] + c_0 * x_0 + c_T * x_T + noisy * delta * z)
        return path[first:]

    return sample


def clip(normalise: bool = True, shares: tuple[float, float] = (0.5, 0.5)) -> Any:
    def clip_loss(actions: Tensor, x_T: Tensor, tau: float) -> Tensor:
        a, z = (F.normalize(x.flatten(1)) if normalise else x.flatten(1) for x in (actions, x_T))
        logits = a @ z.T / tau
        rows, columns = (-logits.log_softmax(way).diagonal().mean() for way in (1, 0))
        return shares[0] * rows + shares[1] * columns

    return clip_loss


def squared_noise(marginal: Any, x_0: Tensor, x_T: Tensor, noise: Tensor) -> Tensor:
    return x_T.lerp(x_0, marginal.xi.to(x_0)) + marginal.sigma.to(x_0) ** 2 * noise


def swapped_ends(marginal: Any, x_0: Tensor, x_T: Tensor, noise: Tensor) -> Tensor:
    return x_0.lerp(x_T, marginal.xi.to(x_0)) + marginal.sigma.to(x_0) * noise


ONE_WAY = "This is one direction of Eq. 9. Average it with the other."
MISTAKES = [
    Mistake(
        "Schedule.sigma2",
        lambda self, s, t: self.lam**2 * (1 - decay(self, 0, t) ** 2),
        "This starts at 0. theta_bar integrates from 0, and you need it from s.",
    ),
    Mistake(
        "Schedule.sigma2",
        lambda self, s, t: self.lam**2 * (1 - decay(self, s, t)),
        "The exponent lacks its 2: a variance decays twice as fast as a mean.",
    ),
    Mistake(
        "Schedule.sigma2",
        lambda self, s, t: self.lam * (1 - decay(self, s, t) ** 2),
        "lam is a standard deviation, so it must be squared.",
    ),
    Mistake(
        "Schedule.sigma2",
        lambda self, s, t: self.lam**2 * (decay(self, s, t) ** 2 - 1),
        "The sign is wrong: expm1(x) is exp(x) - 1.",
    ),
    Mistake(
        "Schedule.pull",
        lambda self, t: self.theta(t) + self.g2(t).sqrt() * control(self, t, 1 / self.gamma),
        "This has a single g, as the paper misprints in Eq. 6. The drift has g u*, and u* its own.",
    ),
    Mistake(
        "Schedule.pull",
        lambda self, t: self.g2(t) * control(self, t, 1 / self.gamma),
        "This is the controller's share alone. The drift has theta's too.",
    ),
    Mistake(
        "Schedule.pull",
        lambda self, t: self.theta(t) + self.g2(t) * control(self, t, 0),
        "This is the pull for an infinite gamma: it lacks 1/gamma.",
    ),
    Mistake(
        "Schedule.slack",
        tight_slack,
        "This is the fraction for an infinite gamma: it lacks 1/gamma, above and below.",
    ),
    Mistake(
        "Schedule.xi",
        lambda self, t: decay(self, 0, t) ** 2 * self.slack(t),
        "xi is part of a mean, so its exponent has no 2.",
    ),
    Mistake(
        "Schedule.variance",
        printed_variance,
        "This is Eq. 3 as the paper prints it, which holds only for an infinite gamma. "
        "Can x_T be hit exactly when gamma is small?",
    ),
    Mistake(
        "Schedule.variance",
        lambda self, t: self.sigma2(0, t),
        "This is the variance with no controller.",
    ),
    Mistake(
        "reverse_drift",
        drift(1, 1),
        "This is Eq. 4 as the paper misprints it. dt is negative: which way does the score push?",
    ),
    Mistake(
        "reverse_drift",
        drift(-1, 1),
        "The whole drift is negated. dt is already negative, and does that for you.",
    ),
    Mistake(
        "reverse_drift",
        drift(1, -0.5),
        "Half the score gives the ODE with the same marginals. The SDE needs all of it.",
    ),
    Mistake(
        "Schedule.step",
        printed_step,
        "This is Eq. 5 as the paper prints it, which holds only for an infinite gamma. "
        "At t = 0, c_0 must be 1: what should stand in the place of rho_T?",
    ),
    Mistake(
        "Schedule.step",
        lambda self, s, t: printed_step(self, s, t, repaired=True),
        "Only delta at t = 0 is wrong: as Eq. 5 prints it, it is 0 times infinity there. "
        "Take rho_t under the root.",
    ),
    Mistake(
        "Schedule.step",
        conditioned,
        "Only s = T with an infinite gamma is wrong: there xi and the variance are both 0. "
        "Cancel their common factor before you divide.",
    ),
    Mistake(
        "Schedule.step",
        lambda self, s, t: conditioned(self, s, t, printed=True),
        "This conditions with Eq. 3's variance as the paper prints it. Use exercise 4's.",
    ),
    Mistake("Schedule.step", unrooted_step, "delta is a standard deviation, not a variance."),
    Mistake("sample", sampler(late=True), "Denoise at s, the time that you leave, and not at t."),
    Mistake("sample", sampler(stale=True), "The denoiser always gets x_T. Give it the latest x."),
    Mistake("sample", sampler(noisy=False), "Each step lacks its noise."),
    Mistake("sample", sampler(first=1), "The path lacks x_T, its first point."),
    Mistake(
        "attend",
        lambda q, k, v: (q @ k.mT).softmax(2) @ v,
        "The scores are not divided by the root of d.",
    ),
    Mistake(
        "attend",
        lambda q, k, v: (q @ k.mT / k.shape[2]).softmax(2) @ v,
        "The scores are divided by d, and not by its root.",
    ),
    Mistake(
        "attend",
        lambda q, k, v: (q @ k.mT / math.sqrt(k.shape[2])).softmax(1) @ v,
        "The softmax runs over the queries. A query's weights must add up to 1 over the points.",
    ),
    Mistake(
        "clip_loss",
        clip(normalise=False),
        "This is Eq. 9 as the paper prints it, with raw dot products. Scale to length 1 first.",
    ),
    Mistake("clip_loss", clip(shares=(1, 0)), ONE_WAY),
    Mistake("clip_loss", clip(shares=(0, 1)), ONE_WAY),
    Mistake("clip_loss", clip(shares=(1, 1)), "The two directions are added. Average them."),
    Mistake("Marginal.sample", squared_noise, "sigma is a standard deviation: do not square it."),
    Mistake("Marginal.sample", swapped_ends, "The ends are swapped: xi is the share of x_0."),
    Mistake(
        "bridge_loss",
        lambda a, b, weight, power: (weight * (a - b).abs() ** power).mean(),
        "The weight stands outside the power, and belongs inside.",
    ),
    Mistake(
        "bridge_loss",
        lambda a, b, weight, power: (weight * (a - b)).abs().mean(),
        "This is Eq. 6 as the paper prints it, with no power.",
    ),
    Mistake(
        "bridge_loss",
        lambda a, b, weight, power: ((weight * (a - b)).abs() ** power).sum(),
        "This is the sum. Take the mean.",
    ),
]
