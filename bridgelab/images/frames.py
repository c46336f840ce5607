"""Frames as cameras and libraries give them, and the one small form in which we keep them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bridgepolicy import require

SIDE = 128  # pixels. A frame is shrunk by the whole factor that brings its longer side nearest this
CHANNELS = 1, 3, 4  # grey, RGB, RGBA
Shape = tuple[int, ...]


def channel_axis(frame: Shape) -> int | None:
    """Counted from the end. A grey frame may have none."""
    if len(frame) > 2 and frame[-1] in CHANNELS:
        return -1
    return -3 if len(frame) > 2 and frame[-3] in CHANNELS else None


def layout(frame: Shape) -> Shape:
    """(H, W), or (C, H, W) for several cameras."""
    sides = list(frame)
    if axis := channel_axis(frame):
        del sides[axis]
    fits = len(sides) in (2, 3) and min(sides[-2:]) >= 8
    require(fits, f"an image is (H, W, 3) or (cameras, H, W, 3), at least 8 x 8, and not {frame}")
    return tuple(sides)


def factor(frame: Shape) -> int:
    return max(1, round(max(layout(frame)[-2:]) / SIDE))


def shrunk_shape(frame: Shape) -> Shape:
    *cameras, rows, columns = layout(frame)
    return *cameras, rows // factor(frame), columns // factor(frame), 3


def shrunk(frames: Tensor) -> Tensor:
    """N frames of any form as RGB bytes, (N, H, W, 3) or (N, C, H, W, 3), by `shrunk_shape`."""
    frame = tuple(frames.shape[1:])
    axis = channel_axis(frame)
    x = frames.movedim(axis, -1) if axis else frames[..., None]
    if x.dtype != torch.uint8:
        x = x.float()
        fix = "give 0 to 255, or floats from 0 to 1; depth goes through bridgelab.cloud.Sensor"
        require(x.min() >= 0 and x.max() <= 255, f"these are not colours: {fix}")
        x = (255 * x if frames.is_floating_point() and x.max() <= 1 else x).round()
    x = x[..., :3].flatten(0, -4).movedim(-1, 1)  # (N C, channels, H, W)
    if factor(frame) > 1:
        x = F.avg_pool2d(x.float(), factor(frame)).add(0.501).floor()  # rounds, with no ties
    x = x.to(torch.uint8).expand(-1, 3, -1, -1).movedim(1, -1)
    return x.reshape(len(frames), *shrunk_shape(frame))
