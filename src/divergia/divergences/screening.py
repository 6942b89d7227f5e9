"""Pairwise matrices as a matrix product, recomputed wherever its rounding error could show."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from divergia._core import scalar
from divergia._core.arrays import Array, Floats, Indices, namespace
from divergia._core.compilation import formula, kernel
from divergia.divergences.pairs import Evaluate, Pairs, pair_cost

EPSILON = 2.0**-52
# An estimate is kept if its error bound is below this share of it.
TOLERANCE = 5e-13
# Sums this small may have lost digits to underflow.
_UNDERFLOW = 1e-300
# Preparing a point costs about this many recomputed pairs, and starting a group this long.
_GROUP_WORTH = 4
_GROUP_NANOSECONDS = 1e6


class Factors(NamedTuple):
    """What each point of one set brings to a `Factorization`.

    Attributes
    ----------
    offsets : (n,) array
    vectors : (n, k) array
    sizes : (n,) array
        The sum of the magnitudes that were added up to give each offset.
    marks : (n, l) boolean array
        Which entries are empty or occupied. It has no columns if no pair can be infinite.
    """

    offsets: Array
    vectors: Array
    sizes: Array
    marks: Array

    @classmethod
    def unmarked(cls, offsets: Array, vectors: Array) -> "Factors":
        """Return the factors of points whose offsets are sums of non-negative terms."""
        return cls(offsets, vectors, offsets, vectors[:, :0] > 0)

    def join(self, other: "Factors") -> "Factors":
        """Return the factors of the sum of two divergences."""
        xp = namespace(self.offsets)
        return Factors(
            self.offsets + other.offsets,
            xp.concat([self.vectors, other.vectors], axis=1),
            self.sizes + other.sizes,
            xp.concat([self.marks, other.marks], axis=1),
        )


class Factorization(NamedTuple):
    """D(X[i] : Y[j]) = left.offsets[i] + right.offsets[j] - <left.vectors[i], right.vectors[j]>.

    This is the Fenchel-Young form, taken about a point amid the data so that little cancels.
    The pair is +inf instead if left.marks[i] and right.marks[j] share a True. In float64 the
    error is at most `rounding` times the sum of the two sizes and the product of the two norms.
    """

    left: Factors
    right: Factors
    # The relative error of the factors themselves, in units of EPSILON.
    noise: float = 0.0

    @property
    def rounding(self) -> float:
        # Rounding errors of a blocked sum add like a random walk (Higham and Mary, 2019).
        return EPSILON * (6 + self.noise + math.sqrt(self.left.vectors.shape[1]) / 2)


@formula
def is_settled(estimate: Array, magnitude: Array, rounding: float) -> Array:
    """Say whether an estimate, summed from parts of this magnitude, is accurate. NaN is not."""
    return (estimate > magnitude * (rounding / TOLERANCE) + _UNDERFLOW) & (estimate < math.inf)


def too_close(values: Array, row_sizes: Array, column_sizes: Array) -> Array:
    """Say which pairs would lose over four digits of their gradient in a matrix product."""
    return (values <= 1e-8 * row_sizes[:, None]) | (values <= 1e-8 * column_sizes)


def norms(vectors: Array) -> Array:
    """Return the Euclidean length of each row."""
    xp = namespace(vectors)
    return xp.sqrt(xp.vecdot(vectors, vectors))


class ScreenedPairs(Pairs):
    """Pairs estimated from a `Factorization`, and recomputed where that is in doubt.

    `prepare` makes the `Pairs` of a group of doubtful points, about a centre of their own.
    `couple(rows, columns, out)`, if given, takes the place of the product of the vectors.
    """

    def __init__(
        self,
        evaluate: Evaluate,
        X: Floats,
        Y: Floats,
        factorization: Factorization,
        prepare: Callable[[Floats, Floats], Pairs],
        couple: Callable[[slice, slice, Floats], object] | None = None,
    ) -> None:
        super().__init__(evaluate, X, Y)
        self.factorization, self._prepare, self._couple = factorization, prepare, couple
        self.cost = 1 + 0.02 * factorization.left.vectors.shape[1]
        self._left, self._right = _summarise(factorization.left), _summarise(factorization.right)

    def _fill(self, rows: slice, columns: slice, out: Floats) -> None:
        if self._couple is None:
            left, right, _ = self.factorization
            np.matmul(left.vectors[rows], right.vectors[columns].T, out=out)
        else:
            self._couple(rows, columns, out)
        doubtful = np.empty(out.size, np.intp)
        rounding = self.factorization.rounding
        count = _settle(
            *self._left, *self._right, rows.start, columns.start, rounding, out, doubtful
        )
        places = doubtful[:count]
        crowded = count > _GROUP_WORTH * sum(out.shape) / 4
        if crowded and count * pair_cost(self.X.shape[1:]) > _GROUP_NANOSECONDS:
            places = self._regroup(self.X[rows], self.Y[columns], out)
        self._recompute(rows, columns, out, places)

    def _regroup(self, X: Floats, Y: Floats, out: Floats) -> Indices:
        """Screen afresh each group whose pairs are in doubt together; return the places left.

        Such a group is a tight cluster, or points on a much smaller scale than the rest.
        """
        doubtful = out < 0
        counts = np.count_nonzero(doubtful, axis=1)
        while True:
            columns = np.flatnonzero(doubtful[counts.argmax()])
            shared = np.count_nonzero(doubtful[:, columns], axis=1)
            rows = np.flatnonzero(4 * shared > len(columns))
            # A group must be smaller than its parent, or duplicates would be regrouped for ever.
            shrinks = len(rows) * len(columns) < 0.9 * self.shape[0] * self.shape[1]
            if not shrinks or shared[rows].sum() <= _GROUP_WORTH * (len(rows) + len(columns)):
                return np.flatnonzero(doubtful)
            group = np.ix_(rows, columns)
            out[group] = self._prepare(X[rows], Y[columns]).rows(0, len(rows))
            doubtful[group] = False
            counts[rows] -= shared[rows]


def _summarise(factors: Factors) -> tuple[Floats, NDArray[np.uint64]]:
    """Return the offsets, sizes and norms as three rows, and the marks as rows of 64-bit words."""
    packed = np.packbits(factors.marks, axis=1)
    words = np.zeros((len(packed), math.ceil(packed.shape[1] / 8)), np.uint64)
    words.view(np.uint8)[:, : packed.shape[1]] = packed
    with np.errstate(all="ignore"):
        return np.stack([factors.offsets, factors.sizes, norms(factors.vectors)]), words.T.copy()


@kernel
def _settle(
    left: Floats,
    left_marks: NDArray[np.uint64],
    right: Floats,
    right_marks: NDArray[np.uint64],
    first_row: int,
    first_column: int,
    rounding: float,
    out: Floats,
    doubtful: Indices,
) -> int:
    """Turn the products in `out` into estimates. List the doubtful ones; return their number."""
    width = out.shape[1]
    offsets, sizes = right[0, first_column:], right[1, first_column:]
    lengths = right[2, first_column:]
    count = 0
    for i in range(len(out)):
        row, point = out[i], first_row + i
        offset, size, length = left[0, point], left[1, point], left[2, point]
        n_unsettled = 0
        for j in range(width):
            estimate = offset + offsets[j] - row[j]
            settled = is_settled(estimate, size + sizes[j] + length * lengths[j], rounding)
            row[j] = scalar.where(settled, estimate, -1.0)
            n_unsettled += not settled
        for word in range(len(left_marks)):
            mark, marks = left_marks[word, point], right_marks[word, first_column:]
            if mark:
                for j in range(width):
                    row[j] = scalar.where((mark & marks[j]) != 0, math.inf, row[j])
        if n_unsettled:
            for j in range(width):
                if row[j] < 0:
                    doubtful[count] = i * width + j
                    count += 1
    return count
