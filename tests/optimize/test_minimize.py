"""Every method crossed with known optima."""

import numpy as np
import pytest
import torch
from manifolds.catalogue import ALL, chart_ball, level_sphere, nearby
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der, rosen_hess_prod

from divergia import ConvergenceError
from divergia import manifolds as m
from divergia.optimize import minimize
from divergia.optimize.rules import AdamSettings, AdamState, adam_step

SEARCHING = ["gradient-descent", "cg", "lbfgs", "newton", "trust-region"]
METHODS = [*SEARCHING, "adam", "momentum"]
TURN = m.Stiefel(8, 8).random_point(random_state=0)
A = TURN @ np.diag(np.arange(1.0, 9)) @ TURN.T
START = m.Sphere(8).random_point(random_state=1)


def rayleigh(x0=START, scale=1.0, offset=0.0, **keywords):
    defaults = {
        "manifold": m.Sphere(8),
        "jac": lambda x: 2 * scale * A @ x,
        "hessp": lambda x, v: 2 * scale * A @ v,
    }
    return minimize(lambda x: offset + scale * np.vdot(x, A @ x), x0, **(defaults | keywords))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("space", "least"),
    [(m.Sphere(8), 1), (m.Stiefel(8, 3), 6), (m.Grassmann(8, 3), 6), (level_sphere(8), 1)],
    ids=repr,
)
def test_least_eigenvalues(space, least, method):
    x0 = space.random_point(random_state=2)
    x0.flags.writeable = False
    result = rayleigh(x0, manifold=space, method=method)
    assert result.converged
    assert result.fun == pytest.approx(least, abs=1e-12)
    assert space.norm(result.x, space.gradient(result.x, 2 * A @ result.x)) <= 1.001e-8
    assert len(result.history["fun"]) == result.n_iter + 1


@pytest.mark.parametrize("method", SEARCHING)
@pytest.mark.parametrize("space", ALL, ids=repr)
def test_nearest_point_on_every_manifold(space, method):
    x0, _, y = nearby(space)
    if isinstance(space, m.Grassmann):
        gap, jac = (lambda x: x - y @ (y.T @ x)), (lambda x: 2 * gap(x))
        hessp = lambda x, v: jac(v)  # noqa: E731
    else:
        gap, jac, hessp = (lambda x: x - y), (lambda x: 2 * (x - y)), (lambda x, v: 2 * v)
    cost = lambda x: np.sum(gap(x) ** 2)  # noqa: E731
    result = minimize(cost, x0, manifold=space, jac=jac, hessp=hessp, method=method)
    assert result.fun < 1e-13


@pytest.mark.parametrize("method", SEARCHING[1:])
def test_rosenbrock(method):
    x0 = [-12, 10]
    result = minimize(rosen, x0, jac=rosen_der, hessp=rosen_hess_prod, method=method)
    assert_allclose(result.x, 1, atol=1e-7)


@pytest.mark.parametrize("method", SEARCHING)
@pytest.mark.parametrize(("scale", "offset"), [(1e-14, 0), (1e14, 0), (1, 1e9), (1, -1)])
def test_the_answer_ignores_the_costs_units_and_origin(method, scale, offset):
    result = rayleigh(scale=scale, offset=offset, method=method)
    assert m.Sphere(8).dist(result.x, TURN[:, 0] * np.sign(result.x @ TURN[:, 0])) < 1e-7


def nearest_in_ball(space, target, scale, method):
    return minimize(
        lambda x: scale * np.sum((x - target) ** 2),
        [-0.9, 0.1],
        manifold=space,
        jac=lambda x: 2 * scale * (x - target),
        hessp=lambda x, v: 2 * scale * v,
        method=method,
        max_iter=200,
        strict=False,
    )


@pytest.mark.parametrize("method", SEARCHING)
@pytest.mark.parametrize("space", [m.Stereographic(2, -1.0), chart_ball()], ids=repr)
def test_a_steep_cost_is_not_thrown_to_the_rim(space, method):
    assert_allclose(nearest_in_ball(space, [0.6, 0.3], 1e3, method).x, [0.6, 0.3], atol=1e-8)


@pytest.mark.parametrize("method", SEARCHING)
@pytest.mark.parametrize("target", [[0.9, 0.3], [2, 0]])
def test_the_rim_is_not_mistaken_for_a_minimum(target, method):
    result = nearest_in_ball(m.Stereographic(2, -1.0), target, 1, method)
    assert result.converged == np.allclose(result.x, target, atol=1e-5)


@pytest.mark.parametrize("method", SEARCHING)
def test_a_minimum_on_the_edge_of_the_simplex(method):
    target = np.array([0.9, 0.5, -1.0])
    result = minimize(
        lambda x: np.sum((x - target) ** 2),
        [0.001, 0.009, 0.99],
        manifold=m.Simplex(3),
        jac=lambda x: 2 * (x - target),
        hessp=lambda x, v: 2 * v,
        method=method,
    )
    assert_allclose(result.x, [0.7, 0.3, 0], atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("offset", [0, -1])
def test_a_start_at_the_optimum_is_returned(method, offset):
    result = rayleigh(TURN[:, 0], offset=offset, method=method)
    assert (result.converged, result.n_iter) == (True, 0)
    assert_array_equal(result.x, TURN[:, 0])


@pytest.mark.parametrize("method", SEARCHING)
def test_a_minimum_at_the_origin_of_a_level_set(method):
    centre = np.array([0.6, 0.8])
    circle = m.LevelSet(
        lambda x: np.sum((x - centre) ** 2) - 1,
        jac=lambda x: 2 * (x - centre),
        hessp=lambda x, v: 2 * v,
    )
    keywords = {"jac": lambda x: centre, "hessp": lambda x, v: 0 * v, "method": method}
    result = minimize(lambda x: centre @ x, [1.6, 0.8], manifold=circle, tol=1e-12, **keywords)
    assert_allclose(result.x, 0, atol=1e-11)


def test_an_unbounded_cost_is_named():
    with pytest.raises(ValueError, match="no minimum"):
        minimize(np.sum, np.zeros(3), jac=np.ones_like)


def test_default_method():
    assert rayleigh().method == "trust-region"
    assert rayleigh(hessp=None).method == "lbfgs"
    first_order = m.LevelSet(lambda x: x @ x - 1, jac=lambda x: 2 * x)
    assert rayleigh(manifold=first_order).method == "lbfgs"


@pytest.mark.parametrize("method", [None, "newton"])
@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_a_torch_cost_needs_no_derivatives(method, convert):
    space, target = m.SPD(3), torch.tensor(np.diag([2.0, 2, 4]))
    with torch.no_grad():
        result = minimize(
            lambda x: space.squared_dist(x, target),
            convert(np.eye(3)),
            manifold=space,
            method=method,
        )
    assert type(result.x) is type(convert(np.eye(3)))
    assert_allclose(np.asarray(result.x), target.numpy(), atol=1e-7)


def test_single_precision_batches_and_joint_gradients():
    single = torch.tensor(A).float()
    result = minimize(lambda x: x @ single @ x, torch.tensor(START).float(), manifold=m.Sphere(8))
    assert result.x.dtype == torch.float32
    assert result.fun == pytest.approx(1, abs=1e-5)
    assert rayleigh(START.astype(np.float32)).x.dtype == np.float32
    rows = m.Sphere(8).random_point(5, random_state=0)
    result = minimize(
        lambda x: (np.vdot(x, x @ A), 2 * x @ A), rows, manifold=m.Sphere(8), jac=True
    )
    assert result.fun == pytest.approx(5)


@pytest.mark.parametrize(
    ("method", "peer", "options"),
    [
        ("adam", torch.optim.Adam, {"lr": 0.1}),
        ("adam", torch.optim.Adam, {"lr": 0.1, "amsgrad": True, "betas": (0.8, 0.5)}),
        ("momentum", torch.optim.SGD, {"lr": 0.01, "momentum": 0.9}),
        ("momentum", torch.optim.SGD, {"lr": 0.01, "momentum": 0.5, "nesterov": True}),
    ],
)
def test_euclidean_steps_are_torchs(method, peer, options):
    x = torch.tensor(START, requires_grad=True)
    optimizer = peer([x], **options)
    for _ in range(20):
        x.grad = 2 * torch.tensor(A) @ x.detach()
        optimizer.step()
    result = rayleigh(manifold=None, method=method, options=options, max_iter=20, strict=False)
    assert_allclose(result.x, x.detach().numpy(), atol=1e-13)


def test_adam_adapts_each_factor_of_a_product():
    space = m.Lorentz(2) ** 2 * m.SPD(2)
    x = space.random_point(random_state=0)
    rows, matrix = space.split(space.random_tangent(x, random_state=1))
    grad = space.join(rows * [[1], [1e3]], matrix * 50)
    y, _ = adam_step(space.unchecked(), x, grad, AdamState(0, 0, 0), 1, AdamSettings(lr=0.1))
    (rows, matrix), (new_rows, new_matrix) = space.split(x), space.split(y)
    assert_allclose(
        [*m.Lorentz(2).dist(rows, new_rows), m.SPD(2).dist(matrix, new_matrix)], 0.1, 1e-6
    )


def test_callback_and_iteration_limit():
    seen = []
    result = rayleigh(callback=lambda state: seen.append(state.fun) or state.n_iter == 2)
    assert (result.converged, result.n_iter) == (False, 2)
    assert_array_equal(seen, result.history["fun"][1:])
    with pytest.raises(ConvergenceError, match="max_iter=1") as caught:
        rayleigh(max_iter=1)
    assert caught.value.result.n_iter == 1


@pytest.mark.parametrize("method", SEARCHING)
def test_a_wrong_gradient_is_reported(method):
    with pytest.raises(ConvergenceError, match="check_gradient"):
        rayleigh(jac=lambda x: -2 * A @ x, method=method)


@pytest.mark.parametrize("method", METHODS)
def test_nan_costs(method):
    keywords = {"jac": lambda x: 2 * x, "hessp": lambda x, v: 2 * v, "method": method}
    with pytest.raises(ValueError, match="NaN at the start"):
        minimize(lambda x: np.nan, [1.0], **keywords)
    with pytest.raises(ValueError, match="NaN"):
        minimize(lambda x: x @ x if x[0] > 0.5 else np.nan, [1.0], **keywords)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"x0": 2 * START}, r"x0 is not on Sphere\(8\)"),
        ({"jac": None}, "jac is needed"),
        ({"hessp": None, "method": "newton"}, "hessp is needed"),
        ({"jac": lambda x: x[1:]}, r"jac must return shape \(8,\)"),
        ({"jac": lambda x: x * np.nan}, r"jac\(x\) must be finite"),
        ({"hessp": lambda x, v: v * np.nan}, "hessp returned NaN"),
        ({"method": "bfgs"}, "method must be one of"),
        ({"options": {"lr": 1}}, "no option 'lr'"),
        ({"manifold": m.LevelSet(lambda x: torch.stack([x @ x - 1] * 2))}, "rank-deficient"),
    ],
)
def test_errors(keywords, message):
    with pytest.raises(ValueError, match=message):
        rayleigh(**keywords)
