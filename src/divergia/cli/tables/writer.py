"""Write a DataFrame in the format that a suffix names, with its labels as text."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from divergia.cli.tables.formats import SHEET_COLUMNS, SHEET_ROWS, connect
from divergia.cli.tables.labels import as_inert, is_named

_BLOCK_CELLS = 1 << 18
_MAY_BE_FORMULA = re.compile(r"\x00[^\w]")
_NEEDS_QUOTES = re.compile(r'[,;|\t"\r\n]')


def write_table(frame: Any, path: Path) -> None:
    """Write `frame`, leaving out an axis that is a RangeIndex. An .npy file has numbers only.

    Commands call this through `outputs.write_all`, which makes the file appear whole.
    """
    suffix = path.suffix.lower()
    if suffix == ".npy":
        write_array(frame.to_numpy(), path)
    elif suffix == ".parquet":
        _write_parquet(frame, path)
    elif suffix == ".xlsx":
        _write_workbook(frame, path)
    else:
        _write_text(frame, path, "\t" if suffix == ".tsv" else ",")


def write_array(array: Any, path: Path) -> None:
    """Write an .npy file, under its name even if the suffix is in capitals."""
    with path.open("wb") as file:
        np.save(file, array, allow_pickle=False)


def _rows(
    frame: Any, texts: Callable[[list[str]], list[Any]], numbers: Callable[[Any], list[Any]]
) -> Iterator[Iterable[Sequence[Any]]]:
    """Yield the header and then blocks of rows, with their strings and numbers spelled."""
    labelled = is_named(frame.index)
    if is_named(frame.columns):
        corner = [frame.index.name or ""] * labelled
        yield [texts([*map(str, [*corner, *frame.columns])])]
    alike = frame.dtypes.nunique() == 1
    arrays = [frame.to_numpy()] if alike else [x.to_numpy()[:, None] for _, x in frame.items()]
    if labelled:
        arrays.insert(0, frame.index.to_numpy(object)[:, None])
    step = _BLOCK_CELLS // frame.shape[1] + 1
    for start in range(0, len(frame), step):
        spelled = []
        for array in arrays:
            flat, width = array[start : start + step].ravel(), array.shape[1]
            cells = numbers(flat) if flat.dtype.kind in "biuf" else texts([*map(str, flat)])
            spelled += [cells[column::width] for column in range(width)]
        yield zip(*spelled, strict=True)


def _write_text(frame: Any, path: Path, separator: str) -> None:
    words = frame.select_dtypes(exclude="number").to_numpy(object).ravel()
    axes = [axis.tolist() for axis in frame.axes if is_named(axis)]
    groups = [[frame.index.name], *axes, words.tolist()]
    # Without a byte-order mark, Excel takes UTF-8 for the system's code page.
    plain = all("".join(map(str, group)).isascii() for group in groups)
    with path.open("w", encoding="utf-8" if plain else "utf-8-sig", newline="") as file:
        for rows in _rows(frame, _fields, _digits):
            file.write("\n".join(map(separator.join, rows)) + "\n")


def _fields(labels: list[str]) -> list[str]:
    """Make labels inert, and quote them where need be. One look at them all finds most plain."""
    text = "\0" + "\0".join(labels)
    if _MAY_BE_FORMULA.search(text):
        labels = [*map(as_inert, labels)]
    if not _NEEDS_QUOTES.search(text):
        return labels
    return ['"' + x.replace('"', '""') + '"' if _NEEDS_QUOTES.search(x) else x for x in labels]


def _digits(values: Any) -> list[str]:
    """Spell numbers with every digit. Exact plans and sparse codes are mostly zeros."""
    filled = np.flatnonzero(values)
    if 2 * len(filled) > len(values):
        return [*map(repr, values.tolist())]
    texts = [repr(values.dtype.type(0).item())] * len(values)
    for place, value in zip(filled.tolist(), values[filled].tolist(), strict=True):
        texts[place] = repr(value)
    return texts


def _write_workbook(frame: Any, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if frame.shape[0] >= SHEET_ROWS or frame.shape[1] >= SHEET_COLUMNS:
        size = f"{frame.shape[0]} x {frame.shape[1]}"
        raise ValueError(f"a {size} table does not fit on a sheet; write .csv or .parquet")
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def text(label: str) -> Any:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", label))
        cell.data_type, cell.number_format = "s", "@"
        return cell

    def numbers(values: Any) -> list[Any]:
        # A workbook has no infinity or NaN, and would show an empty cell.
        return [x if math.isfinite(x) else str(x) for x in values.tolist()]

    for rows in _rows(frame, lambda labels: [*map(text, labels)], numbers):
        for row in rows:
            sheet.append(row)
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
