"""The core's training loop with a progress bar, and saves to resume from."""

import time
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from tqdm import tqdm

from bridgelab import pictures
from bridgelab.baselines import ENCODERS, HEADS
from bridgelab.demos import Demos
from bridgelab.images import Retina
from bridgelab.training.augment import Augment
from bridgelab.training.soap import soap
from bridgelab.training.speed import quick
from bridgepolicy import (
    Aligner,
    BridgePolicy,
    Columns,
    Part,
    chunk,
    make_optimiser,
    require,
    train,
    write_atomically,
)

if TYPE_CHECKING:
    from bridgelab.job import Job
    from bridgelab.job.run import Run

__all__ = ["Augment", "fit", "quick"]
SAVE_EVERY = 10.0  # seconds


def fit(
    job: Job,
    run: Run,
    demos: Demos,
    columns: Columns | None = None,
    notes: dict[str, Any] = {},  # noqa: B006 (never changed)
    encoder: Part | None = None,
    head: Part | None = None,
) -> BridgePolicy:
    """Train, or go on from the last save. Writes policy.pt, and returns the policy on the CPU.

    With no `columns`, all are taken as they are.
    An `encoder` or `head` takes the place of the one that the job's flags name.
    """
    settings = job.settings()
    usual = ENCODERS.get(settings.get("perception", "ours"), Aligner)
    require(not head or job.method == "bridge", "this script has its own head: leave out --method")
    require(not encoder or usual is not ENCODERS["dp3"], "this script has its own encoder, not dp3")
    parts = {"encoder": encoder or usual, "head": quick(head or HEADS[job.method])}
    with run.phase("train"):
        torch.manual_seed(job.seed)
        data = chunk(*demos, job.config.horizon)
        state, action = (dict.fromkeys(range(x.shape[1]), 0) for x in (demos.state, demos.action))
        columns = columns or Columns(state, action, targets={})
        policy = BridgePolicy.for_data(data, job.config, columns=columns, **parts)
        policy.notes = notes | {"task": job.name, "settings": settings}
        if isinstance(policy.eye, Retina):  # the images may have been shrunk as they were read
            policy.eye.frame = notes.get("frame", policy.eye.frame)
        augment = job.augment.prepare(policy, data)
        optimiser = make_optimiser(policy.to(job.device))
        if job.optimiser == "soap":
            soap(optimiser)
        losses = resume(run, policy, optimiser)
        steps = train(policy, data, augment, optimiser, len(losses))
        due = time.monotonic() + SAVE_EVERY
        for loss in tqdm(steps, "training", job.config.steps, initial=len(losses), ascii=True):
            require(loss.isfinite(), "training diverged: lower --lr, and use another --out")
            losses.append(float(loss))
            if time.monotonic() > due or len(losses) == job.config.steps:
                saved: dict[str, Any] = {"weights": policy.state_dict()}
                saved |= {"optimiser": optimiser.state_dict()}
                saved |= {"random": torch.get_rng_state(), "losses": torch.tensor(losses)}
                write_atomically(run.folder / "resume.pt", partial(torch.save, saved))
                due = time.monotonic() + SAVE_EVERY
        policy.cpu().save(run.folder / "policy.pt")
        if path := run.picture("loss.png"):
            pictures.loss_curve(path, losses)
    return policy


def resume(run: Run, policy: BridgePolicy, optimiser: torch.optim.Optimizer) -> list[float]:
    """Restore the last save, if there is one, and return its losses."""
    if not (run.folder / "resume.pt").exists():
        return []
    with run.reading("resume.pt") as file:
        saved = torch.load(file, map_location="cpu", weights_only=True)
        policy.load_state_dict(saved["weights"])
        optimiser.load_state_dict(saved["optimiser"])
        torch.set_rng_state(saved["random"])
        return saved["losses"].tolist()
