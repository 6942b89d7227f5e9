"""Distances between CPU tensors by the fused kernels, which also give their gradient."""

from typing import Any

import torch
from torch import Tensor

from divergia._core.arrays import Array, namespace, to_numpy
from divergia.manifolds.calls import alike
from divergia.manifolds.tracking import is_readable


def fused_distance(manifold: Any, name: str, x: Array, y: Array) -> Tensor | None:
    """Return "dist" or "squared_dist", or None if the manifold's kernel does not serve."""
    if not manifold._has_fused_slope:
        return None
    value = manifold._fused(name, to_numpy(x), to_numpy(y))
    if value is None:
        return None
    apply: Any = _Distance.apply
    answer: Tensor = apply(manifold, name, value, *alike([x, y], like=[x, y]))
    return answer


class _Distance(torch.autograd.Function):
    """The gradient of dist(x, y)^2 in x is -2 flat(log(x, y))."""

    @staticmethod
    def forward(ctx: Any, manifold: Any, name: str, value: Array, x: Tensor, y: Tensor) -> Tensor:
        ctx.manifold, ctx.operation = manifold, name
        # Saved so that torch objects if a curvature changes before the backward pass.
        ctx.save_for_backward(x, y, *filter(torch.is_tensor, manifold._parameters()))
        return torch.from_numpy(value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y, *_ = ctx.saved_tensors
        slopes = [
            _slope(ctx.manifold, ctx.operation, grad, *pair) if wanted else None
            for wanted, pair in zip(ctx.needs_input_grad[3:], ((x, y), (y, x)), strict=True)
        ]
        return None, None, None, *slopes


def _slope(manifold: Any, name: str, grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    again = torch.is_grad_enabled()
    if not again and is_readable(grad):
        slope = manifold._fused(f"{name}_slope", *map(to_numpy, (x, y, grad[..., None])))
        if slope is not None:
            return torch.from_numpy(slope)
    with torch.enable_grad():
        # A view, so that the derivative is in this argument alone even if y was made from x.
        first = x.view_as(x)
        value = getattr(manifold, f"_{name}")(namespace(x), first, y)
    return torch.autograd.grad(value, first, grad, create_graph=again)[0]
