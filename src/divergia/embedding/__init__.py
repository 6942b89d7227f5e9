"""Embed hierarchies in the Poincare ball, and distances in spaces of learned curvature."""

from divergia.embedding.distances import DistanceEmbedding
from divergia.embedding.hierarchy import HierarchyEmbedding
from divergia.embedding.ranking import Scores

__all__ = ["DistanceEmbedding", "HierarchyEmbedding", "Scores"]
