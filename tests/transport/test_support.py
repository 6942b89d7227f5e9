import itertools
import pickle
import tracemalloc

import numpy as np
import pytest

from divergia._core.errors import InfeasibleError
from divergia.transport.support import BottleneckError, components


def usable_pairs(allowed, a, b):
    rows, columns = components(allowed, a, b)
    return allowed & (rows[:, None] == columns)


def unit(weights):
    weights = np.asarray(weights, float)
    return weights / weights.sum()


def by_halls_theorem(allowed, a, b):
    """Return the usable pairs for integer weights, or None, by trying every set of rows."""
    usable = allowed.copy()
    for chosen in map(np.array, itertools.product([False, True], repeat=len(a))):
        reached = allowed[chosen].any(axis=0)
        if a[chosen].sum() > b[reached].sum():
            return None
        if a[chosen].sum() == b[reached].sum():
            usable[np.ix_(~chosen, reached)] = False
    return usable


def test_small_patterns_agree_with_halls_theorem():
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(600):
        n, m = rng.integers(1, 7, 2)
        counts = rng.integers(1, 4, (n, m)) * (rng.random((n, m)) < 0.3)
        counts[np.arange(n), rng.integers(m, size=n)] += 1
        counts = counts[:, counts.any(axis=0)]
        a, b = counts.sum(axis=1), counts.sum(axis=0)
        allowed = (counts > 0) ^ (rng.random(counts.shape) < 0.15)
        expected = by_halls_theorem(allowed, a, b)
        if expected is None:
            with pytest.raises(BottleneckError) as caught:
                usable_pairs(allowed, unit(a), unit(b))
            rows, columns = caught.value.rows, caught.value.columns
            assert a[rows].sum() > b[columns].sum()
            assert np.array_equal(columns, np.flatnonzero(allowed[rows].any(axis=0)))
            outcomes.add("infeasible")
        else:
            assert np.array_equal(usable_pairs(allowed, unit(a), unit(b)), expected)
            outcomes.add("free" if np.array_equal(expected, allowed) else "forced")
    assert outcomes == {"infeasible", "free", "forced"}


def test_margins_that_agree_up_to_rounding_force_zeros():
    allowed = np.array([[1, 0], [1, 0], [1, 1]], bool)
    usable = usable_pairs(allowed, np.array([0.1, 0.2, 0.7]), np.array([0.3, 0.7]))
    assert usable.tolist() == [[True, False], [True, False], [False, True]]
    spare = usable_pairs(allowed, np.array([0.1, 0.2 - 1e-12, 0.7 + 1e-12]), np.array([0.3, 0.7]))
    assert np.array_equal(spare, allowed)


@pytest.mark.parametrize("orders", [0, 3, 12])
@pytest.mark.parametrize("seed", range(5))
def test_shuffled_block_triangles_keep_their_diagonal_blocks(orders, seed):
    rng = np.random.default_rng(seed)
    row_block, column_block = (rng.permutation(np.arange(size) % 20) for size in (150, 130))
    totals = unit(10.0 ** rng.uniform(-orders, 0, 20))
    a, b = rng.random(150) + 0.1, rng.random(130) + 0.1
    a *= (totals / np.bincount(row_block, a))[row_block]
    b *= (totals / np.bincount(column_block, b))[column_block]
    usable = usable_pairs(row_block[:, None] <= column_block, a, b)
    assert np.array_equal(usable, row_block[:, None] == column_block)


def test_every_light_row_and_column_keeps_a_pair_and_every_part_balances():
    rng = np.random.default_rng(1)
    for _ in range(300):
        n, m = rng.integers(2, 30, 2)
        plan = 10.0 ** rng.uniform(-30, 0, (n, m)) * (rng.random((n, m)) < 0.05)
        plan = unit(plan + 1e-30 * np.eye(n, m))
        plan = plan[plan.any(axis=1)][:, plan.any(axis=0)]
        a, b = plan.sum(axis=1), plan.sum(axis=0)
        allowed = (plan > 0) | (rng.random(plan.shape) < 0.03)
        usable = usable_pairs(allowed, a, b)
        assert usable.any(axis=0).all()
        assert usable.any(axis=1).all()
        assert plan[~usable].sum() < 1e-13
        row_labels, column_labels = components(allowed, a, b)
        assert np.allclose(np.bincount(row_labels, a), np.bincount(column_labels, b), 1e-12, 0)


def test_light_masses_force_zeros_and_can_be_infeasible():
    allowed = np.array([[True, False], [True, True]])
    light = np.array([1.0, 1e-30])
    assert np.array_equal(usable_pairs(allowed, light, light), np.eye(2, dtype=bool))
    with pytest.raises(BottleneckError, match=r"columns \[1\]") as caught:
        usable_pairs(allowed, light, np.array([1.0, 1e-20]))
    assert caught.value.starved.tolist() == [1]
    with pytest.raises(BottleneckError, match=r"rows \[1\]"):
        usable_pairs(allowed.T, np.array([1.0, 1e-20]), light)


def test_the_error_names_few_rows_and_survives_pickling():
    allowed = np.ones((100, 100), bool)
    allowed[[5, 50, 70], 2:] = False
    with pytest.raises(InfeasibleError) as caught:
        usable_pairs(allowed, np.full(100, 0.01), np.full(100, 0.01))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.rows.tolist(), error.columns.tolist()) == ([5, 50, 70], [0, 1])


def test_a_large_triangle_leaves_its_diagonal_in_little_memory():
    allowed, weights = np.tri(1000, dtype=bool), np.full(1000, 1e-3)
    usable_pairs(allowed[:2, :2], unit([1, 1]), unit([1, 1]))
    tracemalloc.start()
    usable = usable_pairs(allowed, weights, weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(usable, np.eye(1000, dtype=bool))
    assert peak < 4 * allowed.size
