"""The boundary between solvers, which work in float64 NumPy, and the user's functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, answer_dtype, is_tensor, namespace
from divergia._core.validation import as_floats
from divergia.manifolds.user_function import (
    Function,
    accepts_tensors,
    check_function,
    check_optional_functions,
)

Linear = Callable[[Floats], Floats]


class Boundary:
    """Calls the user's functions with arrays like `x0`, and casts answers back to its kind."""

    def __init__(self, x0: Array) -> None:
        self.xp, self.dtype = namespace(x0), answer_dtype(x0)
        self.device = x0.device if is_tensor(x0) else "cpu"
        self.in_torch = is_tensor(x0)
        # A torch function must get its own precision. A NumPy one is given float64.
        self.eps = float(self.xp.finfo(self.dtype if self.in_torch else np.float64).eps)

    @property
    def default_tol(self) -> float:
        return 1e-8 if self.eps < 1e-10 else 1e-4

    def require_torch(self, function: Function, name: str, x: Floats, missing: str) -> None:
        """Switch to tensors, for a function whose derivative was left out."""
        if not (self.in_torch or accepts_tensors(function, x)):
            function(x.copy())
            raise ValueError(f"{missing} is needed: pass it, or write {name} in torch")
        self.in_torch = True

    def argument(self, x: Floats) -> Array:
        if not self.in_torch:
            # The user's function may write to its argument.
            return x.copy()
        import torch

        dtype = torch.float64 if self.xp is np else self.dtype
        return torch.tensor(np.ascontiguousarray(x), dtype=dtype, device=self.device)

    def answer(self, x: Floats) -> Array:
        return self.xp.asarray(np.array(x), dtype=self.dtype, device=self.device)

    def array(self, value: Array, name: str, like: Floats) -> Floats:
        """Check the shape of what `name` returned, and copy it: the user may reuse the buffer."""
        array = np.array(as_floats(value, f"the value of {name}"))
        if array.shape != like.shape:
            raise ValueError(f"{name} must return shape {like.shape}, got {array.shape}")
        return array

    def call(self, function: Function, name: str, *arrays: Floats) -> Floats:
        """Call a function that returns an array shaped like its first argument."""
        return self.array(function(*map(self.argument, arrays)), name, arrays[0])


class Objective(Boundary):
    """A cost and its ambient derivatives, with a count of their calls."""

    def __init__(
        self, fun: Function, x0: Array, jac: Function | bool | None, hessp: Function | None = None
    ) -> None:
        super().__init__(x0)
        check_function(fun, "fun")
        check_optional_functions(jac=None if jac is True else jac, hessp=hessp)
        self.fun, self.jac, self.hessp = fun, jac, hessp
        self.nfev = self.njev = self.nhev = 0
        if jac is None:
            self.require_torch(fun, "fun", as_floats(x0, "x0"), "jac")

    def evaluate(self, x: Floats) -> tuple[float, Callable[[], Floats]]:
        """Return the cost, and a function that finds the gradient if it turns out to be needed."""
        self.nfev += 1
        if self.jac is None:
            leaf, value = self._trace(x)
        else:
            value = self.fun(self.argument(x))
        if self.jac is True:
            if not (isinstance(value, tuple | list) and len(value) == 2):
                raise ValueError("with jac=True, fun must return a pair: (cost, gradient)")
            value, df = value
            df = self.array(df, "jac", x)

        def gradient() -> Floats:
            self.njev += 1
            if callable(self.jac):
                return self.call(self.jac, "jac", x)
            return df if self.jac else self.array(pull_back(value, leaf), "jac", x)

        return as_scalar(value, "fun"), gradient

    def hessian_at(self, x: Floats) -> Linear:
        """Return the product with the ambient Hessian at `x`."""
        if self.hessp is None:
            import torch

            leaf, value = self._trace(x)
            with torch.enable_grad():
                df = pull_back(value, leaf, again=True)

        def product(v: Floats) -> Floats:
            self.nhev += 1
            if self.hessp is not None:
                return self.call(self.hessp, "hessp", x, v)
            return self.array(pull_back(df, leaf, self.argument(v)), "hessp", x)

        return product

    def require_hessian(self, x: Floats) -> None:
        if self.hessp is None:
            cost = (lambda x: self.fun(x)[0]) if self.jac is True else self.fun
            self.require_torch(cost, "fun", x, "hessp")

    def _trace(self, x: Floats) -> tuple[Array, Array]:
        import torch

        leaf = self.argument(x).requires_grad_()
        with torch.enable_grad():
            value = self.fun(leaf)
        value = value[0] if self.jac is True else value
        tracked = is_tensor(value) and value.requires_grad
        if not tracked and math.isfinite(as_scalar(value, "fun")):
            raise ValueError(
                "the value of fun has no torch gradient; compute it from its argument with torch "
                "operations, or pass its derivatives"
            )
        return leaf, value


def pull_back(output: Array, leaf: Array, weights: Array = None, *, again: bool = False) -> Array:
    """Return the gradient of <weights, output>, which can be differentiated `again` if asked."""
    import torch

    if not output.requires_grad:
        return torch.zeros_like(leaf)
    return torch.autograd.grad(
        output, leaf, weights, retain_graph=True, create_graph=again, materialize_grads=True
    )[0]


def as_scalar(value: Any, name: str) -> float:
    """Return the one number that the function `name` gave."""
    if isinstance(value, float):
        return float(value)
    array = as_floats(value, f"the value of {name}")
    if array.size != 1 or value is None:
        found = "None" if value is None else f"shape {array.shape}"
        raise ValueError(f"{name} must return one number, got {found}")
    return float(array.item())
