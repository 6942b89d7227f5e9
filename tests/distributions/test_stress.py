import math

import dask.array as da
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import torch
from awkward import stress
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from divergia import distributions as dist
from divergia.distributions import stirling

NUMBERS = np.array([1.0, 2, 4, 3])
SHARES = np.array([[0.125, 0.375, 0.5], [0.25, 0.0625, 0.6875], [0.5, 0.25, 0.25]])
POINTS = np.array([[1.0, 2], [4, 1], [2, 2], [3, 5]])
COV = np.array([[2.0, 1], [1, 3]])
HUGE = np.broadcast_to(0.5, (10**12, 2))


def exactly(truth):
    """Check each entry against a formula, with digits enough for any cancellation."""

    def check(array, answer):
        with mp.workdps(340):
            expected = [float(truth(mp.mpf(x))) for x in array.ravel().tolist()]
        assert_allclose(answer.ravel(), expected, rtol=1e-11, atol=1e-300)

    return check


def gamma_density(x, shape, rate):
    assert 0 < shape < mp.inf
    assert 0 < rate < mp.inf
    if x == 0 and shape == 1:
        return mp.log(rate)
    if not 0 <= x < mp.inf:
        return -mp.inf
    return shape * mp.log(rate) + (shape - 1) * mp.log(x) - rate * x - mp.loggamma(shape)


def poisson_mass(k, rate):
    assert 0 <= rate < mp.inf
    if not (0 <= k < mp.inf and k == int(k)):
        return -mp.inf
    return (k * mp.log(rate) if k else 0) - rate - mp.loggamma(k + 1)


def beta_density(x, a, b):
    assert min(a, b) > 0
    if not 0 <= x <= 1:
        return -mp.inf
    level = mp.loggamma(a + b) - mp.loggamma(a) - mp.loggamma(b)
    return level + (a - 1) * mp.log(x) + (b - 1) * mp.log(1 - x)


def gamma_kl(a, b, c, d):
    shapes = (a - c) * mp.digamma(a) - mp.loggamma(a) + mp.loggamma(c)
    return shapes + c * mp.log(b / d) + a * (d - b) / b


def poisson_kl(p, q):
    return q if p == 0 else mp.inf if q == 0 else p * mp.log(p / q) - p + q


STUDENT = dist.QGaussian(2, scale=0.5**0.5)
ENTRYWISE = {
    "Bernoulli x": (dist.Bernoulli(0.25).logpdf, lambda x: mp.log({0: 0.75, 1: 0.25}.get(x, 0))),
    "Categorical x": (
        dist.Categorical(SHARES[0]).logpdf,
        lambda x: mp.log(dict(enumerate(SHARES[0])).get(x, 0)),
    ),
    "Poisson x": (dist.Poisson(2.5).logpdf, lambda x: poisson_mass(x, 2.5)),
    "Poisson rate": (lambda r: dist.Poisson(r).logpdf(3), lambda r: poisson_mass(3, r)),
    "Poisson kl": (lambda r: dist.Poisson(r).kl(dist.Poisson(2.5)), lambda r: poisson_kl(r, 2.5)),
    "Exponential x": (dist.Exponential(0.5).logpdf, lambda x: gamma_density(x, 1, 0.5)),
    "Exponential rate": (lambda r: dist.Exponential(r).logpdf(1), lambda r: gamma_density(1, 1, r)),
    "Exponential kl": (
        lambda r: dist.Exponential(r).kl(dist.Exponential(2.5)),
        lambda r: gamma_kl(1, r, 1, 2.5),
    ),
    "Gamma x": (dist.Gamma(2.5, 0.5).logpdf, lambda x: gamma_density(x, 2.5, 0.5)),
    "Gamma shape": (lambda a: dist.Gamma(a, 2).logpdf(3), lambda a: gamma_density(3, a, 2)),
    "Gamma rate": (lambda r: dist.Gamma(2, r).logpdf(0.5), lambda r: gamma_density(0.5, 2, r)),
    "Gamma kl, first": (
        lambda a: dist.Gamma(a, 2).kl(dist.Gamma(2.2, 1)),
        lambda a: gamma_kl(a, 2, mp.mpf(2.2), 1),
    ),
    "Gamma kl, second": (
        lambda c: dist.Gamma(2.2, 2).kl(dist.Gamma(c, 1)),
        lambda c: gamma_kl(mp.mpf(2.2), 2, c, 1),
    ),
    "Gamma moments": (lambda a: dist.Gamma(a).moments[..., 0], mp.digamma),
    "Gamma cumulant": (
        lambda a: dist.Gamma(a, 0.5).cumulant,
        lambda a: mp.loggamma(a) + a * mp.ln2,
    ),
    "Gamma fisher": (
        lambda a: dist.Gamma(a).fisher()[..., 0, 0],
        lambda a: special.polygamma(1, float(a)),
    ),
    "Beta a": (lambda a: dist.Beta(a, 2.5).logpdf(0.25), lambda a: beta_density(0.25, a, 2.5)),
    "Beta b": (lambda b: dist.Beta(2.5, b).logpdf(0.25), lambda b: beta_density(0.25, 2.5, b)),
    "Normal x": (dist.Normal(1, 4).logpdf, lambda x: -((x - 1) ** 2) / 8 - mp.log(8 * mp.pi) / 2),
    "QGaussian x": (STUDENT.logpdf, lambda x: -mp.log(mp.pi * (1 + x * x))),
    "QGaussian cdf": (STUDENT.cdf, lambda x: 0.5 + mp.atan(x) / mp.pi),
    "QGaussian sf": (STUDENT.sf, lambda x: 0.5 - mp.atan(x) / mp.pi),
}


@pytest.mark.parametrize("name", ENTRYWISE)
def test_functions_of_each_entry(name):
    call, truth = ENTRYWISE[name]
    stress(call, NUMBERS, exactly(truth))


def test_functions_of_a_probability():
    def quantile(p):
        assert 0 <= p <= 1
        return -mp.inf if p == 0 else -mp.cot(mp.pi * p)

    shares = NUMBERS / 9
    stress(STUDENT.ppf, shares, exactly(quantile))
    stress(STUDENT.isf, shares, exactly(lambda p: -quantile(p)))
    stress(dist.Beta(2.5, 3).logpdf, shares, exactly(lambda x: beta_density(x, 2.5, 3)))
    stress(lambda p: dist.Bernoulli(p).logpdf(0), shares, exactly(lambda p: mp.log(1 - p)))


def test_the_gamma_function_keeps_its_digits():
    a = np.r_[np.logspace(-300, 12, 40), np.linspace(0.05, 13, 60)]
    with mp.workdps(40):
        exact = [mp.mpf(x) for x in a]
        values = [float(mp.loggamma(x) - x * mp.log(x) + x) for x in exact]
        slopes = [float(mp.digamma(x) - mp.log(x)) for x in exact]
        curvatures = [float(x * x * mp.psi(1, x) - x) for x in exact]
    assert_allclose(stirling.remainder(a), values, rtol=1e-15, atol=3e-15)
    assert_allclose(stirling.remainder_slope(a), slopes, rtol=4e-15)
    assert_allclose(stirling.remainder_curvature(a), curvatures, rtol=6e-15)


def test_the_metric_in_moments_of_sharp_members():
    assert_allclose(dist.Normal(1e9, 1).fisher("moments"), [[2e18, 1e9], [1e9, 0.5]])
    assert_allclose(dist.Gamma(1e17).fisher("moments"), [[2e34, -2e17], [-2e17, 2]])
    assert_allclose(dist.Categorical([0.5, 0.5, 1e-17]).fisher("moments"), np.full((2, 2), 1e17))
    for alpha in ([1e17, 3e17], [1e-12, 3e-12], [0.5, 20]):
        with mp.workdps(60):
            metric = mp.diag([mp.psi(1, a) for a in alpha]) - mp.psi(1, mp.fsum(alpha)) * mp.ones(2)
            expected = np.array((metric**-1).tolist(), float)
        assert_allclose(dist.Dirichlet(alpha).fisher("moments"), expected, rtol=1e-12)


def test_moments_whose_terms_overflow():
    assert dist.QGaussian(1).moment(400) == math.inf
    assert dist.QGaussian(1).moment(999) == 0
    expected = math.prod(range(1, 400, 2)) / 8**400
    assert dist.QGaussian(1, scale=1 / 8).moment(400) == pytest.approx(expected, rel=1e-14)


def test_vectors_of_shares():
    def dirichlet(x, alpha):
        assert_allclose(x.sum(-1), 1)
        level = special.gammaln(alpha.sum(-1)) - special.gammaln(alpha).sum(-1)
        return level + special.xlogy(alpha - 1, x).sum(-1)

    def check_alpha(alpha, answer):
        with mp.workdps(340):
            rows = [[mp.mpf(a) for a in row] for row in alpha.reshape(-1, 3).tolist()]
            expected = [
                mp.loggamma(sum(row))
                + sum(
                    (a - 1) * mp.log(x) - mp.loggamma(a)
                    for a, x in zip(row, SHARES[0], strict=True)
                )
                for row in rows
            ]
        assert_allclose(answer.ravel(), np.array(expected, float))

    def check_kl(p, answer):
        assert_allclose(p.sum(-1), 1)
        assert_allclose(answer, special.rel_entr(p, SHARES[2]).sum(-1))

    alpha, other = NUMBERS[:3], dist.Categorical(SHARES[2])
    stress(
        dist.Dirichlet(alpha).logpdf, SHARES, lambda x, y: assert_allclose(y, dirichlet(x, alpha))
    )
    stress(lambda a: dist.Dirichlet(a).logpdf(SHARES[0]), 16 * SHARES[1:, ::-1], check_alpha)
    stress(lambda p: dist.Categorical(p).kl(other), SHARES, check_kl)


def normal_density(x, mean, cov):
    x, mean = np.broadcast_arrays(x, mean)
    cov = np.longdouble(cov * np.eye(2) if np.ndim(cov) == 0 else cov)
    (a, b), (c, d) = np.moveaxis(cov, (-2, -1), (0, 1))
    assert (b == c).all()
    u, v = np.moveaxis(np.longdouble(x) - mean, -1, 0)
    square = (d * u * u - 2 * b * u * v + a * v * v) / (a * d - b * c)
    square = np.where(np.isnan(square), np.inf, square).astype(float)
    return -square / 2 - np.log(2 * np.pi * np.sqrt(a * d - b * c)).astype(float)


@pytest.mark.parametrize(
    "build", [dist.Normal, lambda mean, cov: dist.QGaussian(1, mean, shape=cov)]
)
@pytest.mark.parametrize("k", range(3))
def test_normal_vectors(build, k):
    good = [POINTS, np.array([1.0, 3]), COV]

    def given(array):
        return [array if i == k else other for i, other in enumerate(good)]

    def call(array):
        x, mean, cov = given(array)
        return build(mean, cov).logpdf(x)

    stress(call, good[k], lambda a, answer: assert_allclose(answer, normal_density(*given(a))))


FITS = [
    (dist.Bernoulli, np.array([1.0, 0, 1, 1])),
    (dist.Categorical, NUMBERS),
    (dist.Poisson, NUMBERS),
    (dist.Exponential, NUMBERS),
    (dist.Gamma, NUMBERS),
    (dist.Beta, NUMBERS / 5),
    (dist.Dirichlet, SHARES),
    (dist.Normal, NUMBERS),
    (dist.Normal, POINTS),
]


@pytest.mark.parametrize(("family", "good"), FITS)
def test_a_fit_has_the_mean_statistic_of_its_samples(family, good):
    def check(samples, weights, moments):
        statistics = family.fit(samples, weights).statistic(samples)
        expected = np.average(np.longdouble(statistics), 0, np.longdouble(weights))
        assert_allclose(moments, expected.astype(float), rtol=1e-9)

    def call(samples, weights=None):
        return family.fit(samples, weights).moments

    stress(call, good, lambda x, eta: check(x, np.ones(len(x)), eta))
    stress(lambda w: call(good, w), NUMBERS[: len(good)], lambda w, eta: check(good, w, eta))


@pytest.mark.parametrize(("family", "samples"), FITS)
def test_coordinates_come_back(family, samples):
    member = family.fit(samples if family is not dist.Categorical else samples - 1)

    def same(given, found):
        assert_allclose(found, np.atleast_1d(given), rtol=1e-7, atol=1e-300)

    def through_parameters(theta):
        found = family.from_natural(theta)
        assert np.all(found.kl(found) == 0)
        assert not np.isnan(found.moments).any()
        return found.natural

    stress(through_parameters, np.array([member.natural + 0.125] * 2), same)
    stress(lambda eta: family.from_moments(eta).moments, np.array([member.moments] * 2), same)


@pytest.mark.parametrize("dim", [2, 32, 33])
@pytest.mark.parametrize("count", [100, 5001])
def test_normal_laws_on_either_side_of_the_compiled_size(dim, count):
    rng = np.random.default_rng(0)
    x, weights = 1e6 + rng.normal(size=(count, dim)) * np.arange(1, dim + 1), rng.random(count)
    for w in (None, weights):
        member = dist.Normal.fit(x, w)
        assert_allclose(member.mean(), np.average(x, 0, w), rtol=1e-13)
        assert_allclose(member.cov(), np.cov(x.T, aweights=w, bias=True), rtol=1e-11, atol=1e-11)
    assert_allclose(
        member.logpdf(x), stats.multivariate_normal.logpdf(x, member.mean(), member.cov())
    )
    with pytest.raises(ValueError, match=f"span only {dim - 1} of"):
        dist.Normal.fit(np.column_stack([x[:, 1:], x[:, 1:].sum(1)]))


def test_complex_normal():
    member = dist.ComplexNormal(1j, 2)
    check = exactly(lambda x: -(x * x + 1) / 2 - mp.log(2 * mp.pi))

    def on_real_points(x):
        if isinstance(x, np.ndarray) and x.dtype.kind == "c":
            raise ValueError("the harness holds that no complex array is valid")
        return member.logpdf(x)

    stress(on_real_points, NUMBERS, check)
    with pytest.raises(ValueError, match="samples must be finite"):
        dist.ComplexNormal.fit([1, 2, complex(0, math.inf)])


def test_fits_by_search():
    samples = stats.t.ppf(np.linspace(0.05, 0.95, 8), 3) + 7

    def check_student(x, answer):
        # At the maximum, the estimates are a fixed point of the EM step.
        z = (x.ravel() - answer[0]) / answer[1]
        pulls = 1 / (1 + z * z / 4)
        assert_allclose([np.mean(pulls * z), np.mean(pulls * z * z)], [0, 1], atol=1e-6)

    def student(x):
        member = dist.QGaussian.fit(x, q=1.5)
        return np.append(member.loc, member.scale)

    stress(student, samples, check_student, rtol=1e-6)
    line = dist.CurvedFamily(lambda u: dist.Poisson(2 * u[0]), bounds=(0, np.inf), restarts=0)
    stress(
        lambda x: line.fit(x).parameter,
        NUMBERS,
        lambda x, u: assert_allclose(2 * u, np.mean(x), rtol=1e-6, atol=1e-12),
        rtol=1e-6,
    )


@pytest.mark.parametrize("k", range(3))
def test_maximum_entropy(k):
    good = [
        np.array([[1.0, 2], [4, 1], [2, 2], [3, 5], [0, 1]]),
        np.array([2.0, 2]),
        np.arange(1, 6) / 15,
    ]

    def given(array):
        return [array if i == k else other for i, other in enumerate(good)]

    def call(array):
        features, moments, prior = given(array)
        return dist.maximum_entropy(features, moments, prior=prior).probs

    def check(array, probs):
        features, moments, prior = given(array)
        assert_allclose(np.append(probs @ features, probs.sum()), np.append(moments, 1), atol=1e-9)
        basis, logs = np.column_stack([features, np.ones(5)]), np.log(probs / prior)
        assert_allclose(basis @ np.linalg.lstsq(basis, logs)[0], logs, atol=1e-8)

    stress(call, good[k], check, rtol=1e-7)


def test_fisher_chart():
    def coin(x, u):
        return np.log(np.where(np.ravel(x) > 1.5, u[0], 1 - u[0]))

    def metric(outcomes, weights=None):
        return dist.fisher_chart(coin, outcomes=outcomes, weights=weights).sharp([0.25], [1.0])

    def check(_, answer):
        assert_allclose(answer, [0.25 * 0.75])

    stress(metric, [1.0, 2.0], check)
    stress(lambda weights: metric([1, 2], weights), [1.0, 1.0], check)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tensors_and_series_give_arrays(dtype):
    x = torch.tensor(NUMBERS / 9, dtype=dtype, requires_grad=True)
    plain = x.detach().numpy()
    for call in (dist.Gamma(2).logpdf, dist.ComplexNormal().pdf, STUDENT.cdf, STUDENT.ppf):
        for given in (x, pd.Series(plain)):
            assert_array_equal(call(given), call(plain), strict=True)
    assert dist.maximum_entropy(x, 0.25).probs.dtype == plain.dtype


def test_categorical_draws_invert_the_distribution_function():
    probs = np.r_[0, np.random.default_rng(0).dirichlet(np.full(9000, 0.1)), 0]
    uniforms = np.random.default_rng(1).random(20_000)
    expected = np.searchsorted(probs.cumsum(), uniforms, side="right")
    assert_array_equal(dist.Categorical(probs).rvs(20_000, random_state=1), expected)


def test_a_random_state_seeds_draws():
    assert_array_equal(*(STUDENT.rvs(9, np.random.RandomState(1)) for _ in range(2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dist.Gamma(HUGE), "shape needs .* GB"),
        (lambda: dist.Gamma(np.ones((10**6, 1)), np.ones(10**6)), "shape and rate needs .* GB"),
        (lambda: dist.Gamma(2).logpdf(HUGE), "x needs .* GB"),
        (lambda: dist.Gamma(np.ones((10**6, 1))).logpdf(np.ones(10**6)), "GB of memory"),
        (lambda: dist.Categorical(HUGE), "probs needs .* GB"),
        (lambda: dist.Categorical.fit([1e15]), "GB of memory"),
        (lambda: dist.Normal(np.ones(10**6)), "1,000,000 coordinates needs"),
        (lambda: dist.Normal.fit(np.ones((2, 10**6))), "1,000,000 coordinates needs"),
        (lambda: dist.Normal(np.ones(500)).statistic(np.broadcast_to(1.0, (50_000, 500))), "GB of"),
        (lambda: dist.ComplexNormal(HUGE), "mean needs .* GB"),
        (lambda: dist.Normal.fit(HUGE), "samples needs .* GB"),
        (lambda: dist.maximum_entropy(HUGE, [1, 1]), "features needs .* GB"),
        (lambda: dist.Normal.fit(da.ones(5)), "samples is a Dask array"),
        (lambda: dist.ComplexNormal.fit(da.ones(5, dtype=complex)), "samples is a Dask array"),
        (lambda: dist.Poisson(1e19).rvs(), "rate must be at most"),
        (lambda: dist.Poisson(1).rvs(10**13), "GB of memory"),
        (lambda: dist.Poisson(1).rvs(2.5), "size must"),
        (lambda: dist.Poisson(1).rvs(2, random_state=-1), "random_state must"),
        (lambda: dist.Poisson(1).fisher("a"), "coordinates must"),
        (lambda: dist.QGaussian(math.nan), "q must"),
        (lambda: dist.QGaussian(1, scale=-1), "scale must"),
        (lambda: dist.QGaussian(1).moment(10**9), "order"),
        (lambda: dist.CurvedFamily(5, bounds=(0, 1)), "embedding"),
        (lambda: dist.maximum_entropy([1, 2], 1.5, q="a"), "q must"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("rate", [1e-200, 1.0, 1e200])
def test_a_gamma_density_at_zero_whatever_the_scale(rate):
    found = dist.Gamma([0.5, 1.0, 2.0], rate).logpdf(0.0)
    assert_allclose(found, [math.inf, math.log(rate), -math.inf], atol=1e-14)
