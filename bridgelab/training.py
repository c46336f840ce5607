"""The core's training loop with a progress bar, saves to resume from, and CUDA graphs."""

import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from tqdm import tqdm

from bridgelab.baselines import policy_class
from bridgelab.cloud import Array
from bridgelab.demos import Demos
from bridgelab.settings import Job
from bridgepolicy import BridgePolicy, chunk, make_optimiser, require, train, write_atomically

SAVE_EVERY = 10.0  # seconds


def recorded(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Record a step as a CUDA graph and replay it: small kernels cost most in being launched."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    losses: list[Tensor] = []

    def replay() -> Tensor:
        if len(losses) < 3:  # two real steps allocate the optimiser's state; the third is recorded
            torch.cuda.synchronize()
            with torch.cuda.stream(stream) if len(losses) < 2 else torch.cuda.graph(graph):
                losses.append(step())
            torch.cuda.synchronize()
        if len(losses) == 3:
            graph.replay()
        return losses[-1]

    return replay


def fit(job: Job, demos: Demos, progress: bool = True) -> tuple[BridgePolicy, Array]:
    """Train, or go on from the last save. Returns the policy, on the CPU, and its losses."""
    torch.manual_seed(job.seed)
    data, file = chunk(*demos, job.config.horizon), job.folder / "resume.pt"
    policy = policy_class(job.method, job.perception).for_data(data, job.config)
    augment = job.augment.prepare(policy, data)
    optimiser = make_optimiser(policy.to(job.device))
    losses, done = torch.zeros(job.config.steps, device=job.device), 0
    if file.exists():
        saved = torch.load(file, map_location=job.device, weights_only=True)
        policy.load_state_dict(saved["weights"])
        optimiser.load_state_dict(saved["optimiser"])
        torch.set_rng_state(saved["random"].cpu())
        losses, done = saved["losses"], saved["done"]
    wrap = recorded if losses.is_cuda else lambda step: step
    steps = train(policy, data, augment, optimiser, done, wrap)
    due = time.monotonic() + SAVE_EVERY
    for loss in tqdm(
        steps, "training", len(losses), initial=done, ascii=True, disable=not progress
    ):
        losses[done], done = loss, done + 1
        if time.monotonic() > due or done == len(losses):
            require(losses.isfinite().all(), "training diverged: lower --lr, and use another --out")
            saved = {"weights": policy.state_dict(), "optimiser": optimiser.state_dict()}
            saved |= {"random": torch.get_rng_state(), "losses": losses, "done": done}
            write_atomically(file, partial(torch.save, saved))
            due = time.monotonic() + SAVE_EVERY
    return policy.cpu(), losses.cpu().numpy()
