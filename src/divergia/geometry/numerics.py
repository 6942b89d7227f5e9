"""Small numerical tools that several solvers share."""

from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia.divergences.screening import EPSILON


@np.errstate(all="ignore")
def rising_root(
    function: Callable[[Floats], tuple[Array, Array]], low: Floats, high: Floats, start: Floats
) -> Array:
    """Find zeros of increasing functions, entry by entry, by Newton steps kept in a bracket.

    `function` returns values and slopes. A value that is NaN counts as positive. The variable is
    resolved to the rounding of 1 or of itself, so it should be a logarithm or of order 1.
    """
    x, last = start, np.full(np.shape(start), np.inf)
    for _ in range(200):
        value, slope = function(x)
        low, high = np.where(value <= 0, x, low), np.where(value < 0, high, x)
        trial = x - value / slope
        moved = abs(trial - x)
        # Newton's steps must stay inside and shrink, or else be down to the noise.
        tiny = moved <= 1e-9 * (1 + abs(x))
        trusted = (trial >= low) & (trial <= high) & np.isfinite(slope)
        trusted &= tiny | (moved < 0.7 * last)
        trial = np.where(trusted, trial, low / 2 + high / 2)
        x, last = trial, abs(trial - x)
        if ((trusted & tiny) | ~(high - low > 4 * EPSILON * (1 + abs(x)))).all():
            break
    return x


def balanced_spectrum(matrix: Floats) -> tuple[Floats, Floats]:
    """Return s and V with inverse(matrix) = V diag(1 / s) V', whatever the units of its rows."""
    roots = np.sqrt(abs(matrix.diagonal()))
    roots = np.where(roots > 0, roots, roots.max(initial=0.0) or 1.0)
    spectrum, axes = np.linalg.eigh(matrix / roots / roots[:, None])
    return spectrum, axes / roots[:, None]


def descent_inverse(matrix: Floats, floor: float) -> Array:
    """Invert a symmetric matrix, with its eigenvalues made positive and at least `floor`."""
    spectrum, axes = balanced_spectrum(matrix)
    return axes / np.maximum(abs(spectrum), floor) @ axes.T


def newton_step(matrix: Floats, force: Floats) -> Array:
    """Solve a positive semidefinite system. Along a null direction the step is merely huge."""
    from scipy.linalg.lapack import dposv

    factor, step, failed = dposv(matrix, force)
    if failed or (factor.diagonal() ** 2 < 1e-13 * matrix.diagonal()).any():
        return descent_inverse(matrix, 1e-15) @ force
    return step


def derivative(function: Callable[[Floats], Array], x: Floats, steps: Floats) -> Array:
    """Differentiate to fourth order along each row of `steps`."""

    def change(step: Floats) -> Array:
        return function(x + step) - function(x - step)

    return np.array([(8 * change(step) - change(2 * step)) / 12 for step in steps])
