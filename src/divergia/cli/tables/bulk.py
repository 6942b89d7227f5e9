"""A short cut for large text files whose rows are all alike and whose numbers are plain."""

import re
import warnings
from dataclasses import replace

import numpy as np

from divergia.cli.options import Source
from divergia.cli.tables.formats import split_text, text_lines
from divergia.cli.tables.labels import announces_labels, from_inert
from divergia.cli.tables.layout import find_table
from divergia.cli.tables.table import Table

_SMALLEST_FILE = 1 << 16
_HEAD_ROWS = 64
_PLAIN_NUMBER = re.compile(r" *-?((0|[1-9]\d*)(\.\d*)?(e[-+]?\d+)?|inf) *", re.IGNORECASE)
# A point that cannot be a thousands separator.
_DECIMAL_POINT = re.compile(r" *-?(0\.\d+|\d+\.(\d{1,2}|\d{4,}))(e.*)? *", re.IGNORECASE)


def read_bulk(data: bytes, source: Source) -> Table | None:
    """Take the layout from the first rows and parse the rest in one call, or return None.

    Anything irregular is left to the general reader, which also words the errors.
    """
    if len(data) < _SMALLEST_FILE or source.decimal == "," or b' "' in data:
        return None
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        try:
            table = _extend(find_table(split_text(data, source, _HEAD_ROWS), source), data)
        except ValueError:
            return None
    for note in notes if table else ():
        warnings.warn(note.message, stacklevel=2)
    return table


def _extend(head: Table, data: bytes) -> Table | None:
    labels = {0, *head.find(head.source.labels or ())}
    numeric = {
        column
        for column, cells in enumerate(head.columns)
        if column not in labels
        and not announces_labels(head.name(column))
        and all(map(_PLAIN_NUMBER.fullmatch, cells))
    }
    pointed = any(any(map(_DECIMAL_POINT.fullmatch, head.columns[column])) for column in numeric)
    if not (pointed or head.separator == "," or head.source.decimal or b"." not in data):
        return None
    records = np.loadtxt(
        text_lines(data),
        dtype=[("", float if column in numeric else object) for column in range(head.width)],
        delimiter=None if head.separator == " " else head.separator or "\t",
        skiprows=head.lines[0] - 1,
        comments=None,
        quotechar='"',
        ndmin=1,
    )
    lines = head.lines[0] + np.arange(len(records))
    # An empty line or a stray quotation mark would leave fewer rows than lines.
    if lines[-1] != data.rstrip().count(b"\n") + 1:
        return None
    columns = [records[field] for field in records.dtype.names or ()]
    for column in set(range(head.width)) - numeric:
        columns[column] = np.frompyfunc(from_inert, 1, 1)(columns[column])
    return replace(head, columns=columns, lines=lines, decimal="." if pointed else None)
