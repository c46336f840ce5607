"""The depth camera, and the step from depth to points."""

import os
import subprocess
import sys
from ctypes.util import find_library

import numpy as np
import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from bridgelab.cloud import Sensor, background_of, farthest_points
from bridgelab.metaworld_task import MetaWorld

RENDER = """
import sys, mujoco, numpy as np
from bridgelab.metaworld_task import MetaWorld
for name in "reach", "door-open", "shelf-place", "hand-insert":
    task = MetaWorld(name)
    model, data, camera = task.env.model, task.env.data, task.camera
    model.camera("corner2").pos, model.vis.quality.offsamples = (0.6, 0.295, 0.8), 0
    option = mujoco.MjvOption()
    option.geomgroup[5] = 1  # where our camera put the robot
    task.reset(1)
    with mujoco.Renderer(model, 128, 128) as renderer:
        renderer.enable_depth_rendering()
        for step in range(51):
            scene = camera.scene()
            if step % 25 == 0:
                renderer.update_scene(data, "corner2", option)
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
    task.camera.reset()
    assert (abs(last - task.camera.scene()) > 1e-3).sum() <= 2 and (last != first).sum() > 50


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


def test_background_needs_two_witnesses():
    images = np.array([[[2, 1.0, 0]], [[2, 1.1, np.nan]], [[1, 1.2, 0]]])
    assert background_of(list(images)).tolist() == [[2, np.inf, np.inf]]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 999), st.integers(2, 30))
def test_each_sampled_point_is_the_farthest(seed, count):
    points = np.random.default_rng(seed).random((60, 3)) + 100
    chosen = points[farthest_points(points, count)]
    for i in range(1, count):
        assert cdist(chosen[i : i + 1], chosen[:i]).min() == pytest.approx(
            cdist(points, chosen[:i]).min(1).max(), abs=1e-4
        )
