"""Cluster rows under a divergence, by k-means or by the smallest largest radius.

  divergia cluster counts.csv -k 4 --normalize -o labels.csv --centers centres.csv
  divergia cluster covariances.npy -k 3 --divergence log-det --centers centres.npy
  divergia cluster spectra.csv -k 8 --divergence itakura-saito --minimax

The file may be a table, .npy, .npz (dense or SciPy sparse) or Matrix Market.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from divergia.cli.options import Source, add_table_arguments, sources
from divergia.cli.outputs import TABLE_SUFFIXES, check_paths, write_all
from divergia.cli.rows import add_divergence_arguments, as_rows, estimator_options, read_rows, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="the rows to cluster")
    add("-k", "--clusters", type=int, required=True, metavar="K", help="the number of clusters")
    add("-o", "--output", type=Path, metavar="FILE", help="write row,cluster,divergence")
    add("--centers", "--centres", type=Path, metavar="FILE", help="write the centres, one a row")
    aim = parser.add_mutually_exclusive_group().add_argument
    aim("--minimax", action="store_true", help="minimise the largest divergence, not the sum")
    aim("--weights", metavar="COLUMN", help="the column that holds the rows' weights")
    add("--restarts", type=int, default=3, metavar="N", help="keep the best of N runs (default: 3)")
    add("--max-iter", type=int, default=300, metavar="N", help="steps in a run (default: 300)")
    add("--seed", type=int, default=0, help="for the choice of first centres (default: 0)")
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
    matrix, fitting = read_rows(source, arguments), {}
    if arguments.weights:
        matrix, fitting["sample_weight"] = _without_weights(matrix, arguments.weights, source)
    data = as_rows(matrix, source, arguments)

    import numpy as np
    import pandas as pd

    from divergia.cli.tables import write_table
    from divergia.cluster import KCenters, KMeans

    options |= {"n_init": arguments.restarts, "max_iter": arguments.max_iter}
    kind = KCenters if arguments.minimax else KMeans
    started = time.perf_counter()
    try:
        model = kind(arguments.clusters, random_state=arguments.seed, **options)
        model.fit(data.points, **fitting)
    except ValueError as error:
        raise source.error(str(error)) from None
    seconds = time.perf_counter() - started

    numbered = arguments.output and arguments.output.suffix.lower() == ".npy"
    rows = np.arange(len(data.labels)) if numbered else data.labels.to_numpy()
    frame = pd.DataFrame({"row": rows, "cluster": model.labels_, "divergence": model.divergences_})
    writers: dict[Path, Callable[[Path], object]] = {}
    if arguments.output:
        writers[arguments.output] = partial(write_table, frame)
    if arguments.centers and stacked:
        writers[arguments.centers] = partial(_write_stack, model.cluster_centers_)
    elif arguments.centers:
        centers = pd.DataFrame(model.cluster_centers_, columns=data.columns)
        writers[arguments.centers] = partial(write_table, centers)
    write_all(writers)
    cost = "radius" if arguments.minimax else "inertia"
    print(f"clustered     {len(rows)} rows; {arguments.divergence}")
    print(f"{cost:<14}{getattr(model, cost + '_'):.10g}")
    print("sizes        ", *np.bincount(model.labels_, minlength=arguments.clusters))
    print(f"time          {seconds:.2f} s, {model.n_iter_} iterations")
    if not arguments.output:
        show(frame)


def _without_weights(matrix: Any, name: str, source: Source) -> tuple[Any, Any]:
    """Split off the column of weights, given by name or, where columns have none, by number."""
    import numpy as np
    import pandas as pd

    from divergia.cli.tables import is_named
    from divergia.cli.tables.table import matching

    if isinstance(matrix, np.ndarray) and matrix.ndim == 2:
        matrix = pd.DataFrame(matrix)
    if not isinstance(matrix, pd.DataFrame):
        raise source.error("--weights needs a dense table")
    names = matrix.columns if is_named(matrix.columns) else matrix.columns + 1
    found = matching(name, [*map(str, names)])
    if len(found) != 1:
        raise source.error(f"--weights must name one column, but {name!r} names {len(found)}")
    return matrix.iloc[:, np.arange(len(names)) != found[0]], matrix.iloc[:, found[0]].to_numpy()


def _write_stack(stack: Any, path: Path) -> None:
    import numpy as np

    with path.open("wb") as file:
        np.save(file, stack)
