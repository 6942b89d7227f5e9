"""The flags that say how to read a table, which every command shares."""

import argparse
import csv
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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

    @contextmanager
    def parsing(self, kind: str) -> Iterator[None]:
        """Blame the file for what a library raises on it, which may be of any class."""
        try:
            yield
        except MemoryError as error:
            raise self.error(f"this {kind} is damaged, or too large for memory. {error}") from None
        except Exception as error:
            cause = error.strerror if isinstance(error, OSError) and error.filename else error
            raise self.error(f"this is not a readable {kind}: {cause}") from None

    def choices(self, name: str, *values: object) -> str:
        """Spell the flags among which the user must choose."""
        return " or ".join(self.flag(name, value) for value in values)


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise ValueError("a whole number of up to nine digits")
    return int(text)


@contextmanager
def blaming(*files: Source) -> Iterator[None]:
    """Put the files' names before the library's errors, which know only its arguments."""
    try:
        yield
    except ValueError as error:
        names = dict.fromkeys(str(file.path) for file in files)
        raise ValueError(f"{', '.join(names)}: {error}") from None


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return those of the named flags that the user set."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def at_least(least: int) -> Callable[[str], int]:
    """Return the type of a flag that counts something."""

    def count(text: str) -> int:
        if not (text.isdecimal() and least <= int(text[:12]) < 1 << 31):
            problem = f"must be a whole number from {least} to {(1 << 31) - 1}, not {text!r}"
            raise argparse.ArgumentTypeError(problem)
        return int(text)

    return count


def split_names(text: str) -> list[str]:
    """Split at commas; a name that holds one goes in double quotes."""
    return next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))


def some_names(text: str) -> list[str]:
    """Be the type of a flag that names columns. An unset shell variable must not pass for none."""
    if not (names := split_names(text)):
        raise argparse.ArgumentTypeError("must not be empty")
    return names


def _name(text: str) -> str:
    if not text:
        raise ValueError("a name")
    return text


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
    "sheet": (_name, "NAME", "the sheet of a workbook, or the array of an .npz file"),
    "encoding": (_name, "NAME", "the text encoding, such as cp1251"),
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
        for typed in getattr(arguments, field):
            file, equals, text = typed.partition("=")
            named = [i for i, known in enumerate(spellings) if equals and str(Path(file)) in known]
            if equals and not named and Path(file).suffix:
                raise ValueError(f"--{name} {typed} names a file that is not among the inputs")
            try:
                value = convert(text if named else typed)
            except ValueError as error:
                raise ValueError(f"--{name} takes {error}, not {typed!r}") from None
            for index, setting in enumerate(settings):
                if index in named:
                    setting[field] = value
                elif not named:
                    setting.setdefault(field, value)
    return [Source(path, **setting) for path, setting in zip(paths, settings, strict=True)]
