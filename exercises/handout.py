"""The students' folder, generated from the real core and the real notebook."""

import ast
import json
import shutil
from pathlib import Path
from typing import Any

import marking
from probes import EXERCISES
from submission import new_module

ROOT = Path(__file__).resolve().parent.parent
CORE = (ROOT / "bridgepolicy.py").read_text(encoding="utf-8")
TOOLS = "check.py", "marking.py", "probes.py", "submission.py"
DRIVE = """

if __name__ == "__main__":
    torch.manual_seed(0)
    recorded = demonstrate()
    policy = BridgePolicy.for_data(recorded, DRIVER)
    list(tqdm(train(policy, recorded), "training", DRIVER.steps, ascii=True))
    figure, panels = plt.subplots(1, 2, figsize=(6, 4.5), layout="constrained")
    for axes, steps in zip(panels, (1, 10)):
        print(f"{steps} sampling steps: {show_drives(axes, policy, steps):.0%} get past")
        axes.set_xlabel(f"{steps} sampling steps")
    figure.savefig("drive.png")
    print("drive.png has the picture")
"""


def blanked() -> str:
    """The real core, with each exercise's body taken out from under its docstring."""
    tree, lines = ast.parse(CORE), CORE.splitlines()
    blanks = []
    for number, exercise in EXERCISES.items():
        for function in exercise.functions:
            node: Any = tree
            for name in function.split("."):
                node = next(n for n in node.body if getattr(n, "name", "") == name)
            blanks.append((node.body[0], node.end_lineno, number))
    for docstring, end, number in sorted(blanks, key=lambda blank: -blank[1]):
        todo = " " * docstring.col_offset + f'raise NotImplementedError("exercise {number}")'
        lines[docstring.end_lineno : end] = [todo]
    return "\n".join(lines) + "\n"


def expected(seed: int) -> dict[str, Any]:
    core = new_module("core", CORE)
    return {key: marking.answers(core, exercise, seed) for key, exercise in marking.ALL.items()}


def drive_script() -> str:
    """The tour's point robot, as a script that trains and drives the student's policy."""
    cells = json.loads((ROOT / "tour.ipynb").read_bytes())["cells"]
    (robot,) = (cell for cell in cells if "point-robot" in cell["metadata"].get("tags", []))
    title = '"""Train your policy to drive past an obstacle: python drive.py"""\n\n'
    return f"{title}from tqdm import tqdm\n{''.join(robot['source'])}\n{DRIVE}"


def write(folder: Path) -> None:
    if any(folder.glob("*")):
        raise ValueError(f"{folder} is not empty, and may hold someone's work: choose another")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "bridgepolicy.py").write_text(blanked(), encoding="utf-8")
    (folder / "drive.py").write_text(drive_script(), encoding="utf-8")
    (folder / "expected.json").write_text(json.dumps(expected(seed=0) | {"blank": blanked()}))
    shutil.copy(ROOT / "exercises" / "sheet.md", folder / "README.md")
    for file in *(f"exercises/{tool}" for tool in TOOLS), "demo_toy.py", "LICENSE":
        shutil.copy(ROOT / file, folder)
    print(f"wrote the handout to {folder}; its README.md is the exercise sheet")
