"""Awkward edges, nodes and distances give a right embedding or a clear error."""

import numpy as np
import pytest
from awkward import stress
from numpy.testing import assert_allclose

from divergia.embedding import DistanceEmbedding, HierarchyEmbedding

EDGES = np.array([[1, 0], [2, 0], [3, 1], [4, 1], [5, 2]])


@pytest.fixture(scope="module")
def model():
    return HierarchyEmbedding(2, random_state=np.random.RandomState(0)).fit(EDGES)


def poincare(x, y):
    rooms = (1 - np.sum(x * x, -1)) * (1 - np.sum(y * y, -1))
    return np.arccosh(1 + 2 * np.sum((x - y) ** 2, -1) / rooms)


def test_edges():
    def edge_margins(edges):
        fitted = HierarchyEmbedding(2, random_state=0).fit(edges)
        children, parents = zip(*np.asarray(edges).tolist(), strict=True)
        return fitted.is_a(children, parents)

    def check(edges, margins):
        assert margins.shape == (len(edges),)
        assert (margins > 0).all()

    stress(edge_margins, EDGES, check)


def test_nodes(model):
    def point(nodes):
        return model.embedding_[np.vectorize(model.nodes_.index, otypes=[int])(nodes)]

    def apart(nodes):
        return poincare(point(nodes), point(EDGES[:, 1]))

    good, parents = EDGES[:, 0], EDGES[:, 1]
    stress(
        model.transform,
        good,
        lambda nodes, x: assert_allclose(x, point(nodes)),
    )
    for call in (lambda a: model.distance(a, parents), lambda a: model.distance(parents, a)):
        stress(call, good, lambda nodes, found: assert_allclose(found, apart(nodes), atol=1e-7))


def test_points_to_score(model):
    ancestors = {1: [0], 2: [0], 3: [0, 1], 4: [0, 1], 5: [0, 2]}

    def check(points, mean_rank):
        at = dict(zip(model.nodes_, points, strict=True))
        ranks = [
            1
            + sum(
                poincare(at[u], at[w]) <= poincare(at[u], at[a])
                for w in at
                if w != u and w not in above
            )
            for u, above in ancestors.items()
            for a in above
        ]
        assert_allclose(mean_rank, np.mean(ranks))

    good = np.random.default_rng(0).uniform(-0.6, 0.6, (6, 2))
    stress(lambda points: model.evaluate(points=points).mean_rank, good, check)


def test_distances():
    def fitted(distances):
        fit = DistanceEmbedding(2, kappa=0, n_init=1, random_state=0).fit(distances)
        return fit.manifold_.dist(fit.embedding_[:, None], fit.embedding_)

    rectangle = [[0, 3, 5, 4], [3, 0, 4, 5], [5, 4, 0, 3], [4, 5, 3, 0]]
    stress(fitted, rectangle, lambda given, found: assert_allclose(found, given, rtol=1e-5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: HierarchyEmbedding(10**12).fit(EDGES), "GB of memory"),
        (lambda _: HierarchyEmbedding().fit(np.broadcast_to(1, (10**12, 2))), "GB of memory"),
        (lambda _: HierarchyEmbedding(random_state="a").fit(EDGES), "random_state must"),
        (lambda model: model.transform(np.broadcast_to(1, 10**12)), "GB of memory"),
        (lambda model: model.is_a([1, 2], [0, 1, 2]), r"must broadcast.*'child': \(2,\)"),
        (lambda model: model.nearest(1, 0), "n_neighbors must"),
        (lambda _: DistanceEmbedding().fit(np.broadcast_to(1, (10**6, 10**6))), "GB of memory"),
        (lambda _: DistanceEmbedding(10**12).fit(1 - np.eye(3)), "GB of memory"),
        (lambda _: DistanceEmbedding(kappa=1e300).fit(1 - np.eye(3)), "kappa must"),
        (lambda _: DistanceEmbedding(tol=-1).fit(1 - np.eye(3)), "tol must"),
    ],
)
def test_bad_parameters(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)


def test_dask_arrays_are_refused(model):
    chunked = pytest.importorskip("dask.array").ones((2, 2))
    for call in (HierarchyEmbedding().fit, DistanceEmbedding().fit, model.transform):
        with pytest.raises(ValueError, match="is a Dask array"):
            call(chunked)
