"""Find the exact nearest rows under a divergence.

  divergia neighbors topics.csv -k 3
  divergia neighbors corpus.npz queries.npz --divergence jensen-shannon -o nearest.csv
  divergia neighbors covariances.npy --divergence log-det --radius 0.5 -o pairs.csv

With one file, each row is a query and is not its own neighbour. Files may be
tables, .npy, .npz (dense or SciPy sparse) or Matrix Market.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any

from divergia.cli.options import Source, add_table_arguments, at_least, blaming, sources
from divergia.cli.outputs import TABLE_SUFFIXES, check_paths, report, write_all
from divergia.cli.rows import (
    Rows,
    add_divergence_arguments,
    as_rows,
    estimator_options,
    read_rows,
    show,
)

_DEFAULT_COUNT = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="the rows to search among")
    add("queries", type=Path, nargs="?", help="the rows to search for (default: the data)")
    reach = parser.add_mutually_exclusive_group().add_argument
    reach(
        "-k",
        "--neighbors",
        type=at_least(1),
        metavar="K",
        help="neighbours of each query (default: 5)",
    )
    reach("--radius", type=float, help="list every row within this divergence instead")
    add("-o", "--output", type=Path, metavar="FILE", help="write query,rank,neighbor,divergence")
    add_divergence_arguments(parser, "query")
    add_table_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    paths = [path for path in (arguments.data, arguments.queries) if path]
    check_paths(paths, [(arguments.output, TABLE_SUFFIXES)])
    options, tables = estimator_options(arguments), sources(arguments, *paths)
    data, *others = (as_rows(read_rows(table, arguments), table, arguments) for table in tables)
    queries = _aligned(others[0], data, tables) if others else data

    import numpy as np
    import pandas as pd

    from divergia.cli.tables import write_table
    from divergia.neighbors import NearestNeighbors

    started = time.perf_counter()
    count = arguments.neighbors
    if count is None:
        count = max(1, min(_DEFAULT_COUNT, len(data.labels) - (not others)))
    with blaming(tables[0]):
        search = NearestNeighbors(count, **options).fit(data.points)
    asked = queries.points if others else None
    with blaming(tables[-1]):
        if arguments.radius is None:
            values, rows = search.kneighbors(asked)
        else:
            values, rows = search.radius_neighbors(asked, arguments.radius)
    seconds = time.perf_counter() - started

    counts = np.array([*map(len, rows)])
    owners = np.repeat(np.arange(len(counts)), counts)
    numbered = arguments.output and arguments.output.suffix.lower() == ".npy"

    def named(places: Any, among: Rows) -> Any:
        return places if numbered else among.labels.to_numpy()[places]

    columns = {
        "query": named(owners, queries),
        "rank": np.arange(len(owners)) - (counts.cumsum() - counts)[owners] + 1,
        "neighbor": named(np.concatenate(rows), data),
        "divergence": np.concatenate(values),
    }
    frame = pd.DataFrame(columns)
    write_all({arguments.output: partial(write_table, frame)})
    figures = {
        "searched": f"{len(data.labels)} rows for {len(counts)} queries; {arguments.divergence}",
        "pairs": f"{len(frame)}, of which {np.isinf(frame.divergence).sum()} infinite",
        "time": f"{seconds:.2f} s",
    }
    report(figures)
    if len(frame) and not arguments.output:
        show(frame)


def _aligned(queries: Rows, data: Rows, tables: list[Source]) -> Rows:
    """Put the queries' columns in the order of the data's, where both files name them."""
    from divergia.cli.tables import align

    if queries.columns is None or data.columns is None or queries.columns.equals(data.columns):
        return queries
    places = (f"the columns of {table.path}" for table in reversed(tables))
    order = align(list(queries.columns), list(data.columns), *places)
    return queries._replace(points=queries.points[:, order])
