"""Results on disk, one JSON line for each run: a user's own, and the published ones."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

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


def rows_in(file: Path) -> Iterator[Row]:
    """Lines that are no row of ours, or that a kill cut short, are skipped."""
    for text in file.read_bytes().splitlines():
        with suppress(ValueError):
            row = json.loads(text)
            if isinstance(row, dict) and {"settings", "code", "task"} <= row.keys():
                yield row


def read(folder: Path) -> dict[str, Row]:
    """Rows by their settings and code. A result beats a failure."""
    rows = [row for file in sorted(folder.glob("*.jsonl")) for row in rows_in(file)]
    rows.sort(key=lambda row: "error" not in row)
    return {key(row["settings"], row["code"]): row for row in rows}


def publish(file: Path, cells: list[Cell]) -> None:
    """Replace a study's published rows. They carry their labels, so no new setting orphans them."""
    lacking = sum("successes" not in cell.row for cell in cells)
    require(not lacking, f"{lacking} runs have no result yet, so nothing was published")
    lines = [line({"variant": cell.variant} | cell.row) + b"\n" for cell in cells]
    write_atomically(file, lambda out: out.writelines(lines))


def published(file: Path) -> list[Cell]:
    require(file.exists(), f"there is no {file}: published rows lie in the repository's results/")
    return [Cell(row["variant"], row["task"], row["seed"], row) for row in rows_in(file)]
