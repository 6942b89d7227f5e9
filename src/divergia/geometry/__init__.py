"""Centroids, projections, spheres and enclosing balls under any divergence."""

from divergia.geometry.balls import (
    Ball,
    channel_capacity,
    enclosing_ball,
    jensen_shannon,
    lp_center,
)
from divergia.geometry.centroids import centroid
from divergia.geometry.lifting import (
    Hyperplane,
    in_intersection,
    in_union,
    lift,
    plane_to_sphere,
    radical_hyperplane,
    sphere_to_plane,
)
from divergia.geometry.projection import Projection, project
from divergia.geometry.sets import AffineSet, Curve, NotUniqueWarning
from divergia.geometry.spheres import Intersection, intersect_spheres
from divergia.geometry.statistics import Averaging, averaging

__all__ = [
    "AffineSet",
    "Averaging",
    "Ball",
    "Curve",
    "Hyperplane",
    "Intersection",
    "NotUniqueWarning",
    "Projection",
    "averaging",
    "centroid",
    "channel_capacity",
    "enclosing_ball",
    "in_intersection",
    "in_union",
    "intersect_spheres",
    "jensen_shannon",
    "lift",
    "lp_center",
    "plane_to_sphere",
    "project",
    "radical_hyperplane",
    "sphere_to_plane",
]
