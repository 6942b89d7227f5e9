"""A parameter that knows its manifold."""

from copy import deepcopy
from typing import Any, Self

import torch

from divergia._core.arrays import Array, is_tensor
from divergia.manifolds import Manifold
from divergia.torch.curvature import watch
from divergia.torch.slots import install_hook


class ManifoldParameter(torch.nn.Parameter):
    """Points on a manifold, which the Riemannian optimisers keep there.

    Leading axes make a table of points. The data are checked and copied. A module's `state_dict`
    holds them as a plain tensor, so it loads with `weights_only=True`; `assign=True` keeps
    the manifold.

    Examples
    --------
    >>> from divergia.manifolds import Sphere
    >>> ManifoldParameter(torch.eye(3), Sphere(3)).manifold
    Sphere(3)
    """

    manifold: Manifold

    def __new__(cls, data: Array, manifold: Manifold, requires_grad: bool = True) -> Self:
        if not isinstance(manifold, Manifold):
            raise ValueError(f"manifold must be one of divergia.manifolds, got {manifold!r}")
        points = manifold.check_point(data, "data")
        points = points.detach() if is_tensor(points) else torch.from_numpy(points.copy())
        copy = points.clone(memory_format=torch.contiguous_format)
        return cls._restore(copy, requires_grad, {"manifold": manifold})

    @classmethod
    def _restore(cls, data: torch.Tensor, requires_grad: bool, attributes: dict[str, Any]) -> Self:
        parameter = torch.Tensor._make_subclass(cls, data, requires_grad)
        vars(parameter).update(attributes)
        watch(parameter, parameter.manifold)
        install_hook()
        return parameter

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Through the memo, a copied module's points find the copy of its curvature.
        if id(self) not in memo:
            attributes = deepcopy(vars(self), memo)
            memo[id(self)] = self._restore(self.data.clone(), self.requires_grad, attributes)
        copy: Self = memo[id(self)]
        return copy

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._restore, (self.data, self.requires_grad, vars(self))

    def __repr__(self) -> str:  # type: ignore[override]
        return f"ManifoldParameter on {self.manifold!r} containing:\n{self.data!r}"
