"""Results on disk, one JSON line for each run: a user's own, and the published ones."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from bridgelab import VERSION
from bridgepolicy import require, write_atomically

Row = dict[str, Any]


class Cell(NamedTuple):
    """One wanted run. Its row is empty if it has not run, and holds an error if it failed."""

    variant: str
    task: str
    seed: int
    row: Row


def key(settings: Row, code: str) -> str:
    return hashlib.sha256(json.dumps([settings, code], sort_keys=True).encode()).hexdigest()[:16]


def line(row: Row) -> bytes:
    return json.dumps(row, separators=(",", ":")).encode()


def objects_in(file: Path) -> Iterator[Row]:
    """Lines that are no JSON object, as when a kill cut them short, are skipped."""
    for text in file.read_bytes().splitlines():
        with suppress(ValueError):
            if isinstance(row := json.loads(text), dict):
                yield row


def read(folder: Path) -> dict[str, Row]:
    """Rows by their settings and code. A result beats a failure. A stranger's lines are skipped."""
    rows = [row for file in sorted(folder.glob("*.jsonl")) for row in objects_in(file)]
    rows = [row for row in rows if {"settings", "code", "task"} <= row.keys()]
    rows.sort(key=lambda row: "error" not in row)
    return {key(row["settings"], row["code"]): row for row in rows}


def publish(file: Path, cells: list[Cell]) -> None:
    """Replace a study's published rows. They carry their labels, so no new setting orphans them."""
    lacking = sum("successes" not in cell.row for cell in cells)
    require(not lacking, f"{lacking} runs have no result yet, so nothing was published")
    heading = {"version": VERSION, "code": cells[0].row["code"]}
    lines = [
        heading,
        *({"variant": cell.variant} | cell.row | {"task": cell.task} for cell in cells),
    ]
    write_atomically(file, lambda out: out.writelines(line(row) + b"\n" for row in lines))


def published(file: Path) -> tuple[Row, list[Cell]]:
    """The version and code that made a study's published rows, and those rows."""
    require(file.exists(), f"there is no {file}: published rows lie in the repository's results/")
    heading, *rows = objects_in(file)
    return heading, [Cell(row["variant"], row["task"], row["seed"], row) for row in rows]
