"""A student's file, notebook or notebook's export, read as a list of Python statements."""

import ast
import json
import keyword
import re
import textwrap
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path

LARGEST = {".ipynb": 2**25, ".py": 2**20}  # bytes; a notebook also holds its pictures
COMMENTED = re.compile(  # how Colab exports a cell such as %%writefile or %%time
    r"^# Commented out IPython magic.*\n(# ?%%.*\n(?:#.*\n?)*)", re.MULTILINE
)
Statement = tuple[str, ast.stmt]  # where it stands, and what it is
Cell = tuple[str, str]  # where it stands, and its source


def is_command(line: str) -> bool:
    """Whether a line that Python refuses is for the notebook: !ls, %time, pip install, attend?"""
    if line.lstrip().startswith(("!", "%")):
        return True
    start = re.match(r"(\w+)(?: +[\w./~-]| *= *[!%]|[\w.]*\?)", line)
    return bool(start and not keyword.iskeyword(start[1]))


def parse(where: str, source: str) -> list[Statement]:
    """A cell's statements, without its commands."""
    lines = textwrap.dedent(source).split("\n")
    while True:
        try:
            return [(where, node) for node in ast.parse("\n".join(lines), where).body]
        except SyntaxError as error:
            place = min(error.lineno or 1, len(lines)) - 1
            line = lines[place]
            if not is_command(line):
                raise
            lines[place] = line.removesuffix(line.lstrip()) + "pass"
            while line.endswith("\\") and place + 1 < len(lines):
                place += 1
                line, lines[place] = lines[place], ""


def hidden_cells(source: str, statements: list[Statement]) -> Iterator[tuple[int, str]]:
    """The cells that an export turned into comments (Colab) or strings (Jupyter), by first line."""
    for found in COMMENTED.finditer(source):
        yield source.count("\n", 0, found.start(1)), re.sub(r"(?m)^# ?", "", found[1])
    for _, node in statements:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(_, "run_cell_magic"), [*_, ast.Constant(cell)])):
                yield node.lineno - 1, str(cell)


def read_cells(cells: list[Cell]) -> tuple[list[Statement], dict[str, SyntaxError]]:
    """As in a notebook, a syntax error costs only its own cell."""
    statements, errors = [], {}
    for where, source in cells:
        try:
            statements += parse(where, source)
        except SyntaxError as error:
            errors[source] = error
    return statements, errors


def read(file: Path) -> tuple[list[Statement], dict[str, SyntaxError]]:
    """The statements in order; and each cell that had to be left out, with its error."""
    suffix = file.suffix.lower()
    largest = LARGEST.get(suffix, LARGEST[".py"])
    if file.is_dir():
        raise ValueError("the folder holds no .py or .ipynb file")
    if suffix == ".zip":
        raise ValueError("it is an archive, which must be unpacked first")
    if file.stat().st_size > largest:
        raise ValueError(f"the file is over {largest >> 20} MiB")
    if suffix == ".ipynb":
        cells = enumerate(json.loads(file.read_bytes())["cells"], 1)
        code = [(n, cell["source"]) for n, cell in cells if cell["cell_type"] == "code"]
        return read_cells([(f"your cell {n}", "".join(source)) for n, source in code])
    source = decode_source(file.read_bytes())
    statements = parse("your file", source)
    hidden = [("your file", "\n" * line + cell) for line, cell in hidden_cells(source, statements)]
    more, errors = read_cells(hidden)
    return sorted(statements + more, key=lambda statement: statement[1].lineno), errors
