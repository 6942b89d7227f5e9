"""The estimators' methods beside plain NumPy, and flat scaling beside scikit-learn's MDS.

`benchmarks.bench_embedding` races the hierarchy's fit against geoopt. Here it stands beside the
closure alone, which any other method needs before it can start.
"""

import networkx as nx
import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn.manifold import MDS

from benchmarks.survey import Case
from divergia.embedding import DistanceEmbedding, HierarchyEmbedding


def tree(n, rng):
    children = np.arange(1, n)
    return (np.column_stack([children, (children * rng.random(n - 1) ** 3 / 3).astype(int)]),)


def fit(edges):
    return HierarchyEmbedding(6, max_iter=0, random_state=0).fit(edges)


def count_closure(edges):
    graph = nx.DiGraph(edges.tolist())
    return sum(len(nx.descendants(graph, node)) for node in graph)


def fitted(n, rng):
    model = fit(*tree(n, rng))
    return model, {node: place for place, node in enumerate(model.nodes_)}


def queries(n, rng):
    return *fitted(2000, rng), *rng.integers(2000, size=(2, n))


def rows(places, nodes):
    return [places[node] for node in nodes.tolist()]


def poincare(x, y):
    gap = np.vecdot(x - y, x - y) / ((1 - np.vecdot(x, x)) * (1 - np.vecdot(y, y)))
    return 2 * np.arcsinh(np.sqrt(gap))


def plain_distance(model, places, first, second):
    return poincare(model.embedding_[rows(places, first)], model.embedding_[rows(places, second)])


def plain_is_a(model, places, first, second):
    below, points = np.array(rows(places, first)), model.embedding_
    return model.radii_[below] - poincare(points[below], points[rows(places, second)])


def plain_nearest(model, places):
    distances = poincare(model.embedding_[places[3]], model.embedding_)
    return np.sort(np.partition(distances, 10)[:11])[1:]


def plain_mean_rank(model, _):
    x, (nodes, ancestors) = model.embedding_, model.closure().T
    keys = cdist(x, x, "sqeuclidean") / (1 - np.vecdot(x, x))
    bars = keys[nodes, ancestors]
    keys[nodes, ancestors] = np.inf
    np.fill_diagonal(keys, np.inf)
    return 1 + (keys[nodes] <= bars[:, None]).sum(1).mean()


def near(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def distances(n, rng):
    x = rng.standard_normal((n, 5)) * [4, 3, 2, 1, 1]
    return (cdist(x, x),)


def their_stress(matrix):
    x = MDS(3, metric="precomputed", init="classical_mds", n_init=1).fit_transform(matrix)
    target = matrix[np.triu_indices(len(x), 1)]
    return np.linalg.norm(pdist(x) - target) / np.linalg.norm(target)


def scaling(name, **options):
    def ours(matrix):
        return DistanceEmbedding(3, random_state=0, **options).fit(matrix).stress_

    def no_worse(a, b):
        assert a <= b * 1.001, (a, b)

    def make(entries, rng):
        return distances(round(entries**0.5), rng)

    peer = "scikit-learn MDS, flat"
    return Case(name, make, ours, peer, their_stress, 100, 25_000, no_worse, ("frame",))


CASES = [
    Case(
        "HierarchyEmbedding.fit, layout",
        tree,
        lambda edges: len(fit(edges).closure()),
        "networkx, the closure alone",
        count_closure,
        12,
        8000,
        interfaces=("frame", "torch"),
    ),
    Case(
        "HierarchyEmbedding.transform",
        queries,
        lambda model, _, nodes, __: model.transform(nodes),
        "NumPy",
        lambda model, places, nodes, _: model.embedding_[rows(places, nodes)],
        3,
        100_000,
        interfaces=("frame", "torch"),
    ),
    Case(
        "HierarchyEmbedding.distance",
        queries,
        lambda model, _, *nodes: model.distance(*nodes),
        "NumPy",
        plain_distance,
        3,
        60_000,
        near,
        ("frame", "torch"),
    ),
    Case(
        "HierarchyEmbedding.is_a",
        queries,
        lambda model, _, *nodes: model.is_a(*nodes),
        "NumPy",
        plain_is_a,
        3,
        60_000,
        near,
    ),
    Case(
        "HierarchyEmbedding.nearest",
        fitted,
        lambda model, _: [distance for _, distance in model.nearest(3)],
        "NumPy",
        plain_nearest,
        12,
        20_000,
        near,
    ),
    Case(
        "HierarchyEmbedding.evaluate",
        lambda pairs, rng: fitted(round(pairs**0.5), rng),
        lambda model, _: model.evaluate().mean_rank,
        "NumPy",
        plain_mean_rank,
        144,
        6_000_000,
    ),
    scaling("DistanceEmbedding, flat", kappa=0, n_init=1),
    scaling("DistanceEmbedding, curvature learned"),
]
