"""Who handed in what: names, patterns and a class's folder, as each student's list of files."""

import glob
from collections.abc import Iterator
from pathlib import Path

KINDS = ".py", ".ipynb", ".zip"  # an archive is not graded, but its owner is not overlooked
GIVEN = "check", "demo_toy", "drive", "loading", "marking", "probes", "submission"  # by the handout


def entries(folder: Path) -> list[Path]:
    """Its folders and its work, without what editors, archivers and the handout put there."""

    in_handout = (folder / "expected.json").exists() or (folder / "probes.py").exists()

    def counts(path: Path) -> bool:
        if path.name.startswith((".", "__MACOSX", "__pycache__")):
            return False
        if path.is_dir():
            return not (path / "pyvenv.cfg").exists() and not path.is_symlink()
        given = in_handout and path.suffix == ".py" and path.stem in GIVEN
        return path.suffix.lower() in KINDS and not given

    return sorted(filter(counts, folder.iterdir()))


def work(folder: Path) -> list[Path]:
    """All the files at any depth in one student's folder."""
    return [file for path in entries(folder) for file in (work(path) if path.is_dir() else [path])]


def students_under(folder: Path) -> Iterator[list[Path]]:
    """A folder with a file in it is one student's. One with only folders, a section, is opened."""
    if any(not path.is_dir() for path in entries(folder)):
        yield work(folder)
    else:
        for inner in entries(folder):
            yield from students_under(inner)


def members(folder: Path) -> Iterator[list[Path]]:
    """A class: each file in the folder is a student, and so is each folder."""
    paths = entries(folder)
    if not work(folder):
        raise ValueError(f"{folder} holds no .py or .ipynb file")
    if len(paths) == 1 and paths[0].is_dir() and not (paths[0] / "bridgepolicy.py").exists():
        yield from members(paths[0])  # the folder that unpacking wraps around a download
        return
    for path in paths:
        found = list(students_under(path)) if path.is_dir() else []
        yield from found or [[path]]


def students(name: Path) -> Iterator[list[Path]]:
    """What a word of the command line stands for, also where the shell has left a pattern."""
    if name.is_dir():
        yield from members(name)
    elif name.exists() or not any(sign in str(name) for sign in "*?["):
        yield [name]
    elif found := sorted(glob.glob(str(name), recursive=True)):
        for path in found:
            yield from students(Path(path))
    else:
        raise ValueError(f"no file matches {name}")
