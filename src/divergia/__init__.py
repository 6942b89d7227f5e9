"""Compare, average and transport distributions under any divergence.

Every name loads on first use, so importing the package costs almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_SUBMODULES = (
    "cluster decomposition deformed distributions divergences geometry manifolds neighbors "
    "optimize plot transport"
).split()
_NAMES = {
    "_core.errors": "ConvergenceError InfeasibleError",
    "deformed": "exp_q log_q",
    "divergences": (
        "AffineInvariant Alpha Beta Bregman Curved Divergence FisherRao Hellinger ItakuraSaito "
        "Jeffreys JensenShannon KL LogDet Mahalanobis Renyi Representational SquaredEuclidean "
        "Stein Symmetrized Tsallis check_laws pairwise"
    ),
    "geometry": "centroid enclosing_ball intersect_spheres project",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted([*_HOMES, *_SUBMODULES])

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
