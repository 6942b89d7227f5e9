"""Curved families, maximum entropy and Fisher charts, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from divergia import InfeasibleError
from divergia.deformed import exp_q, log_q
from divergia.distributions import (
    Bernoulli,
    Beta,
    Categorical,
    CurvedFamily,
    Gamma,
    Normal,
    Poisson,
    fisher_chart,
    maximum_entropy,
)
from divergia.geometry import NotUniqueWarning

PROPORTIONAL = CurvedFamily(lambda u: Normal(u[0], u[0] ** 2), bounds=(0, np.inf), restarts=1)
LINE = (-np.inf, np.inf)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_reference_curved_normal_mle(unit):
    x = unit * np.array([0.5, 1.75, 2.5, -0.25, 1.0])
    fit = PROPORTIONAL.fit(x)
    assert_allclose(fit.parameter, unit * 1.00804364508828828, rtol=1e-9)
    assert_allclose(fit.value, Normal.fit(x).logpdf(x).mean() - fit.log_likelihood, rtol=1e-9)
    assert_allclose(PROPORTIONAL.fisher(unit), 3 / unit**2, rtol=1e-9)


def test_a_sample_too_small_for_the_whole_family():
    fit = PROPORTIONAL.fit([2.0, 7.0], [1, 0])
    assert_allclose(fit.parameter, 5**0.5 - 1, rtol=1e-9)
    assert fit.value == np.inf


def test_fishers_circle():
    circle = CurvedFamily(lambda u: Normal([np.cos(u[0]), np.sin(u[0])]), bounds=(-np.pi, np.pi))
    x = circle(2.5).rvs(40, random_state=0)
    assert_allclose(circle.fit(x).parameter, np.arctan2(*x.mean(0)[::-1]), rtol=1e-9)
    with pytest.warns(NotUniqueWarning):
        assert not circle.fit([[1, 1], [-1, -1]]).unique


@pytest.mark.parametrize("count", [2, 200])
def test_a_structured_covariance(count):
    # Equal correlations: the variances along the vector of ones and across it are free.
    along = np.full((4, 4), 0.25)
    family = CurvedFamily(
        lambda u: Normal(1e6, u[0] * along + u[1] * (np.eye(4) - along)),
        bounds=[(0, np.inf)] * 2,
        restarts=0,
    )
    x = family([5, 0.5]).rvs(count, random_state=0)
    scatter = (x - 1e6).T @ (x - 1e6) / count
    first = np.trace(scatter @ along)
    assert_allclose(family.fit(x).parameter, [first, (scatter.trace() - first) / 3], rtol=1e-8)


def test_counts_may_put_the_fit_on_a_bound():
    genotypes = CurvedFamily(
        lambda u: Categorical(stats.binom.pmf([0, 1, 2], 2, u[0])), bounds=(0, 1)
    )
    assert_allclose(genotypes.fit([0, 1, 1, 2, 2]).parameter, 0.6, rtol=1e-9)
    assert genotypes.fit([0, 0]).parameter == 0
    assert CurvedFamily(lambda u: Poisson(u[0]), bounds=(0, np.inf)).fit([0]).parameter == 0


@pytest.mark.parametrize(
    ("embedding", "start", "samples"),
    [
        (lambda u: Normal(u[0], u[0] ** 2), [1], [0, 0]),
        (lambda u: Normal(u[0], u[1]), [0, 1], [0.1, 0.1]),
        (lambda u: Gamma(u[0], u[0]), [1], [1, 1]),
        (Bernoulli.from_natural, [0], [1, 1]),
        (Categorical.from_natural, [0, 0], [1, 1, 2]),
    ],
)
def test_a_likelihood_with_no_maximum_is_refused(embedding, start, samples):
    with pytest.raises(ValueError, match="no maximum"):
        CurvedFamily(embedding, start=start, restarts=1).fit(samples)


def test_mistakes_in_a_curved_family():
    with pytest.raises(ValueError, match=r"use u\[0\]"):
        CurvedFamily(Poisson, start=[1])
    with pytest.raises(ValueError, match="valid start"):
        CurvedFamily(lambda u: Normal(0, u[0]), start=[-1])
    with pytest.raises(ValueError, match="has shape"):
        PROPORTIONAL.fit([[1, 2], [3, 4]])


@pytest.mark.parametrize("q", [-1, 0, 0.5, 1, 1.5, 2, 3])
def test_maximum_entropy_recovers_a_planted_q_exponential(q):
    rng = np.random.default_rng(0)
    features, prior = rng.normal(size=(40, 3)), rng.dirichlet(np.full(40, 5))
    multipliers = np.array([0.5, -0.3, 0.1]) * 40.0 ** (q - 1)
    scores = log_q(prior, q) + features @ multipliers
    top = scores.max()
    alpha = optimize.brentq(
        lambda alpha: exp_q(scores - alpha, q).sum() - 1, top, top - log_q(1 / 40, q), xtol=1e-16
    )
    probs = exp_q(scores - alpha, q)
    found = maximum_entropy(features, probs @ features, prior=prior, q=q)
    assert_allclose(found.probs, probs, rtol=1e-7)
    assert_allclose([*found.multipliers, found.alpha], [*multipliers, alpha], rtol=1e-7)
    assert q > 0 or (found.probs == 0).any()
    assert found.gap <= 1e-12 * found.value


def test_maximum_entropy_with_awkward_features():
    die = np.arange(1.0, 7)
    plain = maximum_entropy(die, 4.5).probs
    assert_allclose(maximum_entropy(die + 2.0**40, 4.5 + 2.0**40).probs, plain)
    redundant = np.column_stack([die, 2 * die, np.full(6, 0.3)])
    assert_allclose(maximum_entropy(redundant, [4.5, 9, 0.1 + 0.2]).probs, plain)
    assert maximum_entropy(die, 6).probs.tolist() == [0, 0, 0, 0, 0, 1]
    assert_allclose(maximum_entropy(np.empty((4, 0)), []).probs, 0.25)
    assert maximum_entropy(np.float32(die), 4).probs.dtype == np.float32


@pytest.mark.parametrize("q", [0, 1, 1.5, 2])
def test_infeasible_moments(q):
    with pytest.raises(InfeasibleError, match="runs from 1 to 3"):
        maximum_entropy([1, 2, 3], 3.1, q=q)
    with pytest.raises(InfeasibleError, match="no distribution"):
        maximum_entropy([[1, 1], [2, 4], [3, 9]], [2, 3.9], q=q)
    if q >= 1:
        with pytest.raises(InfeasibleError, match="prior allows"):
            maximum_entropy([1, 2, 3], 2.5, prior=[0.5, 0.5, 0], q=q)


def normal_log_density(x, u):
    return -np.log(u[1] * np.sqrt(2 * np.pi)) - ((x - u[0]) / u[1]) ** 2 / 2


def metric(chart, u):
    basis = np.eye(len(u))
    return chart.inner(np.array(u, float), basis[:, None], basis)


@pytest.mark.parametrize("u", [[0, 1], [1e3, 1e-3], [0, 1e9]])
def test_the_normal_chart_in_any_units(u):
    chart = fisher_chart(normal_log_density, interval=LINE)
    assert_allclose(metric(chart, u) * u[1] ** 2, np.diag([1, 2]), atol=1e-8)
    symbols = [[[0, -1], [-1, 0]], [[0.5, 0], [0, -1]]]
    assert_allclose(chart.christoffel(u) * u[1], symbols, atol=1e-7)
    assert not chart.contains([0, -1])


def test_fisher_rao_distance_of_poisson_laws():
    chart = fisher_chart(
        lambda k, u: k * np.log(u[0]) - u[0] - special.gammaln(k + 1), outcomes=np.arange(80)
    )
    assert_allclose(chart.dist([4.0], [9.0]), 2, rtol=1e-8)


def test_other_supports():
    cauchy = fisher_chart(lambda x, u: stats.cauchy.logpdf(x, *u), interval=LINE)
    assert_allclose(metric(cauchy, [1, 2]), np.eye(2) / 8, atol=1e-9)
    beta = fisher_chart(lambda x, u: stats.beta.logpdf(x, *u), interval=(0, 1))
    assert_allclose(metric(beta, [0.5, 2]), Beta(0.5, 2).fisher(), rtol=1e-8)
    gamma = fisher_chart(lambda x, u: Gamma.from_natural(u).logpdf(x), interval=(0, np.inf))
    assert_allclose(metric(gamma, [3, -50]), Gamma(3, 50).fisher(), rtol=1e-8)
    grid = np.stack(np.meshgrid(*[np.arange(-9, 9, 0.5)] * 2), axis=-1).reshape(-1, 2)
    plane = fisher_chart(
        lambda x, u: Normal(u).logpdf(x), outcomes=grid, weights=np.full(len(grid), 0.25)
    )
    assert_allclose(metric(plane, [0.3, 0]), np.eye(2), atol=1e-9)


@pytest.mark.parametrize(
    ("log_density", "message"),
    [
        (lambda x, u: -u[0] * x, "total 0.5"),
        (lambda x, u: np.where(x < u[0], -np.log(u[0]), -np.inf), "not 1|must not depend"),
        (lambda x, u: 0.0, "one value for each"),
    ],
)
def test_a_density_with_no_metric_is_refused(log_density, message):
    with pytest.raises(ValueError, match=message):
        metric(fisher_chart(log_density, interval=(0, np.inf)), [2.0])
