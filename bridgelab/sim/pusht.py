"""Push-T (Florence et al.; Chi et al.), on gym-pusht's physics and the original's starts."""

from typing import Any

import cv2
import numpy as np
from gym_pusht.envs.pusht import PushTEnv
from PIL import Image, ImageDraw
from tqdm import tqdm

from bridgelab import Array
from bridgelab.demos import Demos
from bridgelab.rollout import Observation
from bridgepolicy import require

ARENA, IMAGE, PICTURE = 512, 96, 280  # pixels
FORGET = 0.25  # of frames lose their last move, or a policy that has stopped would stay stopped
REACH = 30  # pixels, the width of the stem: corners this near to the agent are told apart finely
OUTLINE = np.array(
    [(-60, 0), (60, 0), (60, 30), (15, 30), (15, 120), (-15, 120), (-15, 30), (-60, 30)]
)


def keypoints(pose: Array) -> Array:
    """The block's eight corners, (..., 8, 2), from its x, y and angle, (..., 3)."""
    corners = (OUTLINE @ [1, 1j]) * np.exp(1j * pose[..., 2:])
    return pose[..., None, :2] + np.stack([corners.real, corners.imag], -1)


def observation(now: Array, before: Array, perception: str) -> Observation:
    """From the simulator's (agent x, y, block x, y, angle), now and a step ago.

    The state is the agent's position and last move. With our perception, it goes on
    with the corners in their order, each as the aligner would see it from the hand.
    """
    agent = now[..., :2]
    own = np.concatenate([agent, agent - before[..., :2]], -1)
    corners = keypoints(now[..., 2:])
    if perception != "ours":
        return corners if perception == "cloud" else None, own
    offsets = corners - agent[..., None, :]
    near = REACH / (REACH + np.linalg.norm(offsets, axis=-1, keepdims=True))
    views = np.concatenate([corners, offsets, near * offsets, near], -1)
    return None, np.concatenate([own, views.reshape(*agent.shape[:-1], -1)], -1)


def mirrored(state: Array, action: Array) -> tuple[Array, Array]:
    """Their images across the arena's diagonal, on which the goal's stem lies."""
    agent = ARENA - state[:, 1::-1]
    block = ARENA - state[:, 3:1:-1]
    angle = np.pi / 2 - state[:, 4:]
    return np.hstack([agent, block, angle]), ARENA - action[:, ::-1]


def image_of(env: Any) -> Array:
    """gym-pusht's observation, without its slow transposing of the full-size canvas."""
    canvas = np.frombuffer(env._draw().get_buffer(), np.uint8).reshape(ARENA, ARENA, 4)
    return cv2.resize(canvas, (IMAGE, IMAGE))[..., 2::-1]


def drawn(states: Array) -> Array:
    """gym-pusht's own image of each state."""
    env: Any = PushTEnv(obs_type="state")
    env.reset(seed=0)
    images = np.empty((len(states), IMAGE, IMAGE, 3), np.uint8)
    for image, state in zip(images, tqdm(states.tolist(), "drawing", ascii=True)):
        env.agent.position = state[:2]
        env.block.angle = state[4]  # first, since it turns about the centre of mass
        env.block.position = state[2:4]
        for body in env.agent, env.block:
            env.space.reindex_shapes_for_body(body)
        image[:] = image_of(env)
    return images


def demonstrations(recorded: Demos, perception: str, mirror: bool) -> Demos:
    """Diffusion Policy's recording, as the environment would have shown it."""
    _, state, action, ends = recorded
    fits = state.shape[1] == 5 and action.shape[1] == 2
    require(fits, "this is not Push-T: its state has 5 numbers and its action 2")
    if mirror:
        state, action = map(np.vstack, zip((state, action), mirrored(state, action)))
        ends = np.r_[ends, ends + ends[-1]]
    images = drawn(state) if perception == "image" else None
    forgotten = np.random.default_rng(0).random(len(state)) < FORGET
    forgotten[np.r_[0, ends[:-1]]] = True
    points, state = observation(state, state[np.arange(len(state)) - 1 + forgotten], perception)
    points = points if images is None else images
    return Demos(np.zeros((len(state), 0, 0)) if points is None else points, state, action, ends)


class PushT:
    """Its score is the share of the goal that the block covers, over 0.95."""

    limit = 300

    def __init__(self, perception: str) -> None:
        self.env: Any = PushTEnv(obs_type="state")
        self.perception = perception

    def reset(self, start: int) -> None:
        rng = np.random.RandomState(start % 2**32)
        places = [rng.randint(*bounds) for bounds in [(50, 450)] * 2 + [(100, 400)] * 2]
        angle = rng.randn() * 2 * np.pi - np.pi
        self.now, _ = self.env.reset(options={"reset_to_state": [*places, angle]})
        self.before = self.now

    def observe(self) -> Observation:
        points, state = observation(self.now, self.before, self.perception)
        return image_of(self.env) if self.perception == "image" else points, state

    def step(self, action: Array) -> float:
        self.before = self.now
        self.now, score, *_ = self.env.step(action.astype(float))
        return score

    def project(self, points: Array) -> Array:
        return points * PICTURE / ARENA

    def project_pixels(self, shares: Array) -> Array:
        return PICTURE * shares

    def picture(self) -> Array:
        image = Image.new("RGB", (PICTURE, PICTURE), "whitesmoke")
        pen = ImageDraw.Draw(image)
        for pose, colour in (self.env.goal_pose, "lightgreen"), (self.now[2:], "slategray"):
            pen.polygon(self.project(keypoints(pose)).ravel().tolist(), colour)
        pen.circle(self.project(self.now[:2]).tolist(), 15 * PICTURE / ARENA, "royalblue")
        return np.asarray(image)
