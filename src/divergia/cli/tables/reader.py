"""Read a file as a table of cells, or as labelled numbers."""

import re
from typing import Any

import numpy as np
import pandas as pd

from divergia.cli.options import Source
from divergia.cli.tables.arrays import holds_arrays
from divergia.cli.tables.bulk import read_bulk
from divergia.cli.tables.formats import array_table, load, load_array
from divergia.cli.tables.labels import announces_labels, is_named, joined, listing
from divergia.cli.tables.layout import find_table
from divergia.cli.tables.numbers import convert, decimal_mark, is_code, is_missing, is_number
from divergia.cli.tables.table import Table, matching, note
from divergia.cli.tables.text import split_text
from divergia.cli.tables.totals import without_totals

# A number with a unit or a currency sign is a mistake to report, not text to pass over.
_QUANTITY = re.compile(r"\W{0,2}\d[\d., ]*\D{0,4}")


def read_table(source: Source) -> Table:
    """Return a file's cells under their column names, with titles and footnotes passed over."""
    loaded = load(source)
    if isinstance(loaded, bytes):
        loaded = read_bulk(loaded, source) or split_text(loaded, source)
    table = loaded if isinstance(loaded, Table) else find_table(loaded, source)
    if not (table.columns and len(table.lines)):
        raise source.error("it is empty")
    return table


def read_numbers(source: Source, **rules: Any) -> Any:
    """Return `to_numbers` of a file's table."""
    return to_numbers(read_table(source), **rules)


def read_matrix(source: Source, **rules: Any) -> Any:
    """Return `read_numbers`, but leave an array file as it is stored, for the library to check.

    So the answer is a DataFrame, a SciPy CSR array, or a NumPy array of two or more axes.
    """
    if not (holds_arrays(source) and source.path.stat().st_size):
        return read_numbers(source, **rules)
    array = load_array(source)
    if array.ndim < 2 or (array.ndim == 2 and (source.columns or source.labels or source.drop)):
        return to_numbers(array_table(array, source), **rules)
    if source.columns or source.labels:
        raise source.error("a stack of matrices has no columns for --columns or --labels")
    if 0 in array.shape:
        raise source.error("it is empty")
    return array


def to_numbers(
    table: Table,
    *,
    missing: float | None = None,
    infinite: bool = False,
    negative: bool = True,
    levels: int = 1,
) -> Any:
    """Return a table's numbers as a DataFrame, less any totals.

    An axis that the file does not label is a RangeIndex. Floats of 32 bits stay so.

    Parameters
    ----------
    missing : float, optional
        What an empty or 'n/a' cell stands for. By default it is an error. NaN may stand for
        some cells, but not for a whole row or column.
    infinite, negative : bool
        Whether +inf, and numbers below zero, are allowed.
    levels : int
        Label columns wanted. One label, the default, joins as many as it takes to tell rows apart;
        more give a MultiIndex.
    """
    source = table.source
    labels = label_columns(table, levels)
    others = [column for column in range(table.width) if column not in labels]
    texts = [column for column in others if _is_text(table, column, levels)]
    columns = numeric = sorted(set(others) - set(texts))
    if source.columns is not None:
        columns = [column for column in table.find(source.columns) if column not in labels]
    elif texts:
        note(source, f"passed over the columns {listing(map(table.name, texts))} as text")
    index = _row_labels(table, labels, levels)
    rows, columns = _without_dropped(table, index, columns)
    if not (columns and len(index[rows])):
        advice = "check --separator, --header-rows and --columns"
        raise source.error(f"found no numbers to read; {advice}")
    decimal = decimal_mark(table, [*columns, *numeric])
    parts = [convert(table, column, rows, decimal) for column in columns]
    single = all(part.dtype == np.float32 for part in parts)
    # Whole columns copy much faster than interleaved ones.
    values: Any = np.stack(parts, dtype=np.float32 if single else np.float64).T

    def refuse(faulty: Any, problem: str) -> None:
        if faulty.any():
            row, place = np.unravel_index(faulty.argmax(), faulty.shape)
            name = table.name(columns[place])
            raise source.error(f"the number in column {name!r} {problem}", table.lines[rows][row])

    absent = np.isnan(values)
    if missing != 0 and table.names and absent[0].all() and len(columns) > 1:
        advice = f"if it belongs to the header, pass {source.flag('header-rows', 2)}"
        raise source.error(f"its numbers are missing; {advice}", table.lines[rows][0])
    if missing is None:
        refuse(absent, "is missing" + "; write inf for a forbidden pair" * infinite)
    elif np.isnan(missing):
        for axis, kind in enumerate(("column", "row")):
            advice = f"is missing, as is the whole {kind}; fill it in, or leave it out with --drop"
            refuse(absent & absent.all(axis=axis, keepdims=True), advice)
    else:
        values[absent] = missing
    refuse(np.isneginf(values) if infinite else np.isinf(values), "is infinite")
    if not negative:
        refuse(values < 0, "is negative")
    names = None if table.names is None else [table.name(column) for column in columns]
    index = index[rows] if labels else None
    return without_totals(pd.DataFrame(values, index, names, copy=False), source)


def label_columns(table: Table, levels: int = 1) -> list[int]:
    """Return the first `levels` columns of text, and as many more as tell the rows apart."""
    source = table.source
    if source.labels is not None:
        return table.find(source.labels)
    chosen = table.find(source.columns or ())
    texts = [column for column in range(table.width) if _is_text(table, column, levels)]
    # Asking for a column by name reads it as numbers, unless it plainly holds none.
    texts = [c for c in texts if c not in chosen or not is_number(table.columns[c][0])]
    if len(texts) > levels:
        texts = [column for column in texts if not _counts_rows(table, column)] or texts
    labels = texts[:levels]
    for column in texts[levels:]:
        if levels == 1 and len(set(zip(*map(table.text, labels), strict=True))) < len(table.lines):
            labels.append(column)
    return labels


def _counts_rows(table: Table, column: int) -> bool:
    """Say whether a column is the row numbers that pandas writes, which real labels outrank."""
    unnamed = table.names is not None and not table.names[column]
    return unnamed and all(map(str.isdecimal, table.text(column)))


def _is_text(table: Table, column: int, levels: int) -> bool:
    cells = table.columns[column]
    if table.names is not None and table.width > 1:
        name = table.names[column]
        is_index = name.startswith("__index_level_") or name.lower() == "id"
        # As in 'zone,11,12', where the rows too are known by number.
        is_corner = (
            column == 0 and not name.isdecimal() and all(map(str.isdecimal, table.names[1:]))
        )
        if (
            is_index
            or is_corner
            or (column == 0 and not name)
            or (column < levels and announces_labels(name))
        ):
            return True
    if cells.dtype != object:
        return False
    sample = [str(cell).strip() for cell in cells[:: len(cells) // 24 + 1] if not is_missing(cell)]
    if column == 0 and table.width > 1:
        padded = any(map(is_code, sample))
        mostly_words = 2 * sum(map(is_number, sample)) < len(sample)
        return padded or (mostly_words and not all(map(_QUANTITY.fullmatch, sample)))
    return bool(sample) and not any(is_number(x) or _QUANTITY.fullmatch(x) for x in sample)


def _row_labels(table: Table, labels: list[int], levels: int) -> Any:
    texts = [table.text(column) for column in labels]
    if not labels:
        return pd.RangeIndex(len(table.lines))
    if levels > 1:
        return pd.MultiIndex.from_arrays(texts, names=[*map(table.name, labels)])
    name = " / ".join(table.names[column] for column in labels) if table.names else None
    return pd.Index(joined(texts), name=name)


def _without_dropped(table: Table, index: Any, columns: list[int]) -> tuple[Any, list[int]]:
    """Return the rows and columns that --drop leaves."""
    if not table.source.drop:
        return slice(None), columns
    rows = np.ones(len(index), dtype=bool)
    for text in table.source.drop:
        gone = set(matching(text, table.names or []))
        columns = [column for column in columns if column not in gone]
        levels = range(index.nlevels if is_named(index) else 0)
        found = [row for k in levels for row in matching(text, index.get_level_values(k).tolist())]
        rows[found] = False
        if not (gone or found):
            note(table.source, f"it has no row or column {text!r} to --drop")
    return rows, columns
