"""The dual's Newton matrix, factorised one histogram at a time."""

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.validation import check_memory
from divergia.transport.barycenters.dual import Dual, Point

# A plan that falls into parts has a singular Laplacian; this share outweighs rounding.
_RIDGE = 1e-11


class Curvature:
    """The linearised row sums: A_k dphi_k + T_k eta = a_k - rows_k.

    T_k is plan k over sqrt(b), A_k = diag(rows_k) - T_k T_k', and eta = sqrt(b) dlog b ties the
    histograms together. Eliminating each dphi_k leaves I + sum_k w_k T_k' A_k^-1 T_k on eta.
    Adding `damping` times a row's own error to its diagonal keeps moves below about 1/damping.
    """

    def __init__(self, dual: Dual, point: Point, damping: float) -> None:
        from scipy.linalg import cho_factor, cholesky, solve_triangular

        self.dual, self.point, self.root = dual, point, np.sqrt(point.b)
        m, sizes = len(point.b), np.count_nonzero(dual.a, axis=1)
        check_memory(
            8.0 * (float(sizes @ (sizes + m)) + 5 * m * m),
            f"Newton's method for a barycentre of {len(sizes)} histograms on {m} bins",
            "raise reg or tol, or use fewer bins",
        )
        coupling, self.blocks = np.eye(m), []
        for k, (a, rows) in enumerate(zip(dual.a, point.rows, strict=True)):
            live = np.flatnonzero(a)
            scale = (rows * (1 + _RIDGE) + damping * np.abs(a - rows))[live] ** -0.5
            links = point.kernels[k % len(point.kernels)][live] * point.u[k, live, None]
            links /= point.sums[k]
            links *= np.outer(scale, self.root)
            # Products of such entries would be subnormal, which is slow.
            links[links < 1e-40] = 0.0
            # A constant added to phi_k changes nothing, and this term pins it.
            pin = rows[live] * scale
            block = np.eye(len(live)) - links @ links.T + np.outer(pin, pin)
            lower = cholesky(block, lower=True, check_finite=False)
            links = solve_triangular(lower, links, lower=True, check_finite=False)
            side = solve_triangular(lower, (a - rows)[live] * scale, lower=True, check_finite=False)
            coupling += dual.w[k] * (links.T @ links)
            self.blocks.append((live, scale, lower, links, side))
        self.coupling = cho_factor(coupling, overwrite_a=True, check_finite=False)

    def step(self, prior_change: Floats | float = 0.0) -> Floats:
        """Return the move in phi that mends the rows while the log prior changes as given."""
        from scipy.linalg import cho_solve, solve_triangular

        pull = self.root * (prior_change - np.sum(self.point.b * prior_change))
        for weight, (*_, links, side) in zip(self.dual.w, self.blocks, strict=True):
            pull += weight * (side @ links)
        eta, move = cho_solve(self.coupling, pull, check_finite=False), np.zeros(self.dual.a.shape)
        for k, (live, scale, lower, links, side) in enumerate(self.blocks):
            move[k, live] = scale * solve_triangular(
                lower, side - links @ eta, trans="T", lower=True, check_finite=False
            )
        return move

    def response(self) -> Floats:
        """Return the derivative of the optimal b in the log prior."""
        from scipy.linalg import cho_solve

        pulls = np.diag(self.root) - np.outer(self.root, self.point.b)
        response: Floats = cho_solve(self.coupling, pulls, check_finite=False)
        return self.root[:, None] * response
