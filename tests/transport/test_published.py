import numpy as np
import pytest
from certificates import certify

from divergia import ConvergenceError
from divergia.transport import solve

A, B = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5])
COST = np.subtract.outer(range(3), range(3)) ** 2.0
TOLERANCES = {"mirror": 1e-4, "subgradient": 1e-3}
DIVERGENCES = ["kl", "tsallis:2", "tsallis:0.5", "renyi:0.5", "renyi:0.1"]

pytestmark = pytest.mark.parametrize("method", TOLERANCES)


def scattered(n=7, m=9):
    rng = np.random.default_rng(0)
    return rng.random((n, m)), rng.dirichlet(np.full(n, 3.0)), rng.dirichlet(np.full(m, 3.0))


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_the_certificate_is_true_at_the_default_tolerance(method, divergence):
    problem, tol = scattered(), TOLERANCES[method]
    result = solve(*problem, reg=0.2, divergence=divergence, method=method)
    true = certify(*problem, result, 0.2, divergence)
    assert (result.value, result.gap, result.marginal_error) == pytest.approx(
        tuple(true), abs=1e-10
    )
    assert true.error <= tol
    assert abs(true.gap) <= 1.2 * tol
    newton = solve(*problem, reg=0.2, divergence=divergence)
    assert result.value - result.gap <= newton.value + 1e-9
    assert result.value == pytest.approx(newton.value, abs=1.2 * tol)


@pytest.mark.parametrize(
    ("divergence", "value"),
    [("kl", 0.9080033611087), ("renyi:0.5", 0.8375866788484), ("tsallis:2", 1.0296875)],
)
def test_a_tight_tolerance_gives_the_known_answer(method, divergence, value):
    result = solve(COST, A, B, reg=0.5, divergence=divergence, method=method, tol=1e-8)
    assert result.value == pytest.approx(value, abs=5e-8)
    newton = solve(COST, A, B, reg=0.5, divergence=divergence)
    assert result.plan == pytest.approx(newton.plan, abs=1e-3)


@pytest.mark.parametrize("divergence", ["kl", "renyi:0.5"])
@pytest.mark.parametrize("reference", [None, np.array([[1, 2, 1], [3, 1, 1], [0, 1, 2]]) / 5])
def test_batches_with_empty_bins_and_forbidden_pairs(method, divergence, reference):
    cost = 1e3 * np.array([COST, COST + 5, COST])
    cost[2, 0, 2] = np.inf
    a, b = 10 * np.array([A, [0.5, 0, 0.5], A]), 10 * np.array([B, [0, 0.5, 0.5], B])
    options = {"reg": 500, "divergence": divergence, "reference": reference}
    result = solve(cost, a, b, method=method, tol=1e-7, **options)
    newton = solve(cost, a, b, **options)
    assert result.value == pytest.approx(newton.value, rel=1e-5)
    assert result.plan == pytest.approx(newton.plan, abs=0.02)
    assert not result.plan[newton.plan == 0].any()


def test_an_early_stop_is_reported_and_still_bounds_the_optimum(method):
    options = {"reg": 0.05, "divergence": "renyi:0.1"}
    with pytest.raises(ConvergenceError) as caught:
        solve(*scattered(), method=method, max_iter=2, **options)
    early = caught.value.result
    assert (early.converged, early.n_iter) == (False, 2)
    assert early.gap == pytest.approx(certify(*scattered(), early, 0.05, "renyi:0.1").gap)
    assert early.value - early.gap < solve(*scattered(), **options).value


def test_a_single_bin(method):
    assert solve([[3.0, 1.0]], [1], [0.5, 0.5], reg=1, method=method).value == pytest.approx(
        2, 1e-3
    )
