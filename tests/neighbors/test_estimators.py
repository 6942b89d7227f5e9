"""The estimators keep scikit-learn's contract, and refuse bad input by name."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import neighbors as euclidean
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import check_estimator

from divergia.neighbors import KNeighborsClassifier, KNeighborsTransformer, NearestNeighbors

X, y = load_iris(return_X_y=True)
X = X + np.random.default_rng(0).random(X.shape) / 100


@pytest.mark.parametrize("divergence", ["kl", "squared-euclidean"])
@pytest.mark.parametrize("kind", [NearestNeighbors, KNeighborsClassifier, KNeighborsTransformer])
def test_estimator_checks(kind, divergence):
    check_estimator(kind(divergence=divergence), on_skip=None)


def test_votes_match_scikit_learn():
    for ours, theirs in (("uniform", "uniform"), ("distance", lambda d: d**-2)):
        model = KNeighborsClassifier(7, divergence="squared-euclidean", weights=ours)
        peer = euclidean.KNeighborsClassifier(7, weights=theirs)
        found, expected = (m.fit(X[::2], y[::2]).predict_proba(X[1::2]) for m in (model, peer))
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_infinite_neighbours_have_no_vote_and_no_edge():
    rows, queries = [[1, 1, 0], [1, 1, 0], [2, 0, 0]], [[2, 0, 0], [0, 0, 1]]
    for weights in ("uniform", "distance"):
        model = KNeighborsClassifier(3, weights=weights).fit(rows, ["a", "a", "b"])
        np.testing.assert_allclose(model.predict_proba(queries), [[0, 1], [2 / 3, 1 / 3]])
    graph = KNeighborsTransformer(2).fit(rows).transform(queries)
    assert (graph.indptr.tolist(), graph.indices.tolist()) == ([0, 1, 1], [2])


def test_the_graph_feeds_precomputed_estimators():
    piped = make_pipeline(
        KNeighborsTransformer(5), euclidean.KNeighborsClassifier(5, metric="precomputed")
    )
    found, expected = (
        model.fit(X[::2], y[::2]).predict_proba(X[1::2])
        for model in (piped, KNeighborsClassifier())
    )
    np.testing.assert_array_equal(found, expected)
    graph = (
        NearestNeighbors(divergence="sqeuclidean")
        .fit(X)
        .radius_neighbors_graph(X, 0.25, "distance")
    )
    np.testing.assert_array_equal(
        DBSCAN(0.25, metric="precomputed").fit_predict(graph), DBSCAN(0.5).fit_predict(X)
    )


def test_grid_search_on_a_data_frame():
    frame = pd.DataFrame(X, columns=list("abcd"))
    pipeline = make_pipeline(
        Normalizer("l1").set_output(transform="pandas"), KNeighborsClassifier()
    )
    grid = {"kneighborsclassifier__divergence": ["kl", "fisher-rao"]}
    assert GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(frame, y).best_score_ > 0.9
    with pytest.raises(ValueError, match="same order"):
        NearestNeighbors().fit(frame).kneighbors(frame[list("dcba")])


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({}, [[1, 2], [3, -4]], r"X\[1, 1\] is -4"),
        ({}, sparse.csr_array(([1, np.nan], ([0, 2], [5, 7])), (3, 99)), r"X\[2, 7\] is nan"),
        ({"divergence": "fisher-rao"}, [[1, 0], [1, 1]], r"X\[1\] sums to 2"),
        ({"divergence": "log-det"}, [[[1, -1], [-1, 1]]], "rank 1 of 2"),
        ({"divergence": "log-det"}, [[1, 0], [0, 1]], "square matrices"),
        ({"divergence": "log-det", "algorithm": "tree"}, [np.eye(2)], "a tree needs"),
        ({"side": "up"}, X, "side must be"),
        ({"n_neighbors": 0}, X, "at least 1"),
        ({"n_neighbors": 150}, X, "only 149 rows"),
    ],
)
def test_refusals(options, rows, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(**options).fit(rows).kneighbors()


def test_a_failed_fit_leaves_no_index():
    model = KNeighborsClassifier(1).fit([[9, 1], [1, 9]], [0, 1])
    with pytest.raises(ValueError, match="inconsistent"):
        model.fit([[1, 9], [9, 1], [5, 5]], [0, 1])
    assert model.predict([[8, 1]]).tolist() == [0]
    with pytest.raises(ValueError, match="Negative"):
        model.fit([[-1], [1]], [0, 1])
    with pytest.raises(ValueError, match="not fitted"):
        model.predict([[1]])
