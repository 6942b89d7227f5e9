"""KL k-means beside scikit-learn's Euclidean KMeans."""

import warnings
from functools import partial

import numpy as np
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning

from benchmarks.harness import header, measure, report
from divergia.cluster import KMeans

ALGORITHMS = ("lloyd", "elkan")
rng = np.random.default_rng(0)


def plain_lloyd(X, centers, n_iter):
    """Return the labels after `n_iter` steps of KL k-means in plain float64."""
    for _ in range(n_iter + 1):
        labels = (centers.sum(axis=1) - X @ np.log(centers).T).argmin(axis=1)
        counts = np.bincount(labels, minlength=len(centers))
        sums = np.stack([np.bincount(labels, column, len(centers)) for column in X.T.copy()], 1)
        centers = sums / counts[:, None]
    return labels


def iterations(n, bins, k, target):
    X = rng.dirichlet(np.ones(bins), n)
    options = {"n_clusters": k, "init": X[:k], "n_init": 1, "max_iter": 30, "tol": 0}
    ours, model = measure(partial(KMeans(**options).fit, X), budget=1)
    theirs, peer = min(
        (measure(partial(cluster.KMeans(algorithm=way, **options).fit, X)) for way in ALGORITHMS),
        key=lambda timed: timed[0],
    )
    assert model.n_iter_ == peer.n_iter_ == 30
    same = np.count_nonzero(model.labels_ == plain_lloyd(X, X[:k], 30))
    work, name = f"30 iterations, {n:,} x {bins}, k = {k}", f"scikit-learn, {peer.algorithm}"
    report(work, ours, name, theirs, target=target, accuracy=f"{same:,} labels as in float64")
    return X, model, peer


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    header()
    X, model, peer = iterations(200_000, 64, 100, target=2)
    for work, rows in (("predict, 200,000 rows", X), ("predict, one row", X[:1])):
        ours, theirs = (measure(partial(fitted.predict, rows))[0] for fitted in (model, peer))
        report(work, ours, "scikit-learn", theirs, target=1)
    options = {"n_clusters": 100, "n_init": 1, "max_iter": 1, "random_state": 0}
    ours, theirs = (
        measure(partial(kind(**options).fit, X))[0] for kind in (KMeans, cluster.KMeans)
    )
    report("k-means++ and one iteration, the same data", ours, "scikit-learn", theirs, target=1)
    iterations(200_000, 8, 20, target=1)
    iterations(5000, 256, 10, target=1)
