"""A hash of the code behind a result, so that no edit is answered with an old one."""

import ast
import hashlib
import inspect
import site
import sys
import uuid
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import bridgelab
import bridgepolicy

LAB = Path(bridgelab.__file__).parent
NO_SAY = "benchmark", "export", "timing", "pictures", "train_"  # a command counts only for itself


@cache
def imports(source: bytes) -> list[str]:
    """The top-level names that a module imports, within its functions too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.append(node.module or "")
    return sorted({name.partition(".")[0] for name in names} - sys.stdlib_module_names)


def own_files(name: str) -> Iterator[Path]:
    """A module's file, or a package's files, unless it is an installed library."""
    spec = getattr(sys.modules.get(name), "__spec__", None) or PathFinder.find_spec(name)
    if spec and name != bridgelab.__name__:
        libraries = *site.getsitepackages(), site.getusersitepackages()
        for place in map(Path, spec.submodule_search_locations or [str(spec.origin)]):
            if not any(place.is_relative_to(library) for library in libraries):
                yield from [place] if place.suffix == ".py" else place.rglob("*.py")


def code_hash(*things: Any) -> str:
    """Of core and lab, the modules that define these things, and all of your own that they import.

    What a notebook defines has no file, so its hash is new every time.
    """
    modules: list[Any] = [inspect.getmodule(getattr(thing, "func", thing)) for thing in things]
    if not all(hasattr(module, "__file__") for module in modules):
        return uuid.uuid4().hex[:12]
    lab = [file for file in LAB.rglob("*.py") if not str(file.relative_to(LAB)).startswith(NO_SAY)]
    files = {Path(bridgepolicy.__file__), *lab}
    waiting = [Path(module.__file__) for module in modules]
    for package in filter(None, (module.__package__ for module in modules)):
        waiting += own_files(package.partition(".")[0])  # which relative imports reach
    while waiting:
        if (file := waiting.pop()) not in files:
            files.add(file)
            waiting += [found for name in imports(file.read_bytes()) for found in own_files(name)]
    sources = {file.read_bytes().replace(b"\r\n", b"\n") for file in files}
    return hashlib.sha256(b"".join(sorted(sources))).hexdigest()[:12]
