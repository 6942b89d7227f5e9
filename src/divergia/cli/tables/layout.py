"""Find the table on a sheet: past titles, under its header and above its footnotes."""

import re
from itertools import pairwise
from statistics import median_high
from typing import Any

import numpy as np
from numpy.typing import NDArray

from divergia._core.validation import check_memory
from divergia.cli.options import Source
from divergia.cli.tables.labels import announces_labels, as_label
from divergia.cli.tables.numbers import is_code, is_missing, is_number, parse
from divergia.cli.tables.table import Row, Sheet, Table, note

# The layout is judged from this many rows at the top.
HEAD = 40
_REMARK = re.compile(r"[#*`(\N{COPYRIGHT SIGN}].*|.*:.*|(\S+ ){3}.*")


def find_table(sheet: Sheet, source: Source) -> Table:
    """Return the table that a sheet holds, or say which flag would locate it."""
    header, body = locate(sheet, source)
    columns = as_columns(body, max(len(cells) for _, cells in header + body))
    return as_table(header, columns, np.array([line for line, _ in body]), source, sheet.separator)


def locate(sheet: Sheet, source: Source) -> tuple[list[Row], list[Row]]:
    """Return the rows of the header and of the body."""
    rows = [row for row in sheet.rows if any(map(is_filled, row[1]))]
    if not rows:
        raise source.error("it is empty")
    head = rows[:HEAD]
    body = [row for row in head if len(_filled(row)) > 1 or not _is_remark(row)] or head
    body = body[len(body) // 2 :]
    width = median_high(len(_filled(row)) for row in body)
    numeric = _numeric_columns(body)
    top = 0 if source.skip is not None else _count_titles(head, width, numeric)
    bottom = len(rows)
    while width > 1 and bottom > top + 1 and _is_footnote(rows[bottom - 1], rows[bottom - 2]):
        bottom -= 1
    for skipped, kind in ((rows[:top], "a title"), (rows[bottom:], "a footnote")):
        if skipped:
            line, cells = skipped[0]
            span = f"lines {line} to {skipped[-1][0]}" if skipped[1:] else f"line {line}"
            start = as_label(cells[_filled(skipped[0])[0]])[:40]
            note(source, f"passed over {span} as {kind} ({start!r})")
    rows = rows[top:bottom]
    depth = source.header_rows
    if depth is None:
        depth = _count_header_rows(rows[:HEAD], numeric, source)
    if depth >= len(rows):
        raise source.error("it has no rows below its header")
    header, body = rows[:depth], rows[depth:]
    if depth == 1 and sheet.separator and _lacks_corner(header[0], body[: HEAD - 1]):
        header = [(header[0][0], ["", *header[0][1]])]
    return header, body


def is_filled(cell: Any) -> bool:
    """Say whether a cell has more than white space."""
    return not isinstance(cell, str) or bool(cell.strip())


def _filled(row: Row) -> list[int]:
    return [column for column, cell in enumerate(row[1]) if is_filled(cell)]


def _numeric_columns(body: list[Row]) -> set[int]:
    votes: dict[int, int] = {}
    for _, cells in body[-8:]:
        for column, cell in enumerate(cells):
            if not is_missing(cell):
                counts = is_number(cell) and not (column == 0 and is_code(str(cell)))
                votes[column] = votes.get(column, 0) + (1 if counts else -1)
    return {column for column, vote in votes.items() if vote >= 0}


def _sort_cells(row: Row, numeric: set[int]) -> tuple[list[int], list[int]]:
    """Return the numeric columns in which a row has numbers, and those in which it has words."""
    cells = row[1]
    present = [c for c, cell in enumerate(cells) if c in numeric and not is_missing(cell)]
    return [c for c in present if is_number(cells[c])], [
        c for c in present if not is_number(cells[c])
    ]


def _count_titles(head: list[Row], width: int, numeric: set[int]) -> int:
    """Count the leading rows that are lone texts, or details set off above a header."""
    top = 0
    for index, (row, below) in enumerate(pairwise(head), 1):
        filled = _filled(row)
        if len(filled) > 2 or (width <= 2 and _sort_cells(row, numeric)[0]):
            break
        numbers, words = _sort_cells(below, numeric)
        above_header = bool(words) and not numbers
        is_lone = len(filled) == 1 and filled[0] <= _filled(head[-1])[0]
        is_title = is_lone and not is_number(row[1][filled[0]]) and (width > 1 or above_header)
        if width == 2 and numbers and below[0] == row[0] + 1 and not _is_remark(row):
            # It may lack its number, or head one column of numbers with decimal commas.
            is_title &= len(row[1]) == 1 and len(numbers) == 1
        if (is_title and top == index - 1) or (above_header and below[0] > row[0] + 1):
            top = index
    return top


def _is_footnote(row: Row, above: Row) -> bool:
    """Tell a closing remark from a row whose numbers were left out."""
    filled = _filled(row)
    if len(filled) > 1 or is_number(row[1][filled[0]]):
        return False
    return row[0] > above[0] + 1 or _is_remark(row)


def _is_remark(row: Row) -> bool:
    return _REMARK.fullmatch(as_label(row[1][_filled(row)[0]])) is not None


def _count_header_rows(head: list[Row], numeric: set[int], source: Source) -> int:
    if not numeric:
        return int(all(announces_labels(as_label(head[0][1][c])) for c in _filled(head[0])))
    depth = 0
    for row in head:
        numbers, words = _sort_cells(row, numeric)
        if numbers or not words:
            break
        depth += 1
    if depth == 0:
        return int(_is_header_of_numbers(head, numeric, source))
    # Groups above the names are fewer than they, and units below leave the first column empty.
    # Anything else may be a row of data with words for numbers.
    first = _filled(head[-1])[0]
    labelled = [row for row in head[:depth] if first in _filled(row)]
    if len(labelled) > 1 and len(_filled(labelled[-2])) >= len(_filled(labelled[-1])):
        problem = (
            f"this line has no numbers. If it is a header, pass {source.flag('header-rows', depth)}"
            f" or, to ignore the lines above it, {source.flag('skip', labelled[-1][0] - 1)}"
        )
        raise source.error(problem, labelled[-1][0])
    return depth


def _is_header_of_numbers(head: list[Row], numeric: set[int], source: Source) -> bool:
    """Judge a first row that has numbers, which may be column names such as years."""
    if len(head) == 1:
        return False
    line, cells = head[0]
    numbers, words = _sort_cells(head[0], numeric)
    values = [parse(cells[column], ".") for column in numbers]
    first = _filled(head[-1])[0]
    corner = as_label(cells[first]) if first < len(cells) else ""
    like_names = len(set(values)) == len(values) and all(
        value is not None and value.is_integer() for value in values
    )
    if len(words) > len(numbers):
        return True
    if like_names and numbers and (not corner or words == [first] or announces_labels(corner)):
        return True
    if words or (like_names and numbers and _resembles_header(values, head, numeric)):
        raise header_doubt(source, line, "data")
    return False


def header_doubt(source: Source, line: int, other: str) -> ValueError:
    """Return the error that asks whether a first row is a header."""
    flags = source.choices("header-rows", 1, 0)
    return source.error(
        f"this line may be column names or {other}; pass {flags} to say which", line
    )


def _resembles_header(values: list[Any], head: list[Row], numeric: set[int]) -> bool:
    """Say whether whole numbers are years or column numbers, unlike the rows below them."""
    below = [
        parse(cells[c], ".") or 0.0 for _, cells in head[1:9] for c in numeric if c < len(cells)
    ]
    if all(1900 <= value <= 2100 for value in values):
        return not any(1800 <= value <= 2200 for value in below)
    start = int(values[0])
    has_labels = len(_filled(head[0])) > len(values)
    if values != list(range(start, start + len(values))) or start not in (0, int(has_labels)):
        return False
    if any(value % 1 > 0 for value in below):
        return start == 0 or len(values) > 1
    # A square table of distances along a line also opens with 0, 1, 2.
    return len(values) > 2 and len(values) != len(head)


def _lacks_corner(header: Row, rows: list[Row]) -> bool:
    """Say whether the header has no name above the row labels, as R writes it."""
    if {len(cells) for _, cells in rows} != {len(header[1]) + 1}:
        return False
    labels, ends = ({cells[side] for _, cells in rows} for side in (0, -1))
    counted = len(header[1]) > 1 and labels == {str(row + 1) for row in range(len(rows))}
    worded = len(labels) == len(rows) and not any(is_number(x) and not is_code(x) for x in labels)
    return (counted or worded) and all(map(is_filled, ends))


def as_columns(rows: list[Row], width: int) -> list[NDArray[Any]]:
    """Return the rows' cells by column, with short rows filled out."""
    job = f"a table of {len(rows):,} rows and {width:,} columns"
    check_memory(24.0 * len(rows) * width, job, "check --separator, or split the file")
    grid = np.full((len(rows), width), "", dtype=object)
    for row, (_, cells) in zip(grid, rows, strict=True):
        row[: len(cells)] = cells
    return list(grid.T)


def as_table(
    header: list[Row],
    columns: list[NDArray[Any]],
    lines: NDArray[Any],
    source: Source,
    separator: str | None,
) -> Table:
    """Name the columns, and leave out those that are empty."""
    names = _join_header(header, len(columns))
    kept = [c for c, cells in enumerate(columns) if names[c] or any(map(is_filled, cells))]
    last = max((_filled(row)[-1] for row in header), default=len(columns))
    beyond = [columns[column] for column in kept if column > last]
    if any(any(map(is_number, cells)) for cells in beyond):
        line = next(x for x, cell in zip(lines, beyond[0], strict=True) if is_filled(cell))
        advice = "if a number holds the separator, quote it or pass"
        problem = f"more cells than the header has; {advice} {source.flag('separator', ';')}"
        problem += f"; if line {header[0][0]} is a title, {source.flag('skip', header[0][0])}"
        raise source.error(problem, line)
    shown = [names[column] for column in kept] if header else None
    return Table(source, [columns[column] for column in kept], shown, lines, separator)


def _join_header(header: list[Row], width: int) -> list[str]:
    """Name each column by its header cells, carrying a group's name over the columns it spans."""
    parts: list[list[str]] = [[] for _ in range(width)]
    texts = [[*map(as_label, cells), *[""] * (width - len(cells))] for _, cells in header]
    used = [column for column in range(width) if any(row[column] for row in texts)]
    for row in texts:
        # One row that tells all columns apart needs no groups or units added.
        if len({row[column] for column in used}) == len(used) and all(row[c] for c in used[1:]):
            return row
    for level, row in enumerate(texts):
        group = ""
        for column, text in enumerate(row):
            opens_group = any(upper[column] for upper in texts[:level])
            spans = not opens_group and any(lower[column] for lower in texts[level + 1 :])
            group = text or (group if spans else "")
            if group:
                parts[column].append(group)
    return [" / ".join(part) for part in parts]
