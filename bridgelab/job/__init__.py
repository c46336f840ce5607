"""The settings that all training commands share. Each command adds its own."""

import json
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch

from bridgelab.baselines import IGNORED, Method
from bridgelab.training.augment import Augment
from bridgepolicy import Config, read_saved, require

Presets = dict[tuple[str, Any], dict[str, Any]]  # a flag and its value: the defaults that it brings
Optimiser = Literal["adamw", "soap"]
MOST = 10**6  # starts of one split and seed
FREE = "seed", "episodes", "split", "execute", "sampling_steps", "also_steps", "load"  # on loading


@dataclass(frozen=True)
class Recipe(Config):
    """The policy's settings."""

    def __post_init__(self) -> None:
        """Nothing yet, since flags are still to come. `check` follows once they are all read."""

    def check(self) -> None:
        Config.__post_init__(self)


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

    def check(self) -> None:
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
    config: Recipe = Recipe()
    augment: Augment = Augment()
    presets: ClassVar[Presets] = {("method", "flow"): {"sampling_steps": 1}}  # as FlowPolicy takes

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

    def saved(self) -> dict[str, Any]:
        """With --load, the settings that the policy was trained with."""
        if not (file := flat(self).get("load")):
            return {}
        saved = read_saved(file)
        settings = saved["notes"].get("settings", {}) | saved["config"]
        if (head := saved["kind"].split()[0].lower()) in IGNORED:
            settings["method"] = head
        return {name: value for name, value in settings.items() if name != "load"}

    def completed(self, typed: set[str]) -> Self:
        """What was typed, over a loaded policy's settings, over the presets that apply."""
        saved, values = self.saved(), self.settings()
        defaults: dict[str, Any] = {}
        for (flag, value), preset in self.presets.items():
            defaults |= preset if values[flag] == value else {}
        job = self.changed(**{k: v for k, v in (defaults | saved).items() if k not in typed})
        if "execute" in typed:
            return job
        return job.changed(execute=min(flat(job).get("execute", 1), job.config.horizon))

    def check(self) -> None:
        """Refuse what cannot run, before anything is written."""
        flags = flat(self)
        for group in vars(self).values():
            if hasattr(group, "check"):
                group.check()
        require(0 <= self.seed < 2**31, "seed must lie between 0 and 2**31")
        present = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}
        devices = [device for device in present if present[device]]
        choice = " or ".join(devices)
        require(self.device in devices, f"no device {self.device!a} here: use {choice}")
        horizon = self.config.horizon
        fits = 1 <= flags.get("execute", 1) <= horizon
        require(fits, f"--execute must lie between 1 and --horizon ({horizon} actions)")
        if flags.get("load"):
            for name, then in flat(self.changed(**self.saved())).items():
                problem = f"{flags['load']} was trained with {name} {then}, not {flags[name]}"
                require(name in FREE or then == flags[name], problem)
            return
        groups = [field.default for field in fields(self) if is_dataclass(field.default)]
        usual = {name: value for group in groups for name, value in flat(group).items()}
        for flag in "method", "perception":
            for name in IGNORED.get(flags.get(flag, ""), ()):
                problem = f"--{flag} {flags[flag]} has no use for --{name.replace('_', '-')}"
                require(flags.get(name) == usual.get(name), f"{problem}: leave it out")
        fewest = min([self.config.sampling_steps, *flags.get("also_steps", ())])
        enough = fewest >= 3 or self.config.prediction == "x0"
        require(enough, "noise prediction needs at least 3 sampling steps")
        lacks_hand = self.augment.displacement and not self.config.hand
        require(not lacks_hand, "--displacement needs --hand: the state column of the hand's x")
