"""Riemannian manifolds, batched and written once for NumPy and torch."""

from divergia.manifolds.base import Manifold, StepTooLongError
from divergia.manifolds.chart import Chart
from divergia.manifolds.euclidean import Euclidean
from divergia.manifolds.frames import Grassmann, Stiefel
from divergia.manifolds.level_set import LevelSet
from divergia.manifolds.lorentz import Lorentz
from divergia.manifolds.product import Power, Product
from divergia.manifolds.simplex import Simplex
from divergia.manifolds.spd import SPD
from divergia.manifolds.sphere import Sphere
from divergia.manifolds.stereographic import Stereographic

__all__ = [
    "SPD",
    "Chart",
    "Euclidean",
    "Grassmann",
    "LevelSet",
    "Lorentz",
    "Manifold",
    "Power",
    "Product",
    "Simplex",
    "Sphere",
    "StepTooLongError",
    "Stereographic",
    "Stiefel",
]
