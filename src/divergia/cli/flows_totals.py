"""Keep subtotals, electorates and other figures that are not votes out of a result."""

import re
from typing import Any

import numpy as np
import pandas as pd

from divergia._core.arrays import Floats, Indices
from divergia.cli.options import Source
from divergia.cli.tables import is_named
from divergia.cli.tables.labels import listing
from divergia.cli.tables.table import note
from divergia.cli.tables.totals import without_totals

_SUM_NAME = re.compile(r"\b((sub-?)?total[es]?|summe|(ins)?gesamt|zusammen)\b", re.I)
_HEADCOUNT_NAME = re.compile(
    r"(eligible|registered|electorate|electors|enrolled|turnout|valid|ballots|votes cast|voters"
    r"|(wahl|stimm)berechtigte?|w\u00e4hler|w\u00e4hlende|g\u00fcltige?|inscrits|votants|exprim\u00e9s"
    r"|censo|votantes|elettori|votanti)( (voters|votes|cast|stimmen))?( /.*|[ \d]*)",
    re.I,
)
# Smaller sums of neighbours come about by chance.
_SMALLEST_SUM = 100
# So many of the largest rows are compared with every run of rows, not only with those beside them.
_MOST_SOUGHT = 100
_SUSPICIOUS_SIZE = 30


def without_subtotals(frame: Any, source: Source) -> tuple[Indices, Indices]:
    """Return the positions of the rows and the columns that hold votes.

    The reader's rules come first. Results also have sums above their parts or in a block of their
    own, sums of sums, and counts of the electorate, which is no sum at all.
    """
    kept = [np.arange(size) for size in frame.shape]
    if source.totals == "keep":
        return kept[0], kept[1]
    names = [_names(axis) for axis in frame.axes]
    plain = pd.DataFrame(frame.to_numpy(), *names)
    left = without_totals(plain, source)
    kept = [np.flatnonzero(names[side].isin(left.axes[side])) for side in (0, 1)]
    for axis, kind in enumerate(("row", "column")):
        values = np.moveaxis(frame.to_numpy(np.float64)[np.ix_(*kept)], axis, 0)
        labels = names[axis][kept[axis]]
        suspect = _sums(values)
        for place, label in enumerate(labels):
            text = label.replace("_", " ")
            named = _SUM_NAME.search(text) or (axis and _HEADCOUNT_NAME.fullmatch(text))
            # A party may have such a word in its name, but is not as large as a sum.
            suspect[place] |= bool(named) and values[place].sum() >= np.median(values.sum(axis=1))
        if axis and (suspect.any() or left.shape[1] < frame.shape[1]):
            # A column that is never below the total of the rest is a wider count.
            rest = values[~suspect].sum(axis=0) - values
            dropped = np.delete(frame.to_numpy()[kept[0]], kept[1], axis=1).T
            widest = np.vstack([values[suspect], dropped]).max(axis=0)
            suspect |= ((values >= widest) & (widest >= rest)).all(axis=1) & values.any(axis=1)
        if suspect.any() and source.totals != "drop":
            flags = [source.flag("totals", how) for how in ("drop", "keep")]
            raise source.error(
                f"the {kind}s {listing(labels[suspect])} may be totals, not votes; pass "
                f"{flags[0]} or {flags[1]}" + ", and name an --electorate" * axis
            )
        if suspect.any():
            note(source, f"left out as totals the {kind}s {listing(labels[suspect])}")
        kept[axis] = kept[axis][~suspect]
    _note_giants(plain.iloc[kept[0], kept[1]], source)
    return kept[0], kept[1]


def _note_giants(frame: Any, source: Source) -> None:
    """Point out what is as large as a total, though nothing shows that it is one."""
    sizes = frame.sum(axis=1)
    if (huge := sizes > _SUSPICIOUS_SIZE * sizes[sizes > 0].median()).any():
        note(source, f"counted the very large units {listing(frame.index[huge])}; --drop any total")
    leads = frame.ge(sizes / 2, axis=0).all()
    if leads.any() and len(frame) > 2 and frame.shape[1] > 2:
        what = f"{listing(frame.columns[leads])} as an option, with a majority in every unit"
        note(source, f"counted {what}; if it is not votes, use --drop or --electorate")


def refuse_percentages(frame: Any, source: Source) -> None:
    """Refuse columns of percentages among counts, unless the user chose them."""
    if source.columns is not None or not is_named(frame.columns):
        return
    whole = (frame % 1 == 0).all().to_numpy()
    shares = ~whole & (frame <= 100).all().to_numpy() & (frame.loc[:, whole] > 100).any(axis=None)
    if shares.any():
        raise source.error(
            f"the columns {listing(frame.columns[shares])} may hold percentages; leave them out "
            "with --drop, or choose the votes with --columns"
        )


def _names(axis: Any) -> Any:
    """Return distinct texts for an axis, so that a label also tells a position."""
    labels = [" / ".join(filter(None, x)) if isinstance(x, tuple) else x for x in axis]
    if not is_named(axis):
        labels = [f"number {place + 1}" for place in range(len(axis))]
    repeats = pd.Series(labels).groupby(labels).cumcount()
    return pd.Index([f"{x} ({k + 1})" if k else x for x, k in zip(labels, repeats, strict=True)])


def _sums(values: Floats) -> Any:
    """Mark the rows that are the sum of a run of other rows, innermost sums first."""
    found = np.zeros(len(values), bool)
    while len(new := _sums_of_runs(values[~found], bool(found.any()))):
        found[np.flatnonzero(~found)[new]] = True
    return found


def _sums_of_runs(values: Floats, has_subtotals: bool) -> list[int]:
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
    if not found:
        starts, telling = np.arange(len(values)), rows[filled[rows] >= 3]
        for row in telling[np.argsort(-sizes[telling])[:_MOST_SOUGHT]]:
            # With three numbers to agree, only a few runs can be tried before one does by chance.
            if filled[row] > 3 or len(values) < 200:
                beside = starts if not has_subtotals else starts[sizes != sizes[row]]
                found.update(matches(np.full(len(beside), row), beside))
    return sorted(found)
