"""A first guess at the cost, from how the options' shares vary together across units."""

from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats

# Local swings do not average out within a unit, so its weight grows slower than its size.
_SIZE_POWER = 0.6
# The ridge on a correlation matrix, and the number of units at which it has doubled.
_RIDGE, _FEW_UNITS = 0.08, 30
# Log odds for a link, for one between options of like size, and for one between small options.
_LINKED, _ALIKE, _SMALL = 1.0, 4.8, 0.75
# A share that varies less than this, relative to itself, varies by rounding alone.
_CONSTANT = 1e-6


class Evidence(NamedTuple):
    """What the units show at first sight.

    Attributes
    ----------
    weights : (units,) array
        Each unit's say; they sum to 1.
    n_units : float
        The number of equally weighted units that would tell as much.
    spread : float
        The part of the variance of a voter's choice that lies between units.
    affinity : (n, m) array
        The guess, as log odds: the negative of a cost.
    """

    weights: Floats
    n_units: float
    spread: float
    affinity: Floats


def weigh(a: Floats, b: Floats) -> Evidence:
    """Return the evidence in units that all have votes in both elections."""
    sizes = np.maximum(a.sum(axis=1), b.sum(axis=1))
    weights = (sizes / sizes.max()) ** _SIZE_POWER
    weights /= weights.sum()
    n_units = 1 / float(weights @ weights)
    x, y = a / a.sum(axis=1, keepdims=True), b / b.sum(axis=1, keepdims=True)
    ridge = _RIDGE * (1 + _FEW_UNITS / n_units)
    (first, x_spread), (second, y_spread) = (_standardised(side, weights) for side in (x, y))
    correlation = first.T @ second
    # Whitening removes what an option shares with its neighbours, and leaves its own voters.
    link = (1 + ridge) * _whitening(first, ridge) @ correlation @ _whitening(second, ridge)
    x_mean, y_mean = (weights @ x)[:, None], weights @ y
    common = np.array([weights @ np.minimum(option[:, None], y) for option in x.T])
    either = x_mean + y_mean - common
    overlap = np.divide(common, either, out=np.zeros_like(common), where=either > 0)
    larger = np.maximum(x_mean, y_mean)
    smallness = -np.log(larger, out=np.zeros_like(larger), where=larger > 0)
    bond = np.maximum(link, 0.0)
    affinity = _LINKED * link + bond * (_ALIKE * overlap + _SMALL * bond * smallness)
    # Large options mirror each other, so whitening removes part of their true link.
    affinity += np.sqrt(x_mean * y_mean) * correlation
    spread = (x_spread + y_spread) / 2 if x_spread and y_spread else 0.0
    return Evidence(weights, n_units, spread, affinity)


def _standardised(shares: Floats, weights: Floats) -> tuple[Floats, float]:
    """Return the shares' weighted deviations at unit length, and their spread."""
    mean = weights @ shares
    deviations = (shares - mean) * np.sqrt(weights)[:, None]
    scale = np.linalg.norm(deviations, axis=0)
    varies = scale > _CONSTANT * mean
    if not varies.any():
        return np.zeros_like(shares), 0.0
    standard = np.divide(deviations, scale, out=np.zeros_like(shares), where=varies)
    between = max(float(scale @ scale), 1e-100)
    return standard, between / max(1 - float(mean @ mean), between)


def _whitening(standard: Floats, ridge: float) -> Floats:
    values, vectors = np.linalg.eigh(standard.T @ standard)
    return np.asarray(vectors / np.sqrt(values + ridge) @ vectors.T)
