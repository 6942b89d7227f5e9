"""Estimate who moved from which party to which, given two results.

  divergia flows 2021.csv 2025.csv -o flows.csv --report flows.html
  divergia flows both.csv --before '* 2021' --after '* 2025' --id District

A row is a unit, such as a polling station, and a column an option. Totals alone
may be one row or one column. Tables may be CSV, TSV, xlsx or Parquet.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from divergia.cli.options import Source, add_table_arguments, blaming, some_names
from divergia.cli.outputs import FIGURE_SUFFIXES, TABLE_SUFFIXES, check_paths, write_all

_LABELLED = tuple(suffix for suffix in TABLE_SUFFIXES if suffix != ".npy")
_OUTPUTS = {
    "output": (TABLE_SUFFIXES, "the table of flows"),
    "details": (_LABELLED, "a row for each move, with its share, interval and bounds"),
    "unit-tables": (_LABELLED, "every unit's table"),
    "sankey": (FIGURE_SUFFIXES, "a Sankey diagram, as .svg, .png or .pdf"),
    "heatmap": (FIGURE_SUFFIXES, "a heat map of row shares"),
    "report": ((".html", ".htm"), "one self-contained HTML page"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", type=Path, metavar="BEFORE", help="the earlier result")
    add("second", type=Path, metavar="AFTER", nargs="?", help="the later, unless BEFORE has both")
    add = parser.add_argument_group(
        "units and options",
        "Columns go by name, number, range (3-7) or pattern (x*). The flags from --id to\n"
        "--electorate may be given twice: for the earlier result, then for the later.",
    ).add_argument
    for side in ("before", "after"):
        add(f"--{side}", type=some_names, metavar="A,B", help=f"the columns of votes {side}")
    twice: dict[str, Any] = {"action": "append", "type": some_names}
    add("--id", metavar="A,B", help="the columns that identify a unit", **twice)
    add("--group-by", metavar="A,B", help="add up the rows that agree in these columns", **twice)
    add("--party", metavar="A", help="the column of options, if each has its own row", **twice)
    add("--electorate", metavar="A", help="the column of those entitled to vote", **twice)
    add("--empty-as-zero", action="store_true", help="read an empty cell as no votes")
    add = parser.add_argument_group("the model").add_argument
    add("--cost", type=Path, metavar="FILE", help="how hard each move is; inf forbids it")
    add("--similarity", type=Path, metavar="FILE", help="how alike each pair of options is")
    add("--reg", type=float, help="the blur of a given cost (default: its range)")
    pairs: dict[str, Any] = {**twice, "default": [], "metavar": "FROM,TO"}
    add("--forbid", help="rule out a move; may be repeated", **pairs)
    add("--level", type=float, default=0.9, help="the intervals' level (default: 0.9)")
    add("--whole", action="store_true", help="give every table in whole voters")
    add = parser.add_argument_group("files to write").add_argument
    for name, (_, text) in _OUTPUTS.items():
        add(*["-o"] * (name == "output"), f"--{name}", type=Path, metavar="FILE", help=text)
    add_table_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    paths = {name: getattr(arguments, name.replace("-", "_")) for name in _OUTPUTS}
    inputs = (arguments.first, arguments.second, arguments.cost, arguments.similarity)
    check_paths(filter(None, inputs), [(paths[name], _OUTPUTS[name][0]) for name in _OUTPUTS])
    if not 0 < arguments.level < 1:
        raise ValueError(f"--level must lie between 0 and 1, such as 0.9, not {arguments.level:g}")
    from divergia.cli import flows_report as report
    from divergia.cli.flows_inputs import read_election
    from divergia.cli.tables import write_table
    from divergia.flows import estimate

    # The page repeats the notes, since its readers never see the terminal.
    with warnings.catch_warnings(record=True) as caught:
        before, after, model = read_election(arguments)
        with blaming(*map(Source, filter(None, inputs))):
            flows = estimate(before, after, reg=arguments.reg, **model)
    notes = list(dict.fromkeys(str(note.message) for note in caught))
    for message in notes:
        warnings.warn(message, UserWarning, stacklevel=1)
    flows = flows.whole() if arguments.whole else flows
    summary = report.summary(before, after)
    title = " to ".join(path.name for path in inputs[:2] if path)
    writers: dict[str, Callable[[Path], object]] = {
        "output": lambda path: write_table(flows.table.rename_axis("from"), path),
        "details": lambda path: write_table(report.details(flows, arguments.level), path),
        "unit-tables": lambda path: write_table(report.by_unit(flows), path),
        "sankey": partial(report.draw, flows, "sankey"),
        "heatmap": partial(report.draw, flows, "heatmap"),
        "report": lambda path: path.write_text(
            report.page(flows, title, summary, notes, arguments.level), encoding="utf-8"
        ),
    }
    write_all({path: writers[name] for name, path in paths.items()})
    print(report.printed(flows, summary))
