"""The depth camera, and the step from depth to points."""

import os
import subprocess
import sys
from ctypes.util import find_library

import mujoco
import numpy as np
import pytest
import torch
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from metaworld.sawyer_xyz_env import SawyerXYZEnv
from scipy.spatial.distance import cdist

from bridgelab.cloud import Sensor, farthest_points
from bridgelab.sim import camera as rays
from bridgelab.sim.metaworld import TASKS, MetaWorld
from bridgelab.sim.perception import Masked

RENDER = """
import sys, mujoco, numpy as np
from bridgelab.sim.metaworld import MetaWorld
for name in "reach", "door-open", "shelf-place", "hand-insert":
    task = MetaWorld(name)
    model, data, camera = task.env.model, task.env.data, task.camera
    model.camera("corner2").pos, model.vis.quality.offsamples = (0.6, 0.295, 0.8), 0
    task.reset(1)
    with mujoco.Renderer(model, 128, 128) as renderer:
        renderer.enable_depth_rendering()
        for step in range(51):
            scene = camera.scene()
            if step % 25 == 0:
                renderer.update_scene(data, "corner2")
                ours = np.minimum(scene, camera.body(scene > 0))
                wrong = abs(ours - np.minimum(renderer.render(), 3)) > 0.003
                markers = (camera.shown >= model.ngeom).reshape(128, 128)
                print(wrong.mean(), markers.sum(), wrong[markers].sum())
            task.step(task.expert())
"""


@pytest.mark.skipif(not find_library("OSMesa"), reason="needs OSMesa")
def test_depth_matches_mujocos_renderer():
    environment = os.environ | {"MUJOCO_GL": "osmesa"}  # read on import, hence a new process
    printed = subprocess.check_output([sys.executable, "-c", RENDER], cwd=ROOT, env=environment)
    wrong, markers, wrong_markers = np.loadtxt(printed.splitlines()).T
    assert len(wrong) == 12 and wrong.max() < 0.01
    assert markers.sum() > 100 and wrong_markers.sum() < 0.15 * markers.sum()


@pytest.mark.parametrize("name", ["door-open", "stick-pull"])
def test_casting_only_what_moved_equals_casting_everything(name):
    task = MetaWorld(name)
    task.reset(0)
    first = task.camera.scene()
    for _ in range(90):
        task.step(task.expert())
        last = task.camera.scene()
    task.camera.move(np.zeros(3))
    assert (abs(last - task.camera.scene()) > 1e-3).sum() <= 2 and (last != first).sum() > 50


def test_projecting_the_robots_triangles_equals_casting_rays(monkeypatch):
    task, pixels = MetaWorld("door-open"), np.arange(128**2)
    task.reset(0)
    for _ in range(30):
        task.step(task.expert())
    projected, geoms = task.camera.cast(pixels, rays.SHELL)
    monkeypatch.setattr(rays, "MANY", len(pixels))
    cast, hit = task.camera.cast(pixels, rays.SHELL)
    assert (hit >= 0).sum() > 500
    assert (~np.isclose(projected, cast, atol=1e-4) | (geoms != hit)).sum() <= 3  # at an edge


def test_a_grasp_is_judged_as_metaworld_judges_it():
    task, judged = MetaWorld("pick-place"), []
    task.reset(0)
    puck = task.env.data.geom("objGeom").id
    for _ in range(60):
        task.step(task.expert())
        judged.append(task.env.touching_object(puck))
        assert judged[-1] == SawyerXYZEnv.touching_object(task.env, puck)
    assert any(judged) and not all(judged)


def test_points_lie_on_a_known_plane():
    """A camera at height 2 looks straight down on a floor and a 0.5 high plate."""
    intrinsics, pose = np.array([[50, 0, 9], [0, 50, 4], [0, 0, 1]]), np.diag([1.0, -1, -1, 1])
    pose[:3, 3] = 1, 0, 2
    floor = np.full((10, 20), 2.0)
    depth = floor.copy()
    depth[4:6, 9:11], depth[0, :3] = 1.5, (np.nan, 0, np.inf)
    sensor = Sensor.restore(Sensor(intrinsics, pose, floor, count=6).describe())
    expected = [[1, -0.03, 0.5], [1, 0, 0.5], [1.03, -0.03, 0.5], [1.03, 0, 0.5]]
    assert sensor.points(depth).shape == (6, 3)
    np.testing.assert_allclose(
        np.unique(sensor.points(depth).round(5), axis=0), expected, atol=1e-5
    )
    with pytest.raises(ValueError, match="nothing but background"):
        sensor.points(floor)


def adroit(name):
    pytest.importorskip("gymnasium_robotics")
    from bridgelab.sim.adroit import Adroit

    return Adroit(name.removeprefix("adroit "), weights=[])


@pytest.mark.parametrize("name", [*TASKS, "adroit door", "adroit hammer", "adroit pen"])
def test_every_object_is_seen_as_mj_ray_sees_it_and_the_table_is_not(name):
    task = adroit(name) if "adroit" in name else MetaWorld(name)
    env, camera = Masked(task, Masked.calibrate(task, 128)), task.camera
    env.reset(11)
    env.observe()
    for _ in range(20):
        task.step(np.zeros(task.joints) if "adroit" in name else task.expert())
    env.observe()
    scene = camera.scene()
    camera.body(scene > 0)
    layers, hit = (camera.things, camera.own, camera.shell), np.zeros(1, np.int32)
    nearest = np.argmin([layer.distance for layer in layers], 0)
    ours = nearest.choose([layer.hit for layer in layers])
    groups, truth = np.array([1, 1, 1, 0, 0, 0], np.uint8), np.zeros_like(ours)
    for pixel, ray in enumerate(camera.rays):
        mujoco.mj_ray(camera.model, camera.data, camera.origin, ray, groups, 1, -1, hit)
        truth[pixel] = hit[0]
    for geom in np.unique(truth):  # one pixel may differ, where something moved by under STILL
        assert ((ours == geom) != (truth == geom)).sum() <= 1, camera.model.geom(geom).name
    shown = camera.shown[env.sensor.foreground(scene).ravel()]
    bodies = camera.model.geom_bodyid[shown[shown < camera.model.ngeom]]
    assert not {camera.model.body(i).name for i in bodies} & {"world", "tablelink", "table"}


def test_a_model_with_no_material_has_a_picture():
    bodies = '<geom size=".3" pos="0 0 2" rgba="1 0 0 1"/>'
    bodies += '<body name="arm"><geom size=".1" pos="1 0 2"/></body>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    red, green, _ = rays.Camera(model, data, np.eye(4), 60, "arm", 32).picture()[16, 16]
    assert red > 100 and green == 0


INTRINSICS = np.array([[600, 0, 320], [0, 600, 240], [0, 0, 1]])
TABLE = 0.8 + np.linspace(-0.1, 0.1, 480)[:, None] + np.zeros(640)
BLOCK = TABLE - 0.05 * np.pad(np.ones((40, 40)), [(220, 220), (300, 300)])


@pytest.mark.parametrize(("noise", "holes", "flying"), [(0.001, 0.001, 0), (0.004, 0.05, 0.003)])
def test_speckle_stays_out_of_the_cloud_with_the_default_margin(noise, holes, flying):
    rng = np.random.default_rng(0)

    def measured(depth):
        luck = rng.random(depth.shape)
        depth = np.where(luck > 1 - flying, depth * rng.random(depth.shape), depth)
        return (depth + rng.normal(0, noise, depth.shape)) * (luck >= holes)

    empty = measured(TABLE)
    empty[100:130, 100:130] = np.nan
    points = Sensor(INTRINSICS, np.eye(4), empty, count=256).points(measured(BLOCK))
    pixels = (points / points[:, 2:] @ INTRINSICS.T)[:, :2]
    assert (abs(pixels - [320, 240]) < 21).all(1).sum() >= 250


def test_depth_as_libraries_store_it():
    millimetres = [np.round(1000 * depth) for depth in (TABLE, BLOCK)]
    forms = [lambda d: d.astype(np.uint16), lambda d: d[..., None], lambda d: torch.tensor(d)[None]]
    expected = Sensor(INTRINSICS, np.eye(4), millimetres[0] / 1000).points(millimetres[1] / 1000)
    for form in forms:
        empty, depth = map(form, millimetres)
        sensor = Sensor.restore(Sensor(INTRINSICS, np.eye(4), empty).describe())
        assert cdist(sensor.points(depth), expected).min(1).max() < 0.005
    with pytest.raises(ValueError, match="intrinsics"):
        Sensor(INTRINSICS, np.eye(4)).points(BLOCK[::2, ::2])
    with pytest.raises(ValueError, match="8-bit"):
        Sensor(INTRINSICS, np.eye(4)).points((100 * BLOCK).astype(np.uint8))


def test_a_box_keeps_all_that_is_in_it_and_nothing_else():
    box = np.array([[-0.01, -0.3, 0.7], [0.3, 0.01, 0.77]])
    v, u = np.indices(BLOCK.shape)
    everything = np.stack([(u - 320) / 600 * BLOCK, (v - 240) / 600 * BLOCK, BLOCK], 2)
    inside = ((everything > box[0]) & (everything < box[1])).all(2)
    assert (Sensor(INTRINSICS, np.eye(4), box=box).foreground(BLOCK) != inside).sum() <= 30


def test_a_format_1_sensor_keeps_single_pixels():
    depth = TABLE.copy()
    depth[7, 7] = 0.5
    old = {"intrinsics": INTRINSICS, "pose": np.eye(4), "background": TABLE, "count": 2}
    assert (Sensor.restore(old).points(depth)[:, 2] == 0.5).all()


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 999), st.integers(2, 30))
def test_each_sampled_point_is_the_farthest(seed, count):
    points = np.random.default_rng(seed).random((60, 3)) + 100
    chosen = points[farthest_points(points, count)]
    for i in range(1, count):
        assert cdist(chosen[i : i + 1], chosen[:i]).min() == pytest.approx(
            cdist(points, chosen[:i]).min(1).max(), abs=1e-4
        )
