"""Colour images: files as people bring them, and a policy that bears a changed room."""

import json

import numpy as np
import pytest
import torch
import zarr
from conftest import TINY, refusal

from bridgelab import demos, export
from bridgelab.baselines import load_policy
from bridgelab.cleaning import clean
from bridgelab.images import Patches
from bridgelab.train_demos import main
from bridgepolicy import BridgePolicy, Config, Refused, chunk

ROWS, COLUMNS = 48, 64
TABLE = np.random.default_rng(0).integers(90, 130, (ROWS, COLUMNS, 3))


def photograph(block, hand, other=None):
    """A camera at an odd angle sees a green block and a red hand on a speckled table."""
    image, (v, u) = TABLE.copy(), np.indices((ROWS, COLUMNS))
    for place, colour in (other, (40, 60, 230)), (block, (30, 190, 60)), (hand, (210, 40, 40)):
        if place is not None:
            column, row = place @ np.array([[-44, 6], [9, 30]]) + [49, 6]
            image[np.hypot(u - column, v - row) < 3] = colour
    return image.astype(np.uint8)


def recording(episodes=60, frames=8):
    rng, rows = np.random.default_rng(0), []
    for block, hand in rng.random((episodes, 2, 2)):
        for _ in range(frames):
            rows.append((photograph(block, hand), hand, move := (block - hand) / 4))
            hand = hand + move
    arrays = dict(zip(("image", "state", "action"), map(np.array, zip(*rows))))
    return arrays | {"episode_ends": frames * np.arange(1, episodes + 1)}


FEW = recording(4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    np.savez(folder / "own.npz", **recording(120))
    small = "--steps 700 --lr 5e-3 --features 64 --point-width 16 --points 32 --widths 32 32 32"
    main([str(folder / "own.npz"), "--out", str(folder), *small.split()])
    return folder


@pytest.mark.parametrize(("light", "other"), [(1, False), (0.6, False), (1.3, False), (1, True)])
def test_it_finds_the_block_in_other_light_and_beside_another_object(folder, light, other):
    policy = load_policy(folder / "policy.pt")
    blocks, hands, others = 0.1 + 0.8 * np.random.default_rng(1).random((3, 30, 2))
    for step in range(12):
        images = [photograph(*one, o if other else None) for *one, o in zip(blocks, hands, others)]
        lit = (light * np.array(images)).clip(0, 255).astype(np.uint8)
        hands = hands + policy.act(lit, hands, seed=step)[:, 0]
    assert (np.linalg.norm(hands - blocks, axis=1) < 0.12).sum() >= 26


def test_the_run_finds_the_hand_draws_its_looks_and_says_that_it_uses_the_camera(folder):
    eye = load_policy(folder / "policy.pt").eye
    np.testing.assert_allclose(eye.track[0, :2] * eye.unit, [[-44, 6], [9, 30]], atol=1.5)
    error = json.loads((folder / "result.json").read_text())["error"]
    assert error["policy"] < 0.5 * error["other_points"] and (folder / "looks.png").exists()


def test_act_takes_any_form_of_frame_and_the_graph_agrees(folder):
    policy, image, state = (
        load_policy(folder / "policy.pt"),
        FEW["image"][0],
        np.float32([0.5, 0.5]),
    )
    expected = policy.act(image, state, 1)
    rgba = np.dstack([image, np.full((ROWS, COLUMNS), 255, np.uint8)])
    for same in image / 255, image.astype(float), torch.tensor(image).permute(2, 0, 1), rgba:
        np.testing.assert_array_equal(policy.act(same, state, 1), expected)
    for wrong in image[::2, ::2], image.swapaxes(0, 1), np.stack([image] * 2), image / 64 - 2:
        with pytest.raises(ValueError, match="needs an image|not colours"):
            policy.act(wrong, state)
    dead = [
        0 * image,
        0 * image + 128,
        np.random.default_rng(0).integers(4, size=image.shape, dtype="u1"),
    ]
    for frame in dead:
        with pytest.raises(Refused, match="check the camera"):
            policy.act(frame, state)
    runtime = pytest.importorskip("onnxruntime")
    export.main([str(folder / "policy.pt"), "--sampling-steps", "1"])
    graph = runtime.InferenceSession(folder / "policy.onnx")
    actions = [graph.run(None, {"image": frame, "state": state})[0] for frame in (image, *dead)]
    np.testing.assert_allclose(actions[0], expected, atol=1e-4)
    assert np.isnan(actions[1:]).all()


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("img", lambda x: x.astype("f4")),
        ("images", lambda x: x / 255),
        ("image", lambda x: np.moveaxis(x, 3, 1)),
        ("image", lambda x: np.concatenate([x, x[..., :1]], 3)),
    ],
)
def test_any_form_of_file_reads_alike(tmp_path, name, form):
    np.savez(
        tmp_path / "demos.npz",
        **{k: v for k, v in FEW.items() if k != "image"},
        **{name: form(FEW["image"])},
    )
    np.testing.assert_array_equal(demos.read(tmp_path / "demos.npz")[0].point_cloud, FEW["image"])


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x[..., 1],
        lambda x: np.stack([x, x[:, ::-1]], 1),
        lambda x: x.repeat(7, 1).repeat(7, 2),
    ],
    ids=["grey", "two cameras", "large"],
)
def test_a_policy_takes_its_cameras_own_frames(tmp_path, form):
    images, store = form(FEW["image"]), zarr.open_group(tmp_path / "demos.zarr", mode="w")
    for name, array in (FEW | {"image": images}).items():
        store[name] = array
    main([str(tmp_path / "demos.zarr"), "--out", str(tmp_path / "out"), *TINY])
    policy, state = load_policy(tmp_path / "out/policy.pt"), np.float32([0.5, 0.5])
    expected = policy.act(images[0], state, 1)
    assert max(policy.sizes[0]) < 200 and (policy.act(images[9], state, 1) != expected).any()
    runtime = pytest.importorskip("onnxruntime")
    export.export(policy, tmp_path / "policy.onnx", 1)
    graph = runtime.InferenceSession(tmp_path / "policy.onnx")
    np.testing.assert_allclose(
        graph.run(None, {"image": images[0], "state": state})[0], expected, atol=1e-4
    )


def test_a_cloud_comes_first_unless_asked(tmp_path):
    np.savez(file := tmp_path / "demos.npz", **FEW, point_cloud=np.random.rand(32, 5, 3))
    shapes = [
        demos.read(file, *asked)[0].point_cloud.shape[1:]
        for asked in [(), ({}, True), ({"point_cloud": "none"},)]
    ]
    assert shapes == [(5, 3), (ROWS, COLUMNS, 3), (0, 0)]


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"image": FEW["image"] * (np.arange(32) != 5)[:, None, None, None]}, "frame 5"),
        ({"image": FEW["image"][..., 0].astype("u2") * 9}, "depth"),
        ({"image": None, "front": FEW["image"]}, "--image-key"),
    ],
)
def test_mistakes_are_named(tmp_path, changes, says):
    np.savez(
        file := tmp_path / "demos.npz",
        **{k: v for k, v in (FEW | changes).items() if v is not None},
    )
    assert says in refusal(main, file, "--out", tmp_path / "out", *TINY)


def test_only_a_fixed_camera_slips_the_state():
    image, state, move, ends = recording(30).values()
    from_hand = np.array([photograph(0.5 + 2 * one, None) for one in move])
    slips = [clean(demos.Demos(x, state, state + move, ends))[1].slip for x in (image, from_hand)]
    assert slips[0] > slips[1] == 0


def test_a_scene_that_moves_with_the_hand_looks_the_same_from_it():
    data = chunk(*recording(20).values(), 4)
    eye = BridgePolicy.for_data(data, Config(), encoder=Patches).eye
    patches, change = eye.prepare(data.points)(torch.arange(160)), torch.randn(160, 2)
    moved = eye.moved(patches, change)
    assert (moved - patches)[..., :2].abs().mean() > 0.5
    shown = eye.show(moved, data.state + change), eye.show(patches, data.state)
    torch.testing.assert_close(*(x[..., :2] for x in shown))
