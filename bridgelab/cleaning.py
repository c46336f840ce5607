"""The everyday troubles of a real recording, mended once before training, and each one reported.

The core bounds what any value can do. This needs to know where episodes end, so it lives here.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch

from bridgelab.cloud import Array
from bridgelab.demos import Demos, spans
from bridgepolicy import BridgePolicy, Range, Workspace, chunk, floats, measured, require

POINTS = 128  # drawn for a training step: a real cloud holds more than what matters
TINY = 0.02  # of the widest state column's range: a narrower column may be a parked joint
STILL = 0.01  # of a signal's range: less is no movement
SHORTEST_WAIT = 4  # frames


def mend_glitches(x: Array, name: str, remarks: list[str]) -> tuple[Array, Array]:
    """x with each wild value replaced by the sound one before it; and so with angles unwrapped."""
    recorded = Range(x.shape[1])
    recorded.fit(floats(x))
    unwrapped = recorded.unwrap(floats(x))
    sound = ((unwrapped >= recorded.low) & (unwrapped <= recorded.high)).numpy()
    if not sound.all():
        frames = spans(np.flatnonzero(~sound.all(1)))
        remarks.append(f"{name} has wild values, replaced by their neighbours, in frame {frames}")
    source = np.where(sound, np.arange(len(x))[:, None], sound.argmax(0))
    source = np.maximum.accumulate(source)
    return np.take_along_axis(x, source, 0), np.take_along_axis(unwrapped.numpy(), source, 0)


def survey(clouds: Array, remarks: list[str]) -> tuple[Array, Workspace]:
    """Each cloud's centre, and the box of them all. Training leaves out the points named here."""
    points, workspace = floats(clouds), Workspace(clouds.shape[2])
    some = points[:: 1 + points.numel() // 10**6]
    workspace.fit(some[measured(some)])
    holes, far, centres = 0, [], []
    for block in points.split(256):
        real, usable = measured(block), workspace(block)
        holes += int((~real).sum())
        far.append((real & ~usable).any(1))
        centres.append(block.where(usable[..., None], 0).sum(1) / usable.sum(1, True).clamp(min=1))
    if holes:
        remarks.append(f"left out {holes} NaN, infinite or all-zero points")
    if len(frames := np.flatnonzero(torch.cat(far))):
        remarks.append(f"point_cloud has far-off points, left out, in frame {spans(frames)}")
    return torch.cat(centres).numpy(), workspace


def check_hand(hand: Array, workspace: Workspace) -> None:
    """Refuse a hand that cannot be in the cloud's units and frame."""
    low, high = workspace.low.numpy(), workspace.high.numpy()
    travel, size = np.linalg.norm(np.ptp(hand, axis=0)), np.linalg.norm(high - low)
    both = f"the hand moves over {travel:.3g}, and the scene is about {size / 3:.3g} wide"
    alike = travel == 0 or size == 0 or size / 300 < travel < 30 * size
    require(alike, f"{both}: --hand and the cloud must have the same units")
    closest = np.linalg.norm(hand - hand.clip(low, high), axis=1).min()
    never = "the hand never comes near the cloud"
    require(closest <= travel / 4, f"{never}: --hand and the cloud must have the same frame")


def parked(state: Array, within: Array) -> Array:
    """The columns that hardly vary, and then only by jitter. Scaling would blow that up."""
    ranges = np.ptp(state, axis=0)
    jumps = np.diff(state, axis=0)[within] ** 2
    jitters = jumps.mean(0) > state.var(0) if len(jumps) else False
    narrow = (ranges > 0) & (ranges < TINY * ranges.max())
    return narrow & (jitters | (ranges < 0.005))  # 5 mm, or 0.3 degrees


def rests(signals: Array, tolerance: Array) -> Iterator[range]:
    """An episode as runs of frames in which nothing moves, but for the last, which is meant."""
    first = 0
    for frame, values in enumerate(signals):
        if (np.abs(values - signals[first]) > tolerance).any():
            yield range(first, frame)
            first = frame


def waiting(signals: Array, ends: Array) -> Array:
    """The frames in which the operator waited. A policy with no clock would wait there for ever."""
    noise = np.median(np.abs(np.diff(signals, 2, axis=0)), axis=0) if len(signals) > 2 else 0
    tolerance = np.maximum(STILL * np.ptp(signals, axis=0), 4 * noise)  # 6.6 deviations
    episodes = pairwise([0, *ends])
    runs = [(a, run) for a, b in episodes for run in rests(signals[a:b], tolerance)]
    usual = np.median([len(run) for _, run in runs]) if runs else 0
    waits = np.zeros(len(signals), bool)
    for begin, run in runs:
        least = SHORTEST_WAIT if run.start == 0 else 3 * SHORTEST_WAIT  # midway, be surer
        waits[begin + run.start : begin + run.stop] = len(run) >= least * max(1, usual / 2)
    return waits


def clean(demos: Demos, hand: Sequence[int] = ()) -> tuple[Demos, list[str]]:
    """The demonstrations to train on, and a line for each thing that was done to them."""
    chunk(*demos, horizon=1)  # refuses NaN, and frames with no point
    remarks: list[str] = []
    clouds, ends = demos.point_cloud, demos.episode_ends
    state, smooth_state = mend_glitches(demos.state, "state", remarks)
    action, smooth_action = mend_glitches(demos.action, "action", remarks)
    within = ~np.isin(np.arange(1, len(state)), ends)
    if (still := parked(smooth_state, within)).any():
        state[:, still] = smooth_state[:, still] = state[0, still]
        remarks.append(f"state column {spans(np.flatnonzero(still))} only jitters, and is ignored")
    signals = [smooth_state, smooth_action[:, ~parked(smooth_action, within)]]
    if clouds.size:
        centres, workspace = survey(clouds, remarks)
        signals.append(centres)
        if hand:
            check_hand(state[:, hand[0] : hand[0] + clouds.shape[2]], workspace)
    kept = np.flatnonzero(~waiting(np.hstack(signals), ends))
    if len(kept) < len(state):
        remarks.append(f"cut {len(state) - len(kept)} frames in which the operator waited")
        clouds = clouds[kept]
    return Demos(clouds, state[kept], action[kept], np.searchsorted(kept, ends)), remarks


def findings(policy: BridgePolicy) -> list[str]:
    """What the policy worked out about the columns, in words."""
    remarks = []
    for name, recorded in ("state", policy.state_range), ("action", policy.action_range):
        if len(angles := np.flatnonzero(recorded.period)):
            remarks.append(f"{name} column {spans(angles)} is an angle that wraps around")
    if len(targets := np.flatnonzero(policy.follows.any(0))):
        found = f"action column {spans(targets)} holds absolute targets"
        remarks.append(f"{found}, learnt as offsets from the state")
    return remarks
