"""The defaults converge on hard problems, by a certificate that shares no code with the solver."""

import numpy as np
import pytest
from certificates import certify
from hard_problems import hard_problem

from divergia.transport import solve


def assert_certified(seed, cost, a, b, options):
    result = solve(cost, a, b, **options)
    value, gap, error = certify(cost, a, b, result, **options)
    scale = np.ptp(cost[np.isfinite(cost)]) + options["reg"]
    # A value far above the costs, which light bins can force when q > 1, has its own rounding.
    allowed = 1e-9 * max(scale, abs(value))
    assert error <= 1e-9 * max(1, result.plan.sum()), seed
    assert abs(gap) <= allowed, seed
    assert abs(value - result.value) <= allowed, seed


@pytest.mark.parametrize("first", range(0, 3000, 500))
def test_small_problems(first):
    for seed in range(first, first + 500):
        assert_certified(seed, *hard_problem(seed))


@pytest.mark.parametrize("seed", [3774, 4006, 4992])
def test_problems_that_need_the_last_resort(seed):
    assert_certified(seed, *hard_problem(seed))


def test_problems_large_enough_for_conjugate_gradients():
    for seed in range(80):
        assert_certified(seed, *hard_problem(seed, largest=260, smallest=130))


def test_unbalanced_problems():
    for seed in range(400):
        cost, a, b, options = hard_problem(seed)
        cost -= cost.min()
        options["divergence"] = options["divergence"].replace("renyi", "tsallis")
        options["unbalanced"] = (cost[np.isfinite(cost)].max() or 1) * 10.0 ** (seed % 5 - 2)
        assert_certified(seed, cost, a, b * (1 + seed % 3), options)


@pytest.mark.parametrize("divergence", ["kl", "renyi:0.01", "renyi:0.6", "tsallis:2"])
def test_light_bins_get_their_own_mass(divergence):
    grid = np.linspace(0, 1, 40)
    a, b = np.exp(-70 * grid**2), np.exp(-70 * (1 - grid) ** 2)
    plan = solve((grid[:, None] - grid) ** 2, a, b, reg=0.01, divergence=divergence).plan
    np.testing.assert_allclose([plan.sum(axis=1), plan.sum(axis=0)], [a, b], rtol=1e-5)


def test_kl_problems_large_enough_for_mixing():
    for seed in range(12):
        cost, a, b, options = hard_problem(seed, largest=480, smallest=420)
        assert_certified(seed, cost, a, b, options | {"divergence": "kl"})
