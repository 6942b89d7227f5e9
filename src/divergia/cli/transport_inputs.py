"""From tables of weights and costs, or of points, to a transport problem in matching order."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from divergia.cli.options import Source, split_names
from divergia.cli.tables import Table, align, is_named, label_columns, read_table, to_numbers
from divergia.cli.tables.labels import key, listing
from divergia.cli.tables.table import note

_WEIGHT_NAMES = ("weight", "weights", "mass")


@dataclass(frozen=True, eq=False)
class Problem:
    """Two Series of weights, with DataFrames of the cost or of two clouds of points."""

    a: Any
    b: Any
    summary: str
    cost: Any = None
    points: tuple[Any, ...] = ()


def read_problem(
    files: list[Source], weights: str | None, normalize: bool, balanced: bool
) -> Problem:
    """Read two files of points, or two of weights and one of costs."""
    names = [None] if weights is None else split_names(weights)
    if len(names) not in (1, 2):
        raise ValueError(f"--weights takes one column or two, not {weights!r}")
    sides = [(read_table(files[0]), names[0]), (read_table(files[1]), names[-1])]
    if len(files) == 3:
        a, b = (_read_weights(*side) for side in sides)
        problem = _with_cost(a, b, files)
    else:
        (x, a), (y, b) = (_read_points(*side) for side in sides)
        y = _matching_coordinates(x, y, files)
        used = f" ({listing(x.columns)})" if is_named(x.columns) else ""
        summary = f"{len(x)} x {len(y)} points in {x.shape[1]}-D{used}"
        problem = Problem(a, b, summary, points=(x, y))
    with np.errstate(over="ignore"):
        totals = [float(side.to_numpy().sum(dtype=np.float64)) for side in (problem.a, problem.b)]
    for file, total in zip(files, totals, strict=False):
        if total == 0:
            raise file.error("its weights are all zero")
        if total == math.inf:
            raise file.error("the sum of its weights overflows; divide them by a common factor")
    if normalize:
        return replace(problem, a=problem.a / totals[0], b=problem.b / totals[1])
    precision = max(np.finfo(side.dtype).eps for side in (a, b)) ** 0.5
    if balanced and not math.isclose(*totals, rel_tol=precision):
        raise ValueError(
            f"the weights in {files[0].path} sum to {totals[0]:.10g} and those in {files[1].path} "
            f"to {totals[1]:.10g}; pass --normalize to compare shares, or --unbalanced RHO"
        )
    return problem


def _numbers_in(table: Table, columns: list[str] | None, **rules: Any) -> Any:
    source = table.source if columns is None else replace(table.source, columns=columns)
    return to_numbers(replace(table, source=source), **rules)


def _read_weights(table: Table, column: str | None) -> Any:
    frame = _numbers_in(table, None if column is None else [column], negative=False)
    if frame.shape[1] == 1:
        return frame.iloc[:, 0]
    if len(frame) == 1:
        return frame.iloc[0]
    if is_named(frame.columns):
        advice = f"choose one of {listing(frame.columns)} with --weights"
    else:
        advice = "choose one by its number with --weights"
    if table.separator == "," and table.width == 2:
        advice += f" or, if commas are decimal marks, pass {table.source.flag('separator', ';')}"
    raise table.source.error(f"it has {frame.shape[1]} columns of numbers; {advice}")


def _read_points(table: Table, column: str | None) -> tuple[Any, Any]:
    if column is None:
        points = to_numbers(table)
        suspects = [name for name in points.columns if key(name) in _WEIGHT_NAMES]
        if suspects and table.source.columns is None:
            raise table.source.error(
                f"the column {suspects[0]!r} may hold weights or a coordinate: add --cost if this "
                f"is a table of weights, --weights {suspects[0]} if of weighted points, or "
                "--columns '*' if it is a coordinate"
            )
        return points, pd.Series(1 / len(points), points.index)
    # Read in one piece, so that a totals row leaves both or neither.
    found = table.find([column])
    columns = table.source.columns
    named = replace(table, names=table.names or [*map(table.name, range(table.width))])
    frame = _numbers_in(named, None if columns is None else [*columns, column])
    name = table.name(found[0])
    if len(found) > 1 or list(frame.columns).count(name) != 1 or frame.shape[1] < 2:
        raise table.source.error(f"--weights {column} must be one column of numbers among others")
    weights = frame.pop(name)
    if (weights < 0).any():
        raise table.source.error(f"the column {name!r} has a negative weight, {weights.min():g}")
    if table.names is None:
        frame.columns = pd.RangeIndex(frame.shape[1])
    return frame, weights


def _matching_coordinates(x: Any, y: Any, files: list[Source]) -> Any:
    both_named = is_named(x.columns) and is_named(y.columns)
    if both_named and set(map(key, x.columns)) & set(map(key, y.columns)):
        here, there = (f"the columns of {file.path}" for file in files)
        try:
            return y.iloc[:, align(list(y.columns), list(x.columns), there, here)]
        except ValueError as error:
            raise ValueError(f"{error}; choose the coordinates with --columns") from None
    if x.shape[1] != y.shape[1]:
        raise ValueError(
            f"points have {x.shape[1]} coordinates in {files[0].path} and {y.shape[1]} in "
            f"{files[1].path}; choose them with --columns"
        )
    if both_named:
        note(files[1], f"took {listing(y.columns)} for {listing(x.columns)}, in that order")
    return y


def _with_cost(a: Any, b: Any, files: list[Source]) -> Problem:
    """Put the cost in the order of the weights, by label where both have labels."""
    cost = read_cost(read_table(files[2]))
    if _is_transposed(cost, a, b):
        note(files[2], "its rows are the targets, so it was transposed")
        cost = cost.T
    sides = []
    for axis, (weights, kind) in enumerate(((a, "rows"), (b, "columns"))):
        labels, place = cost.axes[axis], f"the {kind} of {files[2].path}"
        if is_named(labels) and is_named(weights.index):
            order = align(list(labels), list(weights.index), place, str(files[axis].path))
            cost = cost.take(order, axis=axis)
        elif len(labels) != len(weights):
            raise files[axis].error(
                f"its {len(weights)} weights do not fit the {len(labels)} {kind} of "
                f"{files[2].path}; check --header-rows and --labels"
            )
        elif is_named(labels) or is_named(weights.index):
            note(files[axis], f"paired with {place} by position, since only one has labels")
        sides.append(weights if is_named(weights.index) else weights.set_axis(labels))
    cost = pd.DataFrame(cost.to_numpy(), sides[0].index, sides[1].index, copy=False)
    return Problem(sides[0], sides[1], f"{len(a)} x {len(b)} weights", cost=cost)


def _is_transposed(cost: Any, a: Any, b: Any) -> bool:
    rows, columns, ours, theirs = (set(map(key, axis)) for axis in (*cost.axes, a.index, b.index))
    named = is_named(cost.index) and is_named(cost.columns)
    return named and (rows, columns) == (theirs, ours) != (ours, theirs)


def one_spelling(labels: Any) -> Any:
    """Spell each label as it first appears, so that 'Oslo' and 'OSLO' are one."""
    codes, spellings = labels.factorize()
    first: dict[str, str] = {}
    return pd.Index([first.setdefault(key(label), label) for label in spellings.tolist()])[codes]


def read_cost(table: Table) -> Any:
    """Read a matrix, or rows of (from, to, cost)."""
    labels = label_columns(table, 2)
    # A matrix has one row for each source, whatever other text stands beside it.
    if len(labels) != 2 or len(set(table.text(labels[0]))) == len(table.lines):
        return to_numbers(table, infinite=True)
    frame = to_numbers(table, infinite=True, levels=2)
    if frame.shape[1] > 1:
        flag = table.source.flag("columns", "NAME")
        raise table.source.error(f"choose the cost among {listing(frame.columns)} with {flag}")
    levels = [one_spelling(frame.index.get_level_values(level)) for level in range(2)]
    pairs = pd.MultiIndex.from_arrays(levels, names=[None, None])
    if pairs.has_duplicates:
        raise table.source.error(f"the pair {pairs[pairs.duplicated()][0]} has two costs")
    cost = frame.iloc[:, 0].set_axis(pairs).unstack(sort=False)
    for row, column in np.argwhere(cost.isna().to_numpy())[:1]:
        pair = (cost.index[row], cost.columns[column])
        raise table.source.error(f"the pair {pair} has no cost; write inf to forbid it")
    return cost
