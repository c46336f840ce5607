"""The arrays in an .npz or a zarr store, listed unread, and read without unpickling."""

import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from bridgelab import Array
from bridgepolicy import require

Convert = Callable[[Array], Array]
BLOCK = 2**22  # numbers read at a time
CODECS = (  # those that run no code
    "adler32 astype bitround blosc bytes bz2 crc32 crc32c delta fixedscaleoffset fletcher32 gzip "
    "lz4 lzma packbits quantize sharding_indexed shuffle transpose zlib zstd"
).split()
CODEC_KEYS = "compressor", "compressors", "filters", "codecs", "storage_transformers"
HEADERS = ".zarray", "zarr.json"
GROUPS = ".zgroup", "zarr.json"


class Stored:
    """An array of which only the header is known."""

    shape: tuple[int, ...]
    numeric: bool

    def read_into(self, numbers: Array, name: str, convert: Convert) -> Array | None:
        """Fill `numbers` with converted blocks of rows. Returns any rows that were absent."""
        try:
            return self.read(numbers, convert)
        except MemoryError, ModuleNotFoundError:
            raise
        except Exception as error:  # each compressor has errors of its own
            raise ValueError(f"{name} is damaged, or cannot be read: {error}") from error

    def read(self, numbers: Array, convert: Convert) -> Array | None:
        raise NotImplementedError

    def blocks(self, unit: int) -> Iterator[slice]:
        """Runs of rows that are small enough to convert, in multiples of `unit` rows."""
        rows = unit * math.ceil(max(1, BLOCK // math.prod(self.shape[1:])) / unit)
        return (slice(first, first + rows) for first in range(0, self.shape[0], rows))


class Npy(Stored):
    def __init__(self, file: IO[bytes]) -> None:
        npy = np.lib.format
        first = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        self.file = file
        self.shape, self.by_columns, self.dtype = header(file)
        self.numeric = self.dtype.kind in "biuf"

    def read(self, numbers: Array, convert: Convert) -> None:
        for rows in self.blocks(self.shape[0] if self.by_columns else 1):
            shape = len(numbers[rows]), *self.shape[1:]
            flat = np.frombuffer(self.file.read(math.prod(shape) * self.dtype.itemsize), self.dtype)
            block = flat.reshape(shape, order="F" if self.by_columns else "C")
            numbers[rows] = convert(block)


def codecs_in(about: Any) -> Iterator[str]:
    """The names of the codecs anywhere in this part of zarr's metadata."""
    if isinstance(about, dict):
        yield from (str(about[key]) for key in ("id", "name") if key in about)
        about = list(about.values())
    for part in about if isinstance(about, list) else ():
        yield from codecs_in(part)


class Zarr(Stored):
    def __init__(self, about: dict[str, Any], store: Callable[[], Any], path: str) -> None:
        self.store, self.path = store, path
        self.version = about["zarr_format"]
        self.shape = tuple(about["shape"])
        dtype = str(about.get("dtype") or about.get("data_type"))
        self.numeric = dtype.lstrip("<>|").startswith(("b1", "bool", "i", "u", "f"))
        self.codecs = set(codecs_in([v for k, v in about.items() if k in CODEC_KEYS]))

    def read(self, numbers: Array, convert: Convert) -> Array | None:
        import zarr  # an extra, needed for zarr stores alone

        others = sorted(name for name in self.codecs if name.split(".")[-1] not in CODECS)
        require(not others, f"its codec {others} could run code, so save it with blosc or zstd")
        array = zarr.open_array(self.store(), path=self.path, zarr_format=self.version, mode="r")
        for rows in self.blocks(array.chunks[0]):
            numbers[rows] = convert(np.asarray(array[rows]))
        if array.nchunks_initialized == array.nchunks:
            return None
        return np.flatnonzero((numbers == (array.fill_value or 0)).reshape(len(numbers), -1).all(1))


def zarr_arrays(
    headers: dict[str, bytes], root: str, store: Callable[[], Any]
) -> dict[str, Stored]:
    arrays: dict[str, Stored] = {}
    for file, text in headers.items():
        path, about = file.rpartition("/")[0], json.loads(text)
        if "shape" in about:
            arrays[path.removeprefix(root).lstrip("/")] = Zarr(about, store, path)
    return arrays


def list_arrays(path: Path, files: ExitStack) -> dict[str, Stored]:
    if path.is_dir():
        require(any((path / name).exists() for name in GROUPS), "no zarr group")
        found = [Path(folder, name) for folder, _, _ in os.walk(path) for name in HEADERS]
        headers = {f.relative_to(path).as_posix(): f.read_bytes() for f in found if f.exists()}
        return zarr_arrays(headers, "", lambda: path)
    archive = files.enter_context(zipfile.ZipFile(path))
    names = archive.namelist()
    if not (groups := [name for name in names if Path(name).name in GROUPS]):
        members = [name for name in names if name.endswith(".npy")]
        return {name[:-4]: Npy(files.enter_context(archive.open(name))) for name in members}

    def store() -> Any:
        import zarr

        return files.enter_context(zarr.storage.ZipStore(path, mode="r"))

    headers = {name: archive.read(name) for name in names if Path(name).name in HEADERS}
    root = min(groups, key=len).rpartition("/")[0]  # a zipped folder has its store one level down
    return zarr_arrays(headers, root, store)


def open_arrays(path: Path, files: ExitStack) -> dict[str, Stored]:
    """Every array in the file by its full name, such as data/action, with no data read yet."""
    try:
        return list_arrays(path, files)
    except (zipfile.BadZipFile, ValueError, KeyError) as error:
        problem = f"{path} is not an .npz or a zarr store, or is cut off (pickles are never read)"
        raise ValueError(problem) from error
