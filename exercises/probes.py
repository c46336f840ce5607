"""The exercises: which functions each leaves blank, and the inputs on which they are tried."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

Cases = Iterator[tuple[str, Any]]  # what was asked, and what the code gave
Random = Callable[..., Tensor]  # standard normal numbers of a shape, in float64


def schedules(core: Any, random: Random) -> Iterator[tuple[str, Any, Tensor]]:
    """Bridges with small and large gamma, each with rising times inside it."""
    for gamma, T in (1e7, 100), (math.inf, 100), (100, 100), (1, 7):
        lam = round(0.1 + 0.1 * float(random(1).sigmoid()), 3)
        times = T * (torch.arange(24) + 0.5 + 0.4 * random(1).tanh()) / 24
        yield f"lam = {lam}, gamma = {gamma:g}, T = {T}", core.Schedule(lam, gamma, T), times


def kinds_of(times: Tensor, last: int) -> dict[str, Any]:
    """Times in each form that the core passes."""
    whole = torch.tensor([1, last // 2, last]).view(3, 1, 1)
    one = round(float(times[9]), 2)
    return {"24 times": times, str(one): one, "3 whole times": whole, str(last): last}


def call(label: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result. It must leave its arguments as they were: training uses them again."""
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    copies = [x.detach().clone() for x in tensors]
    result = function(*arguments)
    if not all(map(torch.equal, tensors, copies)):
        raise AssertionError(f"{label} changed one of its arguments in place")
    return result


def tensor(label: str, result: Any) -> Tensor:
    if not isinstance(result, Tensor):
        raise AssertionError(
            f"{label} gives a {type(result).__name__}, and the core needs a tensor"
        )
    return result


def in_training(label: str, function: Callable[..., Any], *arguments: Any) -> Cases:
    """The result in float32, and the gradient that flows back to each tensor argument."""
    given = [x.float().requires_grad_() * 1 if isinstance(x, Tensor) else x for x in arguments]
    result = tensor(label, call(label, function, *given))
    yield label, result
    if not result.requires_grad:
        raise AssertionError(f"{label} has no gradient, so nothing could be trained through it")
    if result.dtype != torch.float32:
        raise AssertionError(f"{label} turns float32 into {result.dtype}: see `like`")
    tensors = [x for x in given if isinstance(x, Tensor)]
    gradients = torch.autograd.grad(result.sin().sum(), tensors, materialize_grads=True)
    for place, gradient in enumerate(gradients, 1):
        yield f"the gradient of {label} to its tensor {place}", gradient


def of_time(*names: str) -> Callable[[Any, Random], Cases]:
    def probe(core: Any, random: Random) -> Cases:
        for name in names:
            for about, schedule, times in schedules(core, random):
                unbounded = name == "pull" and schedule.gamma == math.inf  # at T itself
                for kind, t in (kinds_of(times, schedule.T - unbounded) | {"0": 0}).items():
                    label = f"{name}({kind}), {about}"
                    yield label, tensor(label, call(label, getattr(schedule, name), t))

    return probe


def sigma2(core: Any, random: Random) -> Cases:
    for about, schedule, times in schedules(core, random):
        for kind, t in kinds_of(times, schedule.T).items():
            spans = {
                f"0, {kind}": (0, t),
                f"{kind} / 2, {kind}": (t / 2, t),
                f"{kind}, T": (t, schedule.T),
            }
            for span, arguments in spans.items():
                label = f"sigma2({span}), {about}"
                yield label, tensor(label, call(label, schedule.sigma2, *arguments))


def reverse_drift(core: Any, random: Random) -> Cases:
    for about, schedule, t in schedules(core, random):
        drift = core.reverse_drift(schedule, random(24), lambda x, t: t * x.sin())
        for kind, time in ("one time", float(t[12])), ("24 times", t):
            label = f"the drift at {kind}, {about}"
            yield label, call(label, drift, random(24), time)


def step(core: Any, random: Random) -> Cases:
    for about, schedule, times in schedules(core, random):
        for kind, s in kinds_of(times, schedule.T).items():
            ends = {"s / 2": s / 2, "0": 0 * s} | ({"s - 1": s - 1} if "whole" in kind else {})
            for end, t in ends.items():
                label = f"step(s = {kind}, t = {end}), {about}"
                c_s, c_0, c_T, delta = call(label, schedule.step, s, t)
                parts = {"c_s": c_s, "c_0": c_0, "c_T": c_T, "delta^2": delta * abs(delta)}
                yield from ((f"{name} of {label}", value) for name, value in parts.items())


def sample(core: Any, random: Random) -> Cases:
    for about, schedule, _ in schedules(core, random):
        T = schedule.T
        for times in [T, 0.715 * T, 0.4 * T, 0.12 * T, 0], [T - 1, 2, 0], [T, 0]:
            label = f"the path through {len(times)} times, {about}"
            x_T = random(len(times), 2, 3).float()
            noise = random(len(times) - 1, *x_T.shape).float()
            arguments = schedule, lambda x, t: (x + t / 50).sin(), x_T, times, noise
            yield label, torch.stack(list(call(label, core.sample, *arguments)))


def attend(core: Any, random: Random) -> Cases:
    for B, Q, P, d, V in (2, 3, 7, 5, 2), (1, 1, 4, 16, 3), (3, 3, 3, 3, 3):
        label = f"attend with B, Q, P, d, V = {B}, {Q}, {P}, {d}, {V}"
        yield from in_training(
            label, core.attend, random(B, Q, d), random(B, P, d), random(B, P, V)
        )


def clip_loss(core: Any, random: Random) -> Cases:
    for tau, shape in (0.1, (6, 4, 2)), (1.0, (3, 1, 5)):
        label = f"clip_loss with tau = {tau} and shape {shape}"
        yield from in_training(label, core.clip_loss, random(*shape), 3 * random(*shape), tau)


def draw(core: Any, random: Random) -> Cases:
    for shape in (5, 4, 2), (2, 1, 3):
        marginal = core.Marginal(*random(2, shape[0], 1, 1).sigmoid())
        yield from in_training(
            f"Marginal.sample of shape {shape}", marginal.sample, *random(3, *shape)
        )


def eq_6(core: Any, random: Random) -> Cases:
    for about, schedule, times in schedules(core, random):
        t = kinds_of(times, schedule.T)["3 whole times"]

        def mean(*xs: Tensor, schedule: Any = schedule, t: Tensor = t) -> Tensor:
            return call("step_mean", core.step_mean, schedule, t, *xs)

        yield from in_training(f"step_mean, {about}", mean, *random(3, 3, 4, 2))
    for power, shape in (1, (5, 4, 2)), (2, (3, 1, 3)):
        weight = random(shape[0], 1, 1).exp().float()

        def loss(*means: Tensor, weight: Tensor = weight, power: int = power) -> Tensor:
            return call("bridge_loss", core.bridge_loss, *means, weight, power)

        yield from in_training(f"bridge_loss with power {power}", loss, *random(2, *shape))


def together(core: Any, random: Random) -> Cases:
    """The toy's sizes, with all the answers at once: one step of training, and one of acting."""
    for predict in "x0", "noise":
        config = core.Config(horizon=1, point_width=16, queries=2, features=32, predict=predict)
        torch.manual_seed(0)
        shapes = (256, 12, 2), (256, 2), (256, 1, 2)
        points, state, actions = data = core.Batch(*(random(*s).tanh().float() for s in shapes))
        policy = core.BridgePolicy.for_data(data, config)
        features = policy.observe(points, state)
        loss = policy.loss(features, actions)
        loss.backward()
        sizes = [p.grad.norm() for p in policy.aligner.point_mlp.parameters()]
        yield f"the loss, predicting {predict}", loss / 100  # float32 keeps fewer digits here
        yield f"the aligner's gradient, predicting {predict}", torch.stack(sizes) / 100
        yield f"actions, predicting {predict}", policy.generate(features[:4], 10, None)[-1] / 100


class Exercise(NamedTuple):
    functions: tuple[str, ...]  # those left blank
    probe: Callable[[Any, Random], Cases]
    uses: tuple[int, ...] = ()  # the earlier exercises that a usual answer calls

    @property
    def name(self) -> str:
        return self.functions[-1].removeprefix("Schedule.")


EXERCISES = {
    1: Exercise(("Schedule.sigma2",), sigma2),
    2: Exercise(("Schedule.pull",), of_time("pull"), (1,)),
    3: Exercise(("Schedule.slack", "Schedule.xi"), of_time("xi", "slack"), (1,)),
    4: Exercise(("Schedule.variance",), of_time("variance"), (1, 3)),
    5: Exercise(("reverse_drift",), reverse_drift, (1, 2)),
    6: Exercise(("Schedule.step",), step, (1, 3, 4)),
    7: Exercise(("sample",), sample, (1, 6)),
    8: Exercise(("attend",), attend),
    9: Exercise(("clip_loss",), clip_loss),
    10: Exercise(("Marginal.sample",), draw),
    11: Exercise(("step_mean", "bridge_loss"), eq_6, (1, 6)),
}
TOGETHER = Exercise((), together)
