"""The potential that a vanishing mass would have in each row, given the columns' potentials."""

import numpy as np

from divergia._core.arrays import Floats
from divergia.transport.dual.balance import Balance
from divergia.transport.matrices import Matrix
from divergia.transport.problem import Problem, survey
from divergia.transport.regularisers import Regulariser


def c_transform(
    cost: Matrix, b: Floats, g: Floats, strength: Floats, q: float, softness: float
) -> tuple[Floats, Floats]:
    """Return each row's f under the reference a b', and its sum_j b_j u_ij^q.

    Neither depends on the row's own mass. A row that may send nowhere gets f = inf.
    """
    extent = survey(cost)
    # Exact transport and the reference itself are the limits of a tiny and of a huge strength.
    span = np.where(extent.span > 0, extent.span, 1.0)
    strength = np.where(
        strength > 0, np.where(strength < np.inf, strength, 1e12 * span), 1e-18 * span
    )
    unit_rows = np.ones(cost.shape[:2])
    problem = Problem(cost, extent, unit_rows, b, strength, Regulariser(q), softness)
    point = Balance(problem, np.where(b > 0, g, 0.0), q * strength, keep=False)
    point.tolerances[:] = 1e-13
    point.run(np.ones(len(b), bool))
    f = np.where(point["degree"] > 0, point["f"] + point["floor"], np.inf)
    return f, point["mass"] + (q - 1) * point["moment"]
