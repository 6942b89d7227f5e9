"""From a file to its cells, one function a format."""

import csv
import glob
import io
import logging
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from divergia._core.validation import check_memory
from divergia.cli.options import Source
from divergia.cli.tables.arrays import holds_arrays, load_arrays
from divergia.cli.tables.labels import from_inert, listing
from divergia.cli.tables.numbers import is_number
from divergia.cli.tables.table import Table, matching, note

# In order of trust: commas also occur inside numbers and labels.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 200


@dataclass(frozen=True)
class Sheet:
    """Rows of cells with their line numbers, titles and all. An empty cell is ''."""

    rows: list[tuple[int, list[Any]]]
    separator: str | None = None


def load(source: Source) -> bytes | Sheet | Table:
    """Read a file by its suffix, as far as its format settles: UTF-8 text, cells or a table."""
    suffix = source.path.suffix.lower()
    if source.path.is_file() and not source.path.stat().st_size:
        raise source.error("it is empty")
    if suffix in (".xls", ".ods", ".numbers"):
        raise source.error(f"{suffix} files are not supported; save it as .xlsx or .csv")
    if holds_arrays(source):
        return array_table(load_array(source), source)
    if suffix in (".parquet", ".pq"):
        return _load_parquet(source)
    if suffix in (".xlsx", ".xlsm"):
        return _load_workbook(source)
    return _decode(source).encode()


def connect() -> Any:
    """Open DuckDB with only what is built in, so that it never goes to the network."""
    import duckdb

    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )


def text_lines(data: bytes) -> io.TextIOWrapper:
    """Iterate over UTF-8 text by line, whatever its line ends."""
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")


def split_text(data: bytes, source: Source, most_rows: int | None = None) -> Sheet:
    """Cut UTF-8 text into cells."""
    has_apostrophes = b"'" in data
    lines = text_lines(data)
    first = 1 + len(list(islice(lines, source.skip or 0)))
    sample = list(islice(lines, _SAMPLE_LINES))
    declared = re.fullmatch(r'"?sep=(.)"?\s*', sample[0]) if sample else None
    if declared:
        sample[0] = "\n"
    rows = []
    line = first
    try:
        separator = source.separator or (declared[1] if declared else _find_separator(sample))
        reader = _split(chain(sample, lines), separator)
        for cells in islice(reader, most_rows):
            if reader.line_num + first > line + 1 and _swallows_rows(cells, separator):
                raise csv.Error("a quotation mark is never closed")
            rows.append((line, [*map(from_inert, cells)] if has_apostrophes else cells))
            line = first + reader.line_num
    except csv.Error as error:
        raise source.error(f"cannot be split into cells: {error}", line) from None
    return Sheet(rows, separator)


def _decode(source: Source) -> str:
    data = source.path.read_bytes()
    if source.encoding:
        try:
            return data.decode(source.encoding)
        except (LookupError, UnicodeError) as error:
            raise source.error(f"cannot be read with that --encoding: {error}") from None
    from bs4.dammit import UnicodeDammit

    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup or ""
    advice = f"pass {source.flag('encoding', 'NAME')}"
    if decoded.contains_replacement_characters or text.count("\0", 0, 1000) > 4:
        raise source.error(f"this is not a table in a known format; if it is text, {advice}")
    if not (decoded.original_encoding or "utf").startswith("utf"):
        note(source, f"read as {decoded.original_encoding}; if its labels look wrong, {advice}")
    return text


def _split(lines: Iterable[str], separator: str | None) -> Any:
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator or "\t", skipinitialspace=True)


def _swallows_rows(cells: list[str], separator: str | None) -> bool:
    """Tell a stray quotation mark, which runs on over later rows, from a label on two lines."""
    return any(separator in cell.partition("\n")[2] for cell in cells) if separator else True


def _find_separator(sample: list[str]) -> str | None:
    """Choose the most trusted separator that cuts many lines into equally many cells.

    General sniffers prefer the widest table, and so cut '1,5;2,5' at its commas.
    """

    def support(separator: str) -> int:
        widths = Counter(len(cells) for cells in _split(sample, separator) if len(cells) > 1)
        return max(widths.values(), default=0)

    supports = {separator: support(separator) for separator in _SEPARATORS}
    best = max(supports.values())
    if support(" ") > max(2 * best, sum(map(bool, map(str.strip, sample))) / 2):
        return " "
    return next((separator for separator in _SEPARATORS if 2 * supports[separator] > best), None)


def _load_workbook(source: Source) -> Sheet:
    from openpyxl import load_workbook

    sheets = {}
    with source.path.open("rb") as file, warnings.catch_warnings():
        # openpyxl warns of styles and extensions, which have no bearing on values.
        warnings.simplefilter("ignore")
        try:
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
                if source.sheet or sheet.sheet_state == "visible":
                    # Some programs store wrong dimensions, which would cut the table short.
                    sheet.reset_dimensions()
                    sheets[sheet.title] = [list(map(_plain, row)) for row in sheet.values]
        except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
            raise source.error(f"this is not a readable .xlsx workbook: {error}") from None
    with_numbers = [
        name for name, rows in sheets.items() if any(any(map(is_number, r)) for r in rows)
    ]
    rows = sheets[_choose(source, list(sheets), with_numbers or list(sheets), "sheet")]
    return Sheet(list(enumerate(rows, 1))[source.skip :])


def _plain(cell: object) -> object:
    return "" if cell is None else cell if type(cell) in (int, float) else str(cell)


def _choose(source: Source, names: Sequence[str], likely: Sequence[str], kind: str) -> str:
    if source.sheet is not None:
        likely = [names[i] for i in matching(source.sheet, names)]
    if len(likely) != 1:
        choice = source.flag("sheet", "NAME")
        raise source.error(f"choose one {kind} of {listing(names, most=12)} with {choice}")
    if source.sheet is None and len(names) > 1:
        note(source, f"read the {kind} {likely[0]!r}, the only one with numbers")
    return likely[0]


def _load_parquet(source: Source) -> Table:
    import duckdb

    pattern = glob.escape(str(source.path.resolve()))
    try:
        with connect() as database:
            frame = database.read_parquet(pattern, hive_partitioning=False).df()
    except duckdb.Error as error:
        raise source.error(f"this is not a readable Parquet file: {error}") from None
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
    if not isinstance(array, np.ndarray):
        check_memory(24.0 * np.prod(array.shape), f"{source.path} as a full table", "use a part")
        array = array.toarray()
    return Table(source, list(np.atleast_2d(array.T)), None, np.arange(1, len(array) + 1))
