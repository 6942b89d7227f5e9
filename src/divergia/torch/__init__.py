"""Riemannian training in PyTorch: parameters on manifolds, their optimisers, and layers."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ImportError('divergia.torch needs PyTorch: in a clone, run pip install ".[torch]"')

from divergia.torch.layers import HyperbolicClassifier, MobiusLinear
from divergia.torch.optimizers import RiemannianAdam, RiemannianSGD
from divergia.torch.parameter import ManifoldParameter

__all__ = [
    "HyperbolicClassifier",
    "ManifoldParameter",
    "MobiusLinear",
    "RiemannianAdam",
    "RiemannianSGD",
]
