"""Renyi plans pass from exact transport to KL as alpha goes from 0 to 1.

python examples/alpha_interpolation.py out/alpha_interpolation.png
"""

import numpy as np
from common import output_path
from gaussian_poisson_plans import COST, REG, draw_plan, gaussians

from divergia import Renyi, transport
from divergia.plot.style import MUTED, SERIES, new_figure, styled_axes

SHOWN = (1e-4, 1e-3, 1e-2, 0.1, 0.5)
ALPHA = "\N{GREEK SMALL LETTER ALPHA}"


def main():
    output, (a, b) = output_path(__doc__), gaussians()

    def renyi(alpha):
        return transport.solve(COST, a, b, reg=REG, divergence=Renyi(alpha))

    exact, kl = transport.solve(COST, a, b), transport.solve(COST, a, b, reg=REG)
    top, bottom = new_figure(11, 5, shown=False).subfigures(2, height_ratios=(2, 3))
    shown = {"Exact": exact, **{f"{ALPHA} = {alpha:g}": renyi(alpha) for alpha in SHOWN}, "KL": kl}
    for ax, (title, result) in zip(top.subplots(1, len(shown)), shown.items(), strict=True):
        draw_plan(ax, result.plan, title)
        print(f"{title:<11} value {result.value:.8f}, gap {result.gap:.0e}")

    alphas = np.geomspace(1e-6, 1, 37)
    results = [renyi(alpha) for alpha in alphas]
    values, distances = bottom.subplots(1, 2)
    styled_axes(values, f"Value at reg = {REG}")
    values.plot(alphas, [result.value for result in results], color=SERIES[2], label="Rényi")
    styled_axes(distances, "L1 distance of the Rényi plan")
    for name, end, colour in (("exact", exact, SERIES[0]), ("KL", kl, SERIES[1])):
        values.axhline(end.value, color=colour, linestyle="--", linewidth=1, label=name)
        apart = [np.abs(result.plan - end.plan).sum() for result in results]
        distances.plot(alphas, apart, color=colour, label=f"from {name}")
    for ax in (values, distances):
        ax.set_xscale("log")
        ax.set_xlabel(ALPHA, color=MUTED)
        ax.legend(frameon=False, loc="center left")
    top.figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
