"""Sinkhorn scaling with Anderson mixing: a head start for one large KL problem.

A round only reads a stored plan, at a quarter of the cost of a pass that rebuilds it. For a
streamed cost it is one pass, and about half as many are needed as in Newton's method.
"""

from collections.abc import Callable

import numpy as np

from divergia.transport.anderson import Anderson
from divergia.transport.dual.balance import Balance
from divergia.transport.dual.scaling import rescale_rows
from divergia.transport.matrices import Stored, Streamed
from divergia.transport.problem import Problem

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
    todo, origin, mixer = np.ones(1, bool), point.g[0].copy(), Anderson(np.sqrt(b))
    found, floored = point.run(todo)[0, 0], np.maximum(b, 1e-300)
    x = best = move = before = np.zeros(len(b))
    errors = [np.inf] * _PATIENCE
    while True:
        errors.append(np.abs(found - b).sum())
        report(error=errors[-1])
        best = x if errors[-1] <= min(errors) else best
        if not goal < errors[-1] or not min(errors) < _PROGRESS * min(errors[:-_PATIENCE]):
            break
        sweep = np.log(floored / np.maximum(found, 1e-300))
        move = mixer.next_move(move, before, sweep) if len(errors) > _PATIENCE + 1 else sweep
        moved = np.minimum(np.maximum(x + move, -_LONGEST_MOVE), _LONGEST_MOVE)
        x, move, before = moved, moved - x, sweep
        if point.store is None:
            point.g[0] = origin + point.temperatures[0] * x
            found = point.run(todo)[0, 0]
        else:
            factors = np.exp(x)
            found = factors * point.store.sweep(rescale_rows, 0.2, 1, a, factors)[0, 0]
    point.g[0] = origin + point.temperatures[0] * best
