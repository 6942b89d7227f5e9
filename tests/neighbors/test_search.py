"""Every way of searching gives the answer of a float64 brute force."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import kl_div

import divergia as dv
from divergia.neighbors import NearestNeighbors
from divergia.neighbors.spiral import spiral

SIDES = ("right", "left")


class Manhattan(dv.Divergence):
    def evaluate(self, p, q):
        return abs(p - q).sum(-1)


def histograms(n, bins, empty=0.0, seed=0):
    rng = np.random.default_rng(seed)
    counts = rng.exponential(size=(n, bins)) * (rng.random((n, bins)) >= empty)
    counts[np.arange(n), rng.integers(bins, size=n)] += 0.1
    return counts / counts.sum(axis=1, keepdims=True)


def brute_force(divergence, side, X, queries):
    divergence = dv.divergences.as_divergence(divergence)
    pair = X[None].astype(float), queries[:, None].astype(float)
    return divergence(*(pair if side == "right" else pair[::-1]))


def check(X, queries, divergence="kl", side="right", k=7, **options):
    matrix = brute_force(divergence, side, X, queries)
    order = np.argsort(matrix, axis=1, kind="stable")
    search = NearestNeighbors(k, divergence=divergence, side=side, **options).fit(X)
    values, rows = search.kneighbors(queries)
    np.testing.assert_array_equal(rows, order[:, :k])
    rtol = 1e-7 if values.dtype == np.float32 else 1e-11
    np.testing.assert_allclose(values, np.take_along_axis(matrix, rows, 1), rtol)
    radius = np.quantile(matrix[matrix < np.inf], 0.3, method="lower") * (1 + 1e-10)
    for j, found in enumerate(search.radius_neighbors(queries, radius, return_distance=False)):
        np.testing.assert_array_equal(found, order[j, : (matrix[j] <= radius).sum()])


def test_known_answer():
    rows = [[0.5, 0.5, 0], [0.2, 0.3, 0.5], [0, 0.1, 0.9], [0.6, 0.3, 0.1]]
    values, order = NearestNeighbors(4, side="left").fit(rows).kneighbors([[0.7, 0.3, 0]])
    np.testing.assert_allclose(values, [[0.08228288, 0.10790548, 0.87693408, np.inf]], 1e-7)
    assert order.tolist() == [[0, 3, 1, 2]]


def test_against_scipy():
    X, queries = histograms(3000, 70), histograms(40, 70, seed=1)
    matrix = kl_div(X, queries[:, None]).sum(-1)
    search = NearestNeighbors(10).fit(X)
    np.testing.assert_array_equal(search.kneighbors(queries)[1], matrix.argsort()[:, :10])
    np.testing.assert_allclose(search.kneighbors(queries[:1])[0][0], np.sort(matrix[0])[:10])


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("empty", [0, 0.3])
@pytest.mark.parametrize(
    "divergence",
    ["kl", "hellinger", "renyi:0.5", "fisher-rao", "jeffreys", "js", "beta:0", "sqeuclidean"],
)
def test_catalogue(divergence, empty, side):
    check(histograms(400, 6, empty), histograms(13, 6, empty, seed=1), divergence, side)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("empty", [0, 0.3])
@pytest.mark.parametrize("divergence", ["kl", "jeffreys", "renyi:1"])
def test_tree(divergence, empty, side):
    X, queries = histograms(1501, 4, empty), histograms(30, 4, empty, seed=1)
    check(X, queries, divergence, side, algorithm="tree")


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(
    "divergence",
    [
        Manhattan(),
        dv.Bregman(np.exp, np.exp),
        dv.Mahalanobis([[9, 2, 0], [2, 1, 0], [0, 0, 1e-4]]),
        dv.Representational("kl", np.square, np.sqrt, domain="cone"),
        dv.Curved("squared-euclidean", lambda u: np.concat([np.cos(u), np.sin(u)], axis=-1)),
    ],
)
def test_own_divergences(divergence, side):
    check(histograms(300, 3), histograms(9, 3, seed=1), divergence, side)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("divergence", ["log-det", "symmetrized:log-det"])
def test_matrices(divergence, side):
    samples = np.random.default_rng(0).normal(size=(210, 3, 5))
    stack = samples @ samples.mT
    check(stack[10:], stack[:10], divergence, side)


@pytest.mark.parametrize("algorithm", ["scan", "tree"])
@given(
    seed=st.integers(0, 1000),
    closeness=st.sampled_from([0, 1e-14, 1e-9, 1e-4, 1]),
    scale=st.sampled_from([1e-280, 1e-60, 1, 1e60, 1e280]),
    outlier=st.sampled_from([1, 1e-25, 1e20]),
    side=st.sampled_from(SIDES),
)
def test_crowds_scales_and_outliers(algorithm, seed, closeness, scale, outlier, side):
    rng = np.random.default_rng(seed)
    X = histograms(3, 5, seed=seed)[rng.integers(3, size=300)]
    X *= scale * (1 + closeness * rng.random(X.shape))
    X[1] *= outlier
    check(X, X[:4], side=side, algorithm=algorithm)


@pytest.mark.parametrize(("spread", "empty"), [(1, 0), (1e-3, 0), (1, 0.02)])
def test_lone_queries_go_through_bytes(spread, empty):
    X = histograms(3, 24)[np.arange(24_001) % 3] * histograms(24_001, 24, empty, seed=1) ** spread
    X[5] *= 1e60
    search = NearestNeighbors(4).fit(X)
    for query in X[:16]:
        values = kl_div(X, query).sum(-1)
        found = search.kneighbors(query[None], return_distance=False)[0]
        np.testing.assert_array_equal(found, values.argsort(kind="stable")[:4])


def test_a_crowd_too_close_for_float32():
    X = histograms(2, 4)[np.arange(6000) % 2] * (1 + 1e-7 * histograms(6000, 4, seed=1))
    check(X, X[:3], k=2, algorithm="scan")


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("divergence", ["kl", "jeffreys", "hellinger", "renyi:0.5"])
def test_sparse_rows(divergence, side):
    X = np.zeros((300, 90))
    X[:, ::15] = histograms(300, 6, empty=0.4)
    X[200:] = X[100:200]
    matrix = brute_force(divergence, side, X, X[95:125])
    for rows, queries in ((sparse.csc_matrix(X), X), (X, sparse.csr_array(X))):
        search = NearestNeighbors(12, divergence=divergence, side=side).fit(rows)
        values, found = search.kneighbors(queries[95:125])
        np.testing.assert_allclose(values, np.sort(matrix)[:, :12], 1e-12)
        np.testing.assert_array_equal(found, np.argsort(matrix, kind="stable")[:, :12])


def test_sparse_rows_are_never_made_dense():
    X = sparse.csr_array(
        (np.arange(1.0, 2001), np.arange(2000) // 2, np.arange(2001)), (2000, 10**6)
    )
    search = NearestNeighbors(1).fit(X)
    np.testing.assert_array_equal(search.kneighbors()[1].ravel(), np.arange(2000) ^ 1)


def test_storage_does_not_matter():
    X = histograms(300, 10)
    frozen = np.asfortranarray(X)[:, ::2]
    frozen.flags.writeable = False
    for rows in (X.astype(np.float32), (50 * X).astype(int), frozen):
        check(rows, rows[:5], "hellinger")
    check(X[:1], X[:2], k=1, algorithm="tree")
    assert NearestNeighbors().fit(X.astype("f4")).kneighbors()[0].dtype == np.float32


def test_a_row_is_not_its_own_neighbour():
    search = NearestNeighbors(2).fit([[1.0]] * 4 + [[2.0]])
    assert search.kneighbors()[1].tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]
    assert search.radius_neighbors_graph(radius=0).sum(axis=1).tolist() == [3, 3, 3, 3, 0]


def test_the_choice_of_algorithm_survives_pickling():
    X = histograms(10_000, 3)
    search = NearestNeighbors().fit(X)
    copy = pickle.loads(pickle.dumps(search))
    assert copy.algorithm_ == "tree"
    np.testing.assert_array_equal(copy.kneighbors(X[:9]), search.kneighbors(X[:9]))


def test_no_array_of_queries_by_rows():
    X = histograms(20_000, 16)
    search = NearestNeighbors().fit(X)
    search.kneighbors(X[:50])
    tracemalloc.start()
    search.kneighbors(X[:4000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes


def test_the_spiral_bounds_jensen_shannon():
    q = np.append(np.exp(-np.geomspace(1e-6, 700, 200_000)), 0.0)[:, None]
    ratios = ((spiral(q) - spiral(np.ones((1, 1)))) ** 2).sum(-1) / dv.JensenShannon()([1.0], q)
    assert 0.97 < ratios.min() < ratios.max() < 0.9999
