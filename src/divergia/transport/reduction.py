"""Bring `Inputs` to the `Problem` that the solvers want, and their `Solution` back.

Bins that are empty throughout the batch are dropped, pairs that the margins force to zero are
forbidden, the shorter side becomes the columns, and the reference is scaled to unit mass.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, Mask
from divergia.deformed.elementary import box_cox
from divergia.transport.dual import c_transform
from divergia.transport.feasibility import Parts, forced_zeros
from divergia.transport.inputs import Inputs
from divergia.transport.matrices import Stored, Streamed, stored
from divergia.transport.problem import Extent, Problem, Solution, survey
from divergia.transport.regularised import HORIZON
from divergia.transport.settings import Settings

# Turning costs a copy, which only a clearly wide problem repays.
_WIDE = 1.5
# Beyond these the solvers' products of costs could leave the range of floats.
_SCALES = 1e-40, 1e40


class Reduction:
    """`problem` is the reduced problem, at the strength asked for."""

    def __init__(self, inputs: Inputs, extent: Extent, settings: Settings) -> None:
        self.inputs, self.q = inputs, settings.regulariser.q
        self.renyi, softness = settings.regulariser.renyi, settings.softness
        self.span = extent.span
        cost, a, b, reference = inputs.cost, inputs.a, inputs.b, inputs.reference
        self.empty = None if a.all() and b.all() else (a == 0, b == 0)
        self.kept: tuple[Mask, Mask] | None = None
        self.parts: Parts | None = None
        self.turned, self.unit = False, 1.0
        if not softness:
            self.parts = forced_zeros(inputs, extent)
        if self.parts is not None:
            cost = self.parts.isolate(cost)
        if not isinstance(cost, Streamed):
            cost, a, b, reference = self._reshape(cost, a, b, reference)
            scale = float(extent.span.max())
            scale = min(scale, HORIZON * settings.reg) + settings.reg if settings.reg else scale
            if scale > 0 and not _SCALES[0] < scale < _SCALES[1]:
                self.unit = 2.0 ** np.floor(np.log2(scale))
                cost = cost.map(lambda array: array / self.unit)

        # log_mass is the log of what the reference is divided by.
        self.log_mass, share = np.zeros(len(a)), None
        if inputs.reference is not None and reference is not None:
            share = 1 / inputs.total
            if not softness:
                share = np.broadcast_to(1 / inputs.reference.sum(axis=(1, 2)), len(a))
                self.log_mass = -np.log(share)
        self.problem = Problem(
            cost,
            extent if cost is inputs.cost else survey(cost),
            a,
            b,
            settings.reg / self.unit * self._stretch,
            settings.regulariser,
            softness * self.unit,
            reference,
            share,
        )

    @property
    def _stretch(self) -> Any:
        """The factor by which scaling the reference scales the regulariser."""
        return np.exp((0.0 if self.renyi else 1 - self.q) * self.log_mass)

    @property
    def _origin(self) -> Any:
        """The regulariser's value at the scaled reference."""
        return box_cox(np, -self.log_mass, 0.0 if self.renyi else self.q - 1)

    def inner_bound(self, max_divergence: float) -> Any:
        return (max_divergence - self._origin) / self._stretch

    def inner_start(self, f: Floats, g: Floats, lift: Floats) -> tuple[Floats, Floats]:
        """Turn a guess at the user's potentials into a start for the solvers."""
        if self.kept is not None:
            f, g = f[:, self.kept[0]], g[:, self.kept[1]]
        guess = np.where(np.isfinite(f if self.turned else g), f if self.turned else g, 0.0)
        if not self.problem.softness:
            guess = guess - np.vecdot(guess, self.problem.b)[:, None]
        return guess / self.unit, self.problem.reg * lift

    def restore(self, solution: Solution) -> Solution:
        """Return the solution of the inputs, but with the scaled reference's f and strength."""
        plan, f, g = solution.plan, solution.f, solution.g
        if self.turned:
            plan, f, g = plan.transposed(), g, f
        if self.kept is not None:
            plan = stored(plan).embed(*self.kept)
            f, g = _embed(f, self.kept[0]), _embed(g, self.kept[1])
        if self.unit == 1 and self.inputs.reference is None and not (self.empty or self.parts):
            return replace(solution, plan=plan, f=f, g=g) if self.turned else solution
        reg = solution.reg * self.unit / self._stretch
        restored = replace(
            solution,
            plan=plan,
            f=f * self.unit,
            g=g * self.unit,
            reg=reg,
            strength=solution.strength * self.unit,
            value=solution.value * self.unit + np.where(solution.bounded, 0.0, reg) * self._origin,
            linear=solution.linear * self.unit,
            penalty=solution.penalty * self._stretch + self._origin,
            gap=solution.gap * self.unit,
        )
        if self.problem.softness and self.inputs.reference is not None:
            # The extended divergence also counts the reference's mass on empty bins.
            whole = self.inputs.reference.sum(axis=(1, 2)) / self.inputs.total
            unused = whole - self.problem.reference_mass()
            restored.penalty, restored.value = (
                restored.penalty + unused,
                restored.value + reg * unused,
            )
        if self.parts is not None:
            self.parts.separate(self.inputs, restored, self._clearance(restored.strength))
        if self.empty is not None:
            self._fill_empty_bins(restored, *self.empty)
        return restored

    def public_f(self, solution: Solution) -> Floats:
        """Return f in the convention that the documentation states the duals in."""
        if self.renyi:
            shift = -solution.strength * self.q / (1 - self.q)
        elif self.inputs.reference is not None:
            shift = self.q * solution.reg * self._origin
        else:
            return solution.f
        shift = np.where(np.isfinite(shift), shift, 0.0)[:, None]
        # For q < 1 rounding may not take f past the pole of the dual.
        margin = (
            1e-15
            * (self.q < 1)
            * (np.abs(shift) + np.abs(np.nan_to_num(solution.f, posinf=0.0, neginf=0.0)))
        )
        f: Floats = solution.f + shift - margin
        return f

    def _reshape(
        self, cost: Stored, a: Floats, b: Floats, reference: Floats | None
    ) -> tuple[Stored, Floats, Floats, Floats | None]:
        if self.empty and any(empty.all(axis=0).any() for empty in self.empty):
            self.kept = rows, columns = a.max(axis=0) > 0, b.max(axis=0) > 0
            grid: Any = (slice(None), *np.ix_(rows, columns))
            cost = cost.map(lambda array: array[grid])
            a, b = np.ascontiguousarray(a[:, rows]), np.ascontiguousarray(b[:, columns])
            reference = None if reference is None else reference[grid]
        if reference is not None and not (a.all() and b.all()):
            reference = reference * (a > 0)[:, :, None] * (b > 0)[:, None]
        if b.shape[1] > _WIDE * a.shape[1]:
            self.turned = True
            cost, a, b = cost.transposed(), b, a
            reference = None if reference is None else reference.mT
        if isinstance(cost.array, np.ndarray) and cost is not self.inputs.cost:
            # Lay it out now, so that no intermediate copy outlives this call.
            cost = cost.map(np.ascontiguousarray)
        return cost, a, b, reference if reference is None else np.ascontiguousarray(reference)

    def _clearance(self, strength: Floats) -> Any:
        """Return the C - f - g at which a pair's term of the dual is negligible, if in reach."""
        temperature = self.q * np.where(strength < np.inf, strength, 0.0)
        wanted = -temperature * box_cox(np, max(-35 / self.q, -600.0), self.q - 1)
        return np.minimum(wanted, 100 * (self.span + temperature))

    def _fill_empty_bins(self, solution: Solution, rows: Mask, columns: Mask) -> None:
        """Give an empty bin the potential that a vanishing mass there would have."""
        inputs, softness = self.inputs, self.problem.softness / self.unit
        if inputs.reference is not None:
            # A fixed reference offers the bin mass, which only this keeps out.
            solution.f[rows], solution.g[columns] = -np.inf, -np.inf
            return
        link = solution.strength, self.q, softness
        if rows.any():
            solution.f[rows] = c_transform(inputs.cost, inputs.b, solution.g, *link)[0][rows]
        if columns.any():
            turned = inputs.cost.transposed()
            solution.g[columns] = c_transform(turned, inputs.a, solution.f, *link)[0][columns]


def _embed(values: Floats, kept: Mask) -> Array:
    full = np.zeros((len(values), len(kept)))
    full[:, kept] = values
    return full
