"""Check your own work: python check.py [EXERCISE...]

Each exercise is called on fixed inputs and compared with expected.json. Work in order:
here, unlike in grading, a later exercise calls your earlier ones. It also draws check.png.
"""

import importlib
import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Cases = Iterator[tuple[str, Any]]  # what was asked, and what the code gave
Random = Callable[..., Tensor]


def schedules(core: Any, random: Random) -> Iterator[tuple[str, Any, Tensor]]:
    """Bridges with small and large gamma, each with rising times inside it."""
    for gamma, T in (1e7, 100), (math.inf, 100), (100, 100), (1, 7):
        schedule = core.Schedule(0.1 + 0.1 * float(random(1).sigmoid()), gamma, T)
        yield (
            f"gamma = {gamma:g}, T = {T}",
            schedule,
            T * (torch.arange(24) + random(1).sigmoid()) / 24,
        )


def of_time(name: str) -> Callable[[Any, Random], Cases]:
    def probe(core: Any, random: Random) -> Cases:
        for label, schedule, t in schedules(core, random):
            yield f"{name}(t), {label}", getattr(schedule, name)(t)
            yield f"{name}(1.0), {label}", getattr(schedule, name)(1.0)

    return probe


def sigma2(core: Any, random: Random) -> Cases:
    for label, schedule, t in schedules(core, random):
        yield f"sigma2(0, t), {label}", schedule.sigma2(0, t)
        yield f"sigma2(t / 2, t), {label}", schedule.sigma2(t / 2, t)


def xi(core: Any, random: Random) -> Cases:
    for name in "xi", "slack":
        yield from of_time(name)(core, random)


def reverse_drift(core: Any, random: Random) -> Cases:
    for label, schedule, t in schedules(core, random):
        drift = core.reverse_drift(schedule, random(8), lambda x, t: t * x.sin())
        yield f"the drift, {label}", drift(random(8), float(t[12]))


def step(core: Any, random: Random) -> Cases:
    for label, schedule, s in schedules(core, random):
        for name, t in ("s / 2", s / 2), ("0", 0 * s):
            c_s, c_0, c_T, delta = schedule.step(s, t)
            for part, value in ("c_s", c_s), ("c_0", c_0), ("c_T", c_T), ("delta", delta):
                yield f"{part} of step(s, {name}), {label}", value


def sample(core: Any, random: Random) -> Cases:
    for times in [100, 71.5, 40, 12, 0], [100, 0]:
        x_T, noise = random(2, 2, 1), random(len(times) - 1, 2, 2, 1)
        path = core.sample(core.Schedule(), lambda x, t: (x + t / 50).sin(), x_T, times, noise)
        yield f"the path through times {times}", torch.stack(list(path))


def attend(core: Any, random: Random) -> Cases:
    yield "3 queries, 7 points", core.attend(random(2, 3, 5), random(2, 7, 5), random(2, 7, 2))


def clip_loss(core: Any, random: Random) -> Cases:
    for tau in 0.1, 1.0:
        yield f"tau = {tau}", core.clip_loss(random(6, 4, 2), 3 * random(6, 4, 2), tau)


class Exercise(NamedTuple):
    functions: tuple[str, ...]  # those left blank
    probe: Callable[[Any, Random], Cases]
    hint: str


EXERCISES = {
    1: Exercise(("sigma2",), sigma2, "theta_bar integrates from 0, and you need it from s to t."),
    2: Exercise(("pull",), of_time("pull"), "The drift holds g times u*, and u* has its own g."),
    3: Exercise(("slack", "xi"), xi, "At t = 0 both must be 1, whatever gamma is."),
    4: Exercise(("variance",), of_time("variance"), "Can x_T be hit exactly when gamma is small?"),
    5: Exercise(
        ("reverse_drift",), reverse_drift, "dt is negative. Which way does the score push?"
    ),
    6: Exercise(("step",), step, "A step to t = 0 must land on x_0, whatever gamma is."),
    7: Exercise(("sample",), sample, "Denoise at the time you leave, and keep x_T in the path."),
    8: Exercise(("attend",), attend, "Each query's weights must add up to 1 over the points."),
    9: Exercise(
        ("clip_loss",), clip_loss, "Would longer vectors lower your loss? Is it symmetric?"
    ),
}


def answers(core: Any, number: int, seed: int) -> dict[str, Any] | str:
    """What the code gives in each case, or why it gave nothing."""
    rng = np.random.default_rng(seed)
    try:
        cases = EXERCISES[number].probe(core, lambda *shape: torch.tensor(rng.normal(size=shape)))
        return {
            label: torch.as_tensor(value, dtype=torch.float64).tolist() for label, value in cases
        }
    except NotImplementedError as error:
        return f"not written yet: {error}"
    except (Exception, SystemExit) as error:
        return f"raised {type(error).__name__}: {error}"[:300]


def fault(number: int, given: dict[str, Any] | str, expected: dict[str, Any]) -> str:
    """The first thing that is wrong, or nothing."""
    if isinstance(given, str):
        return given
    for label, values in expected.items():
        got, want = np.array(given.get(label), float), np.array(values)
        if got.shape != want.shape:
            return f"{label}: shape {got.shape}, but should be {want.shape}"
        if (wrong := ~np.isclose(got, want, rtol=1e-4, atol=1e-7)).any():
            hint = EXERCISES[number].hint
            return f"{label}: {got[wrong][0]:.6g}, but should be {want[wrong][0]:.6g}. {hint}"
    return ""


def main(chosen: Sequence[str]) -> None:
    from matplotlib.figure import Figure  # only here: grading draws nothing

    if not set(chosen) <= set(map(str, EXERCISES)):
        sys.exit(f"usage: python check.py [EXERCISE...], with numbers from 1 to {len(EXERCISES)}")
    folder, numbers = Path(__file__).parent, [int(n) for n in chosen] or list(EXERCISES)
    if not (folder / "expected.json").exists():
        sys.exit("run this in a handout: python exercises/grade.py --handout DIR makes one")
    expected, core = (
        json.loads((folder / "expected.json").read_bytes()),
        importlib.import_module("bridgepolicy"),
    )
    columns, faults = min(3, len(numbers)), []
    rows = math.ceil(len(numbers) / columns)
    figure = Figure((4.5 * columns, 3 * rows), layout="constrained")
    for place, number in enumerate(numbers, 1):
        given, wanted = answers(core, number, seed=0), expected[str(number)]
        faults.append(fault(number, given, wanted))
        print(f"{number}. {', '.join(EXERCISES[number].functions)}: {faults[-1] or 'right'}")
        label = next(
            (name for name in wanted if fault(number, given, {name: wanted[name]})),
            next(iter(wanted)),
        )
        axes = figure.add_subplot(
            rows, columns, place, title=f"{number}. {label}", xlabel="test input (times rise)"
        )
        axes.plot(np.ravel(wanted[label]), "o", color="#0072b2", mfc="none", ms=9, label="expected")
        if isinstance(given, dict):
            axes.plot(np.ravel(given[label]), "x", color="#d55e00", label="yours")
        axes.legend()
    figure.savefig(folder / "check.png")
    print(f"{faults.count('')} of {len(numbers)} right; check.png has the picture")
    sys.exit(any(faults))


if __name__ == "__main__":
    main(sys.argv[1:])
