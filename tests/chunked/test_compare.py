import itertools
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from awkward import stress
from clusters import killing_a_worker, oversized, worker_ids
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import kl_div

import divergia as dv
from divergia.divergences import Divergence, as_divergence
from divergia.geometry import AffineSet, Curve

rng = np.random.default_rng(0)
ROWS = rng.dirichlet(np.full(4, 2.0), 60)
SPARSE = ROWS * (rng.random(ROWS.shape) < [1, 0.7, 0.7, 0.1])
SPARSE /= SPARSE.sum(1, keepdims=True)
ROOTS = rng.normal(size=(60, 3, 6))
MATRICES = ROOTS @ ROOTS.mT
# The first chunk has no weight at all.
WEIGHTS = rng.random(60) * (np.arange(60) > 10)
UNEVEN = (7, 0, 1, 30, 22)


class Quartic(Divergence):
    def evaluate(self, p, q):
        return ((p - q) ** 2 + (p - q) ** 4).sum(-1)


def circle(u):
    return np.concatenate([np.cos(u), np.sin(u)], axis=-1)


def chunked(array, rows=UNEVEN):
    return da.from_array(array, chunks=(rows, *[2] * (array.ndim - 1)))


def points_of(name):
    return MATRICES if as_divergence(name).domain.ndim == 2 else ROWS


@pytest.fixture
def threads():
    with dask.config.set(scheduler="threads"):
        yield


@pytest.mark.parametrize("name", ["kl", "jensen-shannon", "renyi:0.3", "log-det", "stein"])
def test_pairwise_and_calls_equal_those_in_memory(client, name):
    X, divergence = points_of(name), as_divergence(name)
    Y = X[::-2]
    cases = [
        (divergence.pairwise, (X, Y), (chunked(X), Y)),
        (divergence.pairwise, (X, Y), (X.tolist(), chunked(Y, 11))),
        (divergence.pairwise, (X, Y), (chunked(X), chunked(Y, 11))),
        (divergence.pairwise, (X,), (chunked(X),)),
        (divergence, (X, X[::-1]), (chunked(X), chunked(X[::-1], 25))),
        (divergence, (X, Y[0]), (chunked(X), Y[0])),
        (divergence, (X[0], Y[0]), (X[0], chunked(Y[0], 2))),
        (divergence, (X[:, None], Y[None]), (chunked(X)[:, None], chunked(Y, 11)[None])),
    ]
    lazy = [call(*arguments) for call, _, arguments in cases]
    for (call, arguments, _), array, found in zip(cases, lazy, dask.compute(*lazy), strict=True):
        assert array.shape == found.shape
        assert_allclose(found, call(*arguments), rtol=1e-12, strict=True)


def test_blocks_are_small_and_exactly_symmetric(threads):
    with dask.config.set({"array.chunk-size": 8 * 100}):
        square = dv.pairwise(chunked(ROWS), divergence="jeffreys")
        narrow = dv.pairwise(chunked(ROWS), ROWS[:2], divergence="kl")
    assert max(square.chunksize) <= 10
    assert narrow.chunksize == (30, 2)
    found = square.compute()
    assert_array_equal(found, found.T)
    assert_allclose(found, dv.pairwise(ROWS, divergence="jeffreys"), rtol=1e-12)


def test_unknown_sizes_float32_and_no_rows(threads):
    rows, weights = chunked(ROWS.astype(np.float32), 3), chunked(WEIGHTS, 3)
    chosen, kept = rows[:, 0] > 0.3, ROWS[:, 0] > 0.3
    few = ROWS[kept].astype(np.float32)
    for call in (dv.FisherRao().pairwise, lambda X: dv.KL()(X, few[0])):
        assert call(rows[chosen]).dtype == np.float32
        assert_allclose(call(rows[chosen]).compute(), call(few), rtol=1e-6, strict=True)
    found = dv.centroid(rows[chosen], weights[chosen], divergence="renyi:2")
    assert_allclose(found, dv.centroid(few, WEIGHTS[kept], divergence="renyi:2"), 1e-6, strict=True)
    assert dv.pairwise(rows[:0], ROWS, divergence="kl").compute().shape == (0, 60)
    assert dv.pairwise(rows, ROWS[:0], divergence="kl").compute().shape == (60, 0)


@pytest.mark.parametrize(
    ("name", "side", "on"),
    [
        ("kl", "left", "simplex"),
        ("jeffreys", "right", None),
        ("jensen-shannon", "right", "simplex"),
        ("renyi:0.7", "right", None),
        ("stein", "right", None),
        ("affine-invariant", "right", None),
    ],
)
def test_centroids_on_a_cluster(client, name, side, on):
    X, options = points_of(name), {"divergence": name, "side": side, "on": on}
    found = dv.centroid(chunked(X), chunked(WEIGHTS, 25), **options)
    assert type(found) is np.ndarray
    assert_allclose(found, dv.centroid(X, WEIGHTS, **options), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(
    ("divergence", "X", "on"),
    [
        ("alpha:30", ROWS * 1e200, None),
        ("beta:0.5", ROWS, "simplex"),
        ("symmetrized:alpha:2", SPARSE, None),
        ("kl", SPARSE, None),
        ("jensen-shannon", SPARSE, None),
        ("jensen-shannon", np.ones((60, 4)), None),
        ("jensen-shannon", ROWS, AffineSet([0, 1, 2, 3], 2)),
        ("renyi:3", SPARSE, None),
        ("renyi:3", ROWS, None),
        ("renyi:1.001", ROWS, None),
        ("renyi:3", ROWS * [1, 1, 1, 1e-150] / ROWS[:, :3].sum(1, keepdims=True), None),
        ("fisher-rao", SPARSE, None),
        ("fisher-rao", np.where(np.arange(60)[:, None] > 25, ROWS[0], ROWS), None),
        ("symmetrized:log-det", MATRICES, None),
        ("log-det", MATRICES, AffineSet(np.eye(3), 1)),
        (dv.Bregman(np.exp, np.exp), ROWS, None),
        (dv.Curved("sqeuclidean", circle), ROWS[:, :1], None),
        (Quartic(), ROWS[:, :2], Curve(circle, bounds=(0, 2), restarts=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
@pytest.mark.parametrize("side", ["right", "left"])
def test_every_kind_of_centroid(threads, divergence, X, side, on):
    options = {"divergence": divergence, "side": side, "on": on}
    weights = WEIGHTS * 1e308 if side == "right" else None
    found = dv.centroid(chunked(X), weights, **options)
    assert_allclose(found, dv.centroid(X, weights, **options), rtol=1e-8)


def test_a_centroid_from_sums_reads_each_chunk_once(threads):
    reads = itertools.count()
    rows = chunked(ROWS, 5).rechunk({1: -1})
    rows = rows.map_blocks(lambda part: (next(reads), part)[1], meta=ROWS[:0], name="counted")
    found = dv.centroid(rows, divergence="jeffreys", on="simplex")
    assert next(reads) == 12
    assert_allclose(found, dv.centroid(ROWS, divergence="jeffreys", on="simplex"), rtol=1e-13)


def test_errors_name_the_place(threads):
    faulty = ROWS.copy()
    faulty[43, 2] = -1
    lazy = dv.pairwise(chunked(faulty), ROWS, divergence="kl")
    with pytest.raises(ValueError, match=r"X\[38:60\]\[5, 2\] is -1"):
        pickle.loads(pickle.dumps(lazy)).compute()
    rows = chunked(ROWS)
    for message, call in {
        r"starts at row 38: .* X\[5, 2\]": lambda: dv.centroid(chunked(faulty), divergence="js"),
        "weights must be finite": lambda: dv.centroid(rows, -rows[:, 0], divergence="kl"),
        "must not all be 0": lambda: dv.centroid(rows, 0 * rows[:, 0], divergence="js"),
        "weights must have shape": lambda: dv.centroid(rows, rows[1:, 0], divergence="kl"),
        "X is in memory": lambda: dv.centroid(ROWS, rows[:, 0], divergence="kl"),
        "one or more points": lambda: dv.centroid(rows[:0], divergence="kl"),
        "those of Y have": lambda: dv.pairwise(rows, ROWS[:, 1:], divergence="kl"),
        "must have 2 axes": lambda: dv.pairwise(rows[0], divergence="kl"),
        "do not broadcast": lambda: dv.KL()(rows, ROWS[1:]),
        r"X\.compute\(\)": lambda: dv.enclosing_ball(rows, divergence="kl"),
        r"Y\.compute\(\)": lambda: dv.KL().prepare(ROWS, rows),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_data_four_times_the_workers_memory(client):
    block = np.random.default_rng(1).uniform(0.9, 1.1, (20_000, 200))
    workers, data = worker_ids(client), oversized(block)
    assert_allclose(dv.centroid(data, divergence="kl"), block.mean(0), rtol=1e-12)
    found = dv.pairwise(data, block[:2], divergence="kl").mean(0).compute()
    assert_allclose(found, [kl_div(block, row).sum(1).mean() for row in block[:2]], rtol=1e-10)
    found = dv.centroid(data, divergence="jensen-shannon")
    assert_allclose(np.log1p(block / found).mean(0), np.log(2), rtol=1e-12)
    assert worker_ids(client) == workers


def test_killing_a_worker_changes_nothing(client):
    rows = chunked(ROWS, 6)
    for call, after_tasks in (
        (lambda: dv.pairwise(rows, divergence="kl").compute(), 20),
        (lambda: dv.centroid(rows, WEIGHTS, divergence="js", on="simplex"), 50),
    ):
        expected = call()
        with killing_a_worker(client, after_tasks):
            assert_array_equal(call(), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda X: dv.centroid(X, divergence="jeffreys"),
        lambda X: dv.pairwise(X, divergence="kl"),
        lambda X: dv.KL()(X, np.ones(3)),
    ],
)
def test_awkward_chunks_give_what_memory_does(threads, call):
    def in_chunks(X):
        return call(da.from_array(X, chunks=2) if isinstance(X, np.ndarray) else X)

    good = np.arange(1.0, 13).reshape(4, 3)
    stress(in_chunks, good, lambda X, found: assert_allclose(found, call(X), 1e-12))
