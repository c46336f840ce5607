"""What every command does at its edges: read its flags, and refuse in one line."""

import errno
import io
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import partial
from typing import TypeVar

import tyro

from bridgelab.job import Job
from bridgepolicy import require

AnyJob = TypeVar("AnyJob", bound=Job)
TORCH_OUT_OF_MEMORY = "(can.t allocate|not enough|out of) memory"
FLAT = (tyro.conf.OmitArgPrefixes,)  # --lam, not --config.lam


def typed_as(kind: type[AnyJob], argv: Sequence[str] | None) -> AnyJob:
    """The flags as typed. A setting that refuses its value does so in its own words."""
    read = partial(tyro.cli, kind, args=argv, return_unknown_args=True, config=FLAT)
    try:
        with redirect_stderr(io.StringIO()):
            job, unknown = read()
    except SystemExit as stop:
        if not stop.code:  # after --help
            raise
        cause: BaseException = stop
        while cause.__context__:
            cause = cause.__context__
        if any(
            frame.name == "__post_init__" for frame in traceback.extract_tb(cause.__traceback__)
        ):
            raise cause from None
        job, unknown = read()  # this time tyro shows its own complaint, and exits
    require(not unknown, f"unknown flags {' '.join(unknown)}: --help lists the known ones")
    return job


def parse(kind: type[AnyJob], argv: Sequence[str] | None) -> AnyJob:
    """The checked job. Some flags imply other defaults, and whatever was typed overrules those."""
    typed = typed_as(kind, argv)
    job = tyro.cli(kind, args=argv, default=typed.changed(**typed.implied()), config=FLAT)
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
