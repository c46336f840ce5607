"""Each trouble of a recording is mended and named, and each sound look-alike is left alone."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bridgelab.cleaning import Overrule, clean
from bridgelab.demos import Demos
from bridgepolicy import BridgePolicy, Config, chunk

FOLLOWED = {0: 0, 1: 1, 2: 2}
noise = np.random.default_rng(1).normal


def reaches(wait=0, pause=0, creep=0.0, jitter=0.0, episodes=20):
    """A hand goes to a block in 30 steps and stays for 20. Its action is its next place."""
    rng, parts = np.random.default_rng(0), []
    for _ in range(episodes):
        block, start = rng.uniform(0.3, 0.6, 3), np.array([0.1, 0, 0.9])
        pace = np.r_[
            np.zeros(wait + 1), np.ones(15), np.full(pause, creep), np.ones(15), np.zeros(20)
        ]
        path = start + pace.cumsum()[:, None] / pace.sum() * (block - start)
        cloud = block + np.linspace(-0.02, 0.02, 8)[:, None] + np.zeros((len(path) - 1, 1, 1))
        parts.append((cloud, path[:-1], path[1:]))
    clouds, state, action = (np.concatenate(part, dtype="f4") for part in zip(*parts))
    state += rng.normal(0, jitter, state.shape)
    return Demos(clouds, state, action, len(parts[0][1]) * np.arange(1, episodes + 1))


def clock(demos):
    """Each frame's number within its episode."""
    return np.arange(len(demos.state)) % demos.episode_ends[0]


def wider(demos, state=None, action=None):
    more = {"state": state, "action": action}
    return demos._replace(
        **{k: np.c_[getattr(demos, k), v].astype("f4") for k, v in more.items() if v is not None}
    )


def untouched(demos, *args):
    """The reading of a sound recording, whose every action a policy must be able to give."""
    cleaned, reading = clean(demos, *args)
    np.testing.assert_equal(cleaned, demos)
    data = chunk(*cleaned, 4)
    policy = BridgePolicy.for_data(data, Config(), columns=reading.columns)
    back = policy.command(data.state, policy.target(data.state, data.actions))
    torch.testing.assert_close(back, data.actions, atol=1e-5 * abs(demos.action).max(), rtol=0)
    return reading


def test_a_clean_recording_is_left_alone():
    reading = untouched(reaches(jitter=1e-3), (0,))
    assert reading.targets == FOLLOWED and len(reading.rows) == 1
    assert "targets for state 0-2" in str(reading)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([1e-3, 0.012, 1, 6.9, 400, 1e3]), min_size=4, max_size=4))
def test_no_columns_units_matter_to_another(units):
    demos = reaches()
    demos = wider(demos, state=clock(demos) > 30)
    state, action = demos.state * np.float32(units), demos.action * np.float32(units[:3])
    assert untouched(demos._replace(state=state, action=action)).targets == FOLLOWED


# ---- Angles and rotations ----


@pytest.mark.parametrize(("turn", "middle"), [(2 * np.pi, 0), (360, 0), (360, 180)])
@pytest.mark.parametrize("speed", [0.001, 0.06])
def test_an_angle_is_found_by_its_jumps(turn, middle, speed):
    demos = reaches()
    now, then = ((speed * (clock(demos) + k - 9.5) % 1 - 0.5) * turn + middle for k in (0, 1))
    reading = clean(wider(demos, now, then))[1]
    assert reading.columns.state[3] == reading.columns.action[3] == turn and reading.targets[3] == 3
    none = Overrule(state_angles=(), action_angles=())
    assert not any(clean(wider(demos, now, then), overrule=none)[1].columns.action.values())


@pytest.mark.parametrize("length", [350, 360, 6.2])
def test_a_rail_is_no_angle(length):
    demos = reaches()
    now, then = (np.minimum((clock(demos) + k) / 30, 1) * length for k in (0, 1))
    assert not untouched(wider(demos, now, then)).turns["action"].any()


@pytest.mark.parametrize("limit", [3, 3.1, 175])
def test_a_speed_that_reverses_at_its_limit_is_no_angle(limit):
    demos = reaches()
    speed = limit * np.where(clock(demos) < 10, -1, np.clip((40 - clock(demos)) / 20, 0, 1))
    assert not untouched(wider(demos, action=speed)).turns["action"].any()


def test_a_switch_between_0_and_360_needs_a_flag():
    demos = wider(reaches(), action=360 * (clock(reaches()) > 30))
    with pytest.raises(ValueError, match="action column 3 .* --action-angles"):
        clean(demos)
    untouched(demos, (), 0, Overrule(action_angles=()))


@pytest.mark.parametrize("form", ["quat", "rotvec"])
def test_a_rotation_that_changes_sign_is_given_one(form):
    demos = reaches()
    down = Rotation.from_euler("xz", np.c_[np.full(1000, np.pi), 1 + demos.state[:, 0]])
    poses = Rotation.from_rotvec(noise(0, 0.01, (1000, 3))) * down
    numbers = poses.as_quat(canonical=True) if form == "quat" else poses.as_rotvec()
    cleaned, reading = clean(wider(demos, np.roll(numbers, 1, 0), numbers))
    mended = cleaned.action[:, 3:].astype(float)
    assert (getattr(Rotation, f"from_{form}")(mended) * poses.inv()).magnitude().max() < 1e-5
    assert np.ptp(mended, axis=0).max() < 1 and reading.targets == FOLLOWED


def test_small_moves_beside_a_gripper_are_no_quaternion():
    demos = reaches()
    moves = demos._replace(action=demos.action - demos.state)
    assert not untouched(wider(moves, action=np.sign(clock(demos) - 30.5))).rows


# ---- Rare values ----


@pytest.mark.parametrize("name", ["state", "action", "point_cloud"])
@pytest.mark.parametrize("wild", [6.28, -999])
@pytest.mark.parametrize("frames", [[110], [100, 260, 261]])
def test_a_wild_value_is_named_and_mended(name, wild, frames):
    recorded = reaches()
    getattr(recorded, name).reshape(1000, -1)[frames, 1] = wild
    cleaned, reading = clean(recorded)
    assert f"frame {frames[0]}" in str(reading) and reading.targets == FOLLOWED
    np.testing.assert_allclose(cleaned[1:3], reaches()[1:3], atol=0.025)
    kept = clean(recorded, overrule=Overrule(wild="keep"))[0]
    np.testing.assert_array_equal(getattr(kept, name), getattr(recorded, name))


@pytest.mark.parametrize(("rest", "event"), [(0, 1), (80, 0)], ids=["trigger", "fingers"])
@pytest.mark.parametrize("every", [1, 3])
def test_what_happens_once_in_many_episodes_is_real(rest, event, every):
    demos = reaches(pause=450, creep=1)
    column = rest + noise(0, 0.002 * abs(event - rest), len(demos.state))
    column[300 :: 500 * every] = event
    assert "rare but real" in str(untouched(wider(demos, action=column)))


def test_a_first_waypoint_and_a_gradual_excursion_are_real():
    demos = reaches(episodes=1)
    untouched(wider(demos, action=np.where(clock(demos), 0.55, 0.52)))
    demos = reaches(pause=450, creep=1)
    bump = np.exp(-(((np.arange(len(demos.state)) - 700) / 12) ** 2))
    untouched(wider(demos, action=bump + noise(0, 1e-3, len(bump))))


def test_a_rare_command_that_the_robot_obeys_is_real():
    demos = reaches(pause=100, creep=1)
    command, width = noise(80, 0.1, (2, 3000))
    command[700:703], width[701:706] = 0, [55, 25, 0, 30, 60]
    untouched(wider(demos, width, command))


def test_a_value_that_may_be_either_needs_a_flag():
    column = noise(0, 0.002, 1000)
    column[[110, 710]] = 1
    with pytest.raises(ValueError, match="action column 3 .*--wild keep.*--wild replace"):
        clean(demos := wider(reaches(), action=column))
    assert clean(demos, overrule=Overrule(wild="replace"))[0].action[:, 3].max() < 0.01


# ---- Waiting ----


@pytest.mark.parametrize("jitter", [0, 5e-4])
@pytest.mark.parametrize(("wait", "pause"), [(6, 0), (80, 0), (0, 40)])
def test_waits_are_cut_and_the_rest_at_the_end_is_not(wait, pause, jitter):
    cleaned, reading = clean(recorded := reaches(wait, pause, jitter=jitter))
    np.testing.assert_allclose(cleaned.action, reaches().action)
    assert "waiting: cut" in str(reading) and (cleaned.episode_ends == reaches().episode_ends).all()
    untouched(recorded, (), 0, Overrule(keep_waits=True))


def test_holding_still_for_a_cue_is_kept():
    demos = reaches(wait=20)
    on = clock(demos) >= 20
    untouched(wider(demos, state=on))
    untouched(demos._replace(point_cloud=demos.point_cloud + np.float32(0.1) * on[:, None, None]))


def test_a_faint_cue_in_a_noisy_cloud_is_found_over_many_episodes():
    demos = reaches(wait=20)
    clouds = demos.point_cloud + noise(0, 0.01, demos.point_cloud.shape).astype("f4")
    assert "waiting: cut" in str(clean(demos._replace(point_cloud=clouds))[1])
    clouds[clock(demos) >= 20, :, 2] += 0.012
    untouched(demos._replace(point_cloud=clouds))


def test_waiting_for_late_fingers_is_kept():
    demos = reaches(pause=25)
    width = np.clip((40 - clock(demos)) / 5, 0, 1)
    untouched(wider(demos, state=width, action=clock(demos) >= 15))


@pytest.mark.parametrize("creep", [0.002, 0.02])
def test_a_slow_insertion_is_kept(creep):
    untouched(reaches(pause=120, creep=creep))


# ---- Columns that say nothing ----


@pytest.mark.parametrize(
    "column",
    [
        0.6 + 0.0014 * (np.arange(1000) // 170 % 2),
        noise(0, 3, 1000),
        1.8e9 + np.arange(1000) / 3,
        np.arange(1000) / 10,
        np.arange(1000) // 50,
    ],
    ids=["flicker", "white noise", "seconds since 1970", "seconds", "episode number"],
)
def test_a_parked_joint_or_a_running_clock_is_ignored(column):
    cleaned, reading = clean(recorded := wider(reaches(), state=column))
    assert np.ptp(cleaned.state[:, 3]) == 0 and "ignored" in str(reading)
    untouched(recorded, (), 0, Overrule(ignore_state=()))


def test_a_narrow_gripper_a_restarting_clock_sorted_tasks_and_a_noisy_signal_are_kept():
    demos, signal = reaches(), noise(0, 1, 1000)
    state = np.c_[0.001 * (clock(demos) > 30), clock(demos), np.arange(1000) // 250, signal]
    untouched(wider(demos, state, action=abs(signal)))


# ---- Actions ----


def smooth_moves(unit=1):
    """Displacements that change slowly, with the last one in the state."""
    demos = reaches()
    phase = clock(demos)[:, None] / 5 + np.random.default_rng(0).random((20, 3)).repeat(50, 0) * 6
    move, last = (0.01 * (np.sin(phase + k / 5) - np.sin(phase + (k - 1) / 5)) * 5 for k in (1, 0))
    state = np.c_[0.4 + 0.05 * np.sin(phase), unit * last]
    return demos._replace(state=state.astype("f4"), action=move.astype("f4"))


@pytest.mark.parametrize("flags", [(), ((0,),), ((0,), 1)])
def test_a_last_move_in_the_state_is_no_target(flags):
    assert not untouched(smooth_moves(), *flags).targets


def test_the_move_just_made_is_noticed_and_can_be_put_a_frame_earlier():
    sound = smooth_moves()
    late = sound._replace(state=sound.state[:, :3], action=sound.state[:, 3:])
    with pytest.raises(ValueError, match="state's last move .*--timing earlier.*--timing keep"):
        clean(late)
    cleaned, reading = clean(late, overrule=Overrule(timing="earlier"))
    np.testing.assert_allclose(cleaned.action, sound.action[clock(sound) < 49], atol=1e-7)
    assert "logged late" in str(reading) and cleaned.episode_ends[0] == 49
    untouched(late, (), 0, Overrule(timing="keep"))


def test_typed_targets_are_taken():
    assert clean(reaches(), overrule=Overrule(targets=(0, -1, 2)))[1].targets == {0: 0, 2: 2}
    assert not clean(reaches(), overrule=Overrule(targets=()))[1].targets


@pytest.mark.parametrize(
    ("demos", "flags", "says"),
    [
        (reaches(), {"hand": (0,), "displacement": 1}, "absolute target.*leave out --displacement"),
        (smooth_moves(), {"hand": (0,), "displacement": 0.01}, "moves the hand by 1"),
        (
            smooth_moves(),
            {"overrule": Overrule(targets=(0, 1, 2))},
            "action 0 lies .* from state 0",
        ),
        (reaches(), {"overrule": Overrule(targets=(0,))}, "takes 3 numbers"),
        (
            wider(reaches(), np.arange(1000)),
            {"overrule": Overrule(state_angles=(3,))},
            "over a turn",
        ),
    ],
)
def test_a_flag_that_the_file_contradicts_stops_the_run(demos, flags, says):
    with pytest.raises(ValueError, match=says):
        clean(demos, **flags)


# ---- The camera and the hand ----


@pytest.mark.parametrize("turned", [np.eye(3), np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]])])
def test_only_a_fixed_camera_slips_the_state_and_only_it_shares_the_hands_frame(turned):
    demos = reaches()
    wrist = demos._replace(point_cloud=(demos.point_cloud - demos.state[:, None]) @ turned)
    arm = np.hstack([demos.point_cloud, demos.state[:, None].repeat(8, 1) + noise(0, 0.01, (8, 3))])
    assert clean(demos._replace(point_cloud=arm @ turned))[1].slip == clean(demos)[1].slip > 0
    assert clean(wrist)[1].slip == 0
    with pytest.raises(ValueError, match="same frame"):
        clean(wrist, hand=(0,))


@pytest.mark.parametrize(
    ("cloud", "hand", "says"),
    [((1000, 0), 1, "units"), ((1, 0), 1000, "units"), ((1, 1.5), 1, "frame")],
)
def test_a_hand_in_other_units_or_another_frame_is_refused(cloud, hand, says):
    points, state, action, ends = reaches()
    with pytest.raises(ValueError, match=f"same {says}"):
        clean(Demos(points * cloud[0] + cloud[1], state * hand, action, ends), hand=(0,))


def test_a_second_arm_is_no_fingertip():
    demos = reaches()
    closing = np.clip(35 - clock(demos), 0, 4)[:, None] * [0, 0.01, 0]
    untouched(wider(demos, state=demos.state + closing), (0, 3))
    with pytest.raises(ValueError, match="fingertip.*two arms"):
        clean(wider(demos, state=np.roll(demos.state, 25, 0)), hand=(0, 3))
