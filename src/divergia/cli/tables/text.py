"""From a text file, perhaps compressed, to its cells."""

import csv
import io
import logging
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import chain, islice

from divergia._core.validation import check_memory
from divergia.cli.options import Source
from divergia.cli.tables.labels import from_inert
from divergia.cli.tables.separators import cell_reader, find_separator
from divergia.cli.tables.table import Row, Sheet, note

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_BLOCK = 1 << 26
# The separator is judged from 200 lines, or from as few as 40 if they are long.
_FEWEST_LINES, _MOST_LINES, _SAMPLE_SIZE = 40, 200, 1 << 16


def read_bytes(source: Source) -> bytes:
    """Return a file's contents, unpacked if its suffix names a compression."""
    module = _COMPRESSIONS.get(source.path.suffix.lower())
    job, advice = f"reading {source.path}", "split it, or save it as .npy"
    if module is None:
        check_memory(3.0 * source.path.stat().st_size, job, advice)
        return source.path.read_bytes()
    blocks: list[bytes] = []
    with source.path.open("rb") as packed, import_module(module).open(packed) as file:
        while True:
            with source.parsing(f"{source.path.suffix} file"):
                blocks.append(file.read(_BLOCK))
            if not blocks[-1]:
                return b"".join(blocks[:-1])
            check_memory(3.0 * len(blocks) * _BLOCK, job, advice)


def read_text(source: Source) -> bytes:
    """Return a file's text as UTF-8."""
    data = read_bytes(source)
    if source.encoding:
        try:
            return data.decode(source.encoding).encode()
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
    return decoded.markup if decoded.original_encoding == "utf-8" else text.encode()


def split_text(data: bytes, source: Source, most_rows: int | None = None) -> Sheet:
    """Cut UTF-8 text into cells."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")
    first = 1 + sum(1 for _ in islice(lines, source.skip or 0))
    sample = list(islice(lines, _FEWEST_LINES))
    if sum(map(len, sample)) < _SAMPLE_SIZE:
        sample += islice(lines, _MOST_LINES - _FEWEST_LINES)
    declared = re.fullmatch(r'"?sep=([^"\r\n])"?\s*', sample[0]) if sample else None
    if declared:
        sample[0] = "\n"
    separator = source.separator or (declared[1] if declared else find_separator(sample, source))
    rows = split_lines(chain(sample, lines), first, separator, source)
    return Sheet(list(islice(rows, most_rows)), separator)


def split_lines(
    lines: Iterable[str], first: int, separator: str | None, source: Source
) -> Iterator[Row]:
    """Yield the rows of lines that are numbered from `first`."""
    reader, line = cell_reader(lines, separator), first
    try:
        for cells in reader:
            if reader.line_num + first > line + 1 and _swallows_rows(cells, separator):
                raise csv.Error("a quotation mark is never closed")
            yield line, [*map(from_inert, cells)] if "'" in "".join(cells) else cells
            line = first + reader.line_num
    except csv.Error as error:
        raise source.error(f"cannot be split into cells: {error}", line) from None


def _swallows_rows(cells: list[str], separator: str | None) -> bool:
    """Tell a stray quotation mark, which runs on over later rows, from a label on two lines."""
    if separator is None:
        return True
    return any(separator in cell.replace("\r", "\n").partition("\n")[2] for cell in cells)
