"""Centroids, projections, spheres and enclosing balls under any divergence."""

from divergia.geometry.centroids import centroid
from divergia.geometry.projection import Projection, project
from divergia.geometry.sets import AffineSet, Curve, NotUniqueWarning
from divergia.geometry.statistics import Averaging, averaging

__all__ = [
    "AffineSet",
    "Averaging",
    "Curve",
    "NotUniqueWarning",
    "Projection",
    "averaging",
    "centroid",
    "project",
]
