"""The Adroit adapter. The real experts are not ours to ship, so these tests make one."""

import hashlib
import io
import pickle

import numpy as np
import pytest
import torch
from conftest import TINY, refusal, run_command

from bridgelab.train_adroit import TASKS, main

pytest.importorskip("gymnasium_robotics")
from bridgelab.sim import adroit  # noqa: E402


def old_pickle(tensors):
    """Storages as PyTorch 1 pickled them, beside the name of something that must not be run."""
    storages = []
    for tensor in tensors:
        torch.save(
            tensor.detach().clone(), file := io.BytesIO(), _use_new_zipfile_serialization=False
        )
        storages.append(file.getvalue())
    return b"\x80\x03cno_such_module\nrun\n" + pickle.dumps(storages, 3)[2:]


@pytest.mark.parametrize(("name", "seen", "joints"), list(zip(TASKS, (39, 46, 45), (28, 26, 24))))
def test_expert_state_and_starts(name, seen, joints, tmp_path, monkeypatch):
    torch.manual_seed(0)
    nn = torch.nn
    net = nn.Sequential(
        nn.Linear(seen, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, joints)
    )
    shift, scale, out_shift, out_scale = (
        0.1 + torch.rand(n) / 3 for n in (seen, seen, joints, joints)
    )
    (file := tmp_path / "expert.pickle").write_bytes(
        old_pickle([*net.parameters(), shift, scale, out_shift, out_scale])
    )
    assert "SHA-256" in refusal(main, name, "--expert", file, "--out", tmp_path / "out")
    monkeypatch.setitem(adroit.SHA256, name, hashlib.sha256(file.read_bytes()).hexdigest())
    task, images = adroit.Adroit(name, adroit.read_expert(name, file)), []
    for start in 1, 2, 1:
        task.reset(start)
        for _ in range(5):
            task.step(task.expert())
        images.append(task.camera.scene())
    assert (images[0] == images[2]).all() and (images[0] != images[1]).any()
    expected = net((torch.tensor(task.privileged).float() - shift) / scale) * out_scale + out_shift
    np.testing.assert_allclose(task.expert(), expected.detach(), atol=1e-5)
    model = task.camera.model
    own = model.body_rootid[model.jnt_bodyid] == model.body("forearm").rootid
    np.testing.assert_allclose(task.state(), task.data.qpos[model.jnt_qposadr[own]], rtol=1e-6)


def test_the_command_plays_on_to_the_end(tmp_path, monkeypatch):
    """Success here is a matter of time: from step 3 to step 150, so never at the end."""
    step = adroit.Adroit.step
    monkeypatch.setattr(adroit, "read_expert", lambda task, file: [])
    monkeypatch.setattr(adroit.Adroit, "expert", lambda self: np.sin(self.state() + self.data.time))
    monkeypatch.setattr(
        adroit.Adroit,
        "step",
        lambda self, a: step(self, a) in (0, 1) and 0.025 < self.data.time < 1.5,
    )
    flags = "pen --expert any --demos 1 --episodes 2 --sampling-steps 1".split()
    result = run_command(main, tmp_path, *flags, *TINY)
    assert result["successes"] == result["expert_successes"] == 2
    assert result["successes_at_end"] == result["expert_successes_at_end"] == 0
    assert (tmp_path / "rollout.gif").exists()
