"""Learn the curvature, from 0, of distances on a tree, in a plane and on a sphere.

python examples/learn_curvature.py out/learn_curvature.png
"""

import numpy as np
import torch
from common import output_path
from scipy.sparse.csgraph import shortest_path

from divergia.manifolds import Euclidean, Sphere, Stereographic
from divergia.plot.style import FAINT, INK, MUTED, SERIES, new_figure, styled_axes
from divergia.torch import ManifoldParameter, RiemannianAdam

N_POINTS, N_STEPS, N_STARTS = 31, 500, 3


def problems():
    links = np.zeros((N_POINTS, N_POINTS))
    children = np.arange(1, N_POINTS)
    links[children, (children - 1) // 2] = 0.5
    yield "tree", shortest_path(links, directed=False)
    for name, space in (("plane", Euclidean(2)), ("unit sphere", Sphere(3))):
        x = space.random_point(N_POINTS, random_state=0)
        yield name, space.dist(x[:, None], x)


def fit(distances, seed):
    """Return the curvature and the relative error at every step."""
    rows, columns = np.triu_indices(len(distances), 1)
    target = torch.tensor(distances[rows, columns])
    kappa = torch.nn.Parameter(torch.tensor(0.0, dtype=torch.float64))
    space = Stereographic(2, kappa)
    points = ManifoldParameter(0.1 * space.random_point(len(distances), random_state=seed), space)
    groups = [{"params": [points], "lr": 0.2}, {"params": [kappa], "lr": 0.02}]
    optimizer = RiemannianAdam(groups, betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, N_STEPS)
    history = []
    for _ in range(N_STEPS):
        optimizer.zero_grad()
        loss = (space.dist(points[rows], points[columns]) - target).square().sum()
        history.append((kappa.item(), loss.item() ** 0.5 / target.norm().item()))
        loss.backward()
        optimizer.step()
        schedule.step()
    return np.array(history).T


def main():
    output = output_path(__doc__)
    figure = new_figure(9, 3.4, shown=False)
    left, right = figure.subplots(1, 2)
    styled_axes(left, "Curvature").axhline(0, color=FAINT)
    styled_axes(right, "Relative error of the distances").set_yscale("log")
    for (name, distances), colour in zip(problems(), SERIES, strict=False):
        runs = (fit(distances, seed) for seed in range(N_STARTS))
        kappas, errors = min(runs, key=lambda run: run[1, -1])
        print(f"{name}: curvature {kappas[-1]:.4f}, relative error {errors[-1]:.2g}")
        left.plot(kappas, color=colour)
        right.plot(errors, color=colour, label=name)
    for ax in (left, right):
        ax.set_xlabel("step", color=MUTED)
    right.legend(frameon=False, labelcolor=INK)
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
