"""Find the totals and subtotals among rows or columns of votes."""

import re
from typing import Any

import numpy as np

from divergia._core.arrays import Floats, Indices, Mask

_SUM_NAME = re.compile(r"\b((sub-?)?total[es]?|summe|(ins)?gesamt|zusammen)\b", re.I)
# Every such name holds one of these, which are far quicker to look for.
_STEMS = ("total", "summe", "gesamt", "zusammen")
# Smaller sums of neighbours come about by chance.
_SMALLEST_SUM = 100
# So many of the largest rows are compared with every run of rows, not only with those beside them.
_MOST_SOUGHT = 100
_SCREENED = 8


def called_sums(values: Floats, labels: Any) -> Mask:
    """Mark the rows named as totals. A party may have such a name, but is not as large as a sum."""
    texts = [str(label).replace("_", " ") for label in labels.tolist()]
    whole_text = " ".join(texts).lower()
    if not any(stem in whole_text for stem in _STEMS):
        return np.zeros(len(texts), bool)
    named, sizes = [bool(_SUM_NAME.search(text)) for text in texts], values.sum(axis=1)
    return np.asarray(np.array(named, bool) & (sizes >= np.median(sizes)))


def scattered_sums(values: Floats) -> Mask:
    """Mark the rows that are the sum of any others, as a bloc is. The rows must be long."""
    found, sizes = np.zeros(len(values), bool), values.sum(axis=1)
    scaled = values / (values.max(initial=0.0) or 1.0)
    gram = scaled @ scaled.T
    for row in np.flatnonzero((sizes >= _SMALLEST_SUM) & (np.count_nonzero(values, axis=1) > 4)):
        parts = np.flatnonzero((values <= values[row]).all(axis=1) & (sizes < sizes[row]))
        if len(parts) > 1:
            weights = np.linalg.lstsq(gram[np.ix_(parts, parts)], gram[parts, row])[0]
            found[row] = np.allclose(values[parts[weights > 0.5]].sum(axis=0), values[row], 1e-9, 0)
    return found


def find_sums(values: Floats, *, apart: bool = True) -> Any:
    """Mark the rows that are the sum of a run of other rows, innermost sums first.

    With `apart`, the run need not be next to its sum, which takes longer.
    """
    found = np.zeros(len(values), bool)
    while len(new := _sums_of_runs(values[~found], bool(found.any()), apart)):
        found[np.flatnonzero(~found)[new]] = True
    return found


def _sums_of_runs(values: Floats, has_subtotals: bool, apart: bool) -> list[int]:
    sizes, filled = values.sum(axis=1), np.count_nonzero(values, axis=1)
    running = np.vstack([np.zeros(values.shape[1]), values.cumsum(axis=0)])
    ends, seen = running.sum(axis=1), np.concatenate([[0], np.cumsum(sizes > 0)])
    slack = 1e-12 * ends[-1]

    def matches(rows: Indices, starts: Indices) -> Any:
        stops = np.searchsorted(ends, ends[starts] + sizes[rows] - slack).clip(max=len(values))
        fits = np.abs(ends[stops] - ends[starts] - sizes[rows]) <= slack
        # A row may repeat another by chance, unless the file is known to hold subtotals.
        fits &= seen[stops] - seen[starts] >= np.where(has_subtotals & (starts < rows), 1, 2)
        fits &= (rows < starts) | (rows >= stops)
        rows, starts, stops = rows[fits], starts[fits], stops[fits]
        return rows[(np.abs(running[stops] - running[starts] - values[rows]) <= slack).all(axis=1)]

    rows = np.flatnonzero((sizes >= _SMALLEST_SUM) & (filled >= 2))
    above = np.searchsorted(ends, ends[rows] - sizes[rows] - slack)
    found = {*matches(rows, rows + 1), *matches(rows, above)}
    if apart and not found:
        telling, openings = rows[filled[rows] >= 3], (values[:-1] + values[1:]).T[:_SCREENED].copy()
        for row in telling[np.argsort(-sizes[telling])[:_MOST_SOUGHT]]:
            # With three numbers to agree, only a few runs can be tried before one does by chance.
            if filled[row] > 3 or len(values) < 200:
                # A run's first two rows cannot exceed its sum, which rules out most starts.
                small = (openings <= values[row, :_SCREENED, None] + slack).all(axis=0)
                starts = np.flatnonzero(small & ~(has_subtotals & (sizes[:-1] == sizes[row])))
                found.update(matches(np.full(len(starts), row), starts))
    return sorted(found)
