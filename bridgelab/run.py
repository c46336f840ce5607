"""One run in a simulator: collect demonstrations, train, and evaluate beside the expert."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import tyro
from tqdm import tqdm

from bridgelab import demos, pictures
from bridgelab.augment import Augment
from bridgelab.baselines import policy_class
from bridgelab.cloud import Sensor
from bridgelab.interval import wilson
from bridgelab.movie import Movie
from bridgelab.rollout import MOST, Task, collect, look, pilot, rollout, start_of
from bridgelab.settings import Job, Perception, claim, versions, write_json
from bridgelab.training import fit
from bridgepolicy import BridgePolicy, Config, require


@dataclass(frozen=True, kw_only=True)
class Run(Job):
    """A job whose data come from a simulator's expert."""

    task: tyro.conf.Positional[str]
    """The task's name."""
    demos: int = 10
    """Successful demonstrations to learn from."""
    episodes: int = 50
    """Fresh starts to evaluate on."""
    split: Literal["test", "tune"] = "test"
    """Which starts to evaluate on. Choose settings on tune, and report on test."""
    execute: int = 1
    """Actions carried out from each chunk, before the policy looks again."""
    perception: Perception = "ours"
    """dp3: its cloud of 512 points and its encoder, no augmentation. blind: no camera."""
    cloud: int = 128
    """Points in an observation."""
    load: Path | None = None
    """Evaluate this policy.pt in place of training one. Writes nothing without --out."""

    @property
    def name(self) -> str:
        return self.task

    def simulator(self) -> Task:
        raise NotImplementedError

    def checked(self) -> Self:
        for name in "demos", "episodes", "cloud":
            require(
                1 <= getattr(self, name) <= MOST // 20, f"--{name} counts from 1 to {MOST // 20}"
            )
        horizon = self.config.horizon
        require(
            1 <= self.execute <= horizon,
            f"--execute must lie between 1 and --horizon ({horizon} actions)",
        )
        cloud = 512 if self.perception == "dp3" else self.cloud
        return replace(super().checked(), cloud=cloud)


@dataclass(frozen=True, kw_only=True)
class MetaWorldRun(Run):
    """Train BridgePolicy on one of MetaWorld's 50 tasks, such as pick-place, and evaluate it."""

    config: Config = Config(hand=(0, 3, 6))
    augment: Augment = Augment(displacement=0.01)

    def checked(self) -> Self:
        from bridgelab.metaworld_task import task_name

        return replace(super().checked(), task=task_name(self.task))

    def simulator(self) -> Task:
        return metaworld(self.task)


@lru_cache(1)  # a sweep's worker does a task's variants one after another
def metaworld(name: str) -> Task:
    from bridgelab.metaworld_task import MetaWorld

    return MetaWorld(name)


@lru_cache(1)
def expert_episodes(task: Task, starts: tuple[int, ...], tail: int | None) -> list[list[bool]]:
    return [rollout(task, start, lambda: task.expert()[None], tail) for start in starts]


@contextmanager
def timed(seconds: dict[str, float], phase: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    seconds[phase] = round(time.perf_counter() - began, 2)


def demonstrations(run: Run, task: Task, file: Path) -> tuple[demos.Demos, Sensor]:
    """The run's demonstrations and their sensor, collected unless the file is there."""
    if not file.exists():
        recorded, sensor = collect(task, run.demos, run.seed, run.cloud, run.perception)
        demos.write(file, recorded, **sensor.describe())
    with np.load(file) as arrays:
        return demos.read(file)[0], Sensor.restore(arrays)


def evaluate(run: Run, task: Task, policy: BridgePolicy, progress: bool) -> dict[str, Any]:
    """Count the successes of the policy and of the expert, on the same starts."""
    see = partial(look, task, Sensor.restore(policy.notes["sensor"]), run.perception)
    actor = partial(pilot, task, policy, see, run.execute, run.config.sampling_steps)
    starts = tuple(start_of(run.split, run.seed, index) for index in range(run.episodes))
    tail = None if task.judged_at_end else 0
    shown = tqdm(starts, "evaluating", ascii=True, disable=not progress)
    ours = [rollout(task, start, actor(start), tail) for start in shown]
    experts = expert_episodes(task, starts, tail)
    counts = {"successes": sum(map(any, ours)), "expert_successes": sum(map(any, experts))}
    if task.judged_at_end:
        counts["successes_at_end"] = sum(solved[-1] for solved in ours)
        counts["expert_successes_at_end"] = sum(solved[-1] for solved in experts)
    interval = wilson(counts["successes"], run.episodes)
    names = {"task": run.task, "method": run.method, "seed": run.seed, "episodes": run.episodes}
    record = {
        "settings": run.settings(),
        "device": run.device,
        "versions": versions("mujoco", task.package),
    }
    return names | counts | {"interval": [round(bound, 4) for bound in interval]} | record


def experiment(run: Run, demo_file: Path, show: bool) -> dict[str, Any]:
    """All of a checked run's work. `show` adds progress bars and pictures."""
    seconds: dict[str, float] = {}
    task = run.simulator()
    with timed(seconds, "collect"):
        recorded, sensor = demonstrations(run, task, demo_file)
    with timed(seconds, "train"):
        policy, losses = fit(run, recorded, show)
    policy.notes = {"task": run.task, "sensor": sensor.describe(), "settings": run.settings()}
    policy.save(run.folder / "policy.pt")
    with timed(seconds, "evaluate"):
        result = evaluate(run, task, policy, show)
    if show:
        with timed(seconds, "pictures"):
            pictures.loss_curve(run.folder / "loss.png", losses)
            film(run, task, policy)
    return result | {"seconds": seconds}


def film(run: Run, task: Task, policy: BridgePolicy) -> None:
    """Replay the first start and draw what happened beside what the policy saw."""
    sensor, movie = Sensor.restore(policy.notes["sensor"]), Movie(task.camera, task.upside_down)
    start = start_of(run.split, run.seed, 0)

    def see() -> Any:
        movie.add(points := look(task, sensor, run.perception))
        return points

    solved = rollout(
        task, start, pilot(task, policy, see, run.execute, run.config.sampling_steps, start)
    )
    see()
    movie.save(run.folder / "rollout.gif", f"{run.task}: {'success' if any(solved) else 'failure'}")


def reevaluate(run: Run, file: Path) -> dict[str, Any]:
    """Evaluate a saved policy. How it was trained comes from its file, not from the flags."""
    policy = policy_class(run.method, run.perception).load(file)
    trained_on = policy.notes.get("task", "a demonstration file")
    require(trained_on == run.task, f"{file} was trained on {trained_on}, not on {run.task}")
    then, config = (
        policy.notes["settings"],
        replace(policy.config, sampling_steps=run.config.sampling_steps),
    )
    augment = Augment(**{name: then[name] for name in asdict(run.augment)})
    kept = {name: then[name] for name in ("demos", "cloud", "perception")}
    run = replace(run, config=config, augment=augment, **kept).checked()
    if run.out:
        require(not any(run.out.glob("*")), f"{run.out} is not empty: choose another --out")
    seconds: dict[str, float] = {}
    task = run.simulator()
    with timed(seconds, "evaluate"):
        result = evaluate(run, task, policy, progress=True) | {"seconds": seconds}
    if run.out:
        film(run, task, policy)
        write_json(run.out / "result.json", result)
    return result


def main(flags: Run) -> None:
    """What the simulators' commands do."""
    run = flags.checked()
    if run.load:
        result = reevaluate(replace(flags, task=run.task), run.load)
    elif not (result := claim(run.folder, run.settings(), also=["demos.npz"]) or {}):
        print(f"{run.task}: {run.demos} demonstrations, then training; writing to {run.folder}")
        result = experiment(run, run.folder / "demos.npz", show=True)
        write_json(run.folder / "result.json", result)
        (run.folder / "resume.pt").unlink()
    low, high = result["interval"]
    print(
        f"{run.task}: {result['successes']} of {run.episodes} episodes succeeded (95% interval "
        f"{low:.0%} to {high:.0%}); the expert, on the same starts: {result['expert_successes']}"
    )
    if "successes_at_end" in result:
        print(
            f"still solved at the last step: {result['successes_at_end']}; "
            f"the expert: {result['expert_successes_at_end']}"
        )
