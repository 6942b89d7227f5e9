"""Running NumPy code that handles one point over batches and tensors."""

from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Array, Floats, namespace, to_numpy
from divergia.manifolds.spectral import is_tracked


def each_point(
    function: Callable[..., Array], ndim: int, *arrays: Array, shape: tuple[int, ...] | None = None
) -> Array:
    """Apply `function` in float64 to each point, whose axes are the last `ndim` of `arrays`.

    One answer has the given `shape`, by default a point's.
    """
    if any(map(is_tracked, arrays)):
        raise ValueError(
            "this operation is computed numerically, outside torch, and has no gradient; "
            "detach its arguments or use torch.no_grad()"
        )
    hosted: tuple[Floats, ...] = np.broadcast_arrays(
        *(to_numpy(array).astype(np.float64) for array in arrays)
    )
    leading, one = hosted[0].shape[:-ndim], hosted[0].shape[-ndim:]
    answers = np.empty(leading + (one if shape is None else shape))
    for index in np.ndindex(leading):
        answers[index] = function(*(array[index].copy() for array in hosted))
    return namespace(*arrays).asarray(answers, dtype=arrays[0].dtype, device=arrays[0].device)
