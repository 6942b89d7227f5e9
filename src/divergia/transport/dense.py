"""Transport under a cost matrix."""

import math
from typing import Any

from divergia._core import arrays
from divergia._core.arrays import Array, answer_dtype, is_chunked, is_labelled, is_tensor
from divergia._core.validation import as_floats, refuse_chunked
from divergia.transport.engine import Start, as_start, checked, find_answer, result_of
from divergia.transport.inputs import (
    Inputs,
    as_reference,
    batch_of,
    check_size,
    flatten,
    shaped,
    unit_weights,
)
from divergia.transport.labels import Labels, aligned, index_of
from divergia.transport.matrices import Matrix, Stored
from divergia.transport.result import TransportResult
from divergia.transport.settings import Settings, as_settings

# How many floats a solve holds for each bin.
_VECTORS = 16


def solve(
    cost: Array,
    a: Array = None,
    b: Array = None,
    *,
    reg: float = 0.0,
    divergence: Any = "kl",
    reference: Array = None,
    max_divergence: float | None = None,
    unbalanced: float | None = None,
    method: str | None = None,
    init: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    strict: bool = True,
    verbose: bool = False,
) -> TransportResult:
    """Minimise <C, P> + reg D(P : Q) over the plans P >= 0 with row sums a and column sums b.

    With u = P/Q, D is sum P log u for KL, (sum Q u^q - 1)/(q - 1) for Tsallis, and
    log(sum Q u^alpha)/(alpha - 1) for Renyi. Weights may be counts: the problem is solved at unit
    mass, and the plan, values and gap are then scaled by the total. Leading axes are a batch.
    DataFrames and Series are aligned by label; tensors give differentiable results. If a batch
    is in Dask arrays, chunked along its first axis, so is the result.

    Parameters
    ----------
    cost : (..., n, m) array
        Any real numbers; +inf forbids a pair.
    a, b : (..., n) and (..., m) arrays
        Non-negative weights whose totals agree to the square root of their precision. One left out
        is uniform, at the other's total.
    reg : float
        The regulariser's strength, in the units of the cost. 0 is exact transport.
    divergence : Divergence or name
        "kl", "tsallis:q" with q > 0, or "renyi:alpha" with 0 < alpha <= 1.
    reference : (..., n, m) array
        Q, used as given; a zero forbids that pair. The default is a b' at unit mass.
    max_divergence : float
        In place of `reg`: minimise <C, P> subject to D(P : Q) <= max_divergence.
    unbalanced : float
        Replace the margins by the penalty unbalanced * (KL(P 1 : a) + KL(P' 1 : b)).
    method : {"newton", "mirror", "subgradient"}
        The last two are the slow published solvers (Bresch and Stein 2024, arXiv 2404.18834).
    init : TransportResult or (f, g)
        A start for Newton's method with reg > 0. A poor one costs time, never accuracy.
    tol : float
        The bound on the L1 margin error at unit mass, and on |gap|/(range of the costs + reg).
        The default is 1e-9, but 1e-4 for "mirror" and 1e-3 for "subgradient".
    max_iter : int
        The most steps that a regularised solve may take.
    strict : bool
        Raise ConvergenceError if `tol` is missed; otherwise only set `converged` to False.
    verbose : bool
        Show progress on standard error.

    Examples
    --------
    >>> cost = [[0, 1, 4], [1, 0, 1], [4, 1, 0]]
    >>> result = solve(cost, [0.5, 0.3, 0.2], [0.2, 0.3, 0.5], reg=0.5, divergence="renyi:0.5")
    >>> round(float(result.value), 9), result.converged
    (0.837586679, True)
    """
    settings = as_settings(
        reg=reg,
        divergence=divergence,
        max_divergence=max_divergence,
        unbalanced=unbalanced,
        method=method,
        tol=tol,
        max_iter=max_iter,
        strict=strict,
        verbose=verbose,
    )
    for name, value in ("cost", cost), ("a", a), ("b", b), ("reference", reference):
        if hasattr(type(value), "to_dask_array"):
            refuse_chunked(value, name)
    framed = is_labelled(cost) and cost.ndim == 2
    labels = Labels(*cost.axes) if framed else Labels(*map(_bins_of, (a, b)))
    a, b = aligned_weights(a, b, labels)
    reference, start = aligned_reference(reference, labels), as_start(init, labels)
    arguments = cost, a, b, reference, start, labels, settings
    if any(map(is_chunked, (cost, a, b, reference, *(start or ())))):
        from divergia.transport.chunked import solve_chunked

        return checked(solve_chunked(_solve_in_memory, *arguments), settings)
    return checked(_solve_in_memory(*arguments), settings)


def _solve_in_memory(
    cost: Array,
    a: Array,
    b: Array,
    reference: Array,
    start: Start | None,
    labels: Labels,
    settings: Settings,
) -> TransportResult:
    inputs = gather(cost, a, b, reference, labels, settings)
    answer, dtype = find_answer(inputs, settings, start), answer_dtype(cost, a, b)
    if is_tensor(cost) or is_tensor(a) or is_tensor(b):
        from divergia.transport.gradients import Source, tensor_result

        return tensor_result(answer, inputs, settings, Source(cost), a, b, dtype)
    return result_of(answer, inputs, dtype)


def aligned_weights(a: Array, b: Array, labels: Labels) -> tuple[Array, Array]:
    """Order labelled weights as the cost is. A DataFrame is a batch, with a problem in each row."""
    if is_labelled(a):
        a = aligned(a, labels.rows, "a", "the cost's rows", axis=a.ndim - 1)
    if is_labelled(b):
        b = aligned(b, labels.columns, "b", "the cost's columns", axis=b.ndim - 1)
        if b.ndim == 2 and is_labelled(a) and a.ndim == 2:
            b = aligned(b, index_of(a), "b", "a")
    return a, b


def aligned_reference(reference: Array, labels: Labels) -> Array:
    if is_labelled(reference) and reference.ndim == 2:
        reference = aligned(reference, labels.rows, "reference", "the cost's rows")
        reference = aligned(reference, labels.columns, "reference", "the cost's columns", axis=1)
    return reference


def _bins_of(weights: Array) -> Any:
    return weights.axes[-1] if is_labelled(weights) else None


def gather(
    cost: Array, a: Array, b: Array, reference: Array, labels: Labels, settings: Settings
) -> Inputs:
    """Check a cost matrix and what goes with it, which is already aligned."""
    cost = shaped(cost, "cost")
    a, b, reference = shaped(a, "a"), shaped(b, "b"), shaped(reference, "reference")
    batch, (n, m) = batch_of(cost, a, b, reference), cost.shape[-2:]
    count, on_host = math.prod(batch), not arrays.is_remote(cost) or settings.method != "newton"
    # A matrix that the batch shares is held once. The solvers' arrays wait for `Reduction`, since
    # their size depends on the empty bins.
    matrices = [x for x in (cost if on_host else None, reference) if x is not None]
    entries = sum(n * m // (1 if math.prod(x.shape[:-2]) > 1 else count) for x in matrices)
    check_size(count, n, m, entries + _VECTORS * (n + m))
    matrix: Matrix
    if on_host:
        matrix = Stored(flatten(as_floats(cost, "cost"), batch), count)
    else:
        from divergia.transport.device import on_device

        matrix = on_device(cost, batch)
    weights = unit_weights(a, b, n, m, batch, bool(settings.softness))
    reference = None if reference is None else flatten(as_reference(reference), batch)
    return Inputs(matrix, *weights, reference, batch, labels)
