import math

import dask.array as da
import mpmath as mp
import numpy as np
import pytest
import torch
from awkward import stress
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import divergia as dv
from divergia._core import threads
from divergia.deformed import entropies, log_exp, products

GOOD = np.array([[1.0, 2, 3], [2, 1, 4]])
SHARES = np.array([[0.125, 0.375, 0.5], [0.25, 0.0625, 0.6875]])
ORDERS = [-1, 0, 0.3, 0.5, 1, 1.5, 2, 2.7]
FUNCTIONS = [
    dv.log_q,
    dv.exp_q,
    dv.q_product,
    dv.q_softmax,
    dv.tsallis_entropy,
    dv.renyi_entropy,
    dv.escort,
    lambda x, q: dv.q_quotient(x, 1.0, q),
]


@pytest.fixture(autouse=True)
def many_digits():
    # A sum of logarithms can hide a term of 1e-620.
    with mp.workdps(700):
        yield


def true_log(x, q):
    assert x >= 0
    if x == 0:
        return mp.mpf(-1) / (1 - q) if q < 1 else -mp.inf
    return mp.log(x) if q == 1 else (mp.mpf(x) ** (1 - q) - 1) / (1 - q)


def true_exp(u, q):
    if q == 1:
        return mp.exp(u)
    bracket = 1 + mp.mpf(u) * (1 - q)
    return bracket ** (1 / mp.mpf(1 - q)) if bracket > 0 else 0 if q < 1 else mp.inf


def agrees(truth, *, by_rows=False, rtol=1e-12):
    def check(array, answer):
        if by_rows:
            rows = array.reshape(math.prod(array.shape[:-1]), array.shape[-1]).tolist()
            expected = np.array([truth(row) for row in rows], float)
        else:
            expected = np.array([truth(x) for x in array.ravel().tolist()], float)
        assert_allclose(answer.ravel(), expected.ravel(), rtol=rtol, atol=1e-320)

    return check


@pytest.mark.parametrize("q", ORDERS)
def test_log_and_exp(q):
    stress(lambda x: dv.log_q(x, q), GOOD, agrees(lambda x: true_log(x, q)))
    stress(lambda u: dv.exp_q(u, q), GOOD - 2, agrees(lambda u: true_exp(u, q)))


@pytest.mark.parametrize("q", [*ORDERS, 1 - 1e-13, 1 + 2.0**-52, 0.999, -7.3, 300])
def test_log_and_exp_keep_their_digits_over_the_whole_range(q):
    rng = np.random.default_rng(0)
    x = np.r_[10 ** rng.uniform(-323, 308, 40), 1 + rng.normal(size=40) * np.logspace(-15, -1, 40)]
    with mp.workdps(50):
        # Only a steep power magnifies the rounding of a mantissa's logarithm.
        check = agrees(lambda x: true_log(x, q), rtol=8e-16 * max(1, abs(1 - q) / 3))
        check(x, dv.log_q(x, q))
        u = rng.normal(size=40) * np.logspace(-15, -1, 40) / max(1, abs(1 - q))
        agrees(lambda u: true_exp(u, q), rtol=5e-16)(u, dv.exp_q(u, q))


def test_the_steepest_power():
    expected = [-1e-300, -1e-300, 0, np.inf, np.inf]
    assert_allclose(dv.log_q([0, 0.5, 1, 2, math.inf], -1e300), expected)


@pytest.mark.parametrize("q", ORDERS)
def test_products_and_quotients(q):
    def product(row):
        return true_exp(sum(true_log(x, q) for x in row), q)

    def quotient(x, y):
        return true_exp(true_log(x, q) - true_log(y, q), q)

    stress(lambda x: dv.q_product(x, q), GOOD / 2.1, agrees(product, by_rows=True))
    stress(lambda x: dv.q_quotient(x, 1.25, q), GOOD, agrees(lambda x: quotient(x, 1.25)))
    stress(lambda y: dv.q_quotient(1.25, y, q), GOOD, agrees(lambda y: quotient(1.25, y)))


def power_sum(row, q):
    assert min(row) >= 0
    return sum(mp.mpf(x) ** q for x in row if x)


@pytest.mark.parametrize("q", [0, 0.3, 0.5, 0.8, 2, 7.5])
def test_entropies(q):
    def total(row):
        assert sum(row) == 1
        return power_sum(row, q)

    tsallis = agrees(lambda row: (1 - total(row)) / (q - 1), by_rows=True)
    renyi = agrees(lambda row: mp.log(total(row)) / (1 - q), by_rows=True)
    stress(lambda p: dv.tsallis_entropy(p, q), SHARES, tsallis)
    stress(lambda p: dv.renyi_entropy(p, q), SHARES, renyi)


@pytest.mark.parametrize("q", [*ORDERS, -0.01])
def test_escort(q):
    check = agrees(lambda row: [power_sum([x], q) / power_sum(row, q) for x in row], by_rows=True)
    stress(lambda p: dv.escort(p, q), GOOD, check)
    wide = np.array([1e-300, 1e300, 1.0])
    check(wide, dv.escort(wide, q))


@pytest.mark.parametrize("q", [0, 0.5, 1, 1.5])
def test_softmax(q):
    def check(scores, p):
        assert_allclose(p.sum(-1), 1)
        # The answer is right if it sums to 1, and is exp_q(scores - alpha) for some alpha.
        gaps, peaks = scores - scores.max(-1, keepdims=True), p.max(-1, keepdims=True)
        if q == 1:
            assert_allclose(p, peaks * np.exp(gaps))
        else:
            bracket = np.maximum(peaks ** (1 - q) + (1 - q) * gaps, 0)
            assert_allclose(p, bracket ** (1 / (1 - q)), atol=1e-14)

    stress(lambda scores: dv.q_softmax(scores, q), GOOD, check)


@pytest.mark.parametrize("shape", [(150_001,), (3, 50_001), (50_001, 3), (99, 2048), (99, 2049)])
def test_long_and_short_rows_on_any_number_of_threads(shape, monkeypatch):
    x = np.random.default_rng(0).uniform(0.999, 1.001, shape)
    p, bracket = x / x.sum(-1, keepdims=True), 1 + (x**0.7 - 1).sum(-1)
    for function, argument, expected in [
        (dv.log_q, p, (p**0.7 - 1) / 0.7),
        (dv.q_product, x, bracket ** (1 / 0.7)),
        (
            lambda x, q: dv.q_quotient(x, x[..., :1], q),
            x,
            (x**0.7 - x[..., :1] ** 0.7 + 1) ** (1 / 0.7),
        ),
        (dv.tsallis_entropy, p, ((p**0.3).sum(-1) - 1) / 0.7),
        (dv.escort, x, special.softmax(0.3 * np.log(x), axis=-1)),
    ]:
        monkeypatch.setattr(threads, "thread_count", lambda: 3)
        found = function(argument, 0.3)
        assert_allclose(found, expected, rtol=1e-10)
        monkeypatch.setattr(threads, "thread_count", lambda: 1)
        assert_array_equal(function(argument, 0.3), found)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("q", [0.3, 1, 2.5])
def test_tensors_agree_with_arrays_and_have_every_derivative(q, remote, monkeypatch):
    for module in (entropies, log_exp, products):
        monkeypatch.setattr(module, "is_remote", lambda x: remote and torch.is_tensor(x))
    x = torch.tensor(SHARES, requires_grad=True)
    for function in FUNCTIONS:
        assert_allclose(function(x, q).detach(), function(SHARES, q), rtol=1e-13)
    for function in (
        dv.log_q,
        dv.exp_q,
        dv.tsallis_entropy,
        lambda x, q: dv.q_product(x + 0.7, q, axis=0),
        lambda x, q: dv.q_quotient(x + 0.5, x[0] + 0.7, q),
    ):

        def call(x, function=function):
            return function(x.softmax(-1), q)

        assert torch.autograd.gradcheck(call, x, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(call, x, fast_mode=True)
    if not remote:
        torch.testing.assert_close(torch.vmap(lambda x: dv.log_q(x, q), 1)(x), dv.log_q(x.T, q))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_what_is_refused(function):
    for q in (math.nan, -math.inf, "a", None, [1, 2], 1j):
        with pytest.raises(ValueError, match=r"^(q|alpha) must"):
            function(SHARES, q)
    with pytest.raises(ValueError, match="real numbers"):
        function(torch.tensor(SHARES) + 1j, 0.5)
    with pytest.raises(ValueError, match="Dask array"):
        function(da.from_array(SHARES), 0.5)
    with pytest.raises(ValueError, match="GB of memory"):
        function(np.broadcast_to(0.5, (10**12, 2)), 0.5)
