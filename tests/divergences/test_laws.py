"""Laws that hold across the whole catalogue."""

import pickle

import numpy as np
import pytest
import torch

from divergia.divergences.autograd import matrix_on_device


def mixed_sets(draw, divergence):
    """Return two sets that hold far pairs, near duplicates, duplicates and empty bins."""
    X = np.concatenate([draw(divergence, 12, spread=2), draw(divergence, 12, empty=0.5)])
    nearby = [(1 - step) * X[k::6] + step * X[5] for k, step in enumerate([0, 1e-12, 1e-6, 1e-2])]
    return X, np.concatenate([*nearby, draw(divergence, 9, empty=0.2)])


def test_positive_apart_and_zero_together(divergence, draw):
    X, Y = draw(divergence, 30, empty=0.1), draw(divergence, 30, empty=0.1)
    assert (divergence(X, Y) > 0).all()
    assert (divergence(X, X) == 0).all()


def test_symmetric_only_if_it_says_so(divergence, draw):
    matrix = divergence.pairwise(draw(divergence, 9))
    assert np.array_equal(matrix, matrix.T) == divergence.symmetric
    assert not matrix.diagonal().any()


def test_every_route_to_the_matrix_agrees_with_the_call(divergence, draw):
    X, Y = mixed_sets(draw, divergence)
    expected = divergence(X[:, None], Y)
    np.testing.assert_allclose(divergence.pairwise(X, Y), expected, rtol=1e-12)
    np.testing.assert_allclose(divergence.pairwise(Y, X), divergence(Y[:, None], X), rtol=1e-12)
    np.testing.assert_allclose(divergence.pairwise(X), divergence(X[:, None], X), rtol=1e-12)
    block = divergence.prepare(X, Y).block(slice(5, 20), slice(3, None))
    np.testing.assert_allclose(block, expected[5:20, 3:], rtol=1e-12)
    for found in (
        divergence.pairwise(torch.tensor(X), Y),
        matrix_on_device(divergence, torch.tensor(X), torch.tensor(Y)),
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def into_domain(divergence, free):
    if divergence.domain.name == "spd":
        return (free + free.mT) / 2
    return free / free.sum(-1, keepdim=True)


def test_first_and_second_derivatives_match_differences(divergence, draw):
    inputs = [torch.tensor(draw(divergence, n, spread=0.5), requires_grad=True) for n in (2, 3)]

    def call(x, y):
        return divergence(into_domain(divergence, x)[:, None], into_domain(divergence, y))

    def matrix(x, y):
        return divergence.pairwise(into_domain(divergence, x), into_domain(divergence, y))

    for function in (call, matrix):
        assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_pairwise_gradients_are_those_of_the_call(divergence, draw):
    X, Y = (torch.tensor(points, requires_grad=True) for points in mixed_sets(draw, divergence))
    weights = torch.rand(len(X), len(Y), generator=torch.Generator().manual_seed(0))
    found, expected = (
        torch.autograd.grad((weights * values)[values.isfinite()].sum(), [X, Y])
        for values in (divergence.pairwise(X, Y), divergence(X[:, None], Y))
    )
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-10)


def test_gradient_vanishes_between_equal_points(divergence, draw):
    x = torch.tensor(draw(divergence, 1, empty=0.5), requires_grad=True)
    for value in (divergence(x, x.detach()), divergence(x.detach(), x), divergence.pairwise(x)):
        assert torch.autograd.grad(value.sum(), x)[0].abs().max() < 1e-14


def test_any_layout_and_precision(divergence, draw):
    X, Y = draw(divergence, 6), draw(divergence, 4)
    strided = np.asfortranarray(np.repeat(X, 2, axis=0))[::2]
    strided.flags.writeable = False
    expected = divergence.pairwise(X, Y)
    np.testing.assert_allclose(divergence.pairwise(strided, Y.tolist()), expected, rtol=1e-12)
    single = X.astype(np.float32), Y.astype(np.float32)
    for found in (divergence.pairwise(*single), divergence(single[0][:, None], single[1])):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert divergence.pairwise(torch.tensor(single[0])).dtype == torch.float32


def test_empty_sets(divergence, draw):
    X = draw(divergence, 2)
    assert divergence.pairwise(X[:0], X).shape == (0, 2)
    assert divergence.pairwise(X, X[:0]).shape == (2, 0)
    assert divergence(X[:0], X[0]).shape == (0,)


def test_a_bad_entry_is_named(divergence, draw):
    X = draw(divergence, 4)
    X[2, 1] = np.nan
    with pytest.raises(ValueError, match=r"Y\[2, 1"):
        divergence.pairwise(X[:2], X)


def test_survives_pickling(divergence, draw):
    X = draw(divergence, 2)
    expected = divergence(*X)
    copy = pickle.loads(pickle.dumps(divergence))
    assert copy == divergence
    assert hash(copy) == hash(divergence)
    assert copy(*X) == expected
