"""Riemannian descent and Adam as torch optimisers. The rules are those of `optimize`."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from divergia._core.arrays import Array, namespace, to_numpy
from divergia._core.threads import map_blocks
from divergia._core.validation import as_number
from divergia.manifolds import Euclidean, Manifold, Power, Stereographic
from divergia.manifolds.base import Unchecked
from divergia.manifolds.tracking import all_finite, anywhere
from divergia.optimize import rules
from divergia.torch.fused import step_rows
from divergia.torch.parameter import ManifoldParameter
from divergia.torch.slots import recover

Group: TypeAlias = dict[str, Any]
# Takes the geometry, points, their Riemannian gradient and their state; returns points and state.
Rule: TypeAlias = Callable[..., tuple[Tensor, ...]]

# Its formulas act entry by entry, and so suit a plain parameter of any shape.
_FLAT = Euclidean(1)
_ALL_ROWS = np.empty(0, np.int64)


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
                    self._update(_Update(parameter, group), self.state[parameter], group)
        return loss

    def _check(self, group: Group) -> None:
        for name in ("lr", "weight_decay"):
            as_number(group[name], name, at_least=0)

    def _update(self, update: "_Update", state: dict[str, Any], group: Group) -> None:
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

    def _update(self, update: "_Update", state: dict[str, Any], group: Group) -> None:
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

    def _update(self, update: "_Update", state: dict[str, Any], group: Group) -> None:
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


class _Update:
    """One parameter's step: the rows that it touches, and their ambient gradient."""

    def __init__(self, parameter: Any, group: Group) -> None:
        curved = isinstance(parameter, ManifoldParameter)
        self.manifold: Manifold = parameter.manifold if curved else _FLAT
        self.geometry = self.manifold.unchecked(namespace(parameter))
        points, grad = parameter.detach(), parameter.grad
        self.rows: Any = ...
        if grad.is_sparse and points.ndim > (len(self.manifold.shape) if curved else 0):
            grad = grad.coalesce()
            if grad.sparse_dim() == 1:
                self.rows, grad = grad.indices()[0], grad.values()
            else:
                self.rows = grad.indices()[0].unique_consecutive()
                grad = grad.index_select(0, self.rows)
        grad = -grad.to_dense() if group["maximize"] else grad.to_dense()
        if group["weight_decay"]:
            grad = grad + group["weight_decay"] * points[self.rows]
        if points.is_complex():
            points, grad = torch.view_as_real(points), torch.view_as_real(grad.resolve_conj())
        self.points, self.grad = points, grad

    def apply(self, rule: Rule, buffers: list[Tensor]) -> None:
        """Step by the manifold's formulas, which suit any manifold and device."""
        targets = [self.points, *buffers]
        arrays: list[Array] = [self.grad, *(target[self.rows] for target in targets)]
        geometry, curved = self.geometry, self.manifold is not _FLAT
        if curved and self.manifold._entry_cost and self.grad.is_cpu and self.grad.itemsize >= 4:
            geometry, arrays = self.manifold.unchecked(fusing=True), list(map(to_numpy, arrays))
        grad, x, *state = arrays
        try:
            with np.errstate(all="ignore"):
                results = rule(geometry, x, geometry.gradient(x, grad), *state)[: len(targets)]
        except geometry.xp.linalg.LinAlgError:
            raise self._refusal("The parameter was") from None
        if curved and not self._has_landed(*results):
            raise self._refusal("The parameter was")
        # A flat space returns its arguments, so the points are written last.
        for target, result in reversed(list(zip(targets, results, strict=True))):
            target[self.rows] = torch.as_tensor(result)

    def _has_landed(self, x: Array, *state: Array) -> bool:
        # Half precision cannot hold a point as closely as `contains` asks.
        inside = all_finite(x) if x.itemsize < 4 else not anywhere(~self.manifold._inside(x))
        return inside and all(map(all_finite, state))

    def _refusal(self, what: str) -> ValueError:
        return ValueError(
            f"a step on {self.manifold!r} has no end point: the gradient is NaN or infinite, or "
            f"too large for this lr. {what} left unchanged"
        )

    def fuse(self, buffers: list[Tensor], settings: rules.AdamSettings, count: int) -> bool:
        """Step by the compiled kernel, or return False if that does not apply."""
        space, points, dense = self.manifold, self.points, self.rows is ...
        while isinstance(space, Power):
            space = space.base
        if not (
            isinstance(space, Stereographic)
            and type(space) is Stereographic
            and points.device.type == "cpu"
            and points.dtype in (torch.float32, torch.float64)
            and (dense or points.ndim == 2)
            and all(tensor.is_contiguous() for tensor in (points, *buffers))
        ):
            return False
        table, grad = (x.numpy().reshape(-1, space.dim) for x in (points, self.grad.contiguous()))
        mean = buffers[0].numpy().reshape(table.shape) if buffers else table[:0]
        squares = [x.numpy().reshape(len(table)) for x in buffers[1:]] or [table.ravel()[:0]]
        rows = _ALL_ROWS if dense else self.rows.contiguous().numpy()
        arrays = (rows, table, grad, mean, squares[0], squares[-1])
        numbers = (float(space.kappa), space.margin_for(points), settings)
        corrections = rules.bias_corrections(settings, count)
        left = map_blocks(step_rows, len(grad), 30 + 2 * space.dim, *arrays, *numbers, corrections)
        torch.autograd.graph.increment_version(points)
        if any(left):
            raise self._refusal(f"{sum(left):,} of the points were")
        return True
