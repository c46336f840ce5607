"""Demonstration files: DP3's four arrays, in an .npz or a zarr store."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from bridgelab.cloud import Array
from bridgepolicy import real_points, require, write_atomically

NAMES = {  # each array's name in our files, then the others that we accept
    "point_cloud": ("point_cloud", "point_clouds"),
    "state": ("state", "agent_pos", "states"),
    "action": ("action", "actions"),
    "episode_ends": ("episode_ends",),
}
FORMAT = 1
LIMIT = 8 * 2**30  # bytes of all the arrays together, as float32 and without colour
BLOCK = 2**22  # numbers read at a time


class Demos(NamedTuple):
    """Episodes laid end to end. action[t] was taken after seeing frame t."""

    point_cloud: Array  # (N, P, D)
    state: Array  # (N, S)
    action: Array  # (N, A)
    episode_ends: Array  # (E,), cumulative and exclusive


def write(path: Path, demos: Demos, **extras: Any) -> None:
    write_atomically(path, lambda file: np.savez(file, format=FORMAT, **demos._asdict(), **extras))


class Npy:
    """An array in an .npz. Only its header is read until rows are asked for, first to last."""

    def __init__(self, file: IO[bytes]) -> None:
        npy = np.lib.format
        header = (
            npy.read_array_header_1_0
            if npy.read_magic(file) == (1, 0)
            else npy.read_array_header_2_0
        )
        self.file, (self.shape, self.by_columns, self.dtype) = file, header(file)

    def __getitem__(self, rows: slice) -> Array:
        shape = len(range(*rows.indices(self.shape[0]))), *self.shape[1:]
        numbers = np.frombuffer(self.file.read(math.prod(shape) * self.dtype.itemsize), self.dtype)
        return numbers.reshape(shape, order="F" if self.by_columns else "C")


def open_arrays(path: Path, files: ExitStack) -> Mapping[str, Any]:
    """Every array in the file by its full name, such as data/action, with no data read yet."""
    if not path.is_dir():
        archive = files.enter_context(zipfile.ZipFile(path))
        names = archive.namelist()
        groups = [n for n in names if Path(n).name in (".zgroup", "zarr.json")]
        if not groups:
            members = [n for n in names if n.endswith(".npy")]
            return {n[:-4]: Npy(files.enter_context(archive.open(n))) for n in members}
    import zarr  # an extra, needed for zarr stores alone

    if path.is_dir():
        root = zarr.open_group(path, mode="r")
    else:  # a zipped folder has its store one level down
        store = files.enter_context(zarr.storage.ZipStore(path, mode="r"))
        root = zarr.open_group(store, path=min(groups, key=len).rpartition("/")[0], mode="r")
    return {n: a for n, a in root.members(max_depth=None) if isinstance(a, zarr.Array)}


def find(arrays: Mapping[str, Any], role: str, name: str | None) -> str:
    """The full name of the array that plays this role."""
    for wanted in [name] if name else NAMES[role]:
        for full in (wanted, f"data/{wanted}", f"meta/{wanted}"):
            if full in arrays:
                return full
    flag = "--" + role.replace("_", "-") + "-key"
    raise ValueError(f"no array {name or role!a} among {sorted(arrays)!a}; name it with {flag}")


def blocks(array: Any) -> Iterator[slice]:
    """Runs of rows that are small enough to convert, and hold whole zarr chunks."""
    rows = max(1, BLOCK // math.prod(array.shape[1:]))
    if isinstance(array, Npy):
        rows = array.shape[0] if array.by_columns else rows
    else:
        rows = math.ceil(rows / array.chunks[0]) * array.chunks[0]
    return (slice(first, first + rows) for first in range(0, array.shape[0], rows))


def spans(frames: Array) -> str:
    """Frame numbers in short: 0-99, 250."""
    runs = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:8])
    return text + (", ..." if len(runs) > 8 else "")


def check_shapes(cloud: tuple[int, ...], state: tuple[int, ...], action: tuple[int, ...]) -> None:
    require(len(cloud) == 3, f"point_cloud must be (frames, points, 3), but is {cloud}")
    swapped = cloud[1] in (2, 3, 6) and cloud[2] not in (2, 3, 6)
    require(not swapped, f"point_cloud is {cloud}, likely (N, 3, P): transpose it to (N, P, 3)")
    require(cloud[2] in (2, 3, 6), f"point_cloud is {cloud}: a point must be xy, xyz or xyz + rgb")
    for name, shape in ("state", state), ("action", action):
        require(len(shape) <= 2, f"{name} must be (frames, numbers), but is {shape}")
    counts = f"point_cloud has {cloud[0]} frames, state {state[0]} and action {action[0]}"
    hint = "drop each episode's last frame, which no action follows"
    require(min(cloud[0], state[0]) <= action[0], f"{counts}: {hint}")
    require(cloud[0] == state[0] == action[0], f"{counts}: they must be equal")


def check_ends(ends: Array, frames: int) -> None:
    require(ends.ndim == 1 and np.all(ends == ends.round()), "episode_ends must list whole numbers")
    if ends[-1] != frames:
        require(ends.sum() != frames, "episode_ends seems to hold lengths: use np.cumsum of them")
        require(ends[-1] != frames - 1, "episode_ends seems to hold last indices: add 1 to each")
        raise ValueError(f"episode_ends must end at the {frames} frames, not at {ends[-1]:.0f}")
    require(np.all(np.diff(ends, prepend=0) > 0), "episode_ends must rise, with no leading 0")


def fill_holes(clouds: Array) -> int:
    """Overwrite unmeasured points with repeats of their frame's real ones, and count them."""
    holes = 0
    for frame, cloud in enumerate(clouds):
        real = real_points(cloud)
        require(real.any(), f"point_cloud frame {frame} has only NaN, infinite or zero points")
        if not real.all():
            cloud[:] = np.resize(cloud[real], cloud.shape)
            holes += int((~real).sum())
    return holes


def read(path: Path, keys: Mapping[str, str | None] = {}) -> tuple[Demos, list[str]]:
    """Read and check a file. Returns the demonstrations, and remarks for whoever recorded them."""
    require(path.exists(), f"{path} does not exist")
    with ExitStack() as files:
        try:
            arrays = open_arrays(path, files)
        except (zipfile.BadZipFile, OSError, ValueError) as error:
            raise ValueError(
                f"{path} is not an .npz or a zarr store, or is cut off (pickles are never read)"
            ) from error
        names = [find(arrays, role, keys.get(role)) for role in NAMES]
        for name in names:
            array = arrays[name]
            require(array.dtype.kind in "biuf", f"{name} holds {array.dtype}: save plain numbers")
            require(array.shape and all(array.shape), f"{name} is empty or a scalar: {array.shape}")
        shapes = [arrays[name].shape for name in names]
        check_shapes(*shapes[:3])
        remarks = ["point_cloud has colour: using xyz alone"] if shapes[0][2] == 6 else []
        shapes[0] = *shapes[0][:2], min(shapes[0][2], 3)
        size = 4 * sum(math.prod(shape) for shape in shapes)
        too_large = f"{path} would take {size / 2**30:.1f} GiB and the limit is {LIMIT >> 30}"
        require(size <= LIMIT, f"{too_large}: keep fewer points or episodes")
        loaded = []
        for name, shape, dtype in zip(names, shapes, ("f4", "f4", "f4", "f8")):
            array, numbers = arrays[name], np.empty(shape, dtype)
            try:
                for rows in blocks(array):
                    numbers[rows] = array[rows][..., : shape[-1]]
            except Exception as error:  # each compressor has errors of its own
                raise ValueError(f"{name} in {path} is damaged or cut off: {error}") from error
            if not isinstance(array, Npy) and array.nchunks_initialized < array.nchunks:
                blank = np.flatnonzero(
                    (numbers == (array.fill_value or 0)).reshape(shape[0], -1).all(1)
                )
                frames = spans(blank) if len(blank) else "in part"
                remarks.append(f"{name} lacks chunk files, which read as zeros: frames {frames}")
            loaded.append(numbers)
    clouds, state, action, ends = loaded
    state, action = (numbers.reshape(len(clouds), -1) for numbers in (state, action))
    check_ends(ends, len(clouds))
    for name, numbers in ("state", state), ("action", action):
        if len(bad := np.flatnonzero(~np.isfinite(numbers).all(1))):
            raise ValueError(f"{name} is NaN or infinite in frame {spans(bad)}: mend or drop it")
    if holes := fill_holes(clouds):
        remarks.append(f"left out {holes} NaN, infinite or all-zero points")
    return Demos(clouds, state, action, ends.astype(np.int64)), remarks
