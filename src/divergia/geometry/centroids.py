"""`centroid`: the point of least total divergence."""

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia.divergences import (
    AffineInvariant,
    Curved,
    Divergence,
    JensenShannon,
    LogDet,
    Stein,
    Symmetrized,
)
from divergia.divergences.simplex import Linked
from divergia.geometry.cost import Cost, Pull
from divergia.geometry.fixed_points import jensen_shannon_centroid, linked_centroid
from divergia.geometry.frame import weighted_sum
from divergia.geometry.inputs import as_sided, as_stack, cast_like, weighted_stack
from divergia.geometry.projection import minimise
from divergia.geometry.sets import Curve, Region, as_region
from divergia.geometry.statistics import accepted, averaging


def centroid(
    X: Array,
    weights: Array | None = None,
    *,
    divergence: Divergence | str,
    side: str = "right",
    on: Region = None,
) -> Array:
    """Return the c that minimises sum_i w_i D(X[i] : c), or sum_i w_i D(c : X[i]) on the left.

    Where empty bins make that sum infinite for every c, as they can under Jeffreys and
    Itakura-Saito, the answer is the limit of the centroid as those entries fall to 0.

    Parameters
    ----------
    X : array of shape (n, d), or (n, d, d) for matrices
    weights : array of shape (n,), optional
        Non-negative; their scale does not matter.
    on : "simplex", AffineSet or Curve, optional
        A set to which c is confined. For a curve's parameter, `project` the free centroid.

    Raises
    ------
    ConvergenceError, InfeasibleError
        As `project` does. It warns of ties in the same way.

    Examples
    --------
    >>> X = [[1.0, 2.0], [4.0, 8.0]]
    >>> centroid(X, divergence="kl"), centroid(X, divergence="kl", side="left").round(12)
    (array([2.5, 5. ]), array([2., 4.]))
    """
    divergence = as_sided(divergence, side)
    region = as_region(on, "on", divergence.domain)
    points, shares = weighted_stack(as_stack(divergence, X, "X"), weights)
    return cast_like(find_centroid(divergence, side, points, shares, region), X)


def find_centroid(
    divergence: Divergence, side: str, points: Floats, weights: Floats, region: Region
) -> Array:
    """Do the work of `centroid`, unchecked, for positive weights that sum to 1."""
    while isinstance(divergence, Symmetrized) and divergence.base.symmetric:
        divergence = divergence.base
    if (rule := averaging(divergence, side=side, on=region)) is not None:
        return rule.centroid(points, weights)
    if region is None and (points == points[0]).all():
        return points[0].copy()
    if isinstance(divergence, JensenShannon) and region in (None, "simplex"):
        return jensen_shannon_centroid(points, weights, region is not None)
    if isinstance(divergence, Linked) and region == "simplex":
        return linked_centroid(divergence, side, points, weights)
    if isinstance(divergence, AffineInvariant | Stein) and region is None:
        return _on_spd_manifold(divergence, points, weights)
    if isinstance(divergence, Curved) and region is None:
        return _curved_centroid(divergence, side, points, weights)
    return accepted(*minimise(Cost.of(divergence, side, points, weights), region)).point


def _on_spd_manifold(divergence: Divergence, points: Floats, weights: Floats) -> Array:
    from divergia.manifolds import SPD
    from divergia.optimize import frechet_mean, minimize

    manifold = SPD(points.shape[-1])
    if isinstance(divergence, AffineInvariant):
        return frechet_mean(points, weights, manifold=manifold, tol=1e-11).x
    # Stein's cost is unchanged by congruence, so start at the identity, where it is well scaled.
    root = np.linalg.cholesky(find_centroid(Symmetrized(LogDet()), "right", points, weights, None))
    whiten = np.linalg.inv(root)
    whitened = whiten @ points @ whiten.T
    whitened = (whitened + whitened.mT) / 2
    cost = Cost.of(divergence, "right", whitened, weights)

    def slope(center: Floats) -> Array:
        return weighted_sum(weights, np.linalg.inv(whitened + center)) - np.linalg.inv(center) / 2

    found = minimize(cost.value, np.eye(len(root)), manifold=manifold, jac=slope, tol=1e-11).x
    center = root @ found @ root.T
    return (center + center.T) / 2


def _curved_centroid(divergence: Curved, side: str, points: Floats, weights: Floats) -> Array:
    """Search the embedded curve, starting among the data."""
    base, images = divergence.base, np.asarray(divergence.embedding(points), dtype=float)
    cost = Cost.of(base, side, images, weights)
    if (rule := averaging(base, side=side)) is not None:
        means = [(frame, frame.mean(images, weights)[None]) for frame in rule.frames]
        cost = Cost(tuple(Pull(f.divergence, f.side, mean, np.ones(1)) for f, mean in means))
    spaced = np.lexsort(points.T)[np.unique(np.linspace(0, len(points) - 1, 4).astype(int))]
    curve = Curve(divergence.embedding, start=[weights @ points, *points[spaced]], restarts=4)
    return accepted(*minimise(cost, curve)).parameter
