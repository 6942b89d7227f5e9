"""What torch is doing with a tensor: recording it, transforming it, or nothing."""

import sys
from functools import cache
from typing import Any

import numpy as np

from divergia._core.arrays import Array, is_tensor
from divergia._core.validation import check_finite


def _torch() -> Any:
    return sys.modules["torch"]


def _is_wrapped(tensor: Array) -> bool:
    return _torch().func.debug_unwrap(tensor, recurse=False) is not tensor


def is_transformed(value: Array) -> bool:
    """Say whether `value` is inside a torch.func transform, or carries a forward-mode tangent."""
    if not is_tensor(value):
        return False
    return _is_wrapped(value) or _torch().autograd.forward_ad.unpack_dual(value).tangent is not None


def is_tracked(value: Array) -> bool:
    """Say whether torch may ask for derivatives of what is computed from `value`."""
    if not is_tensor(value):
        return False
    return bool(value.requires_grad and _torch().is_grad_enabled()) or is_transformed(value)


def is_readable(value: Array) -> bool:
    """Say whether NumPy can work on `value` in place, with no tracer or transform missing it."""
    if not is_tensor(value):
        return True
    torch = _torch()
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    ordinary = type(value) is torch.Tensor or isinstance(value, torch.nn.Parameter)
    # The batches of torch.autograd's `vectorize=True` pass for tensors, but have no storage.
    ordinary = ordinary and torch._C._has_storage(value)
    # A transform wraps what is derived from its constants too.
    return ordinary and value.is_cpu and not (is_transformed(value) or _is_wrapped(value.detach()))


def detached(value: Array) -> Array:
    """Return `value` outside any autograd graph."""
    return value.detach() if is_tensor(value) else value


def anywhere(mask: Array) -> bool:
    """Say whether any entry holds: in any sample under vmap, and never on the meta device."""
    if not is_tensor(mask):
        return bool(mask.any())
    if mask.is_meta:
        return False
    return bool(_any_sample().apply(mask) if _is_wrapped(mask) else mask.any())


@cache
def _any_sample() -> Any:
    import torch

    class AnySample(torch.autograd.Function):
        """`any`, with one answer for all the samples of vmap, so that Python can branch on it."""

        @staticmethod
        def forward(mask: Array) -> Array:
            return mask.any()

        @staticmethod
        def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
            ctx.mark_non_differentiable(output)

        @staticmethod
        def vmap(info: Any, in_dims: Any, mask: Array) -> tuple[Array, None]:
            return _any_sample().apply(mask), None

    return AnySample


def first_place(faulty: Array, name: str) -> str:
    """Spell the first entry of `name` at which `faulty` holds."""
    if is_transformed(faulty):
        return name
    place = np.argwhere(np.array(faulty.tolist()))[0]
    return f"{name}[{', '.join(map(str, place))}]" if place.size else name


def all_finite(array: Array) -> bool:
    """Say whether every entry is finite."""
    if not is_tensor(array):
        return bool(np.isfinite(array).all())
    # A sum is several times quicker than torch's isfinite, and fails only by overflow.
    array = array.detach()
    return not anywhere(~array.sum().isfinite()) or not anywhere(~array.isfinite())


def require_finite(array: Array, name: str) -> None:
    """Refuse NaN and infinities, inside transforms too."""
    if all_finite(array):
        return
    if not is_transformed(detached(array)):
        check_finite(array, name)
    raise ValueError(f"{name} must be finite")
