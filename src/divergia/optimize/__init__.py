"""Solvers on Riemannian manifolds, and mirror descent under any Bregman divergence."""

from divergia.optimize.checks import Check, check_gradient, check_hessian, check_retraction
from divergia.optimize.driver import Iterate, MinimizeResult, minimize
from divergia.optimize.mean import frechet_mean
from divergia.optimize.mirror import MirrorIterate, MirrorResult, mirror_descent
from divergia.optimize.roots import RootResult, root

__all__ = [
    "Check",
    "Iterate",
    "MinimizeResult",
    "MirrorIterate",
    "MirrorResult",
    "RootResult",
    "check_gradient",
    "check_hessian",
    "check_retraction",
    "frechet_mean",
    "minimize",
    "mirror_descent",
    "root",
]
