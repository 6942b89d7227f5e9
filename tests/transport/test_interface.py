"""What `solve` accepts, refuses and returns."""

import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import divergia as dv
from divergia.transport import solve

KINDS = ["kl", "renyi:0.3", "tsallis:2"]
M = (np.arange(3.0)[:, None] - np.arange(3)) ** 2


def random_problem(seed, n=7, m=5, batch=()):
    rng = np.random.default_rng(seed)
    return rng.random((*batch, n, m)), *(rng.dirichlet(np.ones(k), batch or None) for k in (n, m))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cost": [[0, 1, 2], [1, np.nan, 0], [0, 0, 0]]}, r"cost\[1, 1\] is nan"),
        ({"cost": [[0, 1, -np.inf]] * 3}, r"cost\[0, 2\] is -inf"),
        ({"cost": [[-1e308, 1e308, 0]] * 3}, "overflows"),
        ({"cost": np.zeros((0, 3))}, "non-empty matrix"),
        ({"cost": [1, 2, 3]}, "non-empty matrix"),
        ({"cost": [["a"] * 3] * 3}, "real numbers"),
        ({"cost": np.broadcast_to(1.0, (10**6, 10**6))}, "solve_sample"),
        ({"a": [0.6, -0.1, 0.5]}, r"a\[1\] is -0.1"),
        ({"b": [0.5, np.nan, 0.5]}, r"b\[1\] is nan"),
        ({"a": [0, 0, 0]}, "a must have a positive"),
        ({"a": [0.5, 0.5]}, "each of the 3 rows"),
        ({"a": [1, 1, 1], "b": [1, 1, 1.0015]}, "totals of a and b must agree"),
        ({"a": np.ones((2, 3)), "b": np.ones((4, 3))}, "must broadcast"),
        ({"reg": -1}, "reg must be at least 0"),
        ({"reg": np.inf}, "reg must be finite"),
        ({"divergence": "renyi:2"}, "not convex"),
        ({"divergence": "hellinger"}, "cannot regularise"),
        ({"reference": -np.ones((3, 3))}, r"reference\[0, 0\] is -1"),
        ({"reference": np.ones(3)}, "must be 3 x 3"),
        ({"reference": np.zeros((3, 3))}, "nowhere"),
        ({"max_divergence": 1}, "not both"),
        ({"unbalanced": 1, "divergence": "renyi:0.5"}, "unit mass"),
        ({"unbalanced": 1, "reg": 0}, "needs reg > 0"),
        ({"method": "sinkhorn"}, "method must be one of"),
        ({"init": ([0, 0], [0, 0])}, "init must have"),
        ({"tol": 0}, "tol must be greater"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        solve(**{"cost": M, "reg": 0.5} | changes)


@pytest.mark.parametrize("reg", [0, 0.1])
def test_infeasible_pattern_names_its_rows(reg):
    cost = pd.DataFrame([[1, np.inf, np.inf]] * 2 + [[1, 2, 3]], list("xyz"), list("uvw"))
    with pytest.raises(
        dv.InfeasibleError, match=r"rows 'x', 'y' \(mass 2\).*column 'u' \(mass 1\)"
    ):
        solve(cost, [1, 1, 1], [1, 1, 1], reg=reg)


def test_a_miss_raises_and_carries_the_answer():
    with pytest.raises(dv.ConvergenceError, match="missed tol") as caught:
        solve(*random_problem(0), reg=1e-4, max_iter=2)
    assert not pickle.loads(pickle.dumps(caught.value)).result.converged
    assert solve(*random_problem(0), reg=1e-4, max_iter=2, strict=False).marginal_error > 1e-9


@pytest.mark.parametrize("divergence", KINDS)
@given(st.integers(0, 10**6), st.integers(-280, 280), st.integers(-20, 20))
def test_scaling_costs_and_masses(divergence, seed, cost_order, mass_order):
    cost, a, b = random_problem(seed)
    unit, total = 10.0**cost_order, 10.0**mass_order
    plain = solve(cost, a, b, reg=0.05, divergence=divergence)
    scaled = solve(cost * unit, a * total, b * total, reg=0.05 * unit, divergence=divergence)
    assert_allclose(scaled.plan / total, plain.plan, atol=1e-8)
    assert scaled.value / total / unit == pytest.approx(plain.value, abs=1e-8)


@pytest.mark.parametrize("divergence", KINDS)
@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 12))
def test_transposing_and_shifting(divergence, seed, n, m):
    cost, a, b = random_problem(seed, n, m)
    shifted = cost + np.arange(n)[:, None] - 2 * np.arange(m)
    plan = solve(cost, a, b, reg=0.05, divergence=divergence).plan
    assert_allclose(solve(shifted.T, b, a, reg=0.05, divergence=divergence).plan.T, plan, atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"reg": 0.1}, {"reg": 0.1, "divergence": "renyi:0.2"}])
def test_inputs_are_left_alone_and_float32_comes_back(options):
    arrays = [np.asfortranarray(x, np.float32) for x in random_problem(1)]
    copies = [x.copy() for x in arrays]
    for x in arrays:
        x.flags.writeable = False
    result = solve(*arrays, **options)
    assert result.plan.dtype == result.value.dtype == result.potentials[0].dtype == np.float32
    assert_allclose(result.plan, solve(*random_problem(1), **options).plan, atol=1e-6)
    assert all(map(np.array_equal, arrays, copies))


def test_omitted_weights_take_the_other_total():
    assert_allclose(solve(M, [10, 20, 30], reg=1).plan.sum(axis=0), [20, 20, 20])


def test_labels_are_aligned_and_kept():
    cost = pd.DataFrame(M, list("abc"), list("xyz"))
    a, b = pd.Series({"c": 2, "a": 5, "b": 3}), pd.Series({"z": 5, "y": 3, "x": 2})
    result = solve(cost, a, b, reg=0.5)
    assert_allclose(
        result.plan.loc[list("abc"), list("xyz")], solve(M, [5, 3, 2], [2, 3, 5], reg=0.5).plan
    )
    assert list(result.potentials[1].index) == list("xyz")
    assert_allclose(result.apply(b), result.plan @ b)
    with pytest.raises(ValueError, match="lacks 'c' and also has 'C'"):
        solve(cost, a.rename({"c": "C"}), b)


@pytest.mark.parametrize("divergence", KINDS)
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("options", [{"reg": 0}, {"reg": 0.003}, {"max_divergence": 0.2}])
def test_a_batch_equals_its_problems(divergence, shared, options):
    cost, a, b = random_problem(2, 4, 7, batch=(2, 3))
    a[0, 1], b[1, 2] = [0, 0.5, 0, 0.5], [0.5, 0, 0.5, 0, 0, 0, 0]
    cost = cost[0, 0] if shared else cost
    batch = solve(cost, a, b, divergence=divergence, **options)
    assert batch.converged.shape == batch.n_iter.shape == batch.gap.shape == (2, 3)
    for k in np.ndindex(2, 3):
        alone = solve(cost if shared else cost[k], a[k], b[k], divergence=divergence, **options)
        assert_allclose(batch.plan[k], alone.plan, atol=1e-7)
        assert batch.value[k] == pytest.approx(alone.value, abs=1e-8)


def test_each_problem_of_a_batch_has_its_own_verdict():
    cost, a, b = random_problem(3, batch=(2,))
    cost[0] = 1
    assert_array_equal(
        solve(cost, a, b, reg=1e-4, max_iter=3, strict=False).converged, [True, False]
    )
    with pytest.raises(dv.ConvergenceError, match=r"problem \[1\]"):
        solve(cost, a, b, reg=1e-4, max_iter=3)


@pytest.mark.parametrize("divergence", KINDS)
@pytest.mark.parametrize("shape", [(30, 20), (10, 40)])
def test_warm_starts(divergence, shape):
    cost, a, b = random_problem(4, *shape)
    options = {"reg": 0.02, "divergence": divergence}
    cold = solve(cost, a, b, **options)
    assert solve(cost, a, b, init=cold, **options).n_iter <= 2
    assert solve(cost * 1.001, a, b, init=cold, **options).n_iter <= 5
    wild = np.full(shape[0], np.nan), 1e3 * np.arange(shape[1])
    assert_allclose(solve(cost, a, b, init=wild, **options).plan, cold.plan, atol=1e-8)


def test_exact_plan_is_a_certified_vertex():
    cost, a, b = random_problem(5, 30, 20)
    result = solve(cost, a, b)
    f, g = result.potentials
    assert result.sparse_plan.nnz < 50
    assert_array_equal(result.sparse_plan.toarray(), result.plan)
    assert (cost - f[:, None] - g).min() > -1e-14
    assert f @ a + g @ b == pytest.approx((result.plan * cost).sum(), abs=1e-14)


@pytest.mark.parametrize("reg", [0, 0.1])
def test_constant_cost(reg):
    _, a, b = random_problem(6)
    assert solve(np.full((7, 5), 0.1), a, b, reg=reg).value == pytest.approx(0.1)


@pytest.mark.parametrize("divergence", ["kl", "renyi:0.05", "tsallis:2"])
def test_memory_is_at_most_four_costs(divergence):
    cost, a, b = random_problem(7, 600, 1000)
    a[0], a[1] = 0, a[0] + a[1]
    solve(cost[:200, :150], reg=0.01, divergence=divergence)
    tracemalloc.start()
    solve(cost, a, b, reg=0.01, divergence=divergence)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak <= 4 * cost.nbytes


def test_calls_from_many_threads():
    cost, a, b = random_problem(8, 500, 500)
    with ThreadPoolExecutor(4) as pool:
        plans = list(pool.map(lambda _: solve(cost, a, b, reg=0.01).plan, range(4)))
    assert all(np.array_equal(plan, plans[0]) for plan in plans)


def test_verbose_shows_progress(capsys):
    solve(M, reg=0.1, verbose=True)
    assert "error=" in capsys.readouterr().err


def test_a_second_process_compiles_nothing():
    solve(M, reg=0.1)
    script = (
        "import sys, divergia as dv; assert 'numba' not in sys.modules;"
        "dv.transport.solve([[0, 1], [1, 0]], reg=0.1);"
        "from divergia.transport.dual.rows import balance_rows;"
        "assert balance_rows.stats.cache_hits and not balance_rows.stats.cache_misses;"
        "assert not {'torch', 'pandas', 'sklearn', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_result_reads_well():
    assert "converged=True" in repr(solve(M))
    assert "value=0.5, " in repr(solve([[0.5]]))
    batch = repr(solve(M, np.ones((500, 3)), reg=1))
    assert len(batch) < 800
    assert "\n" not in batch


def test_distance_matches_both_sides_by_label():
    a, b = pd.Series({"p": 1.0, "q": 0.0}), pd.Series({"q": 1.0, "p": 0.0})
    assert dv.transport.distance([[0, 3], [3, 0]], a, b) == 3
    assert dv.transport.distance([[0, 3], [3, 0]], None, [2, 2], reg=1) == 0


@pytest.mark.parametrize("options", [{}, {"reg": 0.1}, {"max_divergence": 0.1}])
def test_a_batch_of_one_keeps_its_axes(options):
    cost, a, b = random_problem(0)
    result = solve(cost[None, None], a, b, **options)
    assert_allclose(result.plan, solve(cost, a, b, **options).plan[None, None], strict=True)
    assert result.apply(b).shape == (1, 1, len(a))
