"""From one histogram to another: bin by bin, by transport, and by transport without its blur.

python examples/barycenters.py out/barycenters.png
"""

import numpy as np
from common import output_path

from divergia import transport
from divergia.plot.style import MUTED, SERIES, new_figure, styled_axes

X = np.linspace(0, 1, 150)
REG = 1e-3


def main():
    output, cost = output_path(__doc__), transport.cost_matrix(X, X)
    ends = np.exp(-0.5 * ((X - [[0.2], [0.75]]) / [[0.025], [0.04]]) ** 2)
    ends /= ends.sum(axis=1, keepdims=True)

    def moved(weights, debias):
        return transport.barycenter(ends, cost, weights, reg=REG, debias=debias).histogram

    means = {
        "Bin by bin": lambda weights: weights @ ends,
        f"Barycentre, reg = {REG}": lambda weights: moved(weights, debias=False),
        "Debiased": lambda weights: moved(weights, debias=True),
    }
    figure = new_figure(11, 3, shown=False)
    for ax, (title, mean) in zip(figure.subplots(1, 3, sharey=True), means.items(), strict=True):
        styled_axes(ax, title)
        for end in ends:
            ax.fill_between(X, end, color=MUTED, alpha=0.2, linewidth=0)
        for share, colour in zip((0.25, 0.5, 0.75), SERIES, strict=False):
            weights = np.array([1 - share, share])
            ax.plot(X, mean(weights), color=colour, label=f"weights {weights[0]}, {weights[1]}")
    figure.axes[0].legend(frameon=False, loc="upper right")
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
