"""Train BridgePolicy on an Adroit task: python -m bridgelab.train_adroit door --expert FILE"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tyro

from bridgelab import run
from bridgelab.rollout import Task
from bridgelab.settings import parse_all, refusals
from bridgepolicy import Config, require

TASKS = "door", "hammer", "pen"


@dataclass(frozen=True, kw_only=True)
class AdroitRun(run.Run):
    """Train BridgePolicy on one of Adroit's dexterous-hand tasks, and evaluate it."""

    task: tyro.conf.Positional[str]
    """door, hammer or pen."""
    expert: Path
    """The task's DAPG policy, TASK-v0.pickle. docs/adroit.md says how to fetch it."""
    execute: int = 2
    """Actions carried out from each chunk, before the policy looks again."""
    config: Config = Config(widths=(128, 128, 256))

    def checked(self) -> Self:
        require(self.task in TASKS, f"unknown task {self.task!a}: choose from {', '.join(TASKS)}")
        self.simulator()  # refuses a wrong file before anything is written
        return super().checked()

    def simulator(self) -> Task:
        from bridgelab.adroit_task import Adroit, read_expert

        return Adroit(self.task, read_expert(self.task, self.expert))

    def settings(self) -> dict[str, Any]:
        """The expert's checksum fixes its content, so where it lies is no setting."""
        return {name: value for name, value in super().settings().items() if name != "expert"}


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        run.main(parse_all(AdroitRun, argv))


if __name__ == "__main__":
    main()
