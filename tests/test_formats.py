"""Files of every released format. The fixtures were written once and must never be regenerated."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT

from bridgelab import demos
from bridgelab.baselines import load_policy
from bridgepolicy import BridgePolicy

FOLDER = ROOT / "tests/fixtures"


def test_format_1_demonstrations_and_policy():
    found, policy = demos.read(FOLDER / "demos-1.npz")[0], BridgePolicy.load(FOLDER / "policy-1.pt")
    assert found.point_cloud.shape == (24, 10, 3) and found.episode_ends.tolist() == [6, 12, 18, 24]
    actions = policy.act(found.point_cloud[0], found.state[0], steps=1)
    np.testing.assert_allclose(actions, policy.notes["first_actions"], atol=1e-3)


@pytest.mark.parametrize("file", sorted((FOLDER / "format-1").glob("*.pt")), ids=lambda f: f.stem)
def test_a_format_1_policy_acts_as_it_did_also_when_saved_again(file, tmp_path):
    """The observations have a far point, holes and a far-off state: none is cleaned anew."""
    then = np.load(file.with_name("expected.npz"))
    policy = load_policy(file)
    policy.save(tmp_path / "again.pt")
    for loaded in policy, load_policy(tmp_path / "again.pt"):
        for steps, expected in zip((1, None), then[file.stem]):
            actions = [loaded.act(*seen, steps, 7) for seen in zip(then["points"], then["state"])]
            np.testing.assert_allclose(actions, expected, atol=1e-4)


@pytest.mark.parametrize("file", sorted((FOLDER / "format-2").glob("*.pt")), ids=lambda f: f.stem)
def test_a_format_2_policy_acts_as_it_did_also_when_saved_again(file, tmp_path):
    """The observations have holes, a far point, a far-off state and an angle past its seam."""
    then = np.load(file.with_name("expected.npz"))
    policy = load_policy(file)
    policy.save(tmp_path / "again.pt")
    clouds = then["points"] if policy.sizes[0] else [None] * len(then["state"])
    for loaded in policy, load_policy(tmp_path / "again.pt"):
        for steps, expected in zip((3, None), then[file.stem]):
            actions = [loaded.act(*seen, steps, 7) for seen in zip(clouds, then["state"])]
            np.testing.assert_allclose(actions, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["hand", "noise-horizon-6"])
def test_a_format_1_policy_that_was_saved_as_format_2_acts_as_it_did(name):
    then = np.load(FOLDER / "format-1/expected.npz")
    policy = BridgePolicy.load(FOLDER / f"format-1/saved-again/{name}.pt")
    for steps, expected in zip((1, None), then[name]):
        actions = [policy.act(*seen, steps, 7) for seen in zip(then["points"], then["state"])]
        np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_format_2_needs_only_the_core_and_format_1_says_what_it_needs(tmp_path):
    shutil.copy(ROOT / "bridgepolicy.py", tmp_path)
    script = f"""
import sys
sys.modules["bridgelab"] = None
from bridgepolicy import *
then = np.load(r"{FOLDER}/format-2/expected.npz")
policy = BridgePolicy.load(r"{FOLDER}/format-2/wrapped-angle.pt")
actions = policy.act(then["points"][0], then["state"][0], 3, 7)
print(np.allclose(actions, then["wrapped-angle"][0, 0], atol=1e-4))
BridgePolicy.load(r"{FOLDER}/policy-1.pt")
"""
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.stdout == "True\n" and "save it with bridgelab" in ran.stderr
