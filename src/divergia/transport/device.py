"""Matrices that stay on a torch device. The solvers' loops and their vectors remain on the host.

Each pass that the dual method makes has a twin here in whole-array torch operations.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from divergia._core import arrays
from divergia._core.arrays import Floats, Mask, read_only, to_numpy
from divergia.deformed.elementary import box_cox
from divergia.transport.dual.rows import MOST_ROW_STEPS, balance_rows, next_level
from divergia.transport.inputs import flatten
from divergia.transport.laplacian.direct import link_columns
from divergia.transport.laplacian.products import eliminate_rows
from divergia.transport.matrices import Kernel, Stored
from divergia.transport.problem import survey_rows

# Temporaries are held to this many entries, whatever the matrix's size.
_CHUNK_ENTRIES = 1 << 25


class OnDevice(Stored):
    """A `Stored` whose array is a float64 tensor."""

    def sweep(
        self,
        kernel: Kernel,
        entry_cost: float,
        depth: int,
        *args: Any,
        least: bool = False,
        scratch: int = 0,
    ) -> Floats:
        return to_numpy(_TWINS[kernel](self.array.expand(self.shape), *args))

    def visit(self, start: int, stop: int, work: Kernel) -> None:
        work(start, stop, start, read_only(to_numpy(self.array[0, start:stop])))

    def blank(self) -> "OnDevice":
        return OnDevice(self.array.new_empty(self.shape))

    def writable_rows(self) -> Any:
        return self.array


def on_device(cost: Tensor, batch: tuple[int, ...]) -> OnDevice:
    return OnDevice(flatten(cost.detach().double(), batch, torch), int(np.prod(batch)))


def matrix_of(array: Tensor) -> Stored:
    """Wrap a (B, n, m) tensor where it lies."""
    return OnDevice(array) if arrays.is_remote(array) else Stored(to_numpy(array))


def _chunks(matrix: Tensor) -> list[slice]:
    n_problems, n, m = matrix.shape
    height = max(1, _CHUNK_ENTRIES // (n_problems * m))
    return [slice(start, start + height) for start in range(0, n, height)]


def _survey(cost: Tensor, rows: Floats) -> Tensor:
    found = []
    for chunk in _chunks(cost):
        block = cost[:, chunk]
        floor = block.amin(2)
        ceiling = block.where(block != torch.inf, -torch.inf).amax(2)
        ceiling = ceiling.where(floor > -torch.inf, torch.nan)
        found.append(torch.stack([floor, ceiling, (block == torch.inf).sum(2)]))
    rows[:] = to_numpy(torch.cat(found, dim=2)).reshape(rows.shape)
    return torch.empty(0)


def _eliminate(
    weights: Tensor, source: Floats, inverse: Floats, dg: Floats, levels: Floats, todo: Mask
) -> Tensor:
    x, (source_, inverse_) = weights.new_tensor(dg), weights.new_tensor(np.array([source, inverse]))
    pulls = weights @ torch.stack([x, torch.ones_like(x)], dim=2)
    level = ((pulls[..., 0].flatten() - source_) * inverse_).reshape(weights.shape[:2])
    levels[:] = to_numpy(level * weights.new_tensor(todo)[:, None]).ravel()
    sums = torch.stack([torch.ones_like(level), level], dim=1) @ weights
    return sums[:, :1] * x[:, None] - sums[:, 1:]


def _link(weights: Tensor, inverse: Floats, todo: Mask) -> Tensor:
    return weights.mT @ (weights * weights.new_tensor(inverse).reshape(len(weights), -1, 1))


def _balance(
    cost: Tensor,
    out: Any,
    rows: Any,
    table: Floats,
    stride: int,
    g: Floats,
    temperatures: Floats,
    tolerances: Floats,
    todo: Mask,
    bend: float,
    softness: float,
    want_plan: bool,
) -> Tensor:
    n_problems, n, m = cost.shape
    records, tensor = rows.reshape(n_problems, n), cost.new_tensor
    references = tensor(table).reshape(-1, n if stride == 1 else 1, m).expand(cost.shape)
    temperature, tolerance = tensor(temperatures)[:, None], tensor(tolerances)[:, None]
    tolerance = tolerance.where(tensor(todo)[:, None] > 0, torch.inf)
    sums = cost.new_zeros((n_problems, 3 if bend else 1, m))
    for chunk in _chunks(cost):
        record, reference = records[:, chunk], references[:, chunk]
        weight, share, floor, level = tensor(
            np.array([record[name] for name in rows.dtype.names[:4]])
        )
        above = cost[:, chunk] - floor[..., None]
        gap = (above - tensor(g)[:, None]).masked_fill_(reference == 0, torch.inf)
        least = gap.amin(2)
        live = (weight > 0) & (share > 0) & (least < torch.inf)
        least, wanted = least.where(live, 0.0), (weight / share).log()
        gap -= least[..., None]
        low, high = torch.full_like(level, -torch.inf), torch.full_like(level, torch.inf)
        for attempt in range(MOST_ROW_STEPS):
            top = (bend * level).exp()
            plan, weights = _profile(gap / (-temperature * top)[..., None], reference, bend)
            total, degree = plan.sum(2), weights.sum(2)
            f = least + temperature * box_cox(torch, level, bend)
            deficit = (wanted - softness * f - level - total.log()).where(live, 0.0)
            slope = (degree / total).where(live, 1.0) + softness * temperature * top
            if not bend:
                level = level + deficit / slope
                break
            low, high = level.where(deficit > 0, low), high.where(deficit > 0, level)
            open_ = (deficit.abs() > tolerance) & (high - low >= 4e-16 * level.abs())
            if attempt == MOST_ROW_STEPS - 1 or not open_.any():
                break
            level = next_level(torch, level, deficit, slope, low, high, bend).where(open_, level)

        scale, height = (share * level.exp()).where(live, 0.0), box_cox(torch, level, bend)
        linear, spread = ((plan * x.nan_to_num_(0.0, 0.0)).sum(2) for x in (above, gap))
        moment = scale * (total * height - spread / temperature)
        found = (
            level,
            least + temperature * height,
            scale * total,
            scale * degree / top,
            scale * linear,
            moment,
        )
        for name, values in zip(rows.dtype.names[3:], to_numpy(torch.stack(found)), strict=True):
            record[name] = values
        sums[:, :1] += scale[:, None] @ plan
        if bend:
            sums[:, 1:] += (
                torch.stack([scale / top, (scale * total / degree).where(live, 0.0)], 1) @ weights
            )
        if len(out):
            out[:, chunk] = (
                plan * scale[..., None] if want_plan else weights * (scale / top)[..., None]
            )
    return sums


def _profile(x: Tensor, reference: Tensor, bend: float) -> tuple[Tensor, Tensor]:
    """Return Q u and Q u^(2-q), for u = exp_(2-q)(x) and x <= 0."""
    if not bend:
        plan = x.exp_().mul_(reference)
        return plan, plan
    excess = x.mul_(bend).clamp_(min=-1.0)
    plan = excess.log1p().div_(bend).exp_().mul_(reference)
    return plan, (plan / excess.add_(1.0)).nan_to_num_(0.0)


_TWINS: dict[Kernel, Callable[..., Tensor]] = {
    survey_rows: _survey,
    balance_rows: _balance,
    eliminate_rows: _eliminate,
    link_columns: _link,
}
