"""Cluster rows under a divergence, by k-means or by the smallest largest radius.

  divergia cluster counts.csv -k 4 --normalize -o labels.csv --centers centres.csv
  divergia cluster covariances.npy -k 3 --divergence log-det --centers centres.npy
  divergia cluster spectra.csv -k 8 --divergence itakura-saito --minimax

The file may be a table, .npy, .npz (dense or SciPy sparse) or Matrix Market.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from divergia.cli.options import Source, add_table_arguments, at_least, blaming, sources
from divergia.cli.outputs import TABLE_SUFFIXES, check_paths, report, write_all
from divergia.cli.rows import (
    add_divergence_arguments,
    allows_negatives,
    as_rows,
    estimator_options,
    read_rows,
    show,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="the rows to cluster")
    count: dict[str, Any] = {"type": at_least(1), "metavar": "N"}
    add("-k", "--clusters", required=True, help="the number of clusters", **count)
    add("-o", "--output", type=Path, metavar="FILE", help="write row,cluster,divergence")
    add("--centers", "--centres", type=Path, metavar="FILE", help="write the centres, one a row")
    aim = parser.add_mutually_exclusive_group().add_argument
    aim("--minimax", action="store_true", help="minimise the largest divergence, not the sum")
    aim("--weights", metavar="COLUMN", help="the column that holds the rows' weights")
    add("--restarts", default=3, help="keep the best of N runs (default: 3)", **count)
    add("--max-iter", default=300, help="steps in a run (default: 300)", **count)
    add("--seed", type=at_least(0), default=0, help="for the choice of first centres (default: 0)")
    add_divergence_arguments(parser, "centre")
    add_table_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    options = estimator_options(arguments)
    stacked = options["divergence"].domain.ndim > 1
    outputs = [
        (arguments.output, TABLE_SUFFIXES),
        (arguments.centers, (".npy",) if stacked else TABLE_SUFFIXES),
    ]
    check_paths([arguments.data], outputs)
    (source,) = sources(arguments, arguments.data)
    fitting = {}
    if arguments.weights is not None:
        matrix, fitting["sample_weight"] = _read_weighted(source, arguments)
    else:
        matrix = read_rows(source, arguments)
    data = as_rows(matrix, source, arguments)

    import numpy as np
    import pandas as pd

    from divergia.cli.tables import write_array, write_table
    from divergia.cluster import KCenters, KMeans

    options |= {"n_init": arguments.restarts, "max_iter": arguments.max_iter}
    kind = KCenters if arguments.minimax else KMeans
    started = time.perf_counter()
    with blaming(source):
        model = kind(arguments.clusters, random_state=arguments.seed, **options)
        model.fit(data.points, **fitting)
    seconds = time.perf_counter() - started

    numbered = arguments.output and arguments.output.suffix.lower() == ".npy"
    rows = np.arange(len(data.labels)) if numbered else data.labels.to_numpy()
    frame = pd.DataFrame({"row": rows, "cluster": model.labels_, "divergence": model.divergences_})
    centers = model.cluster_centers_
    if stacked:
        write_centers = partial(write_array, centers)
    else:
        write_centers = partial(write_table, pd.DataFrame(centers, columns=data.columns))
    write_all({arguments.output: partial(write_table, frame), arguments.centers: write_centers})
    cost = "radius" if arguments.minimax else "inertia"
    figures = {
        "clustered": f"{len(rows)} rows; {arguments.divergence}",
        cost: f"{getattr(model, cost + '_'):.10g}",
        "sizes": " ".join(map(str, np.bincount(model.labels_, minlength=arguments.clusters))),
        "time": f"{seconds:.2f} s, {model.n_iter_} iterations",
    }
    report(figures)
    if not arguments.output:
        show(frame)


def _read_weighted(source: Source, arguments: argparse.Namespace) -> tuple[Any, Any]:
    """Return a table without its column of weights, and that column, named as for --columns."""
    from divergia.cli.tables import read_table, to_numbers
    from divergia.cli.tables.totals import without_totals

    table, name = read_table(source), arguments.weights
    found = table.find([name])
    if len(found) != 1:
        raise source.error(f"--weights must name one column, but {name!r} names {len(found)}")

    def numbers(columns: Sequence[str] | None, negative: bool) -> Any:
        # The rows' totals are natural weights, so totals are looked for once those are apart.
        chosen = replace(source, columns=columns, totals="keep")
        return to_numbers(replace(table, source=chosen), negative=negative)

    weights, signed = numbers([name], False).iloc[:, 0], allows_negatives(arguments)
    if table.names:
        frame = numbers(source.columns, signed).drop(columns=weights.name, errors="ignore")
    else:
        columns = table.find(source.columns) if source.columns else range(table.width)
        frame = numbers([str(column + 1) for column in columns if column != found[0]], signed)
    rows = without_totals(frame, source)
    if len(rows) < len(frame):
        weights = weights[frame.index.isin(rows.index)]
    return rows, weights.to_numpy()
