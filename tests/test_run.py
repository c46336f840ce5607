"""A run's folder: whose it is, and what each accident says."""

import errno
import os
import shutil
import subprocess
import sys

import pytest
import torch
from conftest import ROOT, TINY, refusal
from filelock import FileLock

from bridgelab import training
from bridgelab.train_demos import main


@pytest.fixture
def argv(tmp_path):
    file, out = ROOT / "tests/fixtures/demos-1.npz", tmp_path / "out"
    out.mkdir()
    return [str(file), "--out", str(out), "--no-pictures", *TINY]


def test_two_runs_never_share_a_folder(argv, tmp_path):
    with FileLock(tmp_path / "out/.lock"):
        assert "another run is using" in refusal(main, *argv)
    main(argv)


@pytest.mark.parametrize("own", ['{"method": "mine"}', "{}", "[1]", "// not JSON", ""])
def test_a_users_own_settings_are_never_overwritten(argv, tmp_path, own):
    (file := tmp_path / "out/settings.json").write_text(own)
    assert "settings.json" in refusal(main, *argv) and file.read_text() == own


def test_a_deleted_policy_is_noticed(argv, tmp_path):
    main(argv)
    (tmp_path / "out/policy.pt").unlink()
    assert "policy.pt is gone" in refusal(main, *argv)


@pytest.mark.parametrize("name", ["result.json", "resume.pt"])
@pytest.mark.parametrize("content", [b"", b"{}"])
def test_a_damaged_file_is_named_and_deleting_it_mends_the_run(argv, tmp_path, name, content):
    main(argv)
    (tmp_path / "out/result.json").unlink()
    (file := tmp_path / "out" / name).write_bytes(content)
    assert f"{name} is damaged" in refusal(main, *argv)
    file.unlink()
    main(argv)


def test_a_full_disk(argv, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "disk is full" in refusal(main, *argv)
    assert not list((tmp_path / "out").glob("*.partial"))


def test_too_little_memory(argv, monkeypatch):
    monkeypatch.setattr(training, "chunk", lambda *_: torch.empty(2**58))
    assert "too little memory" in refusal(main, *argv)


def test_a_finished_folder_is_reused_only_by_the_same_code(argv, tmp_path):
    shutil.copytree(ROOT / "bridgelab", tmp_path / "bridgelab")
    (tmp_path / "bridgepolicy.py").write_text(
        (ROOT / "bridgepolicy.py").read_text(), newline="\r\n"
    )
    main(argv)

    def again():
        command = [sys.executable, "-m", "bridgelab.train_demos", *argv]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "already holds this run" in again().stdout
    with open(tmp_path / "bridgepolicy.py", "a") as core:
        core.write("WARM_UP = 3\n")
    assert "made by other code" in again().stderr
