"""A GIF of a rollout: the scene, and beside it the points that the policy saw."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from bridgelab.camera import Camera
from bridgelab.cloud import Array
from bridgelab.pictures import BLUE
from bridgepolicy import write_atomically

SIZE, TITLE = 280, 24  # pixels


class Movie:
    def __init__(self, camera: Camera, upside_down: bool) -> None:
        self.camera = Camera(
            camera.model, camera.data, camera.pose, camera.fovy, camera.robot, SIZE
        )
        self.turn = 180 if upside_down else 0
        self.frames: list[Image.Image] = []

    def add(self, points: Array) -> None:
        camera = self.camera
        scene = Image.fromarray(camera.picture())
        faded = Image.blend(scene, Image.new("RGB", scene.size, "white"), 0.8)
        seen = (points - camera.origin) @ camera.pose[:3, :3] @ camera.intrinsics.T
        for u, v in np.unique(seen[:, :2] / seen[:, 2:], axis=0).tolist():
            ImageDraw.Draw(faded).circle((u, v), 1, BLUE)
        frame = Image.new("RGB", (2 * SIZE, SIZE + TITLE), "white")
        for column, panel in enumerate([scene, faded]):
            frame.paste(panel.rotate(self.turn), (column * SIZE, TITLE))
        self.frames.append(frame)

    def save(self, path: Path, title: str) -> None:
        for frame in self.frames:
            for column, text in enumerate([title, "the points that the policy saw"]):
                ImageDraw.Draw(frame).text((column * SIZE + 6, 4), text, "black", font_size=14)
        first, *rest = (frame.quantize(64, Image.Quantize.FASTOCTREE) for frame in self.frames)
        delays = [80] * len(rest) + [1500]
        write_atomically(
            path,
            lambda file: first.save(
                file, "GIF", save_all=True, append_images=rest, duration=delays, loop=0
            ),
        )
