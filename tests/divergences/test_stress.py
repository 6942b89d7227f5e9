import mpmath
import numpy as np
import pytest
from awkward import stress
from numpy.testing import assert_allclose

import divergia.divergences as dv

COUNTS = np.array([[3.0, 1, 4], [1, 5, 9], [2, 6, 5]])
SHARES = COUNTS / COUNTS.sum(1, keepdims=True)
MATRICES = np.array([[[2.0, 1], [1, 3]], [[5, -2], [-2, 1]], [[1, 0], [0, 4]]])
PRECISION = np.eye(3) + 1


def summed(term):
    def value(p, q):
        assert min(*p, *q) >= 0
        return sum(term(mpmath.mpf(x), mpmath.mpf(y)) for x, y in zip(p, q, strict=True) if x != y)

    return value


def kl(x, y):
    return y if x == 0 else mpmath.inf if y == 0 else x * mpmath.log(x / y) - x + y


def quadratic(precision):
    def value(p, q):
        change = mpmath.matrix(p.tolist()) - mpmath.matrix(q.tolist())
        return (change.T * mpmath.matrix(precision(len(p)).tolist()) * change)[0]

    return value


def overlap(p, q, order):
    assert abs(p.sum() - 1) + abs(q.sum() - 1) < 1e-7
    p, q = (mpmath.matrix(x.tolist()) / mpmath.fsum(x) for x in (p, q))
    return sum(x**order * y ** (1 - mpmath.mpf(order)) for x, y in zip(p, q, strict=True))


def spectral(share):
    def value(p, q):
        assert min(p[0, 0], q[0, 0]) > 0
        p, q = mpmath.matrix(p.tolist()), mpmath.matrix(q.tolist())
        ratio = q**-1 * p
        if len(ratio) == 1:
            return share(ratio[0, 0])
        half = (ratio[0, 0] + ratio[1, 1]) / 2
        spread = mpmath.sqrt(abs(half**2 - mpmath.det(ratio)))
        return share(half + spread) + share(half - spread)

    return value


CASES = [
    (dv.KL(), COUNTS, summed(kl)),
    (dv.Jeffreys(), COUNTS, summed(lambda x, y: kl(x, y) + kl(y, x))),
    (
        dv.JensenShannon(),
        COUNTS,
        summed(lambda x, y: (kl(x, (x + y) / 2) + kl(y, (x + y) / 2)) / 2),
    ),
    (dv.Hellinger(), COUNTS, summed(lambda x, y: (x**0.5 - y**0.5) ** 2 / 2)),
    (dv.Tsallis(2), COUNTS, summed(lambda x, y: (x - y) ** 2 / y if y else mpmath.inf)),
    (dv.Alpha(0.5), COUNTS, summed(lambda x, y: (x + 3 * y - 4 * x**0.25 * y**0.75) * 4 / 3)),
    (dv.Beta(3), COUNTS, summed(lambda x, y: (x**3 + 2 * y**3 - 3 * x * y**2) / 6)),
    (dv.ItakuraSaito(), COUNTS, summed(lambda x, y: kl(y, x) / y if y else mpmath.inf)),
    (dv.Renyi(0.25), SHARES, lambda p, q: mpmath.log(overlap(p, q, 0.25)) / -0.75),
    (dv.FisherRao(), SHARES, lambda p, q: 2 * abs(mpmath.acos(overlap(p, q, 0.5)))),
    (dv.SquaredEuclidean(), COUNTS, quadratic(np.eye)),
    (dv.Mahalanobis(PRECISION), COUNTS, quadratic(lambda _: PRECISION)),
    (dv.LogDet(), MATRICES, spectral(lambda x: x - mpmath.log(x) - 1)),
    (dv.Symmetrized("log-det"), MATRICES, spectral(lambda x: x + 1 / x - 2)),
    (dv.Stein(), MATRICES, spectral(lambda x: mpmath.log((1 + x) / 2 / x**0.5))),
    (dv.AffineInvariant(), MATRICES, spectral(lambda x: mpmath.log(x) ** 2)),
    (dv.Bregman(np.square, lambda x: 2 * x), COUNTS, quadratic(np.eye)),
    (dv.Curved("sqeuclidean", np.negative), COUNTS, quadratic(np.eye)),
    (dv.Representational("sqeuclidean", np.negative, np.negative), COUNTS, quadratic(np.eye)),
]


@pytest.mark.parametrize(
    ("divergence", "good", "exact"), CASES, ids=[repr(c[0])[:16] for c in CASES]
)
@pytest.mark.parametrize("way", ["p", "q", "X", "Y", "both", "prepare"])
def test_every_argument(divergence, good, exact, way):
    ndim, other = divergence.domain.ndim, good[::-1]

    def arguments(array):
        return {"p": (array, other), "X": (array, other), "both": (array, array)}.get(
            way, (other, array)
        )

    def call(array):
        if way == "prepare":
            return divergence.prepare(*arguments(array)).rows(0, 3)
        if way in "pq":
            return divergence(*arguments(array))
        return dv.pairwise(*arguments(array), divergence=divergence)

    @mpmath.workdps(60)
    def check(array, answer):
        p, q = arguments(array)
        assert np.isfinite(array).all()
        assert p.shape[-ndim:] == q.shape[-ndim:]
        p, q = np.broadcast_arrays(p if way in "pq" else p[:, None], q)
        assert answer.shape == p.shape[:-ndim]
        for place in np.ndindex(answer.shape):
            same = (p[place] == q[place]).all()
            expected = 0.0 if same else float(exact(p[place], q[place]))
            assert_allclose(answer[place], expected, rtol=1e-11, atol=1e-322)

    stress(call, good, check)


def test_the_precision_matrix():
    def check(precision, answer):
        assert np.linalg.eigvalsh(precision / precision.max()).min() > 0
        assert_allclose(answer, (precision / 64).sum(), rtol=1e-11)

    stress(lambda A: dv.Mahalanobis(A)(np.zeros(3), np.full(3, 0.125)), PRECISION, check)


def test_the_points_of_check_laws():
    def check(points, answer):
        assert points.min() > 0
        assert len(points) > 1

    stress(lambda points: dv.check_laws("kl", points) or 0.0, COUNTS, check)


@pytest.mark.parametrize("kind", [dv.Alpha, dv.Beta, dv.Tsallis, dv.Renyi])
@pytest.mark.parametrize("value", [np.nan, np.inf, "a", None, 1j, [1, 2], 1e300])
def test_bad_parameters(kind, value):
    with pytest.raises(ValueError, match=r"(alpha|beta|q) must be"):
        kind(value)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: dv.Bregman(1, np.exp), "F"),
        (lambda: dv.Bregman(np.exp, None), "grad"),
        (lambda: dv.Bregman(np.exp, np.exp, hess=2), "hess"),
        (lambda: dv.Bregman(np.exp, np.exp, domain="ball"), "domain"),
        (lambda: dv.Curved("kl", "exp"), "embedding"),
        (lambda: dv.Representational("kl", None, np.exp), "R"),
        (lambda: dv.Representational("kl", np.exp, None), "inverse"),
        (lambda: dv.pairwise(COUNTS, divergence=None), "divergence"),
    ],
)
def test_bad_definitions(build, name):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        build()


def test_what_cannot_fit_is_refused_before_any_work():
    tall = np.ones((10**6, 1))
    for call in (
        lambda: dv.pairwise(tall, divergence="kl"),
        lambda: dv.KL()(tall[:, None], tall),
        lambda: dv.KL()(np.broadcast_to(1.0, (10**11, 3)), np.ones(3)),
        lambda: dv.SquaredEuclidean().prepare(tall).rows(0, 10**6),
        lambda: dv.KL().hess(tall[:, 0]),
    ):
        with pytest.raises(ValueError, match="GB of memory"):
            call()
