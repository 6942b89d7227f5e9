"""Sinkhorn scaling with Anderson mixing: a head start for one large KL problem.

A round only reads a stored plan, at a quarter of the cost of a pass that rebuilds it. For a
streamed cost it is one pass, and about half as many are needed as in Newton's method.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.compilation import lean_kernel
from divergia._core.threads import serial_blas
from divergia.transport.dual.balance import Balance
from divergia.transport.matrices import Stored, Streamed, row_of
from divergia.transport.problem import Problem

_DEPTH = 12
# Mixing gives way to Newton's method once this many rounds have not cut the error to this share.
_PATIENCE, _PROGRESS = 5, 0.2
# The plan's small entries are rounded to 0, so it cannot be scaled much further than this.
_LONGEST_MOVE = 100.0


def mixing_suits(problem: Problem) -> bool:
    cost = problem.cost
    on_host = isinstance(cost, Streamed) or type(cost) is Stored
    return problem.regulariser.q == 1 and not problem.softness and cost.shape[0] == 1 and on_host


def mix(problem: Problem, point: Balance, goal: float, report: Callable[..., None]) -> None:
    """Improve `point.g`, aiming at the margin error `goal`."""
    a, b = problem.a[0], problem.b[0]
    todo, origin, root = np.ones(1, bool), point.g[0].copy(), np.sqrt(b)
    found = point.run(todo)[0, 0]
    x = best = np.zeros(len(b))
    errors = [np.inf] * _PATIENCE
    guesses: deque[Floats] = deque(maxlen=_DEPTH)
    residuals: deque[Floats] = deque(maxlen=_DEPTH)
    with serial_blas():
        while True:
            errors.append(np.abs(found - b).sum())
            report(error=errors[-1])
            best = x if errors[-1] <= min(errors) else best
            if not goal < errors[-1] or not min(errors) < _PROGRESS * min(errors[:-_PATIENCE]):
                break
            move = np.log(np.maximum(b, 1e-300) / np.maximum(found, 1e-300))
            guesses.append(x + move)
            residuals.append(move * root)
            x = np.clip(_mixture(np.array(residuals)) @ guesses, -_LONGEST_MOVE, _LONGEST_MOVE)
            if point.store is None:
                point.g[0] = origin + point.temperatures[0] * x
                found = point.run(todo)[0, 0]
            else:
                factors = np.exp(x)
                found = factors * point.store.sweep(_rescale_rows, 0.2, 1, a, factors)[0, 0]
    point.g[0] = origin + point.temperatures[0] * best


def _mixture(residuals: Floats) -> Floats:
    """Return the weights, summing to 1, under which the residuals cancel best."""
    gram = residuals @ residuals.T
    sizes = np.sqrt(gram.diagonal()) + 1e-150
    scaled = gram / sizes / sizes[:, None] + 1e-12 * np.eye(len(gram))
    weights: Floats = np.linalg.solve(scaled, sizes.min() / sizes) / sizes
    weights /= weights.sum()
    return weights


@lean_kernel
def _rescale_rows(
    start: int, stop: int, first: int, plan: Floats, sums: Floats, a: Floats, factors: Floats
) -> None:
    columns = sums[0, 0]
    for row in range(start, stop):
        masses, total = row_of(plan, first, row), 1e-300
        for j in range(len(masses)):
            total += masses[j] * factors[j]
        share = a[row] / total
        for j in range(len(masses)):
            columns[j] += share * masses[j]
