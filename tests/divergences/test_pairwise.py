"""The screen on data that make a matrix product cancel, and the interface around it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from scipy.special import kl_div

import divergia.divergences as dv

NAMES = ["kl", "itakura-saito", "alpha:0.3", "beta:1.5", "jeffreys", "js", "sqeuclidean"]


def hard_points(kind, n=240, bins=70):
    rng = np.random.default_rng(0)
    points = rng.exponential(size=(n, bins))
    match kind:
        case "clusters":
            return points[np.arange(n) % 3] * (1 + 1e-5 * points)
        case "scales":
            return points * 10 ** rng.uniform(-9, 9, (n, 1))
        case "sparse":
            return points * (rng.random((6, bins)) < 0.2)[np.arange(n) % 6]
        case "duplicates":
            return points[np.arange(n) % 2]
        case "peaked":
            return np.exp(-40 * points)
        case "flat":
            return 4 + points
        case "tiny":
            return (3 + points) * 1e-120


@pytest.mark.parametrize(
    "kind", ["clusters", "scales", "sparse", "duplicates", "peaked", "flat", "tiny"]
)
@pytest.mark.parametrize("name", NAMES)
def test_exact_where_a_product_cancels(name, kind):
    d, X = dv.as_divergence(name), hard_points(kind)
    np.testing.assert_allclose(d.pairwise(X)[::7], d(X[::7, None], X), rtol=1e-12)


@given(
    arrays(float, (5, 7), elements=st.just(0.0) | st.floats(0, 1e300) | st.floats(0.5, 2)),
    st.sampled_from(NAMES),
)
def test_exact_on_any_finite_input(X, name):
    d = dv.as_divergence(name)
    np.testing.assert_allclose(d.pairwise(X), d(X[:, None], X), 1e-12, 1e-305, equal_nan=False)


@pytest.mark.parametrize("size", [2, 40])
def test_squared_distances_far_from_the_origin(size):
    X, Y = 1e9 + np.random.default_rng(0).normal(size=(2, 600, size))
    expected = cdist(X, Y, "sqeuclidean")
    np.testing.assert_allclose(dv.pairwise(X, Y, divergence="sqeuclidean"), expected, rtol=1e-12)


def test_agrees_with_scipy():
    X = np.random.default_rng(0).dirichlet(np.ones(9), 600)
    Y = X[:50] ** 2 / (X[:50] ** 2).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(dv.KL().pairwise(Y, X), kl_div(Y[:, None], X).sum(-1), rtol=1e-12)
    expected = cdist(Y, X, "jensenshannon") ** 2
    np.testing.assert_allclose(dv.JensenShannon().pairwise(Y, X), expected, rtol=1e-12)


def test_threads_share_one_prepared_matrix():
    X = hard_points("sparse")
    pairs = dv.KL().prepare(X, X[:100])
    with ThreadPoolExecutor(4) as pool:
        blocks = list(pool.map(lambda start: pairs.rows(start, start + 50), range(0, 240, 50)))
    np.testing.assert_allclose(np.concatenate(blocks), dv.KL()(X[:, None], X[:100]), rtol=1e-12)


def test_slopes_at_zeros_and_tiny_entries():
    p = torch.tensor([[0, 0.5, 1e-200, 0]], dtype=torch.float64, requires_grad=True)
    q = torch.tensor([[0.5, 0.25, 4e-200, 0]], dtype=torch.float64, requires_grad=True)
    for bins in (slice(None), slice(1, 3)):
        for function in (dv.KL(), dv.KL().pairwise):
            found = torch.cat(torch.autograd.grad(function(p[:, bins], q[:, bins]).sum(), [p, q]))
            expected = np.array([[-np.inf, np.log(2), -np.log(4), 0], [1, -1, 0.75, 0]])
            np.testing.assert_allclose(found[:, bins], expected[:, bins], rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("KL", dv.KL()),
        ("renyi: 0.3", dv.Renyi(0.3)),
        ("tsallis:2", dv.Tsallis(2)),
        ("Itakura_Saito", dv.ItakuraSaito()),
        ("symmetrised:logdet", dv.Symmetrized(dv.LogDet())),
    ],
)
def test_names(name, expected):
    assert dv.as_divergence(name) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dv.as_divergence("cosine"), "one of kl, alpha:ALPHA"),
        (lambda: dv.as_divergence("renyi"), "must be written renyi:ALPHA"),
        (lambda: dv.as_divergence("kl:2"), "must be written kl"),
        (lambda: dv.as_divergence("renyi:x"), "alpha must be a number"),
        (lambda: dv.as_divergence(dv.KL), "pass an instance"),
        (lambda: dv.Tsallis(0), "q must be greater than 0"),
        (lambda: dv.KL()([1, -2], [1, 1]), r"p\[1\] is -2"),
        (lambda: dv.KL()([1, 2], [1]), r"shape \(2,\), but those of q have \(1,\)"),
        (lambda: dv.KL()(np.ones((2, 3)), np.ones((4, 3))), "use pairwise"),
        (lambda: dv.KL()([], []), "at least one entry"),
        (lambda: dv.KL().pairwise([1, 2]), r"X\[None\]"),
        (lambda: dv.KL().pairwise(np.ones((10**6, 1))), "a block at a time"),
        (lambda: dv.Renyi(2).pairwise([[1, 0], [1, 1]]), r"X\[1\] sums to 2"),
        (lambda: dv.Mahalanobis(np.eye(2))([1], [2]), "precision is 2 x 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_importing_loads_no_heavy_library():
    heavy = "{'torch', 'pandas', 'sklearn', 'scipy.linalg', 'scipy.special'}"
    script = f"import sys, divergia.divergences; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_large_stacks_broadcast_as_small_ones_do(divergence, draw):
    X, Y = draw(divergence, 200), draw(divergence, 180)
    table = divergence(X[:, None], Y)
    np.testing.assert_allclose(table, [divergence(x, Y) for x in X], rtol=1e-13)
    many = np.concatenate([X] * 180)
    np.testing.assert_allclose(divergence(many, Y[0]), np.tile(table[:, 0], 180), rtol=1e-13)
    paired = divergence(many, Y.repeat(200, axis=0))
    np.testing.assert_allclose(paired, table.T.ravel(), rtol=1e-13)
