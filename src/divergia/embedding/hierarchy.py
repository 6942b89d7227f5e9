"""`HierarchyEmbedding`: a point of the Poincare ball for every node of a hierarchy."""

import math
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from divergia._core.arrays import Floats, Indices
from divergia._core.progress import progress
from divergia._core.validation import (
    as_count,
    as_floats,
    as_generator,
    check_memory,
    refuse_chunked,
)
from divergia.embedding.descent import descend
from divergia.embedding.forces import Forces
from divergia.embedding.graph import number_nodes
from divergia.embedding.layout import MARGIN, lay_out, to_ball
from divergia.embedding.ranking import Scores, rank_ancestors, with_ancestors
from divergia.embedding.tree import Tree, span
from divergia.manifolds import Stereographic

_EPOCHS_PER_CHECK = 20
# A check scores this many nodes, or as many as make this many pairs.
_FEWEST_CHECKED, _PAIRS_PER_CHECK = 1000, 25_000_000
_BYTES_PER_COORDINATE, _BYTES_PER_QUERY = 112, 32
# Beside the rim, rounding moves a distance by a tenth of this.
_RADIUS_SLACK = 1e-3


class HierarchyEmbedding(BaseEstimator):  # type: ignore[misc]
    """Place nodes in the unit Poincare ball, each nearer to its ancestors than to other nodes.

    A spanning tree is laid out by construction, with a single root at the origin. If that leaves
    an ancestor out of rank, as second parents do, Adam descends on a ranking loss.

    Parameters
    ----------
    n_components : int
        The ball's dimension, at least 2.
    max_iter : int
        The most epochs of descent. It ends sooner once every node checked ranks perfectly.
    random_state : int or Generator, optional
        Fixes the embedding, whatever the number of threads.
    verbose : bool
        Show progress on standard error.

    Attributes
    ----------
    nodes_ : list
        The nodes, in the order in which they first appear.
    embedding_ : array of shape (n_nodes, n_components)
        Keep it in float64: in float32, deep nodes round to the rim.
    edges_ : array of shape (n_edges, 2)
        The distinct (child, parent) pairs, as positions in `nodes_`.
    radii_ : array of shape (n_nodes,)
        The distance from each node within which its ancestors are found.
    manifold_ : Stereographic
    n_iter_ : int

    Examples
    --------
    >>> edges = [("cat", "mammal"), ("dog", "mammal"), ("mammal", "animal"), ("owl", "animal")]
    >>> model = HierarchyEmbedding(2, random_state=0).fit(edges)
    >>> model.evaluate()
    Scores(mean_rank=1.0, mean_average_precision=1.0)
    >>> model.is_a(["cat", "owl"], "mammal") > 0
    array([ True, False])

    References
    ----------
    Nickel and Kiela, Poincare embeddings for learning hierarchical representations, 2017.
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        max_iter: int = 200,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, edges: Any, y: None = None) -> Self:
        """Embed (child, parent) pairs: a list, a two-column table, or a dict from child to parent.

        Nodes are any hashable values. A parent of None or NaN declares a root. Pairs may repeat,
        and may include ones that the others imply.
        """
        dim = as_count(self.n_components, "n_components", at_least=2)
        n_epochs = as_count(self.max_iter, "max_iter", at_least=0)
        rng = as_generator(self.random_state)
        numbers, pairs = number_nodes(edges)
        job = f"embedding {len(numbers):,} nodes in {dim:,} dimensions"
        check_memory(len(numbers) * dim * _BYTES_PER_COORDINATE, job, "use fewer dimensions")
        tree, places = span(list(numbers), pairs)
        forces = Forces(tree, rng)
        points, self.n_iter_ = self._train(tree, forces, dim, n_epochs, rng)
        self._numbers, self._tree, self._places = numbers, tree, places
        self.nodes_, self.edges_, self.embedding_ = list(numbers), pairs, points[places]
        self.manifold_ = Stereographic(dim, -1.0, margin=MARGIN)
        # With no search for rivals, only what is nearer than the origin is known to be clear.
        last = points[forces.last_ancestors(points)[places]] if n_epochs else points[0]
        self.radii_ = self.manifold_.dist(self.embedding_, last) + _RADIUS_SLACK
        return self

    def fit_transform(self, edges: Any, y: None = None) -> Floats:
        """Fit, and return the points of `nodes_`."""
        return self.fit(edges).embedding_.copy()

    def transform(self, nodes: Any) -> Floats:
        """Return the point of one node, or the points of a sequence of them."""
        positions = self._find(nodes)
        return np.take(self.embedding_, positions, axis=0)

    def distance(self, first: Any, second: Any) -> Any:
        """Return hyperbolic distances. Each argument is a node or a sequence; they broadcast."""
        return self._distances(first=self._find(first), second=self._find(second))

    def is_a(self, child: Any, parent: Any) -> Any:
        """Score the claim that `parent` is an ancestor of `child`: above 0 means that it is.

        The score is the child's radius less their distance. A node counts as its own kind.
        """
        below = self._find(child)
        distances = self._distances(child=below, parent=self._find(parent))
        return self.radii_[below] - distances

    def nearest(self, node: Hashable, n_neighbors: int = 10) -> list[tuple[Hashable, float]]:
        """Return the nodes nearest to `node`, itself left out, with their distances."""
        count, position = as_count(n_neighbors, "n_neighbors"), self._find(node)
        if position.ndim:
            raise ValueError(f"nearest takes one node, got {position.size}")
        distances = self.manifold_.dist(self.embedding_[position], self.embedding_)
        distances[position] = np.inf
        count = min(count, len(distances) - 1)
        near = np.flatnonzero(distances <= np.partition(distances, count - 1)[count - 1])
        near = near[np.argsort(distances[near], kind="stable")[:count]]
        return [(self.nodes_[other], float(distances[other])) for other in near]

    def closure(self) -> Indices:
        """Return every (node, ancestor) pair, as positions in `nodes_`."""
        check_is_fitted(self)
        tree, position = self._tree, np.zeros_like(self._tree.parent)
        position[self._places] = np.arange(len(self._places))
        nodes = np.repeat(position, np.diff(tree.ancestor_start))
        return np.column_stack([nodes, position[tree.ancestors]])

    def evaluate(
        self, n_samples: int | None = None, *, points: Any = None, random_state: Any = 0
    ) -> Scores:
        """Return the mean rank and the mean average precision (MAP) of the fitted hierarchy.

        Each node ranks its ancestors by distance against the nodes that are not its ancestors,
        itself left out. Ranks are averaged over pairs, and precision over the nodes that have an
        ancestor. The time is quadratic in the nodes, unless only `n_samples` of them are scored.
        `points`, a row of the unit ball for each of `nodes_`, are scored in place of `embedding_`.
        """
        check_is_fitted(self)
        most = None if n_samples is None else as_count(n_samples, "n_samples")
        tree = self._tree
        points = self.embedding_ if points is None else as_floats(points, "points")
        if points.ndim != 2 or len(points) != len(self.nodes_) or not points.size:
            raise ValueError(f"points must have {len(self.nodes_)} rows, got shape {points.shape}")
        placed = np.zeros((len(tree.parent), points.shape[1]))
        placed[self._places] = Stereographic(points.shape[1]).check_point(points, "points")
        queries = with_ancestors(tree, most, as_generator(random_state))
        return rank_ancestors(tree, placed, queries)

    def _train(
        self, tree: Tree, forces: Forces, dim: int, n_epochs: int, rng: np.random.Generator
    ) -> tuple[Floats, int]:
        """Return the points that scored best, and the epochs spent."""
        direction, angle = lay_out(tree, dim, rng)
        best, epoch = to_ball(direction, angle), 0
        if n_epochs == 0:
            return best, epoch
        most = max(_FEWEST_CHECKED, _PAIRS_PER_CHECK // len(tree.parent))
        checked = with_ancestors(tree, most, rng)
        with progress("embedding", show=self.verbose, total=n_epochs) as advance:
            record = rank_ancestors(tree, best, checked).mean_average_precision
            advance(0, MAP=record)
            epochs = descend(tree, forces, direction, angle, n_epochs)
            while epoch < n_epochs and record < 1:
                points, epoch = next(epochs), epoch + 1
                if epoch % _EPOCHS_PER_CHECK == 0 or epoch == n_epochs:
                    score = rank_ancestors(tree, points, checked).mean_average_precision
                    if score >= record:
                        best, record = points, score
                advance(MAP=record)
        return best, epoch

    def _distances(self, **positions: Indices) -> Any:
        try:
            np.broadcast_shapes(*(places.shape for places in positions.values()))
        except ValueError:
            shapes = {name: places.shape for name, places in positions.items()}
            raise ValueError(f"the nodes must broadcast, got shapes {shapes}") from None
        points = (np.take(self.embedding_, places, axis=0) for places in positions.values())
        return self.manifold_.dist(*points)

    def _find(self, nodes: Any) -> Indices:
        check_is_fitted(self, "embedding_")
        refuse_chunked(nodes, "nodes")
        check_memory(
            _BYTES_PER_QUERY * self.embedding_.shape[1] * math.prod(getattr(nodes, "shape", ())),
            "looking up these nodes",
            "pass fewer at a time",
        )
        positions = self._look_up(nodes.tolist() if hasattr(nodes, "tolist") else nodes)
        try:
            return np.array(positions, dtype=np.intp)
        except ValueError:
            raise ValueError("nested sequences of nodes must have equal lengths") from None

    def _look_up(self, nodes: Any) -> Any:
        with suppress(KeyError, TypeError):
            return self._numbers[nodes]
        if isinstance(nodes, str | bytes) or not isinstance(nodes, Iterable):
            raise ValueError(f"{nodes!r} is not a node of the fitted hierarchy")
        nodes = list(nodes)
        with suppress(KeyError, TypeError):
            return np.fromiter(map(self._numbers.__getitem__, nodes), np.intp, len(nodes))
        return [self._look_up(node) for node in nodes]
