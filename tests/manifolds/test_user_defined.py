"""LevelSet and Chart, against closed forms."""

import numpy as np
import pytest
import torch
from manifolds.catalogue import chart_ball, level_sphere
from numpy.testing import assert_allclose

from divergia import ConvergenceError
from divergia import manifolds as m

TORCH_SPHERE = m.LevelSet(lambda x: torch.sum(x**2) - 1)
TORCH_BALL = m.Chart(lambda x: 4 / (1 - x @ x) ** 2 * torch.eye(2, dtype=x.dtype))


@pytest.mark.parametrize(
    ("own", "closed", "x", "y"),
    [
        (level_sphere(), m.Sphere(3), [1, 0, 0], [-0.96, 0.168, 0.224]),
        (chart_ball(), m.Stereographic(2, -1.0), [0.95, 0], [0, 0.9]),
    ],
)
def test_long_geodesics(own, closed, x, y):
    v = closed.random_tangent(x, random_state=0)
    assert_allclose(own.log(x, y), closed.log(x, y), atol=1e-8)
    assert_allclose(own.parallel_transport(x, y, v), closed.transport(x, y, v), atol=1e-8)


@pytest.mark.parametrize(
    ("own", "closed"), [(TORCH_SPHERE, m.Sphere(3)), (TORCH_BALL, m.Stereographic(2, -1.0))]
)
def test_torch_supplies_the_derivatives(own, closed):
    x = closed.random_point(random_state=0)
    v, df = closed.random_tangent(x, random_state=1), np.cos(x)
    assert_allclose(own.exp(x, v), closed.exp(x, v), atol=1e-10)
    assert_allclose(own.hessian(x, df, 3 * v, v), closed.hessian(x, df, 3 * v, v), atol=1e-13)


def test_ellipsoid_reference():
    diagonal = torch.tensor([1.0, 2.0, 4.0], dtype=torch.float64)
    space = m.LevelSet(lambda x: diagonal @ x**2 - 1)
    p, v = np.array([0.5, 0.5, 0.25]), np.array([0.25, -0.25, 0.125])
    assert_allclose(space.gradient(p, 3 * p**2), [11 / 24, 1 / 6, -19 / 48], rtol=1e-10)
    assert_allclose(v @ space.hessian(p, 3 * p**2, 6 * p * v, v), 97 / 384, rtol=1e-10)
    expected = [0.7215549442140351, 0.19310988842807024, 0.31810988842807024]
    assert_allclose(space.retract(p, v), expected, rtol=1e-10)


def test_two_equations_in_different_units():
    circle = m.LevelSet(lambda x: torch.stack([1e12 * (x @ x - 1), 1e-12 * x[2]]), 3)
    assert circle.dim == 1
    assert not circle.contains([0.8, 0, 0.6])
    assert_allclose(circle.exp([1, 0, 0], [0, 1, 0]), [np.cos(1), np.sin(1), 0], atol=1e-10)


def test_polar_coordinates():
    polar = m.Chart(lambda x: torch.diag(torch.stack([torch.ones_like(x[0]), x[0] ** 2])))
    assert_allclose(polar.christoffel([2, 1]), [[[0, 0], [0, -2]], [[0, 0.5], [0.5, 0]]])
    assert_allclose(polar.flat([2, 1], [1, 1]), [1, 4])

    def cartesian(x):
        return x[0] * torch.stack([torch.cos(x[1]), torch.sin(x[1])])

    assert_allclose(polar.push_forward(cartesian, [2, 0], [[1, 0], [0, 1]]), [[1, 0], [0, 2]])


@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_errors():
    with pytest.raises(ValueError, match="rank-deficient"):
        m.LevelSet(lambda x: x[0] * x[1]).project([0, 0], [1, 0])
    with pytest.raises(ValueError, match="rank 1, not 2"):
        m.LevelSet(lambda x: torch.stack([x[0], 2 * x[0]])).project([0, 1, 1], [1, 0, 0])
    with pytest.raises(m.StepTooLongError):
        level_sphere().retract([1, 0, 0], [0, 1.5, 0])
    with pytest.raises(ConvergenceError, match="cut locus"):
        level_sphere(2).log([1, 0], [-1, 0])
    with pytest.raises(ValueError, match="needs jac"):
        m.LevelSet(lambda x: np.linalg.norm(x) - 1).check_point([1, 0])
    with pytest.raises(ValueError, match="needs hessp"):
        m.LevelSet(lambda x: x @ x - 1, jac=lambda x: 2 * x).exp([1, 0], [0, 1])
    with pytest.raises(ValueError, match=r"torch\.stack"):
        m.Chart(lambda x: torch.tensor([[1, 0], [0, x[0] ** 2]])).christoffel([2, 1])
    with pytest.raises(ValueError, match="not on the Chart"):
        chart_ball().norm([2, 0], [1, 0])
