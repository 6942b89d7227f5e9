"""One parameter's step: by a kernel, by NumPy on blocks of rows, or by tensor operations."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from divergia._core.arrays import Array, namespace, to_numpy
from divergia._core.threads import map_blocks, serial_blas
from divergia.manifolds import Euclidean, Manifold, Power, Stereographic
from divergia.manifolds.base import Unchecked
from divergia.manifolds.tracking import all_finite, anywhere
from divergia.optimize import rules
from divergia.torch.fused import step_rows
from divergia.torch.parameter import ManifoldParameter

Group: TypeAlias = dict[str, Any]
# Takes the geometry, points, their Riemannian gradient and their state; returns points and state.
Rule: TypeAlias = Callable[..., tuple[Tensor, ...]]

# Its formulas act entry by entry, and so suit a plain parameter of any shape.
_FLAT = Euclidean(1)
_BLOCK_ENTRIES = 1 << 16
_ALL_ROWS = np.empty(0, np.int64)


class Update:
    """One parameter's step: the rows that it touches, and their ambient gradient."""

    def __init__(self, parameter: Any, group: Group) -> None:
        curved = isinstance(parameter, ManifoldParameter)
        self.manifold: Manifold = parameter.manifold if curved else _FLAT
        self.geometry = self.manifold.unchecked(namespace(parameter))
        points, grad = parameter.detach(), parameter.grad
        self.rows: Any = ...
        if grad.is_sparse and points.ndim > (len(self.manifold.shape) if curved else 0):
            grad = grad.coalesce()
            if grad.sparse_dim() == 1:
                self.rows, grad = grad.indices()[0], grad.values()
            else:
                self.rows = grad.indices()[0].unique_consecutive()
                grad = grad.index_select(0, self.rows)
        grad = -grad.to_dense() if group["maximize"] else grad.to_dense()
        if group["weight_decay"]:
            grad = grad + group["weight_decay"] * points[self.rows]
        if points.is_complex():
            points, grad = torch.view_as_real(points), torch.view_as_real(grad.resolve_conj())
        self.points, self.grad = points, grad

    def apply(self, rule: Rule, buffers: list[Tensor]) -> None:
        """Step by the manifold's formulas, which suit any manifold and device."""
        targets, dense = [self.points, *buffers], self.rows is ...
        parts = [self.grad, *(target[self.rows] for target in targets)]
        hosted = self.manifold._entry_cost and self.grad.is_cpu and self.grad.itemsize >= 4
        if hosted and self.manifold is not _FLAT:
            landed = self._step_blocks(rule, *map(to_numpy, parts))
            torch.autograd.graph.increment_version(self.points)
        else:
            landed = self._step(self.geometry, rule, *parts)
        if not dense:
            for target, part in zip(targets, parts[1:], strict=True):
                target[self.rows] = part
        if not landed:
            raise self._refusal()

    def _step_blocks(self, rule: Rule, *arrays: Array) -> bool:
        """Step NumPy's views of a table, in blocks that stay in the cache, on all threads."""
        geometry, grad = self.manifold.unchecked(fusing=True), arrays[0]
        if grad.ndim == len(self.manifold.shape) or grad.size <= _BLOCK_ENTRIES // 4:
            return self._step(geometry, rule, *arrays)
        size = max(1, _BLOCK_ENTRIES // grad[0].size)

        def work(start: int, stop: int) -> int:
            blocks = (slice(low, min(low + size, stop)) for low in range(start, stop, size))
            return sum(not self._step(geometry, rule, *(a[b] for a in arrays)) for b in blocks)

        with serial_blas():
            return not any(
                map_blocks(work, len(grad), 3 * grad[0].size * self.manifold._entry_cost)
            )

    def _step(self, geometry: Unchecked, rule: Rule, grad: Array, x: Array, *state: Array) -> bool:
        """Step in place, or return False and change nothing."""
        try:
            with np.errstate(all="ignore"):
                y, *after = rule(geometry, x, geometry.gradient(x, grad), *state)[: 1 + len(state)]
        except geometry.xp.linalg.LinAlgError:
            return False
        if self.manifold is not _FLAT:
            # Half precision cannot hold a point as closely as `contains` asks.
            inside = all_finite(y) if y.itemsize < 4 else not anywhere(~self.manifold._inside(y))
            if not (inside and all(map(all_finite, after))):
                return False
        # A flat space returns its arguments, so the points are written last.
        for target, result in zip((*state, x), (*after, y), strict=True):
            target[...] = result
        return True

    def _refusal(self) -> ValueError:
        return ValueError(
            f"a step on {self.manifold!r} has no end point: the gradient is NaN or infinite, or "
            "too large for this lr. The points concerned were left where they were"
        )

    def fuse(self, buffers: list[Tensor], settings: rules.AdamSettings, count: int) -> bool:
        """Step by the compiled kernel, or return False if that does not apply."""
        space, points, dense = self.manifold, self.points, self.rows is ...
        while isinstance(space, Power):
            space = space.base
        if not (
            isinstance(space, Stereographic)
            and type(space) is Stereographic
            and points.device.type == "cpu"
            and points.dtype in (torch.float32, torch.float64)
            and (dense or points.ndim == 2)
            and all(tensor.is_contiguous() for tensor in (points, *buffers))
        ):
            return False
        table, grad = (x.numpy().reshape(-1, space.dim) for x in (points, self.grad.contiguous()))
        mean = buffers[0].numpy().reshape(table.shape) if buffers else table[:0]
        squares = [x.numpy().reshape(len(table)) for x in buffers[1:]] or [table.ravel()[:0]]
        rows = _ALL_ROWS if dense else self.rows.contiguous().numpy()
        arrays = (rows, table, grad, mean, squares[0], squares[-1])
        numbers = (float(space.kappa), space.margin_for(points), settings)
        corrections = rules.bias_corrections(settings, count)
        left = map_blocks(step_rows, len(grad), 30 + 2 * space.dim, *arrays, *numbers, corrections)
        torch.autograd.graph.increment_version(points)
        if any(left):
            raise self._refusal()
        return True
