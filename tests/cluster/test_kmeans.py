"""Clusterings are fixed points of their two steps, judged by brute force."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import check_estimator

import divergia as dv
from divergia._core.chunks import as_chunks
from divergia.cluster import KCenters, KMeans
from divergia.cluster.dataset import Dataset
from divergia.cluster.seeding import Seeder
from divergia.neighbors.comparison import Comparison
from divergia.neighbors.inputs import Stack

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.dirichlet(np.ones(5), 300)
WEIGHTS = RNG.random(300)


def divergences(model, rows):
    pair = rows[:, None], model.cluster_centers_[None]
    return dv.divergences.as_divergence(model.divergence)(
        *pair[:: 1 if model.side == "right" else -1]
    )


def check_fixed_point(model, rows, weights):
    matrix = divergences(model.fit(rows, sample_weight=weights), rows)
    np.testing.assert_array_equal(model.labels_, matrix.argmin(axis=1))
    np.testing.assert_allclose(model.transform(rows), matrix, 1e-9)
    assert model.inertia_ == pytest.approx(weights @ matrix.min(axis=1), rel=1e-9)
    assert model.score(rows, sample_weight=weights) == pytest.approx(-model.inertia_, rel=1e-9)
    options = {"divergence": model.divergence, "side": model.side, "on": model.on}
    for label, center in enumerate(model.cluster_centers_):
        own = model.labels_ == label
        np.testing.assert_allclose(center, dv.centroid(rows[own], weights[own], **options), 1e-9)


def documents(n, words):
    """Return word counts on four topics, in which most pairs of rows are infinitely far apart."""
    rng = np.random.default_rng(0)
    topics, labels = rng.gamma(0.2, size=(4, words)) / np.arange(1, words + 1), np.arange(n) % 4
    return rng.multinomial(60, (topics / topics.sum(axis=1, keepdims=True))[labels]), labels


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("divergence", ["kl", "hellinger", "jeffreys", "js", "fisher-rao"])
def test_fixed_points(divergence, side):
    model = KMeans(3, divergence=divergence, side=side, tol=0, n_init=1, random_state=0)
    check_fixed_point(model, X, WEIGHTS)


@pytest.mark.parametrize("divergence", ["log-det", "symmetrized:log-det"])
def test_matrices(divergence):
    samples = np.random.default_rng(0).normal(size=(300, 2, 6))
    model = KMeans(3, divergence=divergence, side="left", tol=0, n_init=1, random_state=0)
    check_fixed_point(model, samples @ samples.mT, WEIGHTS)


def test_centres_on_the_simplex():
    model = KMeans(3, side="left", on="simplex", tol=0, random_state=0)
    check_fixed_point(model, X, WEIGHTS)
    np.testing.assert_allclose(model.cluster_centers_.sum(axis=1), 1)


@given(
    seed=st.integers(0, 1000),
    spread=st.sampled_from([1e-6, 1e-3, 1, 30]),
    scale=st.sampled_from([1e-100, 1, 1e100]),
    empty=st.sampled_from([0, 0.5]),
)
def test_close_tiny_and_empty_bins(seed, spread, scale, empty):
    rng = np.random.default_rng(seed)
    rows = scale * X[np.arange(300) % 2] * np.exp(spread * rng.normal(size=X.shape))
    rows[rng.random(X.shape) < empty] = 0
    model = KMeans(4, tol=0, n_init=1, random_state=seed).fit(rows)
    np.testing.assert_array_equal(model.labels_, divergences(model, rows).argmin(axis=1))
    means = [rows[model.labels_ == label].mean(axis=0) for label in range(4)]
    np.testing.assert_allclose(model.cluster_centers_, means, 1e-11)


def test_the_steps_of_scikit_learn():
    options = {"n_clusters": 13, "init": X[:13], "n_init": 1, "tol": 0}
    ours = KMeans(divergence="squared-euclidean", **options).fit(X, sample_weight=WEIGHTS)
    theirs = cluster.KMeans(**options).fit(X, sample_weight=WEIGHTS)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert (ours.n_iter_, ours.inertia_) == (theirs.n_iter_, pytest.approx(theirs.inertia_))


@pytest.mark.parametrize("words", [100, 3000])
def test_sparse_histograms_cluster_by_default(words):
    counts, topics = documents(400, words)
    model = KMeans(4, random_state=0).fit(sparse.csr_array(counts))
    assert adjusted_rand_score(topics, model.labels_) > 0.95
    matrix = divergences(model, counts)
    np.testing.assert_allclose(model.transform(sparse.csr_array(counts)), matrix, 1e-9)
    assert model.inertia_ == pytest.approx(matrix.min(axis=1).sum())
    np.testing.assert_array_equal(model.labels_, KMeans(4, random_state=0).fit_predict(counts))


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_uncovered_mass_ranks_before_the_finite_part(store):
    centers = np.pad([[9.0, 0, 0], [1, 0, 0], [0, 50, 0]], ((0, 0), (0, 40)))
    rows = np.pad([[1.0, 2, 1], [2, 1, 1], [8, 1, 1]], ((0, 0), (0, 40)))
    model = KMeans(3, init=centers).fit(centers)
    for copies in (1, 100):
        assert model.predict(store(np.tile(rows, (copies, 1)))).tolist() == [2, 1, 0] * copies


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_an_exact_tie_goes_to_the_first_centre(store):
    rows = np.pad(
        np.random.default_rng(0).poisson(3, (9000, 3))[:, [0, 0, 1, 2]], ((0, 0), (0, 40))
    )
    centers = np.pad([[2.0, 7, 3, 5], [7, 2, 3, 5]], ((0, 0), (0, 40)))
    assert not KMeans(2, init=centers).fit(centers).predict(store(rows)).any()


def test_seeds_follow_the_divergence():
    # The third row is next to the first in Euclidean terms, and far from it under KL.
    rows = np.repeat([[1, 1e-200], [1.01, 1e-200], [1, 1e-3]], [50, 50, 1], axis=0)
    data = Dataset.of(Comparison(dv.KL(), "right"), Stack(as_chunks(rows), (2,), rows.dtype), None)
    seeder = Seeder(data, np.random.default_rng(0))
    assert all(seeder.spread(2)[:, 1].max() == 1e-3 for _ in range(10))


def test_empty_clusters_are_mended():
    model = KMeans(4, init=np.ones((4, 5)), tol=0)
    check_fixed_point(model, X, WEIGHTS)
    with pytest.warns(ConvergenceWarning, match="only 2 of 4"):
        assert model.fit(X[np.arange(99) % 2]).n_iter_ < 5


def test_restarts_keep_the_best():
    costs = [KMeans(9, n_init=n, random_state=0).fit(X).inertia_ for n in (1, 2, 8)]
    assert costs[0] >= costs[1] >= costs[2] < costs[0]


def test_partial_fit_averages_all_rows_seen():
    model = KMeans(1, side="left")
    for part in np.array_split(np.arange(300), 4):
        model.partial_fit(X[part], sample_weight=WEIGHTS[part])
    np.testing.assert_allclose(
        model.cluster_centers_[0], np.exp(WEIGHTS @ np.log(X) / WEIGHTS.sum())
    )
    counts, topics = documents(400, 3000)
    model = KMeans(4, random_state=0)
    for part in np.split(counts, 4):
        model.partial_fit(sparse.csr_array(part))
    assert adjusted_rand_score(topics, model.predict(counts)) > 0.9


@pytest.mark.parametrize("side", ["right", "left"])
def test_minimax(side):
    model = KCenters(4, side=side, random_state=0).fit(X)
    matrix = divergences(model, X)
    np.testing.assert_array_equal(model.labels_, matrix.argmin(axis=1))
    balls = [dv.enclosing_ball(X[model.labels_ == k], divergence="kl", side=side) for k in range(4)]
    np.testing.assert_allclose(model.radii_, [ball.radius for ball in balls], 1e-7)
    means = KMeans(4, side=side, random_state=0).fit(X)
    assert model.radius_ == -model.score(X) < means.divergences_.max()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("divergence", ["kl", "squared-euclidean"])
@pytest.mark.parametrize("kind", [KMeans, KCenters])
def test_estimator_checks(kind, divergence):
    excused = {"check_clustering": "it insists on negative data"} if divergence == "kl" else None
    model = kind(3, divergence=divergence, n_init=1)
    check_estimator(model, expected_failed_checks=excused, on_skip=None)


def test_grid_search_on_a_data_frame():
    pipeline = make_pipeline(Normalizer("l1"), KMeans(n_init=1, random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 5]}, cv=2, error_score="raise")
    assert search.fit(pd.DataFrame(X, columns=list("abcde"))).best_params_ == {
        "kmeans__n_clusters": 5
    }


def test_refusals():
    for model, weights, message in (
        (KMeans(301), None, "only n_samples=300"),
        (KMeans(2, init=X[:3]), None, r"shape \(2, 5\)"),
        (KMeans(2, init=-X[:2]), None, "init must be finite and non-negative"),
        (KMeans(2), -WEIGHTS, r"sample_weight\[0\]"),
        (KMeans(2, divergence="js"), None, "partial_fit needs"),
    ):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(X, sample_weight=weights)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        KMeans(max_iter=1, random_state=0).fit(X)


FOUR = np.array([[9.0, 1], [7, 3], [1, 8], [2, 6]])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_predictions_follow_changed_centres(dtype):
    model = KMeans(2, init=FOUR[[0, 3]]).fit(FOUR.astype(dtype))
    model.cluster_centers_ = model.cluster_centers_[::-1]
    assert model.predict(FOUR).tolist() == [1, 1, 0, 0]
    with pytest.raises(ValueError, match="cluster_centers_ has been changed"):
        model.partial_fit(FOUR)


@pytest.mark.parametrize("change", [{"side": "left"}, {"divergence": "hellinger"}])
def test_batches_share_one_divergence(change):
    with pytest.raises(ValueError, match="has changed since the first batch"):
        KMeans(2).fit(FOUR).set_params(**change).partial_fit(FOUR)


def test_a_failed_fit_leaves_no_centres():
    model = KMeans(2).fit(FOUR)
    with pytest.raises(ValueError, match="Negative"):
        model.fit(-FOUR[:, :1])
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(FOUR[:, :1])


def test_first_centres_are_matched_by_name():
    frame = pd.DataFrame(FOUR, columns=["a", "b"])
    assert KMeans(2, init=frame.iloc[[0, 3], ::-1]).fit(frame).labels_.tolist() == [0, 0, 1, 1]


def test_a_generator_seeds():
    model = KMeans(2, random_state=np.random.default_rng(0)).fit(FOUR)
    np.testing.assert_allclose(sorted(model.cluster_centers_.tolist()), [[1.5, 7], [8, 2]])


def test_a_sparse_matrix_of_zeros():
    model = KMeans(1).fit(sparse.csr_array((3, 4)))
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[0, 0, 0, 0]], 0)


def test_a_cluster_with_no_finite_centre_is_a_warning():
    with pytest.warns(UserWarning, match="infinitely far"):
        model = KMeans(1, divergence="renyi:2", side="left").fit(np.eye(2))
    assert model.inertia_ == np.inf


def test_an_unsettled_ball_is_a_warning(monkeypatch):
    monkeypatch.setattr(dv.geometry, "enclosing_ball", partial(dv.enclosing_ball, max_iter=1))
    X = np.random.default_rng(0).dirichlet(np.ones(8), 40)
    with pytest.warns(UserWarning, match="too large"):
        model = KCenters(1, n_init=1).fit(X)
    assert model.radius_ == pytest.approx(dv.KL()(X, model.cluster_centers_).max())
