"""Centroids that must see every point at each step: Jensen-Shannon, Renyi and Fisher-Rao."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.errors import ConvergenceError
from divergia.divergences import Divergence, FisherRao
from divergia.divergences.simplex import Linked
from divergia.geometry.cost import link_slope
from divergia.geometry.frame import Frame, sided
from divergia.geometry.inputs import weighted_stack
from divergia.geometry.numerics import rising_root
from divergia.geometry.projection import normalised
from divergia.geometry.sample import Sample
from divergia.geometry.sums import softplus_means

_MOST_STEPS = 20_000
_LEAST_LOG = -700.0
# Where minima may be local: the points that are tried as centres, and those searched from.
_CANDIDATES, _RESTARTS = 32, 3


@np.errstate(all="ignore")
def jensen_shannon_centroid(sample: Sample, on_simplex: bool) -> Array:
    """Solve sum_i w_i log(1 + p_i / c) = level in each bin. Off the simplex, the level is log 2."""
    _, peaks, means = sample.extent
    center, filled = np.zeros(len(peaks)), peaks > 0
    if not filled.any():
        return normalised(center) if on_simplex else center
    peaks = np.where(filled, peaks, 1.0)
    # The unknowns are log(c / peaks), and the least of them stands for 0.
    logs = np.clip(np.log(means / peaks), _LEAST_LOG, 0.0)
    slope, reached = np.full(len(peaks), np.inf), 0.0

    def shortfall(log_level: Floats) -> tuple[Array, Array]:
        """Solve the bins at one level; return -log(total) and its slope."""
        nonlocal logs, slope, reached
        level = math.exp(log_level)
        step, reached = (reached - level) / slope, level
        for _ in range(100):
            logs = np.maximum(logs + step, _LEAST_LOG)
            value, slope, bend = sample.mean(softplus_means, peaks, np.exp(-logs))
            slope = np.where(filled, slope, np.inf)
            # The sum is convex and falling in log(c), so Newton's method needs no safeguard.
            # Near the root, Halley's correction cubes the error.
            step = np.maximum((value - level) / slope, _LEAST_LOG - logs)
            step = np.where(abs(step) < 1, step / (1 - step * bend / slope / 2), step)
            if abs(step).max() < 1e-5:
                break
        logs = logs + step
        center[:] = np.where(logs > _LEAST_LOG, peaks * np.exp(logs), 0.0)
        return -np.log(center.sum()), level * (center / slope).sum() / center.sum()

    if not on_simplex:
        shortfall(np.log(math.log(2)))
        return center
    # By Jensen's inequality the total is at most 1 at this level.
    highest = np.log(math.log1p(means.sum()))
    shortfall(rising_root(shortfall, highest - 50, highest, highest))
    return normalised(center)


@np.errstate(all="ignore")
def linked_centroid(divergence: Linked, side: str, sample: Sample) -> Array:
    """Repeat the inner divergence's centroid, with each weight times the link's slope there."""
    frame = Frame(divergence.inner, side)
    start = normalised(*sample.centroids(frame))
    if not has_local_minima(divergence, side):
        return _reweigh(divergence, frame, sample, start)

    def ranked(centers: Array) -> Array:
        costs = sample.mean(_costs, divergence, side, centers)
        return centers[np.argsort(costs, kind="stable")]

    # Each point may head a valley of its own, among the bins that no point leaves empty.
    starts = [start, *ranked(normalised(sample.heaviest(_CANDIDATES) * (start > 0)))[:_RESTARTS]]
    return ranked(np.array([_reweigh(divergence, frame, sample, start) for start in starts]))[0]


def _costs(
    points: Floats, weights: Floats, divergence: Divergence, side: str, centers: Floats
) -> Floats:
    return np.array([weights @ sided(divergence, side, points, center) for center in centers])


def has_local_minima(divergence: Divergence, side: str) -> bool:
    """Say whether this is a Renyi divergence of order above 1, with the centre on the left."""
    return isinstance(divergence, Linked) and side == "left" and divergence.inner.powers[1] < 0


def _reweigh(divergence: Linked, frame: Frame, sample: Sample, center: Floats) -> Array:
    median = isinstance(divergence, FisherRao)
    # A Renyi link of order below 1 is convex. The full step may then overshoot; this share cannot.
    safe = frame.powers[0] if frame.powers and min(frame.powers) > 0 and not median else 1.0
    share, last = 1.0, np.inf
    for n_iter in range(_MOST_STEPS):
        pulled = sample.fold(_pull, partial(_merge_pulls, frame), divergence, frame, center)
        if median and n_iter % 8 == 0 and _is_median(sample, pulled.nearest):
            return pulled.nearest.copy()
        target = normalised(pulled.mean)
        moved = abs(target - center).sum()
        if moved < 1e-14 or last <= moved < 1e-11:
            return target
        if moved > 0.8 * last:
            share = max(safe, share / 2)
        center, last = normalised(target**share * center ** (1 - share)), moved
    raise ConvergenceError(f"the centroid was still moving by {moved:.3g} a step", center)


class _Pulled(NamedTuple):
    """The reweighted centroid, the logarithm of its total weight, and the nearest point."""

    mean: Floats
    log_pull: float
    nearest: Floats
    least: float


def _pull(
    points: Floats, weights: Floats, divergence: Linked, frame: Frame, center: Floats
) -> _Pulled:
    values = sided(divergence, frame.side, points, center)
    if isinstance(divergence, FisherRao):
        log_slopes = np.log(link_slope(divergence, values))
    else:
        log_slopes = divergence.inner.powers[1] * values
    nearest = values.argmin()
    return _Pulled(*_tilted(frame, points, weights, log_slopes), points[nearest], values[nearest])


def _merge_pulls(frame: Frame, runs: Sequence[_Pulled], shares: Floats) -> _Pulled:
    means, log_pulls, nearest, least = map(np.array, zip(*runs, strict=True))
    return _Pulled(*_tilted(frame, means, shares, log_pulls), nearest[least.argmin()], least.min())


def _tilted(frame: Frame, points: Floats, weights: Floats, logs: Floats) -> tuple[Floats, float]:
    """Return the centroid under weights * exp(logs), and the logarithm of their total."""
    peak = logs.max()
    pulls = weights * np.exp(np.where(logs == peak, 0.0, logs - peak))
    return frame.mean(*weighted_stack(points, pulls)), peak + np.log(pulls.sum())


def _is_median(sample: Sample, point: Floats) -> bool:
    """Say whether a point's own weight withstands the unit pulls of the others, on the sphere."""
    pull, own = sample.mean(_unit_pulls, np.sqrt(point))
    return bool(np.linalg.norm(pull) <= own * (1 + 1e-12))


def _unit_pulls(points: Floats, weights: Floats, root: Floats) -> tuple[Floats, float]:
    chords = np.sqrt(points) - root
    tangents = chords - np.outer(chords @ root, root)
    lengths = np.linalg.norm(tangents, axis=1)
    apart = lengths > 1e-15
    return np.where(apart, weights / lengths, 0.0) @ tangents, weights[~apart].sum()
