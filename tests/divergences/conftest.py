import numpy as np
import pytest

import divergia.divergences as dv

SIZE = 8
CATALOGUE = [
    dv.KL(),
    dv.ItakuraSaito(),
    dv.Hellinger(),
    dv.Jeffreys(),
    dv.JensenShannon(),
    dv.FisherRao(),
    dv.SquaredEuclidean(),
    pytest.param(dv.Mahalanobis(np.eye(SIZE) + 0.5), id="Mahalanobis"),
    *map(dv.Alpha, (-3, -1 + 1e-10, 0.5, 1)),
    *map(dv.Beta, (-1, 0.5, 1 + 1e-10, 1.5, 3)),
    *map(dv.Tsallis, (0.3, 2)),
    *map(dv.Renyi, (0.3, 1, 2)),
    *map(dv.Symmetrized, ("itakura-saito", "alpha:0.5", "renyi:0.3", "jensen-shannon")),
    dv.LogDet(),
    dv.Stein(),
    dv.AffineInvariant(),
    *map(dv.Symmetrized, ("log-det", "stein")),
]


def members(kind):
    return [d for d in CATALOGUE if isinstance(getattr(d, "values", [d])[0], kind)]


@pytest.fixture(params=CATALOGUE, ids=repr)
def divergence(request):
    return request.param


@pytest.fixture(params=members(dv.DuallyFlat), ids=repr)
def flat(request):
    return request.param


@pytest.fixture
def draw():
    """Return a function that draws points of a divergence's domain."""
    rng = np.random.default_rng(0)

    def draw(divergence, n, *, empty=0.0, spread=1.0):
        if divergence.domain.name == "spd":
            roots = np.eye(3) + spread * rng.normal(size=(n, 3, 3)) / 3
            return roots @ roots.mT + np.eye(3) / 10
        points = np.exp(spread * rng.normal(size=(n, SIZE)))
        points[:, 1:] *= rng.random((n, SIZE - 1)) >= empty
        return points / points.sum(axis=1, keepdims=True)

    return draw
