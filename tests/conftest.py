import json
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
TINY = ["--steps", "5", "--features", "16", "--point-width", "8", "--widths", "8", "8", "8"]


def recording(episodes=4, frames=6, points=10, seed=0):
    """A hand that is told to move to a blob. float16 holds every number exactly."""
    rng, n = np.random.default_rng(seed), episodes * frames
    goal = rng.integers(20, 120, (episodes, 1, 3)).repeat(frames, 0)
    hand = rng.integers(20, 120, (n, 3))
    cloud = goal + rng.integers(-3, 4, (n, points, 3))
    arrays = {"point_cloud": cloud, "state": hand, "action": goal[:, 0] - hand}
    ends = frames * np.arange(1, episodes + 1)
    return {name: a.astype(np.float32) for name, a in arrays.items()} | {"episode_ends": ends}


def refusal(main, *argv):
    """The message of a command that must refuse, in one line of ASCII."""
    with pytest.raises(SystemExit) as stop:
        main([str(word) for word in argv])
    message = stop.value.code
    assert message.startswith("error: ") and message.isascii() and "\n" not in message
    return message


MISPRINTS = {  # for each function, a right line of the core and what the paper prints in its place
    "variance": (
        "self.sigma2(0, t) * self.slack(t)",
        "self.sigma2(0, t) * self.sigma2(t, self.T) / self.sigma2(0, self.T)",
    ),
    "reverse_drift": ("forward(x, t) - schedule.g2(t)", "forward(x, t) + schedule.g2(t)"),
    "step": (
        "c_0 = torch.exp(-self.theta_bar(t)) * between / whole",
        "c_0 = torch.exp(-self.theta_bar(t)) * between / whole"
        " * (1 + 1 / self.gamma / self.sigma2(0, self.T))",
    ),
    "clip_loss": ("F.normalize(x_T.flatten(1))", "x_T.flatten(1)"),
}


def run_command(main, folder, *argv):
    main([*map(str, argv), "--out", str(folder)])
    return json.loads((folder / "result.json").read_text())


def core_with(*edits):
    source = (ROOT / "bridgepolicy.py").read_text()
    for old, new in edits:
        assert source.count(old) == 1
        source = source.replace(old, new)
    return source
