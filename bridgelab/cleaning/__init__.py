"""Reading a recording: what its columns mean, and which everyday troubles it has.

Each step is harmless if wrong, or rests on evidence that it shows, or stops and names a flag.
"""

from collections.abc import Sequence

import numpy as np

from bridgelab.cleaning import actions, scene, turns, values, waits
from bridgelab.cleaning.reading import ROLES, Overrule, Reading
from bridgelab.demos import Demos, check_cloud
from bridgepolicy import check_meaning, chunk, require

__all__ = ["Overrule", "Reading", "clean", "interpret"]
POINTS = 128  # drawn for a training step: a real cloud holds more than what matters


def interpret(
    demos: Demos, hand: Sequence[int] = (), displacement: float = 0, overrule: Overrule = Overrule()
) -> Reading:
    """The reading of a recording, which is left as it is."""
    demos = Demos(*demos)
    if demos.point_cloud is None:
        demos = demos._replace(point_cloud=np.zeros((len(demos.state), 0, 0)))
    demos = Demos(*map(np.asarray, demos))
    reading, guess = Reading(demos), not overrule.as_recorded
    check_meaning(chunk(None, *demos[1:], 2), reading.columns)  # NaN, and actions that repeat
    cloud = demos.point_cloud.ndim == 3 and demos.point_cloud.size > 0
    if cloud:
        check_cloud(demos.point_cloud.shape)
    dim = min(demos.point_cloud.shape[2], 3) if cloud else 3
    positions = [i + axis for i in hand for axis in range(dim)]
    size = demos.state.shape[1]
    require(max(positions, default=0) < size, f"--hand needs {dim} columns of the state's {size}")

    for role, typed in zip(ROLES, (overrule.state_angles, overrule.action_angles)):
        if guess and not overrule.keep_signs:
            turns.rotations(reading, role)
        turns.angles(reading, role, typed if guess else typed or ())
    for role in ROLES if overrule.wild == "replace" or guess and overrule.wild != "keep" else ():
        values.wild_values(reading, role, overrule.wild == "replace")
    ignored = overrule.ignore_state
    values.idle_columns(reading, ignored if guess else ignored or (), positions)
    if overrule.timing == "earlier":
        actions.put_earlier(reading)
    elif guess and overrule.timing != "keep":
        actions.check_timing(reading)
    actions.targets(reading, positions, overrule)

    signals = scene.survey(reading)
    if guess and hand:
        scene.check_fingertips(reading, hand, dim)
        if cloud:
            scene.check_frame(reading, signals[:, :dim], positions[:dim])
        if displacement:
            actions.check_displacement(reading, positions[:dim], displacement)
    if guess and reading.targets and not hand:
        scene.camera(reading, signals)
    if guess and not overrule.keep_waits:
        waits.waits(reading, signals)
    return reading


def clean(
    demos: Demos, hand: Sequence[int] = (), displacement: float = 0, overrule: Overrule = Overrule()
) -> tuple[Demos, Reading]:
    """The demonstrations to train on, and the reading that led to them."""
    reading = interpret(demos, hand, displacement, overrule)
    return reading.demos(), reading
