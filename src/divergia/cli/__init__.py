"""The `divergia` command: files and flags around the library, with no mathematics of its own.

A subcommand is a module of this package with a docstring, `add_arguments(parser)` and
`run(arguments)`. It imports NumPy and the rest inside `run`, so that help and mistyped flags are
answered at once.
"""

import argparse
import gc
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from divergia import __version__
from divergia._core.errors import ConvergenceError

_COMMANDS = ("transport", "flows", "neighbors", "cluster", "factorize", "embed")
_YOUNG_OBJECTS = 500_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _say("error", f"{message} (see {self.prog} --help)")
        raise SystemExit(2)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, by default the process's own, and return its exit status."""
    arguments = _parser().parse_args(argv)
    if argv is not None:
        return _run(arguments)
    # Imports make half a million objects that are never garbage. Searching them again and again,
    # and once more at exit, would take a quarter of a short run.
    gc.set_threshold(_YOUNG_OBJECTS)
    status = _run(arguments)
    gc.freeze()
    return status


def _run(arguments: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Notes wait until the end, so that a failure prints its one line and nothing else.
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always", UserWarning)
            arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        _say("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except MemoryError as error:
        _say("error", f"out of memory. {error}")
        return 1
    except (ValueError, ConvergenceError) as error:
        _say("error", _in_flags(str(error), arguments))
        return 1
    for message in dict.fromkeys(str(note.message) for note in notes):
        _say("note", message)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="divergia", description="Work with data that are distributions.")
    parser.add_argument("--version", action="version", version=f"divergia {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = import_module(f"{__name__}.{name}")
        text = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _in_flags(message: str, arguments: argparse.Namespace) -> str:
    """Reword the library's advice about keywords as advice about this command's flags."""
    message = re.sub(r"(Raise reg, .*)?Pass strict=False.*", "Raise --reg or --tol.", message)

    def flag(match: re.Match[str]) -> str:
        return f"--{match[1].replace('_', '-')} " if match[1] in arguments else match[0]

    return re.sub(r"(?<= )([a-z_]+)=", flag, message)


def _say(kind: str, message: str) -> None:
    print(f"divergia: {kind}: {' '.join(message.split())}", file=sys.stderr)
