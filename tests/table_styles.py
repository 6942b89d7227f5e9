"""Random tables, saved in the styles of spreadsheets, statistics offices, R and pandas."""

import bz2
import csv
import gzip
import io
import lzma
import random
from dataclasses import dataclass

import numpy as np
from openpyxl import Workbook

WORDS = [
    *["Oslo", "New York", "Köln", "São Paulo", "St. Louis", "O'Hare", "Smith, J.", 'The "Elm"'],
    *["a;b", "x|y", "Ward 7", "3M", "A-1", "Côte d\u2019Or", "k=2", "50% off", "#1 fan", "(other)"],
    *["null", "NA", "True", "Summit", "All Saints", "Isle of the Dead", "note: new", "-ish"],
]
NAMES = ["a,b", "tea", "Rye flour", "Größe", "x1", "price (€)", "PC.2", "Q1 2020", "log_p", "n"]
TITLES = [["Sales by place"], ["Table 3: sales, by place"], ["# exported 2024-05-01"]]
FOOTNOTES = [["Source: the ministry"], ["* provisional"], ["(c) 2024 Office of Figures"]]
PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


@dataclass
class Saved:
    """A file, what it holds, and the flags that describe it in full."""

    name: str
    data: bytes
    values: np.ndarray
    labels: list | None
    names: list | None
    flags: dict


def saved(seed, n_rows=None):
    rng = random.Random(seed)
    n_rows, width = n_rows or rng.choice([1, 2, 3, 5, 12, 60]), rng.choice([1, 2, 3, 6])
    workbook = n_rows < 100 and rng.random() < 0.05
    separator = rng.choice(",,,;;\t\t| ")
    decimal = "," if rng.random() < (0.7 if separator == ";" else 0.1) else "."
    labels = _labels(rng, n_rows) if rng.random() < 0.75 else None
    # In a file of one column, nothing would quote a comma.
    names = rng.sample(NAMES[width == 1 :], width) if rng.random() < 0.8 else None
    values, rows = _numbers(rng, n_rows, width, decimal)
    if workbook:
        # A workbook keeps 16 digits.
        values = np.char.mod("%.15e", values).astype(float)
        rows = values.tolist()
    if labels and n_rows > 4 and width > 1 and rng.random() < 0.2:
        row, column = rng.randrange(1, n_rows), rng.randrange(width)
        values[row, column] = np.nan
        rows[row][column] = rng.choice(["NA", "n/a", "-", *[""] * (separator != " ")])
    if labels:
        rows = [[label, *row] for label, row in zip(labels, rows, strict=True)]
    if names:
        corners = [["place"], ["id"], ["Name"], *[[""]] * (separator != " ")]
        rows.insert(0, (rng.choice(corners) if labels else []) + names)
    rows, skip = _decorated(rng, rows, padded=separator != " ")
    flags = {"skip": skip, "header_rows": int(bool(names)), "labels": ["1"] * bool(labels)}
    flags["totals"] = "keep"
    if workbook:
        return Saved("t.xlsx", workbook_of(rows), values, labels, names, flags)
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])
    ending = rng.choice(["\n", "\n", "\r\n", "\r\n", "\r"])
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending).writerows(rows)
    content = text.getvalue().removesuffix(ending * (rng.random() < 0.2))
    encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "cp1252", "utf-16"])
    packing = rng.choice(["", "", "", "", *PACKERS] if n_rows < 100 else ["", ".gz"])
    flags |= {"separator": separator, "decimal": decimal}
    data = PACKERS[packing](content.encode(encoding))
    return Saved(f"t.csv{packing}", data, values, labels, names, flags)


def workbook_of(rows):
    book, file = Workbook(), io.BytesIO()
    for row in rows:
        book.active.append([None if cell == "" else cell for cell in row])
    book.save(file)
    return file.getvalue()


def _labels(rng, count):
    kind = rng.choice(["words", "words", "codes", "dates", "padded"])
    if kind == "words" and count <= len(WORDS):
        return rng.sample(WORDS, count)
    spell = {
        "words": lambda i: f"{rng.choice(WORDS)} no {i}",
        "codes": "S{}".format,
        "dates": lambda i: str(np.datetime64("2001-01-01") + i),
        "padded": "{:06}".format,
    }
    return [spell[kind](i + 1) for i in range(count)]


def _numbers(rng, n_rows, width, decimal):
    """Return numbers, and their spellings, from which the numbers are taken by `float`."""
    group = rng.choice(["", "", "", "", {".": ",", ",": "."}[decimal], "\xa0", "'"])
    columns = []
    for _ in range(width):
        form = rng.choice([",.0f", ",.1f", ",.2f", ",.3f", ".6e", ".17g"])
        scale, low = 10.0 ** rng.choice([0, 1, 3, 4, 7]), rng.choice([0, 0, -1])
        columns.append([format(scale * rng.uniform(low, 1), form) for _ in range(n_rows)])
    rows, marks = list(zip(*columns, strict=True)), {ord(","): group, ord("."): decimal}
    values = np.array([[float(cell.replace(",", "")) for cell in row] for row in rows])
    return values, [[cell.translate(marks) for cell in row] for row in rows]


def _decorated(rng, rows, padded):
    """Add what surrounds a table, and return the number of lines above it."""
    width, above = len(rows[0]), []
    if len(rows) > 3 and rng.random() < 0.15:
        rows.insert(rng.randrange(2, len(rows)), [])
    if width > 1 and rng.random() < 0.25:
        above = [rng.choice(TITLES), *[[]] * rng.randrange(2)]
    if width > 1 and rng.random() < 0.25:
        rows = [*rows, *[[]] * rng.randrange(2), rng.choice(FOOTNOTES)]
    rows = above + rows + [[]] * rng.choice([0, 0, 0, 2])
    if padded and rng.random() < 0.3:
        left, right = rng.choice([(0, 0), (0, 1), (1, 0), (0, 3)])
        rows = [[""] * left + row + [""] * (width - len(row) + right) for row in rows]
    return rows, len(above)
