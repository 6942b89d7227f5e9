"""Figures, on Matplotlib. Each function draws on the axes or figure given, or opens a new one."""

from divergia.plot.colour import colour_transfer
from divergia.plot.geometry import balls, centroids, intersection, lifted, voronoi
from divergia.plot.transport import coupling, plan

__all__ = [
    "balls",
    "centroids",
    "colour_transfer",
    "coupling",
    "intersection",
    "lifted",
    "plan",
    "voronoi",
]
