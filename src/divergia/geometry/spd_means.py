"""The centroids of SPD matrices that have no closed form: affine-invariant and Stein."""

from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace
from divergia.divergences import LogDet
from divergia.divergences.screening import EPSILON
from divergia.geometry.frame import Frame, weighted_sum
from divergia.geometry.sample import Sample
from divergia.geometry.symmetrised import riccati
from divergia.manifolds import SPD
from divergia.manifolds.base import Spread
from divergia.optimize import frechet_mean

_TOLERANCE = 1e-11
# From a centre to a cost and its Riemannian gradient.
_Pass = Callable[[Floats], tuple[float, Floats]]


def affine_invariant_centroid(sample: Sample) -> Array:
    """Find the Frechet mean. Over chunks, each of Newton's Hessian products would be a pass."""
    if (whole := sample.whole()) is not None:
        return frechet_mean(*whole, manifold=SPD(whole[0].shape[-1]), tol=_TOLERANCE).x
    return _descend(lambda center: sample.mean(_spread, center), _between_means(sample), _TOLERANCE)


def _spread(points: Floats, weights: Floats, center: Floats) -> tuple[float, Floats]:
    return SPD(len(center))._spread(np, center, points, weights)[:2]


def stein_centroid(sample: Sample) -> Array:
    # The cost is unchanged by congruence, so start at the identity, where it is well scaled.
    root: Array = np.linalg.cholesky(_between_means(sample))
    whiten = np.linalg.inv(root)
    whitened = sample.map(lambda points: _congruent(whiten, points))
    offset, condition = whitened.mean(_stein_constants)
    tolerance = max(_TOLERANCE, 10 * EPSILON * condition)
    found = _descend(lambda c: whitened.mean(_stein_cost, c, offset), np.eye(len(root)), tolerance)
    return _congruent(root, found)


def _stein_constants(points: Floats, weights: Floats) -> tuple[Array, Array]:
    """Return the mean log determinant, and roughly how much inverting magnifies rounding."""
    sums = points + np.eye(points.shape[-1])
    conditions = np.linalg.trace(sums * abs(np.linalg.inv(sums)))
    return weights @ np.linalg.slogdet(points)[1], weights @ conditions


def _stein_cost(points: Floats, weights: Floats, center: Floats, offset: float) -> Array:
    """Return four times the cost, which is nearly dist**2 / 2, plus a positive constant."""
    sums: Array = points + center
    value = 4 * weights @ np.linalg.slogdet(sums)[1] - 2 * (np.linalg.slogdet(center)[1] + offset)
    return value, 4 * _congruent(center, weighted_sum(weights, np.linalg.inv(sums))) - 2 * center


def _descend(cost: _Pass, start: Floats, tol: float) -> Array:
    """Minimise a cost that is like a spread, with the Frechet mean's care for rounding."""

    class Around(SPD):
        def _spread(self, xp: Namespace, x: Floats, points: Floats, weights: Floats) -> Spread:
            return *cost(x), None

    return frechet_mean(start[None], manifold=Around(len(start)), x0=start, tol=tol).x


def _between_means(sample: Sample) -> Array:
    """Return the geometric mean of the arithmetic and harmonic means."""
    return riccati(*sample.centroids(Frame(LogDet(), "right"), Frame(LogDet(), "left")))


def _congruent(factor: Array, matrices: Floats) -> Array:
    product = factor @ matrices @ factor.T
    return product / 2 + product.mT / 2
