"""What an environment supplies, the one rollout loop, and demonstrations recorded with it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from bridgelab import Array
from bridgelab.demos import Demos
from bridgelab.job import MOST
from bridgepolicy import require

Observation = tuple[Array | None, Array]  # the points, or None with no camera, and the state
SPLITS = "demo", "tune", "test"


class Environment(Protocol):
    """All that evaluation needs. These are optional:

    expert() -> action          to collect demonstrations, and to be scored beside the policy
    picture() -> RGB image      with project(points) -> pixels, for a GIF
    tail: int                   steps that a demonstration goes on after its first success
    judged_at_end: bool         evaluation plays on to the limit, to see if success lasts
    """

    limit: int  # steps in an episode

    def reset(self, start: int) -> None:
        """Begin the episode that this number fixes."""

    def observe(self) -> Observation: ...

    def step(self, action: Array) -> float:
        """Act, and return the score now: from 0 up to 1, or True, which means solved."""


@dataclass
class Episode:
    start: int
    env: Any
    seen: list[Observation] = field(default_factory=list)  # if its actor keeps them
    actions: list[Array] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    refused: bool = False  # its actor gave no action

    @property
    def best(self) -> float:
        return max(self.scores, default=0.0)

    def over(self, tail: int | None) -> bool:
        """It ends `tail` steps after its first success, or if that is None, only at the limit."""
        earlier = [] if tail is None else self.scores[: max(0, len(self.scores) - tail)]
        return self.refused or len(self.scores) == self.env.limit or max(earlier, default=0) >= 1


Actor = Callable[[list[Episode]], Iterable[Array]]  # for each, actions (n, A) to carry out now


def start_of(split: str, seed: int, index: int) -> int:
    """The number that fixes an episode. No two (split, seed, index) share one."""
    require(0 <= index < MOST, f"a run has at most {MOST} starts")
    return (seed * len(SPLITS) + SPLITS.index(split)) * MOST + index


def split_of(start: int) -> str:
    return SPLITS[start // MOST % len(SPLITS)]


def rollouts(
    envs: Sequence[Environment], starts: Iterable[int], actor: Actor, tail: int | None = 0
) -> Iterator[Episode]:
    """Play an episode from each start, one at a time in each environment. Yields as they end."""
    waiting, idle = iter(starts), list(envs)
    playing: list[Episode] = []
    while True:
        while idle and (start := next(waiting, None)) is not None:
            playing.append(Episode(start, idle.pop()))
            playing[-1].env.reset(start)
        if not playing:
            return
        for episode, actions in zip(playing, actor(playing)):
            episode.refused = len(actions) == 0
            for action in actions:
                episode.actions.append(action)
                episode.scores.append(float(episode.env.step(action)))
                if episode.over(tail):
                    break
        ended = [episode for episode in playing if episode.over(tail)]
        playing = [episode for episode in playing if not episode.over(tail)]
        idle += [episode.env for episode in ended]
        yield from ended


def expert(episodes: list[Episode]) -> list[Array]:
    return [episode.env.expert()[None] for episode in episodes]


def collect(env: Environment, count: int, seed: int) -> Demos:
    """The expert's first `count` successful episodes."""

    def recording_expert(episodes: list[Episode]) -> list[Array]:
        for episode in episodes:
            episode.seen.append(episode.env.observe())
        return expert(episodes)

    starts = [start_of("demo", seed, index) for index in range(20 * count)]
    kept: list[Episode] = []
    for episode in rollouts([env], starts, recording_expert, getattr(env, "tail", 0)):
        if episode.best >= 1:
            kept.append(episode)
        if len(kept) == count:
            break
    require(len(kept) == count, f"the expert solved only {len(kept)} of {len(starts)} starts")
    clouds, states = zip(*(seen for episode in kept for seen in episode.seen))
    points = np.zeros((len(states), 0, 0)) if clouds[0] is None else np.stack(clouds)
    actions = np.concatenate([episode.actions for episode in kept])
    ends = np.cumsum([len(episode.actions) for episode in kept])
    return Demos(points, np.stack(states), actions, ends)
