"""Two results, checked and balanced by the voters who enter or leave."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, is_labelled, is_single_precision
from divergia._core.validation import as_floats, check_memory, check_nonnegative
from divergia.flows.totals import called_sums, find_sums
from divergia.transport.labels import aligned, listing

ENTERING = "(entering)"
LEAVING = "(leaving)"
MOST_VOTES = 1e300
# The most arrays of units x rows x columns that are held at once.
_WORKING_ARRAYS = 6


@dataclass(frozen=True, eq=False)
class Margins:
    """Each unit's row sums `a` and column sums `b`, whose totals agree.

    The first `n` rows and `m` columns are options; one more holds those who enter or leave.
    `units`, `rows` and `columns` are pandas indexes, or None if neither input had labels.
    """

    a: Floats
    b: Floats
    n: int
    m: int
    units: Any
    rows: Any
    columns: Any

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of a unit's table."""
        return self.a.shape[1], self.b.shape[1]

    def padded(self, table: Any, fill: Any) -> Any:
        """Extend a table of options by the row of those who enter and the column who leave."""
        extra = ((0, self.shape[0] - self.n), (0, self.shape[1] - self.m))
        return np.pad(table, extra, constant_values=fill)

    def unit_name(self, unit: int) -> str:
        """Name a unit in a message."""
        return str(unit) if self.units is None else listing(self.units[[unit]])


def as_margins(before: Array, after: Array) -> Margins:
    """Check two tables of units by options, or two vectors of totals, and pair their units."""
    tables = [side for side in (before, after) if is_labelled(side) and side.ndim == 2]
    if len(tables) == 2 and max(map(len, tables)) > 1:
        after = aligned(after, before.index, "after", "before's units")
    a, b = _as_table(before, "before"), _as_table(after, "after")
    (n_units, n), (n_after, m) = np.atleast_2d(a).shape, np.atleast_2d(b).shape
    if n_units != n_after:
        raise ValueError(
            f"before and after must have a row for each unit, but have {n_units} and {n_after} rows"
        )
    # The options' correlations are square.
    cells = n_units * n * m + (n * n + m * m) * (n_units > 1)
    job = f"estimating {n_units} tables of {n} x {m}"
    check_memory(8 * _WORKING_ARRAYS * cells, job, "pool small options, or merge units")
    a, b = _as_votes(a, before, "before"), _as_votes(b, after, "after")
    single = is_single_precision(before) or is_single_precision(after)
    a, b = _balanced(a, b, (n + m) * np.finfo(np.float32 if single else np.float64).eps)
    if not (is_labelled(before) or is_labelled(after)):
        return Margins(a, b, n, m, None, None, None)
    import pandas as pd

    def options(side: Array, name: str, count: int, width: int, extra: str) -> Any:
        labels = side.axes[-1] if is_labelled(side) else pd.RangeIndex(count)
        if width > count:
            labels = pd.Index([*labels, extra], name=labels.name, tupleize_cols=False)
        if labels.has_duplicates:
            raise ValueError(f"{name} repeats the option {listing(labels[labels.duplicated()])}")
        return labels

    rows = options(before, "before", n, a.shape[1], ENTERING)
    columns = options(after, "after", m, b.shape[1], LEAVING)
    return Margins(a, b, n, m, tables[0].index if tables else pd.RangeIndex(1), rows, columns)


def _as_table(side: Array, name: str) -> Floats:
    votes = as_floats(side, name)
    if votes.ndim not in (1, 2) or votes.size == 0:
        raise ValueError(
            f"{name} must be a table of units by options, or a vector of totals, "
            f"but has shape {votes.shape}"
        )
    return votes


def _as_votes(votes: Floats, side: Array, name: str) -> Floats:
    """Check the numbers of `side`, and return a copy with two axes."""
    check_nonnegative(votes, name)
    with np.errstate(over="ignore"):
        total = votes.sum()
    if not 0 < total < MOST_VOTES:
        raise ValueError(f"{name} must sum to more than 0 and less than 1e300, not {total:g}")
    votes = np.array(votes, ndmin=2, order="C")
    axes = [None, None, *side.axes][-2:] if is_labelled(side) else [None, None]
    for kind, lines, labels in zip(("row", "column"), (votes, votes.T), axes, strict=True):
        if len(lines) > 2 and len(found := _seeming_totals(lines, labels)):
            which = listing(found if labels is None else labels[found])
            message = f"{kind} {which} of {name} may be a total, but is counted; if so, drop it"
            warnings.warn(message, UserWarning, stacklevel=4)
    return votes


def _seeming_totals(lines: Floats, labels: Any) -> Indices:
    suspect = find_sums(lines, apart=False)
    if labels is not None:
        suspect |= called_sums(lines, labels)
    largest = lines.sum(axis=1).argmax()
    if lines.shape[1] > 1 and np.allclose(2 * lines[largest], lines.sum(axis=0), 1e-9, 0):
        suspect[largest] = True
    return np.flatnonzero(suspect)


def is_whole(votes: Floats) -> bool:
    """Say whether all are whole numbers."""
    return bool((votes == np.floor(votes)).all())


def _balanced(a: Floats, b: Floats, rounding: float) -> tuple[Floats, Floats]:
    """Add a column to `a` if any unit grows, and one to `b` if any shrinks."""
    first, second = a.sum(axis=1), b.sum(axis=1)
    change = second - first
    if not (is_whole(a) and is_whole(b)) or first.max() > 2**53:
        level = (np.abs(change) <= rounding * first) & (second > 0)
        b[level] *= (first[level] / second[level])[:, None]
        change[level] = 0.0
    if (change > 0).any():
        a = np.column_stack([a, np.maximum(change, 0.0)])
    if (change < 0).any():
        b = np.column_stack([b, np.maximum(-change, 0.0)])
    return a, b
