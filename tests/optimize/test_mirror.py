"""Mirror descent against closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from scipy.special import softmax, xlogy

from divergia import ConvergenceError
from divergia.divergences import Mahalanobis
from divergia.optimize import mirror_descent

TARGET = np.array([0.9, 0.5, -1.0])


def nearest(x0=(1, 1, 1), scale=1.0, target=TARGET, **keywords):
    defaults = {"jac": lambda x: 2 * scale * (x - target), "projection": "simplex"}
    return mirror_descent(lambda x: scale * np.sum((x - target) ** 2), x0, **(defaults | keywords))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize("divergence", ["kl", "sqeuclidean", "beta:0.5", "beta:1.5"])
def test_projection_onto_the_simplex(divergence, scale):
    assert_allclose(nearest(divergence=divergence, scale=scale).x, [0.7, 0.3, 0], atol=1e-6)


def test_itakura_saito_inside_the_simplex():
    result = nearest(divergence="itakura-saito", target=np.array([0.2, 0.4, 0.7]))
    assert_allclose(result.x, [0.1, 0.3, 0.6], atol=1e-7)


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6))
def test_free_energy_is_least_at_the_softmax(seed):
    energy = 5 * np.random.default_rng(seed).standard_normal((2, 6))
    result = mirror_descent(
        lambda x: np.sum(x * energy + xlogy(x, x)),
        np.ones((2, 6)),
        jac=lambda x: energy + np.log(x) + 1,
        projection="simplex",
    )
    assert_allclose(result.x, softmax(-energy, axis=1), atol=1e-7)


@pytest.mark.parametrize("x0", [np.ones(5), [1e-40, 1, 1, 1, 1e-40]])
def test_kl_alone_keeps_least_squares_non_negative(x0):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((20, 5))
    b = A @ [1, -1, 2, 0.5, 3]
    result = mirror_descent(
        lambda x: np.sum((A @ x - b) ** 2), x0, jac=lambda x: 2 * A.T @ (A @ x - b)
    )
    assert_allclose(result.x, nnls(A, b)[0], atol=1e-6)


def test_a_quadratic_generator_with_and_without_a_projection():
    box = nearest(divergence="sqeuclidean", projection=lambda z: np.clip(z, 0, 0.6))
    assert_allclose(box.x, [0.6, 0.5, 0], atol=1e-7)
    free = nearest(np.zeros(3), divergence=Mahalanobis(np.eye(3) + 0.5), projection=None)
    assert_allclose(free.x, TARGET, atol=1e-7)


@pytest.mark.parametrize(
    "keywords",
    [
        {"step": 0.5},
        {"step": lambda k: 1 / k**0.25},
        {"step": "polyak", "lower_bound": 1.08},
        {"step": "polyak", "lower_bound": -5},
        {"step": "polyak", "lower_bound": lambda x: 1.08 - abs(x[0] - 0.7)},
    ],
)
def test_step_rules(keywords):
    assert nearest(**keywords).fun == pytest.approx(1.08, abs=1e-7)


def test_polyak_steps_on_a_nonsmooth_cost():
    target = np.array([0.1, 0.2, 0.3, 0.4])
    result = mirror_descent(
        lambda x: np.abs(x - target).sum(),
        np.ones(4),
        jac=lambda x: np.sign(x - target),
        projection="simplex",
        step="polyak",
        lower_bound=0,
    )
    assert_allclose(result.x, target, atol=1e-7)


@pytest.mark.parametrize("step", ["adaptive", "polyak"])
def test_transport_with_a_sinkhorn_projection_and_a_certificate(step):
    a, b = np.array([0.5, 0, 0.5]), np.array([0.2, 0.3, 0.5])
    cost = np.subtract.outer(np.arange(3.0), np.arange(3.0)).ravel() ** 2
    product = np.outer(a, b).ravel()

    def sinkhorn(flat):
        plan = flat.reshape(3, 3)
        for _ in range(300):
            plan = plan * (a / np.maximum(plan.sum(1), 1e-300))[:, None]
            plan = plan * b / plan.sum(0)
        return plan.ravel()

    def value(plan):
        return cost @ plan + 0.5 * np.sum(xlogy(plan, plan) - xlogy(plan, product))

    @np.errstate(all="ignore")
    def slope(plan):
        return cost + 0.5 * (np.log(plan / product) + 1)

    result = mirror_descent(
        value,
        product,
        jac=slope,
        projection=sinkhorn,
        step=step,
        lower_bound=0.6,
        max_iter=100,
        certificate=lambda plan: np.abs(plan - sinkhorn(product * np.exp(-2 * cost))).sum(),
    )
    assert result.gap <= 1e-8
    assert result.fun == pytest.approx(0.639545, abs=1e-6)


@pytest.mark.parametrize("projection", ["simplex", None])
@pytest.mark.parametrize("error", [0, 1e-17])
def test_a_start_at_the_optimum(projection, error):
    optimum = np.array([0.1, 0.2, 0.7])
    result = nearest(optimum, target=optimum + error, projection=projection)
    assert_allclose(result.x, optimum, rtol=1e-12)


def test_torch_costs_and_callbacks():
    target = torch.tensor(TARGET).float()
    result = mirror_descent(
        lambda x: ((x - target) ** 2).sum(), torch.ones(3), projection="simplex"
    )
    assert_allclose(result.x.numpy(), [0.7, 0.3, 0], atol=1e-3)
    assert nearest(callback=lambda state: state.n_iter == 2).n_iter == 2
    with pytest.raises(ConvergenceError, match="max_iter=2"):
        nearest(max_iter=2)


@pytest.mark.parametrize("projection", ["simplex", None, lambda z: z / z.sum()])
def test_a_wrong_gradient_is_not_called_converged(projection):
    with pytest.raises(ConvergenceError):
        nearest(jac=lambda x: TARGET - x, projection=projection, max_iter=100)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"divergence": "jensen-shannon"}, "needs a Bregman"),
        ({"divergence": Mahalanobis(np.eye(3) + 0.5)}, "sum over coordinates"),
        ({"x0": [1, -1, 1]}, "x0 must be finite and non-negative"),
        ({"scale": np.nan}, "NaN"),
        ({"step": "polyak"}, "needs lower_bound"),
        ({"step": -1}, "step must be greater than 0"),
        ({"projection": "ball"}, "projection must be"),
    ],
)
def test_errors(keywords, message):
    with pytest.raises(ValueError, match=message):
        nearest(**keywords)
