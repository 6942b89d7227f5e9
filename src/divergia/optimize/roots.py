"""Newton's method for a zero of a vector field."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.results import Result, missed
from divergia._core.validation import as_count, as_number, check_finite, check_memory
from divergia.manifolds import Manifold
from divergia.manifolds.user_function import Function, check_function, check_optional_functions
from divergia.optimize.objective import Boundary, Linear, pull_back
from divergia.optimize.problem import Space

_MOST_DIRECTIONS = 200
_LOOSEST, _CLOSEST = 1e-3, 1e-8


@dataclass(frozen=True, kw_only=True, eq=False)
class RootResult(Result):
    """A zero `x`, the field's length there (`residual`), and that length at every iterate."""

    x: Array
    residual: float
    history: Floats


def root(
    field: Function,
    x0: Array,
    *,
    manifold: Manifold | None = None,
    jvp: Function | None = None,
    tol: float | None = None,
    max_iter: int = 100,
    strict: bool = True,
) -> RootResult:
    """Find x with field(x) = 0, by solving (covariant derivative along v) = -field at each step.

    Convergence is quadratic near any nondegenerate zero, so the gradient of a cost leads to its
    saddles and maxima too. Steps are shortened until the field's length falls.

    Parameters
    ----------
    field : callable
        From a point to a tangent vector there.
    jvp : callable, optional
        `jvp(x, v)`, the ambient derivative of `field` along v. Torch supplies it for a torch field.
    tol : float, optional
        Stop when both the field and the next Newton step are shorter than this: 1e-8, or 1e-4
        for float32 tensors. If rounding stops the search first, either one suffices.

    Examples
    --------
    >>> root(lambda x: x**2 - 2, [1.0], jvp=lambda x, v: 2 * x * v).x.round(8)
    array([1.41421356])
    """
    space, boundary = Space(manifold, x0), Boundary(x0)
    check_function(field, "field")
    check_optional_functions(jvp=jvp)
    x = space.x0
    if jvp is None:
        boundary.require_torch(field, "field", x, "jvp")
    tol = boundary.default_tol if tol is None else as_number(tol, "tol", at_least=0)
    max_iter = as_count(max_iter, "max_iter", at_least=0)
    value = boundary.call(field, "field", x)
    check_finite(value, "field(x0)")
    space.manifold._check_tangent(np, x, value, "field(x0)")
    history = [space.norm(x, value)]
    while not (converged := history[-1] == 0):
        # Solving as closely as the field has fallen keeps the convergence quadratic.
        closeness = 0.0 if history[-1] <= tol else min(_LOOSEST, history[-1] / history[0])
        derivative = _ambient_derivative(boundary, field, jvp, x)
        v = _newton_step(space, derivative, x, value, max(closeness, _CLOSEST))
        small, short = history[-1] <= tol, 0 < space.norm(x, v) <= tol
        if (converged := small and short) or len(history) > max_iter:
            break
        for share in min(1.0, space.longest_multiple(x, v)) * 0.5 ** np.arange(30):
            y = space.retract(x, share * v)
            if y is not None:
                trial = boundary.call(field, "field", y)
                if space.norm(y, trial) < (1 - 1e-4 * share) * history[-1]:
                    x, value = y, trial
                    history.append(space.norm(x, value))
                    break
        else:
            converged = short or (small and history[-1] <= tol * history[0])
            break
    result = RootResult(
        converged=converged,
        n_iter=len(history) - 1,
        x=boundary.answer(x),
        residual=history[-1],
        history=np.array(history),
    )
    why = (
        f"Newton's method left the field at length {history[-1]:.3g} after {result.n_iter} steps; "
        "start nearer a zero, or check jvp"
    )
    return result if converged else missed(result, strict=strict, why=why)


def _ambient_derivative(
    boundary: Boundary, field: Function, jvp: Function | None, x: Floats
) -> Linear:
    if jvp is not None:
        return lambda v: boundary.call(jvp, "jvp", x, v)
    import torch

    # The pull-back is linear in its weights, so differentiating it in them pushes forward.
    with torch.enable_grad():
        leaf = boundary.argument(x).requires_grad_()
        weights = torch.zeros_like(leaf, requires_grad=True)
        pulled = pull_back(field(leaf), leaf, weights, again=True)
    return lambda v: boundary.array(pull_back(pulled, weights, boundary.argument(v)), "jvp", x)


def _newton_step(space: Space, derivative: Linear, x: Floats, value: Floats, rtol: float) -> Array:
    from scipy.sparse.linalg import LinearOperator, lgmres

    geometry = space.geometry

    def apply(flat: Floats) -> Any:
        v = geometry.project(x, flat.reshape(x.shape))
        ambient = derivative(v)
        check_finite(ambient, "jvp(x, v)")
        return geometry.covariant_derivative(x, v, value, ambient).ravel()

    operator = LinearOperator((x.size, x.size), apply, dtype=np.float64)
    wanted, restart = -geometry.project(x, value).ravel(), min(x.size, _MOST_DIRECTIONS)
    check_memory(
        restart * x.nbytes, f"a root of {x.size:,} unknowns", "minimize a residual instead"
    )
    # GMRES squares the entries, which may leave the range of floats.
    unit = np.abs(wanted).max() or 1.0
    with np.errstate(all="ignore"):
        solution, _ = lgmres(operator, wanted / unit, rtol=rtol, inner_m=restart, maxiter=5)
        return unit * geometry.project(x, solution.reshape(x.shape))
