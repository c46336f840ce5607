"""A run's life: take a folder, do the work unless it is done, and record the result."""

import hashlib
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bridgelab import VERSION
from bridgelab.job import Job, flat
from bridgelab.job.command import ascii_only
from bridgelab.job.fingerprint import code_hash
from bridgepolicy import require, write_atomically

Result = dict[str, Any]
WRITTEN = (
    "policy.pt resume.pt result.json demos.npz loss.png rollout.gif cloud.png looks.png".split()
)
PACKAGES = "torch", "numpy", "mujoco", "metaworld", "gymnasium-robotics", "gym-pusht"


def versions() -> dict[str, str]:
    found = {"bridgepolicy": VERSION, "python": sys.version.split()[0]}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def write_json(path: Path, value: object) -> None:
    write_atomically(path, lambda file: file.write(json.dumps(value, indent=1).encode() + b"\n"))


def claim(folder: Path, identity: dict[str, Any]) -> None:
    """Write a run's settings and code into a folder, unless it holds other work."""
    record = folder / "settings.json"
    advice = "choose another --out, or delete it"
    before = None
    if record.exists():
        with suppress(ValueError):
            before = json.loads(record.read_bytes())
        ours = isinstance(before, dict) and "bridgepolicy_code" in before
        require(ours, f"{folder} holds a settings.json that this version did not write: {advice}")
    if before != identity and any((folder / name).exists() for name in WRITTEN):
        require(before, f"{folder} holds other work: {advice}")
        others = [f"{k} {v!a}" for k, v in (before or {}).items() if identity.get(k) != v]
        edited = any(other.startswith("bridgepolicy_code") for other in others)
        cause = "made by other code" if edited else f"with other settings ({', '.join(others[:3])})"
        raise ValueError(f"{folder} holds a run {cause}: {advice}")
    write_json(record, identity)


class Run:
    """What an experiment is given: a folder of its own, and a stopwatch."""

    def __init__(self, folder: Path, pictures: bool) -> None:
        self.folder = folder
        self.pictures = pictures
        self.seconds: dict[str, float] = {}

    def picture(self, name: str) -> Path | None:
        """Where this picture goes, if pictures are wanted."""
        return self.folder / name if self.pictures else None

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """One of the run's own files, which fails in many ways if it is damaged."""
        try:
            yield self.folder / name
        except Exception as error:
            fix = "delete it, and give the command again"
            raise ValueError(f"{self.folder / name} is damaged: {fix}") from error

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[name] = round(time.perf_counter() - began, 2)


def carry_out[AnyJob: Job](
    job: AnyJob, experiment: Callable[[AnyJob, Run], Result], data: str = ""
) -> Result:
    """The job's result: the stored one if settings, code and data are the same, or else a new one.

    `data` is a fingerprint of any file that the experiment reads.
    """
    loaded = flat(job).get("load")
    if loaded and not job.out:
        with tempfile.TemporaryDirectory() as scratch:
            return carry_out(job.changed(out=Path(scratch), pictures=False), experiment, data)
    if loaded:
        data += hashlib.sha256(loaded.read_bytes()).hexdigest()[:12]
    folder, code = job.folder, code_hash(type(job), experiment)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(f"another run is using {folder}: wait, or choose another --out") from None
    with lock:
        claim(folder, job.settings() | {"data": data, "bridgepolicy_code": code})
        run = Run(folder, job.pictures)
        if (folder / "result.json").exists():
            with run.reading("result.json") as file:
                stored = json.loads(file.read_bytes())
                require(stored["code"] == code, "another run's result")
            gone = f"{folder} holds this run's result, but its policy.pt is gone"
            require(loaded or (folder / "policy.pt").exists(), f"{gone}: delete it to run again")
            print(ascii_only(f"{folder} already holds this run; delete it to run again"))
            return stored
        result = {"task": job.name, "method": job.method, "seed": job.seed} | experiment(job, run)
        result |= {"seconds": run.seconds, "settings": job.settings(), "device": job.device}
        result |= {"code": code, "versions": versions()}
        write_json(folder / "result.json", result)
        (folder / "resume.pt").unlink(missing_ok=True)
        if not loaded:
            print(ascii_only(f"the policy is in {folder / 'policy.pt'}"))
        return result
