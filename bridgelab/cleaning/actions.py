"""What the actions are: absolute targets or displacements, and whether they are logged late."""

from collections.abc import Sequence

import numpy as np

from bridgelab import Array
from bridgelab.cleaning.reading import AHEAD, Overrule, Reading, correlation, cosine, wrap
from bridgelab.demos import spans
from bridgepolicy import require

ALIKE = 0.8  # a correlation above which two things match
FEWEST = 20  # pairs of frames that count as evidence


def bulk(x: Array) -> Array:
    """The width of the middle nine tenths of each column."""
    return np.quantile(x, 0.95, axis=0) - np.quantile(x, 0.05, axis=0)


def moves(reading: Reading) -> Array:
    """(A, S): which actions match the *change* of which state columns, as displacements do."""
    found = np.zeros((len(reading.turns["action"]), len(reading.turns["state"])), bool)
    for apart in 1, AHEAD:
        action = reading.values["action"][reading.pairs(apart)[0]].astype(float)
        change = reading.steps("state", apart)
        if len(action) >= FEWEST:
            found |= (
                np.minimum(correlation(action, change), correlation(action, change, False)) > ALIKE
            )
    return found


def check_timing(reading: Reading) -> None:
    """Displacements may be logged with the state that they led to, a frame too late."""
    before, after = reading.pairs(2)
    state, action = reading.values["state"].astype(float), reading.values["action"]
    if len(before) < FEWEST:
        return
    made, coming = (
        correlation(action[before + 1], wrap(state[t + 1] - state[t], reading.turns["state"]))
        for t in (before, before + 1)
    )
    matched = np.maximum(made, coming).max(1) > 0.9
    made, coming = made.max(1)[matched], coming.max(1)[matched]
    if 2 * (1 - made < (1 - coming) / 4 - 1e-4).sum() > matched.sum():
        evidence = f"by {made.mean():.3f}, and the next by {coming.mean():.3f}"
        fix = "give `--timing earlier` if they were logged late, or `--timing keep`"
        raise ValueError(f"actions match the state's last move {evidence}: {fix}")


def put_earlier(reading: Reading) -> None:
    """Each episode's last frame is then left with no action."""
    now, later = reading.pairs()
    reading.values["action"][now] = reading.values["action"][later]
    reading.kept[reading.recorded.episode_ends - 1] = False
    reading.say("actions", "logged late: put a frame earlier", "typed", "--timing")


def offsets(reading: Reading, j: int) -> Array:
    """Action column j less each state column."""
    turns = np.maximum(reading.turns["state"], reading.turns["action"][j])
    return wrap(reading.values["action"][:, j, None] - reading.values["state"].astype(float), turns)


def nearness(reading: Reading, j: int) -> Array:
    """For each state column, the share of action j's spread that is left as an offset from it."""
    gaps, spread = offsets(reading, j), bulk(reading.smooth("action")[:, j])
    return np.where(abs(np.median(gaps, 0)) < spread, bulk(gaps) / (spread + 1e-30), np.inf)


def followed(reading: Reading, hand: Sequence[int]) -> dict[int, int]:
    """An absolute target stays near a state column, which then moves towards it."""
    now, steps, found = reading.pairs()[0], reading.steps("state"), {}
    for j, column in enumerate(reading.values["action"].T):
        switch = len(np.unique(column)) <= 3  # a gripper: what matters is its setting
        follows = correlation(offsets(reading, j)[now], steps, centred=False).diagonal() > 0.2
        left = np.where(follows, nearness(reading, j), np.inf)
        if left.min() < 0.7 and not switch and j not in reading.rotations["action"]:
            found[j] = int(left.argmin())
    moved = np.delete(moves(reading), [*found.values()], 1)  # then it lies near a last move
    return {j: i for j, i in found.items() if i in hand or not moved[j].any()}


def typed_targets(reading: Reading, typed: tuple[int, ...], doubt: bool) -> dict[int, int]:
    states, actions = len(reading.turns["state"]), len(reading.turns["action"])
    fits = len(typed) in (0, actions) and all(-1 <= i < states for i in typed)
    require(fits, f"--targets takes {actions} numbers, from -1 to {states - 1}, or none")
    targets = {j: i for j, i in enumerate(typed) if i >= 0}
    for j, i in targets.items() if doubt else ():
        gap = np.median(abs(offsets(reading, j)[:, i]))
        spread = np.ptp(reading.smooth("state")[:, i])
        evidence = f"action {j} lies {gap:.3g} from state {i}, whose range is {spread:.3g}"
        require(gap <= spread / 2 or not spread, f"--targets does not fit the file: {evidence}")
    return targets


def targets(reading: Reading, hand: Sequence[int], overrule: Overrule) -> None:
    """`hand` lists the columns that are known to be positions."""
    if overrule.targets is not None:
        reading.targets = typed_targets(reading, overrule.targets, not overrule.as_recorded)
        evidence = "typed"
    elif not overrule.as_recorded:
        reading.targets = followed(reading, hand)
        left = [nearness(reading, j)[i] for j, i in reading.targets.items()]
        evidence = f"state follows; offsets have {max(left, default=0):.0%} of the spread or less"
    state, action = reading.turns["state"], reading.turns["action"]
    for j, i in reading.targets.items():  # an angle's target is an angle, even if it never wrapped
        state[i] = max(state[i], action[j] * (overrule.state_angles is None))
        action[j] = max(action[j], state[i] * (overrule.action_angles is None))
    if reading.targets:
        columns, states = (spans(np.array(x)) for x in zip(*reading.targets.items()))
        reading.say(f"action {columns}", f"targets for state {states}", evidence, "--targets")


def check_displacement(reading: Reading, hand: Sequence[int], displacement: float) -> None:
    """`hand` lists the columns of the hand itself."""
    if absolute := [j for j in reading.targets if j < len(hand)]:
        found = f"action {absolute[0]} is an absolute target: state {reading.targets[absolute[0]]}"
        fix = "leave out --displacement, or give --targets with no number"
        raise ValueError(f"{found} stays near it and follows it; {fix}")
    action = reading.values["action"][reading.pairs()[0], : len(hand)].astype(float)
    change = reading.steps("state")[:, hand]
    if len(action) >= FEWEST and action.shape == change.shape:
        gain = (action * change).sum() / ((action**2).sum() + 1e-30)
        evidence = f"an action of 1 moves the hand by {gain:.3g}"
        plain = abs(cosine(action, change)) > ALIKE and not 0.1 < gain / displacement < 10
        require(not plain, f"--displacement {displacement} does not fit the file: {evidence}")
