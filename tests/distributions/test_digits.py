"""KL of close members, densities of sharp ones and fits of awkward samples, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from divergia.distributions import (
    Bernoulli,
    Beta,
    Categorical,
    ComplexNormal,
    Dirichlet,
    Exponential,
    Gamma,
    Normal,
    Poisson,
)

STEPS = [1e-13, -1e-9, 1e-5, 0.01, -0.24, 0.26, 30]
SHAPES = [1e-6, 0.3, 1, 11.9, 12.1, 1e4, 1e12]


@pytest.fixture(autouse=True)
def _many_digits():
    with mp.workdps(70):
        yield


def exact(*values):
    return [mp.mpf(float(value)) for value in values]


def lgamma_divergence(b, a):
    return mp.loggamma(b) - mp.loggamma(a) - (b - a) * mp.digamma(a)


@pytest.mark.parametrize("step", STEPS)
def test_kl_of_one_parameter(step):
    for value in (1e-200, 0.003, 0.03):
        p, q = exact(value, value * (1 + step))
        ratio = mp.log(p / q)
        for family, expected in [
            (Bernoulli, p * ratio + (1 - p) * (mp.log1p(-p) - mp.log1p(-q))),
            (Poisson, p * ratio - p + q),
            (Exponential, ratio + q / p - 1),
        ]:
            assert_allclose(family(float(p)).kl(family(float(q))), float(expected), rtol=1e-13)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("shape", SHAPES)
def test_kl_of_gamma_and_dirichlet(shape, step):
    for rate_step in (0, step, step / 3):
        a, b, c, d = values = exact(shape, 3.7, shape * (1 + step), 3.7 * (1 + rate_step))
        first, second = np.array(values, float).reshape(2, 2)
        gamma = lgamma_divergence(c, a) + c * mp.log(b / d) + a * (d - b) / b
        beta = lgamma_divergence(c, a) + lgamma_divergence(d, b) - lgamma_divergence(c + d, a + b)
        assert_allclose(Gamma(*first).kl(Gamma(*second)), float(gamma), rtol=1e-9)
        assert_allclose(Beta(*first).kl(Beta(*second)), float(beta), rtol=1e-9)


def test_reference_softplus_bregman():
    x, y, expected = [0.30000001, -1.00000002], [0.3, -1.0], 4.93538074463716182e-17
    assert_allclose(Categorical.divergence()(x, y), expected, rtol=1e-13)
    assert_allclose(Categorical.from_natural(y).kl(Categorical.from_natural(x)), expected, 1e-13)


def test_reference_complex_normal_kl():
    p = ComplexNormal([1 + 1j, 0], [[2, 0.5 + 0.3j], [0.5 - 0.3j, 1]])
    q = ComplexNormal([0, 0.5 - 1j], [[1, -0.2j], [0.2j, 3]])
    assert_allclose(p.kl(q), 3.23039869299454416, rtol=1e-14)


def test_kl_of_close_normals():
    cov, step = np.array([[2.0, 1], [1, 2]]), 2.0**-30
    assert_allclose(Normal(1e9, cov).kl(Normal(1e9, (1 + step) * cov)), 4.336808685e-19, rtol=1e-9)
    assert_allclose(Normal([1, 1], cov).kl(Normal([1 + step, 1], cov)), step**2 / 3, rtol=1e-14)


def test_boundary_members_and_extreme_odds():
    assert Bernoulli(0.5).kl(Bernoulli(0)) == Poisson(1).kl(Poisson(0)) == np.inf
    assert_allclose(Categorical([1, 0]).kl(Categorical([0.25, 0.75])), np.log(4))
    assert_allclose(Bernoulli(0.5).kl(Bernoulli.from_natural(2000)), 1000 - np.log(2))
    assert_allclose(Bernoulli.from_natural(50).logpmf([0, 1]), [-50, -np.exp(-50)])
    assert_allclose(Bernoulli.from_natural(50).fisher(), np.exp(-50))


@pytest.mark.parametrize("size", [1e3, 1e8, 1e14])
def test_sharp_densities(size):
    x = size + np.round(2 * size**0.5)
    a, k, share = exact(size, x, x / (4 * size))
    poisson = k * mp.log(a) - a - mp.loggamma(k + 1)
    gamma = (a - 1) * mp.log(k) - k - mp.loggamma(a)
    beta = (a - 1) * mp.log(share) + (3 * a - 1) * mp.log(1 - share) - mp.log(mp.beta(a, 3 * a))
    found = (
        Poisson(size).logpmf(x),
        Gamma(size).logpdf(x),
        Beta(size, 3 * size).logpdf(float(share)),
    )
    # Rounding x alone moves each by this much.
    assert_allclose(found, np.array([poisson, gamma, beta], float), 0, 2e-15 * size**0.5)


@given(st.lists(st.floats(-4, 4), min_size=2, max_size=6))
def test_moments_give_back_the_concentrations(exponents):
    alpha = 10.0 ** np.array(exponents)
    assert_allclose(Dirichlet.from_moments(Dirichlet(alpha).moments).alpha, alpha, rtol=1e-6)
    assert_allclose(Gamma.from_moments(Gamma(*alpha[:2]).moments).shape, alpha[0], rtol=1e-9)


@pytest.mark.parametrize(
    "samples",
    [
        [0.25, 0.25 + 2.0**-32, 0.25 + 2.0**-30],
        [1e-300, 1e-20, 0.5],
        [1e-20, 3e-20],
        [1e-12, 1 - 1e-12],
        [0.2, 0.7],
    ],
)
def test_fits_solve_the_likelihood_equations(samples):
    x = exact(*samples)
    mean, logs = mp.fsum(x) / len(x), mp.fsum(map(mp.log, x)) / len(x)
    rests = mp.fsum(mp.log1p(-value) for value in x) / len(x)
    gamma, beta = Gamma.fit(samples), Beta.fit(samples)
    shape = mp.findroot(lambda a: mp.log(a / mean) - mp.digamma(a) + logs, float(gamma.shape))
    assert_allclose([gamma.shape, gamma.rate], [float(shape), float(shape / mean)], rtol=1e-6)

    def equations(log_a, log_b):
        a, b = mp.exp(log_a), mp.exp(log_b)
        return mp.digamma(a) - mp.digamma(a + b) - logs, mp.digamma(b) - mp.digamma(a + b) - rests

    root = mp.findroot(equations, tuple(np.log(beta.alpha)), tol=1e-80)
    assert_allclose(beta.alpha, [float(mp.exp(value)) for value in root], rtol=1e-6)


def test_normal_fit_far_from_the_origin():
    assert_allclose(Normal.fit(1e12 + np.array([1.0, 2, 6])).var(), 14 / 3, rtol=1e-14)


def test_fits_on_the_boundary():
    assert Bernoulli.fit([True] * 7, np.full(7, 0.1)).p == 1
    assert Poisson.fit([0, 0]).rate == 0
    assert_allclose(Categorical.fit([0, 2], [1, 0]).probs, [1, 0, 0])


PLANE = np.random.default_rng(0).normal(size=(5000, 2)) @ [[1, 0.3, 0.7], [0.1, 1, 0.9]]


@pytest.mark.parametrize(
    ("family", "samples", "message"),
    [
        (Bernoulli, [0, 2], r"samples\[1\] is 2"),
        (Poisson, [1.5], "whole numbers"),
        (Exponential, [0, 0], "all zero"),
        (Gamma, [0.1] * 1000, "all equal"),
        (Gamma, [3.0], "all equal"),
        (Gamma, [1, 0], r"samples\[1\] is 0"),
        (Gamma, [[1, 2], [3, 4]], r"shape \(n,\)"),
        (Beta, [0.1] * 7, "all equal"),
        (Beta, [0.5, 1], "strictly between"),
        (Dirichlet, [[0.1, 0.2, 0.7]] * 3, "all equal"),
        (Dirichlet, [[0.5, 0.5], [0, 1]], r"samples\[1, 0\] is 0"),
        (Normal, [0.1] * 1000, "constant"),
        (Normal, [[1, 0.1], [2, 0.1], [4, 0.1]], "coordinate 1"),
        (Normal, [[1, 2], [3, 5]], "at least 3 samples"),
        (Normal, PLANE, "only 2 of 3"),
        (Normal, PLANE + 1e11, "only 2 of 3"),
        (Normal, [1e200, -1e200], "overflow"),
        (ComplexNormal, PLANE[:, :1] * [1, 1j], "only 1 of 2"),
    ],
)
def test_fits_refuse_samples_with_no_maximum(family, samples, message):
    with pytest.raises(ValueError, match=message):
        family.fit(samples)
