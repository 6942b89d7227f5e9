"""Numbers as people write them: either decimal mark, with or without thousands separators."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from divergia.cli.tables.table import Table

MISSING = frozenset(["", "-", "\N{EN DASH}", "na", "n/a", "#n/a", "nan", "null", "none"])
_GAPS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"


def _grammar(decimal: str, thousands: str) -> tuple[re.Pattern[str], dict[int, Any]]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}{_GAPS}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?"
    pattern = rf"[-+\N{{MINUS SIGN}}]?(?:{digits}|inf|infinity|\N{{INFINITY}})"
    plain = {decimal: ".", "\N{MINUS SIGN}": "-", "\N{INFINITY}": "inf"}
    return re.compile(pattern, re.I), str.maketrans(dict.fromkeys(thousands + _GAPS) | plain)


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def parse(cell: Any, decimal: str) -> float | None:
    """Return a cell's number, NaN if it is marked as missing, or None if it is other text.

    >>> parse("1.234,5", ","), parse("1,5", ".")
    (1234.5, None)
    """
    if not isinstance(cell, str):
        return float(cell)
    pattern, plain = _GRAMMARS[decimal]
    text = cell.strip()
    if pattern.fullmatch(text):
        return float(text.translate(plain))
    return math.nan if text.lower() in MISSING else None


def is_missing(cell: Any) -> bool:
    """Say whether a cell is empty or says that it is, as 'n/a' does."""
    return cell.strip().lower() in MISSING if isinstance(cell, str) else bool(cell != cell)


def is_number(cell: Any) -> bool:
    """Say whether a cell is a number under either decimal mark."""
    return not is_missing(cell) and (parse(cell, ".") is not None or parse(cell, ",") is not None)


def is_code(text: str) -> bool:
    """Say whether digits have a leading zero, which no number needs."""
    return text.isdecimal() and text.startswith("0") and len(text) > 1


def telling_mark(cells: Iterable[Any]) -> str | None:
    """Return the decimal mark of the first cell that is a number under one mark only."""
    for cell in filter(_has_mark, cells):
        point, comma = parse(cell, "."), parse(cell, ",")
        if (point is None) != (comma is None):
            return "," if point is None else "."
    return None


def decimal_mark(table: Table, columns: Sequence[int]) -> str:
    """Return the mark that holds for a whole file, or ask for it if that matters."""
    texts = [table.columns[c] for c in dict.fromkeys(columns) if table.columns[c].dtype == object]
    if known := table.source.decimal or table.decimal or telling_mark(chain.from_iterable(texts)):
        return known
    for cells in texts:
        for line, cell in zip(table.lines, cells, strict=True):
            # Nobody who separates cells by commas separates thousands by points.
            if _has_mark(cell) and (table.separator != "," or "," in cell) and is_number(cell):
                readings = f"{parse(cell, '.'):g} or {parse(cell, ','):g}"
                flags = table.source.choices("decimal", ".", ",")
                raise table.source.error(
                    f"{cell!r} may be {readings}; pass {flags} to say which", line
                )
    return "."


def _has_mark(cell: Any) -> bool:
    return isinstance(cell, str) and ("." in cell or "," in cell)


def convert(table: Table, column: int, rows: Any, decimal: str) -> NDArray[Any]:
    """Return the chosen rows of a column as numbers, with NaN where one is missing."""
    cells = table.columns[column][rows]
    if cells.dtype != object:
        return np.asarray(cells)
    if decimal == ".":
        with suppress(ValueError):
            return np.asarray(cells, dtype=np.float64)
    numbers = [parse(cell, decimal) for cell in cells.tolist()]
    if None not in numbers:
        return np.array(numbers)
    row = numbers.index(None)
    advice = (
        f" when the decimal mark is {decimal!r}; use one mark throughout"
        if is_number(cells[row])
        else "; correct it, or choose what to read with --columns, --labels or --drop"
    )
    problem = f"{cells[row][:60]!r} in column {table.name(column)!r} is not a number{advice}"
    raise table.source.error(problem, table.lines[rows][row])
