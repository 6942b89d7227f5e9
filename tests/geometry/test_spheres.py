from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from divergia._core.errors import ConvergenceError
from divergia.divergences import KL, Alpha, Curved, LogDet, Renyi
from divergia.geometry import (
    in_intersection,
    in_union,
    intersect_spheres,
    lift,
    plane_to_sphere,
    radical_hyperplane,
    sphere_to_plane,
)

PLANE, TRIANGLE = [[1, 2], [2, 1.5]], [[0.5, 0.25, 0.25], [0.25, 0.5, 0.25]]
FLAT = ["kl", "alpha:0.3", "alpha:-3", "beta:3", "beta:0.5", "itakura-saito", "squared-euclidean"]
FLAT += ["own-exp", "own-burg", "own-softplus", "own-log", "own-root"]
both_sides = pytest.mark.parametrize("side", ["right", "left"])


def values(divergence, side, x, centers):
    return divergence(x, centers) if side == "right" else divergence(centers, x)


def check_planted(divergence, side, centers, x, on=None, dim=0, rtol=1e-6):
    radii = values(divergence, side, x, centers)
    found = intersect_spheres(centers, radii, divergence=divergence, side=side, on=on)
    assert found.dim == dim
    points = found.points if dim == 0 else found.sample(6, 0)
    for point in points:
        assert_allclose(values(divergence, side, point, centers), radii, 1e-7)
        assert on is None or point.sum() == pytest.approx(1, abs=1e-8)
    assert dim > 0 or any(np.allclose(point, x, rtol, 1e-9 * abs(x).max()) for point in points)
    return found, points


@pytest.mark.parametrize(
    ("centers", "radii", "alpha", "side", "expected"),
    [
        (
            PLANE,
            [0.3, 0.25],
            -1,
            "right",
            [[1.22771876153, 1.04625844604], [1.79971516135, 2.42443849198]],
        ),
        (
            PLANE,
            [0.3, 0.25],
            -1,
            "left",
            [[1.24335811367, 1.12663625335], [1.86247481370, 2.52797091820]],
        ),
        (PLANE, [0.01, 0.02], 0.5, "right", np.empty((0, 2))),
        ([[1, 2], [2, 1]], [3.5, 3.5], -1, "right", [[4.08673791161, 4.08673791161]]),
        (
            TRIANGLE,
            [0.0625, 0.09375],
            0.5,
            "right",
            [[0.333061935622, 0.292436361908], [0.450469902174, 0.399339626785]],
        ),
        (
            TRIANGLE,
            [0.0625, 0.09375],
            1,
            "right",
            [[0.333198962030, 0.294047051936], [0.451765752142, 0.398681876959]],
        ),
    ],
)
def test_reference_points(centers, radii, alpha, side, expected):
    on = "simplex" if centers is TRIANGLE else None
    found = intersect_spheres(centers, radii, divergence=Alpha(alpha), side=side, on=on)
    assert found.dim == (0 if len(expected) else -1)
    assert_allclose(found.points[:, :2], expected, 1e-10)


def test_reference_circle_and_tangency():
    circle = intersect_spheres([[1, 2, 1], [2, 1.5, 0.5]], [0.5, 0.375], divergence="kl")
    assert circle.dim == 1
    assert_allclose(circle.center, [1.529813161437, 1.676479081296, 0.653674595831], 1e-10)
    assert_allclose(KL()(circle.sample(20, 1), circle.center), 0.283297405440411, 1e-10)
    assert circle.radius == pytest.approx(0.283297405440411, rel=1e-10)
    touch = intersect_spheres([[0, 0], [3, 4]], [4, 9], divergence="squared-euclidean")
    assert touch.radius == 0
    assert_allclose(touch.points, [[1.2, 1.6]])


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.floats(-4, 4) | st.sampled_from([-1, 0, 1, 1 - 1e-9]),
    st.integers(3, 40),
    st.integers(-2, 3),
    st.sampled_from(["right", "left"]),
    st.sampled_from([None, "simplex"]),
)
def test_a_planted_point_is_recovered(alpha, size, surplus, side, on):
    count = max(1, size - bool(on) + surplus)
    points = np.random.default_rng(size + count).dirichlet(np.full(size, 4.0), count + 1)
    dim = max(0, size - bool(on) - count)
    check_planted(Alpha(alpha), side, points[1:], points[0], on, dim)


@pytest.mark.parametrize("divergence", FLAT, indirect=True)
@both_sides
@pytest.mark.parametrize(("count", "dim"), [(2, 1), (3, 0), (5, 0)])
def test_every_flat_divergence(divergence, side, count, dim, rng):
    points = rng.uniform(0.4, 1.5, (count + 1, 3))
    found, members = check_planted(divergence, side, points[1:], points[0], dim=dim)
    assert found.exhaustive
    if found.center.all():
        assert_allclose(values(divergence, side, members, found.center), found.radius, 1e-6, 1e-12)


@pytest.mark.parametrize(
    "divergence",
    ["renyi:0.4", "fisher-rao", "beta:0.5", "sqeuclidean", "jeffreys", "js", "own-value"],
    indirect=True,
)
@both_sides
def test_other_divergences_on_the_simplex(divergence, side, rng):
    points = rng.dirichlet(np.full(3, 4.0), 3)
    check_planted(divergence, side, points[1:], points[0], "simplex")
    check_planted(divergence, side, points[2:], points[0], "simplex", dim=1)


def test_curved_spheres():
    parabola = Curved("squared-euclidean", lambda u: np.concatenate([u, u**2], axis=-1))
    found = intersect_spheres([[0.0]], [2.0], divergence=parabola)
    assert not found.exhaustive
    assert_allclose(found.points, [[-1], [1]])


@both_sides
@pytest.mark.parametrize(("count", "dim"), [(2, 1), (3, 0)])
def test_matrices(side, count, dim, rng):
    roots = rng.normal(size=(count + 1, 2, 6))
    check_planted(LogDet(), side, (roots @ roots.mT)[1:], (roots @ roots.mT)[0], dim=dim)


@pytest.mark.parametrize("alpha", [-1, 0, 0.5, 1, 3])
def test_empty_bins_and_scale(alpha, rng):
    centers, x = rng.uniform(0.5, 2, (4, 4)), rng.uniform(0.5, 2, 4)
    for scale in (1e-120, 1e120):
        check_planted(Alpha(alpha), "right", centers * scale, x * scale)
    centers[0, 1], x[1] = 0, 0 if alpha == -1 else 1
    check_planted(Alpha(alpha), "right", centers, x)


def test_spheres_that_the_boundary_cuts():
    even = np.full((1, 12), 1 / 12)
    corners = intersect_spheres(even, [np.log(12) - 0.01], divergence="kl", on="simplex")
    assert corners.dim == 10
    assert_allclose(KL()(corners.sample(5, 0), even), np.log(12) - 0.01)
    assert intersect_spheres(even, [np.log(12) + 0.01], divergence="kl", on="simplex").dim == -1
    check_planted(
        Alpha(0), "right", np.array([[1, 1, 1], [9, 1, 2]]), np.array([0.01, 9, 0.1]), dim=1
    )


def test_degenerate_spheres():
    assert intersect_spheres([[1, 2], [1, 2]], [0.1, 0.1], divergence="alpha:3").dim == 1
    assert intersect_spheres([[1, 2], [1, 2]], [0.1, 0.2], divergence="kl").dim == -1
    assert intersect_spheres([[1, 2]], [0], divergence="kl").points.tolist() == [[1, 2]]
    apart = intersect_spheres(PLANE, [0, 5], divergence="kl")
    with pytest.raises(ValueError, match="do not meet"):
        apart.sample(1)
    with pytest.raises(ValueError, match=r"radii\[1\] is -1"):
        intersect_spheres(PLANE, [1, -1], divergence="kl")
    with pytest.raises(ValueError, match=r"centers\[1, 0\] is -1"):
        intersect_spheres([[1, 1], [-1, 1]], [1, 1], divergence="kl")


@both_sides
def test_surplus_spheres_must_agree(side, rng):
    centers, x = rng.uniform(0.5, 2, (6, 3)), rng.uniform(0.5, 2, 3)
    radii = values(KL(), side, x, centers) * (1 + 1e-6 * rng.normal(size=6))
    assert intersect_spheres(centers, radii, divergence="kl", side=side).dim == -1
    found = intersect_spheres(centers, radii, divergence="kl", side=side, tol=1e-5)
    assert_allclose(found.points, [x], 1e-3)


@pytest.mark.parametrize("divergence", FLAT, indirect=True)
@both_sides
def test_lifting_and_membership(divergence, side, rng):
    X, centers = rng.uniform(0.4, 1.5, (30, 3)), rng.uniform(0.4, 1.5, (2, 3))
    table = values(divergence, side, X[:, None], centers)
    radii, options = np.sort(table, axis=0)[15], {"divergence": divergence, "side": side}
    u, heights = lift(X, **options)
    plane = sphere_to_plane(centers[0], radii[0], **options)
    assert_allclose(heights - plane(u), table[:, 0] - radii[0], atol=1e-9)
    assert_allclose(np.append(*plane_to_sphere(plane, **options)), [*centers[0], radii[0]], 1e-8)
    radical = radical_hyperplane(centers, radii, **options)
    assert_allclose(radical(u), (table - radii) @ [1, -1], atol=1e-9)
    assert (in_union(X, centers, radii, **options) == (table <= radii).any(1)).all()
    assert (in_intersection(X, centers, radii, **options) == (table <= radii).all(1)).all()


def test_not_every_plane_is_a_sphere():
    with pytest.raises(ValueError, match="no tangent plane"):
        plane_to_sphere(([1.0], 0.0), divergence="itakura-saito")
    with pytest.raises(ValueError, match="not cut out by hyperplanes"):
        lift([1, 2], divergence="jeffreys")


@both_sides
@pytest.mark.parametrize("count", [3, 6])
def test_a_steep_chart_gives_no_false_answer(side, count, rng):
    points, dim = rng.dirichlet(np.full(5, 0.3), count + 1), max(0, 5 - count)
    check_planted(Alpha(-2), side, points[1:], points[0], dim=dim)
    # Here the charts span more than floating point can hold. A refusal is right, "empty" is not.
    with suppress(ConvergenceError):
        check_planted(Alpha(-9), side, points[1:], points[0], dim=dim)


@both_sides
@pytest.mark.parametrize("alpha", [-3, -1, 0.5])
def test_the_compiled_line_agrees_with_the_general_method(alpha, side, rng):
    x, *centers = rng.uniform(0.5, 2, (21, 20))
    quick, _ = check_planted(Alpha(alpha), side, np.array(centers), x)
    # A repeated sphere changes nothing, except the method.
    general, _ = check_planted(Alpha(alpha), side, np.array([*centers, centers[0]]), x)
    assert_allclose(quick.points, general.points, 1e-8)
    assert_allclose([*quick.center, quick.radius], [*general.center, general.radius], 1e-8)


@pytest.mark.parametrize(("seed", "side"), [(1, "left"), (25, "left"), (53, "left"), (3, "right")])
def test_samples_of_a_huge_sphere_stay_on_the_simplex(seed, side):
    hidden, *centers = np.random.default_rng(seed).dirichlet(np.ones(5), 3)
    renyi = Renyi(5)

    def measure(x):
        return renyi(x, np.array(centers)) if side == "right" else renyi(np.array(centers), x)

    found = intersect_spheres(centers, measure(hidden), divergence=renyi, side=side).sample(20, 0)
    assert_allclose(found.sum(1), 1, 1e-10)
    assert_allclose(measure(found[:, None]) / measure(hidden), 1, 1e-8)
