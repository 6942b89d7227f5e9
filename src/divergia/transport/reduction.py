"""Bring `Inputs` to the `Problem` that the solvers want, and their `Solution` back.

Empty bins are dropped, pairs that the margins force to zero are forbidden, the shorter side
becomes the columns, and the reference is scaled to unit mass.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from divergia._core.arrays import Floats, Indices, Mask, is_tensor
from divergia.deformed.elementary import box_cox
from divergia.transport.dual import MOST_SCALED, c_transform
from divergia.transport.feasibility import Parts, forced_zeros
from divergia.transport.inputs import WORKING_ARRAYS, Inputs, check_size
from divergia.transport.matrices import Stored, Streamed, grid
from divergia.transport.problem import Extent, Problem, Solution, survey
from divergia.transport.regularised import HORIZON
from divergia.transport.settings import Settings

# Turning costs a copy, which only a clearly wide problem repays, by a smaller Newton system.
# A streamed cost, and a KL problem whose costs span at most _GENTLE times reg, do better with long
# rows, since they spend their time in passes.
_WIDE, _GENTLE = 1.5, 300
# Each problem gets bins of its own, and so a cost of its own, if that leaves this share of pairs.
_OWN_BINS = 0.7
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
        self.kept = None if self.empty is None or isinstance(cost, Streamed) else _bins_in_use(a, b)
        if isinstance(cost, Stored) and not is_tensor(cost.array):
            self._check_size(*cost.shape)
        self.parts: Parts | None = None
        self.turned, self.unit = False, 1.0
        if not softness:
            self.parts = forced_zeros(inputs, extent)
        if self.parts is not None:
            cost = self.parts.isolate(cost)
        if isinstance(cost, Stored):
            gentle = extent.span[0] <= _GENTLE * settings.reg and not extent.forbids[0]
            mixes = self.q == 1 and gentle and len(a) == 1 and reference is None
            cost, a, b, reference = self._reshape(cost, a, b, reference, mixes)
            scale = float(extent.span.max())
            if settings.reg and settings.method == "newton":
                scale = min(scale, HORIZON * settings.reg)
            scale += settings.reg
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
            f, g = _pick(f, self.kept[0]), _pick(g, self.kept[1])
        guess = np.where(np.isfinite(f if self.turned else g), f if self.turned else g, 0.0)
        if not self.problem.softness:
            guess = guess - np.vecdot(guess, self.problem.b)[:, None]
        return guess / self.unit, self.problem.reg * lift

    def restore(self, solution: Solution) -> Solution:
        """Return the solution of the inputs, but with the scaled reference's f and strength.

        The plan is left for `engine.plan_of` to embed.
        """
        plan, f, g = solution.plan, solution.f, solution.g
        if self.turned:
            plan, f, g = plan.transposed(), g, f
        if self.kept is not None:
            f, g = _embed(f, self.kept[0], self.inputs.a), _embed(g, self.kept[1], self.inputs.b)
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

    def _check_size(self, count: int, n: int, m: int) -> None:
        rows, columns = (n, m) if self.kept is None else (bins.shape[1] for bins in self.kept)
        for_empty_bins = max((n - rows) * columns, (m - columns) * rows)
        check_size(count, n, m, WORKING_ARRAYS * rows * columns + 2 * for_empty_bins)

    def _reshape(
        self, cost: Stored, a: Floats, b: Floats, reference: Floats | None, mixes: bool
    ) -> tuple[Stored, Floats, Floats, Floats | None]:
        if self.kept is not None:
            rows, columns = self.kept
            cost, a, b = cost.select(rows, columns), _pick(a, rows), _pick(b, columns)
            reference = None if reference is None else reference[grid(len(reference), *self.kept)]
        if reference is not None and not (a.all() and b.all()):
            reference = reference * (a > 0)[:, :, None] * (b > 0)[:, None]
        if b.size > _WIDE * a.size and not (mixes and a.size * b.size > MOST_SCALED):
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
        sides = (
            (solution.f, rows, solution.g, inputs.b),
            (solution.g, columns, solution.f, inputs.a),
        )
        for side, (own, empty, other, weights) in enumerate(sides):
            if not empty.any():
                continue
            cost = inputs.cost.transposed() if side else inputs.cost
            if isinstance(cost, Streamed):
                own[empty] = c_transform(cost, weights, other, *link)[0][empty]
                continue
            # Only the pairs from an empty bin to one in use count.
            bins, used = _places(empty), _places(weights > 0)
            found = c_transform(
                cost.select(bins, used), _pick(weights, used), _pick(other, used), *link
            )
            own[empty] = found[0][_pick(empty, bins)]


def _bins_in_use(a: Floats, b: Floats) -> tuple[Indices, Indices] | None:
    """Return the rows and columns to keep, (B or 1, n') and (B or 1, m'), unless that is all."""
    own = _places(a > 0), _places(b > 0)
    common = _places(a.max(axis=0)[None] > 0), _places(b.max(axis=0)[None] > 0)
    pairs = [rows.shape[1] * columns.shape[1] for rows, columns in (own, common)]
    if pairs[0] <= _OWN_BINS * pairs[1]:
        return own
    return common if pairs[1] < a.shape[1] * b.shape[1] else None


def _places(chosen: Mask) -> Indices:
    """List each problem's chosen bins in order, and pad the shorter lists with other bins."""
    return np.argsort(~chosen, axis=1, kind="stable")[:, : chosen.sum(axis=1).max()]


def _pick(values: Any, bins: Indices) -> Any:
    return np.ascontiguousarray(values[np.arange(len(values))[:, None], bins])


def _embed(values: Floats, bins: Indices, like: Floats) -> Floats:
    full = np.zeros(like.shape)
    full[np.arange(len(values))[:, None], bins] = values
    return full
