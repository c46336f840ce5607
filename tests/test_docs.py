"""The docs' examples run, their tables come from the committed rows, and their names exist."""

import re
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from conftest import ROOT, TINY

from bridgelab import benchmark, demos, export, train_demos
from bridgelab.benchmark import report, rows
from bridgelab.benchmark.published import PAPER_TIERS, SETS, TIER
from bridgelab.benchmark.report import pick
from bridgelab.benchmark.studies import LAB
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
    save, library, deploy, without_torch, *_ = examples("docs/own_data.md")
    exec(save, {})
    exec(library, names := {})
    assert names["losses"][-1] < names["losses"][0]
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


class LeRobot(list):
    """What the recipes use of a LeRobotDataset: decoded frames, and a table without the videos."""

    def __init__(self, table, videos):
        super().__init__(
            {name: torch.tensor(x[i]) for name, x in videos.items()} for i in range(24)
        )
        self.hf_dataset = SimpleNamespace(with_format=lambda _: self)
        self.table = table

    def __getitem__(self, index):
        return self.table if isinstance(index, slice) else super().__getitem__(index)


def test_from_depth_and_from_other_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    *_, sense, robomimic, colour, lerobot = examples("docs/own_data.md")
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
    table = {"observation.state": numbers, "action": -numbers, "episode_index": np.arange(24) // 2}
    pixels = np.random.default_rng(0).integers(256, size=(24, 3, 10, 12))
    videos = {"observation.images.front": pixels / 255}
    videos["observation.images.front_depth"] = 1000 * depth[:, None]
    for recipe in colour, lerobot:
        exec(recipe, {"sensor": sensor, "dataset": LeRobot(table, videos)})
    images = demos.read("lerobot.zarr")[0].point_cloud
    np.testing.assert_array_equal(images, np.moveaxis(pixels, 1, 3))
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
    studies = {
        "MetaWorld, clean": "tasks",
        "MetaWorld, lab rig": "lab",
        "MetaWorld, colour": "images",
        "Push-T, keypoints": "pusht",
        "Push-T, pixels": "pusht-image",
        "Adroit": "adroit",
    }
    for name, study in studies.items():
        figure = published(study, capsys)[0].splitlines()[2].split(" | ")[1]
        (row,) = (text for text in readme if text.startswith(f"| [{name}]"))
        assert f"| {figure} |" in row
        cells = rows.published(ROOT / f"results/{study}.jsonl")[1]
        assert "we solve" not in row or f"we solve {report.rate(cells):.0f}%" in row
        expert = report.rate(cells, "expert_successes")
        assert "the expert" not in row or f"the expert: {expert:.1f}" in row


def test_the_figures_beside_the_readmes_are_the_published_rows():
    def rate(study, variant="", tasks=None):
        cells = pick(rows.published(ROOT / f"results/{study}.jsonl")[1], variant=variant)
        return report.rate([cell for cell in cells if not tasks or cell.task in tasks])

    readme = (ROOT / "README.md").read_text()
    assert f"from 10 demonstrations: {rate('lab', '--rig lab --demos 10'):.1f};" in readme
    assert f"the same, clean: {rate('tasks', tasks=LAB):.1f} |" in readme
    in_paper = [PAPER_TIERS[TIER[task]] for task in SETS["the paper's"]]
    assert f"{np.mean(in_paper):.1f} by our arithmetic" in readme
