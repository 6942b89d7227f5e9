"""Values known in closed form or to 50 digits, and the inputs that are easy to get wrong."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from numba import njit
from numpy.testing import assert_allclose

from divergia import manifolds as m
from divergia._core import scalar
from divergia.manifolds import Euclidean, Lorentz, coefficients

# Computed on the embedded sphere or hyperboloid, with no Mobius formula.
CASES = json.loads(Path(__file__).with_name("stereographic_cases.json").read_text())


def leaf(value, dtype=torch.float64):
    return torch.tensor(value, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['kappa']}-{case['dist']:.2g}")
def test_stereographic_reference(case):
    x, y, v, kappa = case["x"], case["y"], case["v"], case["kappa"]
    space, jacobian = m.Stereographic(3, kappa), torch.autograd.functional.jacobian
    found = {
        "dist": space.dist(x, y),
        "log": space.log(x, y),
        "exp": space.exp(x, v),
        "transport": space.transport(x, y, v),
        "ddist_dkappa": jacobian(lambda k: m.Stereographic(3, k).dist(x, y), leaf(kappa)).numpy(),
        "dexp_dkappa": jacobian(lambda k: m.Stereographic(3, k).exp(x, v), leaf(kappa)).numpy(),
    }
    for name, value in found.items():
        assert_allclose(value, case[name], rtol=0, atol=case["rtol"] * np.abs(case[name]).max())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kappa", [-1e-6, -1e-9, 0.0, 1e-9, 1e-6])
def test_curvature_gradient_through_zero(kappa, dtype):
    kappa = leaf(kappa, dtype)
    distance = m.Stereographic(2, kappa).dist(leaf([0.3, 0.1], dtype), leaf([-0.2, 0.4], dtype))
    distance.backward()
    assert distance.dtype == dtype
    assert kappa.grad.item() == pytest.approx(-0.10884, abs=1e-5)


def test_coefficients_compile():
    @njit
    def compiled(k, xx, yy, ee):
        n = coefficients.separation(k, xx, yy, ee)
        return (
            coefficients.exp_coefficients(scalar, k, xx, (yy - xx - ee) / 2, ee)[1],
            coefficients.log_coefficients(scalar, k, xx, yy, ee, n)[1],
            coefficients.pull_back_factor(scalar, k, 4.0, 0.1),
        )

    for k in (-1.0, 1e-3, 0.7):
        n = coefficients.separation(k, 0.1, 0.3, 0.5)
        expected = (
            coefficients.exp_coefficients(np, k, 0.1, -0.15, 0.5)[1],
            coefficients.log_coefficients(np, k, 0.1, 0.3, 0.5, n)[1],
            0.45 if k < 0 else 1,
        )
        assert_allclose(compiled(k, 0.1, 0.3, 0.5), expected, rtol=1e-14)


def test_the_rim_of_the_ball():
    ball, x = m.Stereographic(2, -1.0), leaf([0.9999, 0.0])
    distance = ball.dist(x, [-0.9999, 0])
    distance.backward()
    assert distance.item() == pytest.approx(4 * np.arctanh(0.9999), rel=1e-12)
    assert x.grad[0].item() == pytest.approx(2 / (1 - 0.9999**2), rel=1e-9)
    with pytest.raises(ValueError, match="x is not on Stereographic"):
        ball.dist([2, 0], [0, 0])
    for dtype in (np.float32, np.float64):
        assert ball.contains(ball.exp0(np.array([1e6, 3], dtype)))


def test_antipodes():
    space = m.Stereographic(2, 1.0)
    assert space.dist([1, 0], [-1, 0]) == pytest.approx(np.pi, rel=1e-15)
    assert np.pi - space.dist([1, 0], [-1, 1e-9]) == pytest.approx(1e-9, rel=1e-5)
    assert m.Sphere(2).dist([1, 0], [-1, 0]) == np.pi
    assert_allclose(m.Sphere(2).log([1, 0], [-1, 1e-9]), [0, np.pi - 1e-9])
    for manifold in (space, m.Sphere(2)):
        with pytest.raises(ValueError, match="antipode"):
            manifold.log([1, 0], [-1, 0])


@pytest.mark.parametrize("kappa", [-1.0, 0.0, 0.5])
def test_mobius_operations(kappa):
    space = m.Stereographic(3, kappa)
    x, y = space.random_point(2, random_state=0)
    top = (1 - 2 * kappa * x @ y - kappa * y @ y) * x + (1 + kappa * x @ x) * y
    bottom = 1 - 2 * kappa * x @ y + kappa**2 * (x @ x) * (y @ y)
    assert_allclose(space.mobius_add(x, y), top / bottom)
    assert_allclose(space.mobius_scale(2, x), space.mobius_add(x, x))
    assert_allclose(space.mobius_matvec(2 * np.eye(3), x), space.mobius_add(x, x))
    assert_allclose(space.mobius_matvec(np.eye(4, 3), x), [*x, 0])
    assert_allclose(space.conformal_factor(x), 2 / (1 + kappa * x @ x))


def test_close_points_on_the_sphere():
    x = leaf([0.6, 0.8], torch.float32)
    distance = m.Sphere(2).dist(x, x.detach())
    distance.backward()
    assert distance == 0
    assert not x.grad.any()
    assert m.Sphere(2).dist([1, 0], [1, 1e-9]) == pytest.approx(1e-9, rel=1e-14)


def test_lorentz_is_the_poincare_ball():
    x, y = m.Lorentz(3).random_point(2, random_state=0)
    in_ball = m.Stereographic(3, -1.0).dist(x[1:] / (1 + x[0]), y[1:] / (1 + y[0]))
    assert_allclose(m.Lorentz(3).dist(x, y), in_ball)
    assert_allclose(m.Lorentz(1).dist([1, 0], [np.cosh(40), np.sinh(40)]), 40)


def test_spd_gradient_at_repeated_eigenvalues():
    x, logs = leaf(np.eye(3)), np.log([2, 3, 4])
    m.SPD(3).dist(x, np.diag([2, 3, 4])).backward()
    assert_allclose(x.grad.numpy(), -np.diag(logs) / np.linalg.norm(logs), atol=1e-14)


@pytest.mark.parametrize("spectrum", [[2, 2, 2], [2, 2, 5], [2, 2 + 1e-9, 2.001]])
def test_spd_maps_have_two_derivatives_at_repeated_eigenvalues(spectrum):
    space, other = m.SPD(3), torch.diag(torch.tensor(spectrum, dtype=torch.float64))

    def maps(x):
        x = (x + x.T) / 2
        return space.log(x, other) + space.exp(x, other / 5) + space.transport(x, other, other)

    assert torch.autograd.gradcheck(maps, leaf(np.eye(3)), fast_mode=True)
    assert torch.autograd.gradgradcheck(maps, leaf(np.eye(3)), fast_mode=True)


def test_spd_distance_between_ill_conditioned_matrices():
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    x, y = turn @ np.diag([1, 1e-10]) @ turn.T, turn @ np.diag([1e-10, 1]) @ turn.T
    assert_allclose(m.SPD(2).dist(x, y), np.sqrt(2) * np.log(1e10), rtol=1e-6)


def test_grassmann_ignores_the_basis():
    from scipy.linalg import subspace_angles

    space, turn = m.Grassmann(6, 2), np.array([[0.6, 0.8], [0.8, -0.6]])
    x, y = space.random_point(2, random_state=0)
    v = space.random_tangent(x, random_state=1)
    assert_allclose(space.dist(x, y @ turn), np.linalg.norm(subspace_angles(x, y)))
    assert_allclose(space.dist(np.eye(6, 2), np.eye(6, 2, -2)), np.pi / np.sqrt(2))
    for carry in (space.transport, space.parallel_transport):
        assert_allclose(carry(x, y @ turn, v), carry(x, y, v) @ turn, atol=1e-14)


def test_stiefel_of_one_column_is_the_sphere_and_long_steps_stay_on_it():
    x, y = m.Sphere(4).random_point(2, random_state=0)
    assert_allclose(m.Stiefel(4, 1).log(x[:, None], y[:, None])[:, 0], m.Sphere(4).log(x, y))
    frame = m.Stiefel(4, 2).retract(np.eye(4, 2), np.outer([0, 0, 1e12, 0], [1, 1]))
    assert_allclose(frame.T @ frame, np.eye(2), atol=1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: m.Sphere(2).dist([[1, 0], [1, 1]], [0, 1]), r"x\[1\] is not on Sphere"),
        (lambda: m.Sphere(2).exp([1, 0], [1, 1]), "v is not tangent"),
        (lambda: m.Sphere(2).project_point([0, 0]), "no nearest point"),
        (lambda: m.SPD(2).check_point([np.eye(2), [[1, -1], [-1, 1]]]), r"x\[1\].*definite"),
        (lambda: m.SPD(2).check_point(torch.tensor([[1, 2], [2, 1]])), "definite"),
        (lambda: m.SPD(2).check_point([[2, 1], [0, 2]]), "symmetric"),
        (lambda: m.Simplex(2).exp([0.5, 0.5], [1, -1]), "leaves the simplex"),
        (lambda: m.Lorentz(1).check_point([-1, 0]), "not on Lorentz"),
        (lambda: m.Lorentz(1).exp([1, 0], [0, 1e4]), "range of float64"),
        (lambda: m.Stiefel(2, 3), "at most n"),
        (lambda: m.Stereographic(2, np.nan), "kappa must be finite"),
        (lambda: m.Product(m.Sphere(2), 3), "must be a manifold"),
        (lambda: m.Stiefel(3, 1).dist(leaf(np.eye(3, 1)), np.eye(3, 1, -1)), "no gradient"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(("dtype", "radius"), [(np.float64, 22), (np.float32, 9)])
def test_lorentz_far_from_the_origin(dtype, radius):
    space, way = Lorentz(2), np.array([0.6, 0.8])
    x, y = (np.array([np.cosh(r), *np.sinh(r) * way], dtype) for r in (radius, radius + 1))
    v = space.log(x, y)
    lengths = space.dist(x, y), space.norm(x, v), space.norm(y, space.transport(x, y, v))
    np.testing.assert_allclose(lengths, 1, 1e-4)
    np.testing.assert_allclose(space.exp(x, v), y, 1e-4)
    np.testing.assert_allclose(space.dist(np.array([1, 0, 0], dtype), x), radius, 1e-4)


@pytest.mark.parametrize("scale", [1e-200, 1e200, np.float32(1e-25), np.float32(1e25)])
def test_lengths_whose_squares_leave_the_range_of_floats(scale):
    v = np.array([3, 4], type(scale)) * scale
    np.testing.assert_allclose(Euclidean(2).dist(0 * v, v), 5 * scale, 1e-6)


@pytest.mark.parametrize("size", [1e-9, 0.004, 0.5, 30.0])
def test_frames_against_scipy_at_every_length_of_step(size):
    from scipy.linalg import expm, polar, subspace_angles

    rotations, planes = m.Stiefel(4, 4), m.Grassmann(4, 2)
    x = rotations.random_point(random_state=0)
    v = size * rotations.random_tangent(x, random_state=1)
    y = rotations.exp(x, v)
    assert_allclose(y, x @ expm(x.T @ v), atol=1e-12)
    for step in (v, 0.06 * v / size):
        assert_allclose(rotations.retract(x, step), polar(x + step)[0], atol=1e-14)
    expected = np.linalg.norm(subspace_angles(x[:, :2], y[:, :2]))
    assert_allclose(planes.dist(x[:, :2], y[:, :2]), expected, rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize("space", [m.Stiefel(6, 3), m.Stiefel(4, 4), m.Grassmann(6, 3)], ids=repr)
def test_frames_follow_a_tangent_saved_with_four_digits(space):
    x = space.random_point(20, random_state=0)
    v = space.random_tangent(x, random_state=1)
    end = space.exp(x, v.round(4))
    assert_allclose(end, space.exp(x, v), atol=2e-4)
    assert_allclose(end.mT @ end - np.eye(space.shape[1]), 0, atol=1e-14)


@pytest.mark.parametrize(("dtype", "length"), [(np.float64, 1e5), (np.float32, 1e3)])
def test_a_long_stiefel_geodesic_loses_digits_only_in_proportion(dtype, length):
    # The first column turns in a plane that the second is no part of.
    x, v, expected = np.eye(3, 2, dtype=dtype), np.zeros((3, 2), dtype), np.eye(3, 2)
    v[2, 0], expected[:, 0] = length, (np.cos(length), 0, np.sin(length))
    assert_allclose(m.Stiefel(3, 2).exp(x, v), expected, atol=4 * length * np.finfo(dtype).eps)
