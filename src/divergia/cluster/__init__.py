"""K-means and minimax clustering under any divergence.

Both `seed` centres, and then `alternate` between an `assignment` of rows and new `centers`. Each
pass over the data is a map over blocks of rows, followed by a small reduction.
"""

from divergia.cluster.estimators import KCenters, KMeans

__all__ = ["KCenters", "KMeans"]
