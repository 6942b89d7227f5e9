"""One suite of laws, over every manifold."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from manifolds.catalogue import ALL, CLOSED_FORM, nearby
from numpy.testing import assert_allclose

every = pytest.mark.parametrize("space", ALL, ids=repr)
closed_form = pytest.mark.parametrize("space", CLOSED_FORM, ids=repr)


def slope(curve, h=1e-5):
    return (curve(h) - curve(-h)) / (2 * h)


@every
def test_projection_is_orthogonal_and_has_the_manifolds_rank(space):
    x, v, _ = nearby(space)
    assert space.contains(x)
    assert_allclose(space.norm(x, v), 0.4)
    assert_allclose(space.project(x, v), v, atol=1e-14)
    images = space.project(x, np.eye(x.size).reshape(-1, *x.shape))
    assert np.linalg.matrix_rank(images.reshape(x.size, -1), tol=1e-9) == space.dim
    assert_allclose(space.project_point(x), x, atol=1e-14)


@every
def test_gradient_represents_the_derivative(space):
    x, v, _ = nearby(space)
    df = np.random.default_rng(5).standard_normal(x.shape)
    assert_allclose(space.inner(x, space.gradient(x, df), v), np.sum(df * v))
    assert_allclose(space.sharp(x, space.flat(x, v)), v, atol=1e-13)


@every
def test_hessian_is_the_covariant_derivative_of_the_gradient(space):
    x, v, _ = nearby(space)
    a = np.random.default_rng(5).standard_normal((x.shape[0],) * 2)
    a += a.T

    def gradient(y):
        return space.gradient(y, a @ y)

    def carried_back(t):
        y = space.exp(x, t * v)
        return space.parallel_transport(y, x, gradient(y))

    hessian = space.hessian(x, a @ x, a @ v, v)
    assert_allclose(hessian, slope(carried_back, 1e-4), atol=1e-6)
    ambient = slope(lambda t: gradient(space.retract(x, t * v)))
    assert_allclose(space.covariant_derivative(x, v, gradient(x), ambient), hessian, atol=1e-7)


@every
def test_retraction_and_transport(space):
    x, v, _ = nearby(space)
    y, w = space.retract(x, v), space.random_tangent(x, random_state=7)
    assert space.contains(y)
    assert_allclose(space.retract(x, 0 * v), x, atol=1e-14)
    for step in (space.retract, space.exp):
        assert_allclose(slope(lambda t, step=step: step(x, t * v)), v, atol=1e-8)
    carried = space.transport(x, y, np.stack([v, w, v + 2 * w]))
    assert_allclose(carried[2], carried[0] + 2 * carried[1], atol=1e-13)
    assert_allclose(space.project(y, carried), carried, atol=1e-13)
    assert_allclose(space.transport(x, x, w), w, atol=1e-13)


@every
def test_geodesics(space):
    x, v, y = nearby(space)
    assert_allclose(space.log(x, y), v, atol=1e-10)
    assert_allclose(space.dist(y, x), 0.4)
    assert space.dist(x, x) == 0
    assert_allclose(space.dist(x, space.geodesic(x, y, [0, 0.25])), [0, 0.1], atol=1e-10)
    w = space.random_tangent(x, random_state=7)
    velocity, carried = space.parallel_transport(x, y, np.stack([v, w]))
    assert_allclose(velocity, -space.log(y, x), atol=1e-9)
    assert_allclose(space.norm(y, carried), 1)
    assert_allclose(space.inner(y, velocity, carried), space.inner(x, v, w), atol=1e-9)


@closed_form
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6))
def test_far_points_obey_the_metric_axioms(space, seed):
    x, y, z = space.random_point(3, random_state=seed)
    assert_allclose(space.dist(x, y), space.dist(y, x))
    assert space.dist(x, z) <= space.dist(x, y) + space.dist(y, z) + 1e-12
    assert_allclose(space.norm(x, space.log(x, y)), space.dist(x, y))
    assert space.dist(space.exp(x, space.log(x, y)), y) < 1e-9


def operations(space, x, v, y):
    return [
        *(space.exp(x, v), space.retract(x, v), space.log(x, y), space.dist(x, y)),
        *(space.transport(x, y, v), space.inner(x, v, v), space.gradient(x, y)),
        space.hessian(x, y, v, v),
    ]


@every
def test_batches_tensors_and_single_precision_agree(space):
    arrays = nearby(space, 2, 1)
    for array in arrays:
        array.flags.writeable = False
    expected = operations(space, *arrays)
    alone = operations(space, *(array[1, 0] for array in arrays))
    tensors = operations(copy.deepcopy(space), *map(torch.tensor, arrays))
    singles = operations(space, *(array.astype(np.float32) for array in arrays))
    for whole, one, tensor, single in zip(expected, alone, tensors, singles, strict=True):
        assert_allclose(whole[1, 0], one, atol=1e-10)
        assert_allclose(tensor.numpy(), whole, atol=1e-10)
        assert single.dtype == np.float32
        assert_allclose(single, whole, atol=1e-4, rtol=1e-4)


@every
def test_empty_batches_and_broadcasting(space):
    x, v, y = nearby(space)
    none = np.empty((0, *x.shape))
    assert space.dist(x, none).shape == (0,)
    assert space.exp(none, none).shape == none.shape
    assert space.transport(x, np.stack([y, y]), v).shape == (2, *x.shape)
    assert not np.shares_memory(space.project(x, v), v)


@closed_form
@pytest.mark.parametrize("apart", [0.0, 1.0])
def test_torch_differentiates_squared_distance_twice(space, apart):
    x, v, y = nearby(space)
    y, w = (y if apart else x), space.random_tangent(x, random_state=3)
    point = torch.tensor(x, requires_grad=True)
    (df,) = torch.autograd.grad(space.squared_dist(point, y) / 2, point, create_graph=True)
    (d2f_w,) = torch.autograd.grad((df * torch.tensor(w)).sum(), point)
    df = df.detach().numpy()
    assert_allclose(space.gradient(x, df), -apart * v, atol=1e-10)
    values = [space.squared_dist(space.exp(x, t * w), y) / 2 for t in (-1e-3, 0, 1e-3)]
    curvature = space.inner(x, w, space.hessian(x, df, d2f_w.numpy(), w))
    assert_allclose(curvature, np.diff(values, 2)[0] / 1e-6, rtol=1e-5)


@closed_form
def test_torch_gradients_at_zero_length(space):
    x, v, _ = map(torch.tensor, nearby(space))
    point = x.clone().requires_grad_()
    assert not torch.autograd.grad(space.dist(point, x), point)[0].any()
    t = torch.zeros((), dtype=torch.float64, requires_grad=True)
    round_trip = space.inner(x, space.log(x, space.exp(x, t * v)), v)
    assert_allclose(torch.autograd.grad(round_trip, t)[0].item(), 0.16)


@every
def test_bad_input_is_named(space):
    x, v, _ = nearby(space)
    with pytest.raises(ValueError, match=r"y must be finite, but y\[0"):
        space.dist(x, np.full_like(x, np.nan))
    with pytest.raises(ValueError, match="v must be finite"):
        space.exp(x, np.full_like(x, np.inf))
    with pytest.raises(ValueError, match="x must have shape"):
        space.exp(x[..., 1:], v)
    with pytest.raises(ValueError, match="must broadcast"):
        space.dist(np.stack([x] * 2), np.stack([x] * 3))
