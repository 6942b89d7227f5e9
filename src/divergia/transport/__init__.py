"""Optimal transport: exact, or regularised by a KL, Tsallis or Renyi divergence."""

from divergia.transport.barycenters import BarycenterResult, barycenter
from divergia.transport.clouds import cost_matrix, solve_sample
from divergia.transport.dense import solve
from divergia.transport.losses import distance, sinkhorn_divergence
from divergia.transport.result import TransportResult

__all__ = [
    "BarycenterResult",
    "TransportResult",
    "barycenter",
    "cost_matrix",
    "distance",
    "sinkhorn_divergence",
    "solve",
    "solve_sample",
]
