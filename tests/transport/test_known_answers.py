"""Small problems with known answers, most of which other libraries get wrong."""

import numpy as np
import ot
import pytest
from certificates import certify
from numpy.testing import assert_allclose, assert_array_equal

import divergia as dv
from divergia.transport import sinkhorn_divergence, solve, solve_sample

A, B, HALVES = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5]), np.array([0.5, 0.5])
M = (np.arange(3)[:, None] - np.arange(3)) ** 2
EVERY_KIND = ["kl", "tsallis:0.5", "tsallis:2", "renyi:0.01", "renyi:0.9"]


@pytest.mark.parametrize(
    ("divergence", "reg", "value"),
    [
        ("kl", 0, 0.6),
        ("kl", 0.5, 0.9080033611087),
        ("renyi:1", 0.5, 0.9080033611087),
        ("tsallis:1", 0.5, 0.9080033611087),
        ("renyi:0.9999999999", 0.5, 0.9080033611087),
        ("tsallis:1.0000000001", 0.5, 0.9080033611087),
        ("renyi:0.5", 0.5, 0.8375866788484),
        ("renyi:0.01", 0.5, 0.6150227540925),
        ("renyi:0.9", 0.001, 0.6006931471806),
        ("renyi:0.3", 10, 1.3695039380150),
        ("tsallis:2", 0.5, 1.0296875),
        (dv.Tsallis(0.5), 0.5, 0.822779625),
    ],
)
def test_three_points(divergence, reg, value):
    assert solve(M, A, B, reg=reg, divergence=divergence).value == pytest.approx(value, abs=2e-9)


def test_quadratic_plan_has_exact_zeros():
    assert (solve(M, A, B, reg=0.5, divergence="tsallis:2").plan == 0).sum() == 3


@pytest.mark.parametrize("huge", [1e16, np.inf])
def test_a_huge_cost_costs_no_digits(huge):
    assert solve([[4, 1, 3], [2, 0, 5], [huge, 2, 2]]).value == pytest.approx(5 / 3, rel=1e-15)


@pytest.mark.parametrize("divergence", EVERY_KIND)
@pytest.mark.parametrize("huge", [1e9, 1e16, 1e30])
def test_a_huge_cost_does_not_loosen_the_tolerance(divergence, huge):
    cost = np.array([[4, 1, 3], [2, 0, 5], [huge, 2, 2]])
    result = solve(cost, A, B, reg=0.5, divergence=divergence)
    value, gap, error = certify(cost, A, B, result, 0.5, divergence)
    assert max(abs(gap), error, abs(value - result.value)) < 1e-8


def test_costs_far_from_zero():
    assert solve([[8, 9], [9, 8]], HALVES, HALVES, reg=0.01).value_linear == pytest.approx(8)


def test_empty_bins():
    result = solve(M, [0.5, 0, 0.5], [0, 0.5, 0.5], reg=0.5)
    assert result.value_linear == pytest.approx(0.535972, abs=1e-6)
    assert np.isfinite(result.potentials).all()


def test_integer_costs():
    assert_array_equal(solve(np.array([[3, 1], [1, 3]]), HALVES, HALVES).plan, [[0, 0.5], [0.5, 0]])


@pytest.mark.parametrize("divergence", EVERY_KIND)
@pytest.mark.parametrize("reg", [0, 1e-3, 10])
def test_forbidden_pair(divergence, reg):
    result = solve([[1, np.inf], [2, 3]], [0.25, 0.75], HALVES, reg=reg, divergence=divergence)
    assert_allclose(result.plan, [[0.25, 0], [0.25, 0.5]], atol=1e-9)
    assert result.value_linear == pytest.approx(2.25)


@pytest.mark.parametrize("divergence", EVERY_KIND)
def test_pairs_that_the_margins_force_to_zero(divergence):
    cost = np.where(np.tri(4, dtype=bool), 3.0 * np.eye(4), np.inf)
    result = solve(cost, reg=0.1, divergence=divergence)
    assert_allclose(result.plan, np.eye(4) / 4, rtol=1e-9, atol=0)
    if divergence == "kl":
        f, g = result.potentials
        assert_allclose(np.exp((f[:, None] + g - cost) / 0.1) / 16, result.plan, atol=1e-9)


def test_value_includes_the_regulariser():
    result = solve([[0, 1], [1, 0]], HALVES, HALVES, reg=1)
    assert (result.value_linear, result.value) == pytest.approx((0.268941, 0.379885), abs=1e-6)
    assert result.value == pytest.approx(result.value_linear + result.divergence)


def test_float32_points_far_from_the_origin():
    points = (np.arange(3) + 10000).astype(np.float32)[:, None]
    for cloud in points, np.hstack([points, points * 0 + 7]):
        result = solve_sample(cloud, cloud, A.astype(np.float32), B.astype(np.float32))
        assert result.value == pytest.approx(0.6, rel=1e-6)
        assert result.plan.dtype == np.float32


@pytest.mark.parametrize("divergence", EVERY_KIND)
def test_a_point_has_no_loss_against_itself(divergence):
    assert sinkhorn_divergence([[2, 5]], [[2, 5]], reg=1, divergence=divergence) == 0


def random_problem(seed):
    rng = np.random.default_rng(seed)
    return rng.random((12, 9)), rng.dirichlet(np.ones(12)), rng.dirichlet(np.ones(9))


def test_agrees_with_pot():
    cost, a, b = random_problem(0)
    assert_allclose(solve(cost, a, b).plan, ot.emd(a, b, cost), atol=1e-14)
    entropic = ot.sinkhorn(a, b, cost, 0.05, stopThr=1e-13)
    assert_allclose(solve(cost, a, b, reg=0.05).plan, entropic, atol=1e-9)
    quadratic = ot.smooth.smooth_ot_semi_dual(a, b, cost, 2.0, stopThr=1e-15)
    ours = solve(cost, a, b, reg=1.0, divergence="tsallis:2", reference=np.ones(cost.shape))
    assert_allclose(ours.plan, quadratic, atol=1e-6)


def test_unbalanced_agrees_with_pot():
    cost, a, b = random_problem(1)
    theirs = ot.sinkhorn_unbalanced(a, b, cost, 0.1, 0.5, stopThr=1e-14)
    assert_allclose(solve(cost, a, b, reg=0.1, unbalanced=0.5).plan, theirs, atol=1e-9)
