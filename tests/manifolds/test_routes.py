"""Kernels, blocks and torch's transforms each agree with the formulas on whole arrays."""

import mpmath
import numpy as np
import pytest
import torch
from manifolds.catalogue import chart_ball, nearby
from numba import njit
from numpy.testing import assert_allclose
from torch import func
from torch.autograd import forward_ad

from divergia import manifolds as m
from divergia.manifolds import circular

FUSED = [m.Sphere(3), m.Lorentz(2), *(m.Stereographic(3, k) for k in (-2.0, 0.0, 30.0))]
ARGUMENTS = {
    **dict.fromkeys(["dist", "squared_dist", "log"], "xy"),
    **dict.fromkeys(["exp", "retract"], "xv"),
    **dict.fromkeys(["gradient", "project"], "xw"),
    "transport": "xyv",
}


def scattered(space, n, dtype=np.float64):
    """Return far points, long tangents and ambient vectors, by their letters."""
    rng = np.random.default_rng(0)
    x, y = space.random_point(2, n, random_state=rng)
    if getattr(space, "kappa", 0) > 0:
        x, y = 2 * x, 2 * y
    v = space.random_tangent(x, random_state=rng) * rng.lognormal(-2, 1.2, (n, 1))
    arrays = {"x": x, "y": y, "v": v, "w": rng.standard_normal(x.shape)}
    return {name: array.astype(dtype) for name, array in arrays.items()}


@pytest.mark.parametrize("space", [*FUSED, m.Sphere(2) * m.Stereographic(2) ** 2], ids=repr)
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_kernels(space, dtype, rtol):
    given = scattered(space, 500, dtype)
    for name, letters in ARGUMENTS.items():
        arrays = [given[letter] for letter in letters]
        expected = getattr(space.unchecked(), name)(*(a.astype(float) for a in arrays))
        found = space._fused(name, *arrays)
        assert found.dtype == dtype
        assert_allclose(found, expected, rtol=rtol, atol=rtol, err_msg=name)


@pytest.mark.parametrize("shapes", [[(5, 1), (70,)], [(3, 4), (3, 1)], [(2, 1, 3), (4, 1)]])
def test_kernels_broadcast(shapes):
    space = m.Stereographic(3)
    x, y = (space.random_point(*shape, random_state=len(shape)) / 2 for shape in shapes)
    y = y[..., ::-1]
    assert_allclose(space.dist(x, y), space.unchecked().dist(x, y))
    assert_allclose(space.transport(y, x, y), space.unchecked().transport(y, x, y))


@pytest.mark.parametrize("space", [m.Simplex(3), m.SPD(2), m.Grassmann(3, 2)], ids=repr)
def test_blocks_answer_and_name_a_fault_by_its_place_in_the_whole(space):
    x, y = space.random_point(2, 1, random_state=0), space.random_point(20_000, random_state=1)
    assert_allclose(space.dist(x, y)[:, ::97], space.unchecked().dist(x, y[::97]))
    y[19_000] *= -2
    with pytest.raises(ValueError, match=r"y\[19000\] is not on"):
        space.dist(x, y)


def test_a_subclass_is_not_bypassed():
    class Doubled(m.Sphere):
        def _squared_dist(self, xp, x, y):
            return 4 * super()._squared_dist(xp, x, y)

    assert_allclose(Doubled(2).dist([1, 0], [0, 1]), np.pi)
    assert_allclose((Doubled(2) ** 1).dist([[1, 0]], [[0, 1]]), np.pi)


def test_compiled_circular_functions():
    @njit
    def all_four(x):
        return circular.sin(x), circular.tan(x), circular.atan(x), circular.sinh(x)

    exact = mpmath.sin, mpmath.tan, mpmath.atan, mpmath.sinh
    for x in [*np.geomspace(1e-9, 700, 150), *np.linspace(0, 7, 150), np.pi]:
        assert_allclose(all_four(x), [float(f(x)) for f in exact], rtol=1e-15)
    assert all_four(np.inf)[2] == np.pi / 2


@pytest.mark.parametrize("space", FUSED, ids=repr)
@pytest.mark.parametrize("name", ["dist", "squared_dist"])
def test_fused_gradients(space, name):
    x, y = (torch.tensor(scattered(space, 6)[letter]).requires_grad_() for letter in "xy")
    value, weights = getattr(space, name)(x[:, None], y), torch.arange(36.0).reshape(6, 6)
    assert "_Distance" in value.grad_fn.name()
    traced = getattr(space.unchecked(torch), name)(x[:, None], y)
    torch.testing.assert_close(*(torch.autograd.grad(v, (x, y), weights) for v in (value, traced)))


def test_a_vectorised_jacobian():
    x = torch.tensor(FUSED[0].random_point(2, random_state=0))

    def apart(x):
        return FUSED[0].dist(x, [1, 0, 0])

    jacobian = torch.autograd.functional.jacobian
    torch.testing.assert_close(jacobian(apart, x, vectorize=True), jacobian(apart, x))


def test_second_derivatives_when_one_point_is_made_from_the_other():
    space, x = m.Stereographic(2), torch.tensor([0.3, 0.2], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: space.dist(x, x / 2), x)
    torch.testing.assert_close(
        *(torch.autograd.grad(space.dist(x, x / 2), x, create_graph=b) for b in (False, True))
    )


@pytest.mark.parametrize(("dtype", "radius"), [(np.float64, 20), (np.float32, 7)])
def test_lorentz_gradient_far_from_the_origin(dtype, radius):
    space, way = m.Lorentz(2), np.array([0.6, 0.8])
    x, y = (np.array([np.cosh(r), *np.sinh(r) * way], dtype) for r in (radius, radius + 1))
    leaf = torch.tensor(x, requires_grad=True)
    space.dist(leaf, y).backward()
    assert_allclose(space.gradient(x, leaf.grad.numpy()), -space.log(x, y), rtol=1e-3)


@pytest.mark.parametrize(
    "space",
    [m.SPD(2), m.Grassmann(4, 2), m.Simplex(3), m.Lorentz(2), m.Sphere(3) * m.Stereographic(2, 1)],
    ids=repr,
)
def test_transforms(space):
    x, v, y = map(torch.tensor, nearby(space, 2))

    def cost(t, x, v, y):
        moved = space.exp(x, t * v)
        return space.squared_dist(moved, y) + space.inner(moved, *[space.log(moved, y)] * 2)

    # Along the geodesic to y, the cost is 2 (0.4 (1 - t))^2.
    t, one = torch.full((2,), 0.25).double(), (x[0], v[0], y[0])
    assert_allclose(func.vmap(cost)(t, x, v, y), 0.18)
    assert_allclose(func.vmap(func.grad(cost))(t, x, v, y), -0.48)
    assert_allclose(func.hessian(cost)(t[0], *one), 0.64)
    with forward_ad.dual_level():
        value = cost(forward_ad.make_dual(t[0], torch.ones_like(t[0])), *one)
        assert_allclose(forward_ad.unpack_dual(value).tangent, -0.48)


def test_transforms_in_the_curvature_and_of_constants():
    x, y = torch.tensor([[0.3, 0.1], [-0.2, 0.4]], dtype=torch.float64)
    slope = func.grad(lambda k: m.Stereographic(2, k).dist(x, y))
    assert_allclose(func.vmap(slope)(torch.zeros(2).double()), -0.10884, atol=1e-5)
    scaled = func.grad(lambda c: c * m.Stereographic(2, 0.0).dist(x, y))
    assert_allclose(scaled(torch.ones(()).double()), 2 * (x - y).norm())


def test_transforms_keep_the_checks():
    points, ball = torch.tensor([[0.1, 0.0], [2.0, 0.0]]), m.Stereographic(2)
    with pytest.raises(ValueError, match="x is not on Stereographic"):
        func.vmap(ball.log0)(points)
    with pytest.raises(ValueError, match="v must be finite"):
        func.jacrev(ball.exp0)(points / 0)
    with pytest.raises(ValueError, match=r"torch\.func"):
        func.vmap(chart_ball().norm)(points / 4, points)
