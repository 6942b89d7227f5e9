"""The Frechet mean, zeros of vector fields, and the derivative checks."""

import numpy as np
import pytest
import torch
from manifolds.catalogue import ALL, CLOSED_FORM, nearby
from numpy.testing import assert_allclose

from divergia import ConvergenceError
from divergia import manifolds as m
from divergia.optimize import check_gradient, check_hessian, check_retraction, frechet_mean, root

A = np.diag([1.0, 2.0, 4.0])


@pytest.mark.parametrize("space", ALL, ids=repr)
def test_the_mean_of_two_points_is_on_their_geodesic(space):
    x, v, y = nearby(space)
    mean = frechet_mean([x, y, x], [3, 1, 0], manifold=space).x
    assert space.dist(mean, space.exp(x, v / 4)) < 1e-8


@pytest.mark.parametrize("space", CLOSED_FORM, ids=repr)
def test_logs_cancel_at_the_mean(space):
    points = space.random_point(20, random_state=0)
    mean = frechet_mean(points, manifold=space).x
    assert space.norm(mean, space.log(mean, points).mean(0)) < 1.01e-8
    assert space.dist(frechet_mean(points[:1], manifold=space).x, points[0]) < 1e-12
    single = frechet_mean(torch.tensor(points).float(), manifold=space).x
    assert single.dtype == torch.float32
    assert space.dist(single.numpy(), mean) < 1e-4


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_mean_of_commuting_matrices_is_geometric(scale):
    turn = m.Stiefel(12, 12).random_point(random_state=0)
    logs = 2 * np.random.default_rng(0).standard_normal((60, 1, 12))
    result = frechet_mean(scale * (turn * np.exp(logs)) @ turn.T, manifold=m.SPD(12))
    assert_allclose(result.x / scale, (turn * np.exp(logs.mean(0))) @ turn.T, atol=1e-8)


@pytest.mark.parametrize(("digits", "error"), [(2, 1e-7), (5, 1e-3)])
def test_mean_of_ill_conditioned_matrices(digits, error):
    space = m.SPD(6)
    points = space.exp(np.eye(6), 4 * space.log(np.eye(6), space.random_point(30, random_state=0)))
    mixing = m.Stiefel(6, 6).random_point(random_state=1) * np.logspace(0, -digits, 6)
    mixed = frechet_mean(mixing @ points @ mixing.T, manifold=space).x
    assert space.dist(mixed, mixing @ frechet_mean(points, manifold=space).x @ mixing.T) < error


@pytest.mark.parametrize(
    ("points", "weights", "message"),
    [
        ([[1, 0], [1, 1]], None, r"points\[1\] is not on"),
        ([1, 0], None, "stack"),
        (np.empty((0, 2)), None, "one or more"),
        ([[1, 0]], [-1], "non-negative"),
        ([[1, 0]], [0], "all be 0"),
        ([[1, 0]], [1, 1], "weights must have shape"),
    ],
)
def test_mean_errors(points, weights, message):
    with pytest.raises(ValueError, match=message):
        frechet_mean(points, weights, manifold=m.Sphere(2))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_root_finds_a_saddle(scale):
    result = root(
        lambda x: scale * (A @ x - (x @ A @ x) * x),
        m.Sphere(3).project_point([0.2, 1, 0.1]),
        manifold=m.Sphere(3),
        jvp=lambda x, v: scale * (A @ v - 2 * (v @ A @ x) * x - (x @ A @ x) * v),
    )
    assert_allclose(result.x, [0, 1, 0], atol=1e-8)
    assert result.n_iter <= 6


def test_root_of_a_torch_field_that_is_no_gradient():
    ball, target = m.Stereographic(2, -1.0), torch.tensor([0.5, -0.3], dtype=torch.float64)
    swirl = torch.tensor([[1, 2], [-2, 1]], dtype=torch.float64)
    result = root(lambda x: swirl @ ball.log(x, target), [-0.2, 0.4], manifold=ball)
    assert_allclose(result.x, target.numpy(), atol=1e-8)


def test_root_failures():
    with pytest.raises(ConvergenceError):
        root(lambda x: x * x + 1, [1.0], jvp=lambda x, v: 2 * x * v)
    with pytest.raises(ValueError, match="not tangent"):
        root(lambda x: A @ x, [0.6, 0.8, 0], manifold=m.Sphere(3), jvp=lambda x, v: A @ v)


@pytest.mark.parametrize("space", [s for s in ALL if not isinstance(s, m.Grassmann)], ids=repr)
def test_checks_pass_right_derivatives_and_fail_wrong_ones(space):
    x = nearby(space)[0]

    def cost(x):
        return np.sum(np.sin(x))

    def hessp(x, v):
        return -np.sin(x) * v

    assert check_gradient(cost, x, manifold=space, jac=np.cos)
    assert not check_gradient(cost, x, manifold=space, jac=lambda x: 1.01 * np.cos(x))
    assert check_hessian(cost, x, manifold=space, jac=np.cos, hessp=hessp)
    wrong = check_hessian(cost, x, manifold=space, jac=np.cos, hessp=lambda x, v: hessp(x, v) + v)
    assert not wrong
    assert wrong.order == pytest.approx(2, abs=0.1)


def test_hessian_check_on_exact_and_skew_models():
    keywords = {"fun": lambda x: x @ x, "x": np.zeros(2), "jac": lambda x: 2 * x}
    assert check_hessian(**keywords, hessp=lambda x, v: 2 * v)
    assert not check_hessian(**keywords, hessp=lambda x, v: 2 * v + v[::-1] * [1, -1])


@pytest.mark.parametrize("space", ALL, ids=repr)
def test_retractions_pass(space):
    check = check_retraction(space)
    assert check
    assert (check.order > 2.7) != isinstance(space, m.Chart | m.Simplex)


def test_a_false_retraction_fails():
    class Hasty(m.Sphere):
        def _retract(self, xp, x, v):
            return super()._retract(xp, x, 1.01 * v)

    assert not check_retraction(Hasty(3))
