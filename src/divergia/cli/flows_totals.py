"""Keep subtotals, electorates and other figures that are not votes out of a result."""

import re
from typing import Any

import numpy as np
import pandas as pd

from divergia._core.arrays import Indices
from divergia.cli.options import Source
from divergia.cli.tables import is_named
from divergia.cli.tables.labels import listing
from divergia.cli.tables.table import note
from divergia.cli.tables.totals import without_totals
from divergia.flows.totals import called_sums, find_sums, scattered_sums

_HEADCOUNT_NAME = re.compile(
    r"(eligible|registered|electorate|electors|enrolled|turnout|valid|ballots|votes cast|voters"
    r"|(wahl|stimm)berechtigte?|w\u00e4hler|w\u00e4hlende|g\u00fcltige?|inscrits|votants|exprim\u00e9s"
    r"|censo|votantes|elettori|votanti)( (voters|votes|cast|stimmen))?( /.*|[ \d]*)",
    re.I,
)
_PERCENT_NAME = re.compile(r"%|\b(per ?cent(age)?|prozent|pct|share|anteil)\b", re.I)
_SUSPICIOUS_SIZE = 30
# Fewer distinct counts may recur in both results by chance.
_FEWEST_CODES = 6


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
    kept = [names[side].get_indexer(left.axes[side]) for side in (0, 1)]
    for axis, kind in enumerate(("row", "column")):
        values = np.moveaxis(frame.to_numpy(np.float64)[np.ix_(*kept)], axis, 0)
        labels = names[axis][kept[axis]]
        suspect = find_sums(values) | called_sums(values, labels)
        if axis:
            named = [bool(_HEADCOUNT_NAME.fullmatch(label.replace("_", " "))) for label in labels]
            sizes = values.sum(axis=1)
            suspect |= np.array(named, bool) & (sizes >= np.median(sizes))
        if axis and (suspect.any() or left.shape[1] < frame.shape[1]):
            # A column that is never below the total of the rest is a wider count.
            rest = values[~suspect].sum(axis=0) - values
            dropped = np.delete(frame.to_numpy()[kept[0]], kept[1], axis=1).T
            widest = np.vstack([values[suspect], dropped]).max(axis=0)
            suspect |= ((values >= widest) & (widest >= rest)).all(axis=1) & values.any(axis=1)
        if axis:
            suspect[~suspect] = scattered_sums(values[~suspect])
        if suspect.any() and source.totals != "drop":
            raise source.error(
                f"the {kind}s {listing(labels[suspect])} may be totals, not votes; pass "
                + source.choices("totals", "drop", "keep")
                + ", and name an --electorate" * axis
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
    whole = (frame == np.floor(frame)).all().to_numpy()
    named = np.array([bool(_PERCENT_NAME.search(name.replace("_", " "))) for name in frame.columns])
    among_counts = (frame.loc[:, whole] > 100).any(axis=None)
    shares = (named | ~whole) & (frame <= 100).all().to_numpy() & among_counts
    if shares.any():
        raise source.error(
            f"the columns {listing(frame.columns[shares])} may hold percentages; leave them out "
            "with --drop, or choose the votes with --columns"
        )


def refuse_codes(before: Any, after: Any, source: Source) -> None:
    """Refuse a column whose numbers differ between units but recur in both results."""
    codes = [
        name
        for name in before.columns.intersection(after.columns)
        if before[name].is_unique
        and after[name].is_unique
        and before[name].isin(after[name]).sum() >= max(0.8 * len(before), _FEWEST_CODES)
    ]
    if codes and not before.equals(after):
        raise source.error(
            f"the columns {listing(codes)} hold the same numbers in both results, as a unit's code "
            "would; name them with --id or --drop, or choose the votes with --columns"
        )


def _names(axis: Any) -> Any:
    """Return distinct texts for an axis, so that a label also tells a position."""
    labels = [" / ".join(filter(None, x)) if isinstance(x, tuple) else x for x in axis.tolist()]
    if not is_named(axis):
        labels = [f"number {place + 1}" for place in range(len(axis))]
    if len(set(labels)) == len(labels):
        return pd.Index(labels)
    repeats = pd.Series(labels).groupby(labels).cumcount()
    return pd.Index([f"{x} ({k + 1})" if k else x for x, k in zip(labels, repeats, strict=True)])
