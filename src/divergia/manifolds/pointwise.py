"""Running NumPy code that handles one point over batches and tensors."""

import math
from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Array, Floats, namespace, to_numpy
from divergia._core.validation import check_memory
from divergia.manifolds.tracking import detached, is_tracked, is_transformed


def each_point(
    function: Callable[..., Array], ndim: int, *arrays: Array, shape: tuple[int, ...] | None = None
) -> Array:
    """Apply `function` in float64 to each point, whose axes are the last `ndim` of `arrays`.

    One answer has the given `shape`, by default a point's.
    """
    if any(is_tracked(array) or is_transformed(detached(array)) for array in arrays):
        raise ValueError(
            "this operation is computed numerically, outside torch, and has no gradient; "
            "detach its arguments or use torch.no_grad(), and keep it out of torch.func transforms"
        )
    hosted: tuple[Floats, ...] = np.broadcast_arrays(
        *(to_numpy(array).astype(np.float64) for array in arrays)
    )
    leading, one = hosted[0].shape[:-ndim], hosted[0].shape[-ndim:]
    whole = leading + (one if shape is None else shape)
    check_memory(8 * math.prod(whole), f"an answer of shape {whole}", "pass fewer points")
    answers = np.empty(whole)
    for index in np.ndindex(leading):
        answers[index] = function(*(array[index].copy() for array in hosted))
    return namespace(*arrays).asarray(answers, dtype=arrays[0].dtype, device=arrays[0].device)
