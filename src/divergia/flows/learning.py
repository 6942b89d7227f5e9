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
    scale = (evidence.weights / a.sum(axis=1))[:, None]
    a, b = a * scale, b * scale
    # An option too small for its products to be floats has nothing to teach.
    rows, columns = a.sum(axis=0) > 1e-100, b.sum(axis=0) > 1e-100
    a, b, present = a[:, rows], b[:, columns], np.ix_(rows, columns)
    totals = a.sum(axis=0, keepdims=True), b.sum(axis=0, keepdims=True)
    independent = totals[0].T * totals[1]
    guess = independent * np.exp(affinity[present]) * allowed[present]
    guess, _ = _mean_table(guess, *totals, np.ones_like(totals[1]), 100)
    odds = _PULL * (_TYPICAL_SPREAD / evidence.spread) ** _SPREAD_POWER
    pull = odds / (1 + odds)
    kernel, scaling, residual, n_iter = guess, b / totals[1], np.inf, 0
    while residual > TOLERANCE and n_iter < _MOST_ROUNDS:
        # The scalings carry over, so the projections converge along with the kernel.
        mean, scaling = _mean_table(kernel, a, b, scaling, 2)
        step = (1 - pull) * mean + pull * guess - kernel
        kernel, residual, n_iter = kernel + step, float(np.abs(step).sum()), n_iter + 1
    blend = _BLEND * min(1.0, _unexplained(kernel, a, b) / _WELL_EXPLAINED)
    lift = np.ones(allowed.shape)
    lift[present] = np.maximum((1 - blend) * kernel / independent + blend, 1e-12)
    return Learned(lift * allowed, n_iter, residual)


def _mean_table(
    kernel: Floats, a: Floats, b: Floats, y: Floats, n_sweeps: int
) -> tuple[Floats, Floats]:
    """Scale `kernel` towards every unit's margins, and return the tables' sum and the scalings.

    Unit u's table is x[u, i] kernel[i, j] y[u, j], so none is ever stored.
    """
    tiny = np.finfo(np.float64).tiny
    for _ in range(n_sweeps):
        x = a / (y @ kernel.T + tiny)
        y = b / (x @ kernel + tiny)
    return kernel * (x.T @ y), y


def _unexplained(kernel: Floats, a: Floats, b: Floats) -> float:
    """Return the part of the second result's variation that the first does not predict."""
    weights = a.sum(axis=1, keepdims=True)
    predicted = a @ (kernel / kernel.sum(axis=1, keepdims=True))
    misfit, variation = (
        float(((b - fit) ** 2 / weights).sum()) for fit in (predicted, weights * b.sum(axis=0))
    )
    return misfit / variation if variation > misfit else 1.0
