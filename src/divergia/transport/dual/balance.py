"""A point of the dual, and the plan and Newton weights that follow from it."""

from functools import partial
from typing import Any

import numpy as np

from divergia._core.arrays import Floats, Mask, read_only
from divergia.transport.dual.rows import ROW, SCRATCH_ROWS, balance_rows
from divergia.transport.matrices import Matrix, Streamed
from divergia.transport.problem import Problem


class Balance:
    """Column potentials `g` at `temperatures`, with the rows' records that a pass fills in."""

    def __init__(
        self, problem: Problem, g: Floats, temperatures: Floats, keep: bool = True
    ) -> None:
        self.cost, self.g, self.temperatures = problem.cost, g, temperatures
        self.bend, self.softness = problem.regulariser.q - 1.0, problem.softness
        shares, self.table, self.stride = problem.packed_reference()
        self.rows = np.zeros(problem.a.size, ROW)
        self.rows["weight"], self.rows["share"] = problem.a.ravel(), shares
        if not self.softness:
            floors = problem.extent.row_floor.ravel()
            self.rows["floor"] = np.where(floors < np.inf, floors, 0.0)
        self.tolerances = np.full(len(g), 1e-3)
        self.store = self.cost.blank() if keep else None

    def __getitem__(self, field: str) -> Floats:
        """Return a field of the rows' records, as (B, n)."""
        values: Floats = self.rows[field].reshape(len(self.g), -1)
        return values

    def run(self, todo: Mask, *, want_plan: bool = False) -> Floats:
        """Solve the rows of the problems `todo`, and return the column sums."""
        arguments = self._arguments(self.rows, self.tolerances, todo, want_plan)
        out = np.empty((0, 1)) if self.store is None else self.store.writable_rows()
        return self.cost.sweep(
            balance_rows, self._entry_cost, self._depth, out, *arguments, scratch=SCRATCH_ROWS
        )

    def weights(self) -> Matrix:
        """Return the Newton weights of the last pass."""
        return self.store or self._replay(want_plan=False)

    def plan(self) -> Matrix:
        """Return the plan of the last pass, which takes the weights' place."""
        if self.store is None:
            return self._replay(want_plan=True)
        if self.bend != 0:
            self.tolerances[:] = np.inf
            self.run(np.ones(len(self.g), bool), want_plan=True)
        return self.store

    def _replay(self, *, want_plan: bool) -> Streamed:
        _, n, m = self.cost.shape
        return Streamed(n, m, partial(self._replayed_rows, want_plan), self.cost.entry_cost + 1.0)

    def _replayed_rows(self, want_plan: bool, start: int, stop: int) -> Floats:
        assert isinstance(self.cost, Streamed)
        m = self.cost.shape[2]
        # Several such arrays, freed together, would go back to the system and be faulted in again.
        room = np.empty((stop - start + self._depth + SCRATCH_ROWS, m))
        out, sums = room[: stop - start], room[None, stop - start : -SCRATCH_ROWS]
        sums[:] = 0.0
        arguments = self._arguments(self.rows, np.full(1, np.inf), np.ones(1, bool), want_plan)
        own: Any = *arguments, room[-SCRATCH_ROWS:]
        balance_rows(start, stop, start, self.cost.block(start, stop), sums, out, *own)
        return out

    def _arguments(self, rows: Any, tolerances: Floats, todo: Mask, want_plan: bool) -> Any:
        point = self.g, self.temperatures, tolerances, todo
        return rows, read_only(self.table), self.stride, *point, self.bend, self.softness, want_plan

    @property
    def _depth(self) -> int:
        return 3 if self.bend else 1

    @property
    def _entry_cost(self) -> float:
        return (3.0 if self.bend else 0.8) + 100 / self.cost.shape[2]
