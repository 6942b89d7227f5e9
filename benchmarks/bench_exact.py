"""Exact transport beside POT's network simplex, both returning a dense plan."""

import numpy as np
import ot
from scipy.spatial.distance import cdist

import divergia as dv
from benchmarks.harness import header, measure, report


def squared_distances(x, y):
    cost = cdist(x, y, "sqeuclidean")
    return cost / cost.max()


def clouds(rng, n, m, dim):
    """Two Gaussian clouds that differ in place and in shape."""
    stretch = np.linspace(0.6, 1.5, dim)
    return squared_distances(rng.normal(size=(n, dim)), 1 + stretch * rng.normal(size=(m, dim)))


def grid(side, dim):
    points = np.indices([side] * dim).reshape(dim, -1).T
    return squared_distances(points, points)


def compare(work, cost, rng, *, uneven, target):
    a, b = (rng.uniform(0.05, 1, size) if uneven else np.ones(size) for size in cost.shape)
    a, b = a / a.sum(), b / b.sum()
    ours, plan = measure(lambda: dv.transport.solve(cost, a, b).plan, budget=0.3)
    theirs, peer_plan = measure(lambda: ot.emd(a, b, cost, numItermax=10**9), budget=0.3)
    difference = abs(np.vdot(plan, cost) - np.vdot(peer_plan, cost))
    work += ", uneven" if uneven else ", uniform"
    report(work, ours, "POT emd", theirs, target=target, accuracy=f"values {difference:.0e} apart")


def main():
    rng = np.random.default_rng(0)
    header()
    for n, target in [(200, 1), (2000, 2), (4000, 2)]:
        for dim in (2, 50):
            cost = clouds(rng, n, n, dim)
            for uneven in (False, True):
                compare(f"{dim}-D clouds, n = {n:,}", cost, rng, uneven=uneven, target=target)
    others = {
        "1-D grid, n = 2,000": grid(2000, 1),
        "45 x 45 image grid": grid(45, 2),
        "2-D clouds, 50 x 20,000": clouds(rng, 50, 20_000, 2),
        "random costs, n = 2,000": rng.random((2000, 2000)),
        "integer costs 0 to 9, n = 2,000": rng.integers(0, 10, (2000, 2000)).astype(float),
    }
    for work, cost in others.items():
        compare(work, cost, rng, uneven=True, target=1)


if __name__ == "__main__":
    main()
