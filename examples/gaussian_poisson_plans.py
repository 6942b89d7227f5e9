"""Exact, KL, Tsallis and Renyi plans at one strength, for Gaussians and for Poisson mixtures.

python examples/gaussian_poisson_plans.py out/gaussian_poisson_plans.png
"""

import numpy as np
from common import output_path
from matplotlib.colors import PowerNorm
from scipy.stats import norm, poisson

from divergia import transport
from divergia.plot.style import MASS, MUTED, SERIES, new_figure, styled_axes

REG = 0.1
BINS = np.arange(50)
POINTS = np.linspace(0, 1, len(BINS))
COST = transport.cost_matrix(POINTS, POINTS)
REGULARISERS = {"kl": "KL", "tsallis:2": "Tsallis 2", "renyi:0.01": "Rényi 0.01"}


def gaussians():
    a, b = norm.pdf(POINTS, 0.5, 0.1), norm.pdf(POINTS, 0.75, 0.075)
    return a / a.sum(), b / b.sum()


def poisson_mixtures():
    a = poisson.pmf(BINS[:, None], [10, 30]) @ [0.5, 0.5]
    b = poisson.pmf(BINS[:, None], [5, 20, 35]) @ [0.2, 0.8, 0.2]
    return a / a.sum(), b / b.sum()


def draw_plan(ax, plan, title):
    """Draw a plan on the unit square, with the square root of its mass as the shade."""
    styled_axes(ax, title).imshow(plan, MASS, PowerNorm(0.5, 0), extent=(0, 1, 1, 0))
    ax.set(xticks=[], yticks=[])


def main():
    output, figure = output_path(__doc__), new_figure(11, 5.4, shown=False)
    problems = {"Gaussians": gaussians(), "Poisson mixtures": poisson_mixtures()}
    for row, (name, (a, b)) in zip(figure.subplots(2, 5), problems.items(), strict=True):
        styled_axes(row[0], name).set(yticks=[], box_aspect=1)
        row[0].plot(POINTS, a, color=SERIES[0], label="rows")
        row[0].plot(POINTS, b, color=SERIES[1], label="columns")
        row[0].legend(frameon=False, fontsize=8, handlelength=1)
        exact = transport.solve(COST, a, b)
        draw_plan(row[1], exact.plan, "Exact")
        for ax, (divergence, title) in zip(row[2:], REGULARISERS.items(), strict=True):
            result = transport.solve(COST, a, b, reg=REG, divergence=divergence)
            apart = np.abs(result.plan - exact.plan).sum()
            draw_plan(ax, result.plan, title)
            ax.set_xlabel(f"L1 from exact: {apart:.3f}", color=MUTED)
            print(f"{name:<17}{divergence:<11} value {result.value:.10f}, L1 {apart:.3f}")
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
