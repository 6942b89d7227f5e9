"""What the regularised solvers are given, and what they give back."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from divergia._core import scalar as xp
from divergia._core.arrays import Floats, Indices, read_only
from divergia._core.compilation import formula, lean_kernel, view
from divergia.divergences import KL
from divergia.transport.matrices import Matrix, Stored, row_of, stored
from divergia.transport.regularisers import Regulariser

# Steps allowed, once the tolerance is met, for bins too light to count in it to get their own mass.
LIGHT_BIN_STEPS = 8


@formula
def gap_scale(span: Any, reg: Any, potentials: Any, value: Any) -> Any:
    """Return what the tolerance on the gap is relative to.

    That is span + reg, but a huge cost that the plan avoids may not loosen it, so the span counts
    only as far as the mean size of the `potentials` bears it out. A larger value has its own
    rounding.
    """
    return np.maximum(np.minimum(span, 100 * potentials) + reg, np.abs(value))


class Extent(NamedTuple):
    """Where the finite costs lie. A row with none has inf for its floor."""

    row_floor: Floats
    """(B, n): each row's least cost."""
    row_ceiling: Floats
    """(B, n): each row's greatest finite cost; NaN if the row holds NaN."""
    forbids: Floats
    """(B,): how many costs are +inf."""
    span: Floats
    """(B,): the range of the finite costs."""


def survey(cost: Matrix) -> Extent:
    """Find the extent of `cost` in one pass."""
    n_problems, n, _ = cost.shape
    if isinstance(cost, Stored) and len(cost.array) < n_problems:
        shared = survey(type(cost)(cost.array))
        return Extent._make(field.repeat(n_problems, axis=0) for field in shared)
    rows = np.empty((3, n_problems, n))
    cost.sweep(survey_rows, 0.2, 0, rows.reshape(3, -1))
    span = np.maximum(rows[1].max(axis=1) - rows[0].min(axis=1), 0.0)
    return Extent(rows[0], rows[1], rows[2].sum(axis=1), span)


@lean_kernel
def survey_rows(
    start: int, stop: int, first: int, cost: Floats, sums: Floats, rows: Floats
) -> None:
    for row in range(start, stop):
        costs = row_of(cost, first, row)
        floor, ceiling, n_infinite, n_undefined = xp.inf, -xp.inf, 0, 0
        for j in range(len(costs)):
            floor, ceiling = xp.running_min(floor, costs[j]), xp.running_max(ceiling, costs[j])
            n_undefined += not costs[j] > -xp.inf
        if ceiling == xp.inf:
            ceiling = -xp.inf
            for j in range(len(costs)):
                n_infinite += costs[j] == xp.inf
                ceiling = xp.running_max(ceiling, xp.where(costs[j] < xp.inf, costs[j], -xp.inf))
        rows[0, row], rows[2, row] = floor, n_infinite
        rows[1, row] = xp.nan if n_undefined else ceiling


class Reference(NamedTuple):
    """Q[row, j] = shares[row] * table[row // stride % len(table), j], as kernels read it."""

    shares: Floats
    table: Floats
    stride: int


@view
def reference_row(table: Floats, stride: int, row: int) -> Any:
    return table[row // stride % len(table)]


@dataclass(frozen=True)
class Problem:
    """A batch of regularised problems at unit mass.

    `a` is (B, n), `b` is (B, m) and `reg` is (B,). Q is `reference` (B or 1, n, m) times
    `reference_scale` (B,), or a b' if there is none. `softness` is 1/rho for margins relaxed by
    rho KL, and 0 for exact ones; with exact ones Q sums to 1.
    """

    cost: Matrix
    extent: Extent
    a: Floats
    b: Floats
    reg: Floats
    regulariser: Regulariser
    softness: float = 0.0
    reference: Floats | None = None
    reference_scale: Floats | None = None

    @property
    def margins(self) -> tuple[Floats, Floats]:
        return self.a, self.b

    def working_span(self, spread: Floats, horizon: float) -> Floats:
        """Return the scale of costs to start from: `spread`, unless it is past horizon * reg."""
        return np.where(spread > horizon * self.reg, 1e3 * self.reg, spread)

    def packed_reference(self) -> Reference:
        _, n, m = self.cost.shape
        if self.reference is None or self.reference_scale is None:
            return Reference(self.a.ravel(), read_only(self.b), n)
        table = read_only(self.reference).reshape(-1, m)
        return Reference(np.repeat(self.reference_scale, n), table, 1)

    def reference_margins(self) -> tuple[Floats, Floats]:
        if self.reference is None or self.reference_scale is None:
            return self.a * self.b.sum(1, keepdims=True), self.b * self.a.sum(1, keepdims=True)
        scale = self.reference_scale[:, None]
        return scale * self.reference.sum(axis=2), scale * self.reference.sum(axis=1)

    def reference_mass(self) -> Any:
        return self.reference_margins()[0].sum(axis=1) if self.softness else 1.0

    def objective(
        self, linear: Floats, penalty: Floats, rows: Floats, columns: Floats
    ) -> tuple[Floats, Floats]:
        """Return the primal value of a plan with these margins, and its regulariser.

        `penalty` is the regulariser as for exact margins, which relaxed ones extend.
        """
        if not self.softness:
            return linear + self.reg * penalty, penalty
        penalty = penalty - rows.sum(axis=1) + self.reference_mass()
        # A diverged problem's NaN is already in `linear`, and must not stop its batch.
        relaxation = KL()(np.nan_to_num(rows), self.a) + KL()(np.nan_to_num(columns), self.b)
        return linear + self.reg * penalty + relaxation / self.softness, penalty

    def take(self, chosen: Indices) -> Self:
        """Return the sub-batch `chosen`, which is in increasing order."""
        if len(chosen) == len(self.a):
            return self
        assert isinstance(self.cost, Stored)

        def pick(array: Any) -> Any:
            return array if array is None or len(array) == 1 else array[chosen]

        return replace(
            self,
            cost=type(self.cost)(pick(self.cost.array), len(chosen)),
            extent=Extent(*map(pick, self.extent)),
            a=pick(self.a),
            b=pick(self.b),
            reg=pick(self.reg),
            reference=pick(self.reference),
            reference_scale=pick(self.reference_scale),
        )


@dataclass
class Solution:
    """A solver's answer to a `Problem`; all but `plan` are arrays with the batch first.

    The plan is Q exp_(2-q)((f + g - C)/(q strength)), for Renyi too. `value` is the primal
    objective, `linear` its cost part, `penalty` the regulariser D(P : Q), and `error` the L1
    error of the margins. If `bounded`, D was a constraint, and `value` is `linear`.
    """

    plan: Matrix
    f: Floats
    g: Floats
    reg: Floats
    strength: Floats
    value: Floats
    linear: Floats
    penalty: Floats
    gap: Floats
    error: Floats
    n_iter: Any
    converged: Any
    bounded: bool = False

    def put(self, chosen: Indices, part: Self) -> None:
        """Overwrite the answers `chosen` with those of `part`."""
        stored(self.plan).array[chosen] = stored(part.plan).array
        for name, values in vars(part).items():
            if name not in ("plan", "bounded"):
                getattr(self, name)[chosen] = values
