"""Tell what separates cells. General sniffers prefer the widest table, and cut up '1,5;2,5'."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from divergia.cli.options import Source
from divergia.cli.tables.numbers import is_number
from divergia.cli.tables.table import note

# In order of trust: commas also occur inside numbers and labels.
_SEPARATORS = "\t;|,"
_TWO_INTEGERS = re.compile(r"-?(\d+),(0|[1-9]\d*)")
_FEWEST_ALIKE = 5


def cell_reader(lines: Iterable[str], separator: str | None) -> Any:
    """Return a `csv.reader`. None stands for one column, and a space for any run of spaces."""
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator or "\t", skipinitialspace=True)


def find_separator(sample: list[str], source: Source) -> str | None:
    """Choose the most trusted separator that cuts many lines into equally many cells."""
    lines = [line for line in sample if line.strip(' "\r\n')]
    supports = {separator: _support(lines, separator) for separator in _SEPARATORS}
    best, spaced = max(supports.values()), _support(lines, " ")
    if spaced > max(2 * best, len(lines) / 2):
        return " "

    def is_likely(mark: str) -> bool:
        if 2 * supports[mark] == best > 0:
            return any(cells[1:] and is_number(cells[-1]) for cells in _rows(lines, mark))
        return 2 * supports[mark] > best

    found = next(filter(is_likely, _SEPARATORS), None)
    if found != ",":
        return found
    body = lines if "," in lines[0] else lines[1:]
    if all(map(is_number, body)):
        return _one_column_or_two(body, source)
    return " " if 2 * spaced > best and _commas_are_in_numbers(lines, source) else ","


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    # Under a wrong separator, a long line is one cell too long for the reader.
    with suppress(csv.Error):
        rows.extend(cell_reader(lines, separator))
    return rows


def _support(lines: list[str], separator: str) -> int:
    if not any(separator in line for line in lines):
        return 0
    widths = Counter(len(cells) for cells in _rows(lines, separator) if len(cells) > 1)
    return max(widths.values(), default=0)


def _commas_are_in_numbers(lines: list[str], source: Source) -> bool:
    """Tell 'Oslo 1,5 2,5' from 'Ward 1,5,2', whose commas do separate."""
    body = [line for line in lines[-8:] if re.search(r"\d,\d", line)]
    words = [word for cells in _rows(body, " ") for word in cells if re.search(r",\d", word)]
    if not (words and all(map(is_number, words))):
        return False
    rows = _rows(body, ",")
    if any(re.search(r"\d +-?\d", cell) for cells in rows for cell in cells[1:]):
        return True
    # Either cut gives numbers, so the line above them decides.
    first = next(place for place, line in enumerate(lines) if re.search(r"\d,\d", line))
    above = lines[max(first - 1, 0) : first + 1]
    spaced, cut = ({*map(len, _rows(above, separator))} for separator in " ,")
    if first and len(spaced) != len(cut):
        return len(spaced) == 1
    # Labels that end in a number share the rest, as 'Ward 1' and 'Ward 2' do.
    stems = {cells[0].rpartition(" ")[0] for cells in rows}
    if len(stems) == len(rows):
        raise _doubt(source, "space")
    return False


def _doubt(source: Source, other: str) -> ValueError:
    within, between = (source.flag("separator", mark) for mark in (other, ","))
    return source.error(f"its commas may be within numbers ({within}) or between them ({between})")


def _one_column_or_two(lines: list[str], source: Source) -> str | None:
    """Judge lines such as '12,5', each of which is a number as it stands."""
    if source.decimal == ",":
        return None
    pairs = [pair for line in lines if (pair := _TWO_INTEGERS.fullmatch(line.strip()))]
    wholes, parts = ({len(pair[side]) for pair in pairs} for side in (1, 2))
    fixed = len(lines) >= _FEWEST_ALIKE and len(parts) == 1 < len(wholes) and parts != {1}
    if fixed or len(pairs) < len(lines):
        raise _doubt(source, ";")
    flag = source.flag("separator", ";")
    note(source, f"read as two columns; if its commas are decimal marks, pass {flag}")
    return ","
