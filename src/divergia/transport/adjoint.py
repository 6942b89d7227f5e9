"""The gradient of a plan, by the implicit-function theorem: one solve with the Newton matrix.

With u = exp_(2-q)(x) and x = (f + g - C)/temperature, a change of the inputs moves the plan by
dP = P (da/a + db/b) + V dx, where V = Q u^(2-q), and the margins fix df and dg.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from divergia._core.arrays import to_numpy
from divergia.deformed import exp_q
from divergia.deformed.elementary import box_cox
from divergia.transport.device import matrix_of
from divergia.transport.inputs import Inputs
from divergia.transport.laplacian import Laplacian, Tactics
from divergia.transport.problem import Solution
from divergia.transport.settings import Settings

_FORCING = 1e-11
_GROUND = 1e-15


class Slopes(NamedTuple):
    """Gradients at unit mass, batch first. `strength` is in the log of the Tsallis strength."""

    cost: Tensor
    a: Tensor
    b: Tensor
    strength: Tensor


def plan_slopes(
    plan: Tensor,
    cost: Tensor,
    slope: Tensor,
    solution: Solution,
    inputs: Inputs,
    settings: Settings,
) -> Slopes:
    """Return the gradients of <slope, plan>."""
    point = _Linearisation(plan, cost, solution, inputs, settings)
    found = point.pull(slope)
    regulariser = settings.regulariser
    if not (regulariser.renyi or solution.bounded):
        return found
    # The strength moves too: it is reg/Z with Z = 1 + (q - 1) D, or what holds D at its bound,
    # where D = sum P x is the Tsallis divergence.
    q = regulariser.q
    shift = point.pull(q * point.x + 1)
    if inputs.reference is None:
        power = point.u * (1 + (q - 1) * point.x)
        shift = shift._replace(
            a=shift.a - (power * point.b).sum(2), b=shift.b - (power * point.a).sum(1)
        )
    freedom = -shift.strength
    if not solution.bounded:
        freedom += 1 / (1 - q) - (plan * point.x).sum(dim=(1, 2))
    weight = torch.where(point.smooth[:, 0, 0] & (freedom > 0), found.strength / freedom, 0.0)
    return Slopes(
        found.cost + weight[:, None, None] * shift.cost,
        found.a + weight[:, None] * shift.a,
        found.b + weight[:, None] * shift.b,
        found.strength,
    )


class _Linearisation:
    """The optimality conditions about a plan, at a fixed Tsallis strength."""

    def __init__(
        self, plan: Tensor, cost: Tensor, solution: Solution, inputs: Inputs, settings: Settings
    ) -> None:
        tensor, q = plan.new_tensor, settings.regulariser.q
        self.a, self.b = tensor(inputs.a)[:, :, None], tensor(inputs.b)[:, None]
        self.product = inputs.reference is None
        reference = self.a * self.b
        if inputs.reference is not None:
            reference = tensor(inputs.reference)
            mass = tensor(inputs.total) if settings.softness else reference.sum(dim=(1, 2))
            reference = reference / mass[:, None, None]
        temperature = q * tensor(solution.strength)[:, None, None]
        self.smooth = temperature > 0
        self.temperature = temperature.where(self.smooth, torch.inf)

        # The plan gives u more accurately than the potentials do, but not at an empty bin.
        self.u = torch.where(reference > 0, plan / reference, 0.0)
        if self.product and not (inputs.a.all() and inputs.b.all()):
            x = (
                tensor(solution.f)[:, :, None] + tensor(solution.g)[:, None] - cost
            ) / self.temperature
            rebuilt = exp_q(x.nan_to_num(-1e300, 0.0, -1e300), 2 - q).nan_to_num(posinf=0.0)
            self.u = self.u.where(reference > 0, rebuilt * self.smooth)
        used = self.u > 0
        log_u = self.u.where(used, 1.0).log()
        self.x = box_cox(torch, log_u, q - 1)
        # An exact plan moves with the margins alone, along the tree of its entries.
        self.steepness = ((2 - q) * log_u).exp() * used
        self.weights = torch.where(self.smooth, reference * self.steepness, used)

        self.found = plan.sum(2), plan.sum(1)
        give = settings.softness * to_numpy(temperature[:, 0]) if settings.softness else 0.0
        degrees = to_numpy(self.weights.sum(2)), to_numpy(self.weights.sum(1))
        grounds = (
            give * to_numpy(self.found[0]),
            give * to_numpy(self.found[1]) + _GROUND * degrees[1],
        )
        self.matrix, self.tactics = (
            Laplacian(matrix_of(self.weights), *degrees, *grounds),
            Tactics(),
        )
        # The share of its weight that each bin moves, which is 1 for exact margins.
        self.kept = [
            tensor(np.exp(-settings.softness * potential) if settings.softness else 1.0)
            for potential in (solution.f, solution.g)
        ]
        self.give = tensor(give)

    def pull(self, slope: Tensor) -> Slopes:
        pushed, todo = self.weights * slope, np.ones(len(slope), bool)
        row_side, column_side = to_numpy(pushed.sum(2)), to_numpy(pushed.sum(1))
        _, flow = self.matrix.eliminate(row_side, np.zeros(column_side.shape), todo)
        dg, _ = self.matrix.solve(column_side - flow, todo, self.tactics, forcing=_FORCING)
        df, _ = self.matrix.eliminate(row_side, np.ascontiguousarray(dg), todo)
        rows, columns = slope.new_tensor(df), slope.new_tensor(dg)
        if self.product:
            rows = self._extended(rows, 0, self.steepness * self.b, slope - columns[:, None])
            columns = self._extended(columns, 1, self.steepness * self.a, slope - rows[:, :, None])
        excess = slope - rows[:, :, None] - columns[:, None]
        by_a, by_b = rows * self.kept[0], columns * self.kept[1]
        if self.product:
            carried = self.u * excess
            by_a, by_b = by_a + (carried * self.b).sum(2), by_b + (carried * self.a).sum(1)
        pushed = self.weights * excess
        return Slopes(-pushed / self.temperature, by_a, by_b, -(pushed * self.x).sum(dim=(1, 2)))

    def _extended(self, known: Tensor, side: int, weights: Tensor, slope: Tensor) -> Tensor:
        """Give the empty bins of one side the adjoint that a vanishing mass would have."""
        degree = weights.sum(2 - side) + self.give * self.kept[side]
        return known.where(
            (self.found[side] > 0) | (degree == 0), (weights * slope).sum(2 - side) / degree
        )
