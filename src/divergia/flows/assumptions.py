"""What the user says about moves: labels, a cost or similarity, and forbidden pairs."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, Mask, is_labelled
from divergia._core.validation import as_floats, check_finite, refuse_chunked, refuse_where
from divergia.flows.margins import Margins
from divergia.transport.labels import aligned


def same_labels(before: Array, after: Array, margins: Margins) -> Mask:
    """Return the pairs of options that have one name. Mere positions are not names."""
    same = np.zeros((margins.n, margins.m), bool)
    if is_labelled(before) and is_labelled(after):
        import pandas as pd

        rows, columns = before.axes[-1], after.axes[-1]
        if not (isinstance(rows, pd.RangeIndex) or isinstance(columns, pd.RangeIndex)):
            place = {label: column for column, label in enumerate(columns)}
            for row, label in enumerate(rows):
                if label in place:
                    same[row, place[label]] = True
    return same


def given_cost(cost: Array, similarity: Array, margins: Margins) -> Floats | None:
    """Return the user's cost, or the negative of their similarity."""
    if cost is not None and similarity is not None:
        raise ValueError("pass cost or similarity, not both")
    if similarity is not None:
        alike = _on_options(similarity, "similarity", margins)
        check_finite(alike, "similarity")
        return -alike
    if cost is None:
        return None
    costs = _on_options(cost, "cost", margins)
    refuse_where(~(costs > -np.inf), costs, "cost", "must hold no NaN or -inf")
    return costs


def allowed_moves(forbidden: Any, cost: Floats | None, margins: Margins) -> Mask:
    """Return the moves that neither `forbidden` nor an infinite cost rules out."""
    allowed = margins.padded(np.ones((margins.n, margins.m), bool), True)
    options = allowed[: margins.n, : margins.m]
    if cost is not None:
        options &= cost < np.inf
    if forbidden is None:
        return np.asarray(allowed)
    refuse_chunked(forbidden, "forbidden")
    if not np.iterable(forbidden):
        raise ValueError(f"forbidden must be booleans or (from, to) pairs, got {forbidden!r}")
    if not hasattr(forbidden, "shape"):
        forbidden = list(forbidden)
    if np.asarray(forbidden, dtype=object).size and _is_mask(forbidden):
        mask = _on_options(forbidden, "forbidden", margins)
        refuse_where((mask != 0) & (mask != 1), mask, "forbidden", "must be true or false")
        options &= mask == 0
        return np.asarray(allowed)
    known = [
        list(range(size) if labels is None else labels)
        for labels, size in zip((margins.rows, margins.columns), margins.shape, strict=True)
    ]
    for pair in forbidden:
        if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(f"forbidden must be booleans or (from, to) pairs, but holds {pair!r}")
        for option, options_there, side in zip(pair, known, ("before", "after"), strict=True):
            if not isinstance(option, Hashable) or option not in options_there:
                raise ValueError(f"forbidden names {option!r}, which is not an option {side}")
        allowed[known[0].index(pair[0]), known[1].index(pair[1])] = False
    return np.asarray(allowed)


def _is_mask(forbidden: Any) -> bool:
    cells = np.asarray(forbidden, dtype=object).flat
    return is_labelled(forbidden) or all(isinstance(cell, bool | np.bool_) for cell in cells)


def _on_options(table: Array, name: str, margins: Margins) -> Floats:
    """Order a table as the options are. A labelled one may cover other options too."""
    if is_labelled(table) and table.ndim == 2 and margins.rows is not None:
        rows, columns = margins.rows[: margins.n], margins.columns[: margins.m]
        table = table.loc[table.index.isin(rows), table.columns.isin(columns)]
        table = aligned(table, rows, name, "the options before")
        table = aligned(table, columns, name, "the options after", axis=1)
    values = as_floats(table, name)
    if values.shape != (margins.n, margins.m):
        raise ValueError(
            f"{name} must have shape {(margins.n, margins.m)}, the options before by those after, "
            f"but has {values.shape}"
        )
    return values
