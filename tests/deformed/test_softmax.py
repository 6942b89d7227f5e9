import math

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from divergia.deformed import q_softmax, tsallis_entropy
from divergia.deformed.autograd import softmax_on_device

ORDERS = [-9, -1, 0, 0.3, 0.5, 1 - 1e-9, 1, 1.5, 2, 7]


def by_bisection(scores, q):
    with mpmath.workdps(80):
        power = 1 - mpmath.mpf(q) + mpmath.mpf(10) ** -30
        gaps = [mpmath.mpf(s) - max(scores) for s in scores]
        low, high = mpmath.mpf(0), mpmath.mpf(1)
        for _ in range(200):
            top = (low + high) / 2
            p = [max(top**power + power * gap, 0) ** (1 / power) for gap in gaps]
            low, high = (top, high) if sum(p) < 1 else (low, top)
        return np.array(p, float)


def test_reference_values():
    scores = [1.0, 0.5, -1.5, 0.25]
    sparse = [0.584056667779971071, 0.264438666444005786, 0, 0.151504665776023143]
    dense = [0.462752536703701895, 0.280673601384913176, 0.0379850413577168392, 0.21858882055366809]
    np.testing.assert_allclose(q_softmax(scores, 0.5), sparse, rtol=1e-13)
    np.testing.assert_allclose(q_softmax(scores, 1.0000000001), dense, rtol=1e-13)


@pytest.mark.parametrize("q", ORDERS)
def test_both_routes_match_mpmath(q):
    scores = np.random.default_rng(0).normal(size=(3, 7)) * [[0.01], [1], [30]]
    scores = np.vstack([scores, [0, -0.09, -5, -5, -5, -5, -5]])
    expected = [by_bisection(row, q) for row in scores]
    on_device = softmax_on_device(torch.tensor(scores), q)[0]
    for found in (q_softmax(scores, q), on_device):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-14)


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=30), st.floats(-3, 300))
def test_the_answer_is_a_distribution_in_the_order_of_the_scores(scores, q):
    p = q_softmax(sorted(scores), q)
    assert p.sum() == pytest.approx(1, abs=1e-12)
    assert p[0] >= 0
    assert (np.diff(p) >= -1e-15).all()


@pytest.mark.parametrize("q", [-1, 0, 0.3, 1, 2])
def test_first_and_second_derivatives(q):
    scores = torch.tensor(np.random.default_rng(1).normal(size=(5, 2)) / 2, requires_grad=True)
    assert torch.autograd.gradcheck(lambda s: q_softmax(s, q, axis=0), scores)
    assert torch.autograd.gradgradcheck(lambda s: q_softmax(s, q, axis=0), scores)


@pytest.mark.parametrize("q", [0, 0.3, 0.5])
def test_derivatives_of_a_sparse_row(q):
    scores = torch.tensor(np.random.default_rng(2).normal(0, 1.5, 90), requires_grad=True)
    assert 1 < (q_softmax(scores, q) > 0).sum() < 11
    assert torch.autograd.gradcheck(lambda s: q_softmax(s, q), scores)


@pytest.mark.parametrize("q", [0, 0.5, 1, 2])
def test_masked_scores_get_no_mass_and_no_gradient(q):
    scores = torch.tensor([0.0, -math.inf, 0.5], dtype=torch.float64, requires_grad=True)
    p = q_softmax(scores, q)
    tsallis_entropy(p, 1).backward()
    assert p[1] == scores.grad[1] == 0
    assert scores.grad[0] == pytest.approx(-scores.grad[2])
    assert scores.grad[0] > 0


def test_agrees_with_entmax_on_a_large_float32_batch():
    entmax = pytest.importorskip("entmax")
    scores = torch.randn(300, 500, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(q_softmax(scores, 0.5), entmax.entmax15(scores))
    torch.testing.assert_close(q_softmax(scores, 0), entmax.sparsemax(scores))


def test_odd_arrays():
    assert q_softmax(np.zeros((0, 3)), 0.5).shape == (0, 3)
    assert q_softmax([7], 0.5).tolist() == [1]
    np.testing.assert_allclose(q_softmax(np.broadcast_to(1, (2, 4)), 0.5), 0.25)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([0, math.nan], r"scores\[1\] is nan"),
        ([0, math.inf], r"scores\[1\] is inf"),
        ([[0, 0], [-math.inf, -math.inf]], r"max\(scores\)\[1\]"),
        ([], "must have an entry"),
    ],
)
def test_bad_scores(scores, message):
    for value in (scores, torch.tensor(scores, dtype=torch.float64)):
        with pytest.raises(ValueError, match=message):
            q_softmax(value, 0.5)
