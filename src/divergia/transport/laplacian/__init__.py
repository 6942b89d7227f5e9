"""Solve with the Newton matrix of a transport problem, a weighted bipartite Laplacian."""

from divergia.transport.laplacian.iterative import Tactics
from divergia.transport.laplacian.system import Border, Laplacian

__all__ = ["Border", "Laplacian", "Tactics"]
