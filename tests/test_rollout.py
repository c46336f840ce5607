"""The rollout loop, on an environment that only counts."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binomtest

from bridgelab import rollout
from bridgelab.interval import wilson
from bridgepolicy import chunk


class Counter:
    """At step t the state is t and the right action is 10 t. It is solved at step 7."""

    limit, tail = 11, 2
    camera = SimpleNamespace(
        size=1, intrinsics=np.eye(3), pose=np.eye(4), scene=lambda: np.ones((1, 1))
    )

    def reset(self, start):
        self.taken = []

    def step(self, action):
        self.taken.append(float(action[0]))
        return len(self.taken) == 7

    def state(self):
        return np.array([len(self.taken)])

    def hand(self):
        return np.ones(3)

    def expert(self):
        return 10 * self.state()


@pytest.mark.parametrize("execute", [1, 2, 3, 4])
def test_chunks_line_up_from_recording_to_execution(execute):
    task = Counter()
    recorded, _ = rollout.collect(task, 2, 0, 1, "blind")
    assert recorded.episode_ends.tolist() == [9, 18]
    data = chunk(*recorded, horizon=4)
    memory = {int(state): actions.numpy() for state, actions in zip(data.state, data.actions)}
    policy = SimpleNamespace(act=lambda points, state, steps, seed: memory[state[0]])
    solved = rollout.rollout(task, 0, rollout.pilot(task, policy, task.hand, execute, 1, 0))
    assert task.taken == [0, 10, 20, 30, 40, 50, 60] and solved[-1]


def test_an_episode_ends_at_the_limit_even_within_a_chunk():
    solved = rollout.rollout(Counter(), 0, lambda: np.zeros((4, 1)), tail=None)
    assert len(solved) == 11 and any(solved) and not solved[-1]


def test_a_failing_expert_is_given_up():
    task = Counter()
    task.limit = 3
    with pytest.raises(ValueError, match="solved only 0 of 40"):
        rollout.collect(task, 2, 0, 1, "blind")


def test_starts_never_overlap():
    indices = 0, 1, 999, 1000, rollout.MOST - 1
    starts = [
        rollout.start_of(split, s, i) for split in rollout.SPLITS for s in range(9) for i in indices
    ]
    assert len(set(starts)) == len(starts)


@pytest.mark.parametrize("successes", [0, 1, 45, 50])
def test_interval_matches_scipy(successes):
    assert wilson(successes, 50) == pytest.approx(
        binomtest(successes, 50).proportion_ci(method="wilson"), abs=1e-6
    )
