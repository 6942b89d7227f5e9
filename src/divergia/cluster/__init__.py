"""K-means and minimax clustering under any divergence.

Both seed centres, and then alternate between an `assignment` of rows and new `centers`. Each pass
over a `dataset` is a map over its chunks and a small reduction; rows in memory are one chunk.
"""

from divergia.cluster.estimators import KCenters, KMeans

__all__ = ["KCenters", "KMeans"]
