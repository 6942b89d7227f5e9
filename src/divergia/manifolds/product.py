"""Products and powers of manifolds, which act factor by factor."""

import itertools
import math
from abc import abstractmethod
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace, namespace
from divergia._core.validation import as_count
from divergia.manifolds.base import ANY_LENGTH, HessianMap, Manifold
from divergia.manifolds.calls import alike, check_leading


class _Composite(Manifold):
    """Inner products and squared distances add; every other map is applied to each factor."""

    def __init__(self, *factors: Manifold) -> None:
        for factor in factors:
            if not isinstance(factor, Manifold):
                raise ValueError(f"each factor must be a manifold, got {factor!r}")
            if ANY_LENGTH in factor.shape:
                raise ValueError(f"give {factor!r} the length of its points to make it a factor")
        self.factors = factors
        if type(self) in (Product, Power):
            costs = [factor._entry_cost for factor in factors]
            self._entry_cost = max(costs) if all(costs) else 0.0
        self.embedded = all(factor.embedded for factor in factors)
        self.requirement = "; ".join(f"{one.requirement} in {one!r}" for one in factors)

    @property
    def has_connection(self) -> bool:  # type: ignore[override]
        return all(factor.has_connection for factor in self.factors)

    def _parameters(self) -> tuple[Array, ...]:
        return tuple(number for factor in self.factors for number in factor._parameters())

    def _fused(self, name: str, *arrays: Array) -> Array | None:
        if name == "norm":
            return None
        own, answers = "squared_dist" if name == "dist" else name, []
        for factor, *parts in self._by_factor(*arrays):
            answers.append(factor._fused(own, *parts))
            if answers[-1] is None:
                return None
        if own not in ("squared_dist", "inner"):
            return self._join(np, answers)
        with np.errstate(over="ignore"):
            total = self._total(answers)
        if not np.isfinite(total).all():
            return None
        return np.asarray(np.sqrt(total) if name == "dist" else total)

    @abstractmethod
    def _by_factor(self, *arrays: Array) -> Any: ...

    @abstractmethod
    def _join(self, xp: Namespace, parts: list[Array]) -> Array: ...

    @abstractmethod
    def _total(self, parts: list[Array]) -> Array: ...

    def _each(self, name: str, xp: Namespace, *arrays: Array) -> list[Any]:
        return [getattr(factor, name)(xp, *parts) for factor, *parts in self._by_factor(*arrays)]

    def _map(self, name: str, xp: Namespace, *arrays: Array) -> Array:
        return self._join(xp, self._each(name, xp, *arrays))

    def _inner(self, xp: Namespace, x: Array, u: Array, v: Array) -> Array:
        return self._total(self._each("_inner", xp, x, u, v))

    def _squared_dist(self, xp: Namespace, x: Array, y: Array) -> Array:
        return self._total(self._each("_squared_dist", xp, x, y))

    def _reach_used(self, xp: Namespace, x: Array, v: Array) -> float:
        return float(max(one._reach_used(xp, *parts) for one, *parts in self._by_factor(x, v)))

    def _project_point(self, xp: Namespace, x: Array) -> Array:
        return self._map("_project_point", xp, x)

    def _project(self, xp: Namespace, x: Array, v: Array) -> Array:
        return self._map("_project", xp, x, v)

    def _off_tangent(self, xp: Namespace, x: Array, v: Array) -> Array:
        return self._map("_off_tangent", xp, x, v)

    def _flat(self, xp: Namespace, x: Array, v: Array) -> Array:
        return self._map("_flat", xp, x, v)

    def _gradient(self, xp: Namespace, x: Array, df: Array) -> Array:
        return self._map("_gradient", xp, x, df)

    def _factor_squares(self, xp: Namespace, x: Array, v: Array) -> Array:
        return self._map("_factor_squares", xp, x, v)

    def _covariant_derivative(
        self, xp: Namespace, x: Array, v: Array, w: Array, dw_v: Array
    ) -> Array:
        return self._map("_covariant_derivative", xp, x, v, w, dw_v)

    def _retract(self, xp: Namespace, x: Array, v: Array) -> Array:
        return self._map("_retract", xp, x, v)

    def _exp(self, xp: Namespace, x: Array, v: Array) -> Array:
        return self._map("_exp", xp, x, v)

    def _log(self, xp: Namespace, x: Array, y: Array) -> Array:
        return self._map("_log", xp, x, y)

    def _transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        return self._map("_transport", xp, x, y, v)

    def _parallel_transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        return self._map("_parallel_transport", xp, x, y, v)


class Product(_Composite):
    """The product of manifolds, also written `first * second`.

    A point is one vector: the factors' points, flattened and laid end to end. `split` and `join`
    convert, and serve tangent vectors and gradients too.

    Examples
    --------
    >>> from divergia.manifolds import SPD, Sphere
    >>> space = Product(Sphere(3), SPD(2))
    >>> [part.shape for part in space.split(space.random_point(10))]
    [(10, 3), (10, 2, 2)]
    """

    def __init__(self, *factors: Manifold) -> None:
        if not factors:
            raise ValueError("a Product needs at least one factor")
        super().__init__(*factors)
        ends = [0, *itertools.accumulate(math.prod(factor.shape) for factor in factors)]
        self._slices = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.shape = (ends[-1],)

    @property
    def dim(self) -> int:
        return sum(factor.dim for factor in self.factors)

    def __repr__(self) -> str:
        return f"Product({', '.join(map(repr, self.factors))})"

    def __mul__(self, other: Manifold) -> Manifold:
        return Product(*self.factors, other)

    def split(self, x: Array) -> tuple[Array, ...]:
        """Return each factor's part of `x`, in that factor's shape."""
        return self._split(self._as_array(x, "x"))

    def join(self, *parts: Array) -> Array:
        """Lay one part for each factor end to end. Leading axes broadcast."""
        if len(parts) != len(self.factors):
            raise ValueError(f"{self!r} needs {len(self.factors)} parts, got {len(parts)}")
        arrays = [
            factor._as_array(part, f"part {index}")
            for index, (factor, part) in enumerate(zip(self.factors, parts, strict=True))
        ]
        leading: tuple[int, ...] = ()
        for index, (factor, part) in enumerate(zip(self.factors, arrays, strict=True)):
            own = part.shape[: -len(factor.shape)]
            check_leading(own, leading, self.shape[0], f"part {index}")
            leading = np.broadcast_shapes(own, leading)
        return self._join(namespace(*arrays), alike(arrays, like=arrays))

    def _split(self, x: Array) -> tuple[Array, ...]:
        return tuple(
            x[..., place].reshape((*x.shape[:-1], *factor.shape))
            for factor, place in zip(self.factors, self._slices, strict=True)
        )

    def _join(self, xp: Namespace, parts: list[Array]) -> Array:
        pairs = list(zip(self.factors, parts, strict=True))
        leading = np.broadcast_shapes(*(part.shape[: -len(one.shape)] for one, part in pairs))
        rows = [
            xp.broadcast_to(part, leading + one.shape).reshape((*leading, math.prod(one.shape)))
            for one, part in pairs
        ]
        return xp.concat(rows, axis=-1)

    def _by_factor(self, *arrays: Array) -> Any:
        return zip(self.factors, *map(self._split, arrays), strict=True)

    def _total(self, parts: list[Array]) -> Array:
        return sum(parts)

    def _contains(self, xp: Namespace, x: Array, slack: float) -> Array:
        inside = True
        for factor, part in self._by_factor(x):
            inside = inside & factor._contains(xp, part, slack)
        return inside

    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap:
        maps = self._each("_hessian_at", xp, x, df)

        def convert(d2f_v: Array, v: Array) -> Array:
            parts = zip(maps, self._split(d2f_v), self._split(v), strict=True)
            return self._join(xp, [one(*pair) for one, *pair in parts])

        return convert

    def _random_point(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._join(np, [factor._random_point(rng, size) for factor in self.factors])

    def _rough_mean(self, xp: Namespace, points: Floats, weights: Floats) -> Array:
        parts = [factor._rough_mean(xp, part, weights) for factor, part in self._by_factor(points)]
        return self._join(xp, parts)


class Power(_Composite):
    """The product of `count` copies of a manifold, also written `base ** count`.

    A point has shape (count, *base.shape).

    Examples
    --------
    >>> from divergia.manifolds import Sphere
    >>> (Sphere(3) ** 5).shape
    (5, 3)
    """

    def __init__(self, base: Manifold, count: int) -> None:
        super().__init__(base)
        self.base = base
        self.shape = (as_count(count, "count"), *base.shape)

    @property
    def dim(self) -> int:
        return self.shape[0] * self.base.dim

    def __repr__(self) -> str:
        return f"{self.base!r} ** {self.shape[0]}"

    def _by_factor(self, *arrays: Array) -> Any:
        return [(self.base, *arrays)]

    def _join(self, xp: Namespace, parts: list[Array]) -> Array:
        return parts[0]

    def _total(self, parts: list[Array]) -> Array:
        return parts[0].sum(-1)

    def _contains(self, xp: Namespace, x: Array, slack: float) -> Array:
        return xp.all(self.base._inside(x), axis=-1)

    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap:
        return self.base._hessian_at(xp, x, df)

    def _random_point(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self.base._random_point(rng, (*size, self.shape[0]))

    def _rough_mean(self, xp: Namespace, points: Floats, weights: Floats) -> Array:
        return np.stack([self.base._rough_mean(xp, one, weights) for one in points.swapaxes(0, 1)])
