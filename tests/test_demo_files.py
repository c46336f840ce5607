"""Demonstration files as people save them."""

import io
import json
import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import zarr
from conftest import recording

from bridgelab import demos
from bridgelab.cleaning import clean
from bridgelab.demos import stores

CLEAN = recording()


@pytest.fixture
def read(tmp_path):
    def saved_and_read(save=np.savez, keys=None, **changes):
        arrays = {name: a for name, a in (CLEAN | changes).items() if a is not None}
        save(tmp_path / "my demos.npz", **arrays)
        return demos.read(tmp_path / "my demos.npz", keys or {})

    return saved_and_read


def assert_clean(found):
    for name, array in found._asdict().items():
        np.testing.assert_array_equal(array, CLEAN[name], strict=True)


def store(path, version):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    for name, array in CLEAN.items():
        group = root.require_group("meta" if name == "episode_ends" else "data")
        chunks = 5, *array.shape[1:]
        group.create_array(name, shape=array.shape, dtype=array.dtype, chunks=chunks)[:] = array
    for name in "img", "depth":  # terabytes, were they read
        root["data"].create_array(name, shape=(10**6, 1000, 1000), dtype="f4")
    return path


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("packing", ["folder", "zip", "zipped folder"])
def test_zarr(tmp_path, version, packing, monkeypatch):
    monkeypatch.setattr(stores, "BLOCK", 40)
    path = store(tmp_path / "replay.zarr", version)
    if packing != "folder":
        where = (path, ".") if packing == "zip" else (tmp_path, path.name)
        path = tmp_path / shutil.make_archive(tmp_path / "packed", "zip", *where)
    assert_clean(demos.read(path)[0])


def test_missing_zarr_chunks(tmp_path):
    path = store(tmp_path / "replay.zarr", 2)
    (path / "data/action/1.0").unlink()
    found, about = demos.read(path)
    assert (
        not found.action[5:10].any()
        and "action" in about["remarks"][0]
        and "5-9" in about["remarks"][0]
    )
    (path / "data/point_cloud/2.0.0").unlink()
    with pytest.raises(ValueError, match="frame 10-14$"):
        clean(demos.read(path)[0])
    (path / "data/state/0.0").write_bytes(b"damaged")
    with pytest.raises(ValueError, match="state .* damaged"):
        demos.read(path)


@pytest.mark.parametrize("dtype", ["f8", "f2", "i4", ">f4"])
@pytest.mark.parametrize("order", "CF")
def test_number_types_and_compression(read, dtype, order, monkeypatch):
    monkeypatch.setattr(stores, "BLOCK", 70)
    assert_clean(
        read(np.savez_compressed, **{k: a.astype(dtype, order) for k, a in CLEAN.items()})[0]
    )


def test_colour_is_dropped(read):
    found, about = read(point_cloud=np.dstack([CLEAN["point_cloud"], np.full((24, 10, 3), 255)]))
    assert_clean(found)
    assert "xyz" in about["remarks"][0]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("state", "agent_pos"),
        ("state", "states"),
        ("action", "actions"),
        ("point_cloud", "point_clouds"),
    ],
)
def test_other_names(read, ours, theirs):
    assert_clean(read(**{ours: None, theirs: CLEAN[ours]})[0])


def test_any_name_through_a_key(read):
    assert_clean(read(keys={"state": "qpos"}, state=None, qpos=CLEAN["state"])[0])
    with pytest.raises(ValueError, match="qpos.*--state-key"):
        read(state=None, qpos=CLEAN["state"])


def test_other_layouts(read):
    fourth = np.dstack([CLEAN["point_cloud"], np.full((24, 10), np.nan)])
    assert_clean(read(point_cloud=fourth, episode_ends=CLEAN["episode_ends"][:, None])[0])
    assert read(point_cloud=None)[0].point_cloud.shape == (24, 0, 0)


def edit(header, **changes):
    header.write_text(json.dumps(json.loads(header.read_text()) | changes))


def test_an_unused_array_may_have_any_codec(tmp_path):
    path = store(tmp_path / "replay.zarr", 2)
    edit(path / "data/img/.zarray", compressor={"id": "imagecodecs_jpeg2k"})
    assert_clean(demos.read(path)[0])


@pytest.mark.parametrize(
    ("version", "changes"),
    [
        (2, {"compressor": {"id": "pickle"}}),
        (2, {"compressor": None, "filters": [{"id": "pickle"}]}),
        (3, {"codecs": [{"name": "bytes"}, {"name": "numcodecs.pickle", "configuration": {}}]}),
    ],
)
def test_a_pickle_codec_is_never_run(tmp_path, version, changes):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    action = store(tmp_path / "replay.zarr", version) / "data/action"
    edit(action / (".zarray" if version == 2 else "zarr.json"), **changes)
    (action / ("0.0" if version == 2 else "c/0/0")).write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match="pickle.* could run code"):
        demos.read(tmp_path / "replay.zarr")
    assert not (tmp_path / "ran").exists()


def spoiled(name, value):
    array = CLEAN[name].copy()
    array[7] = value
    return {name: array}


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        (spoiled("point_cloud", np.nan), "point_cloud .* frame 7"),
        (spoiled("point_cloud", 0), "point_cloud .* frame 7"),
        (spoiled("action", np.nan), "action .* frame 7"),
        (spoiled("state", np.inf), "state .* frame 7"),
        ({"episode_ends": [6, 6, 6, 6]}, "lengths"),
        ({"episode_ends": [5, 11, 17, 23]}, "last indices"),
        ({"episode_ends": [12, 6, 24]}, "rise"),
        ({"episode_ends": []}, "empty"),
        ({"action": CLEAN["action"][:-1]}, "last frame"),
        ({"point_cloud": CLEAN["point_cloud"].swapaxes(1, 2)}, "transpose"),
        ({"state": np.array([{}] * 24)}, "object"),
        ({"point_cloud": np.array([np.ones((i + 1, 3)) for i in range(24)], object)}, "pad"),
        ({"point_cloud": CLEAN["point_cloud"].reshape(24, 2, 5, 3)}, "join"),
        ({"point_cloud": None, "left": CLEAN["point_cloud"]}, "--point-cloud-key none.*join"),
    ],
)
def test_mistakes_are_named(read, changes, says):
    with pytest.raises(ValueError, match=says):
        clean(read(**changes)[0])


def test_broken_files_and_pickles(tmp_path):
    np.savez(file := tmp_path / "demos.npz", **CLEAN)
    for content in file.read_bytes()[:-200], b"", pickle.dumps(CLEAN):
        file.write_bytes(content)
        with pytest.raises(ValueError, match="not an .npz"):
            demos.read(file)


def test_a_declared_size_past_the_limit(tmp_path):
    with zipfile.ZipFile(file := tmp_path / "huge.npz", "w") as archive:
        for name, array in CLEAN.items():
            header = {"descr": "<f4", "fortran_order": False, "shape": (10**11, *array.shape[1:])}
            np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
            archive.writestr(f"{name}.npy", member.getvalue())
    with pytest.raises(ValueError, match="limit is 8"):
        demos.read(file)
