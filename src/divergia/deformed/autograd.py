"""The torch side of the calculus. Only code that has met a tensor imports this module."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from divergia._core.arrays import is_remote, namespace, to_numpy
from divergia.deformed.softmax_kernels import (
    MOST_STEPS,
    TOLERANCE,
    height_and_slope,
    next_level,
    sharpness,
    softmax_pullback,
    softmax_rows,
)


class _Softmax(torch.autograd.Function):
    """The q-softmax, and whether its input was valid. The backward pass needs only the answer."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, q: float) -> Any:
        if is_remote(scores):
            p, valid = softmax_on_device(scores, q)
        else:
            rows, valid = softmax_rows(to_numpy(scores), q)
            p = torch.from_numpy(rows)
        ctx.q = q
        ctx.save_for_backward(p)
        return p, valid

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: None) -> Any:
        (p,), q = ctx.saved_tensors, ctx.q
        # Autograd is on during a backward pass only if that pass is to be differentiated too.
        if q >= 0 and not (is_remote(p) or torch.is_grad_enabled()):
            return torch.from_numpy(softmax_pullback(to_numpy(p), to_numpy(upstream), q)), None
        inside = p > 0
        weights = (p.double().where(inside, 1.0) ** q).where(inside, 0.0)
        # For q < 0 one weight may dwarf the rest, so measure from that entry.
        centred = upstream - upstream.gather(-1, weights.argmax(-1, keepdim=True))
        centred = centred.where(inside, 0.0)
        mean = (weights * centred).sum(-1, keepdim=True) / _total(weights)
        return (weights * (centred - mean)).to(p.dtype), None


class _SteepZero(torch.autograd.Function):
    """Zero for each row, with slope +inf at its zero entries unless the loss ignores the row."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.zero = rows == 0
        return rows.new_zeros(rows.shape[:-1])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        weights = upstream.detach()[..., None]
        return torch.where(ctx.zero & (weights != 0), weights * math.inf, 0.0)


class _KnownSlope(torch.autograd.Function):
    """A function of each entry, or its sum over each row, that a kernel evaluates.

    `slope` gives its derivative at each entry as a tensor, and so can be differentiated in turn.
    """

    @staticmethod
    def forward(x: Tensor, value: Callable[[Any], Any], slope: Callable[[Tensor], Tensor]) -> Any:
        return torch.as_tensor(value(to_numpy(x)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        x, _, ctx.slope = inputs
        ctx.summed = output.ndim < x.ndim
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        weights = upstream[..., None] if ctx.summed else upstream
        return weights * ctx.slope(*ctx.saved_tensors), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Any:
        changes = tangent * ctx.slope(*ctx.saved_tensors)
        return changes.sum(-1) if ctx.summed else changes

    @staticmethod
    def vmap(_: Any, axes: Any, x: Tensor, *functions: Any) -> tuple[Tensor, int]:
        return with_slope(x.movedim(axes[0], 0), *functions), 0


with_slope: Callable[..., Tensor] = _KnownSlope.apply
differentiable_softmax: Callable[[Tensor, float], tuple[Tensor, bool]] = _Softmax.apply
steep_zero: Callable[[Tensor], Tensor] = _SteepZero.apply


def softmax_on_device(scores: Tensor, q: float) -> tuple[Tensor, bool]:
    """Return the q-softmax by torch's own operations, with the kernel's steps on all rows."""
    xp, power = namespace(scores), 1 - q
    top = scores.amax(-1, keepdim=True).double()
    if not top.isfinite().all():
        return torch.empty_like(scores), False
    if q == 1:
        return scores.softmax(-1), True
    gaps = scores.double() - top
    level = low = torch.zeros_like(top)
    high = low + math.log(scores.shape[-1]) + TOLERANCE
    for step in range(MOST_STEPS):
        u, w = height_and_slope(xp, sharpness(xp, level, power) * gaps, power)
        total, slope = u.sum(-1, keepdim=True), w.sum(-1, keepdim=True)
        miss = total.log() - level
        done = (miss.abs() <= TOLERANCE) | (high == low)
        if done.all():
            break
        low, high = level.where(miss > 0, low), high.where(miss > 0, level)
        proposal = next_level(xp, level, miss, total / slope, low, high, power)
        if power > 1 and step % 3 == 2:
            proposal = (low + high) / 2
        spent = (proposal <= low) | (proposal >= high) | (step == MOST_STEPS - 2)
        level, high = level.where(done, low.where(spent, proposal)), low.where(spent, high)
    wanted = level.exp() if power > 1 else total
    return ((u - (total - wanted) / slope * w).clamp(min=0) / wanted).to(scores.dtype), True


def _total(weights: Tensor) -> Tensor:
    """Sum the rows, giving 1 where all have underflowed."""
    total = weights.sum(-1, keepdim=True)
    return total.where(total > 0, 1.0)
