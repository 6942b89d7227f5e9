"""Embed a hierarchy in the Poincare ball.

  divergia embed edges.tsv -o points.csv
  divergia embed edges.tsv --dimensions 5 -o points.vec
  divergia embed edges.tsv -o points.csv --plot disk.png

Each row of the table names a child and its parent. Without -o, the coordinates
go to standard output and the scores to standard error.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from divergia.cli.options import Source, add_table_arguments, at_least, blaming, sources
from divergia.cli.outputs import (
    FIGURE_SUFFIXES,
    TABLE_SUFFIXES,
    check_paths,
    drawing,
    report,
    write_all,
)

_WORD2VEC_SUFFIXES = (".txt", ".vec", ".w2v")
# Scoring every node takes quadratic time; beyond this many pairs, a sample is scored.
_MOST_PAIRS = 10**10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("edges", type=Path, help="a table of child, parent rows")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="write the coordinates: a table such as .csv, or word2vec text as .txt, .vec or .w2v",
    )
    add("--format", choices=("csv", "word2vec"), help="of standard output (default: csv)")
    add("--plot", type=Path, metavar="FILE", help="draw the disk, as .png, .jpg, .svg or .pdf")
    add("-d", "--dimensions", type=at_least(2), metavar="N", help="(default: 10, or 2 with --plot)")
    add("--epochs", type=at_least(0), default=200, metavar="N", help="at most (default: 200)")
    add("--seed", type=at_least(0), default=0, metavar="N", help="fixes the result (default: 0)")
    add("-q", "--quiet", action="store_true", help="show no progress")
    add_table_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    output, plot = arguments.output, arguments.plot
    suffixes = (*TABLE_SUFFIXES, *_WORD2VEC_SUFFIXES)
    check_paths([arguments.edges], [(output, suffixes), (plot, FIGURE_SUFFIXES)])
    dim, as_word2vec = _settings(arguments)
    (source,) = sources(arguments, arguments.edges)
    edges = _read_edges(source)
    words = _words(edges) if as_word2vec else None
    from divergia.embedding import HierarchyEmbedding

    started = time.perf_counter()
    model = HierarchyEmbedding(
        dim, max_iter=arguments.epochs, random_state=arguments.seed, verbose=not arguments.quiet
    )
    with blaming(source):
        model.fit(edges)
    seconds = time.perf_counter() - started
    write = partial(_write_word2vec, model, words) if words else partial(_write_table, model)
    write_all({output: write, plot: drawing(partial(_draw, model), 12, 6.5)})
    if output is None:
        _print(write)
    n = len(model.nodes_)
    rank, precision = model.evaluate(_MOST_PAIRS // n)
    sampled = f" (on a sample of {_MOST_PAIRS // n:,} nodes)" if n * n > _MOST_PAIRS else ""
    figures = {
        "hierarchy": f"{n:,} nodes, {len(model.edges_):,} edges; {dim} dimensions",
        "mean rank": f"{rank:.4f}{sampled}",
        "MAP": f"{precision:.4f}{sampled}",
        "time": f"{seconds:.2f} s, {model.n_iter_} epochs",
    }
    report(figures, sys.stdout if output else sys.stderr)


def _settings(arguments: argparse.Namespace) -> tuple[int, bool]:
    """Check the flags; return the dimension and whether to write word2vec text."""
    dim = arguments.dimensions or (2 if arguments.plot else 10)
    if arguments.plot and dim != 2:
        raise ValueError(f"--plot draws two dimensions, not {dim}; leave out --dimensions")
    if arguments.output is None:
        return dim, arguments.format == "word2vec"
    as_word2vec = arguments.output.suffix.lower() in _WORD2VEC_SUFFIXES
    if arguments.format and as_word2vec != (arguments.format == "word2vec"):
        raise ValueError(
            f"--format {arguments.format} does not suit {arguments.output}: word2vec text goes in "
            f"{', '.join(_WORD2VEC_SUFFIXES)} files, and tables in the others"
        )
    return dim, as_word2vec


def _read_edges(source: Source) -> list[tuple[str, str | None]]:
    from divergia.cli.tables import read_table
    from divergia.cli.tables.labels import as_label, key
    from divergia.cli.tables.numbers import is_missing
    from divergia.cli.tables.table import note

    if source.drop or source.totals or source.labels:
        raise ValueError("--drop, --totals and --labels do not apply to edges; see --columns")
    table = read_table(source)
    header = [as_label(cells[0]) for cells in table.columns]
    if table.names is None and source.header_rows is None and _is_header(table, header):
        table = read_table(replace(source, header_rows=1))
    children, parents = map(table.text, _edge_columns(table))
    if "" in children:
        raise source.error("the child is missing", table.lines[children.index("")])
    if all(child.removeprefix("-").isdecimal() for child in children):
        # A root's missing parent makes pandas write the other parents' ids as 1.0.
        parents = [parent.removesuffix(".0") for parent in parents]
    below, above = set(children), set(parents)
    # An export gives a root no parent, or 'NULL'. But a node may be called 'null'.
    absent = {name for name in above - below if is_missing(name)}
    if not above - absent:
        raise source.error("no row names a parent")
    roots = above - below - absent
    spellings = {key(name).rstrip("."): name for name in sorted(roots)}
    for name in sorted(below | roots):
        if (root := spellings.get(key(name).rstrip("."), name)) != name:
            raise source.error(
                f"{root!r} may be {name!r} or a root of its own; spell them alike, or add a row "
                f"with {root!r} as the child and no parent"
            )
    if len(roots) > 2 * len(below - above) > 0:
        note(source, "it has far more roots than leaves; if parents come first, pass --columns 2,1")
    return [(c, None if p in absent else p) for c, p in zip(children, parents, strict=True)]


def _is_header(table: Any, row: list[str]) -> bool:
    """Judge a first row that the reader took for data. Names used nowhere else are suspect."""
    from divergia.cli.tables.layout import header_doubt
    from divergia.embedding.graph import PARENT_NAME

    used = {name for column in range(table.width) for name in table.text(column)[1:]}
    if not used or not all(row[-2:]) or used.intersection(filter(None, row)):
        return False
    if any(map(PARENT_NAME.search, row)):
        return True
    raise header_doubt(table.source, table.lines[0], "an edge")


def _edge_columns(table: Any) -> list[int]:
    """Return the columns of the children and of the parents."""
    from divergia.embedding.graph import child_and_parent

    source, names = table.source, table.names or []
    columns = list(range(table.width)) if source.columns is None else table.find(source.columns)
    if source.columns is None and names:
        # pandas and R write row numbers under no name.
        columns = columns[1:] if len(names) > 2 and not names[0] else columns
        if places := child_and_parent([names[column] for column in columns]):
            return [columns[place] for place in places]
    if len(columns) != 2:
        advice = "name them with --columns CHILD,PARENT" if columns[2:] else "check --separator"
        raise source.error(
            f"it needs a child's column and a parent's, not {len(columns)}; {advice}"
        )
    return columns


def _words(edges: list[tuple[str, str | None]]) -> dict[str, str]:
    """Spell each node without spaces, which word2vec text cannot hold."""
    words = {name: name.replace(" ", "_") for edge in edges for name in edge if name is not None}
    word, count = Counter(words.values()).most_common(1)[0]
    if count > 1:
        raise ValueError(f"word2vec text has no spaces, so two nodes would be {word!r}; write .csv")
    return words


def _write_word2vec(model: Any, words: dict[str, str], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        print(*model.embedding_.shape, file=file)
        for node, point in zip(model.nodes_, model.embedding_.tolist(), strict=True):
            print(words[node], *point, file=file)


def _write_table(model: Any, path: Path) -> None:
    import pandas as pd

    from divergia.cli.tables import write_table

    names = [f"x{axis + 1}" for axis in range(model.embedding_.shape[1])]
    write_table(pd.DataFrame(model.embedding_, pd.Index(model.nodes_, name="node"), names), path)


def _print(write: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "points.csv")
        write(draft)
        with draft.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
    sys.stdout.flush()


def _draw(model: Any, figure: Any) -> None:
    from divergia.plot.hierarchy import disk

    left, right = figure.subplots(1, 2)
    disk(model, ax=left, title="The Poincare disk")
    disk(model, ax=right, radius="distance", title="The same, with true distances from the centre")
