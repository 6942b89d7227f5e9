import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from clusters import N_WORKERS, WORKER_MEMORY, killing_a_worker, oversized, worker_ids
from numpy.testing import assert_allclose

from divergia import ConvergenceError, InfeasibleError
from divergia._core import chunks
from divergia.transport import dense, distance, solve, solve_sample
from divergia.transport.colour import palette

RNG = np.random.default_rng(0)
COST, REFERENCE = RNG.random((2, 23, 5, 7))
A, B = 3 * RNG.dirichlet(np.ones(5), 23), 3 * RNG.dirichlet(np.ones(7), 23)
UNEVEN = (9, 0, 1, 13)
FIELDS = "plan", "value", "value_linear", "divergence", "gap", "marginal_error", "reg", "converged"


def cut(array, rows=UNEVEN):
    return da.from_array(array, chunks=(rows, *[4] * (array.ndim - 1)))


def assert_same(ours, theirs, atol=1e-7):
    lazy = [*(getattr(ours, name) for name in FIELDS), *ours.potentials]
    wanted = [*(getattr(theirs, name) for name in FIELDS), *theirs.potentials]
    for array, found, expected in zip(lazy, dask.compute(*lazy), wanted, strict=True):
        assert isinstance(array, da.Array)
        assert (array.shape, array.dtype) == (found.shape, found.dtype)
        assert_allclose(found, expected, atol=atol, strict=True)


@pytest.fixture
def threaded():
    with dask.config.set(scheduler="threads"):
        yield


@pytest.fixture
def solved(monkeypatch, threaded):
    """The sizes of the batches that have been solved."""
    sizes, find_answer = [], dense.find_answer

    def counting(inputs, *rest):
        sizes.append(len(inputs.a))
        return find_answer(inputs, *rest)

    monkeypatch.setattr(dense, "find_answer", counting)
    return sizes


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reg": 0.05},
        {"reg": 0.1, "divergence": "renyi:0.3"},
        {"reg": 0.1, "unbalanced": 1.0},
        {"max_divergence": 0.1},
    ],
)
def test_a_cluster_gives_the_answers_of_memory(client, options):
    assert_same(solve(cut(COST), A, cut(B, 6), **options), solve(COST, A, B, **options))


@pytest.mark.parametrize("name", ["cost", "a", "b", "reference"])
@pytest.mark.parametrize("others", [slice(None), 0, slice(1)])
def test_any_one_argument_may_be_the_chunked_one(threaded, name, others):
    whole = {"cost": COST, "a": A, "b": B, "reference": REFERENCE}
    given = {key: array[others] for key, array in whole.items()}
    assert_same(
        solve(**given | {name: cut(whole[name])}, reg=0.1),
        solve(**given | {name: whole[name]}, reg=0.1),
    )


def test_a_batch_of_two_axes_and_weights_left_out(threaded):
    assert_same(solve(COST[:4], cut(A)[:, None], reg=0.1), solve(COST[:4], A[:, None], reg=0.1))


def test_unknown_chunk_sizes_and_float32(threaded):
    cost, a, b = (x.astype(np.float32) for x in (COST[0], A, B[0]))
    chunked = cut(a, 2)
    ours = solve(cost, chunked[chunked[:, 0] > 0.7], b, reg=0.1)
    assert_same(ours, solve(cost, a[a[:, 0] > 0.7], b, reg=0.1), atol=1e-6)


def test_labelled_arguments_are_aligned(threaded):
    cost, b = pd.DataFrame(COST[0], columns=list("abcdefg")), pd.Series(B[0], list("abcdefg"))
    assert_same(solve(cost, cut(A), b[::-1], reg=0.1), solve(COST[0], A, B[0], reg=0.1))


def test_a_start_may_be_chunked_or_not(threaded):
    options = {"reg": 0.1, "divergence": "renyi:0.5"}
    lazy, whole = solve(COST, cut(A), B, **options), solve(COST, A, B, **options)
    assert whole.n_iter.min() > 4
    for a, init in (cut(A, 5), lazy), (cut(A), whole), (A, lazy):
        again = solve(COST, a, B, init=init, **options)
        assert again.n_iter.max().compute() <= 3
        assert_allclose(again.plan, whole.plan, atol=1e-7)


def test_products_and_distances_stay_chunked(threaded):
    ours, theirs = solve(COST, cut(A), B, reg=0.1), solve(COST, A, B, reg=0.1)
    line, points = abs(np.arange(5.0)[:, None] - np.arange(5)), COST.swapaxes(1, 2)
    for found, expected in [
        (ours.apply(B[0]), theirs.plan @ B[0]),
        (ours.apply(cut(COST, 6), transpose=True), theirs.plan.mT @ COST),
        (ours.barycentric_map(points[0]), theirs.plan @ points[0] / A[..., None]),
        (ours.barycentric_map(cut(points)), theirs.plan @ points / A[..., None]),
        (distance(line, cut(A), A[0]), abs(np.cumsum(A - A[0], axis=1)).sum(axis=1)),
    ]:
        assert isinstance(found, da.Array)
        assert_allclose(found, expected, atol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(ours)).value, theirs.value)


def test_reading_a_result_that_fits_solves_nothing_again(solved):
    result = solve(COST, cut(A), B, reg=0.1)
    repr(result)
    for array in (*(getattr(result, name) for name in FIELDS), *result.potentials):
        array.compute()
    assert sorted(solved) == [1, 9, 13]


@pytest.mark.parametrize(("room", "passes"), [(4000, 2), (2000, 3), (0, 4)])
def test_only_what_finds_no_room_is_solved_again(solved, monkeypatch, room, passes):
    monkeypatch.setattr(chunks, "_cluster_memory", lambda: room / chunks._SHARE_OF_MEMORY)
    cost = COST.copy()
    result = solve(cost, cut(A), B, reg=0.1)
    cost[:] = 0
    for array in result.value, result.potentials[0], result.plan:
        array.compute()
    assert sum(solved) == 23 * passes
    assert_same(result, solve(COST, A, B, reg=0.1))


def test_a_miss_raises_and_names_its_problem(client):
    cost = np.where(np.isin(np.arange(23), [12, 20])[:, None, None], COST, 0.0)
    with pytest.raises(ConvergenceError, match=r"problem \[12\] and 1 more") as caught:
        solve(cut(cost), A, B, reg=1e-4, max_iter=3)
    for result in caught.value.result, solve(cut(cost), A, B, reg=1e-4, max_iter=3, strict=False):
        assert np.flatnonzero(~result.converged.compute()).tolist() == [12, 20]


def test_bad_entries_are_refused_by_the_call_itself(client):
    a, cost = A.copy(), COST.copy()
    a[14, 2], cost[9, 3] = -1, np.inf
    with pytest.raises(ValueError, match=r"starts at row 10: a must .* a\[4, 2\] is -1"):
        solve(COST, cut(a), B, strict=False)
    with pytest.raises(InfeasibleError, match=r"starts at row 9: .* row 3"):
        solve(cut(cost), A, B, reg=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve(cut(COST[0], 2)), "cost is a Dask array of shape"),
        (lambda: solve(cut(COST[0], 2), cut(A)), "cost is a Dask array of shape"),
        (lambda: solve(COST, cut(B)), r"each of the 5 rows, but has shape \(23, 7\)"),
        (lambda: solve(COST[:9], cut(A)), "must broadcast"),
        (lambda: solve(cut(COST)[:0]), "the batch is empty"),
        (lambda: solve(cut(COST), reg=1, init=(A[:9], B)), "init must have potentials"),
        (lambda: solve(cut(COST + 1j)), "cost must be an array of real numbers"),
        (lambda: solve(cut(COST)).sparse_plan, "would gather"),
        (lambda: solve(COST).apply(cut(B.T, 3)), "values is a Dask array"),
        (lambda: palette(da.zeros((2, 2, 3), dtype=np.uint8)), "image is a Dask array"),
        (lambda: solve_sample(cut(COST), COST), "x is a Dask array"),
        (lambda: solve_sample(COST, COST, cut(A)), "a is a Dask array"),
        (lambda: solve_sample(COST, COST, reg=1, init=(cut(A), A)), "init is a Dask array"),
    ],
)
def test_what_chunks_cannot_do_is_refused(threaded, call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_losing_a_worker_changes_nothing(client):
    with killing_a_worker(client, after_tasks=12):
        result = solve(COST, cut(A, 1), B, reg=0.1)
    assert_same(result, solve(COST, A, B, reg=0.1))


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_plans_four_times_the_clusters_memory(client):
    workers, n = worker_ids(client), 120
    # Under a cost u_i + v_j the plan is a b', and one step finds it.
    u, v, b = RNG.random((3, n))
    a = RNG.dirichlet(np.ones(n), 4 * N_WORKERS * WORKER_MEMORY // (8 * n * n) + 1) * b.sum()
    result = solve(u[:, None] + v, da.from_array(a, chunks=(20_000, n)), b, reg=1.0)
    assert result.plan.nbytes > 4 * N_WORKERS * WORKER_MEMORY
    assert_allclose(result.value, a @ u + b @ v)
    assert_allclose(result.plan.sum(axis=0), np.outer(a.sum(axis=0), b) / b.sum())
    assert worker_ids(client) == workers


def test_costs_four_times_the_clusters_memory(client):
    workers, (u, v) = worker_ids(client), RNG.random((2, 140, 120))
    values = solve(oversized(u[:, :, None] + v[:, None]), reg=1.0).value.compute()
    assert_allclose(values, np.resize((u + v).mean(axis=1), len(values)))
    assert worker_ids(client) == workers
