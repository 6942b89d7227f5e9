"""Neighbours and k-means on Dask arrays give the answers that they give in memory."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from clusters import killing_a_worker, oversized, worker_ids
from scipy import sparse

from divergia.cluster import KCenters, KMeans
from divergia.neighbors import KNeighborsClassifier, KNeighborsTransformer, NearestNeighbors

RNG = np.random.default_rng(0)
X = RNG.dirichlet(np.ones(5), 1200)
# Many of these rows are equal, and many pairs infinitely far apart.
COUNTS = RNG.poisson(0.8, X.shape) + np.eye(5, dtype=int)[np.arange(1200) % 5]
WEIGHTS = RNG.random(1200) * (np.arange(1200) // 100 != 7)
CLASSES = np.array(["b", "a", "c"])[X[:, :3].argmax(axis=1)]
QUERIES = RNG.dirichlet(np.ones(5), 30)


def chunked(array):
    """Cut unevenly, with an empty chunk, one of two rows, and through the columns."""
    count = len(array)
    rows = (7 * count // 12, 0, 2, count * 8 // 12 - 7 * count // 12 - 2, count - count * 8 // 12)
    return da.from_array(array, (rows, *(3,) * (array.ndim - 1)))


@pytest.fixture
def alone():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_same(found, expected):
    (found,) = dask.compute(found)
    if isinstance(expected, tuple) or expected.dtype == object:
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif sparse.issparse(expected):
        assert found.shape == expected.shape
        assert_same(*((graph.data, graph.indices, graph.indptr) for graph in (found, expected)))
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, 1e-9, 1e-20, strict=True)
    else:
        np.testing.assert_array_equal(found, expected)


def assert_same_fit(found, expected):
    for name in ("labels_", "cluster_centers_", "divergences_"):
        assert_same(getattr(found, name), getattr(expected, name))
    assert (found.n_iter_, found.inertia_) == (expected.n_iter_, pytest.approx(expected.inertia_))


@pytest.mark.usefixtures("alone")
@pytest.mark.parametrize(
    ("rows", "weights", "options"),
    [
        (X, WEIGHTS, {"side": "left", "init": "random"}),
        (X.astype("f4"), None, {"divergence": "jeffreys"}),
        (COUNTS, WEIGHTS, {}),
        (COUNTS, None, {"divergence": "squared-euclidean"}),
        (COUNTS, None, {"divergence": "hellinger", "init": np.ones((3, 5))}),
        (X[:120], None, {"divergence": "jensen-shannon", "tol": 0.05}),
        (X[:, :4, None] * X[:, None, :4] + np.eye(4) / 9, None, {"divergence": "log-det"}),
    ],
)
def test_kinds_of_k_means(rows, weights, options):
    options = {"n_init": 1, "tol": 1e-3, "random_state": 1} | options
    lazy_weights = None if weights is None else da.from_array(weights, 500)
    assert_same_fit(
        KMeans(3, **options).fit(chunked(rows), sample_weight=lazy_weights),
        KMeans(3, **options).fit(rows, sample_weight=weights),
    )


def test_batches_of_unknown_size_on_threads():
    lazy, found, expected = (
        chunked(X),
        KMeans(2, init=X[:2], tol=1e-2),
        KMeans(2, init=X[:2], tol=1e-2),
    )
    with dask.config.set(scheduler="threads"):
        for column in (0, 1):
            found.partial_fit(lazy[lazy[:, column] > 0.2])
            assert_same_fit(found, expected.partial_fit(X[X[:, column] > 0.2]))


@pytest.mark.usefixtures("alone")
@pytest.mark.parametrize("rows", [X.astype("f4"), COUNTS])
@pytest.mark.parametrize(
    ("index", "asked"),
    [(chunked, np.asarray), (np.asarray, chunked), (chunked, chunked), (chunked, lambda _: None)],
)
def test_kinds_of_search(rows, index, asked):
    rows, queries = rows[:240], asked(rows[240:300])
    lazy, plain = (NearestNeighbors(7, radius=0.3).fit(wrap(rows)) for wrap in (index, np.asarray))
    for call in ("kneighbors", "radius_neighbors", "kneighbors_graph", "radius_neighbors_graph"):
        options = {"mode": "distance"} if call.endswith("graph") else {}
        found = getattr(lazy, call)(queries, **options)
        assert dask.is_dask_collection(found if options else found[0]) == (asked is not np.asarray)
        assert_same(found, getattr(plain, call)(*dask.compute(queries), **options))


@pytest.mark.usefixtures("alone")
def test_votes_and_graphs():
    plain = KNeighborsClassifier(weights="distance").fit(X, CLASSES)
    for y in (CLASSES, da.from_array(CLASSES, 500)):
        lazy = KNeighborsClassifier(weights="distance").fit(chunked(X), y)
        assert_same(lazy.predict_proba(QUERIES), plain.predict_proba(QUERIES))
        assert_same(lazy.predict(chunked(QUERIES)), plain.predict(QUERIES))
        right = np.average(plain.predict(None) == CLASSES, weights=WEIGHTS)
        assert lazy.score(None, y, WEIGHTS) == pytest.approx(right)
    assert_same(*(KNeighborsTransformer().fit_transform(rows) for rows in (chunked(X), X)))


@pytest.mark.usefixtures("alone")
def test_refusals():
    faulty = X.copy()
    faulty[703, 1] = -1
    for call, message in (
        (lambda: KMeans().fit(chunked(faulty)), r"starts at row 702: .* X\[1, 1\] is -1"),
        (lambda: NearestNeighbors().fit(chunked(faulty)), "starts at row 702"),
        (lambda: KMeans().fit(chunked(X)[:0]), "0 sample"),
        (lambda: KMeans().fit(chunked(X)[:, 0]), "stack of them"),
        (lambda: KMeans().fit(chunked(X) + 1j), "Complex"),
        (lambda: KMeans().fit(chunked(X).map_blocks(sparse.csr_array)), "dense|sparse"),
        (lambda: KMeans().fit(chunked(X), sample_weight=da.ones(9)), "sample_weight must have"),
        (lambda: KMeans().fit(X, sample_weight=da.ones(1200)), r"sample_weight\.compute"),
        (lambda: KMeans(init=chunked(X)[:8]).fit(X), r"init\.compute"),
        (lambda: KCenters().fit(chunked(X)), "enclosing ball"),
        (lambda: KNeighborsClassifier().fit(chunked(X), CLASSES[1:]), "y must have the shape"),
        (lambda: NearestNeighbors().fit(X).kneighbors(chunked(X)[:, 1:]), "4 features"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_k_means_outlives_a_worker(client):
    lazy, options = chunked(X), {"n_init": 2, "tol": 0.05, "random_state": 0}
    with killing_a_worker(client, after_tasks=120):
        found = KMeans(3, **options).fit(lazy, sample_weight=WEIGHTS + 1)
    expected = KMeans(3, **options).fit(X, sample_weight=WEIGHTS + 1)
    assert isinstance(found.labels_, da.Array)
    assert_same_fit(found, expected)
    assert_same(found.predict(lazy), expected.labels_)
    assert_same(found.transform(lazy), expected.transform(X))
    assert found.score(lazy, sample_weight=WEIGHTS) == pytest.approx(
        expected.score(X, None, WEIGHTS)
    )
    copy = pickle.loads(pickle.dumps(found))
    assert not hasattr(copy, "labels_")
    assert_same(copy.predict(X), expected.labels_)


def test_an_index_outlives_a_worker(client):
    lazy, plain = NearestNeighbors().fit(chunked(X)), NearestNeighbors().fit(X)
    with killing_a_worker(client, after_tasks=4):
        assert_same(lazy.kneighbors(), plain.kneighbors())
    assert_same(lazy.kneighbors(QUERIES), plain.kneighbors(QUERIES))
    assert_same(plain.kneighbors(chunked(QUERIES)), plain.kneighbors(QUERIES))
    assert_same(pickle.loads(pickle.dumps(lazy)).kneighbors(QUERIES), plain.kneighbors(QUERIES))


@pytest.fixture(scope="module")
def block():
    """Two clusters of wide rows, so that what is kept for each row is small."""
    return RNG.random((4000, 500)) + 3 * (np.arange(4000) % 2)[:, None]


@pytest.mark.slow
def test_k_means_of_more_than_memory(client, block):
    workers, data = worker_ids(client), oversized(block)
    model = KMeans(2, divergence="squared-euclidean", init=block[:2], max_iter=1).fit(data)
    assert_same(model.cluster_centers_, np.array([block[::2].mean(0), block[1::2].mean(0)]))
    assert_same(model.labels_[-4000:], np.arange(4000) % 2)
    assert worker_ids(client) == workers


@pytest.mark.slow
def test_searches_of_more_than_memory(client, block):
    workers, data = worker_ids(client), oversized(block)
    values, rows = (
        NearestNeighbors(3, divergence="squared-euclidean").fit(data).kneighbors(block[[7, 11]])
    )
    assert (values.max(), rows.tolist()) == (0, [[7, 4007, 8007], [11, 4011, 8011]])
    search = NearestNeighbors(1, divergence="squared-euclidean").fit(block[:2])
    assert search.kneighbors(data, return_distance=False).sum().compute() == len(data) // 2
    assert worker_ids(client) == workers
