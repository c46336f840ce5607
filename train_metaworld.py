"""Train BridgePolicy on a MetaWorld task: python train_metaworld.py pick-place"""

from collections.abc import Sequence

from bridgelab import run
from bridgelab.settings import parse_all, refusals


def main(argv: Sequence[str] | None = None) -> None:
    with refusals():
        run.main(parse_all(run.MetaWorldRun, argv))


if __name__ == "__main__":
    main()
