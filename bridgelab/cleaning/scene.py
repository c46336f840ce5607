"""What the camera says about the state: whether it rides on the hand, and shares its frame."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.linalg import norm
from scipy.spatial import KDTree

from bridgelab import Array
from bridgelab.cleaning.actions import FEWEST
from bridgelab.cleaning.reading import AHEAD, Reading, cosine, sound_range
from bridgelab.demos import spans
from bridgelab.images.frames import shrunk
from bridgelab.images.retina import DEAD, Retina, dead
from bridgepolicy import Batch, Cloud, Config, Scale, measured, require, tensor

SLIP = 3.5  # mean moves


def survey_clouds(reading: Reading) -> Array:
    """Each cloud's centre and spread, without the points that the policy will leave out."""
    clouds = tensor(reading.recorded.point_cloud, "f4")[..., :3]
    eye = Cloud(Config(), clouds.shape[2], 0)
    eye.survey(Batch(clouds, torch.zeros(0, 0), torch.zeros(0)), Scale(0))
    holes, far, moments = [], [], []
    for block in clouds.split(256):
        real, usable = measured(block), eye.usable(block)
        holes.append((~real).sum(1))
        far.append((real & ~usable).any(1))
        points = block.where(usable[..., None], torch.nan)
        centre = points.nanmean(1, keepdim=True)
        moments.append(torch.cat([centre[:, 0], (points - centre).abs().nanmean(1)], 1))
    empty = np.flatnonzero(torch.cat(holes) == clouds.shape[1])
    require(
        not len(empty), f"point_cloud has only NaN, infinite or zero points in frame {spans(empty)}"
    )
    if count := int(torch.cat(holes).sum()):
        reading.say(f"{count} points", "holes: left out", "NaN, infinite or all zero")
    if len(frames := np.flatnonzero(torch.cat(far))):
        reading.say(
            "some points", "strays: left out", f"far outside the scene, in frame {spans(frames)}"
        )
    return torch.cat(moments).nan_to_num().double().numpy()


def survey_images(reading: Reading) -> Array:
    """Each frame's mean colours on a coarse grid."""
    grids, blank = [], []
    for block in map(shrunk, tensor(reading.recorded.point_cloud).split(32)):
        x = block.reshape(len(block), -1, *block.shape[-3:])
        blank.append(dead(x))
        grid = F.adaptive_avg_pool2d(x.flatten(0, 1).movedim(-1, 1).float(), 6)
        grids.append(grid.reshape(len(x), -1))
    frames = np.flatnonzero(torch.cat(blank))
    require(not len(frames), f"in frame {spans(frames)}, {DEAD}")
    return torch.cat(grids).double().numpy()


def survey(reading: Reading) -> Array:
    """A few numbers for each frame, which change when the scene does."""
    seen = reading.recorded.point_cloud
    if not seen.size:
        return np.zeros((len(seen), 0))
    return survey_images(reading) if seen.ndim > 3 else survey_clouds(reading)


def still_share(reading: Reading) -> float:
    """The share of a cloud that stays in place for a quarter of an episode, in a busy quarter."""
    clouds = reading.recorded.point_cloud
    now, later = reading.pairs(max(1, len(clouds) // len(reading.recorded.episode_ends) // 4))
    shares = []
    for pair in list(zip(now, later))[:: 1 + len(now) // 60]:
        a, b = (x[measured(x)] for x in (tensor(clouds[t, :, :3], "f4") for t in pair))
        spacing = KDTree(a).query(a, 2)[0][:, 1].clip(max=norm(a.std(0, correction=0)))
        shares.append((KDTree(b).query(a)[0] <= 1.5 * spacing).mean())
    return float(np.quantile(shares, 0.25))


def rides(reading: Reading, centres: Array, columns: Sequence[int]) -> tuple[bool, str]:
    """A wrist camera's cloud moves when these columns do: against them, or else as a whole."""
    now, later = reading.pairs(AHEAD)
    cloud, state = centres[later] - centres[now], reading.steps("state", AHEAD)[:, columns]
    fitted = state @ np.linalg.lstsq(state, cloud)[0]
    explained = (fitted**2).sum() / ((cloud**2).sum() + 1e-30)
    if len(now) < FEWEST or explained < 0.5:
        return False, f"the state explains only {explained:.0%} of the cloud's movement"
    axes = min(cloud.shape[1], state.shape[1])
    along = cosine(cloud[:, :axes], state[:, :axes])
    if abs(along) > 0.7:
        return along < 0, f"the cloud moves {'against' if along < 0 else 'with'} the state"
    still = still_share(reading)
    return still < 0.25, f"{still:.0%} of the cloud stays in place as the state moves"


def image_rides(reading: Reading) -> tuple[bool, str]:
    """A fixed camera's picture mostly stands still, and what moves in it is the robot."""
    seen, state = tensor(reading.recorded.point_cloud), tensor(reading.values["state"])
    scale = Scale(state.shape[1])
    scale.fit(*state.aminmax(dim=0))
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        eye = Retina(Config(), tuple(seen.shape[1:]), state.shape[1])
        eye.survey(Batch(seen, state, state), scale)
    ends = reading.recorded.episode_ends[:50]
    first, last = (
        eye.changes(eye.small(seen[t]))[1].any(2) for t in (np.r_[0, ends[:-1]], ends - 1)
    )
    moved = ((first != last).sum((0, 2)) / (first | last).sum((0, 2)).clamp(min=1)).numpy()
    fixed = eye.track.flatten(1).any(1).numpy() | (moved < 0.3)
    if fixed.any() and first.float().mean() < 0.3:
        return False, "the picture stands still, or a colour in it follows the state"
    return True, "the picture changes, and no colour in it follows the state"


def camera(reading: Reading, scene: Array) -> None:
    """Slipping the state teaches the way back to a target, if the camera can tell where that is."""
    seen, columns = reading.recorded.point_cloud, [*reading.targets.values()]
    if seen.ndim > 3:
        carried, evidence = image_rides(reading)
    elif seen.size:
        carried, evidence = rides(reading, scene[:, : scene.shape[1] // 2], columns)
    else:
        carried, evidence = False, "there is none"
    reading.slip = 0 if carried else SLIP
    taken = "on the hand: no slip" if carried else "fixed: the state slips in training"
    reading.say("camera", taken, evidence, "--slip")


def check_frame(reading: Reading, centres: Array, hand: Sequence[int]) -> None:
    """Refuse a hand that cannot be in the cloud's units and frame."""
    clouds = tensor(reading.recorded.point_cloud[:: 1 + len(centres) // 100], "f4")[..., :3]
    low, high = sound_range(clouds[measured(clouds)].numpy())
    path = reading.values["state"][:, hand]
    travel, size = norm(np.ptp(path, axis=0)), norm(high - low)
    both = f"the hand moves over {travel:.3g}, and the scene is about {size:.3g} wide"
    alike = travel == 0 or size == 0 or size / 100 < travel < 90 * size
    require(alike, f"{both}: --hand and the cloud must have the same units")
    fix = "--hand and the cloud must have the same frame"
    closest = norm(path - path.clip(low - size / 2, high + size / 2), axis=1).min()
    require(closest <= travel / 4, f"the hand never comes near the cloud: {fix}")
    carried, evidence = rides(reading, centres, hand)
    now, later = reading.pairs(AHEAD)
    whole = norm(centres[later] - centres[now]) > 0.5 * norm(path[later] - path[now])
    require(not (carried and whole), f"the camera rides on the hand ({evidence}), but {fix}")


def check_fingertips(reading: Reading, hand: Sequence[int], dim: int) -> None:
    """A fingertip goes where its hand goes. A second arm does not."""
    state, steps = reading.values["state"], reading.steps("state", AHEAD)
    own = slice(hand[0], hand[0] + dim)
    for first in hand[1:] if len(steps) >= FEWEST else ():
        tip = slice(first, first + dim)
        apart = norm(steps[:, tip] - steps[:, own]) > 0.7 * norm(steps[:, tip] + steps[:, own])
        distance = norm(state[:, tip] - state[:, own], axis=1)
        stretches = np.ptp(distance) > 0.2 * norm(np.ptp(state[:, own], axis=0))
        evidence = f"it moves by itself, {distance.min():.3g} to {distance.max():.3g} from the hand"
        problem = f"--hand takes state {first} for a fingertip, but {evidence}"
        require(not (apart and stretches), f"{problem}: with two arms, leave out --hand")
