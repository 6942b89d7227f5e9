"""Learn the kernel K = exp(-cost) that the units share.

With T_u the KL projection of K on unit u's margins, at unit mass, and K0 a first guess, K solves

    K = (1 - pull) sum_u w_u T_u + pull K0.

That is a stationary point of sum_u w_u KL(T_u : K) + pull/(1 - pull) KL(K0 : K).
"""

from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Mask
from divergia.flows.evidence import Evidence

TOLERANCE = 1e-6
_MOST_ROUNDS = 5000
_MOST_MOMENTUM = 0.85
_TINY = np.finfo(np.float64).tiny
# The odds of the pull at a typical spread; units that differ less have less to teach.
_PULL, _TYPICAL_SPREAD, _SPREAD_POWER = 0.02, 0.04, 0.7
# Neighbours sway each other, which passes for loyalty. This much independence offsets it, and
# less where the units are explained to within `_WELL_EXPLAINED` of their variance.
_BLEND, _WELL_EXPLAINED = 0.045, 0.05


class Learned(NamedTuple):
    """The kernel over independence, and the L1 change of its last round."""

    lift: Floats
    n_iter: int
    residual: float


def learn(a: Floats, b: Floats, affinity: Floats, allowed: Mask, evidence: Evidence) -> Learned:
    """Return the shared kernel of balanced units, drawn towards exp(affinity)."""
    sizes, weights = a.sum(axis=1), evidence.weights
    # With the units along the last axis, every pass runs over long rows.
    a, b = (np.divide(side.T, sizes, order="C") * weights for side in (a, b))
    # An option too small for its products to be floats has nothing to teach.
    rows, columns = a.sum(axis=1) > 1e-100, b.sum(axis=1) > 1e-100
    a, b = a[rows], b[columns]
    present, totals = np.ix_(rows, columns), [x.sum(axis=1, keepdims=True) for x in (a, b)]
    independent = totals[0] * totals[1].T
    guess = independent * np.exp(affinity[present]) * allowed[present]
    guess = _mean_table(guess, totals[0], totals[1], np.ones_like(totals[1]), 100)
    odds = _PULL * (_TYPICAL_SPREAD / evidence.spread) ** _SPREAD_POWER
    kernel, n_iter, residual = _settle(guess, odds / (1 + odds), a, b, b / totals[1])
    blend = _BLEND * min(1.0, _unexplained(kernel, a, b) / _WELL_EXPLAINED)
    lift = np.ones(allowed.shape)
    lift[present] = np.maximum((1 - blend) * kernel / independent + blend, 1e-12)
    return Learned(lift * allowed, n_iter, residual)


def _settle(
    guess: Floats, pull: float, a: Floats, b: Floats, scaling: Floats
) -> tuple[Floats, int, float]:
    """Iterate to the fixed point, with Nesterov's momentum in log K, restarted when it opposes.

    The problem is not convex. Momentum leaves a saddle as plain rounds do; a root finder may not.
    """
    kernel, ahead, residual, n_iter, streak = guess, guess, np.inf, 0, 0
    while residual > TOLERANCE and n_iter < _MOST_ROUNDS:
        # The scalings carry over, so the projections converge along with the kernel.
        new = (1 - pull) * _mean_table(ahead, a, b, scaling, 2) + pull * guess
        step, drift = new - ahead, np.log((new + _TINY) / (kernel + _TINY))
        streak = streak + 1 if np.vdot(step, drift) > 0 else 0
        kernel, ahead = new, new * np.exp(min(streak / (streak + 3), _MOST_MOMENTUM) * drift)
        residual, n_iter = float(np.abs(step).sum()), n_iter + 1
    return kernel, n_iter, residual


def _mean_table(kernel: Floats, a: Floats, b: Floats, y: Floats, n_sweeps: int) -> Floats:
    """Scale `kernel` towards every unit's margins, updating `y`, and return the tables' sum.

    Unit u's table is x[i, u] kernel[i, j] y[j, u], so none is ever stored.
    """
    x = np.empty_like(a)
    for _ in range(n_sweeps):
        for matrix, other, margin, scaling in ((kernel, y, a, x), (kernel.T, x, b, y)):
            np.dot(matrix, other, out=scaling)
            scaling += _TINY
            np.divide(margin, scaling, out=scaling)
    return np.asarray(kernel * (x @ y.T))


def _unexplained(kernel: Floats, a: Floats, b: Floats) -> float:
    """Return the part of the second result's variation that the first does not predict."""
    weights = a.sum(axis=0)
    predicted = (kernel / kernel.sum(axis=1, keepdims=True)).T @ a
    misfit, variation = (
        float(((b - fit) ** 2 / weights).sum())
        for fit in (predicted, weights * b.sum(axis=1, keepdims=True))
    )
    return misfit / variation if variation > misfit else 1.0
