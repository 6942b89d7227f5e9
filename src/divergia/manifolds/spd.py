"""Symmetric positive definite matrices under the affine-invariant metric."""

import math

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace
from divergia._core.threads import map_blocks, serial_blas
from divergia._core.validation import as_count
from divergia.manifolds.base import HessianMap, Manifold, Spread
from divergia.manifolds.elementary import sym
from divergia.manifolds.spectral import Spectrum, matrix_exp
from divergia.manifolds.tracking import anywhere, detached, is_tracked

# An eigensolver's error in the smallest eigenvalue is about this times eps, relatively.
_WORST_EIGH_CONDITION = 1e5
_SHORT_STEP = 0.5


class SPD(Manifold):
    """Symmetric positive definite n x n matrices, with <U, V> = tr(X^-1 U X^-1 V).

    Distances are unchanged by X -> A X A' and by inversion. Torch's first and second derivatives
    are right at repeated eigenvalues too.

    Examples
    --------
    >>> SPD(2).geodesic([[1, 0], [0, 1]], [[4, 0], [0, 9]], 0.5).round(12)
    array([[2., 0.],
           [0., 3.]])
    """

    requirement = "be symmetric and positive definite"
    _entry_cost = 100.0

    def __init__(self, n: int) -> None:
        self.shape = (as_count(n, "n"),) * 2
        self.longest_step = 4 * math.sqrt(n)

    @property
    def dim(self) -> int:
        return self.shape[0] * (self.shape[0] + 1) // 2

    def __repr__(self) -> str:
        return f"SPD({self.shape[0]})"

    def _contains(self, xp: Namespace, x: Array, slack: float) -> Array:
        size = xp.max(xp.linalg.diagonal(x), axis=-1)
        symmetric = xp.max(xp.abs(x - x.mT), axis=(-2, -1)) <= slack * size
        return symmetric & _has_cholesky(xp, x)

    def _project_point(self, xp: Namespace, x: Array) -> Array:
        # The cone is open, so an indefinite matrix has no nearest point in it.
        return sym(x)

    def _project(self, xp: Namespace, x: Array, v: Array) -> Array:
        return sym(v)

    def _flat(self, xp: Namespace, x: Array, v: Array) -> Array:
        _, whiten = _factors(xp, x)
        return whiten.mT @ (whiten @ v @ whiten.mT) @ whiten

    def _inner(self, xp: Namespace, x: Array, u: Array, v: Array) -> Array:
        _, whiten = _factors(xp, x)
        white = whiten @ u @ whiten.mT
        return (white * (white if v is u else whiten @ v @ whiten.mT)).sum((-2, -1))

    def _gradient(self, xp: Namespace, x: Array, df: Array) -> Array:
        return sym(x @ df @ x)

    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap:
        bend = sym(df) @ x
        return lambda d2f_v, v: sym(x @ d2f_v @ x + v @ bend)

    def _covariant_derivative(
        self, xp: Namespace, x: Array, v: Array, w: Array, dw_v: Array
    ) -> Array:
        return sym(dw_v - v @ xp.linalg.inv(x) @ w)

    def _exp(self, xp: Namespace, x: Array, v: Array) -> Array:
        root, whiten = _factors(xp, x)
        step = whiten @ v @ whiten.mT / 2
        # For a short step, a few products are quicker than eigenvectors.
        if xp is np and np.einsum("...ij,...ij", step, step).max(initial=0) < _SHORT_STEP**2:
            half = root @ matrix_exp(np, sym(step))
        else:
            half = root @ Spectrum(xp, step, unit=1).apply(xp.exp)
        return sym(half @ half.mT)

    def _log(self, xp: Namespace, x: Array, y: Array) -> Array:
        root, whiten = _factors(xp, x)
        return sym(root @ _whitened(xp, x, whiten, y).apply(xp.log) @ root.mT)

    def _squared_dist(self, xp: Namespace, x: Array, y: Array) -> Array:
        whitened = _whitened(xp, x, _factors(xp, x)[1], y, vectors=is_tracked(x) or is_tracked(y))
        return whitened.trace(lambda z: xp.log(z) ** 2)

    def _parallel_transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        root, whiten = _factors(xp, x)
        carry = root @ _whitened(xp, x, whiten, y).apply(xp.sqrt) @ whiten
        return sym(carry @ v @ carry.mT)

    def _random_point(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        n = self.shape[0]
        return self._exp(np, np.eye(n), sym(rng.standard_normal(size + self.shape)) / math.sqrt(n))

    def _rough_mean(self, xp: Namespace, points: Floats, weights: Floats) -> Array:
        # Averaging shapes and sizes apart keeps one huge matrix from deciding the start.
        sizes = points.diagonal(0, 1, 2).max(1)
        shape = np.tensordot(weights, points / sizes[:, None, None], 1)
        return sym(shape) * np.exp(weights @ np.log(sizes))

    def _spread(self, xp: Namespace, x: Floats, points: Floats, weights: Floats) -> Spread:
        """The eigenvectors that give the gradient also diagonalise each term's Hessian."""
        root, whiten = _factors(np, x)
        count, n = len(points), len(x)
        # Eigenvectors are kept as rows, which makes a sum over the stack one matrix product.
        # Single precision is ample for the Hessian, which only steers, and twice as fast.
        logs, (rows, gains) = np.empty((count, n)), np.empty((2, count, n, n), np.float32)
        # The last point's Hessian is never used, so the gains wait for the first product.
        weighed = False

        def decompose(start: int, stop: int) -> Array:
            block = slice(start, stop)
            spectrum = _whitened(np, x, whiten, points[block])
            axes = np.ascontiguousarray(spectrum.vectors.mT)
            logs[block], rows[block] = np.log(spectrum.values), axes
            scaled = (weights[block, None] * logs[block])[..., None] * axes
            return axes.reshape(-1, n).T @ scaled.reshape(-1, n)

        def bend(start: int, stop: int, v: Floats) -> Array:
            block = slice(start, stop)
            if not weighed:
                # Each pair of eigenvectors spans a plane of its own curvature.
                halves = (logs[block] / 2).astype(np.float32)
                half_gaps = np.abs(halves[:, :, None] - halves[:, None, :]) + 1e-10
                np.divide(half_gaps, np.tanh(half_gaps), out=gains[block])
                gains[block] *= weights[block, None, None].astype(np.float32)
            turned = (rows[block].reshape(-1, n) @ v).reshape(-1, n, n) @ rows[block].mT
            turned *= gains[block]
            return rows[block].reshape(-1, n).T @ (turned @ rows[block]).reshape(-1, n)

        def total(work: Array, row_cost: float, *args: Floats) -> Array:
            with serial_blas():
                return sym(root @ sum(map_blocks(work, count, row_cost, *args)) @ root.T)

        def hessian(v: Floats) -> Array:
            nonlocal weighed
            white = whiten @ v @ whiten.T
            size = abs(white).max() or 1.0
            image, weighed = total(bend, 200 + n**3 / 10, (white / size).astype(np.float32)), True
            return size * image

        gradient = -total(decompose, 80 * n**2 + n**3)
        return float(weights @ np.vecdot(logs, logs) / 2), gradient, hessian


def _factors(xp: Namespace, x: Array) -> tuple[Array, Array]:
    """Return L with x = L L', and its inverse."""
    root = xp.linalg.cholesky(sym(x))
    return root, xp.linalg.inv(root)


def _whitened(
    xp: Namespace, x: Array, whiten: Array, y: Array, *, vectors: bool = True
) -> Spectrum:
    """Return the spectrum of whiten y whiten', where whiten x whiten' = I."""
    matrix = whiten @ y @ whiten.mT
    worst = _WORST_EIGH_CONDITION if xp.finfo(x.dtype).bits == 64 else 1e2
    # This is the condition number of x, within a factor of n^2.
    fragile = anywhere(xp.linalg.trace(x) * xp.sum(whiten**2, axis=(-2, -1)) > worst * x.shape[-1])
    if not fragile:
        plain = detached(matrix)
        values, basis = xp.linalg.eigh(plain) if vectors else (xp.linalg.eigvalsh(plain), None)
    if fragile or anywhere(values[..., 0] * worst < values[..., -1]):
        # A factor has the square root of the condition number, so small eigenvalues survive.
        factor = detached(whiten) @ xp.linalg.cholesky(detached(y))
        basis, singular, _ = xp.linalg.svd(factor)
        values = singular * singular
    values = xp.where(xp.all(x == y, axis=(-2, -1))[..., None], 1.0, values)
    return Spectrum(xp, matrix, unit=0, eigen=(values, basis))


def _has_cholesky(xp: Namespace, x: Array) -> Array:
    """Say of each matrix whether every pivot stands clear of the rounding of its diagonal."""
    if xp is np:
        try:
            root, factored = np.linalg.cholesky(x), True
        except np.linalg.LinAlgError:
            return np.array([_has_cholesky(np, one) for one in x]) if x.ndim > 2 else np.False_
    else:
        import torch

        root, failure = torch.linalg.cholesky_ex(x)
        factored = failure == 0
    noise = 2 * xp.finfo(x.dtype).eps * xp.linalg.diagonal(x)
    return factored & xp.all(xp.linalg.diagonal(root) ** 2 > noise, axis=-1)
