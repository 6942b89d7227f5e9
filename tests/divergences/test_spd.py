import mpmath as mp
import numpy as np
import pytest
import torch

import divergia.divergences as dv
from divergia.divergences.cholesky import cholesky, inverse_root

SHARES = {
    dv.LogDet(): lambda x: x - 1 - mp.log(x),
    dv.Stein(): lambda x: mp.log((1 + x) / 2) - mp.log(x) / 2,
    dv.AffineInvariant(): lambda x: mp.log(x) ** 2,
    dv.Symmetrized("log-det"): lambda x: x + 1 / x - 2,
}
each_divergence = pytest.mark.parametrize("d", SHARES, ids=repr)


def covariances(n, size, seed=0):
    samples = np.random.default_rng(seed).normal(size=(n, size, 3 * size))
    return samples @ samples.mT


def truth(d, x, y):
    with mp.workdps(60):
        whiten = mp.cholesky(mp.matrix(y.tolist())) ** -1
        spectrum = mp.eigsy(whiten * mp.matrix(x.tolist()) * whiten.T, eigvals_only=True)
        return float(sum(map(SHARES[d], spectrum)))


@each_divergence
def test_accurate_for_close_and_far_pairs_in_any_units(d):
    units = np.array([1e-6, 1, 1e5, 3])
    y, other = covariances(2, 4) * np.outer(units, units)
    X = np.stack([y + t * other for t in (1e-14, 1e-7, 3e-3, 0.2, 1e3)] + [other * 1e-9, y * 1e90])
    expected = [truth(d, x, y) for x in X]
    np.testing.assert_allclose(d(X, y), expected, rtol=1e-12)
    np.testing.assert_allclose(d.pairwise(X, y[None])[:, 0], expected, rtol=1e-12)


@each_divergence
@pytest.mark.parametrize(("n", "size"), [(70, 1), (70, 2), (9, 33), (2, 65)])
def test_pairwise_agrees_with_the_call(d, n, size):
    X, Y = (
        covariances(3, size),
        covariances(n, size, seed=1) * np.logspace(-12, 3, n)[:, None, None],
    )
    np.testing.assert_allclose(d.pairwise(X, Y), d(X[:, None], Y), rtol=1e-12)


def test_reference_values():
    a = np.array([[2.0, 1], [1, 2]])
    assert dv.LogDet()(a, (1 + 2**-30) * a) / 2 == pytest.approx(4.336808685e-19, rel=1e-9, abs=0)
    x, y = [[2, 0.5], [0.5, 1]], [[2.000000001, 0.5], [0.5, 0.999999998]]
    expected = pytest.approx(1.30612252736936933e-18, rel=1e-12, abs=0)
    assert dv.Symmetrized("log-det")(x, y) / 4 == expected


def test_gradient_at_repeated_eigenvalues():
    x, y = torch.eye(3, requires_grad=True), torch.diag(torch.tensor([2.0, 2, 4]))
    (slope,) = torch.autograd.grad(dv.AffineInvariant()(x, y), x)
    torch.testing.assert_close(slope, torch.diag(-2 * y.diag().log()))


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ([[1, -1], [-1, 1]], r"matrix X\[0\] has rank 1 of 2; shrink"),
        ([[0, 0], [0, 0]], r"matrix X\[0\] has rank 0 of 2"),
        ([[1, 2], [2, 1]], r"matrix X\[0\] has the eigenvalue -1"),
        ([[2, 1], [0, 2]], r"symmetric matrices, but X\[0\] is not"),
    ],
)
def test_a_bad_matrix_is_named(first, message):
    with pytest.raises(ValueError, match=message):
        dv.pairwise([first, np.eye(2)], divergence="stein")


def test_a_covariance_of_too_few_samples_is_refused():
    for seed in range(20):
        samples = np.random.default_rng(seed).normal(size=(10, 9))
        with pytest.raises(ValueError, match="rank 9 of 10"):
            dv.LogDet()(samples @ samples.T, np.eye(10))


@pytest.mark.parametrize("size", [1, 2, 7, 16, 17])
def test_factors_agree_with_lapack(size):
    samples = np.random.default_rng(size).normal(size=(3, 15, size, 2 * size + 1))
    matrices = samples @ samples.mT
    root = np.linalg.cholesky(matrices)
    np.testing.assert_allclose(cholesky(matrices), root, atol=1e-13)
    np.testing.assert_allclose(inverse_root(matrices), np.linalg.inv(root), atol=1e-13)
    matrices[2, 14, -1, -1] = -1
    with pytest.raises(np.linalg.LinAlgError):
        cholesky(matrices)


@pytest.mark.parametrize("name", ["stein", "affine-invariant", "log-det"])
def test_a_value_does_not_depend_on_the_rest_of_its_stack(name):
    samples = np.random.default_rng(0).normal(size=(70, 4, 9))
    X = samples @ samples.mT * np.geomspace(1, 1e6, 70)[:, None, None]
    divergence = dv.as_divergence(name)
    assert divergence(X, X[0]).tolist() == [divergence(x, X[0]) for x in X]
