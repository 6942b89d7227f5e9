"""Keep a learned curvature from shrinking its ball past a point.

A curvature is often given an optimiser of its own, which knows nothing of the points. So the
limit is a hook on the steps of all optimisers, installed when it is first needed.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from divergia._core.arrays import is_tensor
from divergia.manifolds import Manifold, Power, Product, Stereographic

# The parameters whose manifolds have a tensor for a curvature, by identity.
_watched: WeakValueDictionary[int, Any] = WeakValueDictionary()
# For a step under way: each curvature that it may change, its value before, and points under it.
_pending: WeakKeyDictionary[Optimizer, list[tuple[Tensor, Tensor, Tensor]]] = WeakKeyDictionary()


def watch(parameter: Tensor, manifold: Manifold) -> None:
    """Have every optimiser's steps in a curvature of `manifold` respect these points."""
    if any(map(is_tensor, manifold._parameters())):
        _watched[id(parameter)] = parameter
        _install_hooks()


def follow(old: Tensor, new: Tensor) -> None:
    """Point the spaces of watched parameters at a module's new curvature, in place of its old."""
    for parameter in list(_watched.values()):
        for space, _ in _curved_parts(parameter.manifold, parameter.detach()):
            if space.kappa is old and new.numel() == 1:
                space.kappa = new


def _curved_parts(manifold: Manifold, x: Tensor) -> Iterator[tuple[Stereographic, Tensor]]:
    """Yield each factor whose curvature is a tensor, with a view of its coordinates."""
    if isinstance(manifold, Stereographic) and is_tensor(manifold.kappa):
        yield manifold, x
    elif isinstance(manifold, Power):
        yield from _curved_parts(manifold.base, x)
    elif isinstance(manifold, Product):
        for factor, part in zip(manifold.factors, manifold._split(x), strict=True):
            yield from _curved_parts(factor, part)


@cache
def _install_hooks() -> None:
    register_optimizer_step_pre_hook(_remember)
    register_optimizer_step_post_hook(_limit)


def _remember(optimizer: Optimizer, *_: Any) -> None:
    if _watched:
        stepped = {id(one) for group in optimizer.param_groups for one in group["params"]}
        _pending[optimizer] = [
            (space.kappa, space.kappa.detach().clone(), points)
            for parameter in list(_watched.values())
            for space, points in _curved_parts(parameter.manifold, parameter.detach())
            if id(space.kappa) in stepped and points.numel()
        ]


def _limit(optimizer: Optimizer, *_: Any) -> None:
    """Let a step take at most half of the outermost point's room, 1 + kappa |x|^2."""
    for kappa, before, points in _pending.pop(optimizer, ()):
        outermost = points.square().sum(-1).max().to(before.device)
        rounding = 100 * max(torch.finfo(one.dtype).eps for one in (kappa, points))
        room = ((1 + before * outermost) / 2).clamp(rounding, 0.5)
        kappa.detach().clamp_(min=torch.minimum(before, (room - 1) / outermost))
