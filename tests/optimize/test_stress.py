"""Awkward starts, data and settings give the known minimum or a clear error."""

import numpy as np
import pytest
from awkward import stress
from numpy.testing import assert_allclose

from divergia import manifolds as m
from divergia import optimize
from divergia.optimize import frechet_mean, minimize, mirror_descent, root

START = np.array([[3.0, 1.0, 2.0], [5.0, 4.0, 8.0]])


def bowl(x):
    with np.errstate(over="ignore"):
        return np.sum((x - 2) ** 2) / 2


def at_the_bottom(start, x):
    assert_allclose(x, np.full(start.shape, 2.0), rtol=1e-6)


@pytest.mark.parametrize("method", ["lbfgs", "cg", "gradient-descent", "newton", "trust-region"])
def test_minimize(method):
    given = {"jac": lambda x: x - 2, "hessp": lambda x, v: v, "method": method}
    stress(lambda x0: minimize(bowl, x0, **given).x, START, at_the_bottom)


@pytest.mark.parametrize("method", ["lbfgs", "trust-region"])
def test_the_scale_of_a_cost(method):
    def lowest(c):
        c = m.Euclidean(3).check_point(c).reshape(-1, 3).sum(0)
        given = {"jac": lambda x: c, "hessp": lambda x, v: 0 * v, "method": method}
        return minimize(lambda x: c @ x, [0.6, 0, 0.8], manifold=m.Sphere(3), **given).x

    def check(c, x):
        c = c.astype(np.longdouble).reshape(-1, 3).sum(0)
        assert not c.any() or np.abs(x + c / np.sqrt(c @ c)).max() < 1e-7

    stress(lowest, START[0], check)


def test_root():
    stress(lambda x0: root(lambda x: x - 2, x0, jvp=lambda x, v: v).x, START, at_the_bottom)


@pytest.mark.parametrize("divergence", ["kl", "sqeuclidean"])
def test_mirror_descent(divergence):
    def solve(x0, **more):
        return mirror_descent(
            bowl, x0, jac=lambda x: x - 2, divergence=divergence, max_iter=500, **more
        ).x

    def check(start, x):
        # Under KL zeros stay zero.
        assert_allclose(x, np.where((start == 0) & (divergence == "kl"), 0, 2), rtol=1e-5)

    stress(solve, START, check, rtol=1e-6)
    stress(
        lambda x0: solve(x0, projection="simplex"),
        START,
        lambda start, x: assert_allclose(x, np.full(start.shape, 1 / start.shape[-1]), rtol=1e-6),
        rtol=1e-6,
    )


def test_frechet_mean():
    def mean(points=START, weights=None, x0=None):
        return frechet_mean(points, weights, manifold=m.Euclidean(3), x0=x0).x

    def close(x, expected):
        assert np.abs(x - expected).max() <= 1e-7 * np.abs(expected).max()

    stress(mean, START, lambda points, x: close(x, points.astype(np.longdouble).mean(0)))
    stress(lambda x0: mean(x0=x0), START[0], lambda _, x: close(x, START.mean(0)))
    stress(
        lambda weights: mean(weights=weights),
        [1, 3],
        lambda w, x: close(x, np.average(START, 0, w.astype(np.longdouble))),
    )
    stress(
        lambda points: frechet_mean(points, manifold=m.SPD(2)).x,
        [np.diag([1, 2]), np.diag([4, 8])],
        lambda points, x: close(x, np.prod(points ** (1 / len(points)), axis=0)),
    )


@pytest.mark.parametrize("factor", [1, 2])
def test_derivative_checks(factor):
    def verdicts(x):
        slope = optimize.check_gradient(bowl, x, jac=lambda x: factor * (x - 2))
        bend = optimize.check_hessian(bowl, x, jac=lambda x: x - 2, hessp=lambda x, v: factor * v)
        return [slope.passed, bend.passed]

    def check(_, passed):
        assert passed.tolist() == [factor == 1] * 2

    stress(lambda x: np.array(verdicts(x), float), START, check)


def test_a_function_may_write_to_its_argument():
    def cost(x):
        x -= 2
        return x @ x / 2, x

    assert_allclose(minimize(cost, [5.0, 7.0], jac=True).x, 2)


def run(solver=minimize, x0=START, **more):
    return solver(bowl, x0, **{"jac": lambda x: x - 2} | more)


HUGE = np.broadcast_to(1.0, (10**12, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run(jac=True), "must return a pair"),
        (lambda: run(callback=1), "callback must be a function"),
        (lambda: run(options=3), "options must be a dict"),
        (lambda: run(options={"first_step": 0}), "first_step must be greater"),
        (lambda: run(options={"memory": 10**13}), "GB of memory"),
        (lambda: run(method="adam", options={"betas": 0.9}), "betas must be two"),
        (lambda: run(tol=np.nan), "tol must be finite"),
        (lambda: run(x0=HUGE), "GB of memory"),
        (lambda: run(mirror_descent, x0=HUGE), "GB of memory"),
        (lambda: run(mirror_descent, certificate=0.1), "certificate must be a function"),
        (lambda: run(mirror_descent, step=-1), "step must be greater"),
        (lambda: root(None, START), "field must be a function"),
        (lambda: frechet_mean(HUGE, manifold=m.Euclidean(3)), "GB of memory"),
        (lambda: optimize.check_retraction("sphere"), "manifold must be"),
    ],
)
def test_bad_parameters(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("method", ["gradient-descent", "cg", "lbfgs"])
@pytest.mark.parametrize("scale", [1e-135, 1e135])
def test_line_searches_take_costs_of_extreme_scale(method, scale):
    def search(scale):
        bends = scale * np.array([1.0, 7, 30])
        return minimize(
            lambda x: bends @ (x - 2) ** 2 / 2,
            START[1],
            jac=lambda x: bends * (x - 2),
            method=method,
        )

    assert_allclose(search(scale).x, 2, rtol=1e-5)
    with pytest.raises(ValueError, match="rescale the cost"):
        search(scale**1.1)
