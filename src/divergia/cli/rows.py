"""What the commands that search and cluster rows share: flags, input and a printed table."""

import argparse
import sys
from typing import Any, NamedTuple

from divergia.cli.options import Source

_MOST_PRINTED = 40


class Rows(NamedTuple):
    """A file's points, its row labels or their numbers from 0, and its column names if any."""

    points: Any
    labels: Any
    columns: Any


def add_divergence_arguments(parser: argparse.ArgumentParser, other: str) -> None:
    """Add the flags that say how a row is compared with the `other` thing."""
    add = parser.add_argument
    add(
        "--divergence",
        default="kl",
        metavar="NAME",
        help="such as kl (default), jensen-shannon, hellinger, alpha:0.5 or log-det",
    )
    add(
        "--side",
        default="right",
        choices=("right", "left"),
        help=f"right (default) is D(row : {other}), and left is D({other} : row)",
    )
    add("--normalize", action="store_true", help="divide each row by its total first")
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a progress bar (default: on a terminal)",
    )


def estimator_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords that those flags stand for."""
    from divergia.divergences import as_divergence

    shown = sys.stderr.isatty() if arguments.progress is None else arguments.progress
    divergence = as_divergence(arguments.divergence)
    return {"divergence": divergence, "side": arguments.side, "verbose": shown}


def read_rows(source: Source, arguments: argparse.Namespace) -> Any:
    """Read a table, a sparse matrix or a stack, refusing negative cells if the divergence does."""
    from divergia.cli.tables import read_matrix

    return read_matrix(source, negative=allows_negatives(arguments))


def allows_negatives(arguments: argparse.Namespace) -> bool:
    """Say whether the divergence does."""
    from divergia.divergences import as_divergence

    return as_divergence(arguments.divergence).domain.name not in ("cone", "simplex")


def as_rows(matrix: Any, source: Source, arguments: argparse.Namespace) -> Rows:
    """Take the labels off what `read_rows` gave, and normalise it if that was asked for."""
    import numpy as np
    import pandas as pd

    from divergia.cli.tables import is_named

    labels, columns = pd.RangeIndex(matrix.shape[0]), None
    if isinstance(matrix, pd.DataFrame):
        labels, columns = matrix.index, matrix.columns if is_named(matrix.columns) else None
        matrix = matrix.to_numpy()
    if arguments.normalize:
        if matrix.ndim > 2:
            raise source.error("--normalize is for rows of numbers, but this holds matrices")
        with np.errstate(over="ignore"):
            totals = matrix.sum(axis=1, dtype=np.float64)
        if not (usable := (totals > 0) & (totals < np.inf)).all():
            row = int(usable.argmin())
            raise source.error(
                f"cannot normalise row {labels[row]}, whose total is {totals[row]:g}"
            )
        if isinstance(matrix, np.ndarray):
            matrix = matrix / totals[:, None]
        else:
            matrix = matrix.astype(np.float64)
            matrix.data /= np.repeat(totals, np.diff(matrix.indptr))
    return Rows(matrix, labels, columns)


def show(frame: Any) -> None:
    """Print the start of a table that was not written to a file."""
    print(f"\n{frame.head(_MOST_PRINTED).to_string(index=False, float_format='{:.6g}'.format)}")
    if len(frame) > _MOST_PRINTED:
        print(f"... and {len(frame) - _MOST_PRINTED} more; pass -o FILE to write them all")
