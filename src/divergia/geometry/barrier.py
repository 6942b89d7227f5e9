"""Minimise any cost on an affine set, by a primal-dual barrier method."""

import numpy as np

from divergia._core.arrays import Array, Floats, Mask
from divergia.geometry.cost import Cost, Solution
from divergia.geometry.numerics import balanced_spectrum, descent_inverse

_MOST_STEPS = 300


@np.errstate(all="ignore")
def descend(cost: Cost, start: Floats, A: Floats, b: Floats, free: Mask, bounded: bool) -> Solution:
    """Move the `free` entries of a feasible start. If `bounded`, they are positive and stay so.

    A holds independent rows over the free entries.
    """

    def whole(entries: Floats) -> Array:
        point: Floats = np.zeros(start.size)
        point[free] = entries
        point = point.reshape(start.shape)
        return (point + point.T) / 2 if start.ndim == 2 else point

    def merit(entries: Floats) -> float:
        wall = softness * weights @ np.log(entries / c) if bounded else 0.0
        return float(cost.value(whole(entries)) - wall)

    diagonal = cost.is_separable(start)
    goal, enough, hardest = (1e-13, 1e-8, 1e-22) if cost.exact else (1e-9, 1e-5, 1e-9)
    c, multipliers = start.ravel()[free], np.zeros(len(b))
    first, pushes, weights = c, np.zeros(len(c)), np.zeros(len(c))
    softness, error, previous = (0.1 if bounded else hardest), np.inf, np.inf
    for n_iter in range(_MOST_STEPS + 1):
        point = whole(c)
        sizes, gradient = cost.sizes(point).ravel()[free], cost.gradient(point).ravel()[free]
        hessian = cost.curvature(point, diagonal)
        hessian = hessian[free] if diagonal else hessian[np.ix_(free, free)]
        stiffness = abs(hessian if diagonal else hessian.diagonal())
        if bounded and n_iter == 0 and np.isfinite(gradient).all():
            # Where its own cost is flat, a small entry feels the multipliers alone.
            multipliers = np.linalg.lstsq((A * c).T, gradient * c)[0]
        scales = abs(gradient) + stiffness * sizes + abs(multipliers) @ abs(A)
        if bounded and n_iter == 0:
            # Each entry's wall has that entry's own scale, so tiny entries keep their digits.
            weights = scales * c
            pushes = softness * scales
        reduced = gradient - multipliers @ A
        # An entry that has all but vanished is settled if its slope presses it outwards.
        settled = bounded & (c < 1e-8 * first) & (pushes > stiffness * c) & (reduced > 0)
        error = np.max(np.where(settled, 0.0, abs(reduced) / (scales + 1e-300)), initial=0.0)
        stalled = previous / 2 < error < enough
        if (softness <= hardest and (error < goal or stalled)) or n_iter == _MOST_STEPS:
            break
        if not (np.isfinite(hessian).all() and np.isfinite(reduced).all()):
            break
        previous = error
        wall = softness * weights / c if bounded else 0.0
        # A trace of curvature keeps entries whose cost is linear from swamping the system.
        extra = (pushes / c if bounded else 0.0) + 1e-9 * abs(gradient) / sizes
        solve = _diagonal_step if diagonal else _dense_step
        step, change = solve(hessian, extra, wall - reduced, A, b - A @ c)
        length = _longest(c, step) if bounded else 1.0
        here, slope = merit(c), (gradient - wall) @ step
        noise = 1e-11 * abs(here) + 1e-14 * (abs(multipliers) @ abs(b) + abs(gradient) @ sizes)
        for _ in range(60):
            if merit(c + length * step) <= here + 1e-4 * length * min(slope, 0.0) + noise:
                break
            length /= 2
        else:
            break
        if bounded:
            push_step = wall - pushes - pushes * step / c
            pushes = pushes + _longest(pushes, push_step) * push_step
        c, multipliers = c + length * step, multipliers + change
        if length > 0.9:
            softness = max(hardest, softness / 50)
    value = cost.value(whole(c))
    if settled.any():
        emptied = cost.value(whole(np.where(settled, 0.0, c)))
        if emptied <= value + enough * abs(value):
            c, value = np.where(settled, 0.0, c), emptied
    gap = abs(reduced) @ (c if bounded else sizes) + abs(multipliers @ (b - A @ c))
    return Solution(whole(c), multipliers, value, float(gap), n_iter, bool(error < enough))


def _longest(positive: Floats, step: Floats) -> float:
    """Return the share of `step`, at most 1, that keeps entries clear of zero."""
    shrinkage = np.max(-step / positive, where=positive > 0, initial=0.0)
    return min(1.0, 0.995 / shrinkage) if shrinkage else 1.0


def _diagonal_step(
    hessian: Floats, extra: Floats, force: Floats, A: Floats, residual: Floats
) -> tuple[Array, Array]:
    """Solve (hessian + extra) step - A' change = force, A step = residual."""
    for curvature in (hessian + extra, abs(hessian) + extra):
        softened = A / curvature
        spectrum, axes = balanced_spectrum(softened @ A.T)
        # Equal counts say that the true curvature is positive along the set.
        if (spectrum < -1e-15).sum() == (curvature < 0).sum():
            break
    spectrum = np.where(abs(spectrum) < 1e-15, np.inf, spectrum)
    step, change = force / curvature, np.zeros(len(A))
    for _ in range(2):
        more = axes @ ((residual - A @ step) @ axes / spectrum)
        step, change = step + more @ softened, change + more
    return step, change


def _dense_step(
    hessian: Floats, extra: Floats, force: Floats, A: Floats, residual: Floats
) -> tuple[Array, Array]:
    """Do as `_diagonal_step` does, in the null space of A."""
    hessian = hessian + np.diag(extra)
    units = 1 / np.sqrt(abs(hessian.diagonal()) + 1e-300)
    left, singular, right = np.linalg.svd(A * units)
    along = right[len(A) :] * units
    inverse = left / singular @ right[: len(A)] * units
    step = residual @ inverse
    inner = descent_inverse(along @ hessian @ along.T, 1e-9)
    step = step + inner @ (along @ (force - hessian @ step)) @ along
    return step, inverse @ (hessian @ step - force)
