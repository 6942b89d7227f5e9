"""What every manifold offers, and the checks made before its formulas run."""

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
from divergia._core.validation import as_floats, check_finite
from divergia.manifolds.elementary import safe_sqrt
from divergia.manifolds.spectral import detached

# Takes the ambient Hessian applied to v, and v; returns the Riemannian Hessian applied to v.
HessianMap = Callable[[Array, Array], Array]
# Half the weighted mean of squared distances, its gradient, and its Hessian where that is cheap.
Spread = tuple[float, Floats, Callable[[Floats], Floats] | None]

# The length of an axis that a user's manifold leaves to its points.
ANY_LENGTH = -1


class StepTooLongError(ValueError):
    """A step has no end point on the manifold. A shorter one has."""


class Unchecked:
    """A manifold's operations without conversion or validation, for the inner loops of solvers."""

    def __init__(self, manifold: "Manifold", xp: Namespace) -> None:
        self.manifold = manifold
        self.xp = xp

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        operation = partial(getattr(self.manifold, f"_{name}"), self.xp)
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

    def unchecked(self, xp: Namespace = np) -> Unchecked:
        """Return the operations for arrays of `xp` that are known to be valid."""
        return Unchecked(self, xp)

    def contains(self, x: Array) -> Array:
        """Say of each point whether it is on the manifold, to 4e-6 (1e-3 in float32)."""
        x = self._as_array(x, "x")
        xp = namespace(x)
        if is_tensor(x):
            x = x.detach()
        with np.errstate(all="ignore"):
            return xp.all(xp.isfinite(x), axis=self._axes) & self._contains(xp, x, _slack(x))

    def check_point(self, x: Array, name: str = "x") -> Array:
        """Return `x` as an array of floats, or raise a ValueError that names the faulty point."""
        x = self._as_array(x, name)
        inside = self.contains(x)
        if not inside.all():
            check_finite(x, name)
            raise ValueError(
                f"{_first(~inside, name)} is not on {self!r}: a point must {self.requirement}. "
                "project_point gives one that is"
            )
        return x

    def project_point(self, x: Array) -> Array:
        """Return a point of the manifold near the ambient array `x`."""
        x = self._as_array(x, "x")
        check_finite(x, "x")
        with np.errstate(all="ignore"):
            point = self._project_point(namespace(x), x * 1)
        inside = self.contains(point)
        if not inside.all():
            raise ValueError(f"{_first(~inside, 'x')} has no nearest point on {self!r}")
        return point

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        """Return the inner product of the tangent vectors `u` and `v` at `x`."""
        return self._call(self._inner, {"x": x}, {"u": u, "v": v}, scalar=True)

    def norm(self, x: Array, v: Array) -> Array:
        """Return the length of the tangent vector `v` at `x`."""
        return self._call(self._norm, {"x": x}, {"v": v}, scalar=True)

    def project(self, x: Array, v: Array) -> Array:
        """Return the orthogonal projection of the ambient array `v` on the tangent space at `x`."""
        return self._call(self._project, {"x": x}, ambient={"v": v})

    def flat(self, x: Array, v: Array) -> Array:
        """Return the covector w with sum(w * u) = inner(x, v, u) for every tangent u."""
        return self._call(self._flat, {"x": x}, {"v": v})

    def gradient(self, x: Array, df: Array) -> Array:
        """Turn the ambient gradient `df` into the Riemannian one. This undoes `flat`."""
        return self._call(self._gradient, {"x": x}, ambient={"df": df})

    sharp = gradient

    def hessian(self, x: Array, df: Array, d2f_v: Array, v: Array) -> Array:
        """Return Hess f[v], from the ambient gradient and the ambient Hessian applied to `v`."""

        def convert(xp: Namespace, x: Array, v: Array, df: Array, d2f_v: Array) -> Array:
            return self._hessian_at(xp, x, df)(d2f_v, v)

        return self._call(convert, {"x": x}, {"v": v}, {"df": df, "d2f_v": d2f_v})

    def covariant_derivative(self, x: Array, v: Array, w: Array, dw_v: Array) -> Array:
        """Differentiate a field along `v`, given its value `w` and ambient derivative `dw_v`."""
        return self._call(self._covariant_derivative, {"x": x}, {"v": v, "w": w}, {"dw_v": dw_v})

    def retract(self, x: Array, v: Array) -> Array:
        """Step from `x` along `v`. It agrees with `exp` to first order, and may be cheaper."""
        return self._call(self._retract, {"x": x}, {"v": v})

    def transport(self, x: Array, y: Array, v: Array) -> Array:
        """Carry `v` from `x` to `y`, linearly. It is parallel transport where that is cheap."""
        return self._call(self._transport, {"x": x, "y": y}, {"v": v})

    def parallel_transport(self, x: Array, y: Array, v: Array) -> Array:
        """Carry `v` along the geodesic from `x` to `y`, keeping lengths and angles."""
        return self._call(self._parallel_transport, {"x": x, "y": y}, {"v": v})

    def exp(self, x: Array, v: Array) -> Array:
        """Follow the geodesic that leaves `x` with velocity `v` for unit time."""
        return self._call(self._exp, {"x": x}, {"v": v})

    def log(self, x: Array, y: Array) -> Array:
        """Return the shortest v with exp(x, v) = y."""
        return self._call(self._log, {"x": x, "y": y})

    def dist(self, x: Array, y: Array) -> Array:
        """Return the geodesic distance. Where x = y its torch gradient is 0."""
        return self._call(self._dist, {"x": x, "y": y}, scalar=True)

    def squared_dist(self, x: Array, y: Array) -> Array:
        """Return the squared geodesic distance, which is smooth at x = y."""
        return self._call(self._squared_dist, {"x": x, "y": y}, scalar=True)

    def geodesic(self, x: Array, y: Array, t: Array) -> Array:
        """Return exp(x, t log(x, y)). `t` broadcasts against the leading axes."""
        return self.exp(x, self._scaled(self.log(x, y), t, "t"))

    def random_point(self, *size: int, random_state: Any = None) -> Floats:
        """Draw points with leading axes `size`: uniformly if the manifold is a compact one."""
        return np.asarray(self._random_point(np.random.default_rng(random_state), size))

    def random_tangent(self, x: Array, *, random_state: Any = None) -> Array:
        """Draw a tangent vector of length 1 at each point."""
        x = self.check_point(x)
        # A stream of its own: the seed that drew x would draw x again, which is not tangent.
        rng = np.random.default_rng(np.random.default_rng(random_state).integers(2**63))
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

    def _project(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v

    def _off_tangent(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v - self._project(xp, x, v)

    def _flat(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v

    def _gradient(self, xp: Namespace, x: Array, df: Array) -> Array:
        return self._project(xp, x, df)

    def _inner(self, xp: Namespace, x: Array, u: Array, v: Array) -> Array:
        return xp.sum(self._flat(xp, x, u) * v, axis=self._axes)

    def _norm(self, xp: Namespace, x: Array, v: Array) -> Array:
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
        logs = self._log(xp, x, points)
        value = weights @ self._inner(xp, x, logs, logs) / 2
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
        check_finite(factor, name)
        v, factor = alike([v, factor], like=[v])
        return factor[self._new_axes] * v

    def _as_array(self, value: Array, name: str) -> Array:
        xp, dtype = namespace(value), answer_dtype(value)
        if not is_tensor(value) or value.is_complex():
            value = as_floats(value, name)
        array = xp.astype(value, dtype, copy=False)
        found = tuple(array.shape[-len(self.shape) :])
        if len(found) < len(self.shape) or any(
            wanted not in (length, ANY_LENGTH)
            for length, wanted in zip(found, self.shape, strict=True)
        ):
            wanted = ", ".join("n" if n == ANY_LENGTH else str(n) for n in self.shape)
            raise ValueError(
                f"{name} must have shape (..., {wanted}) on {self!r}, got {tuple(array.shape)}"
            )
        return array

    def _call(
        self,
        operation: Callable[..., Array],
        points: dict[str, Array] | None = None,
        tangents: dict[str, Array] | None = None,
        ambient: dict[str, Array] | None = None,
        *,
        scalar: bool = False,
    ) -> Array:
        """Check the named arguments, run `operation` on them in order, and broadcast its answer."""
        points, tangents = points or {}, tangents or {}
        given = {name: self.check_point(value, name) for name, value in points.items()}
        for name, value in (tangents | (ambient or {})).items():
            given[name] = self._as_array(value, name)
            check_finite(given[name], name)
        shapes = {name: tuple(value.shape) for name, value in given.items()}
        try:
            shape = np.broadcast_shapes(*shapes.values())
        except ValueError:
            raise ValueError(f"the leading axes must broadcast, got shapes {shapes}") from None
        arrays = alike([*given.values()], like=[*given.values()], beside=self._parameters())
        xp = namespace(*arrays)
        for name, array in zip(given, arrays, strict=True):
            if name in tangents:
                self._check_tangent(xp, arrays[0], array, name)
        with np.errstate(all="ignore"):
            answer = operation(xp, *arrays)
        if not xp.isfinite(answer).all():
            raise ValueError(
                f"{', '.join(given)}: no answer on {self!r} is within the range of {answer.dtype}"
            )
        shape = shape[: -len(self.shape)] if scalar else shape
        if answer.shape != shape or any(answer is array for array in arrays):
            answer = xp.broadcast_to(answer, shape) * 1
        return answer[()]

    def _check_tangent(self, xp: Namespace, x: Array, v: Array, name: str) -> None:
        if is_tensor(x):
            x, v = x.detach(), v.detach()
        off, size, scale = (
            xp.sum(xp.abs(array), axis=self._axes) for array in (self._off_tangent(xp, x, v), v, x)
        )
        # A short vector may be the difference of long ones, and carry their rounding errors.
        faulty = off > 1e-3 * size + _slack(x) * scale
        if faulty.any():
            raise ValueError(
                f"{_first(faulty, name)} is not tangent to {self!r} at x; "
                f"project(x, {name}) gives its tangent part"
            )


def _slack(x: Array) -> float:
    # Wide enough for points saved with six digits, and for checks by finite differences.
    return 1e-3 if is_single_precision(x) else 4e-6


def _first(faulty: Array, name: str) -> str:
    place = np.argwhere(to_numpy(faulty))[0]
    return f"{name}[{', '.join(map(str, place))}]" if place.size else name


def alike(arrays: list[Array], *, like: list[Array], beside: tuple[Array, ...] = ()) -> list[Array]:
    """Give `arrays` the precision of `like`, and the device of any tensor here or `beside`."""
    xp = namespace(*arrays, *beside)
    dtype = xp.float32 if all(map(is_single_precision, like)) else xp.float64
    if xp is np:
        return [array.astype(dtype, copy=False) for array in arrays]
    device = next(filter(is_tensor, (*arrays, *beside))).device
    return [
        (array if is_tensor(array) else xp.asarray(np.array(array), device=device)).to(dtype)
        for array in arrays
    ]
