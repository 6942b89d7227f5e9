import math

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from divergia.deformed import escort, q_product, q_quotient, renyi_entropy, tsallis_entropy


@pytest.mark.parametrize(
    ("factors", "q", "expected"),
    [
        ([0.3, 4.0, 2.5], 1.0000000001, 2.999999999549399504),
        ([0.2, 0.3, 2.0], 0, 0.5),
        ([4.0, 4.0, 0.25], 2, 0.4),
        ([0, 2], 0, 1),
        ([0.2, 0.3], 0, 0),
        ([4, 4], 2, math.inf),
        ([0, 4], 2, 0),
        ([0, 1e300, 1e300], 1, 0),
        ([1e300, 1e300, 1e-300], 1, 1e300),
        ([1, 1e-40, 1], 0, 1e-40),
        ([1e40, 1], 2, 1e40),
        ([], 0.5, 1),
    ],
)
def test_products(factors, q, expected):
    for value in (factors, torch.tensor(factors, dtype=torch.float64)):
        assert float(q_product(value, q)) == pytest.approx(expected, rel=1e-12, abs=0)


@given(st.floats(0.8, 1.25), st.floats(0.8, 1.25), st.floats(-1, 3))
def test_the_quotient_undoes_the_product(x, y, q):
    assert q_quotient(q_product([x, y], q), y, q) == pytest.approx(x, rel=1e-12)


@pytest.mark.parametrize("q", [0, 0.3, 1 - 1e-11, 1, 1 + 1e-11, 2, 50, 5000])
def test_entropies_against_mpmath(q):
    p = [0.5, 0.25, 0, 0.25 - 2.0**-40, 2.0**-40]
    with mpmath.workdps(60):
        order = mpmath.mpf(q) + mpmath.mpf(10) ** -30
        total = sum(mpmath.mpf(x) ** order for x in p if x)
        tsallis, renyi = float((1 - total) / (order - 1)), float(mpmath.log(total) / (1 - order))
    for value in (p, torch.tensor(p, dtype=torch.float64)):
        assert float(tsallis_entropy(value, q)) == pytest.approx(tsallis, rel=1e-14)
        assert float(renyi_entropy(value, q)) == pytest.approx(renyi, rel=1e-14)
    assert renyi_entropy(p, math.inf) == pytest.approx(math.log(2))


def test_escorts():
    np.testing.assert_allclose(escort([1e200, 2e200], 2), [0.2, 0.8])
    np.testing.assert_allclose(escort([1e-200, 2e-200], -2), [0.8, 0.2])
    np.testing.assert_allclose(escort([3, 0, 1], 0), [0.5, 0, 0.5])
    np.testing.assert_allclose(escort([[1], [4]], 0.5, axis=0), [[1 / 3], [2 / 3]])


@pytest.mark.parametrize("q", [0, 0.5, 1, 1.5, 4])
def test_gradients(q):
    x = torch.tensor([[0.9, 1.1, 0.8], [0.2, 1.7, 1.05]], dtype=torch.float64, requires_grad=True)
    for function in (
        lambda x: q_product(x, q),
        lambda x: q_quotient(x[:, 0], x[:, 2], q),
        lambda x: escort(x, q),
        lambda x: tsallis_entropy(x.softmax(-1), q),
        lambda x: renyi_entropy(x.softmax(-1), q),
    ):
        assert torch.autograd.gradcheck(function, x)


@pytest.mark.parametrize("entropy", [tsallis_entropy, renyi_entropy])
def test_the_slope_at_zero_is_infinite_only_in_rows_that_count(entropy):
    p = torch.tensor([[0.5, 0.5, 0], [1, 0, 0]], requires_grad=True)
    entropy(p, 0.5)[0].backward()
    assert p.grad.tolist() == [[pytest.approx(0), pytest.approx(0), math.inf], [0, 0, 0]]


@pytest.mark.parametrize(
    ("factors", "q", "slopes"),
    [
        ([0, 2, 3], 0, [1, 1, 1]),
        ([0, 4], 0.5, [math.inf, 0.5]),
        ([0, 0, 1], 0.5, [0, 0, 0]),
        ([0, 2, 3], 1, [6, 0, 0]),
        ([0, 2], 2, [0, 0]),
    ],
)
def test_a_zero_factor_gives_no_nan_gradient(factors, q, slopes):
    x = torch.tensor(factors, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.grad(q_product(x, q), x)[0].tolist() == pytest.approx(slopes)


def test_batches_and_precision():
    p = np.full((4, 3), 0.25, np.float32)
    for function in (q_product, tsallis_entropy, renyi_entropy):
        result = function(p, 0.9, axis=0)
        assert (result.shape, result.dtype) == ((3,), np.float32)
    assert q_quotient(torch.ones(2, 1), [1, 2, 3], 0.5).shape == (2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: q_product([1, -1], 0.5), r"factors\[1\] is -1"),
        (lambda: q_product(2.0, 0.5), "no axis"),
        (lambda: q_product([1e-200, 1], 3), "float can hold"),
        (lambda: q_quotient(0, 0, 1), "positive where x is 0"),
        (lambda: q_quotient([1, 2], [1, 2, 3], 1), "broadcast"),
        (lambda: tsallis_entropy([1, 2], 2), "divide p by its total"),
        (lambda: renyi_entropy([1.0], -1), "alpha must be at least 0"),
        (lambda: renyi_entropy([], 2), "must have an entry"),
        (lambda: escort([0, 0], 2), "must be positive"),
        (lambda: escort([0, 1], -1), "positive for q < 0"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_infinite_order_of_any_float_type():
    assert renyi_entropy([0.5, 0.25, 0.25], np.float32("inf")) == pytest.approx(math.log(2))
