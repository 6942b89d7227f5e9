"""Answers are held to optimality, computed by the divergences, which mpmath checks elsewhere."""

import numpy as np
import pytest
from awkward import stress
from numpy.testing import assert_allclose

from divergia import geometry
from divergia.divergences import KL, as_divergence
from divergia.geometry import AffineSet, Curve

COUNTS = np.array([[3.0, 1, 4], [1, 5, 9], [2, 6, 5], [5, 3, 5]])
SHARES = COUNTS / COUNTS.sum(1, keepdims=True)
MATRICES = np.array([[[2.0, 1], [1, 3]], [[5, -2], [-2, 1]], [[1, 0], [0, 4]]])
WEIGHTS = np.array([2.0, 7, 1, 8])
A, B = np.array([[1.0, 1, 1], [0, 1, 2]]), np.array([5.0, 6])
NAMES = [
    *("kl", "alpha:3", "beta:3", "itakura-saito", "sqeuclidean", "jeffreys", "js"),
    *("symmetrized:alpha:0.5", "renyi:0.5", "renyi:2", "fisher-rao"),
    *("log-det", "symmetrized:log-det", "stein", "affine-invariant"),
]


def good_for(name):
    return {"simplex": SHARES, "spd": MATRICES}.get(as_divergence(name).domain.name, COUNTS)


def values(name, side, X, center):
    return as_divergence(name)(*((X, center) if side == "right" else (center, X)))


def assert_least(cost, name, X, center, on_simplex=False):
    """No nearby point is better. Every divergence here is homogeneous, so work at scale 1."""
    unit = 1.0 if on_simplex or name in NAMES[8:11] else abs(X).max() or 1.0
    X, center = X / unit, center / unit
    for step in 1e-3 * np.random.default_rng(0).normal(size=(6, *center.shape)):
        other = center * np.exp(step + step.T)
        other = other / other.sum() if on_simplex or name in NAMES[8:11] else other
        assert cost(X, center) <= cost(X, other) * (1 + 1e-12) + 1e-24


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("side", ["right", "left"])
def test_centroid(name, side):
    def check(X, center):
        assert center.shape == X.shape[1:]
        assert_least(lambda X, c: values(name, side, X, c).sum(), name, X, center)

    stress(lambda X: geometry.centroid(X, divergence=name, side=side), good_for(name), check)


@pytest.mark.parametrize("name", NAMES[:8])
def test_centroid_on_the_simplex(name):
    def check(X, center):
        assert center.min() >= 0
        assert center.sum() == pytest.approx(1, abs=1e-9)
        assert_least(lambda X, c: values(name, "right", X, c).sum(), name, X, center, True)

    stress(lambda X: geometry.centroid(X, divergence=name, on="simplex"), COUNTS, check)


@pytest.mark.parametrize("name", ["kl", "js", "renyi:0.5", "fisher-rao"])
def test_centroid_weights(name):
    def check(weights, center):
        assert weights.min() >= 0
        shares = weights / weights.max()
        assert_least(lambda X, c: shares @ values(name, "right", X, c), name, SHARES, center)

    stress(lambda weights: geometry.centroid(SHARES, weights, divergence=name), WEIGHTS, check)


@pytest.mark.parametrize(
    ("name", "p", "side"),
    [(name, np.inf, side) for name in NAMES[:-2] for side in ("right", "left")]
    + [(name, 2, "right") for name in ("kl", "beta:3", "itakura-saito", "js", "log-det")],
)
def test_balls(name, p, side):
    def call(X):
        ball = geometry.lp_center(X, p, divergence=name, side=side)
        return np.append(ball.center, ball.radius)

    def cost(X, center):
        found = values(name, side, X, center)
        return found.max() if p == np.inf else np.hypot.reduce(found)

    def check(X, answer):
        center = answer[:-1].reshape(X.shape[1:])
        assert_allclose(answer[-1], cost(X, center), rtol=1e-8, atol=1e-320)
        assert_least(cost, name, X, center)

    stress(call, good_for(name), check, rtol=1e-6)


def test_channel_capacity_and_jensen_shannon():
    def information(X, weights):
        weights = weights / weights.max() / (weights / weights.max()).sum()
        return weights @ KL()(X, weights @ X)

    def check_capacity(channel, weights):
        assert_allclose(channel.sum(1), 1)
        assert_allclose(information(channel, weights), KL()(channel, weights @ channel).max(), 1e-8)

    stress(lambda X: geometry.channel_capacity(X).weights, SHARES, check_capacity, rtol=1e-6)
    stress(
        geometry.jensen_shannon,
        COUNTS,
        lambda X, found: assert_allclose(found, information(X, np.ones(len(X)))),
    )
    stress(
        lambda weights: geometry.jensen_shannon(COUNTS, weights),
        WEIGHTS,
        lambda weights, found: assert_allclose(found, information(COUNTS, weights)),
    )


@pytest.mark.parametrize("name", ["kl", "hellinger", "sqeuclidean", "js"])
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("argument", ["x", "A", "b"])
def test_project_onto_an_affine_set(name, side, argument):
    good = {"x": COUNTS[0], "A": A, "b": B}

    def call(array):
        x, rows, b = (good | {argument: array}).values()
        return geometry.project(x, onto=AffineSet(rows, b), divergence=name, side=side).point

    def check(array, point):
        x, rows, b = (good | {argument: array}).values()
        rows = np.atleast_2d(rows)
        assert (abs(rows @ point - b) <= 1e-8 * (abs(rows) @ abs(point) + abs(b))).all()
        along = 1e-3 * abs(point).min() * np.linalg.svd(rows / (abs(rows).max() or 1))[2][-1]
        least = values(name, side, x, point)
        assert least <= values(name, side, x, [point + along, point - along]).min() * (1 + 1e-11)

    stress(call, good[argument], check, rtol=1e-7)


@pytest.mark.parametrize("argument", ["x", "bounds", "start"])
def test_project_onto_a_curve(argument):
    good = {"x": COUNTS[0], "bounds": np.array([[0.0, 9]]), "start": np.array([[1.0], [2]])}

    def call(array):
        x, bounds, start = (good | {argument: array}).values()
        start = None if argument == "bounds" else start
        curve = Curve(lambda u: u[0] * np.ones(3), bounds, start, restarts=1)
        return geometry.project(x, onto=curve, divergence="kl").point

    def check(array, point):
        x, bounds, _ = (good | {argument: array}).values()
        assert_allclose(
            point, np.clip((x / 3).sum(), *bounds.ravel()), 1e-7, 0 if x.any() else 1e-9
        )

    stress(call, good[argument], check, rtol=1e-7)


@pytest.mark.parametrize("name", ["kl", "alpha:0.5", "sqeuclidean"])
@pytest.mark.parametrize("argument", ["centers", "radii"])
def test_intersect_spheres(name, argument):
    good = {"centers": COUNTS[:3], "radii": as_divergence(name)(COUNTS[3], COUNTS[:3])}

    def call(array):
        found = geometry.intersect_spheres(**good | {argument: array}, divergence=name)
        return found.sample(2, 0) if found.dim > 0 else found.points

    def check(array, points):
        centers, radii = (good | {argument: array}).values()
        assert len(points) or not np.array_equal(array, good[argument])
        for point in points:
            assert_allclose(values(name, "right", point, centers), radii, rtol=1e-8)

    stress(call, good[argument], check, rtol=1e-7)


@pytest.mark.parametrize(
    ("call", "join"), [(geometry.in_union, np.any), (geometry.in_intersection, np.all)]
)
@pytest.mark.parametrize("argument", ["X", "centers", "radii"])
def test_membership(call, join, argument):
    good = {"X": COUNTS, "centers": COUNTS[1:] + 1, "radii": np.array([2.0, 3, 4])}

    def check(array, found):
        X, centers, radii = (good | {argument: array}).values()
        assert np.array_equal(found, join(KL()(X[..., None, :], centers) <= radii, axis=-1))

    stress(lambda a: 1.0 * call(**good | {argument: a}, divergence="kl"), good[argument], check)


def test_lifting():
    from scipy.special import xlogy

    def assert_plane(found, center, radius):
        assert_allclose(found[:-1], np.log(center), atol=1e-12)
        assert_allclose(found[-1], radius - center.sum(), rtol=1e-9)

    def radical(centers, radii=(1.0, 2.0)):
        return np.append(*geometry.radical_hyperplane(centers, radii, divergence="kl"))

    def assert_radical(found, centers, radii=(1.0, 2.0)):
        assert_allclose(found[:-1], np.diff(np.log(centers), axis=0)[0])
        assert_allclose(found[-1], np.diff(radii) - np.diff(centers, axis=0).sum(), atol=1e-12)

    stress(
        lambda X: geometry.lift(X, divergence="kl")[1],
        COUNTS,
        lambda X, heights: assert_allclose(heights, (xlogy(X, X) - X).sum(-1)),
    )
    stress(
        lambda center: np.append(*geometry.sphere_to_plane(center, 2, divergence="kl")),
        COUNTS[0],
        lambda center, found: assert_plane(found, center, 2),
    )
    stress(
        lambda normal: np.append(*geometry.plane_to_sphere((normal, 2), divergence="kl")),
        COUNTS[0],
        lambda normal, found: assert_plane(np.append(normal, 2), found[:-1], found[-1]),
    )
    stress(radical, COUNTS[:2], lambda centers, found: assert_radical(found, centers))
    stress(
        lambda radii: radical(COUNTS[:2], radii),
        WEIGHTS[:2],
        lambda radii, found: assert_radical(found, COUNTS[:2], radii),
    )
    stress(
        geometry.Hyperplane(np.array([0.25, 0.5, 0.125]), 1.0),
        COUNTS,
        lambda u, found: assert_allclose(found, u @ [0.25, 0.5, 0.125] + 1),
    )


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda bad: geometry.enclosing_ball(COUNTS, divergence="kl", tol=bad), "tol"),
        (lambda bad: geometry.enclosing_ball(COUNTS, divergence="kl", max_iter=bad), "max_iter"),
        (lambda bad: geometry.lp_center(COUNTS, bad), "p"),
        (lambda bad: geometry.centroid(COUNTS, divergence="kl", on=bad), "on"),
        (lambda bad: geometry.averaging("kl", side=bad), "side"),
        (lambda bad: geometry.intersect_spheres([[1]], [1], divergence="kl", tol=bad), "tol"),
        (lambda bad: geometry.intersect_spheres([[1]], [1], divergence="kl").sample(bad), "n"),
        (lambda bad: geometry.sphere_to_plane([1], bad, divergence="kl"), "radius"),
        (lambda bad: geometry.plane_to_sphere(bad, divergence="kl"), "plane"),
        (lambda bad: Curve(np.exp, (0, 1), restarts=bad), "restarts"),
        (lambda bad: Curve(np.exp, (0, 1), random_state=bad), "random_state"),
        (lambda bad: Curve(np.exp, (0, 1), jacobian=bad), "jacobian"),
    ],
)
@pytest.mark.parametrize("bad", [-1, np.nan, "a", 1j])
def test_bad_parameters(call, name, bad):
    with pytest.raises(ValueError, match=f"^{name} must"):
        call(bad)


def test_what_cannot_fit_is_refused_before_any_work():
    endless, wide = np.broadcast_to(1.0, (10**11, 3)), np.ones(10**6)
    for call in (
        lambda: geometry.centroid(endless, divergence="kl"),
        lambda: geometry.enclosing_ball(endless, divergence="kl"),
        lambda: geometry.intersect_spheres([[1, 2]], [1], divergence="kl").sample(10**12),
        lambda: geometry.intersect_spheres([wide], [1], divergence="js"),
        lambda: geometry.project([1], onto=Curve(np.exp, (0, 1), restarts=10**12), divergence="kl"),
    ):
        with pytest.raises(ValueError, match="GB of memory"):
            call()
