"""From a file to its cells, one function a format."""

import glob
import math
import warnings
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from divergia._core.validation import check_memory
from divergia.cli.options import Source
from divergia.cli.tables.arrays import holds_arrays, load_arrays
from divergia.cli.tables.labels import listing
from divergia.cli.tables.numbers import is_number
from divergia.cli.tables.table import Sheet, Table, matching, note
from divergia.cli.tables.text import read_text

SHEET_ROWS, SHEET_COLUMNS = 1_048_576, 16_384
_UNSUPPORTED = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers", ".json"), "save it as .xlsx or .csv"),
    **dict.fromkeys((".zip", ".7z", ".zst", ".tar", ".tgz"), "unpack it first"),
}


def load(source: Source) -> bytes | Sheet | Table:
    """Read a file by its suffix, as far as its format settles: UTF-8 text, cells or a table."""
    suffix = source.path.suffix.lower()
    if source.path.is_file() and not source.path.stat().st_size:
        raise source.error("it is empty")
    if suffix in _UNSUPPORTED:
        raise source.error(f"{suffix} files are not supported; {_UNSUPPORTED[suffix]}")
    if holds_arrays(source):
        return array_table(load_array(source), source)
    if suffix in (".parquet", ".pq"):
        return _load_parquet(source)
    if suffix in (".xlsx", ".xlsm"):
        return _load_workbook(source)
    return read_text(source)


def connect() -> Any:
    """Open DuckDB with only what is built in, so that it never goes to the network."""
    import duckdb

    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )


def _load_workbook(source: Source) -> Sheet:
    from openpyxl import load_workbook

    sheets = {}
    with (
        source.parsing(".xlsx workbook"),
        source.path.open("rb") as file,
        warnings.catch_warnings(),
    ):
        # openpyxl warns of styles and extensions, which have no bearing on values.
        warnings.simplefilter("ignore")
        for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
            if source.sheet or sheet.sheet_state == "visible":
                # Some programs store wrong dimensions, which would cut the table short.
                sheet.reset_dimensions()
                values = sheet.values
                sheets[sheet.title] = [[*map(_plain, row)] for row in islice(values, SHEET_ROWS)]
                if next(values, None) is not None:
                    raise ValueError(f"a sheet has more than {SHEET_ROWS:,} rows")
    with_numbers = [
        name for name, rows in sheets.items() if any(any(map(is_number, r)) for r in rows)
    ]
    rows = sheets[_choose(source, list(sheets), with_numbers or list(sheets), "sheet")]
    return Sheet(list(enumerate(rows, 1))[source.skip :])


def _plain(cell: object) -> object:
    is_plain = type(cell) is float or (type(cell) is int and abs(cell) < 1 << 64)
    return "" if cell is None else cell if is_plain else str(cell)


def _choose(source: Source, names: Sequence[str], likely: Sequence[str], kind: str) -> str:
    if not names:
        raise source.error(f"it has no {kind}")
    if source.sheet is not None:
        likely = [names[i] for i in matching(source.sheet, names)]
    if len(likely) != 1:
        choice = source.flag("sheet", "NAME")
        raise source.error(f"choose one {kind} of {listing(names, most=12)} with {choice}")
    if source.sheet is None and len(names) > 1:
        note(source, f"read the {kind} {likely[0]!r}, the only one with numbers")
    return likely[0]


def _load_parquet(source: Source) -> Table:
    pattern = glob.escape(str(source.path.resolve()))
    with connect() as database, source.parsing("Parquet file"):
        frame = database.read_parquet(pattern, hive_partitioning=False).df()
    columns = [
        column.to_numpy()
        if column.dtype.kind in "iuf" and isinstance(column.dtype, np.dtype)
        else np.array([*map(_plain, column.to_numpy(object, na_value=None))], dtype=object)
        for _, column in frame.items()
    ]
    return Table(source, columns, list(frame.columns), np.arange(1, len(frame) + 1))


def load_array(source: Source) -> Any:
    """Return the one array, dense or CSR, that is meant of a file that `holds_arrays`."""
    arrays = load_arrays(source)
    names = list(arrays)
    array = arrays[""] if names == [""] else arrays[_choose(source, names, names, "array")]
    kind = np.dtype("S") if isinstance(array, bytes) else array.dtype
    if kind.kind not in "biuf":
        raise source.error(f"a table has real numbers, but this has {kind}")
    return array


def array_table(array: Any, source: Source) -> Table:
    """Return an array as a table with no names."""
    if array.ndim not in (1, 2):
        raise source.error(f"a table has one or two axes, but this has the shape {array.shape}")
    if 0 in array.shape:
        raise source.error("it is empty")
    if not isinstance(array, np.ndarray):
        check_memory(24.0 * math.prod(array.shape), f"{source.path} as a full table", "use a part")
        array = array.toarray()
    return Table(source, list(np.atleast_2d(array.T)), None, np.arange(1, len(array) + 1))
