"""The Bregman projection onto probability vectors, taken in dual coordinates."""

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia.divergences import KL, BregmanDivergence


def check_separable(generator: BregmanDivergence, x: Floats) -> None:
    """Refuse a generator in which one coordinate's slope depends on another."""
    if generator.domain.ndim == 1:
        even = np.full(x.shape[-1], 0.5 / x.shape[-1])
        alternate = np.arange(len(even)) % 2 == 0
        ramp = even * np.linspace(1, 1.5, len(even))
        mixed = generator.grad(np.where(alternate, even, ramp))
        if np.allclose(
            mixed, np.where(alternate, generator.grad(even), generator.grad(ramp)), 1e-10, 0
        ):
            return
    raise ValueError(
        f"projection='simplex' needs a generator that is a sum over coordinates, which "
        f"{generator!r} is not; pass a function that projects under it"
    )


def onto_simplex(generator: BregmanDivergence, eta: Floats) -> Array:
    """Return max(grad_inverse(eta - shift), 0), with the shift that makes each row sum to 1."""
    below_top = eta - eta.max(-1, keepdims=True)
    if isinstance(generator, KL):
        rows = np.exp(below_top)
    else:
        rows = np.apply_along_axis(_shift_row, -1, below_top, generator)
    return rows / rows.sum(-1, keepdims=True)


def _shift_row(below_top: Floats, generator: BregmanDivergence) -> Array:
    from scipy.optimize import brentq

    def row(top: float) -> Array:
        slope = generator.grad(np.full_like(below_top, top))
        return np.maximum(generator.grad_inverse(slope + below_top), 0)

    # The unknown is the largest entry, which lies between 1/n and 1.
    if row(1.0).sum() <= 1:
        return row(1.0)
    return row(brentq(lambda top: row(top).sum() - 1, 0.5 / len(below_top), 1, xtol=1e-300))
