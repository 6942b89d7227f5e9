"""Factorisations and dictionaries of Dask arrays, against the same calls in memory."""

import pickle

import dask.array as da
import numpy as np
import pytest
from clusters import killing_a_worker, oversized, worker_ids
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from divergia._core import chunks
from divergia.decomposition import NMF, DictionaryLearning, Prior, half_step, sparsity

SPD = "symmetrized:log-det"
RNG = np.random.default_rng(0)
POSITIVE = RNG.gamma(1, size=(60, 3)) @ RNG.gamma(1, size=(3, 13)) * RNG.gamma(9, 0.1, (60, 13))
COUNTS = RNG.poisson(POSITIVE).astype(float)
WEIGHTS = RNG.uniform(0.5, 2, (60, 13))
SAMPLES = RNG.standard_normal((60, 3, 9))
MATRICES = SAMPLES @ SAMPLES.mT
BRIEF = {"n_components": 3, "random_state": 0, "tol": 0, "max_iter": 10}


def cut(array):
    """Chunk unevenly, with an empty chunk, a chunk of one row, and chunked columns."""
    return da.from_array(array, chunks=((35, 0, 1, len(array) - 36), *[5] * (array.ndim - 1)))


def assert_same(chunked, whole, tol=1e-7):
    assert isinstance(chunked, da.Array)
    found = chunked.compute()
    assert (chunked.shape, chunked.dtype, found.dtype) == (whole.shape, whole.dtype, whole.dtype)
    assert_allclose(found, whole, rtol=tol, atol=tol * max(abs(whole).max(), 1e-3))


def assert_fits_alike(model, X, chunk=cut, tol=1e-7, **arguments):
    twin, codes = clone(model), model.fit_transform(X, **arguments)
    spread = {name: cut(value) if len(value) == 60 else value for name, value in arguments.items()}
    assert_same(twin.fit_transform(chunk(X), **spread), codes, tol)
    assert type(twin.components_) is np.ndarray
    assert_allclose(twin.components_, model.components_, atol=tol * model.components_.max())
    assert twin.loss_ == pytest.approx(model.loss_, rel=tol)
    assert (twin.n_iter_, twin.converged_) == (model.n_iter_, model.converged_)
    return pickle.loads(pickle.dumps(twin)), codes


# The tests without a client run on Dask's threads, so they come before any cluster starts.
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", ["kl", "beta:2", "itakura-saito", "hellinger", "beta:1.5"])
@pytest.mark.parametrize("priors", [{}, {"prior_W": Prior(0.3), "prior_H": Prior(2.0, 0.5, 0.0)}])
def test_every_loss_side_and_prior(name, side, priors):
    model = NMF(divergence=name, side=side, **priors, **BRIEF)
    twin, _ = assert_fits_alike(model, POSITIVE, tol=1e-6)
    assert_allclose(twin.loss_curve_, model.loss_curve_, rtol=1e-9)


@pytest.mark.parametrize("index", [0, 1, 2])
def test_a_prior_puts_the_same_zeros_in_the_components(index):
    model = NMF(
        prior_W=Prior(0.3), prior_H=Prior(1.0, index, np.linspace(0, 1, 13) * index), **BRIEF
    )
    twin, _ = assert_fits_alike(model, COUNTS * (np.arange(13) > 0), tol=1e-6)
    assert ((twin.components_ == 0) == (model.components_ == 0)).all()
    assert index > 0 or not model.components_[:, 1:].all()


@pytest.mark.parametrize("init", ["nndsvd", "nndsvdar", "random", "custom"])
def test_every_start(init):
    start = {"W": WEIGHTS[:, :3], "H": WEIGHTS[:3]} if init == "custom" else {}
    assert_fits_alike(NMF(init=init, **BRIEF), COUNTS, **start)


@pytest.mark.parametrize("weights", [WEIGHTS * (WEIGHTS > 0.7), WEIGHTS[:, :1], WEIGHTS[:1]])
def test_weights_gaps_and_empty_lines(weights):
    X = POSITIVE.copy()
    X[40], X[:, 5], X[50, 2] = 0, 0, np.nan
    assert_fits_alike(NMF(side="left", prior_H=Prior(0.1), **BRIEF), X, weights=weights, tol=1e-6)


def test_a_target_for_each_row():
    target = WEIGHTS[:, :3] * (np.arange(180).reshape(60, 3) % 7 > 0)
    codes = NMF(prior_W=Prior(0.5, 1, target), **BRIEF).fit_transform(COUNTS)
    for given in (target, da.from_array(target, chunks=11)):
        assert_same(NMF(prior_W=Prior(0.5, 1, given), **BRIEF).fit_transform(cut(COUNTS)), codes)


def test_wide_data_pass_the_same_plateaus():
    model = NMF(2, divergence="itakura-saito", tol=1e-2, random_state=0)
    assert_fits_alike(model, POSITIVE * np.logspace(-6, 6, 60)[:, None], tol=1e-5)


def test_a_warning_counts_rows_in_the_whole_array():
    X = COUNTS.copy()
    X[40] = np.nan
    codes = NMF.from_components(POSITIVE[:2]).transform(cut(X))
    with pytest.warns(UserWarning, match="first is row 40"):
        assert not codes.compute()[40].any()


def of_unknown_size(X):
    padded = da.from_array(np.concatenate([X, -1 - X]), chunks=25)
    return padded[padded.reshape(120, -1)[:, 0] >= 0]


@pytest.mark.parametrize("name", [None, "hellinger", SPD])
def test_other_kinds_of_chunk(name, monkeypatch):
    model = DictionaryLearning(divergence=name, **BRIEF) if name else NMF(**BRIEF)
    X = MATRICES if name == SPD else COUNTS
    assert_fits_alike(model, X.astype("f4"), of_unknown_size, tol=1e-5)
    if name != SPD:
        assert_fits_alike(
            model, X, lambda X: da.from_array(X, (25, 13)).map_blocks(sparse.csr_array)
        )
    # With no room to keep the data, each pass reads it again.
    monkeypatch.setattr(chunks, "_SHARE_OF_MEMORY", 0)
    assert_fits_alike(model, X)


@pytest.mark.parametrize("name", ["kl", SPD])
def test_a_cap_on_the_atoms(name):
    model = DictionaryLearning(4, divergence=name, max_nonzero=2, tol=1e-2, random_state=0)
    assert_fits_alike(model, MATRICES if name == SPD else COUNTS, tol=1e-6)


def test_bad_input_is_named():
    X = COUNTS.copy()
    X[40, 2] = -1
    with pytest.raises(ValueError, match=r"starts at row 36.*X\[4, 2\] is -1"):
        NMF().fit(cut(X))
    X[40, 2] = np.nan
    with pytest.raises(ValueError, match=r"starts at row 36.*X\[4, 2\] is nan"):
        DictionaryLearning().fit(cut(X))
    for shape in [(5,), (0, 3), (3, 3, 3)]:
        with pytest.raises(ValueError, match="X must be a matrix"):
            NMF().fit(da.ones(shape))
    with pytest.raises(ValueError, match="has 5 features"):
        NMF.from_components(COUNTS[:2]).transform(cut(COUNTS[:, :5]))
    for call in (
        lambda: NMF().fit(COUNTS, weights=cut(WEIGHTS)),
        lambda: NMF.from_components(cut(COUNTS)),
        lambda: DictionaryLearning.from_components(cut(MATRICES), divergence=SPD),
        lambda: half_step(cut(POSITIVE), POSITIVE[:2], prior=Prior(1.0)),
    ):
        with pytest.raises(ValueError, match=r"is a Dask array.*compute\(\)"):
            call()


MODELS = {
    "nmf": (NMF(3, random_state=0, tol=1e-2), COUNTS),
    "priors": (NMF(divergence="beta:2", prior_H=Prior(1.0, 0, 0.0), **BRIEF), COUNTS),
    "histograms": (DictionaryLearning(**BRIEF), COUNTS),
    "matrices": (DictionaryLearning(divergence=SPD, **BRIEF), MATRICES),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_cluster_gives_the_same_answers(client, name):
    model, X = MODELS[name]
    twin, codes = assert_fits_alike(model, X)
    assert_same(twin.transform(cut(X)), codes)
    assert_same(twin.inverse_transform(cut(codes)), model.inverse_transform(codes))
    assert sparsity(cut(codes)) == pytest.approx(sparsity(codes))
    if isinstance(model, DictionaryLearning):
        assert twin.sparsity_ == pytest.approx(model.sparsity_)
        chunked, whole = model.encode(cut(X)), model.encode(X)
        for field in ("codes", "losses", "slopes"):
            assert_same(getattr(chunked, field), getattr(whole, field))
        # A gap is the slope that was left on stopping, so it has the precision of the slopes.
        assert_allclose(chunked.gaps.compute(), whole.gaps, atol=1e-7 * abs(whole.slopes).max())


@pytest.mark.parametrize("name", ["nmf", "histograms", "matrices"])
def test_losing_a_worker_changes_nothing(client, name):
    with killing_a_worker(client, after_tasks=50):
        assert_fits_alike(*MODELS[name])


@pytest.mark.parametrize("kind", [NMF, DictionaryLearning])
@pytest.mark.slow
def test_data_four_times_the_memory(client, kind):
    # A rank-one fit of counts is the product of their margins.
    block = np.zeros((800, 5000))
    block[np.arange(4000) % 800, RNG.integers(5000, size=4000)] = RNG.integers(1, 9, 4000)
    workers, X = worker_ids(client), oversized(block)
    model = kind(1, init="random") if kind is NMF else kind(1)
    codes = model.set_params(tol=0, max_iter=2).fit_transform(X)
    if kind is DictionaryLearning:
        block = block / block.sum(axis=1, keepdims=True)
    expected = np.outer(block.sum(axis=1), block.sum(axis=0)) / block.sum()
    assert_allclose(model.inverse_transform(codes)[-10:], expected[-10:], atol=1e-12)
    assert codes.shape == (len(X), 1)
    assert worker_ids(client) == workers
