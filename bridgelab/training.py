"""The core's training loop with a progress bar, and saves to resume from."""

import time
from functools import partial
from typing import Any

import torch
from tqdm import tqdm

from bridgelab import pictures
from bridgelab.baselines import policy_class
from bridgelab.demos import Demos
from bridgelab.job import Job, flat
from bridgelab.run import Run
from bridgelab.soap import soap
from bridgelab.speed import hasten
from bridgepolicy import BridgePolicy, Part, chunk, make_optimiser, require, train, write_atomically

SAVE_EVERY = 10.0  # seconds


def fit(
    job: Job,
    run: Run,
    demos: Demos,
    encoder: Part | None = None,
    layout: tuple[int, list[int]] | None = None,
    **notes: Any,
) -> BridgePolicy:
    """Train, or go on from the last save. Writes policy.pt, and returns the policy on the CPU."""
    torch.manual_seed(job.seed)
    data = chunk(*demos, job.config.horizon)
    kind = policy_class(job.method, flat(job).get("perception", "ours"))
    policy = kind.for_data(data, job.config, encoder)
    policy.notes = notes | {"settings": job.settings()}
    policy.layout = layout
    augment = job.augment.prepare(policy, data)
    optimiser = make_optimiser(policy.to(job.device))
    if job.optimiser == "soap":
        soap(optimiser)
    losses: list[float] = []
    file = run.folder / "resume.pt"
    if file.exists():
        saved = torch.load(file, map_location="cpu", weights_only=True)
        policy.load_state_dict(saved["weights"])
        policy.trained = True
        optimiser.load_state_dict(saved["optimiser"])
        torch.set_rng_state(saved["random"])
        losses = saved["losses"].tolist()
    hasten(policy)
    steps = train(policy, data, augment, optimiser, len(losses))
    due = time.monotonic() + SAVE_EVERY
    for loss in tqdm(steps, "training", job.config.steps, initial=len(losses), ascii=True):
        require(loss.isfinite(), "training diverged: lower --lr, and use another --out")
        losses.append(float(loss))
        if time.monotonic() > due or len(losses) == job.config.steps:
            saved = {"weights": policy.state_dict(), "optimiser": optimiser.state_dict()}
            saved |= {"random": torch.get_rng_state(), "losses": torch.tensor(losses)}
            write_atomically(file, partial(torch.save, saved))
            due = time.monotonic() + SAVE_EVERY
    policy.cpu().save(run.folder / "policy.pt")
    if path := run.picture("loss.png"):
        pictures.loss_curve(path, losses)
    return policy
