"""Batches in which each problem uses a few of many bins."""

import tracemalloc

import numpy as np
import pytest
from certificates import certify
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from divergia.transport import solve


def documents(count, n, m, seed=0):
    rng = np.random.default_rng(seed)
    a, b = np.zeros((count, n)), np.zeros((count, m))
    for row, most in [*((row, 4) for row in a), *((row, 9) for row in b)]:
        used = rng.choice(len(row), rng.integers(1, most), replace=False)
        row[used] = rng.dirichlet(np.ones(len(used)))
    return rng.random((n, m)), a, b


@pytest.mark.parametrize("divergence", ["kl", "renyi:0.3", "tsallis:2"])
@pytest.mark.parametrize("referenced", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_each_problem_is_certified(divergence, referenced, shared):
    cost, a, b = documents(12, 30, 25)
    costs = cost * (1 if shared else np.arange(1, 13)[:, None, None])
    options = {"reg": 0.1, "divergence": divergence, "reference": cost + 1 if referenced else None}
    result = solve(costs, a, b, **options)
    for k, own in enumerate(np.broadcast_to(costs, (12, 30, 25))):
        alone = solve(own, a[k], b[k], **options)
        value, gap, error = certify(own, a[k], b[k], alone, **options)
        assert max(abs(gap), error) < 1e-7
        assert result.value[k] == pytest.approx(value, abs=1e-7)
        assert_allclose(result.plan[k], alone.plan, atol=1e-7)
    assert solve(costs, a, b, init=result, **options).n_iter.max() <= 3


def test_an_empty_bin_has_the_potential_of_a_vanishing_mass():
    cost, a, b = documents(12, 30, 25)
    f, g = solve(cost, a, b, reg=0.1).potentials
    assert_allclose(f, -0.1 * logsumexp((g[:, None] - cost) / 0.1, 2, b[:, None]), atol=1e-8)
    assert_allclose(g, -0.1 * logsumexp((f[..., None] - cost) / 0.1, 1, a[..., None]), atol=1e-8)


def test_exact_plans_carry_feasible_potentials():
    cost, a, b = documents(12, 300, 250)
    result = solve(cost, 2 * a.reshape(3, 4, -1), 2 * b.reshape(3, 4, -1))
    plan, (f, g) = result.plan.reshape(12, 300, 250), (p.reshape(12, -1) for p in result.potentials)
    assert_allclose(plan.sum(axis=2), 2 * a)
    assert_allclose(plan.sum(axis=1), 2 * b)
    assert (cost - f[..., None] - g[:, None]).min() > -1e-14
    assert_allclose((plan * cost).sum(axis=(1, 2)), 2 * (np.vecdot(f, a) + np.vecdot(g, b)))
    assert_allclose(result.sparse_plan.toarray(), result.plan)
    assert_allclose(result.apply(cost[0]), result.plan @ cost[0])


@pytest.mark.parametrize("reg", [0, 0.1])
def test_plans_take_no_memory_until_they_are_read(reg):
    cost, a, b = documents(50, 500, 500)
    solve(cost, a[:2], b[:2], reg=reg)
    tracemalloc.start()
    result = solve(cost, a, b, reg=reg)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.plan.nbytes / 10
