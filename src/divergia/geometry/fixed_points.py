"""Centroids that must see every point at each step: Jensen-Shannon, Renyi and Fisher-Rao."""

import math

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.errors import ConvergenceError
from divergia.divergences import Divergence, FisherRao
from divergia.divergences.simplex import Linked
from divergia.geometry.cost import link_slope
from divergia.geometry.frame import Frame, sided
from divergia.geometry.numerics import rising_root
from divergia.geometry.projection import normalised

_MOST_STEPS = 20_000
# Where minima may be local: the points that are tried as centres, and those searched from.
_CANDIDATES, _RESTARTS = 32, 3


@np.errstate(all="ignore")
def jensen_shannon_centroid(points: Floats, weights: Floats, on_simplex: bool) -> Array:
    """Solve sum_i w_i log(1 + p_i / c) = level in each bin. Off the simplex, the level is log 2."""
    peaks = points.max(0)
    center, filled = np.zeros(len(peaks)), peaks > 0
    if not filled.any():
        return normalised(center) if on_simplex else center
    peaks = peaks[filled]
    ratios = points[:, filled] / peaks
    logs = np.log(weights @ ratios)
    mass = float(peaks @ np.exp(logs))

    def shortfall(log_level: Floats) -> tuple[Array, Array]:
        """Solve the bins at one level; return -log(total) and its slope."""
        nonlocal logs
        level = math.exp(log_level)
        # The sum is convex and falling in log(c), so Newton's method needs no safeguard.
        for _ in range(100):
            entries = np.exp(logs)
            slope = weights @ (ratios / (ratios + entries))
            trial = np.maximum(logs + (weights @ np.log1p(ratios / entries) - level) / slope, -700)
            logs, moved = trial, abs(trial - logs).max()
            if moved < 1e-8:
                break
        center[filled] = np.where(logs > -700, peaks * np.exp(logs), 0.0)
        return -np.log(center.sum()), level * (center[filled] / slope).sum() / center.sum()

    if not on_simplex:
        shortfall(np.log(math.log(2)))
        return center
    # By Jensen's inequality the total is at most 1 at this level.
    highest = np.log(math.log1p(mass))
    shortfall(rising_root(shortfall, highest - 50, highest, highest))
    return normalised(center)


@np.errstate(all="ignore")
def linked_centroid(divergence: Linked, side: str, points: Floats, weights: Floats) -> Array:
    """Repeat the inner divergence's centroid, with each weight times the link's slope there."""
    frame = Frame(divergence.inner, side)
    starts = [normalised(frame.mean(points, weights))]
    if not has_local_minima(divergence, side):
        return _reweigh(divergence, frame, points, weights, starts[0])

    def cost(center: Floats) -> float:
        return float(weights @ sided(divergence, side, points, center))

    # Each point may head a valley of its own, among the bins that no point leaves empty.
    heavy = points[np.argsort(-weights, kind="stable")[:_CANDIDATES]]
    starts += sorted(normalised(heavy * (starts[0] > 0)), key=cost)[:_RESTARTS]
    return min((_reweigh(divergence, frame, points, weights, start) for start in starts), key=cost)


def has_local_minima(divergence: Divergence, side: str) -> bool:
    """Say whether this is a Renyi divergence of order above 1, with the centre on the left."""
    return isinstance(divergence, Linked) and side == "left" and divergence.inner.powers[1] < 0


def _reweigh(
    divergence: Linked, frame: Frame, points: Floats, weights: Floats, center: Floats
) -> Array:
    median = isinstance(divergence, FisherRao)
    # A Renyi link of order below 1 is convex. The full step may then overshoot; this share cannot.
    safe = frame.powers[0] if frame.powers and min(frame.powers) > 0 and not median else 1.0
    share, last = 1.0, np.inf
    for n_iter in range(_MOST_STEPS):
        values = sided(divergence, frame.side, points, center)
        if median and n_iter % 8 == 0 and _is_median(points, weights, int(values.argmin())):
            return points[values.argmin()].copy()
        shifted = values if median else values - (values.min() if safe == 1 else values.max())
        pulls = weights * link_slope(divergence, shifted)
        target = normalised(frame.mean(points[pulls > 0], pulls[pulls > 0] / pulls.sum()))
        moved = abs(target - center).sum()
        if moved < 1e-14 or last <= moved < 1e-11:
            return target
        if moved > 0.8 * last:
            share = max(safe, share / 2)
        center, last = normalised(target**share * center ** (1 - share)), moved
    raise ConvergenceError(f"the centroid was still moving by {moved:.3g} a step", center)


def _is_median(points: Floats, weights: Floats, index: int) -> bool:
    """Say whether a point's own weight withstands the unit pulls of the others, on the sphere."""
    roots = np.sqrt(points)
    chords = roots - roots[index]
    tangents = chords - np.outer(chords @ roots[index], roots[index])
    lengths = np.linalg.norm(tangents, axis=1)
    apart = lengths > 1e-15
    pull = np.linalg.norm((weights[apart] / lengths[apart]) @ tangents[apart])
    return bool(pull <= weights[~apart].sum() * (1 + 1e-12))
