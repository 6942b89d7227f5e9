"""Transport between point clouds, whose cost is computed as it is needed."""

import math
from typing import Any

import numpy as np

from divergia._core import arrays
from divergia._core.arrays import (
    Array,
    Floats,
    answer_dtype,
    is_labelled,
    is_tensor,
    namespace,
    to_numpy,
)
from divergia._core.threads import serial_blas
from divergia._core.validation import as_floats
from divergia.transport.dense import aligned_reference, aligned_weights, gather
from divergia.transport.engine import (
    Answer,
    as_start,
    checked,
    exact_answer,
    find_answer,
    result_of,
)
from divergia.transport.ground import Ground, as_ground
from divergia.transport.inputs import (
    WORKING_ARRAYS,
    Inputs,
    batch_shape,
    check_size,
    leading_axes,
    shaped,
    unit_weights,
)
from divergia.transport.labels import Labels, aligned, index_of
from divergia.transport.result import TransportResult
from divergia.transport.settings import Settings, as_settings

# Up to this many pairs (32 MB) the cost is stored, which is quicker and admits every solver.
STORED_PAIRS = 1 << 22
# It is stored up to this many times more pairs (0.8 GB in all) in two cases. Below this q only the
# primal-dual method, which needs a stored cost, is quick on uneven weights. And against this few
# points, the cost is hardly larger than the solver's vectors.
_ALLOWANCE, _HEAVY_TAILED, _FEW_POINTS = 6, 0.25, 64
# On an accelerator, up to this many (2 GB).
DEVICE_PAIRS = 1 << 28


def cost_matrix(x: Array, y: Array, metric: Any = "sqeuclidean") -> Array:
    """Return the cost between each point of x and each of y, as `solve_sample` defines it.

    Examples
    --------
    >>> cost_matrix([0.0, 1.0], [3.0], metric="euclidean")
    array([[3.],
           [2.]])
    """
    ground = as_ground(metric)
    labels, y = Labels(index_of(x), index_of(y)), _same_features(x, y)
    cost = ground.matrix(*ground.points(x, y))
    return labels.on_plan(namespace(cost).astype(cost, answer_dtype(x, y), copy=False))


def solve_sample(
    x: Array,
    y: Array,
    a: Array = None,
    b: Array = None,
    *,
    metric: Any = "sqeuclidean",
    reference: Array = None,
    init: Any = None,
    **options: Any,
) -> TransportResult:
    """Solve transport between the weighted points x and y, in O(n + m) memory.

    The result's `apply` and `barycentric_map` work without the plan, which is built only if `plan`
    is read. Exact transport between numbers is done by sorting. A batch, a `reference`,
    `max_divergence` and the published methods need the whole cost, and store it.

    Parameters
    ----------
    x, y : (..., n, d) and (..., m, d) arrays
        Points in rows; a vector is n points on a line. Tensors give differentiable results.
    metric : "sqeuclidean", "euclidean", "cosine", or a Divergence or its name
        The cost. A divergence gives C_ij = D(x_i : y_j).
    a, b, reference, init, **options
        As for `solve`.

    Examples
    --------
    >>> result = solve_sample([0.0, 1.0], [5.0, 3.0])
    >>> float(result.value), result.barycentric_map()
    (12.5, array([3., 5.]))
    """
    settings, ground = as_settings(**options), as_ground(metric)
    labels, targets = Labels(index_of(x, a), index_of(y, b)), _same_features(x, y)
    left, right = ground.points(x, targets)
    dtype = answer_dtype(x, y, a, b)
    a, b = aligned_weights(a, b, labels)
    reference, start = aligned_reference(reference, labels), as_start(init, labels)
    n, m = left.shape[-1 - ground.ndim], right.shape[-1 - ground.ndim]
    a, b = shaped(a, "a"), shaped(b, "b")
    batch = batch_shape(
        x=tuple(left.shape[: -1 - ground.ndim]),
        y=tuple(right.shape[: -1 - ground.ndim]),
        a=leading_axes(a, n, "a", "points of x"),
        b=leading_axes(b, m, "b", "points of y"),
    )
    needs_matrix = bool(batch) or reference is not None or settings.max_divergence is not None
    needs_matrix |= settings.method != "newton"
    sortable = settings.exact and ground.convex_on_line(left)
    detached = [cloud.detach() if is_tensor(cloud) else cloud for cloud in (left, right)]
    on_host = not arrays.is_remote(left)
    stored = needs_matrix or (n * m <= _most_stored(settings, min(n, m), on_host) and not sortable)
    if on_host or not stored:
        detached = [to_numpy(cloud) for cloud in detached]
    if stored:
        if on_host:
            check_size(math.prod(batch), n, m, n * m * (1 if settings.exact else WORKING_ARRAYS))
        inputs = gather(ground.matrix(*detached), a, b, reference, labels, settings)
        answer = find_answer(inputs, settings, start)
    else:
        weights = unit_weights(a, b, n, m, (), bool(settings.softness))
        inputs = Inputs(ground.streamed(*detached), *weights, None, (), labels)
        if sortable:
            answer = _by_sorting(inputs, ground, *detached, tol=settings.tol)
        else:
            with serial_blas():
                answer = find_answer(inputs, settings, start)

    targets = (
        None if ground.ndim > 1 else targets if is_tensor(targets) else as_floats(targets, "y")
    )
    if any(map(is_tensor, (x, y, a, b))):
        from divergia.transport.gradients import CloudSource, tensor_result

        source = CloudSource(ground, left, right)
        result = tensor_result(answer, inputs, settings, source, a, b, dtype, _targets=targets)
    else:
        result = result_of(answer, inputs, dtype, _targets=targets)
    return checked(result, settings)


def _most_stored(settings: Settings, shorter: int, on_host: bool) -> int:
    if not on_host:
        return DEVICE_PAIRS
    heavy = not settings.exact and settings.regulariser.q < _HEAVY_TAILED
    return STORED_PAIRS * (_ALLOWANCE if heavy or shorter <= _FEW_POINTS else 1)


def _same_features(x: Array, y: Array) -> Array:
    if is_labelled(x) and is_labelled(y) and x.ndim == y.ndim == 2:
        return aligned(y, x.columns, "y", "the columns of x", axis=1)
    return y


def _by_sorting(inputs: Inputs, ground: Ground, x: Floats, y: Floats, *, tol: float) -> Answer:
    from divergia.transport.exact import solve_sorted
    from divergia.transport.unregularised import certified

    def cost_of(xs: Floats, ys: Floats) -> Floats:
        gaps = xs - ys
        return np.abs(gaps, out=gaps) if ground.root else np.square(gaps, out=gaps)

    x, y = x[:, 0], y[:, 0]
    span = cost_of(np.array([x.min(), x.max()]), np.array([y.max(), y.min()])).max(keepdims=True)
    vertex, costs = solve_sorted(x, y, inputs.a[0], inputs.b[0], cost_of)
    return exact_answer(certified(vertex.alone(), costs[None], inputs.a, inputs.b), span, tol)
