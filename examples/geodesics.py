"""Draw the geodesics between the same six points at three curvatures.

python examples/geodesics.py out/geodesics.png
"""

import numpy as np
from common import output_path
from matplotlib.patches import Circle

from divergia.manifolds import Stereographic
from divergia.plot.style import FAINT, INK, SERIES, new_figure, styled_axes


def main():
    output = output_path(__doc__)
    angles = np.linspace(0, 2 * np.pi, 6, endpoint=False)
    points = 0.85 * np.column_stack([np.cos(angles), np.sin(angles)])
    first, second = np.triu_indices(len(points), 1)
    figure = new_figure(9, 3.3, shown=False)
    for ax, kappa in zip(figure.subplots(1, 3), (-1.0, 0.0, 1.0), strict=True):
        space = Stereographic(2, kappa)
        arcs = space.geodesic(points[first], points[second], np.linspace(0, 1, 60)[:, None])
        styled_axes(ax, f"kappa = {kappa:g}: a side is {space.dist(*points[:2]):.2f} long")
        if kappa < 0:
            ax.add_patch(Circle((0, 0), 1, fill=False, color=FAINT))
        ax.plot(arcs[..., 0], arcs[..., 1], color=SERIES[0], linewidth=1)
        ax.plot(*points.T, "o", color=INK, markersize=4)
        ax.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), aspect="equal", xticks=[], yticks=[])
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
