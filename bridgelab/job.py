"""The settings that all training commands share. Each command adds its own."""

import json
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import torch

from bridgelab.augment import Augment
from bridgelab.baselines import Method, load_policy
from bridgepolicy import Config, require

Optimiser = Literal["adamw", "soap"]
MOST = 10**6  # starts of one split and seed
FREE = "seed", "episodes", "split", "execute", "sampling_steps", "also_steps", "load"  # on loading


@dataclass(frozen=True)
class Trial:
    """How a policy is evaluated in an environment."""

    episodes: int = 50
    """Fresh starts to evaluate on."""
    split: Literal["test", "tune"] = "test"
    """Which starts to evaluate on. Choose settings on tune, and report on test."""
    execute: int = 1
    """Actions carried out from each chunk, before the policy looks again."""
    also_steps: tuple[int, ...] = ()
    """Evaluate the same policy again with each of these numbers of sampling steps."""
    load: Path | None = None
    """Evaluate this policy.pt, with the settings that it was saved with, in place of training one.
    Writes nothing without --out."""

    def __post_init__(self) -> None:
        require(1 <= self.episodes <= MOST, f"--episodes counts from 1 to {MOST}")
        require(all(steps >= 1 for steps in self.also_steps), "--also-steps count from 1")


def flat(group: Any) -> dict[str, Any]:
    """The values in a dataclass and in those within it, by their flags' names."""
    values: dict[str, Any] = {}
    for field in fields(group):
        value = getattr(group, field.name)
        values |= flat(value) if is_dataclass(value) else {field.name: value}
    return values


def changed(group: Any, values: dict[str, Any]) -> Any:
    """A copy with these values, wherever in it they belong. Others are passed over."""
    changes = {}
    for field in fields(group):
        old = getattr(group, field.name)
        new = changed(old, values) if is_dataclass(old) else values.get(field.name, old)
        changes[field.name] = tuple(new) if isinstance(new, list) else new
    return replace(group, **changes)


@dataclass(frozen=True, kw_only=True)
class Job:
    """One training run."""

    method: Method = "bridge"
    """BridgePolicy, or a baseline."""
    optimiser: Optimiser = "adamw"
    """soap is AdamW along each layer's principal axes: a dearer step, but far fewer are needed."""
    seed: int = 0
    """Fixes the weights and batches, and a simulator's starts."""
    device: str = "cpu"
    """Where to train: cpu, cuda or mps (an Apple GPU)."""
    out: Path | None = None
    """The run's folder. Default: under runs/, by name, method and seed."""
    pictures: bool = True
    """Whether to draw pictures."""
    config: Config = Config()
    augment: Augment = Augment()

    @property
    def name(self) -> str:
        return str(flat(self)["task"])

    @property
    def folder(self) -> Path:
        kinds = [flat(self).get(flag) for flag in ("method", "perception", "rig")]
        unusual = [kind for kind in kinds if kind and kind not in ("bridge", "ours", "clean")]
        seed = [f"seed{self.seed}"] if self.seed else []
        return self.out or Path("runs", "-".join([self.name, *unusual, *seed]))

    def changed(self, **values: Any) -> Self:
        return changed(self, values)

    def settings(self) -> dict[str, Any]:
        """Everything that decides the result, flat and as JSON has it."""
        values = flat(self) | {"predict": self.config.prediction}
        for name in "out", "device", "pictures", "file", "expert":  # a file counts by its checksum
            values.pop(name, None)
        return json.loads(json.dumps(values, default=str), parse_constant=str)

    def implied(self) -> dict[str, Any]:
        """Defaults that follow from other flags: with --load, the saved policy's settings."""
        if not (file := flat(self).get("load")):
            return {"sampling_steps": 1} if self.method == "flow" else {}  # as FlowPolicy takes
        policy = load_policy(file)
        saved = policy.notes.get("settings", {}) | asdict(policy.config)
        saved["method"] = type(policy.head).__name__.lower()
        return {
            name: value for name, value in saved.items() if name not in ("load", "file", "data")
        }

    def check(self) -> None:
        """Refuse what cannot run, before anything is written."""
        flags = flat(self)
        require(0 <= self.seed < 2**31, "seed must lie between 0 and 2**31")
        present = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}
        devices = [device for device in present if present[device]]
        choice = " or ".join(devices)
        require(self.device in devices, f"no device {self.device!a} here: use {choice}")
        horizon = self.config.horizon
        fits = 1 <= flags.get("execute", 1) <= horizon
        require(fits, f"--execute must lie between 1 and --horizon ({horizon} actions)")
        if flags.get("load"):
            for name, then in flat(self.changed(**Job.implied(self))).items():
                problem = f"{flags['load']} was trained with {name} {then}, not {flags[name]}"
                require(name in FREE or then == flags[name], problem)
            return
        for calls in self.config.sampling_steps, *flags.get("also_steps", ()):
            self.config.check_sampling(calls)
        lacks_hand = self.augment.displacement and not self.config.hand
        require(not lacks_hand, "--displacement needs --hand: the state column of the hand's x")
