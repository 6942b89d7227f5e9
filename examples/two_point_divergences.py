"""The Renyi and Tsallis divergences of (p, 1 - p) from (1/4, 3/4).

python examples/two_point_divergences.py out/two_point_divergences.png
"""

import numpy as np
from common import output_path

from divergia import KL, Renyi, Tsallis
from divergia.plot.style import INK, MUTED, SERIES, new_figure, styled_axes

REFERENCE = np.array([0.25, 0.75])
ORDERS = (0.1, 0.3, 0.5, 0.8, 2.0)


def main():
    output, figure = output_path(__doc__), new_figure(9, 3.6, shown=False)
    p = np.linspace(0, 1, 801)
    points = np.stack([p, 1 - p], axis=1)
    families = {"Rényi": Renyi, "Tsallis": Tsallis}
    for ax, (name, family) in zip(
        figure.subplots(1, 2, sharey=True), families.items(), strict=True
    ):
        styled_axes(ax, f"{name} divergence of (p, 1 - p) from (1/4, 3/4)")
        for order, colour in zip(ORDERS, SERIES, strict=False):
            ax.plot(p, family(order)(points, REFERENCE), color=colour, label=f"{order:g}")
        ax.plot(p, KL()(points, REFERENCE), "--", color=INK, label="1 (KL)")
        ax.set(xlim=(0, 1), ylim=(0, 1.5))
        ax.set_xlabel("p", color=MUTED)
        ax.legend(title="order", frameon=False, ncols=2, loc="upper left", fontsize=9)
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
