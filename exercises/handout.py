"""The students' folder and Gradescope's archive, generated from the real core and notebook."""

import ast
import json
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import marking
from loading import new_module
from mistakes import MISTAKES
from probes import EXERCISES

ROOT = Path(__file__).resolve().parent.parent
CORE = (ROOT / "bridgepolicy.py").read_text(encoding="utf-8")
TOOLS = "check.py", "loading.py", "marking.py", "probes.py", "submission.py"
DRIVE = """

if __name__ == "__main__":
    code = hashlib.sha256(Path(__file__).with_name("bridgepolicy.py").read_bytes()).hexdigest()[:8]
    torch.manual_seed(int(code, 16))  # so that your file gives a picture of its own
    recorded = demonstrate()
    policy = BridgePolicy.for_data(recorded, DRIVER)
    list(tqdm(train(policy, recorded), "training", DRIVER.steps, ascii=True))
    figure, panels = plt.subplots(1, 2, figsize=(6, 4.5), layout="constrained")
    for axes, steps in zip(panels, (1, 10)):
        print(f"{steps} sampling steps: {show_drives(axes, policy, steps):.0%} get past")
        axes.set_xlabel(f"{steps} sampling steps")
    figure.suptitle(f"bridgepolicy.py with SHA-256 {code}")
    figure.savefig("drive.png")
    print(f"drive.png has the picture, and the code {code} of your file")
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
    source = re.sub(r"; docs/.*", ".", "\n".join(lines) + "\n")  # the docs hold the answers
    return re.sub(r"(?s)In the paper's symbols, c_s.*?(?=\"\"\")", "", source)  # and so does this


def expected(seed: int) -> dict[str, Any]:
    """Each exercise's right numbers; and under "mistakes", the hints and where theirs differ."""
    core: Any = new_module("core", CORE)
    right = {key: marking.answers(core, exercise, seed) for key, exercise in marking.ALL.items()}
    usual: dict[str, list[Any]] = {}
    for function, wrong, hint in MISTAKES:
        (key,) = (key for key, exercise in marking.ALL.items() if function in exercise.functions)
        owner, _, name = function.rpartition(".")
        with patch.object(getattr(core, owner, core), name, wrong):
            numbers = marking.answers(core, marking.ALL[key], seed)
        differing = {label: numbers[label] for label in marking.errors(numbers, right[key])}
        usual.setdefault(key, []).append((hint, differing))
    return right | {"mistakes": usual}


def drive_script() -> str:
    """The tour's point robot, as a script that trains and drives the student's policy."""
    cells = json.loads((ROOT / "tour.ipynb").read_bytes())["cells"]
    (robot,) = (cell for cell in cells if "point-robot" in cell["metadata"].get("tags", []))
    title = '"""Train your policy to drive past an obstacle: python drive.py"""\n\n'
    imports = "import hashlib\nfrom pathlib import Path\n\nfrom tqdm import tqdm\n"
    return f"{title}{imports}{''.join(robot['source'])}\n{DRIVE}"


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


def write_autograder(file: Path) -> None:
    """Gradescope's two scripts at the top of an archive, and beside them what grading needs."""
    if file.suffix != ".zip" or file.exists():
        raise ValueError(f"--autograder must name a new .zip file, not {file}")
    file.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "setup.sh", "run_autograder":
            script = zipfile.ZipInfo(name)
            script.create_system = 3  # Unix, so that the next line counts on any machine
            script.external_attr = 0o100755 << 16  # a file that may be run
            archive.writestr(script, (ROOT / "exercises/gradescope" / name).read_text())
        for source in ROOT / "bridgepolicy.py", ROOT / "LICENSE", *ROOT.glob("exercises/*.py"):
            archive.write(source, source.relative_to(ROOT))
    print(f"wrote {file}; upload it as the autograder of a programming assignment")
