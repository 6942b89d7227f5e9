"""Nearest neighbours and clustering."""

import warnings

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import xlogy
from sklearn import cluster, neighbors
from sklearn.exceptions import ConvergenceWarning

from benchmarks.survey import Case, close
from divergia.cluster import KCenters, KMeans
from divergia.neighbors import KNeighborsClassifier, KNeighborsTransformer, NearestNeighbors

BINS, K, CLUSTERS = 40, 7, 12
BOTH = ("frame", "torch")
# Both sides take a fixed number of steps.
warnings.simplefilter("ignore", ConvergenceWarning)


def histograms(n, rng, bins=BINS):
    return rng.dirichlet(np.full(bins, 2.0), n)


def rows(n, rng):
    return (histograms(n, rng),)


def rows_and_queries(n, rng, count=150, bins=BINS):
    return histograms(n, rng, bins), histograms(count, rng, bins)


def documents(n, rng):
    """Return counts of 50 words each, from a vocabulary of 6,000."""
    odds = 1 / np.arange(10, 6010)
    words = rng.choice(6000, 50 * n, p=odds / odds.sum())
    places = np.arange(50 * n, dtype=np.int32) // 50, words.astype(np.int32)
    return sparse.csr_array((np.ones(50 * n), places), (n, 6000))


def covariances(n, rng):
    samples = rng.normal(size=(n + 50, 5, 12))
    return np.split(samples @ samples.mT, [n])


def least(matrix):
    return np.sort(np.partition(matrix, K, axis=1)[:, :K])


def kl_matrix(X, centers):
    """Return [centre, row] by the usual product, which loses the digits of near pairs."""
    own = xlogy(X, X).sum(axis=1) - X.sum(axis=1)
    return own + centers.sum(axis=1)[:, None] - np.log(centers) @ X.T


def log_det_matrix(X, queries):
    traces = np.linalg.inv(queries).reshape(len(queries), -1) @ X.reshape(len(X), -1).T
    return traces - np.linalg.slogdet(X)[1] + np.linalg.slogdet(queries)[1][:, None] - X.shape[1]


def searching(divergence):
    return lambda X, queries: (
        NearestNeighbors(K, divergence=divergence).fit(X).kneighbors(queries)[0]
    )


def hellinger_search(X, queries):
    return (
        neighbors.NearestNeighbors(n_neighbors=K).fit(X**0.5).kneighbors(queries**0.5)[0] ** 2 / 2
    )


def sparse_search(X, queries):
    search = neighbors.NearestNeighbors(n_neighbors=K).fit(X.sqrt())
    return search.kneighbors(queries.sqrt())[0] ** 2 / 2


def same_graph(ours, theirs):
    assert ours.nnz == theirs.nnz
    close(abs(ours - theirs.power(2)).max(), 0)


def same_lists(ours, theirs):
    assert [*map(set, ours)] == [*map(set, theirs)]


def indexed(n, rng):
    X, query = rows_and_queries(n, rng, 1)
    lifted = np.column_stack([X, xlogy(X, X).sum(axis=1)]).astype(np.float32)
    return NearestNeighbors(K).fit(X), lifted, query


def one_query(_, lifted, query):
    scores = lifted @ np.append(-np.log(query), 1).astype(np.float32)
    nearest = np.argpartition(scores, K)[:K]
    return nearest[scores[nearest].argsort()]


def stepping(kind, **options):
    def fit(X):
        first = X[:CLUSTERS].toarray() if sparse.issparse(X) else X[:CLUSTERS]
        return kind(CLUSTERS, init=first, n_init=1, max_iter=15, tol=0, **options).fit(X)

    return fit


def same_steps(ours, theirs):
    assert ours.n_iter_ == theirs.n_iter_ or min(ours.n_iter_, theirs.n_iter_) < 15


def same_inertia(ours, theirs):
    close(ours.inertia_, theirs.inertia_)


def as_good(ours, theirs):
    assert ours < 1.1 * theirs


def blobs(n, rng):
    return (rng.normal(size=(n, BINS)) + 2 * rng.normal(size=(CLUSTERS, BINS))[np.arange(n) % 12],)


def fitted(divergence):
    def make(n, rng):
        X, centers = rows_and_queries(n, rng, CLUSTERS)
        options = {"n_clusters": CLUSTERS, "init": centers, "n_init": 1}
        models = KMeans(divergence=divergence, **options), cluster.KMeans(**options)
        return X, *(model.fit(centers) for model in models)

    return make


def in_batches(kind, **options):
    def fit(X):
        model = kind(CLUSTERS, init=X[:CLUSTERS], n_init=1, max_iter=1, **options)
        for start in range(0, len(X), len(X) // 4):
            model.partial_fit(X[start : start + len(X) // 4])
        return -model.score(X)

    return fit


def corners(n, rng):
    """Return four clusters that lie well apart, so that both sides find the same ones."""
    return (0.4 * histograms(n, rng, 6) + 0.6 * np.eye(6)[np.arange(n) % 4],)


def plain_minimax(X):
    """Return the radius after one step, with each ball by 500 steps towards its farthest row."""
    centers = X[:4].copy()
    labels = kl_matrix(X, centers).argmin(axis=0)
    for k in range(4):
        own = X[labels == k]
        entropies = xlogy(own, own).sum(axis=1)
        for step in range(2, 502):
            farthest = own[(entropies - own @ np.log(centers[k])).argmax()]
            centers[k] += (farthest - centers[k]) / step
    return kl_matrix(X, centers).min(axis=0).max()


def plain_jensen_shannon(X):
    """Return the labels after three steps, with each centroid by 30 rounds of its fixed point."""
    centers = X[:4].copy()
    for _ in range(3):
        labels = np.argmin([(xlogy(c, c) - xlogy(X + c, (X + c) / 2)).sum(1) for c in centers], 0)
        for k in range(4):
            own = X[labels == k]
            for _ in range(30):
                centers[k] = np.exp(np.log((own + centers[k]) / 2).mean(axis=0))
    return centers


EUCLIDEAN = {"divergence": "squared-euclidean"}
CASES = [
    Case(
        "NearestNeighbors, KL",
        rows_and_queries,
        searching("kl"),
        "NumPy product",
        lambda X, queries: least(kl_matrix(X, queries)),
        30,
        40_000,
        interfaces=BOTH,
    ),
    Case(
        "NearestNeighbors, Hellinger",
        rows_and_queries,
        searching("hellinger"),
        "scikit-learn on roots",
        hellinger_search,
        30,
        40_000,
    ),
    Case(
        "NearestNeighbors, Hellinger, 3 bins",
        lambda n, rng: rows_and_queries(n, rng, n // 10, 3),
        searching("hellinger"),
        "scikit-learn on roots",
        hellinger_search,
        30,
        30_000,
    ),
    Case(
        "NearestNeighbors, Jensen-Shannon",
        lambda n, rng: rows_and_queries(n, rng, 20),
        searching("jensen-shannon"),
        "SciPy cdist",
        lambda X, queries: least(cdist(queries, X, "jensenshannon")) ** 2,
        30,
        10_000,
    ),
    Case(
        "NearestNeighbors, sparse",
        lambda n, rng: (documents(n, rng), documents(100, rng)),
        searching("hellinger"),
        "scikit-learn on roots",
        sparse_search,
        30,
        6000,
    ),
    Case(
        "NearestNeighbors, log-det",
        covariances,
        searching("log-det"),
        "NumPy product",
        lambda X, queries: least(log_det_matrix(X, queries)),
        30,
        8000,
    ),
    Case(
        "kneighbors, one query",
        indexed,
        lambda search, _, query: search.kneighbors(query, return_distance=False)[0],
        "NumPy float32 product",
        one_query,
        30,
        60_000,
    ),
    Case(
        "radius_neighbors",
        rows_and_queries,
        lambda X, Y: NearestNeighbors(**EUCLIDEAN).fit(X).radius_neighbors(Y, 0.01)[1],
        "scikit-learn",
        lambda X, Y: neighbors.NearestNeighbors().fit(X).radius_neighbors(Y, 0.1)[1],
        30,
        20_000,
        same_lists,
    ),
    Case(
        "radius_neighbors_graph",
        rows_and_queries,
        lambda X, Y: (
            NearestNeighbors(**EUCLIDEAN).fit(X).radius_neighbors_graph(Y, 0.0144, "distance")
        ),
        "scikit-learn",
        lambda X, Y: (
            neighbors.NearestNeighbors().fit(X).radius_neighbors_graph(Y, 0.12, "distance")
        ),
        30,
        10_000,
        same_graph,
    ),
    Case(
        "KNeighborsTransformer",
        rows_and_queries,
        lambda X, Y: KNeighborsTransformer(60, **EUCLIDEAN).fit(X).transform(Y),
        "scikit-learn",
        lambda X, Y: neighbors.KNeighborsTransformer(n_neighbors=60).fit(X).transform(Y),
        70,
        30_000,
        same_graph,
        BOTH,
    ),
    Case(
        "KNeighborsClassifier",
        lambda n, rng: (*rows_and_queries(n, rng, 500), rng.integers(6, size=n)),
        lambda X, Y, y: KNeighborsClassifier(K, **EUCLIDEAN).fit(X, y).predict(Y),
        "scikit-learn",
        lambda X, Y, y: neighbors.KNeighborsClassifier(K).fit(X, y).predict(Y),
        30,
        20_000,
        interfaces=BOTH,
    ),
    Case(
        "KMeans, 15 steps",
        rows,
        stepping(KMeans, **EUCLIDEAN),
        "scikit-learn",
        stepping(cluster.KMeans),
        100,
        30_000,
        same_inertia,
    ),
    Case(
        "KMeans, KL, 15 steps",
        rows,
        stepping(KMeans),
        "scikit-learn, Euclidean",
        stepping(cluster.KMeans),
        100,
        30_000,
        same_steps,
        BOTH,
    ),
    Case(
        "KMeans, Hellinger, sparse, 15 steps",
        lambda n, rng: (documents(n, rng),),
        stepping(KMeans, divergence="hellinger"),
        "scikit-learn on roots",
        lambda X: stepping(cluster.KMeans)(X.sqrt()),
        100,
        2000,
        lambda ours, theirs: as_good(2 * ours.inertia_, theirs.inertia_),
    ),
    Case(
        "KMeans, Jensen-Shannon, 3 steps",
        rows,
        lambda X: KMeans(4, divergence="js", init=X[:4], max_iter=3, tol=0).fit(X).cluster_centers_,
        "NumPy",
        plain_jensen_shannon,
        100,
        4000,
    ),
    Case(
        "KMeans, k-means++ and 3 restarts",
        blobs,
        lambda X: KMeans(CLUSTERS, random_state=0, **EUCLIDEAN).fit(X).inertia_,
        "scikit-learn",
        lambda X: cluster.KMeans(CLUSTERS, n_init=3, random_state=0).fit(X).inertia_,
        100,
        10_000,
        as_good,
    ),
    Case(
        "KMeans.partial_fit",
        rows,
        in_batches(KMeans, **EUCLIDEAN),
        "scikit-learn, mini-batch",
        in_batches(cluster.MiniBatchKMeans),
        100,
        30_000,
        as_good,
    ),
    Case(
        "KMeans.predict",
        fitted("squared-euclidean"),
        lambda X, ours, _: ours.predict(X),
        "scikit-learn",
        lambda X, _, theirs: theirs.predict(X),
        3,
        100_000,
    ),
    Case(
        "KMeans.predict, KL",
        fitted("kl"),
        lambda X, ours, _: ours.predict(X),
        "NumPy product",
        lambda X, ours, _: (-X @ np.log(ours.cluster_centers_).T).argmin(axis=1),
        3,
        100_000,
        interfaces=BOTH,
    ),
    Case(
        "KMeans.transform, KL",
        fitted("kl"),
        lambda X, ours, _: ours.transform(X),
        "NumPy product",
        lambda X, ours, _: kl_matrix(X, ours.cluster_centers_).T,
        3,
        50_000,
    ),
    Case(
        "KMeans.score",
        fitted("squared-euclidean"),
        lambda X, ours, _: ours.score(X),
        "scikit-learn",
        lambda X, _, theirs: theirs.score(X),
        3,
        100_000,
    ),
    Case(
        "KCenters",
        corners,
        lambda X: KCenters(4, init=X[:4]).fit(X).radius_,
        "NumPy, approximate balls",
        plain_minimax,
        30,
        20_000,
        np.testing.assert_array_less,
    ),
]
