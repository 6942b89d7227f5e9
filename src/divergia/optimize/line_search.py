"""A strong Wolfe line search that goes on working after the cost stops resolving."""

import math
from typing import NamedTuple

from divergia._core.arrays import Floats
from divergia.optimize.problem import Point, Problem

_SUFFICIENT_DECREASE = 1e-4
_MOST_TRIALS = 60


class Step(NamedTuple):
    """The point reached, the multiple of the direction taken, and that direction carried along."""

    point: Point
    multiple: float
    direction: Floats


def search(
    problem: Problem, point: Point, direction: Floats, multiple: float, flatness: float = 0.9
) -> Step | None:
    """Step until the slope is at most `flatness` times the first. None means no way down.

    A change of cost that rounding could explain is left to the slopes to judge, as in the
    approximate Wolfe conditions of Hager and Zhang, 2005.
    """
    space = problem.space
    first_slope = space.inner(point.x, point.grad, direction)
    if not first_slope < 0:
        return None
    noise, longest = problem.noise(point), space.longest_multiple(point.x, direction)
    low, low_cost, low_slope, high = 0.0, point.fun, first_slope, math.inf
    best, t = None, min(multiple, longest)
    for _ in range(_MOST_TRIALS):
        trial = problem.step(point, t * direction)
        ceiling = min(low_cost, point.fun + _SUFFICIENT_DECREASE * t * first_slope) + noise
        if trial is None:
            high, guess = t, low + (t - low) / 4
        elif trial.fun > ceiling:
            bulge = trial.fun - low_cost - low_slope * (t - low)
            high, guess = t, low - low_slope * (t - low) ** 2 / (2 * bulge)
        else:
            carried = problem.carry(point, trial, direction)
            step, slope = Step(trial, t, carried), space.inner(trial.x, trial.grad, carried)
            if abs(slope) <= -flatness * first_slope or (slope < 0 and t == longest):
                return step
            if trial.fun < (best.point if best else point).fun - noise:
                best = step
            guess = t + (t - low) * slope / (low_slope - slope) if slope > low_slope else math.inf
            if slope < 0:
                low, low_cost, low_slope = t, trial.fun, slope
            else:
                high = t
        if high == math.inf:
            t = min(max(guess, 1.1 * t), 10 * t, longest)
        elif high - low <= 0.01 * low:
            break
        else:
            t = min(max(guess, low + (high - low) / 10), high - (high - low) / 10)
    if high == math.inf and best is not None:
        raise ValueError(f"fun has no minimum: it falls to {best.point.fun:.3g} along a line")
    return best
