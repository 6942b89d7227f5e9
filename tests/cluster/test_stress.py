"""Awkward input to a clustering gets a fixed point, or an error that names the cause."""

import numpy as np
import pytest
from awkward import stress
from scipy import sparse

import divergia as dv
from divergia.cluster import KCenters, KMeans

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
# Enough rows for the float32 screen.
ROWS = RNG.integers(1, 60, (270, 3)) + 150.0 * np.eye(3)[np.arange(270) % 3]
WEIGHTS = RNG.integers(1, 9, 270).astype(float)


def matrix(divergence, rows, centers):
    assert np.ndim(rows) == 2
    return dv.divergences.as_divergence(divergence)(rows[:, None], centers)


def check_fixed_point(divergence, rows, weights, centers):
    values, weights = matrix(divergence, rows, centers), np.broadcast_to(weights, len(rows))
    ranked = np.sort(values)
    if not (ranked[:, 0] < ranked[:, 1]).all():
        # Values have left float64's range or rows are equal, so the labels are not known.
        assert (rows.min() * (1 - 1e-9) <= centers).all()
        assert (centers * (1 - 1e-9) <= rows.max()).all()
        return
    for label, center in enumerate(centers):
        own = values.argmin(axis=1) == label
        expected = dv.centroid(rows[own], weights[own], divergence=divergence)
        np.testing.assert_allclose(center, expected, 1e-8)


@pytest.mark.parametrize("divergence", ["kl", "squared-euclidean", "alpha:-5", "jeffreys", "js"])
def test_rows(divergence):
    model = KMeans(3, divergence=divergence, n_init=1, tol=0, random_state=0)
    stress(
        lambda X: model.fit(X).cluster_centers_,
        ROWS,
        lambda X, centers: check_fixed_point(divergence, X, 1.0, centers),
    )


@pytest.mark.parametrize("scale", [1e-310, 1e-150, 1, 1e150, 1e305])
@pytest.mark.parametrize("divergence", ["kl", "hellinger", "alpha:-5"])
def test_sparse_rows_at_any_scale(divergence, scale):
    rows = np.pad(scale * ROWS * (ROWS > 9), ((0, 0), (0, 40)))
    model = KMeans(3, divergence=divergence, n_init=1, tol=0, random_state=0)
    check_fixed_point(divergence, rows, 1.0, model.fit(sparse.csr_array(rows)).cluster_centers_)


def test_weights_and_first_centres():
    stress(
        lambda w: KMeans(3, tol=0, random_state=0).fit(ROWS, sample_weight=w).cluster_centers_,
        WEIGHTS,
        lambda w, centers: check_fixed_point("kl", ROWS, w, centers),
    )
    stress(
        lambda init: KMeans(3, init=init, tol=0).fit(ROWS).cluster_centers_,
        ROWS[:3],
        lambda _, centers: check_fixed_point("kl", ROWS, 1.0, centers),
    )


def test_batches():
    def center(rows, weights):
        model = KMeans(1).partial_fit(ROWS)
        return model.partial_fit(rows, sample_weight=weights).cluster_centers_[0]

    def check(rows, weights, answer):
        weights = np.append(np.ones(270), np.broadcast_to(weights, len(rows)))
        weights /= weights.max()
        np.testing.assert_allclose(answer, weights / weights.sum() @ np.vstack([ROWS, rows]), 1e-9)

    stress(lambda X: center(X, None), ROWS[:99], lambda X, answer: check(X, 1.0, answer))
    stress(lambda w: center(ROWS**2, w), WEIGHTS, lambda w, answer: check(ROWS**2, w, answer))


@pytest.mark.parametrize("divergence", ["kl", "squared-euclidean", "jeffreys"])
def test_new_rows(divergence):
    model = KMeans(3, divergence=divergence, random_state=0).fit(ROWS)

    def truth(rows):
        return matrix(divergence, rows, model.cluster_centers_)

    def check_labels(rows, labels):
        values = truth(rows)
        np.testing.assert_allclose(values[np.arange(len(rows)), labels], values.min(axis=1), 1e-12)

    stress(model.predict, ROWS, check_labels)
    stress(
        model.transform, ROWS, lambda X, found: np.testing.assert_allclose(found, truth(X), 1e-9)
    )
    stress(
        model.score,
        ROWS,
        lambda X, found: np.testing.assert_allclose(-found, truth(X).min(1).sum()),
    )
    costs = truth(ROWS).min(axis=1)
    stress(
        lambda w: model.score(ROWS, sample_weight=w),
        WEIGHTS,
        lambda w, found: np.testing.assert_allclose(-found, (w * costs).sum()),
    )


def test_minimax():
    def check(rows, centers):
        values = matrix("kl", rows, centers)
        for label in np.unique(labels := values.argmin(axis=1)):
            ball = dv.enclosing_ball(rows[labels == label], divergence="kl", strict=False)
            radius = values[labels == label, label].max()
            np.testing.assert_allclose(radius, ball.radius, 1e-6, ball.gap)

    model = KCenters(3, n_init=1, random_state=0)
    stress(lambda X: model.fit(X).cluster_centers_, ROWS[:12], check)


@pytest.mark.parametrize("bad", [-1, np.nan, "a", 1j])
@pytest.mark.parametrize("name", sorted(KMeans().get_params().keys() - {"verbose"}))
def test_parameters(name, bad):
    with pytest.raises(ValueError, match=name):
        KMeans(**{name: bad}).fit(ROWS)


def test_what_cannot_fit_is_refused_before_it_is_allocated():
    endless, model = np.broadcast_to(ROWS[0], (10**12, 3)), KMeans(3, random_state=0).fit(ROWS)
    for call in (KMeans().fit, KCenters().fit, model.predict, model.transform, model.score):
        with pytest.raises(ValueError, match="GB of memory"):
            call(endless)
    with pytest.raises(ValueError, match="GB of memory"):
        KMeans(10**5).fit(sparse.eye_array(10**6))
