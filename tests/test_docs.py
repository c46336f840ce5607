"""The docs' examples run, their tables come from the committed rows, and their names exist."""

import re
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from conftest import ROOT, TINY

from bridgelab import benchmark, demos, export, train_demos
from bridgelab.cloud import Sensor

PAGES = [ROOT / "README.md", ROOT / "exercises/README.md", *(ROOT / "docs").glob("*.md")]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = examples("README.md")
    exec(example, names := {})
    assert abs(names["actions"] - 0.3).max() < 0.1


def test_the_examples_of_extending(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    names = {}
    for example in examples("docs/extending.md"):
        exec(example, names)
        assert names.pop("result")["successes"] >= 18


def test_saving_training_and_deploying(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save, deploy, without_torch, *_ = examples("docs/own_data.md")
    exec(save, {})
    train_demos.main(["demos.npz", *TINY])
    taken = []
    robot = SimpleNamespace(points=lambda: np.ones((99, 3)), state=lambda: np.ones(7))
    robot.step, robot.done = taken.append, lambda: len(taken) >= 6
    exec(deploy, {"robot": robot})
    assert np.shape(taken) == (6, 7)
    pytest.importorskip("onnxruntime")
    export.main(["runs/demos/policy.pt", "--sampling-steps", "1"])
    exec(without_torch, names := {"robot": robot})
    assert names["actions"].shape == (4, 7)


class Table(dict):
    """LeRobot's table of frames. Reading a colour image, which is slow there, is an error here."""

    def with_format(self, _):
        return self

    def select_columns(self, names):
        return Table({name: dict.__getitem__(self, name) for name in names})

    def __getitem__(self, rows):
        return {name: column[rows] for name, column in self.items()}

    def __iter__(self):
        return (self[row] for row in range(24))


def test_from_depth_and_from_other_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    *_, sense, robomimic, lerobot = examples("docs/own_data.md")
    table = np.ones((480, 640))
    exec(sense, names := {"empty_table": table, "depth": table - 0.2 * np.eye(480, 640)})
    assert names["points"].shape == (256, 3) and np.allclose(names["points"][:, 2], 0.8)

    sensor = Sensor(np.array([[20, 0, 4], [0, 20, 3], [0, 0, 1]]), np.eye(4), count=5)
    heights = 1 + np.arange(24) / 100  # of a flat floor, in 12 episodes of 2 frames
    depth, numbers = heights[:, None, None] * np.ones((6, 8)), np.arange(24.0)[:, None]
    with h5py.File("demo.hdf5", "w") as file:
        arrays = {"obs/agentview_depth": depth[..., None], "obs/robot0_eef_pos": numbers}
        for name, array in (arrays | {"actions": -numbers}).items():
            for i in range(12):
                file[f"data/demo_{i}/{name}"] = array[2 * i : 2 * i + 2]
    exec(robomimic, {"sensor": sensor})
    frames = Table({"observation.state": numbers, "action": -numbers, "observation.image": None})
    frames["episode_index"] = np.arange(24) // 2
    frames["observation.depth"] = np.round(1000 * depth).astype(np.uint16)
    exec(lerobot, {"sensor": sensor, "dataset": SimpleNamespace(hf_dataset=frames)})
    for name in "robomimic.npz", "lerobot.npz":
        points, state, action, ends = demos.read(tmp_path / name)[0]
        np.testing.assert_allclose(points[:, 0, 2], heights, rtol=1e-5)
        np.testing.assert_equal([state, action, ends], [numbers, -numbers, np.arange(2, 25, 2)])


def test_the_companion_covers_every_tag_and_names_real_tests():
    companion, core = (ROOT / "docs/paper.md").read_text(), (ROOT / "bridgepolicy.py").read_text()
    tags = set(re.findall(r' (\[[a-z]{2,}\])(?:"""|\n)', core)) - {"[size]"}
    assert len(tags) > 10 and all(f"| {tag} |" in companion for tag in tags)
    tests = "".join(
        file.read_text() for file in ROOT.glob("**/test_*.py") if ".venv" not in file.parts
    )
    assert all(f"def {name}(" in tests for name in re.findall(r"`(test_\w+)`", companion))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if section:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def published(study, capsys):
    benchmark.main(["--study", study, "--published", "--results", str(ROOT / "results")])
    return capsys.readouterr().out.strip().split("\n\n")[1:]


@pytest.mark.parametrize("study", sorted(file.stem for file in (ROOT / "results").glob("*.jsonl")))
def test_the_docs_tables_are_the_published_rows(study, capsys):
    manual = "".join(page.read_text() for page in PAGES)
    assert published(study, capsys)[0] in manual


def test_the_readmes_figures_are_the_published_rows(capsys):
    readme = (ROOT / "README.md").read_text().splitlines()
    studies = {"MetaWorld, clean": "tasks", "MetaWorld, lab rig": "lab", "Push-T": "pusht"}
    for name, study in (studies | {"Adroit": "adroit"}).items():
        figure = published(study, capsys)[0].splitlines()[2].split(" | ")[1]
        (row,) = (text for text in readme if text.startswith(f"| [{name}]"))
        assert f"| {figure} |" in row
