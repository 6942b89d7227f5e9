"""Keep totals and subtotals from being counted as data."""

import re
from typing import Any

import numpy as np

from divergia._core.arrays import Floats
from divergia.cli.options import Source
from divergia.cli.tables.labels import is_named, listing
from divergia.cli.tables.table import note

_TOTAL = re.compile(
    r"\b((grand |sub-?)?tota(ls?|le|al|ux)|sum(me|a)?|(ins)?gesamt\w*|zusammen|^all$)\b", re.I
)
# Every such name holds one of these, which are far quicker to look for.
_STEMS = ("tota", "sum", "gesamt", "zusammen", "all")
# Published totals are often sums of the unrounded figures.
_ROUNDING = 0.005


def without_totals(frame: Any, source: Source) -> Any:
    """Drop rows and columns that are called totals and add up; ask about those that do one only."""
    if source.totals == "keep":
        return frame
    for axis, kind in enumerate(("row", "column")):
        if not is_named(frame.axes[axis]):
            continue
        labels = [x if isinstance(x, str) else " / ".join(x) for x in frame.axes[axis].tolist()]
        values = np.moveaxis(frame.to_numpy(), axis, 0)
        with np.errstate(all="ignore"):
            sure, doubtful = _find_totals(values, labels, kind)
        if doubtful and source.totals != "drop":
            flags = source.choices("totals", "drop", "keep")
            suspects = listing(labels[i] for i in doubtful)
            raise source.error(f"the {kind}s {suspects} may be totals, not data; pass {flags}")
        if dropped := sorted(sure + doubtful):
            note(source, f"left out as totals the {kind}s {listing(labels[i] for i in dropped)}")
            frame = frame.take(np.delete(np.arange(len(labels)), dropped), axis=axis)
    return frame


def _called_totals(labels: list[str]) -> set[int]:
    text = "\n".join(labels).lower()
    if not any(stem in text for stem in _STEMS):
        return set()
    return {i for i, label in enumerate(labels) if _TOTAL.search(label.replace("_", " "))}


def _find_totals(values: Floats, labels: list[str], kind: str) -> tuple[list[int], list[int]]:
    """Return the rows that are surely totals, and those that may be."""
    called = _called_totals(labels)
    sizes: Any = values.sum(axis=1, dtype=np.float64, where=np.isfinite(values))
    found = []

    def adds_up(row: int, parts: Any) -> bool:
        total, sums = values[row], np.nansum(values[parts], axis=0, dtype=np.float64)
        if row in called:
            return bool(np.allclose(np.nan_to_num(total, posinf=np.inf), sums, _ROUNDING, 0))
        # With no name to go by, chance must be ruled out.
        telling = np.isfinite(total) & (total != 0)
        agree = np.isclose(total, sums, 1e-9, 0)[telling]
        return bool(agree.sum() >= (3 if labels[row] else 1) and agree.mean() > 0.8)

    start, running = 0, 0.0
    # Most tables have no row near the sum of all above it, and need no loop.
    any_close = np.isclose(np.cumsum(sizes)[:-1], sizes[1:], _ROUNDING, 0).any()
    for row, size in enumerate(sizes.tolist() if any_close else []):
        is_close = abs(size - running) <= _ROUNDING * abs(size) and row - start > (
            row not in called
        )
        if is_close and adds_up(row, slice(start, row)):
            found.append(row)
            start, running = row + 1, 0.0
        else:
            running += size
    for row in sorted({0, len(labels) - 1, *sorted(called)[:20]} - set(found)):
        others = np.delete(np.arange(len(labels)), [row, *found])
        if len(others) > 1 and adds_up(row, others):
            found.append(row)
    plainly = {row for row in called if _TOTAL.fullmatch(labels[row].rstrip(":"))}
    # 'Total Energies' may equal a sum by chance in one cell, but not in three.
    sure = [i for i in found if i in plainly or (i in called and np.count_nonzero(values[i]) > 2)]
    # A column called 'total' that is no sum is a measurement like any other.
    named = plainly if kind == "row" else set()
    return sure, sorted({*found, *(i for i in named if labels[i].lower() != "all")} - set(sure))
