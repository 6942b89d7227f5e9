"""One vocabulary for NumPy arrays, torch tensors and the scalars inside a kernel."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# A formula's operands and its `xp` differ by backend, so no narrower type holds.
Array: TypeAlias = Any
Namespace: TypeAlias = Any
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]


def is_tensor(value: object) -> bool:
    """Say whether `value` is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_remote(value: Array) -> bool:
    """Say whether `value` is a tensor on an accelerator."""
    return is_tensor(value) and value.device.type != "cpu"


def is_labelled(value: object) -> bool:
    """Say whether `value` is a pandas DataFrame or Series, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def is_chunked(value: object) -> bool:
    """Say whether `value` is a Dask array, without importing Dask."""
    module = sys.modules.get("dask.array.core")
    return module is not None and isinstance(value, module.Array)


def namespace(*values: object) -> Namespace:
    """Return the array-API functions that suit `values`: torch's if any is a tensor."""
    if any(map(is_tensor, values)):
        from array_api_compat import torch

        return torch
    return np


def to_numpy(value: Array) -> NDArray[Any]:
    """View or copy `value` on the host, outside any autograd graph."""
    if not is_tensor(value):
        return np.asarray(value)
    if value.dtype == sys.modules["torch"].bfloat16:
        value = value.float()
    return np.asarray(value.numpy(force=True))


def answer_dtype(*values: Array) -> Any:
    """Return float32 if every array among `values` has at most that precision, else float64.

    The dtype is torch's if any value is a tensor. None and Python numbers have no say.
    """
    xp = namespace(*values)
    given = [value for value in values if value is not None and type(value) not in (int, float)]
    return xp.float32 if given and all(map(is_single_precision, given)) else xp.float64


def is_single_precision(value: Array) -> bool:
    """Say whether `value` holds floats of 32 bits or fewer."""
    if is_tensor(value):
        return bool(value.is_floating_point() and value.element_size() <= 4)
    dtype = np.asarray(value).dtype if is_labelled(value) else getattr(value, "dtype", None)
    return dtype is not None and dtype.kind == "f" and dtype.itemsize <= 4


def read_only(array: Array) -> Floats:
    """View `array` in the one layout that kernels are compiled for, copying only if need be."""
    view: Floats = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view
