"""Labels as people type them: the same whatever their case or spacing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

# What a spreadsheet would run as a formula, perhaps already behind apostrophes.
_FORMULA = re.compile(r"'*(?![-+]?[\d.]+$)[-=+@\t\r].", re.DOTALL)
# Column names that announce labels, even where the labels are numbers.
_LABEL_NAME = re.compile(
    r"(.*[ _.])?id|idx|index|__index_level_\d+__|unnamed: 0|#|nr\.?|no\.|code|key|label|name"
    r"|from|to|source|target|origin|destination|child|parent",
    re.IGNORECASE,
)


def as_label(cell: Any) -> str:
    """Return a cell as text with single spaces."""
    if not isinstance(cell, str) and pd.isna(cell):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return unicodedata.normalize("NFC", " ".join(str(cell).replace("\0", "").split()))


def as_labels(cells: list[Any]) -> list[str]:
    """Return `as_label` of each cell. One look at all of them finds most columns tidy."""
    if set(map(type, cells)) == {str}:
        text = " ".join(cells)
        if text.isprintable() and text == as_label(text):
            return cells
    return [*map(as_label, cells)]


def joined(levels: Sequence[Iterable[str]]) -> list[str]:
    """Return one label for each row of several columns of labels."""
    if len(levels) == 1:
        return list(levels[0])
    return [" / ".join(filter(None, parts)) for parts in zip(*levels, strict=True)]


def from_inert(text: str) -> str:
    """Undo `as_inert`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def as_inert(label: str) -> str:
    """Put an apostrophe before text that a spreadsheet opening a CSV file would evaluate."""
    return f"'{label}" if _FORMULA.match(label) else label


def key(label: object) -> str:
    """Return what is left of a label without case and spacing."""
    return "".join(unicodedata.normalize("NFKC", str(label)).casefold().split())


def announces_labels(name: str) -> bool:
    """Say whether a column of this name holds labels, as 'id' does."""
    return _LABEL_NAME.fullmatch(name) is not None


def is_named(axis: Any) -> bool:
    """Say whether a DataFrame's index or columns came from the file, or are mere positions."""
    return not isinstance(axis, pd.RangeIndex)


def listing(labels: Iterable[object], most: int = 5) -> str:
    """Quote the first few labels, for a message."""
    quoted = [repr(label if len(label) <= 60 else f"{label[:57]}...") for label in map(str, labels)]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def align(labels: Sequence[str], wanted: Sequence[str], here: str, there: str) -> list[int]:
    """Return the position among `labels` of each of `wanted`; the two must pair off.

    Identical labels pair first, so 'a' and 'A' may be distinct. `here` and `there` say in
    messages where the two lists come from.

    >>> align(["new york", "OSLO"], ["Oslo", "New  York"], "a.csv", "b.csv")
    [1, 0]
    """
    shared = set(labels) & set(wanted)

    def keyed(group: Sequence[str], place: str) -> dict[tuple[bool, str], int]:
        keys = [(True, label) if label in shared else (False, key(label)) for label in group]
        counts = Counter(keys)
        if len(counts) < len(keys):
            if counts[True, ""] + counts[False, ""] > 1:
                raise ValueError(f"labels are missing in {place}")
            twins = dict.fromkeys(x for x, k in zip(group, keys, strict=True) if counts[k] > 1)
            raise ValueError(f"{listing(twins)}: repeated in {place}, so labels cannot be matched")
        return {k: position for position, k in enumerate(keys)}

    ours, theirs = keyed(labels, here), keyed(wanted, there)
    strays = [
        f"{listing(alone)} only in {place}"
        for alone, place in (
            ([labels[i] for k, i in ours.items() if k not in theirs], here),
            ([wanted[i] for k, i in theirs.items() if k not in ours], there),
        )
        if alone
    ]
    if strays:
        raise ValueError(f"labels do not match: {'; '.join(strays)}")
    return [ours[k] for k in theirs]
