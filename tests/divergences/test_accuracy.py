"""Every vector divergence against its textbook formula in many digits."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import torch

import divergia.divergences as dv
from divergia._core.arrays import namespace

# Enough digits to survive the cancellation of arguments one rounding apart.
DIGITS = 120
ZERO = mp.mpf(10) ** -(10**60)


def alpha_term(p, q, a):
    b = 1 - a
    if b == 0:
        return p * mp.log(p / q) - p + q
    return alpha_term(q, p, b) if a == 0 else (a * p + b * q - p**a * q**b) / (a * b)


def truth(d, p, q):
    """Return D(p : q) for one bin. A zero is approached, not special-cased."""
    if p == q:
        return 0.0
    with mp.workdps(DIGITS):
        p, q = mp.mpf(p) or ZERO, mp.mpf(q) or ZERO
        match d:
            case dv.Beta(beta=beta):
                value = q ** (mp.mpf(beta) - 1) * alpha_term(p, q, mp.mpf(beta))
            case dv.Alpha(alpha=alpha):
                value = alpha_term(p, q, (1 - mp.mpf(alpha)) / 2)
            case dv.Tsallis(q=index):
                value = index * alpha_term(p, q, mp.mpf(index))
            case dv.Hellinger():
                value = (mp.sqrt(p) - mp.sqrt(q)) ** 2 / 2
            case dv.JensenShannon():
                value = (p * mp.log(2 * p / (p + q)) + q * mp.log(2 * q / (p + q))) / 2
        if ZERO in (p, q) and value > 1e50 * max(p, q) ** sum(getattr(d, "powers", [1])):
            return math.inf
        return float(min(max(value, mp.mpf("1e-400")), mp.mpf("1e400")))


NEAR = 1e-10
SEPARABLE = [
    *(dv.Alpha(a) for a in (-30, -3, -1 - NEAR, -1, -1 + NEAR, 0, 0.5, 1 - NEAR, 1, 1 + NEAR, 7)),
    *(dv.Beta(b) for b in (-2, -NEAR, NEAR, 0.3, 0.5, 0.8, 1 - NEAR, 1 + NEAR, 1.5, 2, 3)),
    *(dv.Tsallis(q) for q in (NEAR, 0.3, 1 + NEAR, 2)),
    dv.KL(),
    dv.ItakuraSaito(),
    dv.Hellinger(),
    dv.JensenShannon(),
]
RATIOS = [1, 1 + 2**-52, 1 + 1e-9, 1.001, 1.03, 1.28, 1.64, 1.66, 1.7, 2.3, 2.4, 40, 1e9]
BINS = [(x * ratio, x) for x in (1e-100, 0.37, 3e40) for ratio in RATIOS]
BINS += itertools.combinations([0.0, 5e-324, 1e-300, 1e-20, 0.6, 1e10, 1e300], 2)
BINS += [(q, p) for p, q in BINS] + [(0.0, 0.0)]


@pytest.mark.parametrize("d", SEPARABLE, ids=repr)
def test_each_bin_is_accurate_in_kernels_numpy_and_torch(d):
    p, q = np.array(BINS).T
    expected = [truth(d, *pair) for pair in BINS]
    with np.errstate(all="ignore"):
        in_numpy = d.term.value(np, p, q)
    tensors = torch.tensor(p), torch.tensor(q)
    in_torch = d.term.value(namespace(*tensors), *tensors)
    for found in (d(p[:, None], q[:, None]), in_numpy, in_torch):
        np.testing.assert_allclose(found, expected, rtol=5e-13, atol=1e-305)


@pytest.mark.parametrize("alpha", [1e-6, 0.3, 1 - NEAR, 1 + NEAR, 2, 50])
@pytest.mark.parametrize(
    ("p", "q"),
    [
        ([0.25, 0.75], [0.5, 0.5]),
        ([0.25 + 2**-40, 0.75 - 2**-40], [0.25, 0.75]),
        ([1, 0], [0.125, 0.875]),
        ([1, 2.0**-900], [2.0**-1000, 1]),
    ],
)
def test_renyi_is_accurate(alpha, p, q):
    with mp.workdps(DIGITS):
        z = sum(
            mp.mpf(x) ** alpha * mp.mpf(y) ** (1 - mp.mpf(alpha)) for x, y in zip(p, q, strict=True)
        )
        expected = float(mp.log(z) / (mp.mpf(alpha) - 1))
    assert dv.Renyi(alpha)(p, q) == pytest.approx(expected, rel=1e-12, abs=0)
    assert dv.Renyi(alpha).pairwise([p], [q]) == pytest.approx(expected, rel=1e-12, abs=0)


def test_fisher_rao_keeps_its_digits_for_close_points():
    step = 2.0**-40
    assert dv.FisherRao()([0.5 + step, 0.5 - step], [0.5, 0.5]) == pytest.approx(
        2 * step, rel=1e-13, abs=0
    )


@pytest.mark.parametrize(
    ("d", "p", "q", "expected"),
    [
        (dv.Alpha(0.5), [0.2, 0.5, 1.3], [0.6, 0.1, 0.9], 0.575484053819227090),
        (dv.Alpha(-3), [0.2, 0.5, 1.3], [0.6, 0.1, 0.9], 1.02222222222222215),
        (dv.Alpha(0.999999999), [0.2, 0.5, 1.3], [0.6, 0.1, 0.9], 0.567271279852081305),
        (dv.Alpha(-1.000000001), [0.2, 0.5, 1.3], [0.6, 0.1, 0.9], 0.663038712742902157),
        (dv.Alpha(-1), [0.300000001, 0.699999999], [0.3, 0.7], 2.38095242980197355e-18),
        (
            dv.Alpha(1.000000001),
            [0.30000000000099997, 0.7],
            [0.3, 0.70000000001],
            7.30951761766962949e-23,
        ),
        (dv.Alpha(0.5), [0, 0.4, 0.6, 0], [0.5, 0, 0.5, 0], 2.54230629495438521),
        (dv.Alpha(-1), [0.5, 0.5], [1, 0], math.inf),
        (dv.Alpha(-0.999999999), [0.5, 0.5], [1, 0], 1000000028.43535867),
        (dv.Beta(2 - 1.0000000001), [0.2, 3], [0.7, 2], 0.465842730625547114),
        (dv.Beta(2 - 1.9999999999), [0.2, 3], [0.7, 2], 0.633012146065446129),
        (dv.Beta(0.5), [2.000000001], [2], 1.76776724505582612e-19),
        (dv.Beta(1.5), [0, 1], [0.5, 0], 1.56903559372884917),
        (dv.JensenShannon(), [1, 0, 0], [0, 0.5, 0.5], 0.693147180559945309),
        (dv.JensenShannon(), [0.5 + 2**-30, 0.5 - 2**-30], [0.5, 0.5], 4.33680868994201774e-19),
        (dv.KL(), [1e10], [1e-300], 7128013788281.542),
        (dv.KL(), [0.5, 0.5], [0.9, 0.1], 0.5108256237659906),
        (dv.KL(), [0.9, 0.1], [0.5, 0.5], 0.3680642071684971),
        (dv.Renyi(0.3), [1, 0], [0, 1], math.inf),
        (dv.Renyi(2), [0.5, 0.5], [0, 1], math.inf),
        (dv.Renyi(1), [0.5, 0.5], [0.9, 0.1], 0.5108256237659906),
    ],
)
def test_reference_values(d, p, q, expected):
    assert d(p, q) == pytest.approx(expected, rel=1e-12, abs=0)
    assert dv.pairwise([p], [q], divergence=d) == pytest.approx(expected, rel=1e-12, abs=0)


def test_root_of_jensen_shannon_resolves_a_tiny_change():
    p, q = np.array([1, 2, 4]), np.array([1, 2, 4 + 2**-33])
    root = math.sqrt(dv.JensenShannon()(p / p.sum(), q / q.sum()))
    assert root == pytest.approx(5.09210958e-12, rel=1e-4, abs=0)


def test_kl_from_a_query_with_an_empty_bin():
    rows = [[0.5, 0.5, 0], [0.2, 0.3, 0.5], [0, 0.1, 0.9], [0.6, 0.3, 0.1]]
    found = dv.pairwise([[0.7, 0.3, 0]], rows, divergence="kl")
    np.testing.assert_allclose(found, [[0.08228288, 0.87693408, np.inf, 0.10790548]], rtol=1e-7)
