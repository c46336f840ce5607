"""A GIF of a rollout: the scene, and beside it the policy's points and where its queries look."""

from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from bridgelab import Array
from bridgelab.evaluation.attention import looks
from bridgelab.images import Retina
from bridgelab.pictures import BLUE, RED
from bridgelab.rollout import Episode, rollouts
from bridgepolicy import BridgePolicy, Cloud, Refused, write_atomically

TITLE = 24  # pixels
FRAMES = 60  # at most; a longer episode is shown faster


def draw(env: Any, policy: BridgePolicy, title: str) -> Image.Image:
    scene = Image.fromarray(env.picture())
    panels = {title: scene}
    points, state = env.observe()
    if isinstance(policy.eye, Cloud | Retina):
        faded = Image.blend(scene, Image.new("RGB", scene.size, "white"), 0.8)
        pen = ImageDraw.Draw(faded)
        project = env.project if isinstance(policy.eye, Cloud) else env.project_pixels
        with suppress(Refused):
            places, queries = looks(policy, policy.accept(points), state)
            for pixel in project(places).tolist():
                pen.circle(pixel, 1, BLUE)
            for pixel in project(queries).tolist():
                pen.circle(pixel, 4, outline=RED)
        panels["dots: its points; rings: its queries"] = faded
    frame = Image.new("RGB", (len(panels) * scene.width, scene.height + TITLE), "white")
    for column, (text, panel) in enumerate(panels.items()):
        frame.paste(panel, (column * scene.width, TITLE))
        ImageDraw.Draw(frame).text((column * scene.width + 6, 4), text, "black", font_size=14)
    return frame.quantize(64, Image.Quantize.FASTOCTREE)


def film(path: Path, env: Any, episode: Episode, policy: BridgePolicy) -> None:
    """Replay an episode's actions in a fresh environment, and draw it."""
    policy = deepcopy(policy)  # the original is busy in another thread
    title = "success" if episode.best >= 1 else f"not solved (score {episode.best:.2f})"
    stride = 1 + len(episode.actions) // FRAMES
    frames = []

    def replay(playing: list[Episode]) -> list[Array]:
        frames.append(draw(env, policy, title))
        done = len(playing[0].actions)
        return [np.array(episode.actions[done : done + stride])]

    list(rollouts([env], [episode.start], replay))
    frames.append(draw(env, policy, title))
    delays = [80] * (len(frames) - 1) + [1500]
    options = {"save_all": True, "append_images": frames[1:], "duration": delays, "loop": 0}
    write_atomically(path, lambda file: frames[0].save(file, "GIF", **options))
