"""From results as they are published to two tables of the same units."""

import argparse
import re
from dataclasses import replace
from typing import Any

import pandas as pd

from divergia.cli.flows_totals import refuse_codes, refuse_percentages, without_subtotals
from divergia.cli.options import Source, sources
from divergia.cli.tables import Table, align, is_named, label_columns, read_table, to_numbers
from divergia.cli.tables.labels import announces_labels, joined, key, listing
from divergia.cli.tables.table import matching, note
from divergia.cli.transport_inputs import one_spelling, read_cost
from divergia.flows.margins import ENTERING, LEAVING, MOST_VOTES

ABSENT = "(did not vote)"
_MOST_NAMED = 200
# Columns that say where or when, even in numbers.
_PLACE_NAME = re.compile(
    r"ward|pct|precinct|district|station|booth|unit|region|county|zip|year|wahlbezirk|wahlkreis"
    r"|bezirk|geh\u00f6rt( zu)?|ags",
    re.I,
)


def read_election(arguments: argparse.Namespace) -> tuple[Any, Any, dict[str, Any]]:
    """Return the votes before and after, and the keywords that the flags set for `estimate`."""
    if arguments.second is None and not (arguments.before and arguments.after):
        raise ValueError("give two files, or the columns of one with --before and --after")
    given = {name: path for name in ("cost", "similarity") if (path := getattr(arguments, name))}
    files = sources(
        arguments, arguments.first, arguments.second or arguments.first, *given.values()
    )
    before, after = (_read_side(files[side], side, arguments) for side in (0, 1))
    if not (arguments.before or arguments.after or files[0].columns):
        votes = [side.drop(columns=ABSENT, errors="ignore") for side in (before, after)]
        refuse_codes(votes[0], votes[1], files[0])
    before, after = _paired_options(*_paired_units(before, after, files))
    model = {
        name: _on_options(read_cost(read_table(file)), before, after, file)
        for name, file in zip(given, files[2:], strict=True)
    }
    options = [*before.columns, ENTERING], [*after.columns, LEAVING]
    model["forbidden"] = [pair for move in arguments.forbid for pair in _moves(move, options)]
    return before, after, model


def _for_side(arguments: argparse.Namespace, flag: str, side: int, table: Table) -> list[int]:
    """Return the columns that a flag names, if given once for both results or once for each."""
    values = getattr(arguments, flag.replace("-", "_")) or [[]]
    if len(values) > 2:
        raise ValueError(f"--{flag} is given {len(values)} times; list its columns as A,B")
    return table.find(values[-side])


def _read_side(source: Source, side: int, arguments: argparse.Namespace) -> Any:
    """Return one result as units by options, free of totals."""
    source = replace(source, columns=(arguments.before, arguments.after)[side] or source.columns)
    table = read_table(source)
    ids, groups, party, electorate = (
        _for_side(arguments, flag, side, table)
        for flag in ("id", "group-by", "party", "electorate")
    )
    texts, places = _describing_columns(table, identified=bool(ids or groups))
    labels = list(dict.fromkeys([*ids, *texts, *groups, *party, *places]))
    # A pattern may match the electorate of both elections; take the one among these votes.
    chosen = table.find(source.columns or ())
    electorate = [column for column in electorate if column in chosen] or electorate
    if len(electorate) > 1 or len(party) > 1 or (electorate and party):
        raise source.error("--electorate or --party, not both, must name one column")
    frame = _numbers(table, labels, electorate, arguments.empty_as_zero)
    entitled = frame.pop(table.name(electorate[0])) if electorate else None

    def names(columns: list[int]) -> Any:
        levels = [frame.index.get_level_values(labels.index(column)) for column in columns]
        return pd.Index(joined([level.tolist() for level in levels]))

    units = groups or [column for column in ids or texts if column not in party]
    if party:
        if frame.shape[1] > 1:
            raise source.error(f"choose the votes among {listing(frame.columns)} with --columns")
        options, keys = one_spelling(names(party)), [pd.Index(["all"] * len(frame))]
        if units:
            keys = [one_spelling(names(units))]
        if groups:
            # A group's rows stay apart until its subtotals have been sought among them.
            parts = [names([column]) for column in labels if column not in (*groups, *party)]
            keys += [x for x in parts if x.to_series().groupby(options).nunique().max() > 1]
        votes = frame.iloc[:, 0].groupby([*keys, options], sort=False)
        if not groups and votes.ngroups < len(frame):
            raise source.error("a unit has two rows for one option; use --id or --group-by")
        sums = votes.sum()
        frame = sums.unstack(fill_value=0).loc[sums.index.droplevel(-1).unique(), options.unique()]
        labels, units = [0], [0]
    elif frame.shape[1] == 1 and len(frame) > 1 and not (ids or groups or electorate):
        if len(texts) > 1:
            raise source.error("it seems to have a row for each unit and option; name the --party")
        frame = frame.set_axis(names(texts)) if texts else frame
        frame, labels, units = frame.T.reset_index(drop=True), [], []
    rows, columns = without_subtotals(frame, source)
    frame = frame.iloc[rows, columns]
    refuse_percentages(frame, source)
    if entitled is not None:
        frame = frame.assign(**{ABSENT: entitled.to_numpy()[rows] - frame.sum(axis=1).to_numpy()})
    if units:
        frame = frame.set_axis(names(units))
    if groups:
        frame = frame.groupby(one_spelling(frame.index), sort=False).sum()
    elif frame.index.has_duplicates:
        raise source.error(
            f"the units {listing(frame.index[frame.index.duplicated()].unique())} have several "
            "rows; name the columns that tell rows apart with --id, or add them up with --group-by"
        )
    if entitled is not None and (frame[ABSENT] < 0).any():
        raise source.error(
            f"{listing(frame.index[frame[ABSENT] < 0])}: more votes than --electorate; leave out "
            "columns that are not votes, or merge postal units into others with --group-by"
        )
    return frame


def _describing_columns(table: Table, *, identified: bool) -> tuple[list[int], list[int]]:
    """Return the columns that tell rows apart, and any others that number a place."""
    source, texts = table.source, label_columns(table)
    taken = [*texts, *table.find(source.columns or ())]
    places: list[int] = []
    for column, name in enumerate(table.names or ()):
        if column in taken or not (announces_labels(name) or _PLACE_NAME.fullmatch(name)):
            continue
        distinct = len(set(zip(*map(table.text, texts), strict=True))) == len(table.lines)
        (places if distinct or source.labels else texts).append(column)
    if places and source.columns is None and not identified:
        note(source, f"passed over the columns {listing(map(table.name, places))} as labels")
    return texts, places


def _numbers(table: Table, labels: list[int], electorate: list[int], lenient: bool) -> Any:
    """Read the votes and the electorate in one piece, with a level of the index for each label."""
    source = table.source
    columns = source.columns
    if columns is not None:
        columns = [*columns, *map(table.name, electorate)]
    # Totals are sought later, once the electorate is set apart and long tables are widened.
    reading = replace(source, labels=[*map(table.name, labels)], columns=columns, totals="keep")
    try:
        frame = to_numbers(
            replace(table, source=reading),
            missing=0.0 if lenient else None,
            negative=False,
            levels=max(len(labels), 1),
        )
    except ValueError as error:
        advice = "; if that means no votes, pass --empty-as-zero" * (" missing" in str(error))
        raise ValueError(f"{error}{advice}") from None
    if not (largest := float(frame.to_numpy().max())) * frame.size < MOST_VOTES:
        raise source.error(f"{largest:g} votes are too many to add up")
    if frame.columns.has_duplicates:
        repeated = listing(frame.columns[frame.columns.duplicated()].unique())
        raise source.error(f"several columns are called {repeated}; choose columns by number")
    if electorate and table.name(electorate[0]) not in frame:
        raise source.error("--electorate must name a column of numbers that is not dropped")
    return frame


def _partners(ours: Any, theirs: Any) -> dict[Any, Any]:
    """Map their labels to ours: the identical, then those alike but for case, spacing or zeros."""
    ours, theirs = ours.tolist(), theirs.tolist()
    pairs = {label: label for label in set(ours).intersection(theirs)}

    def loose(labels: Any) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for label in labels:
            if label not in pairs:
                plain = re.sub(r"(?<![\d.])0+(?=\d)", "", key(label))
                found[plain] = None if plain in found else label
        return {plain: label for plain, label in found.items() if label is not None}

    here, there = loose(ours), loose(theirs)
    return pairs | {label: here[plain] for plain, label in there.items() if plain in here}


def _paired_units(before: Any, after: Any, files: list[Source]) -> tuple[Any, Any]:
    """Keep the units that both results have, and name the others."""
    if len(before) == len(after) == 1:
        return before, after.set_axis(before.index)
    if not (is_named(before.index) and is_named(after.index)):
        if len(before) != len(after):
            raise ValueError(
                f"{files[0].path} has {len(before)} units and {files[1].path} has {len(after)}; "
                "name the columns that identify them with --id"
            )
        note(files[1], "paired the units by position; --id pairs them by a column")
        index = pd.Index([str(row + 1) for row in range(len(before))])
        return before.set_axis(index), after.set_axis(index)
    if before.index.equals(after.index):
        return before, after
    after = after.rename(index=_partners(before.index, after.index))
    shared = before.index.intersection(after.index, sort=False)
    if shared.empty:
        raise ValueError(
            f"no unit is in both files: one has {listing(before.index, 3)} and the other "
            f"{listing(after.index, 3)}; name the columns that identify units with --id"
        )
    for frame, file in zip((before, after), files, strict=False):
        if len(alone := frame.index.difference(shared, sort=False)):
            votes = frame.loc[alone].to_numpy().sum()
            what = f"the units found only here ({len(alone)}, with {votes:,.0f} votes)"
            note(file, f"left out {what}: {listing(alone, _MOST_NAMED)}")
    return before.loc[shared], after.loc[shared]


def _paired_options(before: Any, after: Any) -> tuple[Any, Any]:
    """Spell options alike, without the words that only say which election a column is from."""
    if not (is_named(before.columns) and is_named(after.columns)):
        return before, after
    short = [_without_common_words(frame) for frame in (before, after)]
    matches = [len(_partners(x.columns, y.columns)) for x, y in ((before, after), short)]
    if matches[1] > matches[0] or any(" / " in name for name in before.columns):
        before, after = short
    return before, after.rename(columns=_partners(before.columns, after.columns))


def _without_common_words(frame: Any) -> Any:
    names = [name for name in frame.columns if name != ABSENT]
    words = [re.split(r"( / |[ _.])", name) for name in names]
    # From the front and, reversed, from the back.
    for _ in range(2):
        while all(len(parts) > 2 and parts[:2] == words[0][:2] for parts in words):
            words = [parts[2:] for parts in words]
        words = [parts[::-1] for parts in words]
    return frame.rename(columns=dict(zip(names, map("".join, words), strict=True)))


def _on_options(cost: Any, before: Any, after: Any, file: Source) -> Any:
    """Return a table of costs as an array in the order of the options."""
    for axis, (frame, side) in enumerate(((before, "before"), (after, "after"))):
        if is_named(cost.axes[axis]) and is_named(frame.columns):
            wanted = set(map(key, frame.columns))
            cost = cost.take([i for i, x in enumerate(cost.axes[axis]) if key(x) in wanted], axis)
            order = align(list(cost.axes[axis]), list(frame.columns), str(file.path), side)
            cost = cost.take(order, axis)
    return cost.to_numpy()


def _moves(move: list[str], options: tuple[list[Any], list[Any]]) -> list[tuple[Any, Any]]:
    """Return the pairs of options that a --forbid names."""
    if len(move) != 2:
        raise ValueError(f"--forbid takes FROM,TO, not {','.join(move)!r}")
    ends = []
    for text, known in zip(move, options, strict=True):
        # A pattern stands for parties only, never for those who enter or leave.
        names = [str(name) for name in known[: -1 if "*" in text else None]]
        ends.append([known[place] for place in matching(text, names)])
        if not ends[-1]:
            raise ValueError(f"--forbid names {text!r}, which is not among {listing(names, 12)}")
    return [(origin, end) for origin in ends[0] for end in ends[1]]
