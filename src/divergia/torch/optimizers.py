"""Riemannian descent and Adam as torch optimisers. The rules are those of `optimize`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from divergia._core.validation import as_number
from divergia.manifolds.base import Unchecked
from divergia.optimize import rules
from divergia.torch.parameter import ManifoldParameter
from divergia.torch.slots import recover
from divergia.torch.update import Group, Update


class _Riemannian(torch.optim.Optimizer):
    def add_param_group(self, param_group: Group) -> None:
        self._check(self.defaults | param_group)
        super().add_param_group(param_group)
        recover(self.param_groups[-1]["params"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step. `closure`, if given, computes the loss and its gradients first."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        due = [(p, g) for g in self.param_groups for p in g["params"] if p.grad is not None]
        recover([parameter for parameter, _ in due])
        # Points move first, at the curvature that their gradients were taken at.
        due.sort(key=lambda pair: not isinstance(pair[0], ManifoldParameter))
        with torch.no_grad():
            for parameter, group in due:
                if parameter.numel():
                    self._update(Update(parameter, group), self.state[parameter], group)
        return loss

    def _check(self, group: Group) -> None:
        for name in ("lr", "weight_decay"):
            as_number(group[name], name, at_least=0)

    def _update(self, update: Update, state: dict[str, Any], group: Group) -> None:
        raise NotImplementedError


class RiemannianSGD(_Riemannian):
    """Step to retract(x, -lr v), where v <- momentum v + grad f, and transport v along.

    Plain parameters take the steps of `torch.optim.SGD`. A sparse gradient moves only its own
    rows, and leaves the others' momentum as it is.

    Parameters
    ----------
    params : parameters, or groups of them
    lr, momentum : float
    weight_decay : float
        Adds weight_decay |x|^2/2 to the loss, in the parameter's coordinates.
    nesterov, maximize : bool
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        maximize: bool = False,
    ) -> None:
        shared = {"lr": lr, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, shared | {"momentum": momentum, "nesterov": nesterov})

    def _check(self, group: Group) -> None:
        super()._check(group)
        if not as_number(group["momentum"], "momentum", at_least=0) and group["nesterov"]:
            raise ValueError("nesterov needs a momentum above 0")

    def _update(self, update: Update, state: dict[str, Any], group: Group) -> None:
        lr, momentum, nesterov = float(group["lr"]), float(group["momentum"]), group["nesterov"]
        if momentum and not state:
            state["momentum_buffer"] = torch.zeros_like(update.points)
        buffers = [state["momentum_buffer"]] if momentum else []

        def rule(geometry: Unchecked, x: Tensor, grad: Tensor, velocity: Any = 0.0) -> Any:
            return rules.momentum_step(geometry, x, grad, velocity, lr, momentum, nesterov)

        if nesterov or not update.fuse(buffers, rules.AdamSettings(lr, momentum), 1):
            update.apply(rule, buffers)


class RiemannianAdam(_Riemannian):
    """Adam with one rate for each factor: each row of a table, and each factor of a product.

    Plain parameters take the steps of `torch.optim.Adam`. A sparse gradient moves only its own
    rows, as in `torch.optim.SparseAdam`.

    Parameters
    ----------
    params : parameters, or groups of them
    lr : float
        About the length of a step, in the manifold's metric.
    betas : pair of float
    eps : float
    weight_decay : float
        Adds weight_decay |x|^2/2 to the loss, in the parameter's coordinates.
    amsgrad, maximize : bool

    Examples
    --------
    >>> from divergia.manifolds import Sphere
    >>> x = ManifoldParameter([0.6, 0.8], Sphere(2))
    >>> optimizer = RiemannianAdam([x], lr=0.1)
    >>> for _ in range(300):
    ...     optimizer.zero_grad()
    ...     x[1].backward()
    ...     optimizer.step()
    >>> round(x[1].item(), 6)
    -1.0

    References
    ----------
    Becigneul and Ganea, Riemannian adaptive optimization methods, 2019.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        shared = {"lr": lr, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, shared | {"betas": betas, "eps": eps, "amsgrad": amsgrad})

    def _check(self, group: Group) -> None:
        super()._check(group)
        as_number(group["eps"], "eps", at_least=0)
        betas = group["betas"]
        if np.shape(betas) != (2,) or max(as_number(b, "betas", at_least=0) for b in betas) >= 1:
            raise ValueError(f"betas must be two numbers from 0 to below 1, got {betas!r}")

    def _update(self, update: Update, state: dict[str, Any], group: Group) -> None:
        lr, beta1, beta2, eps = map(float, (group["lr"], *group["betas"], group["eps"]))
        settings = rules.AdamSettings(lr, beta1, beta2, eps, bool(group["amsgrad"]))
        if not state:
            zero = torch.zeros_like(update.points)
            squares = torch.zeros_like(update.geometry.factor_squares(update.points, zero))
            state.update(step=0, exp_avg=zero, exp_avg_sq=squares)
        if settings.amsgrad and "max_exp_avg_sq" not in state:
            state["max_exp_avg_sq"] = state["exp_avg_sq"].clone()
        names = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 3 if settings.amsgrad else 2]
        buffers, count = [state[name] for name in names], int(state["step"]) + 1

        def rule(geometry: Unchecked, x: Tensor, grad: Tensor, *means: Tensor) -> Any:
            before = rules.AdamState(means[0], means[1], means[-1])
            y, after = rules.adam_step(geometry, x, grad, before, count, settings)
            return y, *after

        if not update.fuse(buffers, settings, count):
            update.apply(rule, buffers)
        state["step"] = count
