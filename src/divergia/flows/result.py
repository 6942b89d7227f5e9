"""An estimate of flows, and how sure it is."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats, Mask
from divergia._core.results import Result
from divergia._core.validation import as_number
from divergia.flows import tables
from divergia.flows.margins import Margins
from divergia.flows.rounding import whole_tables
from divergia.flows.uncertainty import Doubt, draws
from divergia.transport.labels import Labels


class Range(NamedTuple):
    """The two ends of a range for each cell, as tables."""

    lower: Array
    upper: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Flows(Result):
    """Estimated moves from the options before (rows) to those after (columns).

    Tables are DataFrames if an input had labels.

    Attributes
    ----------
    method : {"learned", "assumed"}
        Whether the cost was learned from the units or, with totals only, taken as given.
    assumption : str
        What the estimate rests on, in words for its readers.
    entering, leaving : bool
        Whether a last row holds those who entered, and a last column those who left.
    residual : float
        The L1 change in the learned kernel's last round, or else the transport's margin error.
    """

    method: str
    assumption: str
    entering: bool
    leaving: bool
    residual: float
    _tables: Floats = field(repr=False)
    _kernel: Floats = field(repr=False)
    _allowed: Mask = field(repr=False)
    _margins: Margins = field(repr=False)
    _doubt: Doubt = field(repr=False)
    _dtype: Any = field(repr=False)

    @cached_property
    def table(self) -> Array:
        """The number who made each move, over all units."""
        return self._shown(self._tables.sum(axis=0))

    @cached_property
    def unit_tables(self) -> Array:
        """Each unit's table: a (units, rows, columns) array, or rows labelled (unit, option)."""
        margins, values = self._margins, self._tables.astype(self._dtype)
        if margins.rows is None:
            return values
        import pandas as pd

        levels = [margins.units.to_flat_index(), margins.rows.to_flat_index()]
        index = pd.MultiIndex.from_product(levels)
        return pd.DataFrame(values.reshape(len(index), -1), index, margins.columns, copy=False)

    @cached_property
    def shares(self) -> Array:
        """Where each option's voters went: rows that sum to 1, or are 0 if it had none."""
        return self._shown(self._by_row(self._tables.sum(axis=0)), fractional=True)

    @cached_property
    def cost(self) -> Array:
        """The cost whose KL plans, at reg=1, are the units' tables before any rounding."""
        return self._shown(tables.cost_of(self._kernel), fractional=True)

    @cached_property
    def bounds(self) -> Range:
        """What the results alone prove of each cell, if only a unit's net change enters or leaves.

        They are sharp unless moves are forbidden.
        """
        return Range(*map(self._shown, self._bounds))

    def interval(self, level: float = 0.9, *, shares: bool = False, random_state: Any = 0) -> Range:
        """Return ranges that hold the true cell for about `level` of the voters.

        They allow for the model's own error, as measured where the truth is known. They lie within
        `bounds` and contain the estimate. With `shares` they are ranges of row shares.
        """
        level = as_number(level, "level")
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.9, got {level}")
        table = self._tables.sum(axis=0)
        tails = [(1 - level) / 2, (1 + level) / 2]
        ends = np.quantile(draws(table, self._doubt, random_state), tails, axis=0)
        lower, upper = np.clip(ends, *self._bounds)
        ordered = np.minimum(lower, table), np.maximum(upper, table)
        return Range(
            *(self._shown(self._by_row(end) if shares else end, fractional=True) for end in ordered)
        )

    def whole(self) -> "Flows":
        """Return this estimate in whole voters. Each unit's cells move by less than one."""
        rounded = whole_tables(self._tables, self._margins)
        return replace(self, _tables=rounded, _dtype=np.int64)

    def __str__(self) -> str:
        return f"{self.table}\n{self.assumption}"

    @cached_property
    def _bounds(self) -> tuple[Floats, Floats]:
        return tables.bounds(self._allowed, self._margins)

    def _by_row(self, table: Floats) -> Floats:
        totals = self._margins.a.sum(axis=0)[:, None]
        return np.asarray(np.divide(table, totals, out=np.zeros_like(table), where=totals > 0))

    def _shown(self, table: Floats, *, fractional: bool = False) -> Array:
        dtype = np.result_type(self._dtype, np.float32) if fractional else self._dtype
        return Labels(self._margins.rows, self._margins.columns).on_plan(table.astype(dtype))
