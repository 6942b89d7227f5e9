import numpy as np
import pytest
from numpy.testing import assert_allclose

from divergia._core.errors import InfeasibleError
from divergia.divergences import Beta, Mahalanobis, as_divergence
from divergia.geometry import AffineSet, Curve, NotUniqueWarning, project
from divergia.geometry.cost import Cost
from divergia.geometry.projection import minimise

FACES, FAIR = np.arange(1.0, 7), np.full(6, 1 / 6)


def die(mean):
    return AffineSet([np.ones(6), FACES], [1, mean])


@pytest.mark.filterwarnings("ignore::divergia.geometry.NotUniqueWarning")
@pytest.mark.parametrize("beta", [-1, 0, 0.5, 1, 1.5, 2, 3])
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("scale", [1, 1e-12])
def test_optimality_conditions_hold(beta, side, scale, rng):
    x = rng.dirichlet(np.ones(12)) * scale
    A = np.vstack([np.ones(12), rng.normal(size=(2, 12))])
    b = A @ rng.dirichlet(np.full(12, 0.3)) * scale
    result = project(x, onto=AffineSet(A, b), divergence=Beta(beta), side=side)
    c = result.point
    slope = Beta(beta).gradients(x, c)[1] if side == "right" else Beta(beta).gradients(c, x)[0]
    reduced = (slope - result.multipliers @ A) / abs(slope).max()
    assert_allclose(A @ c, b, 1e-10)
    assert abs(reduced[c > 0]).max() < 1e-8
    assert (reduced[c == 0] > -1e-8).all()
    assert result.gap <= 1e-8 * result.value


@pytest.mark.parametrize("name", ["beta:2", "squared-euclidean"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_euclidean_projection_has_exact_zeros(name, side):
    point = project([0.9, 0.5, 0.1], onto="simplex", divergence=name, side=side).point
    assert_allclose(point, [0.7, 0.3, 0], 1e-12)


@pytest.mark.parametrize("name", ["kl", "beta:1.5", "alpha:0.2", "hellinger"])
def test_moments_on_the_boundary_force_exact_zeros(name):
    assert_allclose(project(FAIR, onto=die(6), divergence=name, side="left").point, np.eye(6)[5])


def test_likelihood_may_put_mass_where_nothing_was_seen():
    result = project([0.5, 0.5, 0], onto=AffineSet([[1, 1, 1], [0, 1, 4]], [1, 2]), divergence="kl")
    assert_allclose(result.point, [1 / 4, 1 / 3, 5 / 12], 1e-10)


@pytest.mark.parametrize("name", ["kl", "beta:2", "beta:0.5", "alpha:0", "renyi:2"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_infeasible_moments(name, side):
    with pytest.raises(InfeasibleError):
        project(FAIR, onto=die(6.01), divergence=name, side=side)


def test_other_empty_sets():
    with pytest.raises(InfeasibleError, match="contradicts"):
        project([1, 1], onto=AffineSet([[1, 1], [2, 2]], [1, 3]), divergence="kl")
    with pytest.raises(InfeasibleError, match="finite"):
        project([0.5, 0.5, 0, 0, 0, 0], onto=die(3), divergence="kl", side="left")
    with pytest.raises(InfeasibleError):
        project(FAIR, onto=die(6), divergence="kl")
    with pytest.raises(InfeasibleError):
        project(np.eye(2), onto=AffineSet(np.eye(2), -1), divergence="log-det", side="left")


@pytest.mark.parametrize(
    "divergence",
    ["kl", "renyi:2", "fisher-rao", "own-burg", "own-root", "own-value"],
    indirect=True,
)
@pytest.mark.parametrize("side", ["right", "left"])
def test_multipliers_are_derivatives_of_the_value(divergence, side):
    low, middle, high = (
        project(FAIR, onto=die(4 + h), divergence=divergence, side=side) for h in (-1e-4, 0, 1e-4)
    )
    assert middle.multipliers[1] == pytest.approx((high.value - low.value) / 2e-4, rel=1e-5)


def test_mahalanobis_onto_the_simplex():
    divergence = Mahalanobis([[2, 1, 0], [1, 2, 0], [0, 0, 1]])
    point = project([1, 0.5, -2], onto="simplex", divergence=divergence).point
    assert_allclose(point, [0.75, 0.25, 0], 1e-10)


@pytest.mark.parametrize("side", ["right", "left"])
def test_matrices_with_a_fixed_entry(side, rng):
    root, A = rng.normal(size=(3, 5)), np.zeros((3, 3))
    A[0, 2] = 1
    x = root @ root.T
    result = project(x, onto=AffineSet(A, 0.0), divergence="log-det", side=side)
    inverse = np.linalg.inv(result.point)
    slope = inverse - inverse @ x @ inverse if side == "right" else np.linalg.inv(x) - inverse
    assert abs(result.point[0, 2]) < 1e-12
    assert_allclose(slope, result.multipliers[0] * (A + A.T) / 2, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("options", [{"bounds": (0, np.inf)}, {"start": [0.3]}])
def test_curved_normal_reference(scale, options):
    # N(u, u^2) as a zero-mean normal in two dimensions: KL is the same for second moments.
    samples = scale * np.array([0.5, 1.75, 2.5, -0.25, 1.0])
    moments = [[1, samples.mean()], [samples.mean(), (samples**2).mean()]]
    curve = Curve(lambda u: [[1, u[0]], [u[0], 2 * u[0] ** 2]], **options)
    found = project(moments, onto=curve, divergence="log-det").parameter
    assert_allclose(found, [1.008043645088288276 * scale], 1e-9)


def test_independence_model_is_the_product_of_margins(rng):
    table = rng.dirichlet(np.ones(4)).reshape(2, 2)
    curve = Curve(lambda u: np.outer([u[0], 1 - u[0]], [u[1], 1 - u[1]]).ravel(), [(0, 1), (0, 1)])
    result = project(table.ravel(), onto=curve, divergence="kl")
    assert_allclose(result.parameter, [table[0].sum(), table[:, 0].sum()], 1e-10)


def test_optimum_on_a_bound():
    curve = Curve(lambda u: [u[0] ** 2, 2 * u[0] * (1 - u[0]), (1 - u[0]) ** 2], (0, 1))
    assert project([1, 0, 0], onto=curve, divergence="kl").parameter == pytest.approx(1, abs=1e-9)
    line = Curve(lambda u: [u[0], 1.0], (0, 1), jacobian=lambda u: [[1.0], [0.0]])
    assert project([3, 0], onto=line, divergence="sqeuclidean").parameter == 1


def test_restarts_find_the_deeper_valley_and_report_a_tie():
    parabola = Curve(lambda u: [u[0], u[0] ** 2], start=[-1.0])
    assert project([0.01, 2], onto=parabola, divergence="sqeuclidean").parameter > 1
    with pytest.warns(NotUniqueWarning):
        result = project([0, 2], onto=parabola, divergence="sqeuclidean")
    assert not result.unique
    assert_allclose(abs(result.parameter), 1.5**0.5, 1e-10)


def test_bad_sets():
    with pytest.raises(ValueError, match="rows of A have shape"):
        project([1, 2], onto=die(3), divergence="kl")
    with pytest.raises(ValueError, match="bounds or a start"):
        Curve(np.exp)
    with pytest.raises(ValueError, match="embedding must map"):
        project([1, 2], onto=Curve(np.exp, (0, 1)), divergence="kl")


def test_an_empty_bin_stays_empty_under_itakura_saito():
    point = project([1, 0, 1], onto="simplex", divergence="itakura-saito").point
    assert_allclose(point, [0.5, 0, 0.5], 1e-10)


@pytest.mark.parametrize(
    ("beta", "side", "slope"),
    [(1.5, "left", 2), (2, "left", 1), (3, "left", 1 / 2), (3, "right", 5 / 6)],
)
def test_multipliers_at_a_vertex_are_one_sided_derivatives(beta, side, slope):
    # Mass moves from face 6 to face 5, so the derivative is the difference of their slopes.
    result = project(FAIR, onto=die(6), divergence=Beta(beta), side=side)
    assert not result.point[:5].any()
    assert result.multipliers[1] == pytest.approx(slope, rel=1e-9)


@pytest.mark.parametrize("name", ["kl", "itakura-saito", "sqeuclidean", "hellinger"])
@pytest.mark.parametrize("scale", [1e-14, 1e14])
@pytest.mark.parametrize("options", [{"bounds": (0, np.inf)}, {"start": [1.0]}])
def test_a_curve_is_followed_far_from_the_scale_of_its_start(name, scale, options):
    diagonal = Curve(lambda u: [u[0], u[0]], restarts=0, **options)
    found = project([scale, 2 * scale], onto=diagonal, divergence=name).parameter
    assert_allclose(found / scale, (1 + 2**0.5) ** 2 / 4 if name == "hellinger" else 1.5, 1e-8)


def test_a_minimum_that_is_never_attained_is_not_converged():
    # The cost falls like 1 / log(u) as u falls to 0.
    hole = Curve(
        lambda u: [1 / np.log(u[0]) if 0 < u[0] < 1 else np.nan, 1.0], start=[0.1], restarts=0
    )
    assert not project([0, 1], onto=hole, divergence="sqeuclidean", strict=False).converged


def test_a_circle_far_from_the_origin():
    circle = Curve(lambda u: 1e6 + np.array([np.cos(u[0]), np.sin(u[0])]), (-3, 3), restarts=1)
    result = project([1e6 + 3, 1e6 + 4], onto=circle, divergence="sqeuclidean")
    assert_allclose(result.parameter, np.arctan2(4, 3), 1e-5)
    assert result.n_iter < 50


@pytest.mark.parametrize("seed", [3, 6])
def test_a_very_uneven_point_under_a_high_beta(seed):
    rng = np.random.default_rng(seed)
    x, A = rng.dirichlet(np.full(8, 0.1)), np.vstack([np.ones(8), rng.normal(size=8)])
    b = A @ rng.dirichlet(np.ones(8))
    result = project(x, onto=AffineSet(A, b), divergence="beta:4")
    c = result.point
    reduced = c**2 * (c - x) - result.multipliers @ A
    assert_allclose(A @ c, b, 1e-10)
    assert abs(reduced[c > 0]).max() < 1e-10
    assert (reduced[c == 0] > -1e-10).all()


@pytest.mark.parametrize("name", ["kl", "hellinger", "alpha:3", "alpha:-2", "tsallis:0.3"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_the_dual_and_the_barrier_agree(name, side, rng):
    x, A = rng.dirichlet(np.full(9, 3.0)), np.vstack([np.ones(9), rng.normal(size=(2, 9))])
    region = AffineSet(A, A @ rng.dirichlet(np.full(9, 3.0)))
    dual = project(x, onto=region, divergence=name, side=side)
    # Twice the same point takes the barrier method, and has the same minimum.
    cost = Cost.of(as_divergence(name), side, np.array([x, x]), np.full(2, 0.5))
    barrier, _ = minimise(cost, region)
    np.testing.assert_allclose(dual.point, barrier.point, rtol=1e-9)
    np.testing.assert_allclose(dual.multipliers, barrier.parameter, rtol=1e-7, atol=1e-11)


@pytest.mark.parametrize("shift", [0, -7, 2.0**40])
def test_the_euclidean_simplex(shift):
    found = project(np.array([1, 0.5, -1]) + shift, onto="simplex", divergence="sqeuclidean")
    assert found.point.tolist() == [0.75, 0.25, 0]
    assert found.multipliers == pytest.approx([-0.5 - 2 * shift])
