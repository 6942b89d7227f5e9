"""The torch side of every divergence. Only code that has met a tensor imports this module."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from divergia._core.arrays import namespace, to_numpy
from divergia.divergences.pairs import TENSOR_CHUNK_ENTRIES, listed_pairs
from divergia.divergences.screening import is_settled, norms


class _ClosedFormFunction(torch.autograd.Function):
    """D(p : q), with the divergence's own gradients. Those can be differentiated again."""

    @staticmethod
    def forward(ctx: Any, divergence: Any, p: Tensor, q: Tensor) -> Any:
        ctx.divergence = divergence
        ctx.save_for_backward(p, q)
        if p.device.type == "cpu":
            return torch.as_tensor(divergence.evaluate(to_numpy(p), to_numpy(q)))
        return divergence._values(namespace(p), p, q)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        points = ctx.saved_tensors
        weights = upstream.reshape(upstream.shape + (1,) * ctx.divergence.domain.ndim)
        # A pair that the loss ignores adds nothing, even if its slope is infinite.
        return None, *(
            (weights * torch.where((weights == 0) & ~slope.isfinite(), 0.0, slope)).sum_to_size(
                point.shape
            )
            for point, slope in zip(points, ctx.divergence.gradients(*points), strict=True)
        )


class _PairwiseFunction(torch.autograd.Function):
    """The pairwise matrix. Neither pass stores an array with an entry for each pair and bin."""

    @staticmethod
    def forward(ctx: Any, divergence: Any, X: Tensor, Y: Tensor) -> Any:
        if X.device.type == "cpu":
            left = to_numpy(X)
            values = torch.from_numpy(divergence.matrix(left, left if Y is X else to_numpy(Y)))
        else:
            values = matrix_on_device(divergence, X, Y)
        ctx.divergence = divergence
        ctx.save_for_backward(X, Y, values)
        return values

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> Any:
        *sets, values = ctx.saved_tensors
        wanted = [k for k in (0, 1) if ctx.needs_input_grad[1 + k]]
        totals = {k: torch.zeros_like(sets[k]) for k in wanted}
        # Autograd is on during a backward pass only if that pass is to be differentiated too.
        again = torch.is_grad_enabled()

        def slopes(output: Tensor, inputs: list[Tensor], upstream: Tensor | None = None) -> Any:
            found = torch.autograd.grad(
                output, [inputs[k] for k in wanted], upstream, create_graph=again
            )
            return dict(zip(wanted, found, strict=True))

        with torch.enable_grad():
            # Views tell the two arguments apart, should they be one tensor.
            X, Y = (points.view_as(points) for points in sets)
            left_out = torch.ones_like(values, dtype=torch.bool)
            if values.numel() and not again:
                if shortcut := ctx.divergence._pairwise_surrogate(X, Y, values.detach(), weights):
                    totals, left_out = slopes(shortcut[0], [X, Y]), shortcut[1]
                left_out &= weights != 0
            places = left_out.nonzero()
            step = math.ceil(TENSOR_CHUNK_ENTRIES / math.prod(X.shape[1:]))
            for start in range(0, len(places), step):
                i, j = indices = places[start : start + step].T
                gathered = [X[i], Y[j]]
                shares = slopes(ctx.divergence.evaluate(*gathered), gathered, weights[i, j])
                totals = {k: totals[k].index_add(0, indices[k], shares[k]) for k in wanted}
        return None, totals.get(0), totals.get(1)


differentiable_values: Callable[[Any, Tensor, Tensor], Tensor] = _ClosedFormFunction.apply
differentiable_matrix: Callable[[Any, Tensor, Tensor], Tensor] = _PairwiseFunction.apply


def matrix_on_device(divergence: Any, X: Tensor, Y: Tensor) -> Tensor:
    """Return the pairwise matrix by torch's own operations, screened as it is for NumPy."""
    factorization = divergence.factorize(X, Y) if len(X) and len(Y) else None
    if factorization is None:
        values = X.new_empty((len(X), len(Y)))
        settled = torch.zeros_like(values, dtype=torch.bool)
    else:
        left, right, _ = factorization
        values = left.offsets[:, None] + right.offsets - left.vectors @ right.vectors.T
        sizes = left.sizes[:, None] + right.sizes
        sizes.addr_(norms(left.vectors), norms(right.vectors))
        infinite = left.marks.float() @ right.marks.float().T > 0
        settled = is_settled(values, sizes, factorization.rounding) | infinite
        values.masked_fill_(infinite, math.inf)
    rows, columns = (~settled).nonzero().T
    values[rows, columns] = listed_pairs(divergence.evaluate, X, Y, rows, columns)
    return values
