"""The three Adroit tasks of the paper, with the public DAPG policies as experts."""

import hashlib
import io
import pickletools
from pathlib import Path

import gymnasium
import gymnasium_robotics
import numpy as np

from bridgelab import Array
from bridgelab.sim.camera import Camera
from bridgepolicy import require

gymnasium.register_envs(gymnasium_robotics)
SHA256 = {
    "door": "288dd2131b905e40852d9eb032595bb9b3aa90b0502e9341e6b0e128b803478f",
    "hammer": "14c6b603af09acf87247f8b45d58f9671790d8e4ca0c48c8db5e1f7c98126ef4",
    "pen": "061dba4907a76b83139ae5a8d0809faa9774dd028d12ce869036b620bd728740",
}
TORCH_MAGIC = b"\x80\x02\x8a\x0a"


def tensors_in(pickled: bytes) -> list[Array]:
    """The float32 tensors in an old PyTorch pickle, flat and in order. It is scanned, never run."""
    tensors = []
    for _, value, _ in pickletools.genops(pickled):
        if isinstance(value, bytes) and value.startswith(TORCH_MAGIC):
            storage = io.BytesIO(value)
            for _ in range(5):  # five small pickles and an 8-byte count come before the numbers
                list(pickletools.genops(storage))
            tensors.append(np.frombuffer(storage.read()[8:], "<f4"))
    return tensors


def read_expert(task: str, file: Path) -> list[Array]:
    """Three layers' weights and biases, then the input's and the output's shift and scale."""
    require(file.stat().st_size < 2**20, f"{file} is too large to be {task}-v0.pickle")
    content = file.read_bytes()
    genuine = hashlib.sha256(content).hexdigest() == SHA256[task]
    require(
        genuine, f"{file} is not DAPG's {task}-v0.pickle (its SHA-256 differs): see docs/adroit.md"
    )
    return tensors_in(content)[:10]


class Adroit:
    """One task. Its state is the angles of the hand's own joints."""

    limit = 200
    tail = 25  # holding still for longer would crowd out the frames that teach
    judged_at_end = True
    upside_down = False
    box = np.array([[-0.8, -0.8, 0.005], [0.8, 0.8, 1.0]])

    def __init__(self, name: str, weights: list[Array]) -> None:
        self.env, self.weights = gymnasium.make(f"AdroitHand{name.title()}-v1").unwrapped, weights
        model, self.data = self.env.model, self.env.data  # type: ignore[attr-defined]
        self.joints = model.nu  # one motor a joint, and the hand's joints come first
        self.env.reset(seed=0)
        pose, view = np.eye(4), self.data.camera("fixed")
        pose[:3, :3], pose[:3, 3] = view.xmat.reshape(3, 3) * [1, -1, -1], view.xpos
        self.camera = Camera(model, self.data, pose, model.camera("fixed").fovy[0], "forearm")

    def reset(self, start: int) -> None:
        self.privileged, _ = self.env.reset(seed=start)

    def step(self, action: Array) -> bool:
        self.privileged, *_, info = self.env.step(action)
        return bool(info["success"])

    def state(self) -> Array:
        return self.data.qpos[: self.joints].astype(np.float32)

    def hand(self) -> Array:
        return self.data.site("S_grasp").xpos.copy()

    def expert(self) -> Array:
        w0, b0, w1, b1, w2, b2, in_shift, in_scale, out_shift, out_scale = self.weights
        x = (self.privileged - in_shift) / (in_scale + 1e-8)
        for weight, bias in (w0, b0), (w1, b1):
            x = np.tanh(weight.reshape(len(bias), -1) @ x + bias)
        action = (w2.reshape(len(b2), -1) @ x + b2) * out_scale + out_shift
        return np.clip(action, -1, 1).astype(np.float32)
