"""Generators, duality and representations, built in and defined by a user."""

import numpy as np
import pytest
import torch
from scipy.special import xlogy

import divergia.divergences as dv
from divergia._core.errors import ConvergenceError

POINTS = np.random.default_rng(0).uniform(0.2, 2, (7, 3))


def test_the_catalogue_passes_the_public_check(divergence, draw):
    dv.check_laws(divergence, draw(divergence, 5, spread=0.3), tol=1e-5)


def test_duality_reverses_the_arguments(flat, draw):
    bregman, (x, y) = flat.generator, (flat.represent(draw(flat, 4, spread=0.3)) for _ in "xy")
    dual, expected = bregman.dual(), bregman(x, y)
    np.testing.assert_allclose(dual(bregman.grad(y), bregman.grad(x)), expected, rtol=1e-9)
    np.testing.assert_allclose(bregman.fenchel_young(x, bregman.grad(y)), expected, rtol=1e-9)
    dv.check_laws(dual, bregman.grad(x), tol=1e-5)
    assert dual.dual() == bregman


def test_hessian_agrees_with_its_product_and_inverse(flat, draw):
    bregman, (x, v) = flat.generator, flat.represent(draw(flat, 2, spread=0.3))
    product = bregman.hess_product(x, v)
    np.testing.assert_allclose(np.tensordot(bregman.hess(x), v, v.ndim), product, rtol=1e-10)
    np.testing.assert_allclose(bregman.hess_solve(x, product), v, rtol=1e-10)


@pytest.mark.parametrize("scale", [1, 1e-30])
@pytest.mark.parametrize("side", ["right", "left"])
def test_the_mean_of_coordinates_is_the_centroid_at_any_scale(flat, draw, side, scale):
    X = draw(flat, 6) * scale
    center = flat.from_coordinates(flat.coordinates(X, side).mean(0), side)
    rivals = 0.999 * center + 0.001 * np.concatenate([center[None], X])
    losses = (flat.pairwise(X, rivals) if side == "right" else flat.pairwise(rivals, X).T).sum(0)
    assert losses.argmin() == 0


def test_close_pairs_keep_their_digits_in_dual_coordinates(flat, draw):
    x, v = flat.represent(draw(flat, 2, spread=0.3))
    for bregman, y in ((flat.generator, x), (flat.generator.dual(), flat.generator.grad(x))):
        step = (y + 1e-13 * v) - y
        expected = bregman.inner(step, bregman.hess_product(y, step)) / 2
        assert bregman(y + step, y) == pytest.approx(expected, rel=1e-11, abs=0)


def test_textbook_generators():
    x = np.array([0.5, 3.0])
    np.testing.assert_allclose(dv.KL().F([0, 2]), 2 * np.log(2) - 2)
    np.testing.assert_allclose(dv.KL().grad(x), np.log(x))
    np.testing.assert_allclose(dv.KL().conjugate(x), np.exp(x).sum())
    np.testing.assert_allclose(dv.ItakuraSaito().F(x), -np.log(x).sum())
    np.testing.assert_allclose(dv.ItakuraSaito().grad(x), -1 / x)


def test_past_the_range_of_the_gradient():
    assert dv.ItakuraSaito().conjugate([-1, 1]) == np.inf
    assert dv.LogDet().conjugate(np.eye(2)) == np.inf
    assert dv.LogDet().fenchel_young(np.eye(2), np.eye(2)) == np.inf
    assert dv.Beta(2).grad_inverse([-1, 3]).tolist() == [0, 3]
    assert dv.Beta(2).fenchel_young([4], [-1]) == pytest.approx(8 + 0 + 4)


@pytest.mark.parametrize(
    ("alpha", "expected"),
    [
        (0.999999999, [1.09861228896984692, 0.90138771148084692, 1.99999999935208159]),
        (-0.999999999, [1.99999999935208159, 1.29583686574703579, 1.09861228896984692]),
    ],
)
def test_alpha_generator_near_its_limits(alpha, expected):
    d = dv.Alpha(alpha)
    r = d.represent([3.0])
    np.testing.assert_allclose([*r, d.generator.F(r), *d.generator.grad(r)], expected, rtol=1e-12)


def test_alpha_generator_extends_past_the_cone():
    dv.check_laws(dv.Alpha(0.2).generator, [[-7.0, 1.0], [0.5, -4.0], [-3.0, -9.0]])


@pytest.mark.parametrize("alpha", [-3, 0.5, 2])
def test_alpha_is_representational(alpha):
    a, b = (1 - alpha) / 2, (1 + alpha) / 2
    base = dv.Bregman(
        lambda r: ((1 + a * r) ** (1 / a) - 1 - r) / b, lambda r: ((1 + a * r) ** (b / a) - 1) / b
    )
    d = dv.Representational(base, lambda p: (p**a - 1) / a, lambda r: (1 + a * r) ** (1 / a))
    np.testing.assert_allclose(d.pairwise(POINTS), dv.Alpha(alpha).pairwise(POINTS), rtol=1e-11)


def test_a_symmetrized_divergence_is_curved():
    kl = dv.KL()
    joint = dv.Bregman(
        lambda z: kl.F(z[..., :3]) + kl.conjugate(z[..., 3:]),
        lambda z: np.concat([kl.grad(z[..., :3]), kl.grad_inverse(z[..., 3:])], axis=-1),
    )
    graph = dv.Curved(joint, lambda x: np.concat([x, kl.grad(x)], axis=-1))
    np.testing.assert_allclose(graph.pairwise(POINTS), dv.Jeffreys().pairwise(POINTS), rtol=1e-12)


def test_close_pairs_of_a_users_generator_keep_their_digits():
    def softmax(x):
        return np.exp(x) / (1 + np.exp(x).sum(-1, keepdims=True))

    def hess(x):
        return softmax(x)[..., None] * (np.eye(2) - softmax(x)[..., None, :])

    for given, rtol in ((hess, 1e-12), (None, 1e-7)):
        d = dv.Bregman(lambda x: np.log1p(np.exp(x).sum(-1)), softmax, hess=given)
        found = d.pairwise([[0.30000001, -1.00000002], [5, 5]], [[0.3, -1.0]])[0]
        np.testing.assert_allclose(found, 4.93538074463716182e-17, rtol=rtol)
        dv.check_laws(d, POINTS[:, :2])


def test_a_users_kl_matches_the_built_in_one_at_zeros():
    d = dv.Bregman(lambda x: xlogy(x, x) - x, np.log, hess=np.reciprocal, domain="cone")
    X = np.concatenate([POINTS, POINTS * [0, 1, 1], POINTS * [0, 1, 1 + 1e-9]])
    np.testing.assert_allclose(d.pairwise(X), dv.KL().pairwise(X), rtol=1e-12)


def test_newton_inverts_a_gradient_or_says_why_not():
    burg = dv.Bregman(lambda x: -np.log(x), lambda x: -1 / x, domain="cone")
    x = np.array([[1e-9, 1, 1e7], [3, 2, 1]])
    np.testing.assert_allclose(burg.grad_inverse(-1 / x), x, rtol=1e-12)
    with pytest.raises(ConvergenceError, match="outside the range"):
        burg.grad_inverse([1.0])


def test_autograd_reaches_the_parameters_of_a_users_functions():
    weight = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    d = dv.Bregman(lambda x: weight * x.exp(), lambda x: weight * x.exp())
    total = dv.Curved(d, torch.sin).pairwise(torch.tensor(POINTS)).sum()
    torch.testing.assert_close(torch.autograd.grad(total, weight)[0], total / weight)


@pytest.mark.parametrize(
    ("d", "law"),
    [
        (dv.Bregman(np.exp, np.exp, hess=np.cosh), "hess is"),
        (dv.Bregman(np.exp, np.exp, grad_inverse=np.log2), "grad_inverse undoes"),
        (dv.Bregman(np.log, np.reciprocal), "strictly convex"),
        (dv.Representational("kl", np.sqrt, np.exp), "undone by its inverse"),
        (dv.Curved("kl", np.ones_like), "is positive"),
    ],
)
def test_the_public_check_names_a_broken_law(d, law):
    with pytest.raises(AssertionError, match=law):
        dv.check_laws(d, POINTS)


@pytest.mark.parametrize(
    ("d", "message"),
    [
        (dv.Bregman(lambda x: np.exp(x).sum(), np.exp), "F gives a point another answer"),
        (dv.Bregman(np.exp, lambda x: x / x.sum()), "grad gives a point another answer"),
        (dv.Bregman(lambda x: -np.log(x), lambda x: -1 / x), r"X\[1\] is outside the domain"),
        (dv.Curved("kl", np.cbrt), r"embedding\(X\)\[1, 0\] is -1"),
        (dv.Curved("kl", lambda x: x[..., 0]), "must map each point to one point"),
    ],
)
def test_a_users_mistake_is_named(d, message):
    with pytest.raises(ValueError, match=message):
        d.pairwise([[1, 2], [-1, 3]])
