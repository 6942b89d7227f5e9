"""What every manifold offers, and the checks made before its formulas run."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from divergia._core.arrays import (
    Array,
    Floats,
    Namespace,
    answer_dtype,
    is_single_precision,
    is_tensor,
    namespace,
    to_numpy,
)
from divergia._core.validation import as_count, as_floats, as_generator, check_memory
from divergia.manifolds.calls import Kind, Operation, alike, call, check_leading
from divergia.manifolds.elementary import dot, safe_sqrt
from divergia.manifolds.fused import slack_for
from divergia.manifolds.tracking import (
    all_finite,
    anywhere,
    detached,
    first_place,
    is_readable,
    is_tracked,
    require_finite,
)

# Takes the ambient Hessian applied to v, and v; returns the Riemannian Hessian applied to v.
HessianMap = Callable[[Array, Array], Array]
# Half the weighted mean of squared distances, its gradient, and its Hessian where that is cheap.
Spread = tuple[float, Floats, Callable[[Floats], Floats] | None]

# The length of an axis that a user's manifold leaves to its points.
ANY_LENGTH = -1

_AT_X = {"x": Kind.POINT}
_ALONG_V = _AT_X | {"v": Kind.TANGENT}
_X_AND_Y = _AT_X | {"y": Kind.POINT}
_OPERATIONS = {
    name: Operation(name, takes, gives)
    for name, takes, gives in [
        ("inner", _AT_X | {"u": Kind.TANGENT, "v": Kind.TANGENT}, Kind.NUMBER),
        ("norm", _ALONG_V, Kind.NUMBER),
        ("project", _AT_X | {"v": Kind.AMBIENT}, Kind.TANGENT),
        ("flat", _ALONG_V, Kind.AMBIENT),
        ("gradient", _AT_X | {"df": Kind.AMBIENT}, Kind.TANGENT),
        ("hessian", _ALONG_V | {"df": Kind.AMBIENT, "d2f_v": Kind.AMBIENT}, Kind.TANGENT),
        (
            "covariant_derivative",
            _ALONG_V | {"w": Kind.TANGENT, "dw_v": Kind.AMBIENT},
            Kind.TANGENT,
        ),
        ("retract", _ALONG_V, Kind.POINT),
        ("exp", _ALONG_V, Kind.POINT),
        ("transport", _X_AND_Y | {"v": Kind.TANGENT}, Kind.TANGENT),
        ("parallel_transport", _X_AND_Y | {"v": Kind.TANGENT}, Kind.TANGENT),
        ("log", _X_AND_Y, Kind.TANGENT),
        ("dist", _X_AND_Y, Kind.NUMBER),
        ("squared_dist", _X_AND_Y, Kind.NUMBER),
    ]
}


class StepTooLongError(ValueError):
    """A step has no end point on the manifold. A shorter one has."""


class Unchecked:
    """A manifold's operations without conversion or validation, for the inner loops of solvers."""

    def __init__(self, manifold: "Manifold", xp: Namespace, fusing: bool) -> None:
        self.manifold, self.xp, self.fusing = manifold, xp, fusing and manifold._entry_cost > 0

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        formula = partial(getattr(self.manifold, f"_{name}"), self.xp)

        def fused(*arrays: Array) -> Array:
            answer = self.manifold._fused(name, *arrays)
            return formula(*arrays) if answer is None else answer

        operation = fused if self.fusing and name in _OPERATIONS else formula
        setattr(self, name, operation)
        return operation


class Manifold(ABC):
    """A Riemannian manifold whose points and tangent vectors are arrays of one `shape`.

    Leading axes broadcast. NumPy arrays and torch tensors come back as they were given.
    Each public method checks its arguments, then calls the formula `_name(xp, ...)`, which is
    what a subclass writes.

    Attributes
    ----------
    shape : tuple of int
        The shape of one point.
    dim : int
        The dimension of a tangent space.
    """

    shape: tuple[int, ...]
    # What a point must satisfy, for error messages.
    requirement = "be finite"
    # Whether the metric is the dot product of the surrounding space.
    embedded = False
    # Whether the second-order geometry is known, which `hessian` needs.
    has_connection = True
    # Solvers step no farther than this, lest they land where rounding flattens every cost.
    longest_step = np.inf
    # Rough nanoseconds for each entry of a point. Above 0, the formulas may run on blocks of points
    # in several threads, and on NumPy's views of CPU tensors.
    _entry_cost = 0.0
    # Whether `_fused` knows "dist_slope" and "squared_dist_slope", the weighted gradients in x.
    _has_fused_slope = False

    def __init_subclass__(cls) -> None:
        # A user's subclass may change any formula, so it inherits no shortcut past them.
        if not cls.__module__.startswith("divergia."):
            cls._entry_cost = vars(cls).get("_entry_cost", 0.0)

    @property
    @abstractmethod
    def dim(self) -> int: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.shape))})"

    def __mul__(self, other: "Manifold") -> "Manifold":
        from divergia.manifolds.product import Product

        return Product(self, other)

    def __pow__(self, count: int) -> "Manifold":
        from divergia.manifolds.product import Power

        return Power(self, count)

    def unchecked(self, xp: Namespace = np, *, fusing: bool = False) -> Unchecked:
        """Return the operations for arrays of `xp` that are known to be valid.

        `fusing` uses the compiled kernels, which pay on many NumPy points at a time.
        """
        return Unchecked(self, xp, fusing and xp is np)

    def contains(self, x: Array) -> Array:
        """Say of each point whether it is on the manifold, to 4e-6 (1e-3 in float32)."""
        return self._inside(self._as_array(x, "x"))

    def check_point(self, x: Array, name: str = "x") -> Array:
        """Return `x` as an array of floats, or raise a ValueError that names the faulty point."""
        x = self._as_array(x, name)
        self._require_point(x, name)
        return x

    def project_point(self, x: Array) -> Array:
        """Return a point of the manifold near the ambient array `x`."""
        x = self._as_array(x, "x")
        plain = self._entry_cost and all(
            is_readable(a) and not is_tracked(a) for a in (x, *self._parameters())
        )
        if plain and (point := self._fused("project_point", to_numpy(x))) is not None:
            return namespace(x).asarray(point)
        require_finite(x, "x")
        with np.errstate(all="ignore"):
            point = self._project_point(namespace(x), x * 1)
        if anywhere(outside := ~self._inside(point)):
            raise ValueError(
                f"{first_place(outside, 'x')} has no nearest point on {self!r} that {x.dtype} "
                "can find"
            )
        return point

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        """Return the inner product of the tangent vectors `u` and `v` at `x`."""
        return self._call("inner", x, u, v)

    def norm(self, x: Array, v: Array) -> Array:
        """Return the length of the tangent vector `v` at `x`."""
        return self._call("norm", x, v)

    def project(self, x: Array, v: Array) -> Array:
        """Return the orthogonal projection of the ambient array `v` on the tangent space at `x`."""
        return self._call("project", x, v)

    def flat(self, x: Array, v: Array) -> Array:
        """Return the covector w with sum(w * u) = inner(x, v, u) for every tangent u."""
        return self._call("flat", x, v)

    def gradient(self, x: Array, df: Array) -> Array:
        """Turn the ambient gradient `df` into the Riemannian one. This undoes `flat`."""
        return self._call("gradient", x, df)

    sharp = gradient

    def hessian(self, x: Array, df: Array, d2f_v: Array, v: Array) -> Array:
        """Return Hess f[v], from the ambient gradient and the ambient Hessian applied to `v`."""
        return self._call("hessian", x, v, df, d2f_v)

    def covariant_derivative(self, x: Array, v: Array, w: Array, dw_v: Array) -> Array:
        """Differentiate a field along `v`, given its value `w` and ambient derivative `dw_v`."""
        return self._call("covariant_derivative", x, v, w, dw_v)

    def retract(self, x: Array, v: Array) -> Array:
        """Step from `x` along `v`. It agrees with `exp` to first order, and may be cheaper."""
        return self._call("retract", x, v)

    def transport(self, x: Array, y: Array, v: Array) -> Array:
        """Carry `v` from `x` to `y`, linearly. It is parallel transport where that is cheap."""
        return self._call("transport", x, y, v)

    def parallel_transport(self, x: Array, y: Array, v: Array) -> Array:
        """Carry `v` along the geodesic from `x` to `y`, keeping lengths and angles."""
        return self._call("parallel_transport", x, y, v)

    def exp(self, x: Array, v: Array) -> Array:
        """Follow the geodesic that leaves `x` with velocity `v` for unit time."""
        return self._call("exp", x, v)

    def log(self, x: Array, y: Array) -> Array:
        """Return the shortest v with exp(x, v) = y."""
        return self._call("log", x, y)

    def dist(self, x: Array, y: Array) -> Array:
        """Return the geodesic distance. Where x = y its torch gradient is 0."""
        return self._call("dist", x, y)

    def squared_dist(self, x: Array, y: Array) -> Array:
        """Return the squared geodesic distance, which is smooth at x = y."""
        return self._call("squared_dist", x, y)

    def geodesic(self, x: Array, y: Array, t: Array) -> Array:
        """Return exp(x, t log(x, y)). `t` broadcasts against the leading axes."""
        return self.exp(x, self._scaled(self.log(x, y), t, "t"))

    def random_point(self, *size: int, random_state: Any = None) -> Floats:
        """Draw points with leading axes `size`: uniformly if the manifold is a compact one."""
        size = tuple(as_count(length, "each size", at_least=0) for length in size)
        job = f"drawing {math.prod(size):,} points of {self!r}"
        check_memory(32 * abs(math.prod(size + self.shape)), job, "draw fewer")
        return np.asarray(self._random_point(as_generator(random_state), size))

    def random_tangent(self, x: Array, *, random_state: Any = None) -> Array:
        """Draw a tangent vector of length 1 at each point."""
        x = self.check_point(x)
        # A stream of its own: the seed that drew x would draw x again, which is not tangent.
        rng = np.random.default_rng(as_generator(random_state).integers(2**63))
        noise = rng.standard_normal(tuple(x.shape))
        v = self.project(x, namespace(x).asarray(noise, dtype=x.dtype, device=x.device))
        length = self.norm(x, v)
        return self._scaled(v, 1 / (length + (length == 0)), "v")

    @abstractmethod
    def _contains(self, xp: Namespace, x: Array, slack: float) -> Array: ...

    @abstractmethod
    def _project_point(self, xp: Namespace, x: Array) -> Array: ...

    @abstractmethod
    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap: ...

    @abstractmethod
    def _exp(self, xp: Namespace, x: Array, v: Array) -> Array: ...

    @abstractmethod
    def _log(self, xp: Namespace, x: Array, y: Array) -> Array: ...

    @abstractmethod
    def _parallel_transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array: ...

    def _fused(self, name: str, *arrays: Array) -> Array | None:
        """Check NumPy arrays and answer by a kernel, or return None to leave it to the formulas."""
        return None

    def _hessian(self, xp: Namespace, x: Array, v: Array, df: Array, d2f_v: Array) -> Array:
        return self._hessian_at(xp, x, df)(d2f_v, v)

    def _project(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v

    def _off_tangent(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v - self._project(xp, x, v)

    def _flat(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v

    def _gradient(self, xp: Namespace, x: Array, df: Array) -> Array:
        return self._project(xp, x, df)

    def _inner(self, xp: Namespace, x: Array, u: Array, v: Array) -> Array:
        w = self._flat(xp, x, u)
        return dot(xp, w, v)[..., 0] if len(self.shape) == 1 else xp.sum(w * v, axis=self._axes)

    def _norm(self, xp: Namespace, x: Array, v: Array) -> Array:
        squares, limits = self._inner(xp, x, v, v), xp.finfo(v.dtype)
        if not anywhere(~((squares > limits.tiny / limits.eps) & (squares < math.inf))):
            return xp.sqrt(squares)
        # Squares of huge or tiny entries would leave the range of floats.
        unit = xp.max(xp.abs(detached(v)), axis=self._axes)
        unit = xp.where(unit > 0, unit, 1.0)
        v = v / unit[self._new_axes]
        return unit * safe_sqrt(xp, self._inner(xp, x, v, v))

    def _reach_used(self, xp: Namespace, x: Array, v: Array) -> float:
        """Return the largest share of its `longest_step` that any factor of `v` takes."""
        if self.longest_step == np.inf:
            return 0.0
        return float(abs(xp.max(self._inner(xp, x, v, v))) ** 0.5 / self.longest_step)

    def _factor_squares(self, xp: Namespace, x: Array, v: Array) -> Array:
        """Return the squared length of `v` in each factor, shaped to broadcast against `v`."""
        return self._inner(xp, x, v, v)[self._new_axes]

    def _covariant_derivative(
        self, xp: Namespace, x: Array, v: Array, w: Array, dw_v: Array
    ) -> Array:
        return self._project(xp, x, dw_v)

    def _retract(self, xp: Namespace, x: Array, v: Array) -> Array:
        return self._exp(xp, x, v)

    def _transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        return self._parallel_transport(xp, x, y, v)

    def _squared_dist(self, xp: Namespace, x: Array, y: Array) -> Array:
        v = self._log(xp, x, y)
        return self._inner(xp, x, v, v)

    def _dist(self, xp: Namespace, x: Array, y: Array) -> Array:
        return safe_sqrt(xp, self._squared_dist(xp, x, y))

    def _random_point(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._project_point(np, rng.standard_normal(size + self.shape))

    def _rough_mean(self, xp: Namespace, points: Floats, weights: Floats) -> Array:
        """Return where the search for a Frechet mean starts."""
        try:
            return self.project_point(np.tensordot(weights, points, 1))
        except ValueError:
            return points[np.argmax(weights)]

    def _spread(self, xp: Namespace, x: Floats, points: Floats, weights: Floats) -> Spread:
        """Return the cost that a Frechet mean minimises, with its derivatives at `x`."""
        geometry = self.unchecked(fusing=True)
        logs = geometry.log(x, points)
        value = weights @ geometry.inner(x, logs, logs) / 2
        return float(value), -np.tensordot(weights, logs, 1), None

    def _parameters(self) -> tuple[Array, ...]:
        """Return the numbers that define the manifold and may be tensors."""
        return ()

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.shape), 0))

    @property
    def _new_axes(self) -> tuple[Any, ...]:
        return (..., *[None] * len(self.shape))

    def _scaled(self, v: Array, factor: Array, name: str) -> Array:
        """Multiply each vector by its own number."""
        factor = factor if is_tensor(factor) else as_floats(factor, name)
        ndim = len(self.shape)
        check_leading(factor.shape, v.shape[:-ndim], math.prod(v.shape[-ndim:]), name)
        require_finite(factor, name)
        v, factor = alike([v, factor], like=[v])
        with np.errstate(over="ignore"):
            return factor[self._new_axes] * v

    def _as_array(self, value: Array, name: str) -> Array:
        # A broadcast view may stand for far more than it holds.
        size = math.prod(getattr(value, "shape", ()))
        check_memory(8 * size, f"a copy of {name}", "pass fewer points at a time")
        if is_tensor(value) and not value.is_complex():
            array = value.to(answer_dtype(value))
        elif type(value) is np.ndarray and value.dtype in (np.float64, np.float32):
            array = value
        else:
            array = as_floats(value, name).astype(answer_dtype(value), copy=False)
        found = tuple(array.shape[-len(self.shape) :])
        if found != self.shape and not (self.shape == (ANY_LENGTH,) and found > (0,)):
            wanted = ", ".join("n" if n == ANY_LENGTH else str(n) for n in self.shape)
            raise ValueError(
                f"{name} must have shape (..., {wanted}) on {self!r}, got {tuple(array.shape)}"
            )
        return array

    def _call(self, name: str, *values: Array) -> Array:
        return call(self, _OPERATIONS[name], *values)

    def _inside(self, x: Array) -> Array:
        xp, x = namespace(x), detached(x)
        with np.errstate(all="ignore"):
            inside = self._contains(xp, x, slack_for(is_single_precision(x)))
        if getattr(inside, "shape", None) == x.shape[: -len(self.shape)] and all_finite(x):
            return inside
        return xp.all(xp.isfinite(x), axis=self._axes) & inside

    def _require_point(self, x: Array, name: str) -> None:
        if anywhere(outside := ~self._inside(x)):
            require_finite(x, name)
            raise ValueError(
                f"{first_place(outside, name)} is not on {self!r}: a point must "
                f"{self.requirement}. project_point gives one that is"
            )

    def _check_tangent(self, xp: Namespace, x: Array, v: Array, name: str) -> None:
        x, v, slack = detached(x), detached(v), slack_for(is_single_precision(x))
        with np.errstate(all="ignore"):
            parts = (self._off_tangent(xp, x, v), v, x)
            off, size, scale = (xp.sum(xp.abs(part), axis=self._axes) for part in parts)
            # A short vector may be the difference of long ones, and carry their rounding errors.
            faulty = off > 1e-3 * size + slack * scale
        if anywhere(faulty):
            raise ValueError(
                f"{first_place(faulty, name)} is not tangent to {self!r} at x; "
                f"project(x, {name}) gives its tangent part"
            )
