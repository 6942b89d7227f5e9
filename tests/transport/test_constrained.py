import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import divergia as dv
from divergia.transport import cost_matrix, distance, solve

KINDS = ["kl", "renyi:0.05", "renyi:0.6", "tsallis:0.5", "tsallis:2"]


def random_problem(seed):
    rng = np.random.default_rng(seed)
    return rng.random((8, 6)), rng.dirichlet(np.ones(8)), rng.dirichlet(np.ones(6))


@pytest.mark.parametrize("divergence", KINDS)
@pytest.mark.parametrize("reg", [0.02, 0.5, 50])
@pytest.mark.parametrize("reference", [None, np.ones((8, 6))])
def test_recovers_the_regularised_plan_and_its_reg(divergence, reg, reference):
    cost, a, b = random_problem(0)
    options = {"divergence": divergence, "reference": reference}
    regularised = solve(cost, a, b, reg=reg, tol=1e-13, **options)
    bounded = solve(cost, a, b, max_divergence=regularised.divergence, **options)
    assert bounded.value == pytest.approx(regularised.value_linear, abs=1e-8)
    assert_allclose(bounded.plan, regularised.plan, atol=1e-6)
    if bounded.reg:
        again = solve(cost, a, b, reg=bounded.reg, **options)
        assert_allclose(again.plan, bounded.plan, atol=1e-8)
    else:
        assert regularised.value_linear == pytest.approx(solve(cost, a, b).value, abs=1e-8)


@pytest.mark.parametrize("divergence", KINDS)
def test_the_bound_is_met_and_its_ends_are_right(divergence):
    cost, a, b = random_problem(1)
    product = np.outer(a, b)
    plan = solve(cost, a, b, max_divergence=0.02, divergence=divergence).plan
    found = dv.divergences.as_divergence(divergence)(plan.ravel(), product.ravel())
    assert found == pytest.approx(0.02, rel=1e-7)
    tight, loose = (solve(cost, a, b, max_divergence=x, divergence=divergence) for x in (0, 1e3))
    assert_allclose(tight.plan, product)
    assert_allclose(loose.plan, solve(cost, a, b).plan)
    assert (tight.reg, loose.reg) == (np.inf, 0)


@pytest.mark.parametrize("divergence", ["kl", "renyi:0.5"])
def test_a_tied_exact_plan_meets_a_bound_that_no_vertex_does(divergence):
    cost = 1 - np.kron(np.eye(2), np.ones((2, 2)))
    result = solve(cost, max_divergence=0.8, divergence=divergence)
    assert result.reg == 0
    assert result.value == pytest.approx(0, abs=1e-9)
    assert result.divergence <= 0.8


@pytest.mark.parametrize("bound", [-1, 0, 0.01])
def test_a_bound_that_no_plan_meets(bound):
    with pytest.raises(dv.InfeasibleError, match="max_divergence"):
        solve([[1, np.inf], [2, 3]], [0.25, 0.75], [0.5, 0.5], max_divergence=bound)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("options", [{}, {"reg": 0.3}, {"max_divergence": 0.15}])
def test_distances_are_metrics(p, options):
    rng = np.random.default_rng(p)
    points = rng.random((6, 2))
    ground, h = cost_matrix(points, points, "euclidean"), rng.dirichlet(np.full(6, 0.5), 10)
    d = distance(ground, h[:, None], h[None], p=p, divergence="renyi:0.4", **options)
    assert_allclose(d, d.T, atol=1e-7)
    assert ((d == 0) == np.eye(10)).all()
    assert all(
        d[i, k] <= d[i, j] + d[j, k] + 1e-7 for i, j, k in itertools.permutations(range(10), 3)
    )
    alone = solve(ground**p, h[0], h[1], divergence="renyi:0.4", **options)
    assert d[0, 1] == pytest.approx(alone.value ** (1 / p))
