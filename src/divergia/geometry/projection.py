"""`project`: the nearest point of a set."""

import warnings
from dataclasses import dataclass

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.errors import InfeasibleError
from divergia._core.results import Result, missed
from divergia.divergences import KL, Divergence, SquaredEuclidean
from divergia.divergences.power import AlphaFamily
from divergia.divergences.simplex import Linked
from divergia.geometry.affine import complete_multipliers, search_affine
from divergia.geometry.cost import Cost, Solution, link_slope
from divergia.geometry.curves import search_curve
from divergia.geometry.frame import sided
from divergia.geometry.inputs import as_point, as_sided, cast_like
from divergia.geometry.sets import (
    AffineSet,
    Curve,
    NotUniqueWarning,
    Region,
    as_affine,
    as_region,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Projection(Result):
    """The nearest point of a set.

    Attributes
    ----------
    point, value
        The point, and its divergence.
    parameter : array or None
        On a curve, the u that gives the point.
    multipliers : array or None
        On an affine set, the derivative of `value` in b: the gradient of the divergence at
        `point` is A' multipliers, at the positive entries. Redundant rows get 0. Where the
        constraints force an entry to 0 the derivative is one-sided. If the slope there is
        infinite, as under KL, so is that derivative, and these describe the other entries only.
    gap : float
        What the remaining slope could gain near `point`, which bounds the error if the problem
        is convex. For a Bregman divergence on the left, it is the duality gap.
    residual : float
        The largest |A point - b|, or 0 on a curve.
    unique : bool
        False if the searches found another point that is as near.
    """

    point: Array
    value: float
    parameter: Floats | None
    multipliers: Floats | None
    gap: float
    residual: float
    unique: bool


def project(
    x: Array,
    *,
    onto: str | AffineSet | Curve,
    divergence: Divergence | str,
    side: str = "right",
    strict: bool = True,
) -> Projection:
    """Find the c of a set that minimises D(x : c), or D(c : x) if `side` is "left".

    Under KL the right side is maximum likelihood and the left maximum entropy. Entries that are
    zero at the optimum come back exactly zero. A problem not known to be convex is searched from
    several starts, and a tie between different points gives a NotUniqueWarning.

    Parameters
    ----------
    x : one point
    onto : "simplex", AffineSet or Curve
    strict : bool
        Raise ConvergenceError if the search does not settle. Otherwise return the point reached.

    Raises
    ------
    InfeasibleError
        If the set is empty, or all of it is infinitely far from `x`.

    Examples
    --------
    The die of largest entropy whose mean is 4.5:

    >>> moments = AffineSet([[1, 1, 1, 1, 1, 1], [1, 2, 3, 4, 5, 6]], [1, 4.5])
    >>> project(np.full(6, 1 / 6), onto=moments, divergence="kl", side="left").point.round(3)
    array([0.054, 0.079, 0.114, 0.165, 0.24 , 0.347])
    """
    divergence = as_sided(divergence, side)
    if onto is None:
        raise ValueError("onto must be 'simplex', an AffineSet or a Curve, got None")
    region = as_region(onto, "onto", divergence.domain)
    point = as_point(divergence, x, "x")
    best, unique = nearest(divergence, side, point, region)
    multipliers, residual = None, 0.0
    if not isinstance(region, Curve):
        affine = as_affine(region, divergence.domain, point.shape)
        rows = len(region.b) if isinstance(region, AffineSet) else 1
        errors = affine.A.reshape(len(affine.b), point.size) @ best.point.ravel() - affine.b
        cost = Cost.of(divergence, side, point[None], np.ones(1))
        multipliers = complete_multipliers(cost, affine, best)[:rows]
        residual = float(abs(errors).max(initial=0.0))
    result = Projection(
        converged=best.converged,
        n_iter=best.n_iter,
        point=cast_like(best.point, x),
        value=best.value,
        parameter=best.parameter if isinstance(region, Curve) else None,
        multipliers=multipliers,
        gap=best.gap,
        residual=residual,
        unique=unique,
    )
    if not best.converged:
        return missed(result, strict=strict, why=unsettled(best))
    warn_unless(unique)
    return result


def rescales_onto_simplex(divergence: Divergence) -> bool:
    """Say whether the nearest probability vector, on either side, is x / sum(x)."""
    return isinstance(divergence, AlphaFamily | KL)


def normalised(points: Floats) -> Array:
    peaks = points.max(-1, keepdims=True)
    if not peaks.all():
        raise InfeasibleError("no distribution is nearest: the data leave no bin for it to fill")
    points = points / peaks
    return points / points.sum(-1, keepdims=True)


def nearest(divergence: Divergence, side: str, x: Floats, region: Region) -> tuple[Solution, bool]:
    """Project, unchecked. Also say whether the answer seems unique."""
    if isinstance(divergence, Linked):
        if not isinstance(region, Curve):
            region = as_affine(region, divergence.domain, x.shape)
        best, unique = nearest(divergence.inner, side, x, region)
        divergence.validate(best.point, "the projection")
        value = float(sided(divergence, side, x, best.point))
        slope = float(link_slope(divergence, value))
        parameter = best.parameter * (1.0 if isinstance(region, Curve) else slope)
        return best._replace(value=value, parameter=parameter, gap=slope * best.gap), unique
    cost = Cost.of(divergence, side, x[None], np.ones(1))
    if region == "simplex" and rescales_onto_simplex(divergence):
        point = normalised(x)
        slope = cost.gradient(point)[point.argmax()]
        return Solution(point, np.array([slope]), cost.value(point), 0.0, 0, True), True
    if region == "simplex" and isinstance(divergence, SquaredEuclidean):
        point, level = _cut_to_simplex(x)
        return Solution(point, np.array([-2 * level]), cost.value(point), 0.0, 0, True), True
    return minimise(cost, region)


@np.errstate(over="ignore")
def _cut_to_simplex(x: Floats) -> tuple[Floats, float]:
    """Return max(x - level, 0) with the level that makes it sum to 1, and that level."""
    # Entries more than 1 below the largest cannot stay, and would drown the rest.
    gaps = x - x.max()
    falling = np.sort(gaps[gaps > -1])[::-1]
    level = ((falling.cumsum() - 1) / np.arange(1, len(falling) + 1)).max()
    return np.maximum(gaps - level, 0.0), level + x.max()


def minimise(cost: Cost, region: Region) -> tuple[Solution, bool]:
    """Return the best of the searches, and whether no other point ties with it."""
    if isinstance(region, Curve):
        solutions = search_curve(cost, region)
    else:
        solutions = search_affine(cost, as_affine(region, cost.domain, cost.guess.shape))
    least = min(solution.value for solution in solutions)
    if least == np.inf:
        raise InfeasibleError("every point that meets the constraints is infinitely far away")
    ties = [found for found in solutions if found.value <= least + 1e-9 * abs(least)]
    best = next((found for found in ties if found.converged), ties[0])
    reach = 1e-4 * abs(best.point).max()
    rivals = any(found.converged and abs(found.point - best.point).max() > reach for found in ties)
    return best, not rivals


def unsettled(solution: Solution) -> str:
    return (
        f"the search had not settled after {solution.n_iter} steps (gap {solution.gap:.3g}); the "
        "minimum may not be attained, or the divergence may not be smooth there"
    )


def warn_unless(unique: bool) -> None:
    if not unique:
        message = "several different points are equally near; this is one of them"
        warnings.warn(message, NotUniqueWarning, stacklevel=3)
