"""The rollout loop and evaluation, on an environment that only counts."""

from types import SimpleNamespace

import numpy as np
import pytest

from bridgelab import rollout
from bridgelab.evaluation import evaluate, pilot
from bridgelab.job import MOST, Trial
from bridgepolicy import BridgePolicy, Config, chunk, train


class Counter:
    """At step t the state is t and the right action is 10 t. It is solved at step 7 alone."""

    limit, tail = 11, 2

    def reset(self, start):
        self.start, self.taken = start, []

    def step(self, action):
        self.taken.append(float(action[0]))
        return len(self.taken) == 7

    def observe(self):
        return None, np.array([len(self.taken)])

    def expert(self):
        return 10 * self.observe()[1]


@pytest.mark.parametrize("execute", [1, 2, 3, 4])
def test_chunks_line_up_from_recording_to_execution(execute):
    recorded = rollout.collect(Counter(), 2, 0)
    assert recorded.episode_ends.tolist() == [9, 18]
    memory = chunk(*recorded, horizon=4).actions.numpy()
    policy = SimpleNamespace(act=lambda points, state, steps, seed: memory[state[:, 0]])
    played = list(rollout.rollouts([Counter(), Counter()], range(5), pilot(policy, execute, 1, 0)))
    assert sorted(episode.start for episode in played) == [0, 1, 2, 3, 4]
    assert all(np.ravel(episode.actions).tolist() == list(range(0, 70, 10)) for episode in played)


def test_an_episode_ends_at_the_limit_even_within_a_chunk():
    (episode,) = rollout.rollouts([Counter()], [0], lambda _: [np.zeros((4, 1))], tail=None)
    assert len(episode.scores) == 11 and episode.best == 1 and not episode.scores[-1]


def test_a_failing_expert_is_given_up():
    env = Counter()
    env.limit = 3
    with pytest.raises(ValueError, match="solved only 0 of 40"):
        rollout.collect(env, 2, 0)


def test_a_refused_cloud_fails_its_own_episode_and_a_wrong_size_is_an_error():
    class Seeing(Counter):
        def observe(self):
            return np.eye(3) + 100 * (self.start % 3 == 1), super().observe()[1]

    data = chunk(np.random.rand(9, 4, 3), np.random.rand(9, 1), np.random.rand(9, 1), [9], 4)
    policy = BridgePolicy.for_data(data, Config(steps=1))
    list(train(policy, data))
    result = evaluate(Seeing, policy, Trial(episodes=12))
    assert (result["successes"], result["refused"], result["expert_successes"]) == (8, 4, 12)
    assert result["outcomes"] == [start % 3 != 1 for start in result["starts"]]
    with pytest.raises(ValueError, match="trained with points"):
        evaluate(Counter, policy, Trial(episodes=1))


@pytest.mark.parametrize(
    ("trial", "calls", "says"),
    [
        (Trial(), 2, "3 sampling"),
        (Trial(also_steps=(1,)), 3, "3 sampling"),
        (Trial(execute=5), 3, "horizon"),
    ],
)
def test_a_mistake_in_the_settings_is_never_a_score(trial, calls, says):
    policy = BridgePolicy(Config(weighting="elbo"), 0, 1, 1)
    with pytest.raises(ValueError, match=says):
        evaluate(Counter, policy, trial, calls=calls)


def test_starts_never_overlap():
    indices = 0, 1, 999, 1000, MOST - 1
    starts = {
        rollout.start_of(split, seed, i): split
        for split in rollout.SPLITS
        for seed in range(9)
        for i in indices
    }
    assert len(starts) == 3 * 9 * 5 and all(rollout.split_of(s) == starts[s] for s in starts)
