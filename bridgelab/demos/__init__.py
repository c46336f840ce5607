"""Demonstration files: DP3's four arrays, in an .npz or a zarr store."""

import math
import re
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bridgelab import Array
from bridgelab.demos.stores import Convert, Stored, open_arrays
from bridgelab.images import frames as images
from bridgepolicy import require, tensor, write_atomically

NAMES = {  # each array's name in our files, then the others that we accept
    "point_cloud": ("point_cloud", "point_clouds"),
    "image": ("image", "img", "images"),
    "state": ("state", "agent_pos", "states"),
    "action": ("action", "actions"),
    "episode_ends": ("episode_ends",),
}
PLACES = "", "data/", "meta/"
KINDS = {"episode_ends": "f8", "image": "u1"}  # any other array is float32
CONVERSIONS: dict[str, Convert] = {
    "point_cloud": lambda block: block[..., :3],
    "image": lambda block: images.shrunk(tensor(block)).numpy(),
}
FORMAT = 1
LIMIT = 8 * 2**30  # bytes of all the arrays together: clouds without colour, and images shrunk
LAYOUTS = 2, 3, 4, 6  # numbers in a point: xy, xyz, xyz and one more, xyz and rgb
ONE_ARRAY = "pad each cloud with zeros to one size, and join several cameras' along the points"


class Demos(NamedTuple):
    """Episodes laid end to end. action[t] was taken after seeing frame t."""

    point_cloud: Array  # (N, P, D); (N, 0, 0) with no camera; or images, (N, H, W, 3)
    state: Array  # (N, S)
    action: Array  # (N, A)
    episode_ends: Array  # (E,), cumulative and exclusive


def write(path: Path, demos: Demos, **extras: Any) -> None:
    arrays = demos._asdict()
    if demos.point_cloud.ndim > 3:
        arrays["image"] = arrays.pop("point_cloud")
    write_atomically(path, lambda file: np.savez(file, format=FORMAT, **arrays, **extras))


def named(arrays: Mapping[str, Stored], role: str, name: str | None) -> str | None:
    """The full name of the array that plays this role, if there is one."""
    places = [place + wanted for wanted in ([name] if name else NAMES[role]) for place in PLACES]
    return next((full for full in places if full in arrays), None)


def find(
    arrays: Mapping[str, Stored], keys: Mapping[str, str | None], image: bool
) -> dict[str, str]:
    """The arrays to read, by their roles. A cloud comes before images, unless those are wanted."""
    roles = ["state", "action", "episode_ends"]
    cloud, advice = keys.get("point_cloud"), ""
    if image or keys.get("image"):
        require(cloud in (None, "none"), "a policy sees a cloud or images: ask for one of them")
        roles.append("image")
    elif cloud != "none":
        likely = [name for name, array in arrays.items() if looks_like_cloud(name, array.shape)]
        colour = [name for name, array in arrays.items() if len(array.shape) > 3]
        if cloud or named(arrays, "point_cloud", None) or likely:
            roles.append("point_cloud")
        elif named(arrays, "image", None) or colour:
            roles.append("image")
        advice = ", give `--point-cloud-key none` to train on the state alone"
        advice += " or `--perception image` for the images" * bool(named(arrays, "image", None))
        advice += f", or {ONE_ARRAY}" * ("point_cloud" in roles)
    found = {}
    for role in roles:
        name = named(arrays, role, keys.get(role))
        missing = f"no array {keys.get(role) or role!a} among {sorted(arrays)!a}"
        fix = f"name it with --{role.replace('_', '-')}-key{advice * (role in roles[3:])}"
        require(name, f"{missing}; {fix}")
        found[role] = str(name)
    return found


def would_read_images(path: Path, keys: Mapping[str, str | None]) -> bool:
    require(path.exists(), f"{path} does not exist")
    with ExitStack() as files:
        return "image" in find(open_arrays(path, files), keys, image=False)


def looks_like_cloud(name: str, shape: tuple[int, ...]) -> bool:
    return bool(re.search("cloud|point|pcd", name)) or (len(shape) == 3 and shape[2] in LAYOUTS)


def spans(frames: Array) -> str:
    """Frame numbers in short: 0-99, 250."""
    runs = np.split(frames, np.flatnonzero(np.diff(frames, prepend=-2) != 1))[1:]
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


def read(
    path: str | Path, keys: Mapping[str, str | None] = {}, image: bool = False
) -> tuple[Demos, dict[str, Any]]:
    """Read a file and check its layout.

    Also returns "remarks" for whoever recorded it, and the shape of an image's "frame".
    """
    path = Path(path)
    require(path.exists(), f"{path} does not exist")
    remarks, loaded, frame = [], {}, None
    with ExitStack() as files:
        arrays = open_arrays(path, files)
        names = find(arrays, keys, image)
        for role, name in names.items():
            array = arrays[name]
            fix = ONE_ARRAY if role == "point_cloud" else "save plain numbers"
            require(array.numeric, f"{name} holds objects or text, as ragged lists become: {fix}")
            require(array.shape and all(array.shape), f"{name} is empty or a scalar: {array.shape}")
        shapes = {role: arrays[name].shape for role, name in names.items()}
        check_shapes(shapes)
        if "image" in shapes:
            frame = shapes["image"][1:]
            shapes["image"] = shapes["image"][0], *images.shrunk_shape(frame)
        elif "point_cloud" not in shapes:
            remarks.append("there is no camera: the policy will act on the state alone")
        elif shapes["point_cloud"][2] > 3:
            remarks.append("point_cloud has colour: using xyz alone")
            shapes["point_cloud"] = *shapes["point_cloud"][:2], 3
        kinds = {role: np.dtype(KINDS.get(role, "f4")) for role in names}
        size = sum(kinds[role].itemsize * math.prod(shape) for role, shape in shapes.items())
        too_large = f"{path} would take {size / 2**30:.1f} GiB and the limit is {LIMIT >> 30}"
        require(size <= LIMIT, f"{too_large}: keep fewer points or episodes")
        for role, name in names.items():
            loaded[role] = np.empty(shapes[role], kinds[role])
            convert = CONVERSIONS.get(role, np.asarray)
            blank = arrays[name].read_into(loaded[role], f"{name} in {path}", convert)
            if blank is not None:
                frames = spans(blank) if len(blank) else "in part"
                remarks.append(f"{name} lacks chunk files, which read as zeros: frames {frames}")
    count = len(loaded["action"])
    ends = np.atleast_1d(loaded["episode_ends"].squeeze())
    check_ends(ends, count)
    seen = loaded.get("point_cloud", loaded.get("image", np.zeros((count, 0, 0), "f4")))
    state, action = (loaded[role].reshape(count, -1) for role in ("state", "action"))
    return Demos(seen, state, action, ends.astype(np.int64)), {"remarks": remarks, "frame": frame}


def checksum(demos: Demos) -> str:
    return "".join(f"{zlib.crc32(np.ascontiguousarray(array).ravel().data):08x}" for array in demos)
