"""Optimiser steps on each kind of manifold, and the layers, beside geoopt."""

import geoopt
import numpy as np
import torch

from benchmarks.survey import Case
from divergia import manifolds as m
from divergia.torch import (
    HyperbolicClassifier,
    ManifoldParameter,
    MobiusLinear,
    RiemannianAdam,
    RiemannianSGD,
)

ONE, RATE = torch.tensor(1.0).double(), 1e-5
BALL, PEER_BALL = m.Stereographic(12), geoopt.Stereographic(-ONE)


def near(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def same_move(ours, theirs):
    # Retractions differ at second order.
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


def steps(kind, space, peer_space, large, **options):
    """Each side steps a table of its own, on one gradient. Their first steps are compared."""
    peer_kind = getattr(geoopt.optim, kind.__name__)

    def stepper(parameter, optimizer, grad):
        def step():
            # geoopt overwrites the gradient.
            parameter.grad = grad.clone()
            optimizer.step()
            return first

        first, start = None, parameter.detach().clone()
        step()
        # The points themselves move by less than the tolerance.
        first = (parameter.detach() - start) / RATE
        return step

    def make(n, rng):
        x = torch.tensor(space.random_point(n, random_state=rng))
        grad = torch.tensor(rng.standard_normal(x.shape))
        ours, theirs = ManifoldParameter(x, space), geoopt.ManifoldParameter(x, manifold=peer_space)
        return [
            stepper(one, maker([one], lr=RATE, **options), grad)
            for one, maker in ((ours, kind), (theirs, peer_kind))
        ]

    name = f"{kind.__name__} on {space!r}"
    return Case(name, make, lambda a, _: a(), "geoopt", lambda _, b: b(), 3, large, same_move)


def layer(kind, peer, formula, large):
    """A forward and a backward pass."""
    module = kind(12, 20).double()
    torch.nn.init.normal_(module.bias, std=0.1)

    def passes(forward):
        def run(x):
            output = forward(torch.from_numpy(x))
            torch.autograd.grad(output.sum(), list(module.parameters()))
            return output.detach()

        return run

    def make(n, rng):
        return (BALL.random_point(n, random_state=rng),)

    theirs = passes(lambda x: formula(x, module.weight, module.bias))
    return Case(kind.__name__, make, passes(module), peer, theirs, 3, large, near)


def mobius_linear(x, weight, bias):
    return PEER_BALL.mobius_add(PEER_BALL.mobius_matvec(weight, x), PEER_BALL.expmap0(bias))


def plane_logits(x, weight, bias):
    length, stretch = weight.norm(dim=1), PEER_BALL.lambda_x(x, keepdim=True)
    sine = stretch * (x @ weight.T) / length * bias.cosh() + (stretch - 1) * bias.sinh()
    return length * sine.asinh()


CASES = [
    steps(RiemannianAdam, BALL, PEER_BALL, 100_000),
    steps(RiemannianSGD, BALL, PEER_BALL, 100_000),
    steps(RiemannianAdam, m.Sphere(12), geoopt.Sphere(), 40_000),
    steps(RiemannianAdam, m.Lorentz(11), geoopt.Lorentz(ONE), 30_000),
    steps(RiemannianSGD, m.Stiefel(20, 4), geoopt.EuclideanStiefel(), 2000),
    steps(RiemannianSGD, m.SPD(5), geoopt.SymmetricPositiveDefinite(), 2000),
    Case(
        "ManifoldParameter",
        lambda n, rng: (torch.tensor(BALL.random_point(n, random_state=rng)),),
        lambda x: ManifoldParameter(x, BALL).detach(),
        "geoopt, checked and copied",
        lambda x: (
            PEER_BALL.assert_check_point_on_manifold(x)
            or geoopt.ManifoldParameter(x.clone(), manifold=PEER_BALL).detach()
        ),
        3,
        100_000,
    ),
    layer(MobiusLinear, "geoopt", mobius_linear, 10_000),
    layer(HyperbolicClassifier, "torch, at one curvature", plane_logits, 10_000),
]
