"""A table's cells under their column names, before any is read as a number."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

from divergia.cli.options import Source
from divergia.cli.tables.labels import as_labels, key, listing

Row: TypeAlias = tuple[int, list[Any]]


@dataclass(frozen=True)
class Sheet:
    """Rows of cells with their line numbers, titles and all. An empty cell is ''."""

    rows: list[Row]
    separator: str | None = None


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length: numeric arrays, or object arrays of text and numbers.

    Attributes
    ----------
    names : list of str, or None if the file has no header
    lines : array of int
        Where each row stands in the file, from 1.
    separator : str, or None if the file has none
    decimal : str, or None while the decimal mark is still to be judged
    """

    source: Source
    columns: list[NDArray[Any]]
    names: list[str] | None
    lines: NDArray[Any]
    separator: str | None = None
    decimal: str | None = None

    def name(self, column: int) -> str:
        """Return a column's name or, if it has none, its number."""
        return (self.names and self.names[column]) or str(column + 1)

    def text(self, column: int) -> list[str]:
        """Return a column as labels."""
        return as_labels(self.columns[column].tolist())

    def find(self, wanted: Iterable[str]) -> list[int]:
        """Return the columns meant by names, patterns, numbers from 1 and ranges of them."""
        found = []
        for text in wanted:
            columns = matching(text, self.names or [])
            span = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", text)
            if not columns and span:
                first, last = int(span[1]), int(span[2] or span[1])
                columns = list(range(first - 1, last)) if 0 < first <= last <= self.width else []
            if not columns:
                names = listing(map(self.name, range(self.width)), most=12)
                raise self.source.error(f"there is no column {text!r}, only {names}")
            found += columns
        return list(dict.fromkeys(found))

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.columns)


def matching(text: str, labels: Sequence[str]) -> list[int]:
    """Return where `text` stands: exactly, or else whatever the case and with * for anything."""
    pattern = re.compile(".*".join(map(re.escape, key(text).split("*"))))
    exact = [i for i, label in enumerate(labels) if label == text]
    return exact or [i for i, label in enumerate(labels) if pattern.fullmatch(key(label))]


def note(source: Source, message: str) -> None:
    """Tell the user of something in a file that was passed over or assumed."""
    warnings.warn(f"{source.path}: {message}", UserWarning, stacklevel=2)
