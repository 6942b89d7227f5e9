"""Differentiable results for tensors. No iteration is recorded: gradients come from the optimum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from divergia._core.arrays import Array, Floats, is_tensor, to_numpy
from divergia._core.validation import check_memory
from divergia.deformed.elementary import box_cox
from divergia.transport.adjoint import Slopes, plan_slopes
from divergia.transport.dual import c_transform
from divergia.transport.engine import Answer, plan_of, result_of
from divergia.transport.ground import Ground
from divergia.transport.inputs import Inputs
from divergia.transport.matrices import Streamed
from divergia.transport.plans import DensePlan, Plan, SparsePlan, StreamedPlan
from divergia.transport.result import TransportResult
from divergia.transport.settings import Settings

Gradients = tuple[Array, ...]

_PAIRS_AT_ONCE = 1 << 21


class Source:
    """The cost matrix, as the thing to differentiate in."""

    def __init__(self, *leaves: Array) -> None:
        self.leaves = leaves

    def pull(self, slope: torch.Tensor) -> Gradients:
        """Turn a gradient in the cost into gradients in the leaves."""
        return (slope.sum_to_size(self.leaves[0].shape),)

    def pull_plan(self, optimum: "_Optimum", factor: torch.Tensor) -> Gradients:
        """Do the same for the gradient `factor` times the plan."""
        return self.pull(factor[..., None, None] * optimum.dense)


class CloudSource(Source):
    """Two clouds of points, from which the cost follows."""

    def __init__(self, ground: Ground, x: Array, y: Array) -> None:
        super().__init__(x, y)
        self.ground = ground

    def pull(self, slope: torch.Tensor) -> Gradients:
        return self._through(self.ground.matrix, self.leaves[0], self.leaves[1], slope)

    def pull_plan(self, optimum: "_Optimum", factor: torch.Tensor) -> Gradients:
        (x, y), plan = (cloud.detach() for cloud in self.leaves), optimum.plan
        if self.ground.quadratic:
            # Centring keeps the digits of clouds that lie far from the origin.
            centre = x.mean(dim=-2, keepdim=True)
            x, y = x - centre, y - centre
            slopes = [None, None]
            for side, (own, other) in enumerate(((x, y), (y, x))):
                if optimum.wanted[2 + side]:
                    padded = torch.cat([other, torch.ones_like(other[..., :1])], -1)
                    moments = optimum.apply(padded, transpose=bool(side))
                    pull = (
                        2 * factor[..., None, None] * (moments[..., -1:] * own - moments[..., :-1])
                    )
                    slopes[side] = pull.sum_to_size(self.leaves[side].shape)
            return tuple(slopes)
        slope_x, slope_y = torch.zeros_like(x), torch.zeros_like(y)
        if isinstance(plan, SparsePlan) and not optimum.inputs.batch:
            rows, columns, masses = map(optimum.tensor, plan.entries()[1:])
            by_pair = self._through(self.ground.between, x[rows], y[columns], factor * masses)
            return slope_x.index_add_(0, rows, by_pair[0]), slope_y.index_add_(
                0, columns, by_pair[1]
            )
        if not isinstance(plan, StreamedPlan):
            return super().pull_plan(optimum, factor)
        height = max(1, _PAIRS_AT_ONCE // len(y))
        for start in range(0, len(x), height):
            stop = min(start + height, len(x))
            block = factor * plan.total * optimum.tensor(plan.matrix.rows_of(start, stop))
            slope_x[start:stop], part = self._through(self.ground.matrix, x[start:stop], y, block)
            slope_y += part
        return slope_x, slope_y

    @staticmethod
    def _through(cost_of: Callable[..., Array], x: Array, y: Array, slope: Array) -> Gradients:
        with torch.enable_grad():
            clouds = x.detach().requires_grad_(), y.detach().requires_grad_()
            cost = cost_of(*clouds)
            return torch.autograd.grad(cost, clouds, slope.sum_to_size(cost.shape))


def tensor_result(
    answer: Answer,
    inputs: Inputs,
    settings: Settings,
    source: Source,
    a: Array,
    b: Array,
    dtype: torch.dtype,
    **overrides: Any,
) -> TransportResult:
    """Shape an answer as tensors, of which the values and the plan are differentiable."""
    optimum = _Optimum(answer, inputs, settings, source, (a, b), plan_of(answer, inputs))
    plain = result_of(answer, inputs, np.float64, _plan=None)
    fields: dict[str, Any] = {
        name: optimum.tensor(getattr(plain, name)).to(dtype)
        for name in ("divergence", "gap", "marginal_error", "reg")
    }
    fields["potentials"] = tuple(optimum.tensor(to_numpy(p)).to(dtype) for p in plain.potentials)
    fields["value"] = optimum.attach(plain.value, optimum.value_gradients).to(dtype)
    fields["value_linear"] = optimum.attach(plain.value_linear, optimum.linear_gradients).to(dtype)
    fields |= {"_plan": _TensorPlan(optimum), "_dtype": dtype, "_labels": type(inputs.labels)()}
    return TransportResult(**vars(plain) | fields | overrides)


@dataclass
class _Optimum:
    """A solved problem, and the gradients of its outputs in (a, b, *source.leaves)."""

    answer: Answer
    inputs: Inputs
    settings: Settings
    source: Source
    weights: tuple[Array, Array]
    plan: Plan

    def __post_init__(self) -> None:
        self.leaves = (*self.weights, *self.source.leaves)
        self.device = next(leaf.device for leaf in self.leaves[::-1] if is_tensor(leaf))
        self.wanted = [
            torch.is_grad_enabled() and getattr(x, "requires_grad", False) for x in self.leaves
        ]

    def tensor(self, values: Array) -> torch.Tensor:
        if isinstance(values, np.ndarray) and not values.flags.writeable:
            values = values.copy()
        return torch.as_tensor(values, device=self.device)

    def attach(self, values: Array, gradients: Callable[[torch.Tensor], Gradients]) -> torch.Tensor:
        """Return `values` as an output of the graph."""
        if not any(self.wanted):
            return self.tensor(values)
        join: Callable[..., torch.Tensor] = _AtOptimum.apply
        return join(self.tensor(values).clone(), gradients, *self.leaves)

    @cached_property
    def dense(self) -> torch.Tensor:
        return self.tensor(self.plan.dense())

    def apply(self, values: torch.Tensor, transpose: bool) -> torch.Tensor:
        if isinstance(self.plan, DensePlan) and is_tensor(self.plan.dense()):
            return self.tensor(self.plan.apply(values, transpose))
        return self.tensor(self.plan.apply(to_numpy(values.double()), transpose))

    def value_gradients(self, factor: torch.Tensor) -> Gradients:
        """By the envelope theorem the gradient in the cost is the plan."""
        by_source = self.source.pull_plan(self, factor) if any(self.wanted[2:]) else ()
        if not any(self.wanted[:2]):
            return self._gathered((None, None), by_source)
        scale = to_numpy(factor).reshape(-1, 1)
        with np.errstate(all="ignore"):
            slopes = [np.where(scale == 0, 0.0, scale * slope) for slope in self._marginal_values()]
        return self._gathered(
            self._by_weights(slopes, scale * self.answer.solution.value[:, None]), by_source
        )

    def linear_gradients(self, factor: torch.Tensor) -> Gradients:
        if self.settings.reg == 0:
            return self.value_gradients(factor)
        cost = self._cost.reshape(-1, *self.dense.shape[-2:]).expand(self.inputs.cost.shape)
        scale = factor[..., None, None]
        slope = scale * cost.where(cost.isfinite(), 0.0).reshape(self.dense.shape)
        return self.plan_gradients(slope, scale * self.dense)

    def plan_gradients(self, slope: torch.Tensor, direct: Array = 0.0) -> Gradients:
        """Pull back a gradient in the plan; `direct` is one more in the cost."""
        shape, total = self.inputs.cost.shape, self.tensor(self.inputs.total)[:, None, None]
        plan, flat = self.dense.reshape(shape) / total, slope.reshape(shape)
        found: Slopes = plan_slopes(
            plan, self._cost, flat, self.answer.solution, self.inputs, self.settings
        )
        by_cost = (total * found.cost).reshape(slope.shape) + direct
        by_source = self.source.pull(by_cost) if any(self.wanted[2:]) else ()
        outcome = to_numpy((flat * plan).sum(dim=(1, 2)))[:, None]
        return self._gathered(
            self._by_weights([to_numpy(found.a), to_numpy(found.b)], outcome), by_source
        )

    @cached_property
    def _cost(self) -> torch.Tensor:
        cost = self.inputs.cost
        _, n, m = cost.shape
        if not isinstance(cost, Streamed):
            return self.tensor(cost.array)
        check_memory(100 * n * m, f"the gradient of a plan of {n} x {m}", "differentiate `value`")
        return self.tensor(cost.rows_of(0, n))[None]

    def _marginal_values(self) -> list[Floats]:
        """Return the unit-mass value's gradients in a and b: each potential and its share of Q."""
        solution, inputs = self.answer.solution, self.inputs
        q, softness = self.settings.regulariser.q, self.settings.softness
        sides = (solution.f, solution.g, inputs.b), (solution.g, solution.f, inputs.a)
        strength = np.where(solution.strength < np.inf, solution.strength, 0.0)[:, None]
        slopes = []
        for side, (own, other, others) in enumerate(sides):
            slope = box_cox(np, own, -softness)
            if inputs.reference is None and strength.any():
                power = np.exp(-softness * own) if softness else 1.0
                if q != 1:
                    cost = inputs.cost.transposed() if side else inputs.cost
                    own, power = c_transform(cost, others, other, solution.strength, q, softness)
                    slope = box_cox(np, own, -softness)
                slope = slope - strength * (power - others.sum(axis=1, keepdims=True))
            slopes.append(slope)
        return slopes

    def _by_weights(self, slopes: list[Floats], outcome: Floats) -> Gradients:
        """Carry gradients at unit mass, of a quantity worth `outcome`, to the user's weights."""
        inputs, softness = self.inputs, self.settings.softness
        units = inputs.a, inputs.b

        def mean(side: int) -> Any:
            return np.vecdot(np.where(units[side] > 0, slopes[side], 0.0), units[side])[:, None]

        if not softness:
            slopes = [slopes[side] - mean(side) + outcome / 2 for side in (0, 1)]
        elif inputs.reference is None:
            spare = (outcome - mean(0) - mean(1)) / 2
            slopes = [
                slopes[side] + spare / units[side].sum(axis=1, keepdims=True) for side in (0, 1)
            ]
        for side in (0, 1):
            if self.weights[1 - side] is None:
                # Weights left out are uniform at this side's total.
                slopes[side] = slopes[side] + mean(1 - side)
        return tuple(
            self.tensor(slope).reshape(*inputs.batch, -1).sum_to_size(given.shape)
            if wanted
            else None
            for slope, given, wanted in zip(slopes, self.weights, self.wanted, strict=False)
        )

    def _gathered(self, by_weights: Gradients, by_source: Gradients) -> Gradients:
        found = (*by_weights, *(by_source or [None] * len(self.source.leaves)))
        return tuple(
            slope.to(leaf) if wanted else None
            for slope, leaf, wanted in zip(found, self.leaves, self.wanted, strict=True)
        )


class _AtOptimum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: torch.Tensor, gradients: Any, *leaves: Array) -> torch.Tensor:
        # Saving the leaves makes torch object if they are changed before the backward pass.
        ctx.save_for_backward(*filter(is_tensor, leaves))
        ctx.gradients = gradients
        ctx.mark_dirty(output)
        return output

    @staticmethod
    def backward(ctx: Any, slope: torch.Tensor) -> Gradients:
        if torch.is_grad_enabled():
            raise RuntimeError("transport has first derivatives only; drop create_graph=True")
        _ = ctx.saved_tensors
        return None, None, *ctx.gradients(slope)


class _TensorPlan(Plan):
    """A plan that joins the graph only when it is used, since its gradient needs it whole."""

    def __init__(self, optimum: _Optimum) -> None:
        self.optimum, self.shape = optimum, optimum.plan.shape

    def dense(self) -> torch.Tensor:
        # The plan is cached, so it must be differentiable even if first read under no_grad.
        with torch.enable_grad():
            return self.optimum.attach(self.optimum.dense, self.optimum.plan_gradients)

    def sparse(self) -> Any:
        return self.optimum.plan.sparse()

    def apply(self, values: torch.Tensor, transpose: bool) -> torch.Tensor:
        if torch.is_grad_enabled() and (any(self.optimum.wanted) or values.requires_grad):
            product: torch.Tensor = DensePlan(self.dense()).apply(values, transpose)
            return product
        return self.optimum.apply(values, transpose)
