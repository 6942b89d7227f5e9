"""Dictionaries against known answers, certificates recomputed here, and brute force."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls

import divergia as dv
from divergia.decomposition import DictionaryLearning, sparsity
from divergia.decomposition.spd_coding import code_matrices, with_inverses

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

SPD = dv.Symmetrized(dv.LogDet())
fixed = DictionaryLearning.from_components


def histograms(count, bins=12, concentration=0.5, seed=0):
    return np.random.default_rng(seed).dirichlet(np.full(bins, concentration), count)


def covariances(count, n=3, seed=0):
    samples = np.random.default_rng(seed).standard_normal((count, n, 3 * n))
    return samples @ samples.mT


def test_known_kl_codes(known):
    for case in known["kl_code"]:
        coding = fixed(case["atoms"]).encode([case["f"]])
        assert_allclose(coding.codes[0], case["code"], rtol=1e-7)
        assert coding.losses[0] == pytest.approx(case["loss"], abs=1e-14)


@pytest.mark.parametrize("concentration", [0.02, 0.5, 20])
@pytest.mark.parametrize("rank", [5, 40])
def test_kl_codes_are_certified(concentration, rank):
    F, G = histograms(200, 12, concentration), histograms(rank, 12, max(concentration, 0.1), seed=1)
    coding = fixed(G).encode(F)
    rho = (F / np.where(F > 0, coding.codes @ G, 1.0)) @ G.T
    assert np.log(rho.max(axis=1)).max() < 1e-8
    assert_allclose(coding.gaps, np.log(rho.max(axis=1)), atol=1e-12)
    assert_allclose(coding.losses, dv.KL()(F, coding.codes @ G), atol=1e-12)
    # Bins with masses such as 1e-30 need weights as tiny, which are found only to the tolerance.
    assert coding.codes[rho < 0.99].max(initial=0) <= (1e-7 if concentration < 0.1 else 0)


def test_hellinger_codes_are_least_squares():
    F, G = histograms(20), histograms(6, seed=1)
    model = fixed(G, divergence="hellinger")
    coding = model.encode(F)
    exact = np.array([nnls(np.sqrt(G).T, np.sqrt(f))[0] for f in F])
    assert_allclose(coding.codes, exact / exact.sum(axis=1, keepdims=True), rtol=1e-8)
    assert_allclose(coding.losses, dv.Hellinger()(F, model.inverse_transform(coding.codes)))
    assert coding.gaps.max() < 1e-12


@pytest.mark.parametrize("name", ["kl", "hellinger"])
def test_learns_planted_atoms_from_counts(name):
    atoms = np.kron(np.eye(3), [0.1, 0.2, 0.7])
    X = 50 * np.vstack([np.eye(3), histograms(30, 3), np.zeros(3)]) @ atoms
    model = DictionaryLearning(3, divergence=name, random_state=0)
    codes = model.fit_transform(X)
    assert_allclose(model.inverse_transform(codes), X / 50, atol=1e-5)
    assert_allclose(codes.sum(axis=1), X.any(axis=1))
    assert_array_equal(codes, model.transform(X))


def test_a_bin_that_no_atom_covers():
    coding = fixed([[1, 0, 0], [0, 1, 0]]).encode([[1, 3, 4], [0, 0, 1]])
    assert_allclose(coding.codes, [[0.25, 0.75], [1, 0]])
    assert np.isinf(coding.losses).all()


@pytest.mark.parametrize("name", ["kl", "hellinger", SPD], ids=str)
@pytest.mark.parametrize("cap", [1, 2])
def test_a_cap_holds_and_comes_near_brute_force(name, cap):
    make = covariances if name == SPD else histograms
    X, atoms = make(40), make(6, seed=1)
    coding = fixed(atoms, divergence=name, max_nonzero=cap).encode(X)
    subsets = combinations(range(6), cap)
    best = np.min(
        [fixed(atoms[list(s)], divergence=name).encode(X).losses for s in subsets], axis=0
    )
    assert (coding.codes > 0).sum(axis=1).max() == cap
    assert (
        best.sum() * (1 - 1e-9)
        <= coding.losses.sum()
        <= best.sum() * (1.05 if cap > 1 else 1 + 1e-9)
    )
    free = DictionaryLearning(6, divergence=name, tol=1e-3, random_state=0).fit(X)
    capped = DictionaryLearning(6, divergence=name, tol=1e-3, max_nonzero=cap, random_state=0).fit(
        X
    )
    assert capped.sparsity_.support <= cap
    assert capped.loss_ < free.set_params(max_nonzero=cap).encode(X).losses.sum()


def test_known_spd_centres_losses_and_gradients(known):
    for case in known["spd_sdl"]:
        atoms, weights = np.array(case["atoms"]), np.array([case["weights"]])
        assert_allclose(
            fixed(atoms, divergence=SPD).inverse_transform(weights)[0], case["center"], atol=1e-13
        )
        found = code_matrices(
            with_inverses(np.array([case["X"]])), atoms, start=weights, max_iter=0
        )
        # The published loss is a quarter of ours.
        assert_allclose(found.losses[0] / 4, case["loss"], rtol=1e-10)
        assert_allclose(found.slopes[0] / 4, case["grad_weights"], rtol=1e-10)
        assert_allclose(found.atom_slopes[0] / 4, case["grad_atom0"], rtol=1e-10)
    for case in known["spd_j_divergence"]:
        losses = fixed([case["Y"]], divergence=SPD).encode([case["X"]]).losses
        assert_allclose(losses / 4, case["value"], rtol=1e-5)


@pytest.mark.parametrize(("n", "rank"), [(1, 3), (3, 4), (3, 20), (9, 6)])
def test_spd_codes_are_stationary_and_invariant(n, rank):
    X, atoms = covariances(30, n), covariances(rank, n, seed=1)
    model = fixed(atoms, divergence=SPD)
    coding = model.encode(X)
    assert coding.gaps.max() < 1e-4
    for atom in np.eye(rank):
        nudged = model.inverse_transform(0.999 * coding.codes + 0.001 * atom)
        assert (SPD(X, nudged) >= coding.losses - 1e-7).all()
    basis = 1e40 * np.random.default_rng(2).standard_normal((n, n)) * np.logspace(0, 6, n)[:, None]
    moved = fixed(basis @ atoms @ basis.T, divergence=SPD).transform(basis @ X @ basis.T)
    assert_allclose(moved, coding.codes, atol=1e-4)
    assert_allclose(model.transform(atoms), np.eye(rank), atol=1e-6)


def test_spd_atoms_are_learned():
    X = fixed(covariances(3), divergence=SPD).inverse_transform(histograms(60, 3))
    model = DictionaryLearning(3, divergence=SPD, tol=1e-6, random_state=0)
    codes = model.fit_transform(X)
    assert SPD(X, model.inverse_transform(codes)).max() < 1e-3
    assert_array_equal(codes, model.transform(X))
    lone = DictionaryLearning(1, divergence=SPD).fit(X).components_[0]
    assert_allclose(lone, dv.centroid(X, divergence=SPD), rtol=1e-8)
    assert DictionaryLearning(2, divergence=SPD).fit([np.eye(2)] * 3).loss_ < 1e-20


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"matrix X\[0\] has rank 1.*shrink"):
        DictionaryLearning(1, divergence=SPD).fit([[[1, -1], [-1, 1]], np.eye(2)])
    with pytest.raises(ValueError, match="symmetrized:log-det"):
        DictionaryLearning().fit(covariances(4))
    with pytest.raises(ValueError, match="only 2 matrices"):
        DictionaryLearning(3, divergence=SPD).fit(covariances(2))
    with pytest.raises(ValueError, match="the atoms have shape"):
        fixed(covariances(2), divergence=SPD).transform(covariances(2, n=2))


def test_the_published_measure_flatters_a_uniform_code():
    assert sparsity(np.ones((2, 128))) == pytest.approx((128, 128, 1))
