"""Move a cloud of points down the gradient of its debiased loss to a target, by Renyi and by KL.

python examples/gradient_flow.py out/gradient_flow.png
"""

import numpy as np
import torch
from common import output_path
from sklearn.datasets import make_moons

from divergia import transport
from divergia.plot.style import FAINT, INK, MUTED, SERIES, new_figure, styled_axes

REG = 0.3
N_POINTS = 150
SHOWN = (0, 2, 6, 60)
REGULARISERS = {"renyi:0.1": "Rényi 0.1", "kl": "KL"}
# Under exact transport, a step of 1/2 would carry each point all the way to its partner.
STEP = 0.25


def flow(points, target, divergence):
    """Yield the cloud at the start and after each step."""
    for _ in range(SHOWN[-1]):
        yield points
        points = points.detach().requires_grad_()
        loss = transport.sinkhorn_divergence(points, target, reg=REG, divergence=divergence)
        (gradient,) = torch.autograd.grad(loss, points)
        points = points.detach() - STEP * len(points) * gradient
    yield points


def main():
    output, figure = output_path(__doc__), new_figure(12, 4.4, shown=False)
    target = torch.tensor(make_moons(N_POINTS, noise=0.04, random_state=0)[0])
    start = torch.tensor(np.random.default_rng(0).normal((-1.0, -0.9), 0.15, (N_POINTS, 2)))
    clouds, chart = figure.subfigures(1, 2, width_ratios=(3, 1))
    rows = clouds.subplots(2, len(SHOWN), sharex=True, sharey=True)
    curve = styled_axes(chart.subplots(), "Wasserstein distance left")
    for row, (divergence, name), colour in zip(rows, REGULARISERS.items(), SERIES, strict=False):
        path = list(flow(start, target, divergence))
        for ax, step in zip(row, SHOWN, strict=True):
            styled_axes(ax, f"{name}, step {step}").set(xticks=[], yticks=[])
            ax.scatter(*target.T, 22, FAINT, linewidths=0)
            ax.scatter(*path[step].T, 6, colour, linewidths=0)
        left = [float(transport.solve_sample(points, target).value) ** 0.5 for points in path]
        curve.semilogy(left, color=colour, label=name)
        print(f"{name}: Wasserstein distance {left[0]:.3f} at the start, {left[-1]:.4f} at the end")
    curve.set_xlabel("step", color=MUTED)
    curve.legend(frameon=False, labelcolor=INK)
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
