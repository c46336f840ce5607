"""MetaWorld's 50 tasks, with their scripted experts and DP3's camera."""

import difflib
import re
import warnings
from copy import copy
from functools import lru_cache

import mujoco
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP

from bridgelab import Array
from bridgelab.sim.camera import Camera

TASKS = sorted(name.removesuffix("-v3") for name in ALL_V3_ENVIRONMENTS)
warnings.filterwarnings("ignore", message=r"Constant\(s\) may be too high")  # we clip the experts


def task_name(typed: str) -> str:
    """The task that was meant, whatever its case, separators and version."""
    name = re.sub(r"-v\d$", "", re.sub(r"[_ ]", "-", typed.strip().lower()))
    if name not in TASKS:
        nearest = ", ".join(difflib.get_close_matches(name, TASKS, cutoff=0))
        raise ValueError(f"unknown task {typed!a}; the nearest names are {nearest}")
    return name


compiled = lru_cache(1)(mujoco.MjModel.from_xml_path)


class Quicker:
    """Two of MetaWorld's methods, with the same results in less time."""

    fullpath: str
    data: mujoco.MjData

    def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        """Environments of one task start from copies of one model, since compiling it is slow."""
        model = copy(compiled(self.fullpath))
        return model, mujoco.MjData(model)

    def touching_object(self, geom: int) -> bool:
        """Whether both fingers press on it."""
        contacts = self.data.contact
        near = (contacts.geom == geom).any(1)
        pairs, forces = contacts.geom[near], self.data.efc_force[contacts.efc_address[near]]
        pads = (self.data.geom(f"{side}pad_geom").id for side in ("left", "right"))
        return all(forces[(pairs == pad).any(1)].sum() > 0 for pad in pads)


class MetaWorld:
    """One task. Its state is the positions of the hand and of both fingertips."""

    limit = 200
    tail = 8
    judged_at_end = False
    upside_down = True  # the corner cameras hang that way
    box = np.array([[-0.6, 0.25, 0.005], [0.6, 0.96, 0.8]])  # above the table, inside its walls

    def __init__(self, name: str) -> None:
        self.name = task_name(name)
        env = type("Task", (Quicker, ALL_V3_ENVIRONMENTS[f"{self.name}-v3"]), {})()
        self.env = env
        self.script = ENV_POLICY_MAP[f"{self.name}-v3"]()  # type: ignore[abstract]
        env._set_task_called = env.seeded_rand_vec = True  # draw starts from env.seed()
        env._partially_observable = False  # the expert needs the goal; the policy never gets it
        vars(env).pop("sawyer_observation_space", None)  # cached with the goal clipped to zero
        pose = np.eye(4)
        pose[:3, :3] = env.data.camera("corner2").xmat.reshape(3, 3) * [1, -1, -1]
        pose[:3, 3] = 0.6, 0.295, 0.8
        self.camera = Camera(env.model, env.data, pose, env.model.camera("corner2").fovy[0], "hand")

    def reset(self, start: int) -> None:
        # One reset draws two starts and leaves geometry of the first, so freeze one and repeat.
        self.env.seed(start)
        for frozen, physics in (False, 1), (True, self.env.frame_skip):
            self.env._freeze_rand_vec = frozen
            self.env.frame_skip = physics  # the arm need not settle the first time
            self.privileged, _ = self.env.reset()
        mujoco.mj_forward(self.env.model, self.env.data)

    def step(self, action: Array) -> bool:
        self.privileged, *_, info = self.env.step(action)
        return bool(info["success"])

    def state(self) -> Array:
        tips = [self.env.data.site(f"{side}EndEffector").xpos for side in ("right", "left")]
        return np.concatenate([self.env.get_endeff_pos(), *tips], dtype=np.float32)

    def hand(self) -> Array:
        return self.env.tcp_center

    def expert(self) -> Array:
        action = self.script.get_action(self.privileged.copy())  # some experts write to it
        return np.clip(action, -1, 1).astype(np.float32)

    def target(self, action: Array) -> Array:
        """An action as an absolute one: where it puts the arm's target, and the gripper."""
        env = self.env
        moved = env.data.mocap_pos[0] + env.action_scale * action[:3]
        return np.r_[moved.clip(env.mocap_low, env.mocap_high), action[3]].astype(np.float32)

    def towards(self, target: Array) -> Array:
        """The way back. A far target is approached at the arm's top speed."""
        move = (target[:3] - self.env.data.mocap_pos[0]) / self.env.action_scale
        return np.r_[move, target[3]].clip(-1, 1)
