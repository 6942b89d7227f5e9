"""Numbers made from transport values: the debiased loss, and distances."""

from typing import Any

import numpy as np

from divergia._core.arrays import (
    Array,
    answer_dtype,
    is_chunked,
    is_labelled,
    is_tensor,
    namespace,
    to_numpy,
)
from divergia._core.chunks import with_known_shape
from divergia._core.validation import as_floats, as_number, check_nonnegative
from divergia.transport.clouds import solve_sample
from divergia.transport.dense import solve
from divergia.transport.inputs import floats_if_room
from divergia.transport.labels import aligned


def sinkhorn_divergence(
    x: Array, y: Array, a: Array = None, b: Array = None, *, reg: float, **options: Any
) -> Array:
    """Return OT(x, y) - OT(x, x)/2 - OT(y, y)/2, where OT is `solve_sample`'s value.

    The last two terms take out the regulariser's bias, so the loss is 0 between equal clouds.
    Under KL, with the costs offered by name, it is positive otherwise (Feydy et al. 2019); for
    Renyi and Tsallis that is unproven. Tensors give gradients in the points and the weights.
    `options` are `divergence`, `metric`, `tol`, `max_iter`, `strict` and `verbose`.

    Examples
    --------
    >>> float(sinkhorn_divergence([[2.0, 5.0]], [[2.0, 8.0]], reg=0.1, divergence="renyi:0.5"))
    9.0
    """
    for name in ("unbalanced", "max_divergence", "reference", "init"):
        if options.pop(name, None) is not None:
            raise ValueError(f"the debiased loss is not defined with {name}=")
    loss = solve_sample(x, y, a, b, reg=reg, **options).value
    for points, weights, others in ((x, a, b), (y, b, a)):
        # A cloud's potentials against itself are nearly flat, however small reg is.
        bias = solve_sample(points, points, weights, weights, reg=reg, init=(0, 0), **options).value
        if weights is None and others is not None:
            bias = bias * _like(
                others if is_tensor(others) else as_floats(others, "weights"), loss
            ).sum(-1)
        loss = loss - _like(bias, loss) / 2
    return loss


def distance(distances: Array, a: Array, b: Array, *, p: float = 1.0, **options: Any) -> Array:
    """Return the p-th root of the transport value under the cost distances**p, and 0 where a = b.

    With `max_divergence` this is the Renyi-Sinkhorn distance, and with `reg` its regularised form;
    with neither, Wasserstein's. Each obeys the triangle inequality if `distances` does. `options`
    are `solve`'s.

    Examples
    --------
    >>> float(distance([[0, 3], [3, 0]], [1, 0], [0, 1], p=2, max_divergence=0.1))
    3.0
    """
    p = as_number(p, "p", at_least=1)
    for name in ("unbalanced", "reference"):
        if options.get(name) is not None:
            raise ValueError(f"transport with {name}= gives no distance")
    ground = floats_if_room(distances, "distances")
    if ground.ndim < 2 or ground.shape[-1] != ground.shape[-2]:
        raise ValueError(f"distances must be a square matrix, but has shape {ground.shape}")
    check_nonnegative(ground, "distances")
    ends = np.array([ground.min(initial=1.0, where=ground > 0), ground.max(initial=1.0)])
    if p * np.abs(np.log10(ends)).max() > 300:
        raise ValueError(
            f"distances**p leaves the range of floats, for p={p:g} and distances between "
            f"{ends[0]:g} and {ends[1]:g}; rescale them, or lower p"
        )
    dtype = answer_dtype(distances, a, b)
    if is_tensor(distances):
        ground = distances.double()
    elif is_labelled(distances):
        ground = distances.astype(float)
    if is_labelled(a) and is_labelled(b):
        # Both sides weigh the same bins, whether or not the distances name them.
        b = aligned(b, a.axes[-1], "b", "a", axis=b.ndim - 1)
        b = aligned(b, a.index, "b", "a") if a.ndim == b.ndim == 2 else b
    a, b = (with_known_shape(w) if is_chunked(w) else w for w in (a, b))
    value = solve(ground**p, a, b, **options).value
    xp, differ = namespace(value), _differ(a, b)
    apart = (value > 0) & (value.new_tensor(differ).bool() if is_tensor(value) else differ)
    root = xp.where(apart, xp.where(apart, value, 1.0) ** (1 / p), 0.0)
    return root.to(dtype) if is_tensor(root) else root.astype(dtype)[()]


def _differ(a: Array, b: Array) -> Any:
    """Say whether two sides' weights differ. A side left out is uniform."""
    given = [w if is_chunked(w) else to_numpy(w) for w in (a, b) if w is not None]
    if not given:
        return False
    return (given[0] != (given[1] if len(given) == 2 else given[0][..., :1])).any(-1)


def _like(values: Array, model: Array) -> Array:
    return (
        namespace(model).asarray(values, dtype=model.dtype)
        if not is_tensor(values)
        else values.to(model)
    )
