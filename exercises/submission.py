"""A student's file or notebook, run without its scratch work."""

import __future__

import ast
import json
import symtable
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

LARGEST = {".ipynb": 2**25, ".py": 2**20}  # bytes; a notebook also holds its pictures
DEFINITIONS = ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom
ASSIGNMENTS = ast.Assign, ast.AnnAssign, ast.AugAssign
Statement = tuple[str, ast.stmt]  # where it stands, and what it is


def parse(source: str, where: str) -> list[Statement]:
    """Python's statements, passing over a notebook's lines such as !pip and %matplotlib."""
    lines = source.split("\n")
    while True:
        try:
            return [(where, node) for node in ast.parse("\n".join(lines), where).body]
        except SyntaxError as error:
            place = min(error.lineno or 1, len(lines)) - 1
            code = lines[place].lstrip()
            if not code.startswith(("!", "%")):
                raise
            lines[place] = lines[place].removesuffix(code) + "pass"


def read(file: Path) -> list[Statement]:
    largest = LARGEST.get(file.suffix, LARGEST[".py"])
    if file.stat().st_size > largest:
        raise ValueError(f"the file is over {largest >> 20} MiB")
    if file.suffix != ".ipynb":
        return parse(decode_source(file.read_bytes()), "your file")
    statements, errors = [], []
    for number, cell in enumerate(json.loads(file.read_bytes())["cells"], 1):
        if cell["cell_type"] == "code":
            try:
                statements += parse("".join(cell["source"]), f"your cell {number}")
            except SyntaxError as error:  # as in a notebook, the other cells still run
                errors.append(error)
    if errors and not any(isinstance(node, DEFINITIONS[:2]) for _, node in statements):
        raise errors[0]
    return statements


def globals_read(node: ast.stmt) -> set[str]:
    """The global names that a statement reads, also from within its functions."""

    def within(table: symtable.SymbolTable) -> Iterator[str]:
        yield from (
            s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()
        )
        for child in table.get_children():
            yield from within(child)

    with suppress(SyntaxError):
        return set(within(symtable.symtable(ast.unparse(node), "statement", "exec")))
    return set()


def defines(node: ast.stmt) -> bool:
    """Whether it makes or attaches a function, a class or an import, as scratch work does not."""
    if isinstance(node, ast.If | ast.Try | ast.With):
        inner = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
        return any(map(defines, inner))
    if isinstance(node, ast.Assign):
        attached = [t for t in node.targets if isinstance(t, ast.Attribute)]
        return any(ast.unparse(t.value).endswith(("Schedule", "Marginal")) for t in attached)
    return isinstance(node, DEFINITIONS) or ast.unparse(node).startswith("setattr(")


def names_set(node: ast.stmt) -> set[str]:
    names = (n for n in ast.walk(node) if isinstance(n, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def needed(statements: list[Statement], wanted: set[str]) -> list[Statement]:
    """The definitions, and the assignments to `wanted` names or to ones that those read."""
    kept = {i for i, (_, node) in enumerate(statements) if defines(node)}
    more = set(kept)
    while more:
        wanted = wanted.union(*(globals_read(statements[i][1]) for i in more))
        assigning = {i for i, (_, node) in enumerate(statements) if isinstance(node, ASSIGNMENTS)}
        more = {i for i in assigning - kept if names_set(statements[i][1]) & wanted}
        kept |= more
    return [statements[i] for i in sorted(kept)]


def new_module(name: str, source: str = "") -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    exec(compile(source, name, "exec"), vars(module))
    return module


def execute(statement: Statement, module: ModuleType) -> None:
    where, node = statement
    lazy = __future__.annotations.compiler_flag
    exec(compile(ast.Module([node], []), where, "exec", lazy), vars(module))


def graft(core: ModuleType, student: ModuleType, function: str) -> None:
    """Put one of the student's functions into a core, with any helpers of its class."""
    owner, _, name = function.rpartition(".")
    theirs: Any = getattr(student, owner, None) if owner else student
    ours = getattr(core, owner) if owner else core
    if not hasattr(theirs, name):
        raise NotImplementedError(f"the file has no function {function}")
    setattr(ours, name, getattr(theirs, name))
    for helper, value in vars(theirs).items() if owner else ():
        if not hasattr(ours, helper):
            setattr(ours, helper, value)
