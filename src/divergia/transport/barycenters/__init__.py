"""Barycentres of histograms on a fixed support."""

from divergia.transport.barycenters.interface import BarycenterResult, barycenter

__all__ = ["BarycenterResult", "barycenter"]
