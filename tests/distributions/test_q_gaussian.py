"""q-Gaussians against Student's t, the normal and beta laws, quadrature and reference values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

from divergia.deformed import exp_q
from divergia.distributions import Normal, QGaussian

SHAPE = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, -0.3], [0.1, -0.3, 3.0]])


@pytest.mark.parametrize(
    ("q", "dim", "alpha", "peak", "variance"),
    [
        (0.5, 1, 0.0509700795419054259, 0.949679407710221616, 0.139216422889863898),
        (2.0, 1, 3.93480220054467931, 0.202642367284675543, np.inf),
        (1.0000000001, 1, 0.225791352696066091, 0.797884560763936910, 0.250000000043144787),
        (1.25, 3, 2.59419661500208660, 0.135391810867021864, 1.09903276916701443),
    ],
)
def test_reference_values(q, dim, alpha, peak, variance):
    law, x = QGaussian.from_beta(q, 2.0, np.zeros(dim)), np.full(dim, 0.3)
    assert_allclose([law.alpha, law.pdf(0 * x), law.var()[0]], [alpha, peak, variance], rtol=1e-12)
    assert_allclose(law.beta, 2 * np.eye(dim), rtol=1e-12)
    assert_allclose(law.pdf(x), exp_q(-2 * x @ x - alpha, q), rtol=1e-12)


@pytest.mark.parametrize("q", [-3, 0, 0.9, 1, 1.01, 1.2, 2, 2.8])
def test_one_dimension_agrees_with_scipy(q):
    law = QGaussian(q, 1, 2)
    if q < 1:
        low, high = law.support()
        peer = stats.beta(1 + 1 / (1 - q), 1 + 1 / (1 - q), low, high - low)
    else:
        peer = stats.t(law.df, 1, 2 * (2 / (3 - q)) ** 0.5) if q > 1 else stats.norm(1, 2)
    x, p = np.array([-np.inf, -30, -0.2, 1, 1.5, 40, np.inf]), np.array([0, 1e-9, 0.3, 0.5, 0.9, 1])
    for name, values in [("logpdf", x), ("cdf", x), ("sf", x), ("ppf", p), ("isf", p)]:
        assert_allclose(getattr(law, name)(values), getattr(peer, name)(values), rtol=1e-10)
    if law.df > 4:
        assert_allclose([law.moment(k) for k in range(5)], [peer.moment(k) for k in range(5)])
        assert_allclose([law.mean(), law.std(), law.cov()], [peer.mean(), peer.std(), peer.var()])
    assert stats.kstest(law.rvs(40_000, random_state=0), peer.cdf).pvalue > 1e-3


def test_many_dimensions_agree_with_scipy():
    x = np.random.default_rng(0).normal(size=(9, 3))
    peer = stats.multivariate_t([1, 2, 3], SHAPE * 8 / 5, df=5)
    assert_allclose(QGaussian(1.25, [1, 2, 3], shape=SHAPE).logpdf(x), peer.logpdf(x), rtol=1e-13)
    for q in (1 - 1e-14, 1, 1 + 1e-14):
        assert_allclose(QGaussian(q, shape=SHAPE).logpdf(x), Normal(0, SHAPE).logpdf(x), rtol=1e-12)


@pytest.mark.parametrize("q", [-1, 0.6, 1, 1.15, 1.6])
def test_marginals_and_draws(q):
    law = QGaussian(q, [1, 2, 3], shape=SHAPE)
    reach = [end[1] for end in law.support()]
    mass = integrate.quad(lambda y: law.pdf([1.2, y, 2.9]), *reach, epsabs=1e-10)[0]
    assert_allclose(law.marginal([2, 0]).pdf([2.9, 1.2]), mass, rtol=1e-7)
    x = law.rvs(40_000, random_state=1)
    assert stats.kstest(x[:, 2], law.marginal(-1).cdf).pvalue > 1e-3
    if law.df > 4:
        assert_allclose(np.cov(x.T), law.cov(), atol=0.05 * law.cov().max())


def test_tails_beyond_the_reach_of_squares():
    cauchy = QGaussian(2, scale=0.5**0.5)
    assert_allclose(cauchy.logpdf(1e200), -np.log(np.pi) - 400 * np.log(10))
    assert_allclose([cauchy.sf(1e200), cauchy.ppf(1e-200)], [1e-200 / np.pi, -1e200 / np.pi])
    assert not np.isnan(QGaussian(1.999, [0, 0]).rvs(1000, random_state=0)).any()


@pytest.mark.parametrize(("q", "dim"), [(-2, 1), (0.5, 3), (1, 1), (1.6, 3), (2, 1), (2.95, 1)])
def test_fit_recovers_the_law_at_a_maximum(q, dim):
    x = QGaussian(q, 5, shape=SHAPE[:dim, :dim]).rvs(5000, random_state=1)
    for fixed in (None, q):
        fit = QGaussian.fit(x, q=fixed)
        assert abs(fit.q - q) < 0.1 * (1 + 2 / dim - q)
        best = fit.logpdf(x).sum()
        for step in (-1e-4, 1e-4):
            rivals = [(fit.q, fit.loc + step, fit.shape), (fit.q, fit.loc, fit.shape * (1 + step))]
            rivals += [(fit.q + step, fit.loc, fit.shape)] * (fixed is None)
            assert all(QGaussian(q, m, shape=s).logpdf(x).sum() < best for q, m, s in rivals)


def test_fit_agrees_with_scipy_in_any_units_and_with_weights():
    x = stats.t(3).rvs(300, random_state=0)
    fit = QGaussian.fit(x)

    def tight(function, start, args, disp):
        return optimize.fmin(function, start, args, xtol=1e-8, ftol=1e-11, disp=disp)

    assert_allclose([fit.df, fit.loc], stats.t.fit(x, optimizer=tight)[:2], rtol=1e-5)
    moved = QGaussian.fit(1e-80 * (x + 1e6))
    assert_allclose([moved.q, moved.scale], [fit.q, 1e-80 * fit.scale], rtol=1e-6)
    weights = np.arange(300) % 3
    assert_allclose(QGaussian.fit(x, weights).q, QGaussian.fit(x.repeat(weights)).q, rtol=1e-6)
    assert_allclose(QGaussian.fit(x, q=1).var(), x.var(), rtol=1e-7)


NOISE = np.random.default_rng(0).normal(size=(100, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QGaussian(3), "below 1 \\+ 2 / d = 3"),
        (lambda: QGaussian(1.7, shape=SHAPE), "below"),
        (lambda: QGaussian(1, scale=1, shape=1), "not both"),
        (lambda: QGaussian(1, scale=0), "scale"),
        (lambda: QGaussian(2).mean(), "too heavy"),
        (lambda: QGaussian(1.5, shape=SHAPE).cov(), "too heavy"),
        (lambda: QGaussian(1, shape=SHAPE).cdf(0), "marginal"),
        (lambda: QGaussian(1, shape=SHAPE).marginal([0, -3]), "distinct"),
        (lambda: QGaussian(1).ppf(1.5), "between 0 and 1"),
        (lambda: QGaussian.fit([0.1] * 9), "constant"),
        (lambda: QGaussian.fit([1.0]), "at least 2 samples"),
        (lambda: QGaussian.fit([1e308, 1e308, 0]), "overflows"),
        (lambda: QGaussian.fit(NOISE[:, :1] * [1, 2]), "only 1 of 2"),
        (lambda: QGaussian.fit(np.r_[NOISE, [[1e15, 1e15]]], q=1), "only 1 of 2"),
        (lambda: QGaussian.fit(np.linspace(0, 1, 50)), "uniform"),
        (lambda: QGaussian.fit(np.r_[np.full(150, 0.1), NOISE[:, 0]]), "collapses"),
        (lambda: QGaussian.fit(np.r_[NOISE * [1, 0], NOISE[:10]]), "collapses"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
