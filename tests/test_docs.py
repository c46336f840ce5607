"""The docs' examples run, their tables come from the committed rows, and their names exist."""

import re
import shutil
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
from conftest import ROOT, TINY, recording

from bridgelab import benchmark, demos, train_demos


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = examples("README.md")
    exec(example, names := {})
    assert abs(names["actions"] - 0.3).max() < 0.1


def test_the_own_data_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save, deploy, sense, robomimic, lerobot = examples("docs/own_data.md")
    exec(save, {})
    train_demos.main(["demos.npz", *TINY])
    taken = []
    robot = SimpleNamespace(
        points=lambda: np.ones((99, 3)), state=lambda: np.ones(7), step=taken.append
    )
    robot.done = lambda: len(taken) >= 6
    exec(deploy, {"robot": robot})
    assert np.shape(taken) == (6, 7)

    table = np.ones((480, 640))
    exec(sense, names := {"empty_table": table, "depth": table - 0.2 * np.eye(480, 640)})
    assert names["points"].shape == (256, 3) and np.allclose(names["points"][:, 2], 0.8)

    clean, dataset = recording(), MagicMock()
    arrays = [clean[name] for name in ("point_cloud", "state", "action")]
    keys = "obs/point_cloud", "obs/robot0_eef_pos", "actions"
    episodes = {i: {key: a[i : i + 6] for key, a in zip(keys, arrays)} for i in range(0, 24, 6)}
    monkeypatch.setitem(
        sys.modules, "h5py", SimpleNamespace(File=lambda _: nullcontext({"data": episodes}))
    )
    exec(robomimic, {})
    keys = "observation.point_cloud", "observation.state", "action", "episode_index"
    rows = dict(zip(keys, [*arrays, np.arange(24) // 6]))
    dataset.hf_dataset.with_format("numpy").__getitem__.return_value = rows
    exec(lerobot, {"dataset": dataset})
    for name in "robomimic.npz", "lerobot.npz":
        np.testing.assert_equal(demos.read(tmp_path / name)[0]._asdict(), clean)


def test_the_companion_covers_every_tag_and_names_real_tests():
    companion, core = (ROOT / "docs/paper.md").read_text(), (ROOT / "bridgepolicy.py").read_text()
    tags = set(re.findall(r'\. (\[[a-z]+\])(?:"""|\n)', core))
    assert len(tags) > 8 and all(f"| {tag} |" in companion for tag in tags)
    tests = (ROOT / "test_bridgepolicy.py").read_text()
    assert all(f"def {name}(" in tests for name in re.findall(r"`(test_\w+)`", companion))
    assert len(core.splitlines()) <= 600


@pytest.mark.parametrize("flags", ["--study tasks", "--study baselines", "--study ablations"])
def test_published_tables_are_the_rows_of_todays_defaults(flags, tmp_path, capsys):
    shutil.copytree(ROOT / "results", tmp_path, dirs_exist_ok=True)
    benchmark.main([*flags.split(), "--out", str(tmp_path), "--report-only"])
    page = (ROOT / "docs/benchmark.md").read_text()
    for table in capsys.readouterr().out.strip().split("\n\n"):
        assert table in page
