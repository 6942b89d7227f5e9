"""Tables that the truth may resemble, given how far the model errs where the truth is known."""

from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.validation import as_generator, check_memory
from divergia.flows.tables import cost_of, lift_of, projections

N_DRAWS = 1000
_DEGREES_OF_FREEDOM = 6


class Doubt(NamedTuple):
    """The scales of error in each cell's log odds, and in the log of their common strength."""

    cell: float
    strength: float


def doubt(n_units: float, informed: bool) -> Doubt:
    """Return the errors to expect from so many units, with or without labels or a cost."""
    variance = 0.09 + 0.25 / n_units + (0.0 if informed else 13 / n_units**2)
    return Doubt(float(np.sqrt(variance)), 0.17 + 0.06 / n_units)


def draws(table: Floats, scales: Doubt, random_state: Any) -> Floats:
    """Return tables with the margins of `table`, and its log odds disturbed."""
    check_memory(64 * N_DRAWS * table.size, "drawing the intervals", "pool small options")
    rng = as_generator(random_state)
    shares = table / table.sum()
    a, b = shares.sum(axis=1), shares.sum(axis=0)
    filled = shares > 0
    cost = cost_of(np.where(filled, lift_of(shares), 1.0))
    strength = np.exp(scales.strength * rng.normal(size=(N_DRAWS, 1, 1)))
    noise = scales.cell * rng.standard_t(_DEGREES_OF_FREEDOM, (N_DRAWS, *table.shape))
    costs = np.where(filled, strength * cost + noise, np.inf)
    return np.asarray(projections(costs, a, b, 1e-7) * table.sum())
