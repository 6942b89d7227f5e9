"""A learned curvature finds its sign and keeps its points."""

import pytest
import torch

from divergia.manifolds import Euclidean, Sphere, Stereographic
from divergia.torch import ManifoldParameter, RiemannianAdam


def curvature(value=0.0, dtype=torch.float64):
    return torch.nn.Parameter(torch.tensor(value, dtype=dtype))


def fit(space, kappas, start, distances, steps=300):
    rows, columns = torch.triu_indices(len(start), len(start), 1)
    points, target = ManifoldParameter(start, space), torch.as_tensor(distances)[rows, columns]
    groups = [{"params": kappas, "lr": 0.05}, {"params": [points], "lr": 0.2}]
    optimizer = RiemannianAdam(groups, betas=(0.9, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        (space.dist(points[rows], points[columns]) - target).square().sum().backward()
        optimizer.step()
        schedule.step()
    return [kappa.item() for kappa in kappas]


@pytest.mark.parametrize(
    ("source", "first", "last"),
    [
        (Sphere(3), 0.0, 1),
        (Euclidean(2), 0.0, 0),
        (Stereographic(2, -1.0), 0.5, -1),
        (Stereographic(2, 1.0), -0.5, 1),
    ],
)
def test_finds_the_curvature_from_either_side(source, first, last):
    kappa, x = curvature(first), source.random_point(12, random_state=0)
    found = fit(Stereographic(2, kappa), [kappa], x[:, :2] / 10, source.dist(x[:, None], x))
    assert found == pytest.approx([last], abs=0.03)


def test_a_tree_is_negative():
    kappa, star = curvature(), 2 - 2 * torch.eye(8, dtype=torch.float64)
    star[0, 1:] = 1
    space = Stereographic(2, kappa)
    assert fit(space, [kappa], space.random_point(8, random_state=0) / 10, star)[0] < -1


def test_a_product_learns_a_curvature_each():
    source = Stereographic(2, -1.0) * Stereographic(2, 1.0)
    kappas, x = [curvature(), curvature()], source.random_point(20, random_state=0)
    space = Stereographic(2, kappas[0]) * Stereographic(2, kappas[1])
    found = fit(space, kappas, x, source.dist(x[:, None], x), steps=600)
    assert found == pytest.approx([-1, 1], abs=0.1)


@pytest.mark.parametrize("kind", [RiemannianAdam, torch.optim.SGD])
@pytest.mark.parametrize("kappa_dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_no_optimiser_strands_a_point(kind, kappa_dtype, dtype):
    kappa = curvature(1.0, kappa_dtype)
    space = Sphere(2) * Stereographic(2, kappa) ** 2
    start = torch.tensor([1, 0, 0, 0, 0.3, 0.7], dtype=dtype)
    frozen = ManifoldParameter(start, space, requires_grad=False)
    optimizer = kind([kappa], lr=100.0)
    for _ in range(70):
        kappa.grad = torch.ones_like(kappa)
        optimizer.step()
        assert space.contains(frozen)
    assert kappa.item() == pytest.approx(-1 / 0.58, rel=1e-4)
    assert torch.equal(frozen, start)
