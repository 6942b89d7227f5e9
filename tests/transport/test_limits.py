"""Where the regularised problems meet exact transport and one another, and in what order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, poisson

from divergia import Renyi, Tsallis
from divergia.transport import solve

BINS = np.arange(50)
X = np.linspace(0, 1, 50)
COST = (X[:, None] - X) ** 2
MARGINS = {
    "gaussian": (norm.pdf(X, 0.5, 0.1), norm.pdf(X, 0.75, 0.075)),
    "poisson": (
        poisson.pmf(BINS[:, None], [10, 30]) @ [0.5, 0.5],
        poisson.pmf(BINS[:, None], [5, 20, 35]) @ [0.2, 0.8, 0.2],
    ),
}
DIVERGENCES = ["kl", "tsallis:2", "tsallis:0.5", "renyi:0.5", "renyi:0.01"]


@pytest.fixture(params=MARGINS)
def problem(request):
    return named(request.param)


def named(name):
    return COST, *(weights / weights.sum() for weights in MARGINS[name])


def scattered(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(2, 9, 2)
    return rng.random((n, m)), rng.dirichlet(np.ones(n)), rng.dirichlet(np.ones(m))


def apart(first, second):
    return np.abs(first.plan - second.plan).sum()


@pytest.mark.parametrize(
    ("name", "value", "renyi_distance", "kl_distance"),
    [("gaussian", 0.06564984318305, 0.533, 1.748), ("poisson", 0.01026686850996, 0.277, 1.783)],
)
def test_known_answers(name, value, renyi_distance, kl_distance):
    exact, kl = solve(*named(name)), solve(*named(name), reg=0.1)
    renyi = solve(*named(name), reg=0.1, divergence="renyi:0.01", tol=1e-11)
    assert renyi.value == pytest.approx(value, abs=2e-11)
    assert apart(renyi, exact) == pytest.approx(renyi_distance, abs=5e-4)
    assert apart(kl, exact) == pytest.approx(kl_distance, abs=5e-4)


def test_small_alpha_tends_to_exact_transport(problem):
    exact = solve(*problem)
    results = [solve(*problem, reg=0.1, divergence=Renyi(alpha)) for alpha in (1e-3, 1e-5, 1e-7)]
    excess = np.array([result.value - exact.value for result in results])
    assert (excess > 0).all()
    assert (excess[1:] < excess[:-1] / 20).all()
    assert apart(results[-1], exact) < 1e-3


@pytest.mark.parametrize(("family", "side"), [(Renyi, -1), (Tsallis, -1), (Tsallis, 1)])
def test_order_one_is_kl_to_first_order(problem, family, side):
    kl = solve(*problem, reg=0.1)
    for step in (1e-2, 1e-4, 1e-6):
        result = solve(*problem, reg=0.1, divergence=family(1 + side * step), tol=1e-12)
        assert 0 < side * (result.value - kl.value) < 0.1 * step
        assert apart(result, kl) < 2 * step


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_small_reg_tends_to_exact_transport(divergence):
    problem = scattered(0)
    exact, result = solve(*problem), solve(*problem, reg=1e-7, divergence=divergence)
    assert result.value == pytest.approx(exact.value, abs=1e-6)
    assert apart(result, exact) < 1e-4


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_large_reg_tends_to_the_product(problem, divergence):
    cost, a, b = problem
    result = solve(*problem, reg=1e5, divergence=divergence, tol=1e-12)
    assert np.abs(result.plan - np.outer(a, b)).sum() < 1e-3
    assert result.value == pytest.approx(a @ cost @ b, abs=1e-5)


@given(st.integers(0, 10**6), st.floats(-2, 1))
def test_the_value_rises_with_alpha_from_exact_to_kl(seed, log_reg):
    problem, reg = scattered(seed), 10**log_reg
    values = [solve(*problem, reg=reg, divergence=Renyi(x)).value for x in (0.01, 0.3, 0.6, 0.95)]
    assert (np.diff([solve(*problem).value, *values, solve(*problem, reg=reg).value]) > -1e-8).all()


@given(st.integers(0, 10**6), st.sampled_from(DIVERGENCES))
def test_reg_trades_cost_for_divergence(seed, divergence):
    results = [
        solve(*scattered(seed), reg=reg, divergence=divergence, tol=1e-11)
        for reg in (0.01, 0.1, 1, 10)
    ]
    figures = [(result.value, result.value_linear, -result.divergence) for result in results]
    assert (np.diff(figures, axis=0) > -1e-8).all()
