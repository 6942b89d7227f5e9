"""The flags that say how to read a table, which every command shares."""

import argparse
import csv
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Source:
    """A table's file and what the user said about it. None means: tell from the contents."""

    path: Path
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    skip: int | None = None
    header_rows: int | None = None
    labels: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    drop: Sequence[str] = ()
    totals: str | None = None

    def flag(self, name: str, value: object) -> str:
        """Spell the flag that sets an option for this file alone, ready to paste."""
        return f"--{name} {shlex.quote(f'{self.path.name}={value}')}"

    def error(self, problem: str, line: int | None = None) -> ValueError:
        """Return an error that names the file and, if given, the line."""
        place = "" if line is None else f", line {line}"
        return ValueError(f"{self.path}{place}: {problem}")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError("a whole number")
    return int(text)


def split_names(text: str) -> list[str]:
    """Split at commas; a name that holds one goes in double quotes."""
    return next(csv.reader([text], skipinitialspace=True))


def _separator(text: str) -> str:
    character = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError("one character, 'tab' or 'space'")
    return character


def _one_of(*choices: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if text not in choices:
            raise ValueError(" or ".join(map(repr, choices)))
        return text

    return check


_FLAGS: dict[str, tuple[Callable[[str], Any], str, str]] = {
    "sheet": (str, "NAME", "the sheet of a workbook, or the array of an .npz file"),
    "encoding": (str, "NAME", "the text encoding, such as cp1251"),
    "separator": (_separator, "CHAR", "what separates cells: a character, 'tab' or 'space'"),
    "decimal": (_one_of(".", ","), "MARK", "the decimal mark, '.' or ','"),
    "skip": (_count, "N", "lines to pass over above the table"),
    "header-rows": (_count, "N", "rows of column names; 0 if there are none"),
    "labels": (split_names, "A,B", "the columns that label the rows, by name or number"),
    "columns": (
        split_names,
        "A,B",
        "the columns to use, by name, number, range (3-7) or pattern (x*)",
    ),
    "drop": (split_names, "A,B", "rows and columns to leave out, by label or pattern"),
    "totals": (_one_of("drop", "keep"), "HOW", "'drop' or 'keep' what looks like a total"),
}


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `sources` reads."""
    group = parser.add_argument_group(
        "reading tables",
        "Needed only where a file is ambiguous. Each holds for all tables, or for one\n"
        "if written FILE=VALUE, as in --decimal costs.csv=,",
    )
    for name, (_, metavar, text) in _FLAGS.items():
        group.add_argument(f"--{name}", action="append", default=[], metavar=metavar, help=text)


def sources(arguments: argparse.Namespace, *paths: Path) -> list[Source]:
    """Pair each of a command's tables with the flags that hold for it."""
    spellings = [{str(path), path.name} for path in paths]
    settings: list[dict[str, Any]] = [{} for _ in paths]
    for name, (convert, _, _) in _FLAGS.items():
        field = name.replace("-", "_")
        for given in getattr(arguments, field):
            file, equals, text = given.partition("=")
            named = [i for i, known in enumerate(spellings) if equals and str(Path(file)) in known]
            if equals and not named and Path(file).suffix:
                raise ValueError(f"--{name} {given} names a file that is not among the inputs")
            try:
                value = convert(text if named else given)
            except ValueError as error:
                raise ValueError(f"--{name} takes {error}, not {given!r}") from None
            for index, setting in enumerate(settings):
                if index in named:
                    setting[field] = value
                elif not named:
                    setting.setdefault(field, value)
    return [Source(path, **setting) for path, setting in zip(paths, settings, strict=True)]
