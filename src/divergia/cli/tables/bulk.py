"""A short cut for large text files: the layout from both ends, and the body by pandas' parser.

It gives the table that the general reader would, or leaves the file to it. That reader words the
errors, and takes rarer spellings such as '1 234,5'.
"""

import io
import re
import warnings
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from divergia._core.threads import map_blocks
from divergia.cli.options import Source
from divergia.cli.tables.labels import announces_labels, from_inert
from divergia.cli.tables.layout import HEAD, as_columns, as_table, is_filled, locate
from divergia.cli.tables.numbers import MISSING, telling_mark
from divergia.cli.tables.table import Row, Sheet, Table
from divergia.cli.tables.text import split_lines, split_text

_SMALLEST_FILE = 1 << 16
_HEAD_LINES, _TAIL_LINES, _SAMPLE_ROWS = 64, 16, 12
# A piece is long enough to outweigh pandas' fixed cost for each column.
_PIECE, _PIECE_PER_COLUMN = 1 << 22, 1 << 13
_PLAIN_NUMBER = r" *-?((0|[1-9][0-9]*)([{}][0-9]*)?(e[-+]?[0-9]+)?|inf) *"
_MISSING = sorted({case(word) for word in MISSING for case in (str, str.upper)} | {"NaN", "None"})
# Before 3.1, pandas rounds the last digit wrongly by default.
_ROUNDS_WELL = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACT = {} if _ROUNDS_WELL else {"float_precision": "round_trip"}


def read_bulk(data: bytes, source: Source) -> Table | None:
    """Return the table in UTF-8 text, or None if it is small or irregular."""
    if len(data) < _SMALLEST_FILE or b"\0" in data:
        return None
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        try:
            table = _read(data, source)
        except ValueError:
            return None
    for note in notes if table else ():
        warnings.warn(note.message, stacklevel=2)
    return table


def _read(data: bytes, source: Source) -> Table | None:
    head = split_text(data, source, _HEAD_LINES)
    separator, tail = head.separator, _tail(data, head.separator, source)
    if sum(any(map(is_filled, cells)) for _, cells in head.rows) < HEAD:
        return None
    if tail[0][0] <= head.rows[-1][0] or not (separator or "").isascii():
        return None
    header, body = locate(Sheet(head.rows + tail, separator), source)
    if not body[0][0] < head.rows[-1][0] < body[-1][0]:
        return None
    width = max(len(cells) for _, cells in header + body)
    numeric, mark = _plain_columns(header, body[:_SAMPLE_ROWS], width, source, separator)
    if not (mark or separator == "," or re.search(rb"\.[0-9]", data) is None):
        return None
    if mark == "," and separator == ",":
        return None
    span = body[0][0], body[-1][0]
    lines, columns = _parse(data, span, width, numeric, separator or "\t", mark or ".")
    # A point that was taken for a decimal mark must be one in the other columns too.
    if mark is None and any((np.modf(columns[column])[0] > 0).any() for column in numeric):
        mark = "."
    return replace(as_table(header, columns, lines, source, separator), decimal=mark)


def _tail(data: bytes, separator: str | None, source: Source) -> list[Row]:
    """Return the last rows, among which may be footnotes."""
    start = len(data)
    for _ in range(_TAIL_LINES):
        start = max(data.rfind(b"\n", 0, start), 0)
    first = 1 + data.count(b"\n", 0, start + 1)
    lines = map(bytes.decode, data[start + 1 :].splitlines(keepends=True))
    return list(split_lines(lines, first, separator, source))


def _plain_columns(
    header: list[Row], rows: list[Row], width: int, source: Source, separator: str | None
) -> tuple[set[int], str | None]:
    """Return the columns that start with plain numbers, and the decimal mark if it shows."""
    cells = as_columns(rows, width)
    sample = as_table(header, cells, np.arange(len(rows)), source, separator)
    labels = {0, *sample.find(source.labels or ())}
    # The table leaves out empty columns, so its positions are not the file's.
    places = {id(column): place for place, column in enumerate(cells)}
    candidates = {
        places[id(column)]: column.tolist()
        for number, column in enumerate(sample.columns)
        if number not in labels and not announces_labels(sample.name(number))
    }
    mark = source.decimal or telling_mark(cell for texts in candidates.values() for cell in texts)
    is_plain = re.compile(_PLAIN_NUMBER.format(mark or "."), re.IGNORECASE).fullmatch
    present = {c: [x for x in texts if x not in _MISSING] for c, texts in candidates.items()}
    return {c for c, texts in present.items() if texts and all(map(is_plain, texts))}, mark


def _parse(
    data: bytes, span: tuple[int, int], width: int, numeric: set[int], separator: str, mark: str
) -> tuple[NDArray[Any], list[NDArray[Any]]]:
    """Return the numbers of the filled lines within `span`, and their columns."""
    cuts, firsts, size = [0], [1], _PIECE + _PIECE_PER_COLUMN * width
    while cuts[-1] < len(data):
        cuts.append(data.find(b"\n", cuts[-1] + size) + 1 or len(data))
        firsts.append(firsts[-1] + data.count(b"\n", *cuts[-2:]))
    pieces = list(zip(pairwise(cuts), firsts, strict=False))
    texts = [column for column in range(width) if column not in numeric]
    options = {
        "sep": r"\s+" if separator == " " else separator,
        "decimal": mark,
        "dtype": {c: np.dtype(float if c in numeric else object) for c in range(width)},
        "header": None,
        "skipinitialspace": True,
        "low_memory": False,
        **_EXACT,
    }
    # A first row of the full width makes the parser refuse longer rows, and fill shorter ones.
    model, blank = separator.join("0" * width).encode(), f' \t"{separator}'.encode()

    def parse(start: int, stop: int, first: int) -> tuple[Any, Any, Any]:
        piece = data[start:stop].removeprefix(b"\xef\xbb\xbf")
        lines = piece.splitlines()
        if len(lines) != piece.count(b"\n") + (not piece.endswith(b"\n")):
            raise ValueError("some lines end in a bare carriage return")
        places = range(max(span[0] - first, 0), min(span[1] - first + 1, len(lines)))
        kept = [place for place in places if lines[place].lstrip(blank)]
        text = b"\n".join([model, *[lines[place] for place in kept]])
        try:
            frame = pd.read_csv(io.BytesIO(text), na_filter=False, **options)
        except ValueError:
            # Allowing for gaps is slow in each column, so it waits until there is one.
            gaps = dict.fromkeys(numeric, _MISSING)
            frame = pd.read_csv(io.BytesIO(text), na_values=gaps, keep_default_na=False, **options)
        if len(frame) != len(kept) + 1:
            raise ValueError("a quoted cell runs over several lines")
        words = frame[texts].to_numpy(object)[1:].T
        if b"'" in piece:
            words = np.frompyfunc(from_inert, 1, 1)(words)
        return first + np.array(kept, int), frame[sorted(numeric)].to_numpy(float)[1:].T, words

    def work(start: int, stop: int) -> list[tuple[Any, Any, Any]]:
        return [parse(*cut, first) for cut, first in pieces[start:stop]]

    parts = [part for block in map_blocks(work, len(pieces), 3.0 * _PIECE) for part in block]
    lines, values, words = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
    columns = dict(zip([*sorted(numeric), *texts], [*values, *words], strict=True))
    return lines, [columns[column] for column in range(width)]
