"""Find a leading subspace by five methods, and draw how their gradients fall.

python examples/solver_convergence.py out/solver_convergence.png
"""

import numpy as np
from common import output_path

from divergia.manifolds import Grassmann
from divergia.optimize import minimize
from divergia.plot.style import INK, MUTED, SERIES, new_figure, styled_axes

METHODS = ("trust-region", "newton", "lbfgs", "cg", "gradient-descent")


def main():
    output = output_path(__doc__)
    data = np.random.default_rng(0).standard_normal((200, 30))
    A, planes = data.T @ data / 200, Grassmann(30, 3)
    figure = new_figure(7, 3.6, shown=False)
    ax = styled_axes(figure.add_subplot(), "Gradient norm, for the leading 3 of 30 dimensions")
    for method, colour in zip(METHODS, SERIES, strict=False):
        result = minimize(
            lambda x: -np.sum(x * (A @ x)),
            planes.random_point(random_state=1),
            manifold=planes,
            jac=lambda x: -2 * A @ x,
            hessp=lambda x, v: -2 * A @ v,
            method=method,
        )
        label = f"{method}: {result.njev + result.nhev} gradients and Hessian products"
        ax.semilogy(result.history["grad_norm"], color=colour, label=label)
    ax.set_xlabel("iteration", color=MUTED)
    ax.legend(frameon=False, labelcolor=INK, fontsize=8)
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
