"""Write a DataFrame in the format that a suffix names, with its labels as text."""

import csv
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from divergia.cli.tables.formats import connect
from divergia.cli.tables.labels import as_inert, is_named

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384


def write_table(frame: Any, path: Path) -> None:
    """Write `frame`, leaving out an axis that is a RangeIndex. An .npy file has numbers only.

    Commands call this through `outputs.write_all`, which makes the file appear whole.
    """
    suffix = path.suffix.lower()
    if suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, frame.to_numpy(), allow_pickle=False)
    elif suffix == ".parquet":
        _write_parquet(frame, path)
    elif suffix == ".xlsx":
        _write_workbook(frame, path)
    else:
        _write_text(frame, path, "\t" if suffix == ".tsv" else ",")


def _rows(frame: Any, text: Callable[[str], Any]) -> Iterator[list[Any]]:
    """Yield the header and the rows, with every label and other string put through `text`."""
    labelled = is_named(frame.index)
    if is_named(frame.columns):
        corner = [frame.index.name or ""] * labelled
        yield [text(str(name)) for name in [*corner, *frame.columns]]
    has_text = any(dtype.kind not in "biuf" for dtype in frame.dtypes)
    values = frame.to_numpy(None if frame.dtypes.nunique() == 1 else object)
    for label, row in zip(frame.index, values, strict=True):
        cells = row.tolist()
        if has_text:
            cells = [text(cell) if isinstance(cell, str) else cell for cell in cells]
        yield [text(str(label)), *cells] if labelled else cells


def _write_text(frame: Any, path: Path, separator: str) -> None:
    texts = [frame.index, frame.columns, frame.select_dtypes(exclude="number").to_numpy().flat]
    # Without a byte-order mark, Excel takes UTF-8 for the system's code page.
    plain = all(str(text).isascii() for group in texts for text in group)
    with path.open("w", encoding="utf-8" if plain else "utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator, lineterminator="\n").writerows(_rows(frame, as_inert))


def _write_workbook(frame: Any, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if frame.shape[0] >= _SHEET_ROWS or frame.shape[1] >= _SHEET_COLUMNS:
        size = f"{frame.shape[0]} x {frame.shape[1]}"
        raise ValueError(f"a {size} table does not fit on a sheet; write .csv or .parquet")
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def text(label: str) -> Any:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", label))
        cell.data_type, cell.number_format = "s", "@"
        return cell

    for row in _rows(frame, text):
        # A workbook has no infinity or NaN, and would show an empty cell.
        sheet.append([str(x) if isinstance(x, float) and not math.isfinite(x) else x for x in row])
    book.save(path)


def _write_parquet(frame: Any, path: Path) -> None:
    import duckdb

    named = frame.rename(columns=str)
    if is_named(frame.index):
        named = named.reset_index(names=frame.index.name or "label", allow_duplicates=True)
    if len({name.lower() for name in named.columns}) < named.shape[1]:
        raise ValueError("Parquet needs column names that differ by more than case; write .csv")
    named = named.astype(dict.fromkeys(named.select_dtypes(exclude=["number", bool]), object))
    try:
        with connect() as database:
            database.from_df(named).write_parquet(str(path))
    except duckdb.IOException as error:
        raise OSError(str(error)) from None
