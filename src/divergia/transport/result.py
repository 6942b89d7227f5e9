"""The answer to a transport problem."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from divergia._core.arrays import Array, is_chunked, is_tensor, namespace, to_numpy
from divergia._core.chunks import as_declared, with_known_shape
from divergia._core.display import describe
from divergia._core.results import Result
from divergia._core.validation import as_floats, refuse_where
from divergia.transport.inputs import batch_shape
from divergia.transport.labels import Labels, aligned, on_vector
from divergia.transport.plans import Plan


@dataclass(frozen=True, kw_only=True, eq=False)
class TransportResult(Result):
    """A plan and its certificate. For a batch, every attribute gains the batch's leading axes.

    Attributes
    ----------
    plan : (n, m) array
        The mass moved from each row to each column. Built when first read.
    value : float
        <C, P> + reg D(P : Q), plus the margins' penalty if unbalanced; <C, P> if constrained.
    value_linear : float
        <C, P>.
    divergence : float
        D(P : Q) at unit mass; NaN for exact transport, which has no regulariser.
    potentials : (n,) array, (m,) array
        The dual point f, g.
    gap : float
        `value` less the dual objective at `potentials`, which no plan can beat.
    marginal_error : float
        The L1 distance of the plan's margins from those required, at unit mass.
    reg : float
        The strength used; under `max_divergence`, the one that gives the same plan.
    """

    value: Any
    value_linear: Any
    divergence: Any
    gap: Any
    marginal_error: Any
    reg: Any
    potentials: tuple[Array, Array] = field(repr=False)
    _plan: Plan = field(repr=False)
    _labels: Labels = field(repr=False)
    _dtype: Any = field(repr=False)
    # The Tsallis strength over reg, for warm starts; the points that a barycentric map averages.
    _lift: Array = field(repr=False)
    _targets: Array = field(default=None, repr=False)

    __repr__ = describe

    @cached_property
    def plan(self) -> Array:
        return self._labels.on_plan(self._cast(self._plan.dense()))

    @cached_property
    def sparse_plan(self) -> Any:
        """The plan's non-zero entries as a SciPy `coo_array`. An exact plan has under n + m."""
        return self._plan.sparse().astype(to_numpy(self.gap).dtype)

    def apply(self, values: Array, *, transpose: bool = False) -> Array:
        """Return P @ values, or P' @ values, for a vector or matrix, without building P."""
        values, index = self._operand(values, transpose)
        vector = values.ndim == 1
        product = self._plan.apply(values[:, None] if vector else values, transpose)
        return self._labelled(product[..., 0] if vector else product, index)

    def barycentric_map(self, targets: Array = None) -> Array:
        """Return, for each row, the mean of `targets` under that row of the plan.

        `targets` has a row for each column, and defaults to the y of `solve_sample`. A row that
        sends no mass has no mean, and gets NaN.
        """
        if targets is None and self._targets is None:
            raise ValueError("pass targets, the points that the plan's columns stand for")
        targets, index = self._operand(self._targets if targets is None else targets, False)
        xp, vector = namespace(targets), targets.ndim == 1
        points = targets[:, None] if vector else targets
        moments = self._plan.apply(
            xp.concat([points, xp.ones_like(points[..., :1])], axis=-1), False
        )
        sent = moments[..., -1:] > 0
        means = xp.where(sent, moments[..., :-1] / xp.where(sent, moments[..., -1:], 1.0), xp.nan)
        return self._labelled(means[..., 0] if vector else means, index)

    def _operand(self, values: Array, transpose: bool) -> tuple[Array, Any]:
        """Check what the plan is to multiply, and return it with the product's row labels."""
        inner, outer = self._labels if transpose else self._labels[::-1]
        side = "rows" if transpose else "columns"
        values = aligned(values, inner, "values", f"the plan's {side}")
        if is_chunked(self.gap) and is_chunked(values):
            values = with_known_shape(values)
        elif not is_tensor(self.gap):
            values = as_floats(values, "values")
        elif not is_tensor(values):
            values = self.gap.new_tensor(as_floats(values, "values"))
        size, batch = self._plan.shape[-1 - transpose], self._plan.shape[:-2]
        if values.ndim == 0 or values.shape[max(-2, -values.ndim)] != size:
            raise ValueError(
                f"values must have a row for each of the plan's {size} {side}, "
                f"but has shape {tuple(values.shape)}"
            )
        if 0 in values.shape:
            raise ValueError(f"values must not be empty, but has shape {tuple(values.shape)}")
        batch_shape(plan=batch, values=tuple(values.shape[:-2]))
        if is_chunked(values):
            return as_declared(values).map_blocks(_checked_chunk, meta=np.empty(0)), outer
        return _in_range(values, "values"), outer

    def _labelled(self, values: Array, index: Any) -> Array:
        flat = np.ndim(self.converged) == 0 and values.ndim <= 2
        return on_vector(self._cast(values), index if flat else None)

    def _cast(self, array: Array) -> Array:
        return array.to(self._dtype) if is_tensor(array) else array.astype(self._dtype, copy=False)


def _in_range(values: Array, name: str) -> Array:
    refuse_where(~(abs(values) < 1e300), values, name, "must be finite and under 1e300")
    return values


def _checked_chunk(chunk: Array, block_info: Any = None) -> Array:
    place = ", ".join(f"{start}:{stop}" for start, stop in block_info[0]["array-location"])
    return _in_range(as_floats(chunk, "values"), f"values[{place}]")
