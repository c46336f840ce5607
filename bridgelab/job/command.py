"""What every command does at its edges: read its flags, and refuse in one line."""

import errno
import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import tyro

from bridgelab.job import Job
from bridgepolicy import require

TORCH_OUT_OF_MEMORY = "(can.t allocate|not enough|out of) memory"
FLAT = (tyro.conf.OmitArgPrefixes,)  # --lam, not --config.lam


def flag_names(words: Sequence[str]) -> set[str]:
    """The settings that these words name: --no-layer-norm names layer_norm."""
    flags = [word[2:].partition("=")[0] for word in words if word.startswith("--")]
    return {flag.replace("-", "_").removeprefix("no_") for flag in flags}


def parse[AnyJob: Job](kind: type[AnyJob], argv: Sequence[str] | None) -> AnyJob:
    """The checked job."""
    words = sys.argv[1:] if argv is None else argv
    about = inspect.getdoc(kind) or ""
    job, unknown = tyro.cli(
        kind, args=words, description=about, return_unknown_args=True, config=FLAT
    )
    require(not unknown, f"unknown flags {' '.join(unknown)}: --help lists the known ones")
    job = job.completed(flag_names(words) | {"task", "file"})
    job.check()
    return job


def ascii_only(text: object) -> str:
    return str(text).encode("ascii", "backslashreplace").decode()


@contextmanager
def refusals() -> Iterator[None]:
    """End a command on bad input with one line that says what is wrong."""
    try:
        yield
    except (ValueError, OSError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            sys.exit("error: the disk is full: make room, then give the same command again")
        sys.exit(ascii_only(f"error: {error}"))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search(TORCH_OUT_OF_MEMORY, str(error)):
            raise
        sys.exit("error: too little memory: use fewer frames or points, or a smaller --batch")
    except ModuleNotFoundError as error:
        sys.exit(f"error: this needs another package: pip install {error.name}")
    except KeyboardInterrupt:
        sys.exit("interrupted: the same command goes on from the last save")
