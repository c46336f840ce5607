"""What the training commands share: their flags, their refusals and their folder."""

import io
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import torch
import tyro

from bridgelab.augment import Augment
from bridgepolicy import Config, require, write_atomically

Flags = TypeVar("Flags")
Method = Literal["bridge", "diffusion", "flow", "regression"]
Perception = Literal["ours", "dp3", "blind"]
WRITTEN = "policy.pt", "resume.pt", "result.json", "loss.png", "rollout.gif", "cloud.png"


@dataclass(frozen=True, kw_only=True)
class Job:
    """One training run."""

    method: Method = "bridge"
    """BridgePolicy, or a baseline."""
    perception: tyro.conf.Suppress[Perception] = "ours"
    seed: int = 0
    """Fixes the weights and batches, and a simulator's starts."""
    device: str = "cpu"
    """Where to train: cpu, cuda or mps (an Apple GPU)."""
    out: Path | None = None
    """The run's folder. Default: under runs/, by name, method and seed."""
    config: Config = Config()
    augment: Augment = Augment()

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def folder(self) -> Path:
        unusual = [
            part for part in (self.method, self.perception) if part not in ("bridge", "ours")
        ]
        seed = [f"seed{self.seed}"] if self.seed else []
        return self.out or Path("runs", "-".join([self.name, *unusual, *seed]))

    def checked(self) -> Self:
        """The job as it will run, with what follows from other flags filled in; or a refusal."""
        require(0 <= self.seed < 2**31, "seed must lie between 0 and 2**31")
        gpu = torch.accelerator.current_accelerator(check_available=True)
        devices = ["cpu", gpu.type] if gpu else ["cpu"]
        require(
            self.device in devices, f"no device {self.device!a} here: use {' or '.join(devices)}"
        )
        if self.perception == "dp3":
            return replace(
                self, config=replace(self.config, hand=(), points=512), augment=Augment()
            )
        lacks_hand = self.augment.displacement and not self.config.hand
        require(not lacks_hand, "--displacement needs --hand: the state column of the hand's x")
        return self

    def settings(self) -> dict[str, Any]:
        """Everything that decides the result, flat and as JSON has it."""
        flags = asdict(self)
        flags |= flags.pop("config") | flags.pop("augment")
        plain = json.loads(json.dumps(flags, default=str), parse_constant=str)
        return {name: value for name, value in plain.items() if name not in ("out", "device")}


def write_json(path: Path, value: object) -> None:
    write_atomically(path, lambda file: file.write(json.dumps(value, indent=1).encode() + b"\n"))


def versions(*packages: str) -> dict[str, str]:
    return {
        "python": sys.version.split()[0],
        **{p: version(p) for p in ("torch", "numpy", *packages)},
    }


def claim(
    folder: Path, settings: dict[str, Any], also: Sequence[str] = ()
) -> dict[str, Any] | None:
    """Take a folder for a run, unless it holds another's work. Returns its result if finished."""
    record, result = folder / "settings.json", folder / "result.json"
    before = json.loads(record.read_bytes()) if record.exists() else {}
    foreign = before and "method" not in before
    if before != settings and (
        foreign or any((folder / name).exists() for name in (*WRITTEN, *also))
    ):
        changed = [
            f"{name} {old!a}" for name, old in before.items() if settings.get(name, old) != old
        ]
        whose = f"a run with other settings ({', '.join(changed[:3])})" if changed else "other work"
        raise ValueError(f"{folder} holds {whose}: choose another --out, or delete it")
    write_json(record, settings)
    if not result.exists():
        return None
    print(f"{folder} already holds this run; delete it to run again")
    return dict(json.loads(result.read_bytes()))


def parse(flags: type[Flags], argv: Sequence[str] | None) -> tuple[Flags, list[str]]:
    """The dataclass that the flags describe, and the flags that it does not know."""
    tyro._experimental_options["utf8_boxes"] = False
    try:
        with redirect_stderr(io.StringIO()) as complaint:
            return tyro.cli(
                flags, args=argv, return_unknown_args=True, config=(tyro.conf.OmitArgPrefixes,)
            )
    except SystemExit as stop:
        words = [word for word in complaint.getvalue().split() if word.strip("-|+")]
        require(not stop.code, " ".join(words).split("Error parsing ")[-1])
        raise


def parse_all(flags: type[Flags], argv: Sequence[str] | None) -> Flags:
    parsed, unknown = parse(flags, argv)
    require(not unknown, f"unknown flags {' '.join(unknown)}: --help lists the known ones")
    return parsed


@contextmanager
def refusals() -> Iterator[None]:
    """End a command on bad input with one line that says what is wrong."""
    try:
        yield
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}".encode("ascii", "backslashreplace").decode())
    except ModuleNotFoundError as error:
        sys.exit(f"error: this needs another package: pip install {error.name}")
    except KeyboardInterrupt:
        sys.exit("interrupted: the same command goes on from the last save")
