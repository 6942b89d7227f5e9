"""NMF against closed forms, the conditions for a minimum, and scikit-learn."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from divergia.decomposition import NMF, DictionaryLearning, Prior
from divergia.divergences import Beta, as_divergence

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

NAMES = "kl itakura-saito hellinger beta:2 beta:1.5 beta:0.5 beta:3 beta:-0.5 alpha:-3 tsallis:0.7"


def noisy(rows=30, columns=17, rank=3, seed=0):
    rng = np.random.default_rng(seed)
    exact = rng.gamma(1, size=(rows, rank)) @ rng.gamma(1, size=(rank, columns))
    return exact * rng.gamma(20, 1 / 20, exact.shape)


def slopes(model, X, fitted):
    divergence = as_divergence(model.divergence)
    if model.side == "right":
        return divergence.gradients(X, fitted)[1], divergence(X, fitted).sum()
    return divergence.gradients(fitted, X)[0], divergence(fitted, X).sum()


def assert_stationary(factor, gradient, tol):
    assert gradient.min() > -tol
    assert abs(factor * gradient).max() < tol


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", NAMES.split())
def test_both_factors_are_stationary_under_weights(name, side):
    X, weights = noisy(), np.random.default_rng(1).uniform(0.5, 2, (30, 17))
    model = NMF(3, divergence=name, side=side, tol=1e-11, max_iter=20000, random_state=0)
    W = model.fit_transform(X, weights=weights)
    H = model.components_
    gradient = weights * slopes(model, X, W @ H)[0]
    size = (abs(gradient) @ H.T).max()
    assert_stationary(W, gradient @ H.T, 1e-6 * size)
    assert_stationary(H, W.T @ gradient, 2e-3 * size)
    assert (np.diff(model.loss_curve_) <= 0).all()
    assert_array_equal(W, model.transform(X, weights=weights))


@pytest.mark.parametrize("index", [0, 0.5, 1, 1.5, 2])
@pytest.mark.parametrize(("name", "side"), [("kl", "right"), ("kl", "left"), ("beta:2", "right")])
def test_priors_balance_the_loss(name, side, index):
    X, priors = noisy(), [Prior(0.3, index, 0.5), Prior(0.7, index, np.linspace(0.1, 1, 17))]
    model = NMF(4, divergence=name, side=side, prior_W=priors[0], prior_H=priors[1], tol=1e-12)
    W = model.set_params(random_state=0, max_iter=20000).fit_transform(X)
    H = model.components_
    gradient, loss = slopes(model, X, W @ H)
    assert model.loss_ == pytest.approx(loss, rel=1e-9)
    for factor, slope, prior, tol in zip(
        (W, H), (gradient @ H.T, W.T @ gradient), priors, (1e-6, 1e-2), strict=True
    ):
        pull = Beta(2 - index).gradients(factor, prior.spread(factor.shape))[0]
        assert_stationary(factor, slope + prior.strength * pull, tol)
        if index >= 1:
            assert factor.all()
        elif index == 0:
            assert not factor.all()


def test_a_zero_target_holds_its_entry_at_zero():
    target = np.ones((2, 17))
    target[0, :5] = 0
    H = NMF(2, prior_H=Prior(0.1, 1, target), prior_W=Prior(0.1)).fit(noisy()).components_
    assert_array_equal(H == 0, target == 0)


@pytest.mark.parametrize("scale", [1e-300, 1e-9, 1, 1e300])
def test_rank_one_at_any_scale(scale):
    model = NMF(1)
    fitted = model.inverse_transform(model.fit_transform(scale * np.array([[1.0, 3], [2, 2]])))
    assert_allclose(fitted / scale, [[1.5, 2.5], [1.5, 2.5]], rtol=1e-8)
    assert model.loss_ / scale == pytest.approx(0.2705766045, rel=1e-9)


@pytest.mark.parametrize("name", ["kl", "beta:2", "itakura-saito", "hellinger"])
@pytest.mark.parametrize("how", ["nan", "weight", "sparse", "masked"])
def test_a_missing_entry_is_filled_in(name, how):
    X, weights = np.outer([1.0, 2, 3], [2, 1, 4]), np.ones((3, 3))
    X[1, 2] = 1e9 if how in ("weight", "masked") else np.nan
    weights[1, 2] = how != "weight"
    X = {"sparse": sparse.coo_array(X), "masked": np.ma.masked_greater(X, 99)}.get(how, X)
    model = NMF(1, divergence=name, random_state=0)
    fitted = model.inverse_transform(model.fit_transform(X, weights=weights))
    assert fitted[1, 2] == pytest.approx(8, rel=1e-5)
    assert model.loss_ < 1e-10


@pytest.mark.parametrize(
    "name", ["kl", "hellinger", "beta:2", "squared-euclidean", "beta:1.5", "beta:0.5"]
)
def test_sparse_data_with_empty_rows_and_columns(name):
    X = np.random.default_rng(0).poisson(noisy() / 2).astype(float)
    X[3], X[:, 5] = 0, 0
    X.flags.writeable = False
    model = NMF(3, divergence=name, random_state=0)
    W = model.fit_transform(sparse.csc_array(X))
    assert not W[3].any()
    assert not model.components_[:, 5].any()
    assert model.loss_ == pytest.approx(
        as_divergence(name)(X, W @ model.components_).sum(), rel=1e-9
    )
    assert_array_equal(W, model.fit_transform(X))
    # Weights switch off the closed form for the zeros, so this compares two routes.
    assert_allclose(model.transform(X, weights=[[2.0]]), W, atol=1e-6)
    assert_allclose(model.transform(X + (np.arange(17) == 5)), W, atol=1e-6)


@pytest.mark.parametrize(("name", "side"), [("itakura-saito", "right"), ("kl", "left")])
def test_zeros_that_make_the_loss_infinite(name, side):
    X = noisy()
    X[3], X[:, 5] = 0, 0
    model = NMF(2, divergence=name, side=side, random_state=0)
    fitted = model.inverse_transform(model.fit_transform(X))
    assert_array_equal(fitted == 0, X == 0)
    assert model.loss_ == pytest.approx(slopes(model, X, fitted)[1])
    X[7, 2] = 0
    with pytest.raises(ValueError, match=r"0 at \[7, 2\].*infinite.*Choose divergence='kl'"):
        model.fit(X)


@pytest.mark.parametrize("rank", [1, 9, 21, 27, 45])
def test_every_width_of_table_codes_exactly(rank):
    rng = np.random.default_rng(rank)
    H, W = rng.gamma(0.5, size=(rank, 120)), rng.random((6, rank)) * (rng.random((6, rank)) < 0.6)
    for name in ("kl", "beta:2"):
        found = NMF.from_components(H, divergence=name).transform(W @ H)
        assert_allclose(found, W, atol=1e-6)
        assert_array_equal(found == 0, W == 0)


@pytest.mark.filterwarnings("ignore:Maximum number")
@pytest.mark.parametrize("beta", [0, 1, 1.5, 2])
@pytest.mark.parametrize("init", ["nndsvd", "nndsvda", "nndsvdar", "random"])
def test_no_worse_than_scikit_learn(beta, init):
    X = noisy(40, 25)
    peer = decomposition.NMF(3, solver="mu", beta_loss=beta, max_iter=100, tol=0, random_state=0)
    ours = NMF(3, divergence=f"beta:{beta}", init=init, tol=1e-6, random_state=0).fit(X)
    assert ours.reconstruction_err_ <= peer.fit(X).reconstruction_err_ * 1.0001


@pytest.mark.parametrize("name", ["kl", "beta:2", "itakura-saito"])
@pytest.mark.parametrize("scale", [2.0**-660, 2.0**660])
def test_the_scale_of_the_weights_scales_only_the_loss(name, scale):
    X, weights = noisy(), np.random.default_rng(1).uniform(0.5, 2, (30, 17))
    for strength in (0, 0.3):
        plain, scaled = (
            NMF(3, divergence=name, prior_W=Prior(s * strength) if strength else None, tol=0)
            .set_params(max_iter=30, random_state=0)
            .fit(X, weights=s * weights)
            for s in (1, scale)
        )
        assert_allclose(scaled.components_, plain.components_, atol=1e-7)
        assert scaled.loss_ / scale == pytest.approx(plain.loss_, rel=1e-7)
        assert_allclose(scaled.loss_curve_ / scale, plain.loss_curve_)


def test_labelled_weights_are_not_taken_in_another_order():
    X = pd.DataFrame(noisy(4, 3), list("abcd"), list("xyz"))
    model = NMF(1).fit(X, weights=X[:1])
    for call in (model.transform, model.fit):
        with pytest.raises(ValueError, match="their columns"):
            call(X, weights=X[list("zyx")])
        with pytest.raises(ValueError, match="their index"):
            call(X, weights=X[["x"]][::-1])


@pytest.mark.parametrize("kind", ["row", "column"])
@pytest.mark.parametrize("how", ["nan", "weight", "both"])
def test_a_line_with_nothing_observed_is_not_silently_zero(kind, how):
    X, weights = noisy(6, 6), np.ones((6, 6 if how == "both" else 1))
    X[2, : {"nan": 6, "weight": 0, "both": 4}[how]] = np.nan
    weights[2, -3:] = how == "nan"
    X, weights = (X, weights) if kind == "row" else (X.T, weights.T)
    with pytest.warns(UserWarning, match=f"1 of 6 {kind}s.*first is {kind} 2") as caught:
        NMF(1).fit(X, weights=weights)
    assert len(caught) == 1


@pytest.mark.parametrize("name", ["itakura-saito", "beta:1.5"])
def test_a_good_start_is_kept(name):
    X, model = noisy(), NMF(3, divergence=name, tol=1e-7, random_state=0)
    W = model.fit_transform(X)
    again = NMF(3, divergence=name, init="custom", tol=0, max_iter=1)
    assert again.fit(X, W=W, H=model.components_).loss_ <= model.loss_ * (1 + 1e-9)


@pytest.mark.parametrize("name", ["kl", "beta:2"])
def test_sparse_input_is_never_made_dense(name):
    X = sparse.random_array((5000, 5000), density=1e-3, format="csr", rng=0)
    model = NMF(2, divergence=name, tol=0, max_iter=2).fit(X[:50])
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # That is less than a byte for each cell of X.
    assert peak < 15e6


def test_all_zeros_and_single_precision():
    assert not NMF(2).fit_transform(np.zeros((3, 4))).any()
    model = NMF(2)
    assert model.fit_transform(noisy().astype("f4")).dtype == model.components_.dtype == "f4"


def test_warns_at_the_cap():
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        assert NMF(3, max_iter=3).fit(noisy()).n_iter_ == 3


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"X": [[1, -2]]}, r"X\[0, 1\] is -2"),
        ({}, {"X": [[np.inf, 2]]}, r"X\[0, 0\] is inf"),
        ({}, {"X": [[np.nan, np.nan]]}, "every entry"),
        ({}, {"weights": [1, 2]}, "weights must have shape"),
        ({"divergence": "js"}, {}, "beta or alpha family"),
        ({"init": "custom"}, {}, "go together"),
        ({"init": "nndsvd", "n_components": 5}, {}, "at most 2"),
        ({"n_components": 0}, {}, "n_components"),
        ({"prior_W": 0.1}, {}, "must be a Prior"),
        ({"prior_H": Prior(1, 1, np.ones(3))}, {}, "target has shape"),
        ({"prior_H": Prior(1, 1, [0, 1])}, {}, "infinite at the start"),
    ],
)
def test_bad_input_is_named(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        NMF(**options).fit(**{"X": [[1, 2], [3, 4]], **arguments})


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model",
    [NMF(), DictionaryLearning(), DictionaryLearning(divergence="hellinger", max_nonzero=1)],
    ids=repr,
)
def test_estimator_checks(model):
    assert check_estimator(model)


def spanning_24_orders(seed):
    rng = np.random.default_rng(seed)
    W, H = rng.gamma(1, size=(30, 3)), rng.gamma(1, size=(3, 17))
    W, H = (factor * 10 ** rng.uniform(-6, 6, factor.shape) for factor in (W, H))
    return W @ H * rng.gamma(20, 1 / 20, (30, 17))


@pytest.mark.parametrize("name", ["beta:-0.5", "itakura-saito"])
def test_a_plateau_does_not_end_a_fit_of_wide_data(name):
    for seed in range(10):
        X, model = spanning_24_orders(seed), NMF(3, divergence=name, random_state=0)
        fitted = model.inverse_transform(model.fit_transform(X))
        assert model.loss_ == pytest.approx(as_divergence(name)(X, fitted).sum())
        assert model.loss_ <= model.loss_curve_[-1] * (1 + 1e-5)
        with warnings.catch_warnings(action="ignore"):
            assert model.loss_ < 1.2 * model.set_params(tol=1e-9).fit(X).loss_


def test_the_words_of_scikit_learn_and_any_source_of_randomness():
    X = noisy()
    plain = NMF(3, divergence="beta:2", init="random", random_state=5).fit_transform(X)
    named = NMF(3, divergence="frobenius", init="random", random_state=np.random.default_rng(5))
    assert_array_equal(named.fit_transform(X), plain)
    for kind in (NMF, DictionaryLearning):
        first, second = (
            kind(3, divergence="kullback-leibler", random_state=np.random.RandomState(1)).fit(X)
            for _ in range(2)
        )
        assert_array_equal(first.components_, second.components_)


def test_a_start_beyond_the_rank_of_the_data_has_distinct_components():
    model = NMF(3, random_state=0).fit(np.outer([1.0, 2, 3, 4], [2, 1, 4, 3]))
    assert len(np.unique(model.components_, axis=0)) == 3
    assert model.loss_ < 1e-6
