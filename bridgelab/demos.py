"""Demonstration files: DP3's four arrays, in an .npz or a zarr store."""

import math
import re
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bridgelab.cloud import Array
from bridgelab.stores import Stored, open_arrays
from bridgepolicy import require, write_atomically

NAMES = {  # each array's name in our files, then the others that we accept
    "point_cloud": ("point_cloud", "point_clouds"),
    "state": ("state", "agent_pos", "states"),
    "action": ("action", "actions"),
    "episode_ends": ("episode_ends",),
}
FORMAT = 1
LIMIT = 8 * 2**30  # bytes of all the arrays together, as float32 and without colour
LAYOUTS = 2, 3, 4, 6  # numbers in a point: xy, xyz, xyz and one more, xyz and rgb
ONE_ARRAY = "pad each cloud with zeros to one size, and join several cameras' along the points"


class Demos(NamedTuple):
    """Episodes laid end to end. action[t] was taken after seeing frame t."""

    point_cloud: Array  # (N, P, D); (N, 0, 0) with no camera
    state: Array  # (N, S)
    action: Array  # (N, A)
    episode_ends: Array  # (E,), cumulative and exclusive


def write(path: Path, demos: Demos, **extras: Any) -> None:
    write_atomically(path, lambda file: np.savez(file, format=FORMAT, **demos._asdict(), **extras))


def find(arrays: Mapping[str, Stored], role: str, name: str | None) -> str | None:
    """The full name of the array that plays this role. Only the cloud may be missing."""
    for wanted in [name] if name else NAMES[role]:
        for full in (wanted, f"data/{wanted}", f"meta/{wanted}"):
            if full in arrays:
                return full
    flag = "--" + role.replace("_", "-") + "-key"
    missing = f"no array {name or role!a} among {sorted(arrays)!a}; name it with {flag}"
    require(role == "point_cloud" and name in (None, "none"), missing)
    likely = [n for n, array in arrays.items() if looks_like_cloud(n, array.shape)]
    choice = f"give `{flag} none` to train on the state alone, or {ONE_ARRAY}"
    require(name or not likely, f"{missing}, {choice}")
    return None


def looks_like_cloud(name: str, shape: tuple[int, ...]) -> bool:
    return bool(re.search("cloud|point|pcd", name)) or (len(shape) == 3 and shape[2] in LAYOUTS)


def spans(frames: Array) -> str:
    """Frame numbers in short: 0-99, 250."""
    runs = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:8])
    return text + (", ..." if len(runs) > 8 else "")


def check_cloud(shape: tuple[int, ...]) -> None:
    require(len(shape) != 4, f"point_cloud is {shape}, likely one cloud a camera: {ONE_ARRAY}")
    require(len(shape) == 3, f"point_cloud must be (frames, points, 3), but is {shape}")
    swapped = shape[1] in LAYOUTS and shape[2] not in LAYOUTS
    require(not swapped, f"point_cloud is {shape}, likely (N, 3, P): transpose it to (N, P, 3)")
    require(shape[2] in LAYOUTS, f"point_cloud is {shape}: a point must be xy, xyz or xyz + rgb")


def check_shapes(shapes: dict[str, tuple[int, ...]]) -> None:
    if "point_cloud" in shapes:
        check_cloud(shapes["point_cloud"])
    for role in "state", "action":
        require(len(shapes[role]) <= 2, f"{role} must be (frames, numbers), but is {shapes[role]}")
    frames = {role: shape[0] for role, shape in shapes.items() if role != "episode_ends"}
    counts = ", ".join(f"{role} has {count} frames" for role, count in frames.items())
    seen = min(count for role, count in frames.items() if role != "action")
    hint = "drop each episode's last frame, which no action follows"
    require(seen <= frames["action"], f"{counts}: {hint}")
    require(len(set(frames.values())) == 1, f"{counts}: they must be equal")


def check_ends(ends: Array, frames: int) -> None:
    require(ends.ndim == 1 and np.all(ends == ends.round()), "episode_ends must list whole numbers")
    if ends[-1] != frames:
        require(ends.sum() != frames, "episode_ends seems to hold lengths: use np.cumsum of them")
        require(ends[-1] != frames - 1, "episode_ends seems to hold last indices: add 1 to each")
        raise ValueError(f"episode_ends must end at the {frames} frames, not at {ends[-1]:.0f}")
    require(np.all(np.diff(ends, prepend=0) > 0), "episode_ends must rise, with no leading 0")


def read(path: Path, keys: Mapping[str, str | None] = {}) -> tuple[Demos, list[str]]:
    """Read a file and check its layout. Returns it, and remarks for whoever recorded it."""
    require(path.exists(), f"{path} does not exist")
    remarks, loaded = [], {}
    with ExitStack() as files:
        arrays = open_arrays(path, files)
        names = {role: name for role in NAMES if (name := find(arrays, role, keys.get(role)))}
        for role, name in names.items():
            array = arrays[name]
            fix = ONE_ARRAY if role == "point_cloud" else "save plain numbers"
            require(array.numeric, f"{name} holds objects or text, as ragged lists become: {fix}")
            require(array.shape and all(array.shape), f"{name} is empty or a scalar: {array.shape}")
        shapes = {role: arrays[name].shape for role, name in names.items()}
        check_shapes(shapes)
        if "point_cloud" not in shapes:
            remarks.append("there is no point cloud: the policy will act on the state alone")
        elif shapes["point_cloud"][2] > 3:
            remarks.append("point_cloud has colour: using xyz alone")
            shapes["point_cloud"] = *shapes["point_cloud"][:2], 3
        size = 4 * sum(math.prod(shape) for shape in shapes.values())
        too_large = f"{path} would take {size / 2**30:.1f} GiB and the limit is {LIMIT >> 30}"
        require(size <= LIMIT, f"{too_large}: keep fewer points or episodes")
        for role, name in names.items():
            loaded[role] = np.empty(shapes[role], "f8" if role == "episode_ends" else "f4")
            blank = arrays[name].read_into(loaded[role], f"{name} in {path}")
            if blank is not None:
                frames = spans(blank) if len(blank) else "in part"
                remarks.append(f"{name} lacks chunk files, which read as zeros: frames {frames}")
    count = len(loaded["action"])
    ends = np.atleast_1d(loaded["episode_ends"].squeeze())
    check_ends(ends, count)
    clouds = loaded.get("point_cloud", np.zeros((count, 0, 0), "f4"))
    state, action = (loaded[role].reshape(count, -1) for role in ("state", "action"))
    return Demos(clouds, state, action, ends.astype(np.int64)), remarks


def checksum(demos: Demos) -> str:
    return "".join(f"{zlib.crc32(np.ascontiguousarray(array).ravel().data):08x}" for array in demos)
