"""Laws that hold across the exponential families, and agreement with SciPy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from divergia._core import threads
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
from divergia.divergences import check_laws, pairwise

COV = np.array([[2.0, 0.5], [0.5, 1.0]])
HERMITIAN = COV + 1j * np.array([[0, 0.3], [-0.3, 0]])
PAIRS = [
    (Bernoulli(0.3), Bernoulli(0.6)),
    (Categorical([0.2, 0.3, 0.5]), Categorical([0.6, 0.3, 0.1])),
    (Categorical(np.arange(1, 31) / 465), Categorical(np.full(30, 1 / 30))),
    (Poisson(3.5), Poisson(2)),
    (Exponential(2), Exponential(0.7)),
    (Gamma(2.5, 3), Gamma(14, 9)),
    (Beta(2, 0.7), Beta(3, 4)),
    (Dirichlet([2, 0.7, 15]), Dirichlet([1, 2, 3])),
    (Normal([1.5], [[4]]), Normal([0], [[1]])),
    (Normal([1, -2], COV), Normal([0, 0], 3)),
    (ComplexNormal([1 + 1j, -0.5j], HERMITIAN), ComplexNormal([0, 1], 3)),
]
each_pair = pytest.mark.parametrize(("p", "q"), PAIRS, ids=lambda p: type(p).__name__)


def assert_mean(draws, expected):
    error = draws.std(axis=0) / np.sqrt(len(draws))
    assert (abs(draws.mean(axis=0) - expected) <= 5 * error + 1e-12).all()


@each_pair
def test_coordinates_round_trip(p, q):
    assert_allclose(type(p).from_natural(p.natural).moments, p.moments, rtol=1e-12, atol=1e-15)
    assert_allclose(type(p).from_moments(p.moments).natural, p.natural, rtol=1e-11)
    assert pickle.loads(pickle.dumps(p)).kl(p) == 0


@each_pair
def test_density_ratio_is_linear_in_the_statistic(p, q):
    x = p.rvs(20, random_state=0)
    expected = p.statistic(x) @ (p.natural - q.natural) - p.cumulant + q.cumulant
    assert_allclose(p.logpdf(x) - q.logpdf(x), expected, atol=1e-12)


@each_pair
def test_draws_have_the_stated_moments_kl_and_fisher_metric(p, q):
    x = p.rvs(70_000, random_state=1)
    assert_mean(x, p.mean())
    assert_mean(abs(x - p.mean()) ** 2, p.var())
    assert_mean(p.statistic(x), p.moments)
    assert_mean(p.logpdf(x) - q.logpdf(x), p.kl(q))
    score = (p.statistic(x) - p.moments)[:, :8]
    assert_mean(score[:, :, None] * score[:, None], p.fisher()[:8, :8])
    assert_allclose(p.fisher() @ p.fisher("moments"), np.eye(len(p.natural)), atol=1e-10)


@each_pair
def test_the_cumulant_is_a_bregman_generator_of_kl(p, q):
    divergence = p.divergence()
    points = np.stack([p.natural, q.natural, 0.3 * p.natural + 0.7 * q.natural])
    check_laws(divergence, points)
    assert_allclose(pairwise(points, divergence=divergence)[1, 0], p.kl(q), rtol=1e-12)


@each_pair
def test_fit_matches_the_mean_statistic(p, q):
    x = p.rvs(140_000, random_state=2)
    weights = np.random.default_rng(0).integers(0, 3, len(x))
    assert_allclose(type(p).fit(x).moments, p.statistic(x).mean(0), rtol=1e-10)
    repeated = type(p).fit(np.repeat(x, weights, axis=0))
    assert_allclose(type(p).fit(x, 1e300 * weights).natural, repeated.natural, rtol=1e-9)


@each_pair
def test_stacks_act_as_their_members(p, q):
    both = type(p).from_moments(np.stack([p.moments, q.moments]))
    x = p.rvs(5, random_state=3)
    assert_allclose(both.logpdf(x[:, None]), np.stack([p.logpdf(x), q.logpdf(x)], -1), atol=1e-10)
    assert_allclose(both.kl(q), [p.kl(q), 0], atol=1e-10)
    assert_allclose(both.fisher(), [p.fisher(), q.fisher()], atol=1e-10)
    draws = both.rvs(20_000, random_state=4)
    assert draws.shape == (20_000, 2, *p.event_shape)
    assert_mean(draws, np.stack([p.mean(), q.mean()]))


@each_pair
def test_shapes_and_bad_input(p, q):
    assert np.shape(p.rvs()) == p.event_shape
    assert np.shape(p.logpdf(p.rvs())) == ()
    assert p.logpdf(p.rvs((0, 3))).shape == (0, 3)
    x = p.rvs(50, random_state=0) * 1.0
    x[7] = np.nan
    for call in (p.logpdf, p.statistic, type(p).fit):
        with pytest.raises(ValueError, match=r"\[7(, 0)?\] is nan"):
            call(x)
    with pytest.raises(ValueError, match="empty"):
        type(p).fit(x[:0])
    with pytest.raises(ValueError, match="weights"):
        type(p).fit(x[:5], np.zeros(5))
    with pytest.raises(ValueError, match="one family"):
        p.kl(Categorical([0.25] * 4))
    with pytest.raises(ValueError, match="size"):
        p.rvs(-1)


LINE = np.array([-np.inf, -1, 0, 1e-310, 1e-9, 0.3, 0.999, 1, 2, 2.5, 40, 1e6])


@pytest.mark.parametrize(
    ("member", "peer"),
    [
        *[(Bernoulli(p), stats.bernoulli(p).logpmf) for p in (0, 0.3, 1)],
        *[(Poisson(rate), stats.poisson(rate).logpmf) for rate in (0, 1e-9, 3.5, 40)],
        (Categorical([0.2, 0, 0.8]), stats.rv_discrete(values=([0, 2], [0.2, 0.8])).logpmf),
        (Exponential(2), stats.expon(scale=0.5).logpdf),
        *[(Gamma(a, 4), stats.gamma(a, scale=0.25).logpdf) for a in (0.01, 1, 2.5, 50)],
        *[(Beta(*ab), stats.beta(*ab).logpdf) for ab in ((0.5, 0.5), (1, 1), (1, 3), (30, 2))],
        (Normal(1, 4), stats.norm(1, 2).logpdf),
    ],
)
def test_log_density_agrees_with_scipy(member, peer):
    for x in (LINE, np.arange(600) % 2, np.arange(600) % 70):
        assert_allclose(member.logpdf(x), peer(x), rtol=1e-12, atol=1e-13)
    assert member.logpdf(np.inf) == -np.inf
    assert member.logpdf(np.float32([1])).dtype == np.float32


def test_vector_densities_agree_with_scipy():
    x = np.random.default_rng(0).dirichlet([1, 1, 1], 9)
    assert_allclose(Dirichlet([2, 0.7, 15]).logpdf(x), stats.dirichlet([2, 0.7, 15]).logpdf(x.T))
    normal = Normal([1, -2], COV)
    assert_allclose(
        normal.logpdf(x[:, :2]), stats.multivariate_normal([1, -2], COV).logpdf(x[:, :2])
    )
    assert normal.logpdf([np.inf, np.inf]) == -np.inf
    z = x[:, :2] + 1j * x[:, 1:]
    form = np.einsum("ni,ij,nj->n", z.conj(), np.linalg.inv(HERMITIAN), z).real
    expected = np.exp(-form) / np.linalg.det(np.pi * HERMITIAN).real
    assert_allclose(ComplexNormal(0, HERMITIAN).pdf(z), expected)


def test_a_seed_gives_the_same_draws_on_any_number_of_threads(monkeypatch):
    draws = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        draws.append(Exponential(1).rvs(200_000, random_state=5))
    assert_array_equal(*draws)
    assert len(np.unique(draws[0])) == 200_000


def test_tiny_concentrations_draw_probability_vectors():
    x = Dirichlet([1e-5, 3e-5]).rvs(5000, random_state=0)
    assert_allclose(x.sum(1), 1)
    assert_mean(x, [0.25, 0.75])


def test_a_member_does_not_follow_its_arguments():
    mean, rate = np.zeros(2), np.ones(2)
    normal, poisson = Normal(mean, 1), Poisson(rate)
    mean += 1
    rate += 1
    normal.mean()[0] = 5
    assert_array_equal(normal.mean(), 0)
    assert_array_equal(poisson.rate, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Bernoulli(1.5), "between 0 and 1"),
        (lambda: Categorical([0.5, 0.6]), "sums to 1.1"),
        (lambda: Categorical([0, 1, 0]).natural, "no natural parameters"),
        (lambda: Categorical.fit([0, 3], n_categories=3), "at least 4"),
        (lambda: Categorical.fit([0, 1e15]), "number them from 0"),
        (lambda: Poisson(-1), "non-negative"),
        (lambda: Poisson(0).fisher("moments"), "boundary"),
        (lambda: Gamma([1, 0]), r"shape\[1\] is 0"),
        (lambda: Gamma([1, 2], [1, 2, 3]), "do not broadcast"),
        (lambda: Gamma.from_natural([[1, -1], [1, 1]]), r"theta\[1\]"),
        (lambda: Gamma.from_moments([0, 1]), "E log x < log E x"),
        (lambda: Gamma.from_natural([1, -1, 2]), "length 2"),
        (lambda: Dirichlet([1]), "two or more"),
        (lambda: Dirichlet([1, 2]).logpdf([0.5, 0.6]), "sums to 1.1"),
        (lambda: Dirichlet([0.5, 2, 1]).logpdf([0, 0, 1]), "no limit"),
        (lambda: Normal([0, 0], [1, 2]), "np.diag"),
        (lambda: Normal([0, 0], [[1, -1], [-1, 1]]), "rank 1 of 2"),
        (lambda: Normal([0, 0, 0], COV), "3 coordinates"),
        (lambda: Normal([0, 0], COV).logpdf([1, 2, 3]), "length 2"),
        (lambda: Normal.from_natural([1, 2, 3]), "length 2, 5, 9"),
        (lambda: Normal.divergence()([0, -1], [0, 1]), "positive definite"),
        (lambda: ComplexNormal(0, [[1, 0.5j], [0.5j, 1]]), "Hermitian"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_single_precision_complex_points_give_single_precision_densities():
    law, z = ComplexNormal([1j, 2], [[2, 1j], [-1j, 2]]), np.array([1 + 1j, 2], np.complex64)
    assert law.logpdf(z).dtype == np.float32
    assert law.logpdf(z) == pytest.approx(-2 / 3 - np.log(3 * np.pi**2), rel=1e-6)
