"""The one reader and writer of tables, for every command.

`formats` and `text` turn a file into cells, `layout` finds the table among them, `numbers` reads
their spelling, and `totals` keeps sums out of the data; `bulk` is a short cut for large text.
Whatever is passed over is reported by a warning, which the command prints as a note. Whatever is
ambiguous is a ValueError that names a flag.
"""

from divergia.cli.tables.labels import align, is_named
from divergia.cli.tables.reader import (
    label_columns,
    read_matrix,
    read_numbers,
    read_table,
    to_numbers,
)
from divergia.cli.tables.table import Table
from divergia.cli.tables.writer import write_array, write_table

__all__ = [
    "Table",
    "align",
    "is_named",
    "label_columns",
    "read_matrix",
    "read_numbers",
    "read_table",
    "to_numbers",
    "write_array",
    "write_table",
]
