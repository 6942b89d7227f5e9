import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import softmax

from divergia.divergences import Alpha, Curved, Renyi, as_divergence
from divergia.geometry import AffineSet, Curve, NotUniqueWarning, averaging, centroid

POINTS = np.array([[0.625, 0.25, 0.125], [0.125, 0.25, 0.625], [0.0625, 0.875, 0.0625]])
WEIGHTS = np.array([0.5, 0.25, 0.25])
VECTOR = [
    "kl",
    "alpha:0.4",
    "alpha:-3",
    "alpha:2",
    "beta:0.5",
    "beta:3",
    "itakura-saito",
    "hellinger",
    "squared-euclidean",
    "jeffreys",
    "jensen-shannon",
    "renyi:0.3",
    "renyi:2",
    "fisher-rao",
    "symmetrized:beta:1.5",
    "symmetrized:itakura-saito",
    "symmetrized:alpha:2",
    "symmetrized:renyi:0.3",
    "own-exp",
    "own-burg",
    "own-softplus",
    "own-log",
    "own-root",
    "own-value",
    "symmetrized:own-softplus",
    "symmetrized:own-burg",
]


def total(divergence, side, X, weights, center):
    return weights @ (divergence(X, center) if side == "right" else divergence(center, X))


def circle(u):
    return np.concatenate([np.cos(u), np.sin(u)], axis=-1)


def test_reference_values():
    cone = [0.2938056411775945515, 0.3733958493842049285, 0.1937934253856634121]
    simplex = [0.3397717291634431948, 0.4359115762478930186, 0.2243166945886637866]
    alpha = [0.3201439767177624695, 0.4657628426717652310, 0.2140931806104722994]
    assert_allclose(centroid(POINTS, WEIGHTS, divergence="jeffreys"), cone, 1e-12)
    assert_allclose(centroid(POINTS, WEIGHTS, divergence="jeffreys", on="simplex"), simplex, 1e-12)
    found = centroid(POINTS, WEIGHTS, divergence=Alpha(0.999999999), on="simplex")
    assert_allclose(found, alpha, 1e-12)


@pytest.mark.parametrize("divergence", VECTOR, indirect=True)
@pytest.mark.parametrize(("side", "on"), [("right", None), ("left", "simplex"), ("left", None)])
def test_no_nearby_point_is_better(divergence, side, on, rng):
    X, weights = rng.dirichlet(np.full(4, 2.0), 6), rng.random(6)
    center = centroid(X, weights, divergence=divergence, side=side, on=on)
    moved = center * np.exp(1e-5 * rng.normal(size=(12, 4)))
    if on or divergence.domain.name == "simplex":
        assert center.sum() == pytest.approx(1, abs=1e-12)
        moved /= moved.sum(1, keepdims=True)
    least = total(divergence, side, X, weights, center)
    assert all(total(divergence, side, X, weights, other) > least for other in moved)


@pytest.mark.parametrize(
    "name", ["log-det", "symmetrized:log-det", "stein", "affine-invariant", "symmetrized:stein"]
)
@pytest.mark.parametrize("side", ["right", "left"])
def test_matrix_centroids_are_minima_and_follow_congruence(name, side, rng):
    roots, change = rng.normal(size=(5, 3, 6)), rng.normal(size=(3, 3)) * [1e3, 1, 1e2]
    X, weights, divergence = roots @ roots.mT, rng.random(5), as_divergence(name)
    center = centroid(X, weights, divergence=name, side=side)
    for step in 1e-5 * rng.normal(size=(8, 3, 3)):
        other = total(divergence, side, X, weights, center + step + step.T)
        assert other > total(divergence, side, X, weights, center)
    changed = centroid(change.T @ X @ change, weights, divergence=name, side=side)
    assert_allclose(changed, change.T @ center @ change, 1e-6)


@pytest.mark.parametrize("name", ["kl", "alpha:0.3", "jeffreys", "jensen-shannon", "renyi:0.5"])
def test_on_an_affine_set_agrees_with_scipy(name, rng):
    X, weights = rng.dirichlet(np.ones(4), 5), np.full(5, 0.2)
    A, b = np.array([[1.0, 1, 1, 1], [0, 1, 2, 3]]), np.array([1, 2.0])
    divergence = as_divergence(name)
    peer = minimize(
        lambda c: total(divergence, "right", X, weights, c / c.sum()),
        [0.1, 0.2, 0.3, 0.4],
        bounds=[(1e-6, 1)] * 4,
        constraints={"type": "eq", "fun": lambda c: A @ c - b},
        tol=1e-14,
    )
    assert_allclose(centroid(X, divergence=name, on=AffineSet(A, b)), peer.x, atol=1e-6)


@pytest.mark.parametrize("name", ["kl", "alpha:3", "jeffreys", "symmetrized:beta:0.5", "beta:2"])
@pytest.mark.parametrize("on", [None, "simplex"])
def test_statistics_finish_many_clusters_at_once(name, on, rng):
    groups, rule = rng.random((3, 5, 4)), averaging(name, side="left", on=on)
    expected = [centroid(X, divergence=name, side="left", on=on) for X in groups]
    assert_allclose(rule.finish(rule.statistics(groups).mean(1)), expected, 1e-9)
    assert averaging("jensen-shannon") is None


@pytest.mark.parametrize("name", ["alpha:30", "alpha:-30", "beta:4", "jeffreys", "jensen-shannon"])
@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("side", ["right", "left"])
def test_scale(name, scale, side):
    expected = centroid(POINTS, divergence=name, side=side) * scale
    assert_allclose(centroid(POINTS * scale, divergence=name, side=side), expected, 1e-11)


def test_empty_bins_and_zero_weights():
    X = [[1.0, 0, 0], [0.5, 0.5, 0], [0, 0, 1]]
    assert_allclose(centroid(X, [1, 1, 0], divergence="kl", side="left"), [0.5**0.5, 0, 0])
    assert centroid(X, [1, 1, 0], divergence="jeffreys", on="simplex").tolist() == [1, 0, 0]
    assert_allclose(centroid([[1, 0], [0, 0]], divergence="jensen-shannon"), [1 / 3, 0])
    assert_allclose(centroid(X, [5, 1, 1], divergence="fisher-rao"), X[0], 0)


def test_curved_centroid_is_the_angle_of_the_mean(rng):
    angles = rng.normal(3.0, 0.7, (9, 1))
    mean = circle(angles).mean(0)
    found = centroid(angles, divergence=Curved("squared-euclidean", circle))
    assert_allclose(circle(found), mean / np.linalg.norm(mean), atol=1e-10)
    on = Curve(circle, bounds=(-np.pi, np.pi))
    assert_allclose(centroid(circle(angles), divergence="sqeuclidean", on=on), circle(found), 1e-9)


def test_antipodes_have_no_single_centroid():
    with pytest.warns(NotUniqueWarning):
        centroid([[0.0], [np.pi]], divergence=Curved("squared-euclidean", circle))


def test_float32_comes_back_and_input_is_not_shared():
    assert centroid(POINTS.astype(np.float32), divergence="jeffreys").dtype == np.float32
    assert not np.shares_memory(centroid(POINTS[:1], divergence="kl"), POINTS)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[1, 2], [1, -1]], {}, r"X\[1, 1\] is -1"),
        (np.empty((0, 2)), {}, "one or more points"),
        ([1, 2], {}, "one or more points"),
        ([[1, 2]], {"weights": [0]}, "must not all be 0"),
        ([[1, 2]], {"weights": [1, 1]}, "weights must have shape"),
        ([[1, 2]], {"on": "sphere"}, "on must be"),
        ([[1, 2]], {"side": "up"}, "side must be"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(ValueError, match=message):
        centroid(X, divergence="kl", **options)


def test_a_left_renyi_centroid_finds_the_deeper_valley():
    X, renyi = np.random.default_rng(31).dirichlet(np.ones(3), 5), Renyi(5)
    grid = np.random.default_rng(0).dirichlet(np.ones(3), 5000)
    found = centroid(X, divergence=renyi, side="left")
    assert renyi(found, X).mean() <= renyi(grid[:, None], X).mean(1).min()


@pytest.mark.parametrize("seed", range(8))
def test_stein_centroid_of_far_scattered_matrices(seed):
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(3, 4, 4)))[0]
    X = axes * 10 ** rng.uniform(-5, 5, (3, 1, 4)) @ axes.mT
    center = centroid(X, divergence="stein")
    whiten = np.linalg.inv(np.linalg.cholesky(center))
    halves = np.linalg.inv(whiten @ X @ whiten.T + np.eye(4)).mean(0)
    assert_allclose(halves, np.eye(4) / 2, atol=1e-6)


@pytest.mark.parametrize("alpha", [0.02, 0.3, 0.99, 1, 3, 400])
@pytest.mark.parametrize("side", ["right", "left"])
def test_renyi_centroids_are_stationary_at_any_order(alpha, side, rng):
    X, renyi = rng.dirichlet(np.full(5, 3.0), 12), Renyi(alpha)
    center = centroid(X, divergence=renyi, side=side)
    slopes = renyi.gradients(X, center)[1] if side == "right" else renyi.gradients(center, X)[0]
    assert_allclose(slopes.mean(0), 0, atol=1e-9 * abs(slopes).max())


@pytest.mark.parametrize(("name", "order"), [("alpha:-2", 1.5), ("alpha:3", -1), ("alpha:0", 0.5)])
@pytest.mark.parametrize("scale", [1, 1e-250])
def test_power_means_of_many_rows(name, order, scale, rng):
    X, weights = rng.random((30_000, 5)), rng.random(30_000)
    expected = np.average(X**order, 0, weights) ** (1 / order)
    assert_allclose(centroid(X * scale, weights, divergence=name), expected * scale, 1e-12)


@pytest.mark.parametrize(("alpha", "side"), [(0.9, "left"), (0.995, "left"), (0.005, "right")])
@pytest.mark.parametrize("seed", range(3))
def test_renyi_centroids_of_points_with_little_overlap(alpha, side, seed):
    X = np.random.default_rng(seed).dirichlet(np.full(4, 0.02), 25).round(2)
    X /= X.sum(1, keepdims=True)
    center, own = centroid(X, divergence=Renyi(alpha), side=side), min(alpha, 1 - alpha)
    # The centroid is the mean of the points, each tilted towards it.
    tilted = X**own * center ** (1 - own)
    assert_allclose((tilted / tilted.sum(1, keepdims=True)).mean(0), center, atol=1e-11)


def test_a_steep_renyi_centroid_hears_every_point():
    # The far points' weights over their sums Z underflow beside the near one's.
    X, renyi = np.array([[0.5, 0.5], [0.99, 0.01], [0.9, 0.1]]), Renyi(1500)
    grid = np.linspace([0.5, 0.5], [0.99, 0.01], 2000)
    least = renyi(X[:, None], grid).mean(0).min()
    assert renyi(X, centroid(X, divergence=renyi)).mean() <= least + 1e-12
    with pytest.raises(ValueError, match="alpha must be at most"):
        centroid(X, divergence="renyi:1e7")


@pytest.mark.parametrize("seed", range(4))
def test_minute_entries_of_a_left_renyi_centroid_settle_too(seed):
    X = np.random.default_rng(seed).dirichlet(np.full(6, 0.05), 20) + 1e-60
    center = centroid(X, divergence="renyi:4", side="left")
    logs = 4 * np.log(center) - 3 * np.log(X)
    assert_allclose(softmax(logs, axis=1).mean(0), center, rtol=1e-5)
