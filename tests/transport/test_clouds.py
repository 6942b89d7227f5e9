import _thread
import pickle
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import rel_entr
from scipy.stats import wasserstein_distance

from divergia.transport import clouds, cost_matrix, sinkhorn_divergence, solve, solve_sample


@pytest.fixture
def streamed(monkeypatch):
    monkeypatch.setattr(clouds, "STORED_PAIRS", 0)


def two_clouds(n=70, m=90, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(0, 5, n), rng.integers(0, 5, m)
    return rng.dirichlet([1, 1, 1], n), rng.dirichlet([3, 1, 2], m), a / a.sum(), b / b.sum()


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cosine"])
def test_costs_match_scipy(metric):
    x, y, _, _ = two_clouds()
    assert_allclose(cost_matrix(x, y, metric), cdist(x, y, metric), atol=1e-15)


@pytest.mark.usefixtures("streamed")
@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cosine", "kl"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reg": 1e-3},
        {"reg": 0.05, "divergence": "renyi:0.5"},
        {"reg": 0.1, "divergence": "renyi:0.02"},
        {"reg": 0.01, "divergence": "tsallis:2"},
        {"reg": 0.05, "divergence": "tsallis:0.7", "unbalanced": 0.3},
    ],
)
def test_a_streamed_cost_gives_the_dense_answer(metric, options):
    x, y, a, b = two_clouds()
    cost = rel_entr(x[:, None], y).sum(axis=2) if metric == "kl" else cdist(x, y, metric)
    dense, result = (
        solve(cost, 7 * a, 7 * b, **options),
        solve_sample(x, y, 7 * a, 7 * b, metric=metric, **options),
    )
    assert result.value == pytest.approx(dense.value, abs=1e-7)
    assert_allclose(result.apply(y), dense.plan @ y, atol=1e-7)
    assert_allclose(result.apply(x[:, 0], transpose=True), dense.plan.T @ x[:, 0], atol=1e-7)
    means = result.barycentric_map()
    assert_allclose(
        means[a > 0], (dense.plan @ y)[a > 0] / dense.plan.sum(axis=1)[a > 0, None], atol=1e-6
    )
    assert np.isnan(means[a == 0]).all()
    assert_allclose(result.plan, dense.plan, atol=1e-7)


@pytest.mark.usefixtures("streamed")
@pytest.mark.parametrize("reg", [0, 0.1])
def test_infinite_divergences_forbid_pairs(reg):
    x, y = [[0.5, 0.5], [1, 0]], [[1, 0], [0.4, 0.6]]
    assert_allclose(solve_sample(x, y, metric="kl", reg=reg).plan, [[0, 0.5], [0.5, 0]], atol=1e-9)


def test_numbers_are_sorted():
    rng = np.random.default_rng(1)
    x, y, a = rng.normal(size=200_000), rng.exponential(size=150_000), rng.random(200_000)
    result = solve_sample(x, y, a / a.sum(), metric="euclidean")
    assert result.value == pytest.approx(wasserstein_distance(x, y, a), rel=1e-10)
    assert result.sparse_plan.nnz < 350_000


@pytest.mark.parametrize("divergence", ["kl", "renyi:0.5"])
def test_memory_is_far_below_the_cost(divergence):
    x, y, _, _ = two_clouds(3000, 2500)
    solve_sample(x[:100], y[:100], reg=0.1, divergence=divergence)
    tracemalloc.start()
    solve_sample(x, y, reg=0.1, divergence=divergence, tol=1e-6).barycentric_map()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * 3000 * 2500 / 3


def test_an_interrupt_stops_a_long_solve():
    x, y, _, _ = two_clouds(40_000, 40_000)
    solve_sample(x[:2100], y[:2100], reg=1.0)
    threading.Timer(0.3, _thread.interrupt_main).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        solve_sample(x, y, reg=1e-4)
    # Left alone it would take minutes, so this bound says nothing of the machine's speed.
    assert time.monotonic() - start < 20


def test_a_batch_of_clouds():
    x, y, _, _ = two_clouds(12, 5)
    values = solve_sample(x.reshape(3, 4, 3), y, reg=0.1).value
    assert_allclose(values, [solve_sample(part, y, reg=0.1).value for part in x.reshape(3, 4, 3)])


def test_frames_are_aligned_by_label():
    x, y, _, _ = two_clouds(4, 5)
    left, right = pd.DataFrame(x, list("abcd"), list("pqr")), pd.DataFrame(y, columns=list("pqr"))
    result = solve_sample(left, right[list("rpq")], reg=0.1)
    assert_allclose(result.plan.loc[list("abcd")], solve_sample(x, y, reg=0.1).plan)
    assert_allclose(
        result.barycentric_map().loc["c"], solve_sample(x, y, reg=0.1).barycentric_map()[2]
    )


@pytest.mark.parametrize(
    ("x", "y", "metric", "message"),
    [
        ([[1, 2]], [[1, 2, 3]], "euclidean", "points of x have shape"),
        ([[1, np.nan]], [[1, 2]], "euclidean", r"x\[0, 1\]"),
        (np.zeros((0, 2)), [[1, 2]], "euclidean", "at least one point"),
        ([[1, 2]], [[1, 2], [0, 0]], "cosine", r"y\[1\] is zero"),
        ([[1, 2]], [[1, 2]], "manhattan", "metric must be"),
        ([[1e200, 0]], [[-1e200, 0]], "sqeuclidean", "overflow"),
    ],
)
def test_bad_clouds_are_named(x, y, metric, message):
    with pytest.raises(ValueError, match=message):
        solve_sample(x, y, metric=metric)


@pytest.mark.parametrize("divergence", ["kl", "renyi:0.5", "tsallis:2"])
def test_debiased_loss(divergence):
    x, y, a, b = two_clouds(20, 30)
    options = {"reg": 0.1, "divergence": divergence}
    assert sinkhorn_divergence(x, x, a, a, **options) == pytest.approx(0, abs=1e-9)
    # A translation adds its squared length, and nothing else.
    assert sinkhorn_divergence(x, x + 2, a, a, **options) == pytest.approx(12, abs=1e-7)
    counted = sinkhorn_divergence(x, y, None, 5 * b, **options)
    assert counted == pytest.approx(5 * sinkhorn_divergence(x, y, None, b, **options))


@pytest.mark.usefixtures("streamed")
@pytest.mark.parametrize("metric", ["euclidean", "kl", "jensen-shannon"])
def test_a_streamed_result_can_be_pickled(metric):
    x, y, a, b = two_clouds()
    result = solve_sample(x, y, a, b, metric=metric, reg=0.1, divergence="renyi:0.5")
    assert_allclose(pickle.loads(pickle.dumps(result, protocol=5)).plan, result.plan, rtol=1e-12)


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match="transport has no option 'blur'"):
        solve_sample([0.0], [1.0], blur=0.1)


@pytest.mark.usefixtures("streamed")
def test_small_alpha_with_uneven_weights_takes_few_steps():
    rng = np.random.default_rng(0)
    x, y = rng.random((500, 2)), rng.random((500, 2)) ** 2
    a, b = rng.dirichlet(np.ones(500), 2)
    assert solve_sample(x, y, a, b, reg=0.1, divergence="renyi:0.1").n_iter < 90
