"""`DistanceEmbedding` finds the space that distances came from."""

import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path
from sklearn.exceptions import ConvergenceWarning

from divergia.embedding import DistanceEmbedding
from divergia.embedding.stress import stress
from divergia.manifolds import Euclidean, Sphere, Stereographic


def sample(space, n=30):
    x = space.random_point(n, random_state=0)
    return space.dist(x[:, None], x)


def tree(n=31):
    links = np.zeros((n, n))
    links[np.arange(1, n), np.arange(n - 1) // 2] = 1
    return shortest_path(links, directed=False)


def fit(distances, dims=2, **options):
    model = DistanceEmbedding(dims, random_state=0, **options).fit(distances)
    x = model.embedding_
    error = np.linalg.norm(model.manifold_.dist(x[:, None], x) - distances)
    assert error / np.linalg.norm(distances) == pytest.approx(model.stress_, abs=1e-9)
    return model


@pytest.mark.parametrize("kappas", [(-2.0, 1.5), (0.0, 1e-7), (-1e-4, 0.01)])
def test_gradient_matches_differences(kappas):
    tangents, kappas = np.random.default_rng(0).normal(0, 0.4, (7, 5)), np.array(kappas)
    fixed = np.array([0, 2, 5]), tree(7)
    _, by_tangent, by_kappa = stress(tangents, kappas, *fixed)

    def slope(dt, dk):
        ends = [stress(tangents + h * dt, kappas + h * dk, *fixed)[0] for h in (1e-6, -1e-6)]
        return (ends[0] - ends[1]) / 2e-6

    expected = [slope(unit.reshape(7, 5), 0) for unit in np.eye(35)]
    np.testing.assert_allclose(by_tangent.ravel(), expected, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(by_kappa, [slope(0, unit) for unit in np.eye(2)], rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-30, 1, 6371])
@pytest.mark.parametrize(
    ("space", "kappa"), [(Stereographic(2, -3.0), -3), (Euclidean(2), 0), (Sphere(3), 1)]
)
def test_recovers_the_curvature_in_any_unit(space, kappa, scale):
    model = fit(scale * sample(space))
    assert model.kappa_ * scale**2 == pytest.approx(kappa, abs=1e-4)
    assert model.stress_ < 1e-5


def test_a_tree_is_hyperbolic():
    learned, flat = fit(tree()), fit(tree(), kappa=0)
    assert learned.kappa_ < -1
    assert flat.kappa_ == 0
    assert learned.stress_ < flat.stress_ / 3
    assert fit(tree(), kappa=-25).kappa_ == -25


def test_a_product_learns_a_curvature_each():
    model = fit(sample(Sphere(3) * Stereographic(2, -1.0), 50), (2, 2))
    assert sorted(model.kappa_) == pytest.approx([-1, 1], abs=1e-3)


def test_two_points_twins_and_integers():
    assert fit(np.array([[0, 3], [3, 0]]), 5).stress_ < 1e-9
    twins = np.r_[0, np.arange(30)]
    assert fit(sample(Sphere(3))[np.ix_(twins, twins)]).kappa_ == pytest.approx(1, abs=1e-3)


def test_warns_if_cut_short():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit(tree(), max_iter=3)


@pytest.mark.parametrize(
    ("distances", "message"),
    [
        ([], "square"),
        ([[0]], "two or more"),
        (np.ones((2, 3)), "square"),
        ([[0, np.inf], [np.inf, 0]], r"finite.*\[0, 1\]"),
        ([[0, -1], [-1, 0]], "non-negative"),
        ([[0, 1], [2, 0]], "symmetric"),
        ([[1, 0.5], [0.5, 1]], "zero diagonal"),
        (np.zeros((3, 3)), "greatest distance"),
    ],
)
def test_bad_distances(distances, message):
    with pytest.raises(ValueError, match=message):
        DistanceEmbedding().fit(distances)
