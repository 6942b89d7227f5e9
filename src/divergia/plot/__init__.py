"""Figures, on Matplotlib. Each function draws on the axes or figure given, or opens a new one."""

from divergia.plot.colour import colour_transfer
from divergia.plot.factors import factors
from divergia.plot.flows import flow_shares, sankey
from divergia.plot.geometry import balls, centroids, intersection, lifted, voronoi
from divergia.plot.hierarchy import disk
from divergia.plot.transport import coupling, plan

__all__ = [
    "balls",
    "centroids",
    "colour_transfer",
    "coupling",
    "disk",
    "factors",
    "flow_shares",
    "intersection",
    "lifted",
    "plan",
    "sankey",
    "voronoi",
]
