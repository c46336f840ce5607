"""Values that would spoil a column's scale, and state columns that say nothing."""

import numpy as np
from scipy import ndimage, stats

from bridgelab import Array
from bridgelab.cleaning.actions import bulk, nearness
from bridgelab.cleaning.reading import AHEAD, Reading, sound_range
from bridgelab.demos import spans
from bridgepolicy import require

COUNTABLE = 4  # episodes. Among fewer, rarity says nothing


def wild_frames(x: Array) -> Array:
    low, high = sound_range(x)
    return (x.astype("f4") < low) | (x.astype("f4") > high)


def spikes(reading: Reading, x: Array, wild: Array) -> Array:
    """The wild frames that are reached or left in one jump, as no real movement is."""
    found, usual = np.zeros_like(wild), np.ptp(x[~wild])
    episode = np.r_[reading.episode, -1]
    for (run,) in ndimage.find_objects(ndimage.label(wild)[0]):
        ends = [(run.start, run.start - 1), (run.stop - 1, run.stop)]
        jumps = [abs(x[a] - x[b]) for a, b in ends if episode[a] == episode[b]]
        found[run] = max(jumps, default=np.inf) > max(
            0.6 * abs(x[run] - np.median(x)).max(), usual / 2
        )
    return found


def is_position(reading: Reading, role: str, i: int) -> bool:
    """Whether the column is an absolute target, or follows one."""
    near = np.array([nearness(reading, j) < 0.7 for j in range(len(reading.turns["action"]))])
    return bool((near if role == "action" else near.T)[i].any())


def is_glitch(reading: Reading, role: str, i: int, frames: Array) -> bool:
    """What happens in many episodes is part of the task. Stops where the file cannot tell."""
    ends = reading.recorded.episode_ends
    count, total = len(np.unique(reading.episode[frames])), len(ends)
    answers = np.minimum(frames[:, None] + 1 + np.arange(AHEAD), ends[-1] - 1)
    if role == "action" and wild_frames(reading.smooth("state"))[answers].any((1, 2)).all():
        return False  # the robot obeyed it
    x = reading.smooth(role)[:, i]
    x[frames] = np.median(x)
    stages = np.interp(frames, [0, *ends], range(total + 1)) % 1
    if reading.jitters(x):  # if it is real, it is all that the column is for
        if count == 1 or role == "state" or 4 * count >= total:
            return count == 1 and total >= COUNTABLE
    elif total < COUNTABLE or 2 * count < total or not stages.any():  # or in first frames alone
        return True
    elif bulk(stages) < 0.3:  # it comes at the same stage of each episode
        return False
    elif (position := is_position(reading, role, i)) or role == "state":
        return position
    where = f"{role} column {i} is far off in {count} of {total} episodes (frame {spans(frames)})"
    raise ValueError(f"{where}: give `--wild keep` if that is real, or `--wild replace`")


def wild_values(reading: Reading, role: str, replace_all: bool) -> None:
    values, smooth = reading.values[role], reading.smooth(role)
    low, high = sound_range(smooth)
    for i, wild in enumerate(wild_frames(smooth).T):
        if not wild.any() or i in reading.rotations[role]:
            continue
        spiky = wild if replace_all else spikes(reading, smooth[:, i], wild)
        frames = np.flatnonzero(spiky if spiky.any() else wild)
        count = len(np.unique(reading.episode[frames]))
        peak = smooth[frames[abs(smooth[frames, i] - low[i]).argmax()], i]
        evidence = f"{peak:.4g} beside {low[i]:.4g} to {high[i]:.4g}"
        evidence += f", in {count} of {len(reading.recorded.episode_ends)} episodes"
        if replace_all or (spiky.any() and is_glitch(reading, role, i, frames)):
            clock = np.arange(len(wild)) + 1e7 * reading.episode  # so an episode's own are nearest
            sound = np.flatnonzero(~spiky)
            nearest = np.interp(clock[frames], clock[sound], range(len(sound))).round().astype(int)
            values[frames, i] = values[sound[nearest], i]
            taken = f"glitch in frame {spans(frames)}: replaced"
            reading.say(f"{role} {i}", taken, evidence, "--wild keep")
        else:
            reading.say(f"{role} {i}", "rare but real: kept", evidence, "--wild replace")


def informs(x: Array, actions: Array) -> bool:
    """Whether some action depends on x: an F-test between five stretches of x's range."""
    stretch = np.digitize(x, np.linspace(x.min(), x.max(), 6)[1:-1])
    groups = [actions[stretch == k] for k in np.unique(stretch)]
    between = sum(len(group) * (group.mean(0) - actions.mean(0)) ** 2 for group in groups)
    within = sum(len(group) * group.var(0) for group in groups) + 1e-30
    degrees = len(groups) - 1, len(x) - len(groups)
    return bool((stats.f.sf(between / within * degrees[1] / degrees[0], *degrees) < 1e-4).any())


def uselessness(reading: Reading, i: int) -> tuple[str, str] | None:
    """What a state column is, and the evidence, if a policy could only be misled by it."""
    x, steps = reading.smooth("state")[:, i], reading.steps("state", columns=i)
    episodes, levels = len(reading.recorded.episode_ends), np.unique(x)
    if len(levels) == 1:
        return None
    if (episodes > 2 or x[0] > 1e8) and (np.diff(x) >= 0).all():
        rising = len(np.unique(reading.episode[reading.pairs()[0]][steps > 0]))
        counter = episodes >= 10 and np.array_equal(x - x[0], reading.episode)
        if 2 * rising > episodes or x[0] > 1e8 or counter:
            return "a running clock", "never falls, not even between episodes"
    actions = reading.smooth("action")
    own = abs(np.median(actions, 0) - np.median(x)) + bulk(actions) < 3 * np.ptp(x)
    own &= np.ptp(x) < 0.02 * abs(x).max()  # a parked joint's own command may echo it
    tame = not wild_frames(x).any()  # a spike makes any column look white
    if len(steps) >= 30 and tame and reading.jitters(x) and not informs(x, actions[:, ~own]):
        return "a parked joint", f"white noise of {x.std():.2g}, on which no action depends"
    if len(levels) <= 3 and np.ptp(x) < 0.005 * abs(x).max():
        return "a parked joint", f"{len(levels)} values, within {np.ptp(x):.2g} of {x[0]:.4g}"
    return None


def idle_columns(reading: Reading, typed: tuple[int, ...] | None, hand: list[int]) -> None:
    """An ignored column is made constant, which the policy's scaling maps to 0 ever after."""
    state = reading.values["state"]
    size = state.shape[1]
    require(all(0 <= i < size for i in typed or ()), f"--ignore-state lie between 0 and {size - 1}")
    require(not {*hand} & {*(typed or ())}, "--ignore-state names a column of --hand")
    for i in range(size) if typed is None else typed:
        if typed is None and (i in hand or i in reading.rotations["state"]):
            continue
        if found := ("unwanted", "typed") if typed else uselessness(reading, i):
            state[:, i] = state[0, i]
            reading.say(f"state {i}", f"{found[0]}: ignored", found[1], "--ignore-state")
