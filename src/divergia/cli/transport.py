"""Find the cheapest way to move one distribution onto another.

  divergia transport supply.csv demand.csv --cost costs.csv -o plan.csv
  divergia transport these.csv those.csv --reg 0.1 --divergence renyi:0.3 --plot plan.png
  divergia transport photo.jpg sunset.jpg -o recoloured.jpg

The two files are tables of weights if --cost is given, and otherwise tables of
points, one a row, or images. Tables may be CSV, TSV, xlsx, Parquet or .npy.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any

from divergia.cli.options import add_table_arguments, at_least, blaming, given, sources
from divergia.cli.outputs import (
    FIGURE_SUFFIXES,
    IMAGE_SUFFIXES,
    TABLE_SUFFIXES,
    check_paths,
    drawing,
    report,
    write_all,
)

_SOLVER_FLAGS = ("reg", "divergence", "max_divergence", "unbalanced", "tol", "verbose")
_MOST_PRINTED = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, help="where the mass is")
    add("target", type=Path, help="where it must go")
    add(
        "--cost",
        type=Path,
        metavar="FILE",
        help="a matrix of sources by targets, or from,to,cost rows; inf forbids a pair",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="write the plan or, for images, the recoloured image",
    )
    add("--plot", type=Path, metavar="FILE", help="draw the result, as .png, .jpg, .svg or .pdf")
    add("-v", "--verbose", action="store_true", help="show the solver's progress")
    add = parser.add_argument_group("the problem").add_argument
    add(
        "--reg",
        type=float,
        help="the regulariser's strength, in units of cost (default: 0, exact; for images 0.1)",
    )
    add(
        "--divergence",
        metavar="NAME",
        help="kl, renyi:ALPHA or tsallis:Q (default: kl; for images renyi:0.05)",
    )
    add(
        "--max-divergence",
        type=float,
        metavar="BOUND",
        help="bound the divergence, in place of --reg",
    )
    add("--unbalanced", type=float, metavar="RHO", help="let mass appear or vanish at this price")
    add("--tol", type=float, help="the relative gap and margin error to reach (default: 1e-9)")
    add(
        "--metric",
        metavar="NAME",
        help="between points or colours: sqeuclidean (default), euclidean, cosine or a divergence",
    )
    add(
        "--weights", metavar="A[,B]", help="the column of weights, or the source's and the target's"
    )
    add("--normalize", action="store_true", help="scale each side's weights to sum to 1")
    add(
        "--colours",
        "--colors",
        type=at_least(1),
        metavar="N",
        help="the most colours in an image's palette (default: 2000)",
    )
    add_table_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    paths = [arguments.source, arguments.target]
    kind = _kind(arguments)
    inputs = [*paths, arguments.cost] if arguments.cost else paths
    suffixes = (*IMAGE_SUFFIXES, *TABLE_SUFFIXES) if kind == "images" else TABLE_SUFFIXES
    check_paths(inputs, [(arguments.output, suffixes), (arguments.plot, FIGURE_SUFFIXES)])
    options = given(arguments, *_SOLVER_FLAGS)
    if kind == "images":
        _recolour(arguments, options)
    else:
        _move(arguments, sources(arguments, *inputs), options)


def _kind(arguments: argparse.Namespace) -> str:
    """Tell the kind of input, and refuse flags that would have no effect on it."""
    images = [p.suffix.lower() in IMAGE_SUFFIXES for p in (arguments.source, arguments.target)]
    if any(images) and not all(images):
        raise ValueError("give two images or two tables, not one of each")
    kind = "images" if all(images) else "weights" if arguments.cost else "points"
    idle = {"images": ("cost", "weights"), "weights": ("metric", "colours"), "points": ("colours",)}
    for name in given(arguments, *idle[kind]):
        raise ValueError(f"--{name} does not apply when the two files hold {kind}")
    if kind != "images" and arguments.divergence and not given(arguments, "reg", "max_divergence"):
        raise ValueError("--divergence needs a strength: add --reg or --max-divergence")
    return kind


def _move(arguments: argparse.Namespace, tables: list[Any], options: dict[str, Any]) -> None:
    from divergia.cli.tables import write_table
    from divergia.cli.transport_inputs import read_problem

    problem = read_problem(
        tables, arguments.weights, arguments.normalize, arguments.unbalanced is None
    )
    from divergia import transport

    started = time.perf_counter()
    a, b = problem.a.to_numpy(), problem.b.to_numpy()
    with blaming(*tables):
        if problem.points:
            x, y = (points.to_numpy() for points in problem.points)
            result = transport.solve_sample(x, y, a, b, **given(arguments, "metric"), **options)
        else:
            result = transport.solve(problem.cost, a, b, **options)
    seconds = time.perf_counter() - started
    printed = arguments.output is None and max(len(a), len(b)) <= _MOST_PRINTED
    # Large clouds are solved without their plan, so it is built only if wanted.
    wanted = printed or arguments.output or arguments.plot
    plan: Any = _labelled(result.plan, problem.a.index, problem.b.index) if wanted else None
    title = _describe(arguments.divergence or "kl", result.reg)

    def draw(figure: Any) -> None:
        from divergia import plot

        if problem.points and problem.points[0].shape[1] == 2:
            plot.coupling(plan, *problem.points, ax=figure.add_subplot(), title=title)
        else:
            plot.plan(plan, ax=figure.add_subplot(), title=title)

    write_all({arguments.output: partial(write_table, plan), arguments.plot: drawing(draw)})
    _report(f"{problem.summary}; {title}", result, seconds)
    if printed:
        print(f"\n{plan.to_string(float_format='{:.6g}'.format, index_names=False)}")


def _recolour(arguments: argparse.Namespace, options: dict[str, Any]) -> None:
    from divergia.cli.images import read_image, write_image

    source, target = read_image(arguments.source), read_image(arguments.target)
    suffix = arguments.output.suffix.lower() if arguments.output else ""
    if suffix in (".jpg", ".jpeg", ".bmp") and source.shape[2] == 4:
        raise ValueError(f"{arguments.source} has transparency, which {suffix} lacks; write .png")
    from divergia.transport.colour import DIVERGENCE, transfer_colours

    options |= given(arguments, "metric")
    if arguments.colours is not None:
        options["n_colours"] = arguments.colours
    started = time.perf_counter()
    transfer = transfer_colours(source, target, **options)
    seconds = time.perf_counter() - started
    result = transfer.transport
    title = _describe(arguments.divergence or DIVERGENCE, result.reg)

    def write(path: Path) -> None:
        if suffix in IMAGE_SUFFIXES:
            write_image(transfer.image, path)
        else:
            from divergia.cli.tables import write_table

            write_table(_labelled(result.plan, transfer.source.codes, transfer.target.codes), path)

    def draw(figure: Any) -> None:
        from divergia import plot

        plot.colour_transfer(source, target, {title: transfer.image}, figure=figure)

    write_all({arguments.output: write, arguments.plot: drawing(draw)})
    _report("{} x {} colours; {}".format(*result.plan.shape, title), result, seconds)


def _labelled(plan: Any, rows: Any, columns: Any) -> Any:
    import numpy as np
    import pandas as pd

    return pd.DataFrame(np.asarray(plan), rows, columns, copy=False)


def _describe(divergence: str, reg: float) -> str:
    return f"{divergence}, reg {reg:.4g}" if reg else "exact"


def _report(problem: str, result: Any, seconds: float) -> None:
    figures = {
        "problem": problem,
        "value": f"{result.value:.10g}",
        "linear cost": f"{result.value_linear:.10g}",
        "gap": f"{result.gap:.2g}",
        "margin error": f"{result.marginal_error:.2g}",
        "time": f"{seconds:.2f} s, {result.n_iter} iterations",
    }
    report(figures)
