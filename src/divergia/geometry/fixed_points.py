"""Centroids that must see every point at each step: Jensen-Shannon, Renyi and Fisher-Rao."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from divergia._core.arrays import Array, Floats, Mask
from divergia.deformed import box_cox, box_cox_inverse
from divergia.divergences import Divergence, Renyi, SquaredEuclidean
from divergia.geometry.frame import Frame, is_moderate, sided
from divergia.geometry.inputs import weighted_stack
from divergia.geometry.iteration import fixed_point
from divergia.geometry.numerics import rising_root
from divergia.geometry.projection import normalised
from divergia.geometry.sample import Sample
from divergia.geometry.softplus import softplus_means

_LEAST_LOG = -700.0
_NEAR_ZERO = 0.01
# Steps shrink with the order, and past this one they would look like convergence.
_STEEPEST = 1e6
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
def renyi_centroid(renyi: Renyi, side: str, sample: Sample) -> Array:
    """Repeat the Tsallis centroid, with each weight over its point's sum Z."""
    if renyi.alpha > _STEEPEST:
        raise ValueError(f"alpha must be at most {_STEEPEST:g} for a centroid, got {renyi.alpha:g}")
    frame = Frame(renyi.inner, side)
    own, other = renyi.inner.powers[:: 1 if side == "right" else -1]
    # A power mean of a small positive order could underflow in bins that the answer fills.
    start = normalised(sample.mean(_mean) if own > 0 else sample.centroids(frame)[0])
    live = start > 0
    powers = sample.map(partial(_powers, live, own)).kept()

    def target(center: Floats) -> Array:
        if abs(own) < _NEAR_ZERO:
            # The root would magnify the rounding of plain sums of powers.
            chart, _ = sample.fold(_pull_in_chart, _merge_pulls, renyi, side, center, own)
            return np.where(live, box_cox_inverse(np, chart, own), -np.inf)
        means = powers.mean(_over_sums, _powers(live, other, center))
        if is_moderate(means[live]):
            logs = np.log(means)
        else:
            logs = sample.fold(_over_sums_in_logs, _log_mean, live, own, other * np.log(center))
        return np.where(live, logs / own, -np.inf)

    # Below order 1 the link is convex. The full step may then overshoot; this share cannot.
    settle = partial(fixed_point, target, safe=own if renyi.alpha < 1 else 1.0)
    if not has_local_minima(renyi, side):
        return settle(start)

    def ranked(centers: Array) -> Array:
        return centers[np.argsort(sample.mean(_costs, renyi, side, centers), kind="stable")]

    # Each point may head a valley of its own, among the bins that no point leaves empty.
    starts = [start, *ranked(normalised(sample.heaviest(_CANDIDATES) * live))[:_RESTARTS]]
    return ranked(np.array([settle(start) for start in starts]))[0]


def has_local_minima(divergence: Divergence, side: str) -> bool:
    """Say whether this is a Renyi divergence of order above 1, with the centre on the left."""
    return isinstance(divergence, Renyi) and side == "left" and divergence.alpha > 1


def _powers(live: Array, order: float, points: Floats) -> Array:
    powers = points**order
    powers[..., ~live] = 0.0
    return powers


def _over_sums(powers: Floats, weights: Floats, center_powers: Floats) -> Array:
    sums = powers @ center_powers
    return (weights / sums) @ powers if is_moderate(sums) else np.full(powers.shape[1], np.nan)


def _over_sums_in_logs(
    points: Floats, weights: Floats, live: Mask, order: float, center_logs: Floats
) -> Array:
    """Do as `_over_sums` does, for powers that leave the range of floats."""
    from scipy.special import logsumexp

    logs = np.where(live, order * np.log(points), -np.inf)
    terms = np.where(logs > -np.inf, logs + center_logs, -np.inf)
    return _log_mean(logs - logsumexp(terms, axis=1, keepdims=True), weights)


def _log_mean(logs: Array, weights: Floats) -> Array:
    from scipy.special import logsumexp

    return logsumexp(logs + np.log(weights)[:, None], axis=0)


def _pull_in_chart(
    points: Floats, weights: Floats, renyi: Renyi, side: str, center: Floats, order: float
) -> Array:
    logs = (1 - renyi.alpha) * sided(renyi, side, points, center) if order else 0 * weights
    return _tilted(box_cox(np, np.log(points), order), weights, logs)


def _merge_pulls(runs: Sequence[Array], shares: Floats) -> Array:
    means, logs = map(np.array, zip(*runs, strict=True))
    return _tilted(means, shares, logs)


def _tilted(points: Floats, weights: Floats, logs: Floats) -> Array:
    """Return the mean under weights * exp(logs), and the logarithm of their total."""
    peak = logs.max()
    pulls = weights * np.exp(np.where(logs == peak, 0.0, logs - peak))
    return _mean(*weighted_stack(points, pulls)), peak + np.log(pulls.sum())


def _costs(points: Floats, weights: Floats, renyi: Renyi, side: str, centers: Floats) -> Floats:
    return np.array([weights @ sided(renyi, side, points, center) for center in centers])


@np.errstate(all="ignore")
def fisher_rao_centroid(sample: Sample) -> Array:
    """Find the median of the points' square roots on the sphere, by Weiszfeld's steps."""
    roots, steps = sample.map(np.sqrt).kept(), itertools.count()

    def target(center: Floats) -> Array:
        mean, nearest, least = roots.fold(_towards, _merge_towards, np.sqrt(center))
        # The steps only creep up to a median that is one of the points, and would leave it again.
        if (next(steps) % 8 == 7 or least < 1e-28) and _withstands(roots, nearest):
            mean = nearest
        return 2 * np.log(mean)

    return fixed_point(target, normalised(roots.mean(_mean) ** 2), safe=1.0)


def _mean(points: Floats, weights: Floats) -> Array:
    return weights @ points


def _towards(roots: Floats, weights: Floats, root: Floats) -> tuple[Array, Array, float]:
    """Return the mean over the sines of the angles, the nearest point, and its squared chord."""
    squares = SquaredEuclidean().evaluate(roots, root)
    pulls = np.where(squares > 0, weights / np.sqrt(squares * (1 - squares / 4)), 0.0)
    return pulls @ roots, roots[squares.argmin()], squares.min()


def _merge_towards(runs: Sequence[Array], shares: Floats) -> tuple[Array, Array, float]:
    means, nearest, least = map(np.array, zip(*runs, strict=True))
    return shares @ means, nearest[least.argmin()], least.min()


def _withstands(roots: Sample, root: Floats) -> bool:
    """Say whether a point's own weight withstands the unit pulls of the others."""
    pull, own = roots.mean(_unit_pulls, root)
    return bool(np.linalg.norm(pull - (pull @ root) * root) <= own * (1 + 1e-12))


def _unit_pulls(roots: Floats, weights: Floats, root: Floats) -> tuple[Floats, float]:
    chords = roots - root
    squares = np.einsum("ij,ij->i", chords, chords)
    sines = np.sqrt(squares - (chords @ root) ** 2)
    apart = sines > 1e-15
    return np.where(apart, weights / sines, 0.0) @ chords, weights[~apart].sum()
