"""A run's pictures: its loss, a cloud, and where it looks in an image. None needs a display."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bridgelab import Array
from bridgepolicy import write_atomically

BLUE, ORANGE, RED = "#0072b2", "#e69f00", "#d55e00"  # told apart with any colour vision


def save(path: Path, figure: Figure) -> None:
    write_atomically(path, lambda file: figure.savefig(file, format="png", dpi=110))


def loss_curve(path: Path, losses: list[float]) -> None:
    figure, window = Figure((6, 3.5), layout="constrained"), max(1, len(losses) // 80)
    axes = figure.subplots()
    axes.plot(losses, color=BLUE, alpha=0.25, lw=0.5, label="each step")
    smooth = np.convolve(losses, np.ones(window) / window, "valid")
    axes.plot(np.arange(len(smooth)) + window // 2, smooth, color=BLUE, label=f"mean of {window}")
    axes.set(xlabel="training step", ylabel="loss", yscale="log")
    axes.legend()
    save(path, figure)


def cloud(path: Path, points: Array, hand: Array | None) -> None:
    """One cloud seen along each axis, so that a wrong unit, frame or hand column shows."""
    views = [(0, 1), (0, 2), (1, 2)] if points.shape[1] == 3 else [(0, 1)]
    figure = Figure((4 * len(views), 4), layout="constrained")
    figure.suptitle("The first frame, in the file's units")
    for axes, (i, j) in zip(figure.subplots(1, len(views), squeeze=False)[0], views):
        axes.scatter(points[:, i], points[:, j], s=8, color=BLUE, label="points")
        if hand is not None:
            axes.scatter(hand[i], hand[j], s=90, marker="X", color=ORANGE, label="hand")
            axes.legend()
        axes.set(xlabel="xyz"[i], ylabel="xyz"[j])
        axes.set_aspect("equal", "datalim")
    save(path, figure)


def looks(path: Path, images: Array, found: list[tuple[Array, Array]]) -> None:
    """Frames with their patches and their queries' places. Cameras stand side by side."""
    figure = Figure((12, 3.6), layout="constrained")
    figure.suptitle("The first episode. Dots: the patches that it keeps. Rings: where it looks.")
    for axes, image, (patches, queries) in zip(figure.subplots(1, len(images)), images, found):
        cameras = image.reshape(-1, *image.shape[-3:])
        rows, columns, _ = cameras[0].shape
        axes.imshow(np.hstack(cameras), extent=(0, len(cameras), 1, 0), aspect=rows / columns)
        axes.scatter(*patches.T, s=5, color="white", edgecolors="black", lw=0.3)
        axes.scatter(*queries.T, s=70, facecolors="none", edgecolors=ORANGE, lw=1.5)
        axes.set_axis_off()
    save(path, figure)
