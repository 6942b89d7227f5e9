import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linear_sum_assignment, linprog
from scipy.spatial.distance import cdist

from divergia._core.errors import InfeasibleError
from divergia.transport.exact import solve_batch, solve_blocks, solve_dense, solve_sorted
from divergia.transport.support import BottleneckError


def unit(weights):
    weights = np.asarray(weights, float)
    return weights / weights.sum(axis=-1, keepdims=True)


def uniform(n):
    return np.full(n, 1 / n)


def certify(cost, a, b, vertex, *, size=None):
    """Check a vertex by duality alone, to 1e-11 of `size`, and return its value."""
    rows, columns, masses, f, g, _ = vertex
    size = np.abs(cost[np.isfinite(cost)]).max() if size is None else size
    assert len(set(zip(rows, columns, strict=True))) == len(masses) < len(a) + len(b)
    assert (masses > 0).all()
    np.testing.assert_allclose(np.bincount(rows, masses, len(a)), a, rtol=1e-10)
    np.testing.assert_allclose(np.bincount(columns, masses, len(b)), b, rtol=1e-10)
    assert np.isfinite(np.r_[f, g]).all()
    assert (cost - f[:, None] - g).min() >= -1e-11 * size
    value = masses @ cost[rows, columns]
    assert abs(value - a @ f - b @ g) <= 1e-11 * size
    return value


def positive(rows, columns, masses, *rest):
    return rows[masses > 0], columns[masses > 0], masses[masses > 0], *rest


def from_batch(result, k):
    return positive(*(field[k] for field in result))


def by_blocks(cost, a, b):
    return solve_blocks(lambda start, stop: cost[start:stop], a, b)


def by_batch(cost, a, b):
    return from_batch(solve_batch(cost[None], a[None], b[None]), 0)


every_route = pytest.mark.parametrize("solve", [solve_dense, by_blocks, by_batch])

COSTS = {
    "random": lambda rng, n, m: rng.normal(size=(n, m)),
    "ties": lambda rng, n, m: rng.integers(-1, 3, (n, m)).astype(float),
    "constant": lambda rng, n, m: np.full((n, m), rng.choice([0.0, 0.1, -7.0])),
    "cloud": lambda rng, n, m: cdist(rng.normal(size=(n, 2)), rng.normal(1, 2, (m, 2))) ** 2,
    "line": lambda rng, n, m: np.abs(np.arange(n)[:, None] / n - np.arange(m) / m),
    "additive": lambda rng, n, m: rng.random((n, 1)) + rng.random(m),
    "product": lambda rng, n, m: np.outer(np.arange(n), np.arange(m)).astype(float),
    "spread": lambda rng, n, m: 10.0 ** rng.uniform(-20, 20, (n, m)),
}


def hard_weights(rng, n):
    kinds = np.ones(n), rng.random(n), rng.integers(0, 3, n), 10.0 ** rng.uniform(-30, 0, n)
    weights = kinds[rng.integers(4)].astype(float)
    weights[rng.integers(n)] = 1
    return unit(weights)


@every_route
@pytest.mark.parametrize("kind", COSTS)
def test_hard_problems_carry_a_certificate(solve, kind):
    rng = np.random.default_rng(0)
    for most in [4] * 20 + [30] * 30 + [350] * 6:
        n, m = rng.integers(1, most, 2)
        cost = COSTS[kind](rng, n, m) * rng.choice([1e-280, 1, 1, 1e280])
        a, b = hard_weights(rng, n), hard_weights(rng, m)
        certify(cost, a, b, solve(cost, a, b))


@given(
    arrays(float, (4, 5), elements=st.integers(-3, 3)), arrays(int, 9, elements=st.integers(1, 4))
)
def test_degenerate_problems_agree_with_linprog(cost, counts):
    a, b = unit(counts[:4]), unit(counts[4:])
    margins = np.vstack([np.repeat(np.eye(4), 5, axis=1), np.tile(np.eye(5), 4)])
    expected = linprog(cost.ravel(), A_eq=margins, b_eq=np.r_[a, b]).fun
    assert certify(cost, a, b, solve_dense(cost, a, b)) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("solve", [solve_dense, by_blocks])
@pytest.mark.parametrize("shape", [(900, 800), (20, 4000), (4000, 20)])
def test_large_clouds_agree_with_pot(solve, shape):
    ot = pytest.importorskip("ot")
    rng = np.random.default_rng(1)
    cost = COSTS["cloud"](rng, *shape)
    a, b = unit(rng.random(shape[0])), unit(rng.random(shape[1]))
    expected = ot.emd2(a, b, cost, numItermax=10**8)
    assert certify(cost, a, b, solve(cost, a, b)) == pytest.approx(expected, rel=1e-12)


@every_route
@pytest.mark.parametrize("huge", [1e16, 1e300, np.finfo(float).max, np.inf])
def test_huge_costs_that_the_plan_avoids_take_no_digits(solve, huge):
    cost, third = np.array([[4, 1, 3], [2, 0, 5], [huge, 2, 2]]), uniform(3)
    with np.errstate(over="ignore"):
        assert certify(cost, third, third, solve(cost, third, third), size=1) == pytest.approx(
            5 / 3
        )
    rng = np.random.default_rng(2)
    for n, share in [(6, 0.5), (40, 0.1), (40, 0.9), (400, 0.5), (400, 0.97), (400, 0.995)]:
        cost, barred = rng.random((n, n)), rng.random((n, n)) < share
        barred[np.arange(n), rng.permutation(n)] = False
        expected = cost[linear_sum_assignment(np.where(barred, np.inf, cost))].mean()
        cost[barred] = huge
        value = certify(cost, uniform(n), uniform(n), solve(cost, uniform(n), uniform(n)), size=10)
        assert value == pytest.approx(expected, rel=1e-12)


@every_route
def test_rounding_does_not_cross_a_huge_cost(solve):
    cost = np.array([[1, 1e16], [2, 1e16], [1e16, 3]])
    a, b = np.array([0.1, 0.2, 0.7]), np.array([0.3, 0.7])
    assert certify(cost, a, b, solve(cost, a, b), size=1) == pytest.approx(2.6, rel=1e-15)


@every_route
def test_a_light_row_may_pay_a_huge_cost_without_blurring_the_rest(solve):
    rng = np.random.default_rng(3)
    cost = np.vstack([rng.random((150, 150)), np.full(150, 1e16)])
    rows, columns, masses, *_ = solve(cost, np.r_[uniform(150), 1e-30], uniform(150))
    expected = cost[linear_sum_assignment(cost[:150])].mean() + 1e-14
    assert masses @ cost[rows, columns] == pytest.approx(expected, rel=1e-13)
    assert masses[rows == 150].sum() == pytest.approx(1e-30, rel=1e-12, abs=0)


@every_route
def test_a_huge_cost_is_paid_when_it_must_be(solve):
    cost, a = np.array([[1, 1e300], [2, 3]]), np.array([0.75, 0.25])
    assert certify(cost, a, uniform(2), solve(cost, a, uniform(2))) == pytest.approx(0.25e300)
    most = np.finfo(float).max
    with pytest.raises(ValueError, match="cost is too large"):
        solve(np.array([[-most, most], [most, -most]]), a, uniform(2))


@every_route
def test_an_offset_leaves_the_plan_alone(solve):
    cost = np.random.default_rng(4).integers(0, 1000, (150, 150)).astype(float)
    rows, columns, masses, *_ = solve(cost + 1e12, uniform(150), uniform(150))
    assert masses @ cost[rows, columns] == pytest.approx(cost[linear_sum_assignment(cost)].mean())


@every_route
def test_sparse_patterns_with_light_masses_and_empty_bins(solve):
    rng = np.random.default_rng(5)
    for most in [12] * 60 + [250] * 6:
        n, m = rng.integers(2, most, 2)
        plan = 10.0 ** rng.uniform(rng.choice([-30, -1]), 0, (n, m)) * (rng.random((n, m)) < 1 / n)
        plan[0, 0] = 1
        plan /= plan.sum()
        cost = np.where((plan > 0) | (rng.random((n, m)) < 1 / n), rng.normal(size=(n, m)), np.inf)
        a, b = plan.sum(axis=1), plan.sum(axis=0)
        certify(cost, a, b, solve(cost, a, b))


@every_route
@pytest.mark.parametrize("n", [4, 300])
def test_no_plan_is_an_error(solve, n):
    cost = np.random.default_rng(6).random((n, n))
    cost[1:3, 1:] = np.inf
    for hopeless in (cost, cost.T, np.full((n, n), np.inf)):
        with pytest.raises(InfeasibleError):
            solve(hopeless, uniform(n), uniform(n))


def test_the_error_counts_empty_bins_when_it_names_rows():
    cost = np.array([[1, 1, 1], [1, 1, 1], [1, 1, np.inf]])
    with pytest.raises(BottleneckError) as caught:
        solve_dense(cost, np.array([0, 0.5, 0.5]), np.array([0, 0.25, 0.75]))
    assert (caught.value.rows.tolist(), caught.value.columns.tolist()) == ([2], [1])


@pytest.mark.parametrize("shared", [False, True])
def test_each_problem_of_a_batch_is_certified(shared):
    rng = np.random.default_rng(7)
    cost = rng.random((1 if shared else 300, 5, 7))
    cost[:, 0, 1:] = np.inf
    a, b = (np.array([hard_weights(rng, n) for _ in range(300)]) for n in (5, 7))
    with pytest.raises(InfeasibleError):
        solve_batch(cost, a, b)
    feasible, finished = a[:, 0] < b[:, 0], []
    cost, a, b = cost if shared else cost[feasible], a[feasible], b[feasible]
    result = solve_batch(cost, a, b, lambda steps=0, **_: finished.append(steps))
    assert sum(finished) == len(a) > 50
    for k in range(len(a)):
        certify(cost[k % len(cost)], a[k], b[k], from_batch(result, k))


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_sorting_carries_a_certificate(power):
    rng = np.random.default_rng(8)
    for _ in range(150):
        n, m = rng.integers(1, 40, 2)
        x, y = (rng.normal(size=size).round(rng.choice([0, 9])) for size in (n, m))
        a, b = hard_weights(rng, n), hard_weights(rng, m)
        vertex = positive(*solve_sorted(x, y, a, b, lambda xs, ys: np.abs(xs - ys) ** power)[0])
        certify(np.abs(x[:, None] - y) ** power, a, b, vertex)


def test_sorting_moves_no_rounding_across_a_gap_and_ignores_empty_outliers():
    x, y = np.array([-1e9, 0, 1, 1e8]), np.array([2, 1e8 + 1])
    a, b = np.array([0, 0.1, 0.2, 0.7]), np.array([0.3, 0.7])
    rows, columns, masses, *_ = solve_sorted(x, y, a, b, lambda xs, ys: (xs - ys) ** 2)[0]
    assert masses @ (x[rows] - y[columns]) ** 2 == pytest.approx(1.3, rel=1e-15)
    a = np.array([0, 0.5, 0.5, 0])
    *_, f, g, _ = solve_sorted(x, y[:1], a, uniform(1), lambda xs, ys: (xs - ys) ** 2)[0]
    assert a @ f + g[0] == pytest.approx(2.5, rel=1e-15)


def test_memory_stays_far_below_the_size_of_the_cost():
    cost = COSTS["cloud"](np.random.default_rng(9), 2000, 2000)
    solve_dense(cost[:2, :2], uniform(2), uniform(2))
    tracemalloc.start()
    solve_dense(cost, uniform(2000), uniform(2000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cost.nbytes / 4


def test_a_solve_returns_to_python_between_rounds():
    cost, counts = COSTS["cloud"](np.random.default_rng(10), 500, 500), []
    vertex = solve_dense(
        cost, uniform(500), uniform(500), lambda size, pivots: counts.append(pivots)
    )
    assert counts[-1] == vertex.n_iter
    assert 0 <= np.diff(counts).min() <= np.diff(counts).max() < vertex.n_iter / 2


@every_route
def test_subnormal_costs_keep_their_order(solve):
    cost = np.random.default_rng(11).integers(0, 50, (30, 30))
    rows, columns, masses, *_ = solve(cost * 5e-324, uniform(30), uniform(30))
    assert masses @ cost[rows, columns] == pytest.approx(cost[linear_sum_assignment(cost)].mean())
