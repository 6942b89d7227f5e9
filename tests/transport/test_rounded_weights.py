"""Weights that meet a bottleneck of forbidden pairs only to their own rounding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import divergia as dv
from divergia.transport import exact, solve

OPTIONS = [{}, {"reg": 0.1}, {"reg": 0.1, "divergence": "renyi:0.3"}, {"max_divergence": 9.0}]
BLOCKS = np.where(np.kron(np.eye(2), np.ones((2, 2))), 1 - np.eye(4), np.inf)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("pattern", [np.equal, np.less_equal])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_float32_gives_the_float64_answer(options, pattern, batch):
    rng = np.random.default_rng(0)
    for _ in range(8):
        rows, columns = np.arange(13) % 3, np.arange(10) % 3
        cost = np.where(pattern(rows[:, None], columns), rng.random((13, 10)), np.inf)
        plan = rng.random((*batch, 13, 10)) * (rows[:, None] == columns) / 20
        a, b = plan.sum(axis=-1), plan.sum(axis=-2)
        single = solve(cost, np.float32(a), np.float32(b), **options)
        assert_allclose(single.plan.sum(axis=-1), a, rtol=5e-6)
        assert_allclose(single.plan.sum(axis=-2), b, rtol=5e-6)
        # Rounding may open a pair to a mass of 1e-8, which Renyi's value feels as 1e-8^alpha.
        if pattern is np.equal or "divergence" not in options:
            assert_allclose(single.value, solve(cost, a, b, **options).value, rtol=1e-5)


def test_a_difference_allowed_in_the_totals_is_allowed_in_a_part():
    result = solve(BLOCKS, [1 + 1e-9, 1, 1, 1], [1, 1, 1, 1])
    assert_allclose(result.plan, np.eye(4), atol=1e-8)


@pytest.mark.parametrize(("dtype", "excess"), [(np.float32, 1e-4), (np.float64, 1e-10)])
def test_a_real_excess_is_refused_and_shown(dtype, excess):
    a = np.array([1 + excess, 1, 1 - excess, 1], dtype)
    with pytest.raises(dv.InfeasibleError, match=r"\(mass 2\.000+1\d*\)"):
        solve(BLOCKS, a, np.ones(4, dtype))


def test_a_problem_that_the_batch_gives_up_is_solved_alone(monkeypatch):
    solve_batch = exact.solve_batch

    def giving_up(*arguments):
        found = solve_batch(*arguments)
        for field in found:
            field[1] = 0
        return found

    monkeypatch.setattr(exact, "solve_batch", giving_up)
    assert_allclose(solve(BLOCKS, np.ones((2, 4)), np.ones(4)).plan, [np.eye(4)] * 2)
