"""What must hold of every call that takes a Dask array."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import divergia as dv
from divergia.cluster import KMeans
from divergia.decomposition import NMF, DictionaryLearning, Prior
from divergia.neighbors import KNeighborsClassifier, NearestNeighbors
from divergia.transport import solve

RNG = np.random.default_rng(0)
X, COST = RNG.random((24, 4)) + 0.1, RNG.random((4, 4))
LAZY = da.from_array(X, (6, 4))
BRIEF = {"random_state": 0, "tol": 0, "max_iter": 2}
CALLS = {
    "call": lambda rows: dv.KL()(rows, X[0]),
    "pairwise": lambda rows: dv.pairwise(rows, X, divergence="kl"),
    "centroid": lambda rows: dv.centroid(rows, divergence="jensen-shannon"),
    "neighbours": lambda rows: NearestNeighbors(2).fit(rows).kneighbors(X),
    "queries": lambda rows: NearestNeighbors(2).fit(X).kneighbors(rows),
    "k-means": lambda rows: KMeans(2, n_init=1, tol=0.5, random_state=0).fit_predict(rows),
    "nmf": lambda rows: NMF(prior_H=Prior(1.0), **BRIEF).fit_transform(rows),
    "dictionary": lambda rows: DictionaryLearning(**BRIEF).fit_transform(rows),
    "transport": lambda rows: solve(COST, rows, reg=1.0).value,
}


@pytest.fixture(autouse=True)
def alone():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize("name", CALLS)
def test_nothing_as_large_as_a_column_is_fetched(name, monkeypatch):
    # A cluster limits the memory of its workers, but not that of the process that calls it.
    fetched, compute = [], dask.compute

    def measured(*args, **options):
        results = compute(*args, **options)
        fetched.append(len(pickle.dumps(results)))
        return results

    for module in dask, dask.base:
        monkeypatch.setattr(module, "compute", measured)
    rows = da.random.default_rng(0).uniform(0.1, 1, (6000, 4), chunks=(2000, 4))
    CALLS[name](rows)
    rows[:, 0].compute()
    assert max(fetched[:-1], default=0) < fetched[-1] / 4


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("change", [np.s_[1:], np.s_[:, :1], [0, 1, 2, 3, 4, 5, 5]], ids=str)
def test_a_chunk_of_another_shape_than_declared_is_refused(name, change):
    rows = LAZY.map_blocks(lambda chunk: chunk[change], meta=X[:0])
    with pytest.raises(ValueError, match=r"should have shape \(6, 4\).*compute_chunk_sizes"):
        dask.compute(CALLS[name](rows))


def test_the_advice_for_such_chunks_works():
    rows = LAZY.map_blocks(lambda chunk: chunk[chunk[:, 0] > 0.4], meta=X[:0])
    found = CALLS["neighbours"](rows.compute_chunk_sizes())
    assert_array_equal(found[1], CALLS["neighbours"](X[X[:, 0] > 0.4])[1])


def with_centers(centers):
    model = KMeans(3, random_state=0).fit(X)
    model.cluster_centers_ = centers
    return model


def with_components(kind, components):
    model = kind.from_components(components)
    model.components_ = components
    return model


@pytest.mark.parametrize(
    ("call", "given"),
    [
        (lambda rows, Y: dv.pairwise(rows, Y, divergence="kl"), X),
        (lambda rows, centers: with_centers(centers).predict(rows), X[:3]),
        (lambda rows, H: with_components(NMF, H).inverse_transform(rows), COST),
        (lambda rows, H: with_components(DictionaryLearning, H).transform(rows), np.eye(4)),
        (lambda rows, w: NMF.from_components(X[:2]).transform(rows, weights=w), X),
        (lambda rows, w: NMF.from_components(X[:2]).transform(rows, weights=w), X[:1]),
        (lambda rows, t: NMF.from_components(COST, prior_W=Prior(1, 1, t)).transform(rows), X),
        (lambda rows, t: NMF.from_components(COST, prior_W=Prior(1, 1, t)).transform(rows), X[0]),
        (lambda rows, values: solve(COST, rows, reg=1.0).apply(values), X[0]),
    ],
)
def test_a_lazy_answer_ignores_later_changes_to_what_is_in_memory(call, given):
    changing = given.copy()
    lazy = call(LAZY, changing)
    changing[:] = np.roll(given, 1)
    assert_allclose(lazy.compute(), call(X, given), atol=1e-7)


def test_a_pickled_classifier_has_the_classes_of_its_fit():
    y = (X[:, 0] > 0.6).astype(int)
    model, plain = (KNeighborsClassifier(3).fit(rows, y) for rows in (LAZY, X))
    y[:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), plain.predict(X))


def test_a_plan_refuses_chunked_values_that_it_would_refuse_in_memory():
    values = da.from_array(np.array([1, 2, 3, np.nan]), 2)
    with pytest.raises(ValueError, match=r"values\[2:4\]\[1\] is nan"):
        solve(COST, LAZY, reg=1.0).apply(values).compute()


@pytest.mark.parametrize(
    "call",
    [
        *CALLS.values(),
        lambda table: dv.centroid(LAZY, table[0], divergence="kl"),
        lambda table: KMeans(2).fit(LAZY, sample_weight=table[0]),
        lambda table: KNeighborsClassifier().fit(LAZY, table[0] > 0.5),
    ],
)
def test_a_dask_table_is_refused_and_not_gathered(call):
    table = dd.from_pandas(pd.DataFrame(X), npartitions=2)
    with pytest.raises(ValueError, match=r"is a Dask (table|DataFrame|Series)"):
        call(table)
