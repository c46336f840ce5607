"""BridgePolicy in two dimensions, and its closed forms against a simulated SDE.

python demo_toy.py          train on a toy task, and draw how the method works
python demo_toy.py check    compare Eq. 2 to 5 with numerical integration
"""

import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
import tyro
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor
from tqdm import tqdm

from bridgepolicy import (
    Batch,
    BridgePolicy,
    Config,
    Field,
    Schedule,
    forward_drift,
    integrate,
    require,
    reverse_drift,
    sample,
    train,
)

COLOURS = "#0072b2", "#e69f00", "#009e73"  # told apart with any colour vision
RED = "#d55e00"

# ---- The toy: see an obstacle, and choose a waypoint beside it ---------------------------------

SIDES, SHARES = torch.tensor([[-0.5, 0], [0.5, 0]]), torch.tensor([0.7, 0.3])  # left, right
SPREAD, NEAR = 0.015, 0.1  # the expert's own scatter; a tenth of the way between the two answers
SHOWN = torch.tensor([[0.35, 0.55], [-0.35, 0.0], [0.2, -0.55]])  # the obstacles in the pictures


def scenes(centres: Tensor, horizon: int = 1) -> Batch:
    """Twelve points on each obstacle's rim, and the expert's waypoint. The state says nothing."""
    angles = torch.arange(12) * math.pi / 6
    points = centres[:, None] + 0.17 * torch.stack([angles.cos(), angles.sin()], 1)
    side = torch.multinomial(SHARES, len(centres), replacement=True)
    waypoints = centres + SIDES[side] + SPREAD * torch.randn_like(centres)
    return Batch(points, torch.zeros_like(centres), waypoints[:, None].repeat(1, horizon, 1))


def obstacles(count: int) -> Tensor:
    return (2 * torch.rand(count, 2) - 1) * torch.tensor([0.4, 0.7])


def exact_denoiser(policy: BridgePolicy, centres: Tensor, x_T: Tensor) -> Field:
    """E[x_0 | x_t] by Bayes' rule, for one who knows the obstacle: what the U-Net should learn."""
    modes = policy.scale_action(centres[:, None] + SIDES)  # (B, 2 answers, 2)
    spread = SPREAD * policy.scale_action.inverse

    def denoise(x_t: Tensor, t: float) -> Tensor:
        xi, sigma = policy.config.schedule.marginal(t)
        miss = x_t - xi * modes - (1 - xi) * x_T
        variance = (xi * spread) ** 2 + sigma**2 + 1e-30  # not 0 at T, even if gamma is infinite
        belief = (SHARES.log() - (miss**2 / variance).sum(2) / 2).softmax(1)[..., None]
        return (belief * (modes + xi * spread**2 / variance * miss)).sum(1, keepdim=True)

    return denoise


def walk(policy: BridgePolicy, centres: Tensor, steps: int, exact: bool = False) -> Tensor:
    """The sampler's paths for these obstacles, (steps + 1, B, 2), in the scene's units."""
    features = policy.observe(*scenes(centres)[:2])
    path = policy.generate(features, steps, None)
    if exact:
        x_T = path[0][:, :1]
        times = np.linspace(policy.config.T, 0, steps + 1).tolist()
        noise = torch.randn(steps, *x_T.shape)
        path = sample(
            policy.config.schedule, exact_denoiser(policy, centres, x_T), x_T, times, noise
        )
    return policy.scale_action.undo(torch.stack(path))[:, :, 0]


def scores(waypoints: Tensor, centres: Tensor) -> dict[str, float]:
    distance, side = (waypoints[:, None] - centres[:, None] - SIDES).norm(dim=2).min(1)
    return {
        "on_mode": float((distance < NEAR).double().mean()),
        "majority_share": float((side == 0).double().mean()),
    }


TITLES = (
    "1. Three observations:\npoints on an obstacle",
    "2. The aligner turns\neach one into $x_T$",
    "3. Training: bridges from\nthe action $x_0$ to $x_T$",
    "4. Acting: the sampler\nwalks back from $x_T$",
    "1 step:\nat best, the answers' mean",
    "2 steps:\nthe answers begin to part",
    "10 steps:\nboth answers",
    "The truth:\nthe expert's waypoints",
)
KEY = (
    "Rings: the right actions, left or right of the obstacle.   Stars: $x_T$.   %: share in a ring."
)


def stage(axes: Axes, title: str, x_T: Tensor | None) -> Axes:
    """A panel with the obstacles, rings around their right answers, and stars at any x_T."""
    limit = 1.1 if x_T is None else max(1.1, float(x_T.abs().max()) + 0.3)
    axes.set(xlim=(-limit, limit), ylim=(-limit, limit), xticks=[], yticks=[], aspect=1)
    axes.set_title(title, fontsize=14)
    for i, (points, colour) in enumerate(zip(scenes(SHOWN).points, COLOURS)):
        axes.plot(*points.T, "o", ms=3.5, color=colour, alpha=1 if title == TITLES[0] else 0.25)
        for x, y in (SHOWN[i] + SIDES).tolist():
            axes.add_patch(Circle((x, y), NEAR, fill=False, color=colour, lw=1.2))
        if x_T is not None:
            axes.plot(*x_T[i], "*", color=colour, ms=18, mec="black", zorder=5)
    return axes


def bridges(policy: BridgePolicy, x_0: Tensor, x_T: Tensor) -> Tensor:
    """Simulated paths of Eq. 2, (times, B, 2), in the scene's units."""
    schedule = policy.config.schedule
    drift = forward_drift(schedule, policy.scale_action(x_T))
    path = [policy.scale_action(x_0)]
    for times in pairwise(np.linspace(0, policy.config.T, 41)):
        path.append(integrate(schedule, drift, path[-1], np.linspace(*times, 5).tolist()))
    return policy.scale_action.undo(torch.stack(path))


def story(policy: BridgePolicy, file: Path) -> None:
    figure, x_T = Figure((12, 7.6), layout="constrained"), walk(policy, SHOWN, 1)[0]
    panels = zip(figure.subplots(2, 4).flat, TITLES, [None, x_T, x_T, x_T, *[None] * 4])
    seen, aligned, forward, back, *results = (stage(*panel) for panel in panels)
    for centre, end, colour in zip(SHOWN, x_T, COLOURS):
        centres, modes = centre.expand(500, 2), centre + SIDES
        arrow = {"arrowstyle": "->", "color": colour, "lw": 1.5, "shrinkB": 9}
        aligned.annotate("", end.tolist(), centre.tolist(), arrowprops=arrow)
        forward.plot(*bridges(policy, modes, end).permute(2, 0, 1), color=colour, lw=1)
        paths = walk(policy, centres, 10)
        either_side = paths[-1, :, 0].argsort()[[150, 250, 450]]
        back.plot(*paths[:, either_side].permute(2, 0, 1), ".-", color=colour, lw=1, ms=4)
        few = [walk(policy, centres, steps)[-1] for steps in (1, 2)]
        for axes, dots in zip(results, [*few, paths[-1], scenes(centres).actions[:, 0]]):
            axes.plot(*dots.T, "o", ms=7 if dots is few[0] else 3.5, color=colour, alpha=0.4, mew=0)
            for mode in modes:
                share = ((dots - mode).norm(dim=1) < NEAR).float().mean()
                axes.text(mode[0], mode[1] + 0.14, f"{share:.0%}", ha="center", fontsize=13)
        for mode, share in zip(modes, SHARES):
            seen.text(mode[0], mode[1] + 0.14, f"{share:.0%}", ha="center", fontsize=13)
    figure.supxlabel(KEY, fontsize=14)
    figure.savefig(file, dpi=100)


def animate(policy: BridgePolicy, file: Path, steps: int = 25) -> None:
    path = walk(policy, SHOWN.repeat_interleave(150, 0), steps)
    steps = len(path) - 1  # a short bridge has fewer
    figure = Figure((4.6, 4.8))
    axes = stage(figure.add_axes((0.02, 0.02, 0.96, 0.9)), "", path[0, ::150])
    dots = axes.scatter(path[0, :, 0], path[0, :, 1], 9, np.repeat(COLOURS, 150), alpha=0.7, lw=0)

    def draw(step: int) -> list[Axes]:
        dots.set_offsets(path[step])
        t = policy.config.T * (1 - step / steps)
        axes.set_title(f"From $x_T$ (stars) to actions (rings): t = {t:.0f}")
        return [axes]

    frames = [0] * 3 + list(range(steps)) + [steps] * 8
    FuncAnimation(figure, draw, frames).save(file, "pillow", fps=8, dpi=90)


CHECKS = (
    ("near a right answer", "on_mode", "95% or more"),
    ("passes on the left", "majority_share", "63% to 77%"),
)


SMALL = Config(
    horizon=1,
    point_width=16,
    queries=2,
    features=32,
    widths=(64, 64, 64),
    steps=2000,
    batch=256,
    lr=5e-3,
    strays=0,
)


@dataclass(frozen=True)
class Toy:
    """Train on a 2-D task with two right answers, and draw it. See also: check --help"""

    out: Path = Path("runs/toy")
    """The folder for toy.png, toy.gif and result.json."""
    seed: int = 0
    """Fixes the data, the weights and the samples."""
    config: Config = SMALL

    def run(self) -> None:
        config = self.config
        result = self.out / "result.json"
        require(
            not result.exists() or b"on_mode" in result.read_bytes(),
            f"{self.out} holds another run",
        )
        self.out.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(self.seed)
        data = scenes(obstacles(20000), config.horizon)
        policy = BridgePolicy.for_data(data, config)
        for _ in tqdm(train(policy, data), "training", config.steps, ascii=True):
            pass
        policy.requires_grad_(False)
        fresh = obstacles(5000)
        ours = scores(walk(policy, fresh, config.sampling_steps)[-1], fresh)
        exact = scores(walk(policy, fresh, config.sampling_steps, exact=True)[-1], fresh)
        heading = f"5,000 new obstacles, {config.sampling_steps} steps"
        print(f"{heading:30}  learned  exact denoiser  wanted")
        for name, key, wanted in CHECKS:
            print(f"{name:30}{ours[key]:9.1%}{exact[key]:16.1%}  {wanted}")
        result.write_text(json.dumps({**ours, "exact": exact, "seed": self.seed}, indent=1))
        story(policy, self.out / "toy.png")
        animate(policy, self.out / "toy.gif")
        print(f"pictures: toy.png and toy.gif in {self.out}")


# ---- The check, part 1: the closed forms against the moment ODEs, which are exact --------------

X_0, X_T = 0.7, -0.3  # the bridge's ends, 1 apart
TOLERANCE = 1e-5  # relative
Rate = Callable[[Tensor, Any], Tensor]  # dy/dt, from y and t
Pair = tuple[str, Any, Any]  # a name, a closed form's values, and the ODEs'
Forms = Callable[[Schedule], Iterator[Pair]]


def halve(times: Tensor) -> Tensor:
    """The same times, with their midpoints."""
    return torch.cat([times, (times[1:] + times[:-1]) / 2]).sort().values


def solve(rate: Rate, y: float, times: Tensor) -> Tensor:
    """Runge-Kutta for an ODE that is linear in y. `times` has midpoints; the result has none."""
    b = rate(torch.zeros_like(times), times)
    a = (rate(torch.ones_like(times), times) - b).tolist()  # dy/dt = a y + b
    t, c, ys = times.tolist(), b.tolist(), [y]
    for i in range(0, len(t) - 1, 2):
        dt = t[i + 2] - t[i]
        k1 = a[i] * y + c[i]
        k2 = a[i + 1] * (y + dt / 2 * k1) + c[i + 1]
        k3 = a[i + 1] * (y + dt / 2 * k2) + c[i + 1]
        k4 = a[i + 2] * (y + dt * k3) + c[i + 2]
        ys.append(y := y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4))
    return torch.tensor(ys, dtype=torch.float64)


def moments(schedule: Schedule, drift: Rate, start: Sequence[float], times: Tensor) -> list[Tensor]:
    """The mean and variance of dx = drift dt + g dW through `times`, rising or falling."""
    way = (times[-1] - times[0]).sign()

    def variance_rate(v: Tensor, t: Any) -> Tensor:
        return 2 * (drift(v, t) - drift(0 * v, t)) + way * schedule.g2(t)

    return [solve(drift, start[0], times), solve(variance_rate, start[1], times)]


def grid(T: int) -> Tensor:
    """Times from 0, closer and closer towards T as the pull grows, and their midpoints."""
    shares = np.unique(np.r_[np.linspace(0, 0.9, 300), 1 - np.geomspace(0.1, 1e-7, 700)[1:]])
    return halve(T * torch.tensor(shares))


def foundations(schedule: Schedule) -> Iterator[Pair]:
    """What all the other closed forms are built on, each resting only on those before it."""
    t = torch.linspace(0, schedule.T, 2001, dtype=torch.float64)
    theta, some = schedule.theta, slice(100, None, 100)
    cos2 = ((t / schedule.T + 0.008) / 1.008 * math.pi / 2).cos() ** 2
    yield "Eq. 11 theta", theta(t[some]) / theta(schedule.T), (1 - cos2 / cos2[0])[some]
    area = solve(lambda _, t: theta(t), 0, halve(t))
    yield "Eq. 11 theta_bar", schedule.theta_bar(t[some]), area[some]
    yield "Eq. 1 g2", schedule.g2(t[some]), 2 * schedule.lam**2 * theta(t[some])
    for later in t, t[700:]:
        _, variance = moments(schedule, lambda y, t: -theta(t) * y, (0, 0), halve(later))
        yield "Eq. 3 sigma2", schedule.sigma2(later[0], later[some]), variance[some]


def consequences(schedule: Schedule) -> Iterator[Pair]:
    """Each closed form beside what theta, g and the SDE alone say that it must be."""
    t = grid(schedule.T)
    x_0, x_T = torch.tensor(X_0, dtype=t.dtype), torch.tensor(X_T, dtype=t.dtype)
    drift: Rate = forward_drift(schedule, x_T)

    def riccati(w: Tensor, t: Any) -> Tensor:  # Eq. 1's cost to go is (x - x_T)^2 / 2w
        return -2 * schedule.theta(t) * w - schedule.g2(t)

    back = halve(torch.cat([t, torch.tensor([schedule.T])])).flip(0)
    w = solve(riccati, 1 / schedule.gamma, back).flip(0)[:-1]
    yield "Eq. 2 drift", drift(x_T - 1, t)[20:], (schedule.theta(t) + schedule.g2(t) / w)[20:]

    mean, variance = moments(schedule, lambda y, t: drift(y + x_T, t), (1, 0), halve(t))
    some = [100, 200, 300, 400, 500, 600, 900, len(t) - 1]  # `mean` is measured from x_T
    marginal, zero = schedule.marginal(t[some]), torch.zeros(())
    yield "Eq. 3 xi", schedule.xi(t[some]), mean[some]
    yield "Eq. 3 variance", schedule.variance(t[some]), variance[some]
    yield "Eq. 3 x_t's mean", marginal.sample(x_0, x_T, zero) - x_T, mean[some]
    yield "Eq. 3 x_t's noise", marginal.sample(0 * x_0, zero, zero + 1), variance[some].sqrt()

    # From a Gaussian x_0 the score is known, and Eq. 4 must lead back through the same Gaussians.
    centre, spread = x_T + mean, variance + (0.2 * mean) ** 2
    reverse = reverse_drift(schedule, x_T, lambda x, _: (centre.flip(0) - x) / spread.flip(0))
    returned = moments(schedule, reverse, (float(centre[-1]), float(spread[-1])), t.flip(0))
    yield "Eq. 4 mean", returned[0].flip(0)[:300] - x_T, mean[:600:2]
    yield "Eq. 4 variance", returned[1].flip(0)[:300], spread[:600:2]

    # x_t and the later x_s are jointly Gaussian, and Eq. 5 conditions the one on the other.
    later, earlier = some[:0:-1], some[-2::-1]
    c_s = mean[later] / mean[earlier] * variance[earlier] / variance[later]
    c_0 = mean[earlier] - c_s * mean[later]
    step = c_s, c_0, 1 - c_s - c_0, (variance[earlier] - c_s**2 * variance[later]).sqrt()
    names = "Eq. 5 c_s", "Eq. 5 c_0", "Eq. 5 c_T", "Eq. 5 delta"
    yield from zip(names, schedule.step(t[later], t[earlier]), step)
    x_t = x_T + mean[some] + variance[some].sqrt()
    yield "Eq. 5 x_0 from noise", marginal.solve(x_t, x_T, zero + 1)[:6], x_0.expand(6)

    # That Gaussian's exact denoiser depends on x and t, so the sampler must pass it the right ones.
    def denoise(x: Tensor, time: float) -> Tensor:
        i = (t - time).abs().argmin()
        return x_0 + 0.2**2 * mean[i] / spread[i] * (x - centre[i])

    times, noise = t[some].flip(0).tolist(), torch.linspace(0.5, 1.5, len(later), dtype=t.dtype)
    path = [x_T]
    for s, z, a, b, c, delta in zip(times, noise, *step):
        path.append(a * path[-1] + b * denoise(path[-1], s) + c * x_T + delta * z)
    sampled = torch.stack(sample(schedule, denoise, x_T, times, noise))
    yield "Eq. 5 sampler", sampled + 1, torch.stack(path) + 1  # + 1 keeps it away from 0


def worst_errors(forms: Forms, schedules: Sequence[Schedule]) -> dict[str, Tensor]:
    """For each closed form, its largest relative error with each schedule."""
    errors: dict[str, Tensor] = {}
    for i, schedule in enumerate(schedules):
        for name, ours, truth in forms(schedule):
            row = errors.setdefault(name, torch.zeros(len(schedules)))
            row[i] = row[i].maximum((ours / truth - 1).abs().max())  # a NaN stays
    return errors


def against_odes(forms: Forms, schedules: Sequence[Schedule]) -> list[str]:
    """Print the errors, and return the names of the closed forms that are wrong."""
    print(f"{'error against ODEs; gamma':26}", *(f"{each.gamma:9g}" for each in schedules))
    wrong = []
    for name, errors in worst_errors(forms, schedules).items():
        right = (errors < TOLERANCE).all()
        print(f"{name:26}", *(f"{e:9.0e}" for e in errors), " ok" if right else " WRONG")
        wrong += [] if right else [name]
    print()
    return wrong


# ---- The check, part 2: the closed forms, exact and as printed, against simulated paths ---------


class Row(NamedTuple):
    """One quantity at one time."""

    name: str
    t: float
    simulated: float
    error: float  # the simulation's standard error
    exact: float
    printed: float

    def fits(self, value: float) -> bool:
        """Within 5 standard errors, plus an allowance for the integrator's finite steps."""
        allowance = 0.01 * abs(self.simulated) if self.name in ("variance", "delta") else 0.003
        return abs(value - self.simulated) <= 5 * self.error + allowance


def mesh(schedule: Schedule, s: float, t: float) -> list[float]:
    """Times from s to t, so close that one step covers at most 0.4% of the way to x_T."""
    fine = np.unique(np.r_[np.linspace(s, t, 500), t - (t - s) * np.geomspace(1e-10, 1, 4000)])
    rate = schedule.pull(torch.tensor(fine[1:])).abs().numpy() + 4 / schedule.T
    effort = np.r_[0, np.cumsum(rate * np.diff(fine))]
    return list(np.interp(np.linspace(0, effort[-1], 2 + int(effort[-1] / 0.004)), effort, fine))


def printed_forms(schedule: Schedule, s: float, t: float) -> list[float]:
    """Eq. 3's variance at s, and Eq. 5's c_s, c_0 and delta from s to t, all as printed."""
    T, sigma2 = schedule.T, schedule.sigma2
    u_s, u_t, u_T = (schedule.theta_bar(time) for time in (s, t, T))
    rho_s, rho_t, rho_T = (2 * u.sinh() for u in (u_s, u_t, u_T))
    k = 1 / (schedule.gamma * schedule.lam**2)
    kappa_s, kappa_t = (k * (u_T - u).exp() + 2 * (u_T - u).sinh() for u in (u_s, u_t))
    variance = sigma2(0, s) * sigma2(s, T) / sigma2(0, T)
    c_0 = (kappa_t - rho_t * kappa_s / rho_s) / rho_T
    delta = schedule.lam * rho_t * (1 / (2 * u_t).expm1() - 1 / (2 * u_s).expm1()).sqrt()
    return [float(x) for x in (variance, rho_t / rho_s, c_0, delta)]


def against_paths(schedule: Schedule, paths: int) -> Iterator[Row]:
    """Simulate Eq. 2. Its moments test Eq. 3, and regressing each x on the next tests Eq. 5."""
    times = np.linspace(0, schedule.T, 9).tolist()
    if schedule.pull(schedule.T) * schedule.T > 1e7:  # too stiff to reach T itself
        times[-1] *= 1 - 1e-6
    drift = forward_drift(schedule, torch.tensor(X_T))
    x = torch.full([paths], X_0, dtype=torch.float64)
    for t, s in pairwise(times):
        y_t = x.numpy() - X_T
        x = integrate(schedule, drift, x, mesh(schedule, t, s))
        y_s = x.numpy() - X_T
        xi, variance = float(schedule.xi(s)), float(schedule.variance(s))
        printed_variance, *printed_step = printed_forms(schedule, s, t)
        yield Row("mean", s, y_s.mean(), y_s.std() / paths**0.5, xi, xi)
        error = y_s.var() * (2 / paths) ** 0.5
        yield Row("variance", s, y_s.var(), error, variance, printed_variance)
        if t > 0 and s < times[-1]:  # at either end one x is all but fixed: nothing to regress
            fit, covariance = np.polyfit(y_s, y_t, 1, cov=True)
            scatter = (y_t - fit[0] * y_s).std()
            errors = *np.diag(covariance) ** 0.5, scatter / math.sqrt(2 * paths)
            c_s, c_0, _, delta = map(float, schedule.step(s, t))
            columns = (*fit, scatter), errors, (c_s, c_0, delta), printed_step
            yield from map(Row, ("c_s", "c_0", "delta"), [s] * 3, *columns)


LABELS = {
    "mean": r"Eq. 3: mean, $\xi_t$",
    "variance": "Eq. 3: variance",
    "c_s": "Eq. 5: $c_s$",
    "c_0": "Eq. 5: $c_0$",
    "delta": r"Eq. 5: $\delta$",
}


def show(rows: list[Row], title: str, file: Path) -> None:
    """Print the simulation's rows, and draw them."""
    figure = Figure((13, 3.4), layout="constrained")
    print(f"{'':9}{'time':>8}{'simulated':>12}{'+- 2 s.e.':>11}{'exact':>12}{'':6}{'printed':>12}")
    for axes, (name, label) in zip(figure.subplots(1, 5), LABELS.items()):
        some = [row for row in rows if row.name == name]
        for row in some:
            forms = [f"{v:12.4g} {'ok' if row.fits(v) else 'FAILS':5}" for v in row[-2:]]
            print(f"{name:9}{row.t:8.5g}{row.simulated:12.4g}{2 * row.error:11.1e}", *forms, sep="")
        t, simulated, error, exact, printed = np.array([row[1:] for row in some]).T
        axes.plot(t, exact, color=COLOURS[0], lw=2.5, label="exact")
        axes.plot(t, printed, "--", color=RED, label="as printed")
        axes.errorbar(t, simulated, 2 * error, fmt="k.", capsize=3, label="simulated, 2 s.e.")
        axes.set(title=label, xlabel="t" if "3" in label else "s, for a step back by T/8")
    legend = axes.get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(title)
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=100)
    print(f"{sum(not row.fits(row.printed) for row in rows)} printed values fail; figure: {file}\n")


@dataclass(frozen=True)
class Check:
    """Compare the closed forms with simulated paths of Eq. 2, and with its moment ODEs."""

    lam: Annotated[float, tyro.conf.arg(aliases=["--lambda"])] = Schedule.lam
    """The noise level. The paper's 30 is 30/255."""
    gamma: float = 100
    """The terminal penalty; may be inf. The paper's 1e7 hides its misprints, and 100 shows them."""
    T: int = Schedule.T
    """The length of the bridge."""
    paths: int = 20000
    """Simulated paths."""
    seed: int = 0
    """Fixes the paths."""
    out: Path = Path("runs/toy")
    """The folder for check.png."""

    def run(self) -> None:
        require(100 <= self.paths <= 10**7, "--paths must lie between 100 and 10,000,000")
        gammas = sorted({1, 100, 1e7, math.inf, self.gamma})
        schedules = [Schedule(self.lam, gamma, self.T) for gamma in gammas]
        if wrong := against_odes(foundations, schedules):
            print("wrong:", wrong[0])
            raise ValueError(f"{wrong[0]} is wrong. Mend it first: all the rest is built on it")

        torch.manual_seed(self.seed)
        rows = list(against_paths(Schedule(self.lam, self.gamma, self.T), self.paths))
        title = rf"$\lambda$ = {self.lam:.4g}, $\gamma$ = {self.gamma:g}, {self.paths:,} paths"
        show(rows, title, self.out / "check.png")
        wrong = [f"{LABELS[row.name][:5]} {row.name}" for row in rows if not row.fits(row.exact)]
        wrong += against_odes(consequences, schedules)
        if wrong:
            print("wrong:", names := ", ".join(sorted(set(wrong))))
            raise ValueError(f"these disagree with the integration: {names}")
        print("all the closed forms agree with the integration")


def main(argv: Sequence[str] | None = None) -> None:
    args = list(sys.argv[1:] if argv is None else argv)
    try:
        if args[:1] == ["check"]:
            tyro.cli(Check, args=args[1:]).run()
        else:
            tyro.cli(Toy, args=args, config=(tyro.conf.OmitArgPrefixes,)).run()
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
