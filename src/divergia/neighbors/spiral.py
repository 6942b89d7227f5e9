"""An embedding of histograms whose squared distances are 0.97 to 1 times Jensen-Shannon.

A bin p goes to sqrt(p) (a, b cos(w log p), b sin(w log p)). The ratio of the two terms then depends
on p / q alone, and a linear programme gave the constants that keep it nearest below 1.
"""

import math

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats, read_only
from divergia._core.compilation import formula, lean_kernel
from divergia.deformed import polynomial

_STRAIGHT, _TURNING, _WINDING = math.sqrt(0.247), math.sqrt(0.0994), 0.6
# Up to a quarter of a turn these series are exact in float64.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(11, -1, -1))


def spiral(points: Floats) -> Floats:
    """Embed a stack of histograms, in three times as many coordinates."""
    out = np.empty((len(points), 3, points.shape[1]))
    _embed(read_only(points), out)
    return out.reshape(len(points), -1)


@formula
def _direction(p: float) -> tuple[float, float]:
    """Return the cosine and the sine, from those of half the angle. NumPy's do not vectorise."""
    turns = _WINDING / math.tau * scalar.log_positive(scalar.where(p > 0, p, 1.0))
    half = math.pi * (turns - np.rint(turns))
    cosine, sine = polynomial(_COSINE, half * half), half * polynomial(_SINE, half * half)
    return cosine * cosine - sine * sine, 2 * sine * cosine


@lean_kernel
def _embed(points: Floats, out: Floats) -> None:
    for i in range(len(points)):
        row, straight, across, up = points[i], out[i, 0], out[i, 1], out[i, 2]
        for k in range(len(row)):
            root, (cosine, sine) = scalar.sqrt(row[k]), _direction(row[k])
            straight[k] = _STRAIGHT * root
            across[k], up[k] = _TURNING * root * cosine, _TURNING * root * sine
