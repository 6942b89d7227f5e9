"""Awkward data for parameters and layers, and awkward gradients for the optimisers."""

import numpy as np
import pytest
import torch
from awkward import stress
from numpy.testing import assert_allclose

from divergia.manifolds import SPD, Lorentz, Simplex, Sphere, Stereographic, Stiefel
from divergia.torch import (
    HyperbolicClassifier,
    ManifoldParameter,
    MobiusLinear,
    RiemannianAdam,
    RiemannianSGD,
)

POINTS = np.array([[0.1, 0.2, -0.3], [0.5, 0.0, 0.4]])


def test_the_data_of_a_parameter():
    def check(data, held):
        assert (np.vecdot(data, data) < 1).all()
        assert np.array_equal(held, data)

    stress(lambda data: ManifoldParameter(data, Stereographic(3)).detach(), POINTS, check)


@pytest.mark.parametrize("kind", [MobiusLinear, HyperbolicClassifier])
def test_the_input_of_a_flat_layer(kind):
    layer = kind(3, 2, kappa=0.0).double()
    weight = layer.weight.detach().numpy() * (1 if kind is MobiusLinear else 2)
    stress(
        lambda x: layer(x).detach(),
        POINTS,
        lambda x, found: assert_allclose(found, x @ weight.T, rtol=1e-9, atol=1e-300),
    )


@pytest.mark.parametrize("kind", [RiemannianSGD, RiemannianAdam])
@pytest.mark.parametrize(
    "space", [Stereographic(3), Sphere(3), Lorentz(2), Simplex(3), SPD(2), Stiefel(3, 2)], ids=repr
)
@pytest.mark.parametrize("size", [0.0, 1e-310, 1e5, 1e150, 1e300, np.inf, np.nan])
def test_a_step_lands_on_the_manifold_or_changes_nothing(kind, space, size):
    start = torch.tensor(space.random_point(2, random_state=0))
    x = ManifoldParameter(start, space)
    x.grad = size * torch.tensor(np.random.default_rng(1).standard_normal(x.shape))
    optimizer, refusal = kind([x], lr=0.1), None
    try:
        optimizer.step()
    except ValueError as error:
        refusal = str(error)
    assert space.contains(x).all()
    if refusal is None:
        assert np.isfinite(size)
    else:
        assert not size < 1
        assert "gradient" in refusal
        assert torch.equal(x, start)
