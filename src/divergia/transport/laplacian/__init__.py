"""Solve with the Newton matrix of a transport problem, a weighted bipartite Laplacian."""

from divergia.transport.laplacian.iterative import Tactics
from divergia.transport.laplacian.system import LARGEST_BATCHED, Border, Laplacian

__all__ = ["LARGEST_BATCHED", "Border", "Laplacian", "Tactics"]
