"""A user's function of one point, written in NumPy or in torch, seen from NumPy."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, is_tensor
from divergia._core.validation import as_floats

Function = Callable[..., Any]


class UserFunction:
    """A function and its derivatives: those given, else torch's if it is written in torch.

    Parameters
    ----------
    name : str
        The argument's name, for errors.
    jac : callable, optional
        `jac(x)` has the axes of the value, then one for the coordinates.
    hessp : callable, optional
        `hessp(x, v)` is the derivative of `jac` along v.
    """

    def __init__(
        self, function: Function, name: str, jac: Function | None, hessp: Function | None = None
    ) -> None:
        check_function(function, name)
        check_optional_functions(jac=jac, hessp=hessp)
        self.function, self.name, self.jac, self.hessp = function, name, jac, hessp
        # None until the first call shows which library the function takes.
        self.in_torch: bool | None = None

    def __call__(self, x: Floats) -> Floats:
        return self._call(self.function, self.name, x)

    def jacobian(self, x: Floats) -> Floats:
        if self.jac is not None:
            return self._call(self.jac, "jac", x)
        return self._differentiate(x, None, "jac")

    def jacobian_along(self, x: Floats, v: Floats) -> Floats:
        if self.hessp is not None:
            return self._call(self.hessp, "hessp", x, v)
        return self._differentiate(x, v, "hessp")

    def _call(self, function: Function, name: str, *arrays: Floats) -> Floats:
        if self.in_torch is None:
            self._recognise(arrays[0])
        arguments = map(_tensor, arrays) if self.in_torch else arrays
        return as_floats(function(*arguments), f"the value of {name}")

    def _recognise(self, x: Floats) -> None:
        if self.jac is not None:
            try:
                self.in_torch = is_tensor(self.function(x))
            except (TypeError, AttributeError):
                if not accepts_tensors(self.function, x):
                    raise
                self.in_torch = True
        else:
            self.in_torch = accepts_tensors(self.function, x)
            if self.in_torch:
                self._check_graph(x)

    def _check_graph(self, x: Floats) -> None:
        """Refuse a function that drops its graph, as torch.tensor([...x...]) silently does."""
        rng = np.random.default_rng(0)
        step = 1e-6 * (np.abs(x).max() or 1.0) * rng.standard_normal(x.shape)
        # Off the point itself, where symmetry often hides a missing derivative.
        x = x + 100 * step
        ahead, behind = self(x + step), self(x - step)
        slope, claimed = (ahead - behind) / 2, self.jacobian(x) @ step
        if np.abs(slope - claimed).max() > 0.01 * np.abs(slope).max() + 1e-13 * np.abs(ahead).max():
            self.in_torch = None
            raise ValueError(
                f"torch's derivative of {self.name} disagrees with its values; build the result "
                "in float64 with torch.stack, not torch.tensor, or pass jac"
            )

    def _differentiate(self, x: Floats, along: Floats | None, missing: str) -> Floats:
        if self.in_torch is None:
            self._recognise(x)
        if not self.in_torch:
            self(x)
            raise ValueError(f"this needs {missing}: pass it, or write {self.name} in torch")
        import torch

        jacobian: Any = torch.autograd.functional.jacobian

        def slope(z: Array) -> Array:
            return jacobian(self.function, z, create_graph=True) @ _tensor(along)

        return as_floats(jacobian(self.function if along is None else slope, _tensor(x)), missing)


def check_function(value: object, name: str) -> None:
    """Refuse what cannot be called."""
    if not callable(value):
        raise ValueError(f"{name} must be a function, got {value!r}")


def check_optional_functions(**values: object) -> None:
    """Refuse what is neither None nor can be called."""
    for name, value in values.items():
        if value is not None:
            check_function(value, name)


def accepts_tensors(function: Function, x: Floats) -> bool:
    """Say whether `function` maps a tensor that needs a gradient to a tensor."""
    if "torch" not in sys.modules:
        return False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return is_tensor(function(_tensor(x).requires_grad_()))
        except (TypeError, AttributeError, RuntimeError, ValueError):
            return False


def _tensor(x: Array) -> Array:
    import torch

    return torch.from_numpy(np.array(x, dtype=np.float64))
