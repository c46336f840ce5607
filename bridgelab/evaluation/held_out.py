"""With no simulator to try it in: a policy's error on episodes that it was not trained on."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch

from bridgelab import Array
from bridgelab.cleaning import Reading
from bridgelab.images import Retina
from bridgepolicy import BridgePolicy, Refused, chunk, tensor

SCORED = 2000  # the most frames that are scored
SAMPLES = 5  # whose median is scored: a fair sample of a spread is no error
CLEARLY = 0.9  # an error must fall below this share of a control's to count as better
LABELS = {
    "policy": "the policy",
    "other_points": "the policy, shown another episode",
    "mean_action": "always the mean action, or the mean offset",
}


def choose(reading: Reading, share: float) -> Array:
    """Which frames to hold out: whole episodes from all over the file, since it may be sorted."""
    total = len(reading.recorded.episode_ends)
    count = min(total - 1, max(round(share * total), share > 0))
    state, held = reading.values["state"], np.zeros(len(reading.episode), bool)
    rng = np.random.default_rng(0)
    for block in np.array_split(np.arange(total), count) if count else ():
        for episode in rng.permutation(block):
            more = held | (reading.episode == episode)
            if ((np.ptp(state[~more], axis=0) > 0) == (np.ptp(state, axis=0) > 0)).all():
                held = more  # and it was not the last to show some task
                break
    return held


def accepted(policy: BridgePolicy, recorded: Array) -> torch.Tensor:
    """A file's observation as `act` would take it. Images are small already."""
    if isinstance(eye := policy.eye, Retina):
        return eye.look(eye.small(tensor(recorded)[None]))[0]
    return policy.accept(recorded)


@torch.no_grad()
def errors(policy: BridgePolicy, reading: Reading, held: Array) -> dict[str, Any]:
    """Mean absolute errors of whole chunks against the file's own actions, with two controls."""
    seen, *_, ends = reading.recorded
    _, state, truth = chunk(None, *reading.recorded[1:], policy.config.horizon)
    _, _, read = chunk(
        None, reading.values["state"], reading.values["action"], ends, truth.shape[1]
    )
    frames = np.flatnonzero(held)[:: 1 + held.sum() // SCORED]
    # The control sees a training episode, as far into it as the frame is into its own.
    starts, lengths = np.r_[0, ends[:-1]], np.diff(ends, prepend=0)
    own = reading.episode[frames]
    other = np.random.default_rng(0).choice(np.flatnonzero(~held[starts]), len(frames))
    others = starts[other] + (frames - starts[own]) * lengths[other] // lengths[own]
    policy.eval()
    features = {}
    for frame, pair in zip(frames, zip(frames, others)):
        with suppress(Refused):
            views = [accepted(policy, seen[i])[None] for i in pair]
            features[frame] = torch.cat([policy.observe(x, state[frame, None]) for x in views])
    if not features:
        return {}
    frames, calls = np.array([*features]), policy.config.sampling_steps
    guesses = {}
    for name, x in zip(LABELS, torch.stack([*features.values()], 1)[: 1 + bool(seen.size)]):
        rng = torch.Generator().manual_seed(0)
        samples = torch.stack([policy.generate(x, calls, rng)[-1] for _ in range(SAMPLES)])
        guesses[name] = policy.command(state[frames], samples.median(0).values)
    trained = tensor(~held & reading.kept)
    usual = policy.target(tensor(reading.values["state"])[trained], read[trained]).mean(0)
    guesses["mean_action"] = policy.command(state[frames], usual)
    kept = tensor(reading.kept[frames] | ~reading.kept[frames].any())
    scale = policy.scale_action
    return {
        "error": {n: float((g - truth[frames]).abs().mean()) for n, g in guesses.items()},
        "error_as_read": {
            n: float(scale.wrap(g - read[frames], 0)[kept].abs().mean()) for n, g in guesses.items()
        },
    }


def verdict(error: dict[str, float]) -> str:
    if error["policy"] >= CLEARLY * error["mean_action"]:
        return "the policy is no better than the mean action: record more episodes, or check them"
    if "other_points" not in error:
        return "the policy has learnt from the state"
    if error["policy"] >= CLEARLY * error["other_points"]:
        return "the policy ignores its camera: see the run's pictures, and vary the scene more"
    return "the policy uses its camera"


def report(result: dict[str, Any]) -> str:
    if not (error := result["error"]):
        return "no episode was held out that the policy accepts, so there is no error to report"
    as_read = result["error_as_read"]
    lines = [f"mean absolute error on {result['episodes']} held-out episodes, in action units:"]
    lines.append(f"  {'as recorded':>11}  {'as read':>11}")
    lines += [f"  {error[name]:11.4g}  {as_read[name]:11.4g}  {LABELS[name]}" for name in error]
    if error["policy"] > 1.5 * as_read["policy"]:
        lines.append("the policy departs from the file where the reading changed it: check that")
    return "\n".join([*lines, verdict(as_read)])
