import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from divergia.deformed import exp_q, log_q


@pytest.mark.parametrize(
    ("function", "x", "q", "expected"),
    [
        (log_q, 7.5, 1.0000000001, 2.01490302033927303),
        (log_q, 1.000000000001, 0.5, 1.00008890058209097e-12),
        (log_q, 0, 0.5, -2),
        (log_q, 0, 1, -math.inf),
        (log_q, 0, 2, -math.inf),
        (log_q, math.inf, 3, 0.5),
        (exp_q, -3.25, 0.9999999999, 0.0387742078112443797),
        (exp_q, -2.5, 0.5, 0),
        (exp_q, -2, 0.5, 0),
        (exp_q, 2.5, 1.5, math.inf),
        (exp_q, -math.inf, 1.5, 0),
        (exp_q, 1, 1, math.e),
    ],
)
def test_reference_values(function, x, q, expected):
    for value in (x, torch.tensor(x, dtype=torch.float64)):
        assert float(function(value, q)) == pytest.approx(expected, rel=1e-13, abs=0)


@given(st.floats(0.05, 20), st.floats(-1, 3))
def test_exp_q_undoes_log_q(x, q):
    assert exp_q(log_q(x, q), q) == pytest.approx(x, rel=1e-12)


@pytest.mark.parametrize("q", [-1, 0, 0.5, 1, 2])
def test_gradients_hold_at_zero_and_past_the_cut_off(q):
    x = torch.tensor([0, 1e-40, 0.5, 3, 1e40], dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(
        torch.autograd.grad(log_q(x, q).sum(), x)[0], x**-q, rtol=1e-13, atol=0
    )
    u = torch.tensor([-5, 0.25], dtype=torch.float64, requires_grad=True)
    y = exp_q(u, q)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), u)[0], torch.where(y > 0, y**q, 0))


def test_precision_follows_the_input():
    assert log_q(np.ones(2, np.float32), 2).dtype == np.float32
    assert exp_q([1, 2], 0).dtype == np.float64


@pytest.mark.parametrize(
    ("function", "x", "q", "message"),
    [
        (log_q, [1, -2], 1, r"x\[1\] is -2"),
        (exp_q, [np.nan], 1, r"u\[0\] is nan"),
        (log_q, 1, np.inf, "q must be finite"),
    ],
)
def test_bad_input_is_named(function, x, q, message):
    with pytest.raises(ValueError, match=message):
        function(x, q)
