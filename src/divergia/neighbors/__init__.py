"""Exact nearest neighbours under any divergence.

Every search has two steps. A `scan`, a `tree` or `blocks` shortlist the rows whose lower bounds
are smallest. `search` then evaluates those by the stable formula, and asks for a longer list
until no other row can belong in the answer.
"""

from divergia.neighbors.estimators import (
    KNeighborsClassifier,
    KNeighborsTransformer,
    NearestNeighbors,
)

__all__ = ["KNeighborsClassifier", "KNeighborsTransformer", "NearestNeighbors"]
