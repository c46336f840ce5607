"""BridgePolicy in two dimensions, and its closed forms against a simulated SDE.

python demo_toy.py          train on a toy task, and draw how the method works
python demo_toy.py check    compare Eq. 3 and Eq. 5 with numerical integration of Eq. 2
"""

import json
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, NamedTuple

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
    sample,
    train,
)

COLOURS = "#0072b2", "#e69f00", "#009e73"  # told apart with any colour vision
RED = "#d55e00"

# ---- The toy: see an obstacle, and choose a waypoint beside it ---------------------------------

SIDES, SHARES = torch.tensor([[-0.5, 0], [0.5, 0]]), torch.tensor([0.7, 0.3])  # left, right
SPREAD, NEAR = 0.015, 0.1  # the expert's own scatter; a tenth of the way between the two answers
SHOWN = torch.tensor([[0.35, 0.55], [-0.35, 0.0], [0.2, -0.55]])  # the obstacles in the pictures


def scenes(centres: Tensor) -> Batch:
    """Twelve points on each obstacle's rim, and the expert's waypoint. The state says nothing."""
    angles = torch.arange(12) * math.pi / 6
    points = centres[:, None] + 0.17 * torch.stack([angles.cos(), angles.sin()], 1)
    side = torch.multinomial(SHARES, len(centres), replacement=True)
    waypoints = centres + SIDES[side] + SPREAD * torch.randn_like(centres)
    return Batch(points, torch.zeros(len(centres), 1), waypoints[:, None])


def obstacles(count: int) -> Tensor:
    return (2 * torch.rand(count, 2) - 1) * torch.tensor([0.4, 0.7])


def exact_denoiser(policy: BridgePolicy, centres: Tensor, x_T: Tensor) -> Field:
    """E[x_0 | x_t] by Bayes' rule, for one who knows the obstacle: what the U-Net should learn."""
    modes = policy.scale_action(centres[:, None] + SIDES)  # (B, 2 answers, 2)
    spread = SPREAD * policy.scale_action.inverse

    def denoise(x_t: Tensor, t: float) -> Tensor:
        xi, sigma = policy.schedule.marginal(t)
        miss, variance = x_t - xi * modes - (1 - xi) * x_T, (xi * spread) ** 2 + sigma**2
        belief = (SHARES.log() - (miss**2 / variance).sum(2) / 2).softmax(1)[..., None]
        return (belief * (modes + xi * spread**2 / variance * miss)).sum(1, keepdim=True)

    return denoise


def walk(policy: BridgePolicy, centres: Tensor, steps: int, exact: bool = False) -> Tensor:
    """The sampler's paths for these obstacles, (steps + 1, B, 2), in the scene's units."""
    features = policy.observe(*scenes(centres)[:2])
    path = policy.generate(features, steps, None)
    if exact:
        x_T, times = path[0], np.linspace(policy.config.T, 0, steps + 1).tolist()
        path = sample(
            policy.schedule,
            exact_denoiser(policy, centres, x_T),
            x_T,
            times,
            torch.randn(steps, *x_T.shape),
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
    "1 step:\nthe mean of both answers",
    "2 steps:\nthe answers part",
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
    path, drift = (
        [policy.scale_action(x_0)],
        forward_drift(policy.schedule, policy.scale_action(x_T)),
    )
    for times in pairwise(np.linspace(0, policy.config.T, 41)):
        path.append(integrate(policy.schedule, drift, path[-1], np.linspace(*times, 5).tolist()))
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
    path, figure = walk(policy, SHOWN.repeat_interleave(150, 0), steps), Figure((4.6, 4.8))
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


@dataclass(frozen=True)
class Toy:
    """Train on a 2-D task with two right answers, and draw it. See also: check --help"""

    out: Path = Path("runs/toy")
    """The folder for toy.png, toy.gif and result.json."""
    seed: int = 0
    """Fixes the data, the weights and the samples."""
    steps: int = 3000
    """Training steps."""

    def run(self) -> None:
        config = Config(
            horizon=1,
            point_width=16,
            queries=2,
            features=32,
            widths=(64, 64, 64),
            steps=self.steps,
            batch=256,
            lr=5e-3,
        )
        result = self.out / "result.json"
        require(
            not result.exists() or b"on_mode" in result.read_bytes(),
            f"{self.out} holds another run",
        )
        self.out.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(self.seed)
        data = scenes(obstacles(20000))
        policy = BridgePolicy.for_data(data, config)
        for _ in tqdm(train(policy, data), "training", config.steps, ascii=True):
            pass
        policy.requires_grad_(False)
        fresh = obstacles(5000)
        ours, exact = (
            scores(walk(policy, fresh, config.sampling_steps, e)[-1], fresh) for e in (False, True)
        )
        print(f"{'5,000 new obstacles, 10 steps':30}  learned  exact denoiser  wanted")
        for name, key, wanted in CHECKS:
            print(f"{name:30}{ours[key]:9.1%}{exact[key]:16.1%}  {wanted}")
        result.write_text(json.dumps({**ours, "exact": exact, "seed": self.seed}, indent=1))
        story(policy, self.out / "toy.png")
        animate(policy, self.out / "toy.gif")
        print(f"pictures: toy.png and toy.gif in {self.out}")


# ---- The check: closed forms against simulated paths from x_0 = 1 to x_T = 0 -------------------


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
    fine = torch.tensor(
        np.unique(np.r_[np.linspace(s, t, 500), t - (t - s) * np.geomspace(1e-10, 1, 4000)])
    )
    effort = np.r_[0, ((schedule.pull(fine[1:]) + 4 / schedule.T) * fine.diff()).cumsum(0).numpy()]
    return list(
        np.interp(
            np.linspace(0, effort[-1], math.ceil(effort[-1] / 0.004) + 1), effort, fine.numpy()
        )
    )


def printed_forms(schedule: Schedule, s: float, t: float) -> list[float]:
    """Eq. 3's variance at s, and Eq. 5's c_s, c_0 and delta from s to t, all as printed."""
    u_s, u_t, u_T = (schedule.theta_bar(time) for time in (s, t, schedule.T))
    rho_s, rho_t, rho_T = (2 * u.sinh() for u in (u_s, u_t, u_T))
    k = 1 / (schedule.gamma * schedule.lam**2)
    kappa_s, kappa_t = (k * (u_T - u).exp() + 2 * (u_T - u).sinh() for u in (u_s, u_t))
    variance = (
        schedule.sigma2(0, s) * schedule.sigma2(s, schedule.T) / schedule.sigma2(0, schedule.T)
    )
    delta = schedule.lam * rho_t * (1 / (2 * u_t).expm1() - 1 / (2 * u_s).expm1()).sqrt()
    return [
        float(x)
        for x in (variance, rho_t / rho_s, (kappa_t - rho_t * kappa_s / rho_s) / rho_T, delta)
    ]


def compare(schedule: Schedule, paths: int) -> list[Row]:
    """Simulate Eq. 2. Its moments test Eq. 3, and regressing each x on the next tests Eq. 5."""
    times = np.linspace(0, schedule.T, 9).tolist()
    if schedule.pull(schedule.T) * schedule.T > 1e7:  # too stiff to reach T itself
        times[-1] *= 1 - 1e-6
    x_s, rows = torch.ones(paths, dtype=torch.float64), []
    for t, s in pairwise(times):
        x_t = x_s
        x_s = integrate(
            schedule, forward_drift(schedule, torch.zeros(())), x_t, mesh(schedule, t, s)
        )
        mean, variance, xi = float(x_s.mean()), float(x_s.var()), float(schedule.xi(s))
        printed_variance, *printed_step = printed_forms(schedule, s, t)
        rows.append(Row("mean", s, mean, math.sqrt(variance / paths), xi, xi))
        rows.append(
            Row(
                "variance",
                s,
                variance,
                variance * math.sqrt(2 / paths),
                float(schedule.variance(s)),
                printed_variance,
            )
        )
        if t > 0 and s < times[-1]:  # at either end one x is all but fixed: nothing to regress
            fit, covariance = np.polyfit(x_s.numpy(), x_t.numpy(), 1, cov=True)
            delta = float((x_t - fit[0] * x_s).std())
            errors = *np.diag(covariance) ** 0.5, delta / math.sqrt(2 * paths)
            c_s, c_0, _, exact_delta = map(float, schedule.step(s, t))
            columns = zip(
                ("c_s", "c_0", "delta"),
                (*fit, delta),
                errors,
                (c_s, c_0, exact_delta),
                printed_step,
            )
            rows += [Row(name, s, *numbers) for name, *numbers in columns]
    return rows


LABELS = {
    "mean": r"Eq. 3: mean, $\xi_t$",
    "variance": "Eq. 3: variance",
    "c_s": "Eq. 5: $c_s$",
    "c_0": "Eq. 5: $c_0$",
    "delta": r"Eq. 5: $\delta$",
}


@dataclass(frozen=True)
class Check:
    """Compare the closed forms, exact and as printed, with numerical integration of Eq. 2."""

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
        torch.manual_seed(self.seed)
        rows = compare(Schedule(self.lam, self.gamma, self.T), self.paths)
        figure = Figure((13, 3.4), layout="constrained")
        print(
            f"{'':9}{'time':>8}{'simulated':>12}{'+- 2 s.e.':>11}{'exact':>12}{'':6}{'printed':>12}"
        )
        for axes, (name, label) in zip(figure.subplots(1, 5), LABELS.items()):
            some = [row for row in rows if row.name == name]
            for row in some:
                forms = "".join(
                    f"{v:12.4g} {'ok' if row.fits(v) else 'FAILS':5}"
                    for v in (row.exact, row.printed)
                )
                print(f"{name:9}{row.t:8.5g}{row.simulated:12.4g}{2 * row.error:11.1e}{forms}")
            t, simulated, error, exact, printed = np.array([row[1:] for row in some]).T
            axes.plot(t, exact, color=COLOURS[0], lw=2.5, label="exact")
            axes.plot(t, printed, "--", color=RED, label="as printed")
            axes.errorbar(
                t, simulated, 2 * error, fmt="k.", capsize=3, label="simulated, 2 standard errors"
            )
            axes.set(title=label, xlabel="t" if "3" in label else "s, for a step back by T/8")
        figure.legend(
            *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
        )
        figure.suptitle(
            rf"$\lambda$ = {self.lam:.4g}, $\gamma$ = {self.gamma:g}, {self.paths:,} paths"
        )
        self.out.mkdir(parents=True, exist_ok=True)
        figure.savefig(self.out / "check.png", dpi=100)
        exact_misses, printed_misses = np.sum(
            [[not r.fits(r.exact), not r.fits(r.printed)] for r in rows], 0
        )
        print(f"of {len(rows)} values, {exact_misses} exact and {printed_misses} printed ones fail")
        print(f"figure: {self.out / 'check.png'}")
        require(not exact_misses, "the exact forms disagree with the integration")


def main(argv: Sequence[str] | None = None) -> None:
    args = list(sys.argv[1:] if argv is None else argv)
    tyro._experimental_options["utf8_boxes"] = False
    try:
        (
            tyro.cli(Check, args=args[1:]) if args[:1] == ["check"] else tyro.cli(Toy, args=args)
        ).run()
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
