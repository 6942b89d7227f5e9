import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize, nnls

from divergia._core.errors import ConvergenceError
from divergia.divergences import KL, Alpha, Curved, as_divergence
from divergia.geometry import centroid, channel_capacity, enclosing_ball, jensen_shannon, lp_center
from divergia.geometry.active_set import nonnegative_fit

POINTS = [[0.625, 0.25, 0.125], [0.125, 0.25, 0.625], [0.0625, 0.875, 0.0625], [0.25, 0.5, 0.25]]


def check_certificate(X, divergence, side="right", on=None, slack=2e-9):
    """Recompute both bounds from public calls alone."""
    divergence = as_divergence(divergence)
    ball = enclosing_ball(X, divergence=divergence, side=side, on=on)

    def values(center):
        return divergence(X, center) if side == "right" else divergence(center, X)

    used = ball.weights > 0
    best = centroid(X, ball.weights, divergence=divergence, side=side, on=on)
    assert ball.radius == pytest.approx(values(ball.center).max(), rel=1e-11)
    assert ball.weights[used] @ values(best)[used] >= ball.radius * (1 - slack)
    assert 0 <= ball.gap <= slack * ball.radius
    return ball


@pytest.mark.parametrize(
    ("alpha", "on", "middle", "radius", "weight"),
    [
        (-1, "simplex", 0.5014501977703391, 0.31420592271306183, 0.2988398417837287),
        (0.5, None, 0.4154837003589962, 0.29502948300313484, 0.3159073939713452),
        (0.5, "simplex", 0.5335415706771709, 0.32324757383612657, 0.3159073939713452),
    ],
)
def test_reference_values(alpha, on, middle, radius, weight):
    ball = enclosing_ball(POINTS, divergence=Alpha(alpha), on=on)
    assert_allclose([ball.center[1], ball.radius], [middle, radius], 1e-7)
    assert_allclose(ball.weights, [weight, weight, 1 - 2 * weight, 0], 1e-7)


def test_capacities_in_closed_form():
    z = channel_capacity([[1, 0], [0.5, 0.5]])
    assert_allclose([z.radius, *z.center, *z.weights], [np.log(1.25), 0.8, 0.2, 0.6, 0.4], 1e-7)
    erasure = channel_capacity([[0.7, 0.3, 0], [0, 0.3, 0.7]])
    assert erasure.radius == pytest.approx(0.7 * np.log(2))
    with pytest.raises(ValueError, match=r"channel\[1\] sums to 1.1"):
        channel_capacity([[1, 0], [0.5, 0.6]])


def test_jensen_shannon_reference():
    assert jensen_shannon([[1, 0, 0], [0, 0.5, 0.5]]) == pytest.approx(np.log(2), rel=1e-12)
    close = [[0.5000000009313226, 0.4999999990686774], [0.5, 0.5]]
    assert jensen_shannon(close, [3, 3]) == pytest.approx(4.336808689942018e-19, rel=1e-9, abs=0)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.floats(-5, 5),
    st.integers(2, 300),
    st.integers(2, 30),
    st.sampled_from(["right", "left"]),
    st.sampled_from([None, "simplex"]),
)
def test_alpha_balls_are_certified(alpha, count, size, side, on):
    X = np.random.default_rng(count).gamma(2.0, 1 / size, (count, size))
    check_certificate(X, Alpha(alpha), side, on)


@pytest.mark.parametrize(
    "divergence",
    [
        *("beta:3", "beta:0.5", "itakura-saito", "squared-euclidean", "jeffreys", "jensen-shannon"),
        *("own-exp", "own-burg", "own-softplus", "own-log", "own-root"),
    ],
    indirect=True,
)
@pytest.mark.parametrize("side", ["right", "left"])
def test_other_divergences_are_certified(divergence, side, rng):
    check_certificate(rng.dirichlet(np.full(4, 2.0), 30), divergence, side)


@pytest.mark.parametrize("name", ["log-det", "symmetrized:log-det", "affine-invariant", "stein"])
def test_matrices(name, rng):
    roots = rng.normal(size=(8, 2, 5))
    check_certificate(roots @ roots.mT, name, "left")


def test_confined_and_curved(rng):
    check_certificate(rng.random((20, 3)), "beta:2", on="simplex")
    circle = Curved("sqeuclidean", lambda u: np.concatenate([np.cos(u), np.sin(u)], axis=-1))
    assert enclosing_ball([[0.1], [0.3], [1.5]], divergence=circle).center == pytest.approx(0.8)


@pytest.mark.parametrize("name", ["renyi:0.4", "renyi:3", "fisher-rao"])
def test_increasing_functions_share_the_ball(name):
    divergence = as_divergence(name)
    ball = enclosing_ball(POINTS, divergence=name)
    inner = enclosing_ball(POINTS, divergence=divergence.inner, on="simplex")
    assert_allclose(ball.center, inner.center, 1e-7)
    assert ball.radius == pytest.approx(divergence(POINTS, ball.center).max(), rel=1e-12)


@pytest.mark.parametrize("name", ["kl", "hellinger", "alpha:-3", "beta:1.5"])
@pytest.mark.parametrize("shape", [(200, 12), (10, 300), (60, 60)])
def test_sparse_histograms(name, shape, rng):
    X = rng.dirichlet(np.full(shape[1], 0.05), shape[0]).round(3)
    check_certificate(X, name)


def test_degenerate_sets(rng):
    assert enclosing_ball([[1, 2]], divergence="kl").radius == 0
    assert enclosing_ball([[1, 2]] * 3, divergence="alpha:3").radius < 1e-30
    assert enclosing_ball([[1, 0], [1, 1]], divergence="itakura-saito").radius == np.inf
    forced = enclosing_ball([[1, 0], [2, 1], [1, 1]], divergence="kl", side="left")
    assert_allclose(forced.center, [1 / np.log(2), 0], 1e-7)
    check_certificate(1 + 1e-9 * rng.random((50, 3)), "kl", slack=1e-4)
    check_certificate(np.repeat(rng.random((5, 3)), 80, axis=0), "kl")
    for scale in (1e-150, 1e150):
        check_certificate(scale * rng.random((20, 3)), "alpha:7")


def test_a_missed_tolerance_raises(rng):
    X = rng.random((40, 4))
    with pytest.raises(ConvergenceError, match="gap"):
        enclosing_ball(X, divergence="kl", max_iter=1)
    assert not enclosing_ball(X, divergence="kl", max_iter=1, strict=False).converged


@pytest.mark.parametrize("name", ["kl", "alpha:2", "jensen-shannon"])
@pytest.mark.parametrize("p", [1, 1.5, 2, 10])
def test_lp_center_agrees_with_scipy(name, p):
    divergence = as_divergence(name)
    peer = minimize(
        lambda v: np.linalg.norm(divergence(POINTS, np.exp(v)), p), -np.ones(3), tol=1e-10
    )
    found = lp_center(POINTS, p, divergence=name)
    assert_allclose(found.center, np.exp(peer.x), 1e-5)
    assert found.radius - found.gap <= peer.fun * (1 + 1e-14)


def test_large_p_nears_the_ball(rng):
    X = rng.dirichlet(np.ones(6), 200)
    radius = enclosing_ball(X, divergence=KL()).radius
    assert radius < lp_center(X, 5000).radius < radius * 200 ** (1 / 5000)
    with pytest.raises(ValueError, match="p must be at least 1"):
        lp_center(X, 0.5)


def test_the_warm_started_fit_agrees_with_scipy(rng):
    for trial in range(200):
        count, size = rng.integers(1, 30, 2)
        columns = rng.normal(size=(count, size)) + trial % 2
        if trial % 3 == 0:
            columns[count // 2 :] = columns[: count - count // 2]
        wanted, x = np.eye(size)[-1], nonnegative_fit(columns, int(rng.integers(count + 1)))
        assert x.min() >= 0
        assert np.linalg.norm(x @ columns - wanted) <= nnls(columns.T, wanted)[1] + 1e-12


def test_a_gap_that_cannot_close_is_explained():
    X = np.random.default_rng(0).dirichlet(np.ones(4), 8)
    with pytest.raises(ConvergenceError, match="not convex"):
        lp_center(X, 3, divergence="renyi:5", side="left")


@pytest.mark.parametrize("name", ["jeffreys", "js", "symmetrized:alpha:0.5"])
@pytest.mark.parametrize("spread", [1e-16, 1e-14, 1e-11, 1e-7])
def test_rows_that_agree_to_most_digits(name, spread, rng):
    X = np.array([1.0, 2, 3, 4]) * (1 + spread * rng.normal(size=(25, 4)))
    ball = enclosing_ball(X, divergence=name)
    # At this scale each is a multiple of one quadratic form, whose ball is Euclidean.
    plain = enclosing_ball((X - X[0]) / np.sqrt(X[0]), divergence="sqeuclidean").radius
    expected = plain / 8 if name == "js" else plain
    assert ball.radius**0.5 == pytest.approx(expected**0.5, rel=1e-6, abs=1e-14)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("on", [None, "simplex"])
def test_jensen_shannon_balls_of_sparse_counts(seed, on):
    X = np.random.default_rng(seed).poisson(0.1 + 0.1 * seed, (5 + 4 * seed, 12)).astype(float)
    X[0] = 0
    check_certificate(X / X.sum(1, keepdims=True).clip(1) if on else X, "js", "left", on)
