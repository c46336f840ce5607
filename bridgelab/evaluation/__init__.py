"""A policy's score in an environment, beside the expert's if there is one."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest
from tqdm import tqdm

from bridgelab import Array
from bridgelab.evaluation.attention import query_places
from bridgelab.evaluation.movie import film
from bridgelab.job import Trial
from bridgelab.job.run import Run
from bridgelab.rollout import Actor, Environment, Episode, expert, rollouts, start_of
from bridgepolicy import BridgePolicy, Refused, require

__all__ = ["assess", "evaluate", "query_places", "summary"]
SIDE_BY_SIDE = 10  # episodes that share each call of the policy


def pilot(policy: BridgePolicy, execute: int, calls: int, seed: int) -> Actor:
    """An actor that looks, predicts a chunk and carries out its first `execute` actions."""
    seeds = np.random.default_rng(seed)

    def act(points: Any, state: Any) -> Array:
        return policy.act(points, state, calls, int(seeds.integers(2**31)))[..., :execute, :]

    def act_or_stop(points: Array | None, state: Array) -> Array:
        try:
            return act(points, state)
        except Refused:  # a robot that refuses what it sees has failed this episode
            return np.empty(0)

    def actor(episodes: list[Episode]) -> Any:
        clouds, states = zip(*(episode.env.observe() for episode in episodes))
        try:
            return act(None if clouds[0] is None else clouds, np.stack(states))
        except Refused:
            return list(map(act_or_stop, clouds, states))

    return actor


def wilson(successes: int, episodes: int) -> tuple[float, float]:
    """A 95% interval for a rate, which stays sensible at 0 and at 100%."""
    return binomtest(successes, episodes).proportion_ci(method="wilson")


def tally(episodes: list[Episode], at_end: bool) -> dict[str, Any]:
    best = np.array([episode.best for episode in sorted(episodes, key=lambda e: e.start)])
    counts: dict[str, Any] = {"successes": int((best >= 1).sum())}
    if at_end:
        counts["successes_at_end"] = sum(e.scores[-1] >= 1 for e in episodes if not e.refused)
    counts |= {"score": round(best.mean(), 4), "score_sd": round(best.std(), 4)}
    return counts | {"outcomes": best.round(4).tolist()}


def evaluate(
    make_env: Callable[[], Environment],
    policy: BridgePolicy,
    trial: Trial,
    seed: int = 0,
    calls: int | None = None,
    gif: Path | None = None,
) -> dict[str, Any]:
    """Count successes on fresh starts, with `calls` sampling steps. The GIF shows the first."""
    trial.check()
    calls, *others = map(policy.sampling_calls, [calls, *trial.also_steps])
    require(1 <= trial.execute <= policy.config.horizon, "execute must lie within the horizon")
    envs = [make_env() for _ in range(min(SIDE_BY_SIDE, trial.episodes))]
    starts = [start_of(trial.split, seed, index) for index in range(trial.episodes)]
    at_end = getattr(envs[0], "judged_at_end", False)

    def play(actor: Actor, name: str) -> Any:
        played = rollouts(envs, starts, actor, None if at_end else 0)
        return tqdm(played, name, len(starts), ascii=True)

    ours, films = [], []
    with ThreadPoolExecutor(1) as alongside:
        for episode in play(pilot(policy, trial.execute, calls, seed), "evaluating"):
            ours.append(episode)
            if gif and episode.start == starts[0] and hasattr(episode.env, "picture"):
                films.append(alongside.submit(film, gif, make_env(), episode, policy))
        result: dict[str, Any] = dict(zip(("head", "encoder"), policy.kind.split(" on ")))
        result |= {"episodes": trial.episodes, "starts": starts} | tally(ours, at_end)
        result["interval"] = np.round(wilson(result["successes"], trial.episodes), 4).tolist()
        result["refused"] = sum(episode.refused for episode in ours)
        if hasattr(envs[0], "expert"):
            counts = tally(list(play(expert, "the expert")), at_end)
            result |= {f"expert_{name}": count for name, count in counts.items()}
        for other in others:
            again = play(pilot(policy, trial.execute, other, seed), f"{other} sampling steps")
            result.setdefault("by_steps", {})[str(other)] = tally(list(again), at_end)
        for drawn in films:
            drawn.result()
    return result


def assess(
    job: Any, run: Run, make_env: Callable[[], Environment], policy: BridgePolicy
) -> dict[str, Any]:
    """`evaluate`, as the last phase of a run whose job has a `trial`."""
    with run.phase("evaluate"):
        calls, gif = job.config.sampling_steps, run.picture("rollout.gif")
        return evaluate(make_env, policy, job.trial, job.seed, calls, gif)


def summary(result: dict[str, Any]) -> str:
    """An evaluation in words."""
    low, high = result["interval"]
    text = f"{result['task']}: {result['successes']} of {result['episodes']} episodes succeeded"
    text += f" (95% interval {low:.0%} to {high:.0%})"
    if "expert_successes" in result:
        text += f"; the expert, on the same starts: {result['expert_successes']}"
    if "successes_at_end" in result:
        text += f"\nstill solved at the last step: {result['successes_at_end']}"
    if result["refused"]:
        text += (
            f"\nin {result['refused']}, the policy refused an observation unlike any that it knew"
        )
    for calls, counts in result.get("by_steps", {}).items():
        text += f"\nwith {calls} sampling steps: {counts['successes']}, score {counts['score']:.3f}"
    return text
