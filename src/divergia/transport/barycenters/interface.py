"""`barycenter`: check the input, run the solver, and shape the answer."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from divergia._core.arrays import (
    Array,
    Floats,
    answer_dtype,
    is_labelled,
    is_single_precision,
    is_tensor,
    namespace,
    read_only,
)
from divergia._core.display import describe
from divergia._core.progress import progress
from divergia._core.results import Result, missed
from divergia._core.threads import serial_blas
from divergia._core.validation import as_count, as_number, check_finite
from divergia.transport.barycenters.ascent import Ascent
from divergia.transport.barycenters.debiased import remove_bias, self_kernel, self_values
from divergia.transport.barycenters.dual import NEGLIGIBLE, Dual, Histograms
from divergia.transport.inputs import ROOT_EPSILON, as_weights, floats_if_room
from divergia.transport.labels import aligned, index_of, on_vector
from divergia.transport.matrices import Stored
from divergia.transport.problem import survey
from divergia.transport.regularisers import as_regulariser


@dataclass(frozen=True, kw_only=True, eq=False)
class BarycenterResult(Result):
    """A barycentre and its certificate.

    Attributes
    ----------
    histogram : (m,) array
        The barycentre, with the total of the histograms.
    value : float
        The weighted mean of the transport values, or of the debiased losses.
    gap : float
        `value` less a dual objective that no histogram can beat. None if debiased.
    residual : float
        The weighted mean of the plans' L1 margin errors, at unit mass. If debiased, it also covers
        the barycentre's plan to itself, and the optimality of its empty bins.
    """

    histogram: Array
    value: Any
    gap: Any
    residual: Any

    __repr__ = describe


def barycenter(
    histograms: Array,
    cost: Array,
    weights: Array = None,
    *,
    reg: float,
    divergence: Any = "kl",
    debias: bool = False,
    tol: float = 1e-9,
    max_iter: int = 20_000,
    strict: bool = True,
    verbose: bool = False,
) -> BarycenterResult:
    """Minimise sum_k w_k OT(a_k, b) over histograms b on the cost's columns.

    OT is the least of <C, P> + reg KL(P : Q), with Q uniform. That blurs b by about sqrt(reg) under
    a squared distance; `debias` takes the blur out. DataFrames and Series are aligned by label.

    Parameters
    ----------
    histograms : (K, n) array
        The a_k, in rows, with one total. Counts are solved at unit mass, and the barycentre, value
        and gap are then scaled by the total. Bins may be empty.
    cost : (n, m) array
        Finite costs from the histograms' bins to the barycentre's.
    weights : (K,) array
        Non-negative, and divided by their sum. The default is equal weights.
    reg : float
        The regulariser's strength, above 0, in the units of the cost.
    divergence : "kl"
        Tsallis and Renyi are refused.
    debias : bool
        Use OT(a, b) - OT(a, a)/2 - OT(b, b)/2. The cost must be symmetric, with exp(-C/reg)
        positive semi-definite. Time grows as m^3.
    tol : float
        The bound on `residual`, and on |gap|/(range of the costs + reg) at unit mass.
    max_iter, strict, verbose
        As for `solve`.

    Examples
    --------
    >>> cost = [[0, 1, 4], [1, 0, 1], [4, 1, 0]]
    >>> barycenter([[10, 0, 0], [0, 0, 10]], cost, reg=0.5).histogram.round(3)
    array([1.065, 7.87 , 1.065])
    """
    reg, tol = as_number(reg, "reg", above=0), as_number(tol, "tol", above=0)
    max_iter = as_count(max_iter, "max_iter")
    if as_regulariser(divergence).q != 1:
        raise ValueError(
            f"barycenter has no solver for divergence={divergence!r}; use 'kl', with debias=True "
            "or a smaller reg for a sharper answer"
        )
    given = histograms, cost, weights
    if any(getattr(value, "requires_grad", False) for value in given):
        raise ValueError("barycenter has no gradient; detach its arguments")
    a, matrix, w, total, bins = _gather(*given)
    extent = survey(Stored(matrix[None]))
    floors, span = extent.row_floor[0], float(extent.span[0])
    if extent.forbids[0] or not span / reg < 1e300:
        check_finite(matrix, "cost")
        raise ValueError("the range of the costs over reg overflows; raise reg")
    kernel = None
    if debias:
        rounding = 1e-6 if is_single_precision(cost) else 1e-12
        kernel = self_kernel(matrix, reg, rounding * span)

    used, floor = a.any(axis=0), float(w @ a @ floors)
    kept = slice(None) if used.all() else used
    problem = Histograms(np.ascontiguousarray(a[:, kept]), w, read_only(matrix[kept]), floors[kept])
    with progress("barycenter", show=verbose) as report:
        ascent = Ascent(max_iter, report)
        phi, dual = ascent.cool(problem, reg, span), Dual(problem, reg)
        if kernel is None:
            point = ascent.settle(dual, dual.at(phi), tol)
            allowed = tol * (span + reg)
            if point.error <= tol and abs(dual.gap(point)) > allowed:
                point = ascent.settle(dual, point, 1e-2 * point.error)
            gap, residual = dual.gap(point), point.error
            value = floor + reg * (point.value + math.log(matrix.size)) + gap
            converged = residual <= tol and abs(gap) <= allowed
        else:
            with serial_blas():
                point, own, residual = remove_bias(dual, phi, kernel, ascent, tol)
            value = (
                floor - matrix[0, 0] + reg * (point.value + own - w @ self_values(kernel, a) / 2)
            )
            converged = residual <= tol

    xp, dtype = namespace(histograms, cost), answer_dtype(histograms, cost)
    device = next((value.device for value in given[:2] if is_tensor(value)), None)

    def cast(values: Any) -> Array:
        return xp.asarray(values, dtype=dtype, device=device)[()]

    result = BarycenterResult(
        histogram=on_vector(cast(point.b * total), bins if xp is np else None),
        value=cast(value * total),
        gap=None if debias else cast(gap * total),
        residual=cast(residual),
        converged=bool(converged),
        n_iter=ascent.n_iter,
    )
    why = (
        f"barycenter missed tol={tol:g}: after {ascent.n_iter} steps the residual is "
        f"{residual:.2g}. Raise reg, tol or max_iter"
    )
    return result if converged else missed(result, strict=strict, why=why)


def _gather(
    histograms: Array, cost: Array, weights: Array
) -> tuple[Floats, Floats, Floats, float, Any]:
    """Return the histograms that count, at unit mass; the cost; weights; the total; the labels."""
    matrix, shape = floats_if_room(cost, "cost"), floats_if_room(histograms, "histograms").shape
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"cost must be a non-empty matrix, but has shape {matrix.shape}")
    if len(shape) != 2 or not shape[0]:
        raise ValueError(f"histograms must be a matrix with one in each row, but has shape {shape}")
    bins = histograms.columns if is_labelled(histograms) and shape[1] == matrix.shape[1] else None
    if is_labelled(cost):
        histograms = aligned(histograms, cost.index, "histograms", "the cost's rows", axis=1)
        bins = cost.columns
    a = as_weights(histograms, len(matrix), "each row of histograms", "rows of the cost")
    weights = aligned(weights, index_of(histograms), "weights", "the histograms")
    w = as_weights(weights, len(a), "weights", "histograms")
    if w.ndim != 1 or not w.any():
        raise ValueError("weights must be a vector with a positive entry")
    with np.errstate(over="ignore"):
        totals = a.sum(axis=1)
    least, most = int(totals.argmin()), int(totals.argmax())
    slack = ROOT_EPSILON[is_single_precision(histograms)]
    if not 0 < totals[most] * (1 - slack) <= totals[least] < math.inf:
        raise ValueError(
            f"histograms must share a positive, finite total, but row {least} sums to "
            f"{totals[least]:.10g} and row {most} to {totals[most]:.10g}; divide each by its sum"
        )
    w = w / w.max()
    w /= w.sum()
    a = (a / totals[:, None])[w > 0]
    a[a < NEGLIGIBLE] = 0.0
    return a, np.ascontiguousarray(matrix), w[w > 0], float(w @ totals), bins
