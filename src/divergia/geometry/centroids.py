"""`centroid`: the point of least total divergence."""

from functools import partial

import numpy as np

from divergia._core.arrays import Array, Floats, is_chunked
from divergia.divergences import (
    AffineInvariant,
    Curved,
    Divergence,
    FisherRao,
    JensenShannon,
    Renyi,
    Stein,
)
from divergia.geometry.cost import Cost, Pull
from divergia.geometry.fixed_points import (
    fisher_rao_centroid,
    jensen_shannon_centroid,
    renyi_centroid,
)
from divergia.geometry.inputs import as_sided, as_stack, cast_like, weighted_stack, without_doubling
from divergia.geometry.projection import minimise
from divergia.geometry.sample import Sample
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
        A Dask array is read a chunk at a time: once if the centroid comes from sums, and
        otherwise once for each step. The answer is a NumPy array.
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
    if is_chunked(X) or is_chunked(weights):
        from divergia.geometry.chunked import chunked_sample

        sample = chunked_sample(divergence, X, weights)
    else:
        sample = Sample(*weighted_stack(as_stack(divergence, X, "X"), weights))
    return cast_like(find_centroid(divergence, side, sample, region), X)


def find_centroid(divergence: Divergence, side: str, sample: Sample, region: Region) -> Array:
    """Do the work of `centroid`, unchecked."""
    divergence, _ = without_doubling(divergence)
    if (rule := averaging(divergence, side=side, on=region)) is not None:
        return rule.settle(sample.centroids(*rule.frames))
    if isinstance(divergence, FisherRao) and region == "simplex":
        return fisher_rao_centroid(sample)
    sample = sample.kept()
    if isinstance(divergence, Renyi) and region == "simplex":
        return renyi_centroid(divergence, side, sample)
    if region is None and (sample.extent.low == sample.extent.high).all():
        return sample.extent.low
    if isinstance(divergence, JensenShannon) and region in (None, "simplex"):
        return jensen_shannon_centroid(sample, region is not None)
    if isinstance(divergence, AffineInvariant | Stein) and region is None:
        from divergia.geometry.spd_means import affine_invariant_centroid, stein_centroid

        stein = isinstance(divergence, Stein)
        return stein_centroid(sample) if stein else affine_invariant_centroid(sample)
    if isinstance(divergence, Curved) and region is None:
        return _curved_centroid(divergence, side, sample)
    return accepted(*minimise(sample.cost(divergence, side), region)).point


def _curved_centroid(divergence: Curved, side: str, sample: Sample) -> Array:
    """Search the embedded curve, starting among the data."""
    images = sample.map(partial(_embed, divergence))
    if (rule := averaging(divergence.base, side=side)) is None:
        cost = images.cost(divergence.base, side)
    else:
        means = zip(rule.frames, images.centroids(*rule.frames), strict=True)
        cost = Cost(tuple(Pull(f.divergence, f.side, mean[None], np.ones(1)) for f, mean in means))
    ends = sample.fold(lambda points, _: _ends(points), lambda runs, _: _ends(np.concat(runs)))
    among = np.unique(np.concat([ends, sample.heaviest(2)]), axis=0)
    curve = Curve(divergence.embedding, start=[sample.extent.mean, *among], restarts=4)
    return accepted(*minimise(cost, curve)).parameter


def _embed(divergence: Curved, points: Floats) -> Floats:
    return np.asarray(divergence.embedding(points), dtype=float)


def _ends(points: Floats) -> Array:
    """Return the first and the last point in lexicographic order."""
    return points[np.lexsort(points.T)[[0, -1]]]
