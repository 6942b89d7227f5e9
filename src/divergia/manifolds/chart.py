"""A manifold defined by its metric in one system of coordinates."""

from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace
from divergia._core.validation import as_count
from divergia.manifolds.base import ANY_LENGTH, HessianMap, StepTooLongError
from divergia.manifolds.integrated import Integrated
from divergia.manifolds.pointwise import each_point
from divergia.manifolds.user_function import Function, UserFunction, check_optional_functions


class Chart(Integrated):
    """An open set of R^dim with <u, v> = u' metric(x) v.

    `retract` is x + v and `transport` keeps coordinates. Operations run point by point in NumPy:
    they take tensors, but have no torch gradient.

    Parameters
    ----------
    metric : callable
        From one point to a symmetric positive definite matrix.
    dim : int, optional
        Needed for random points and products.
    jac : callable, optional
        `jac(x)[i, j, k]` is the derivative of `metric(x)[i, j]` in x[k]. Hessians and geodesics
        need it, unless the metric is written in torch.
    domain : callable, optional
        Says whether a NumPy point is in the chart. By default, all are where the metric is
        positive definite.

    Examples
    --------
    >>> half_plane = Chart(lambda x: np.eye(2) / x[1] ** 2, domain=lambda x: x[1] > 0)
    >>> half_plane.sharp([0, 2], [1, 0])
    array([4., 0.])
    """

    requirement = "lie in the domain, where the metric is symmetric and positive definite"

    def __init__(
        self,
        metric: Function,
        dim: int | None = None,
        *,
        jac: Function | None = None,
        domain: Callable[[Floats], bool] | None = None,
    ) -> None:
        self._metric = UserFunction(metric, "metric", jac)
        check_optional_functions(domain=domain)
        self._domain = domain
        self.shape = (ANY_LENGTH if dim is None else as_count(dim, "dim"),)

    @property
    def dim(self) -> int:
        if self.shape == (ANY_LENGTH,):
            raise ValueError("this needs the length of a point: pass dim to Chart")
        return self.shape[0]

    @property
    def has_connection(self) -> bool:  # type: ignore[override]
        return self._metric.jac is not None or bool(self._metric.in_torch)

    def __repr__(self) -> str:
        return "the Chart"

    def christoffel(self, x: Array) -> Array:
        """Return the Christoffel symbols of the metric: [..., k, i, j] is Gamma^k_ij."""
        x = self.check_point(x)
        return each_point(self._symbols, 1, x, shape=(x.shape[-1],) * 3)

    def push_forward(
        self, function: Function, x: Array, v: Array, *, jac: Function | None = None
    ) -> Array:
        """Return the derivative of the map `function` at `x` along `v`, by `jac` or by torch."""
        smooth = UserFunction(function, "function", jac)
        x, v = self.check_point(x), self.project(x, v)
        if not len(points := x.reshape(-1, x.shape[-1])):
            raise ValueError("x must hold a point, to show the shape of the function's value")
        first = np.array(points[0].tolist())
        return each_point(lambda v, x: smooth.jacobian(x) @ v, 1, v, x, shape=smooth(first).shape)

    def _matrix(self, x: Floats) -> Floats:
        matrix = self._metric(x)
        if matrix.shape != x.shape * 2:
            raise ValueError(f"metric must return shape {x.shape * 2}, got {matrix.shape}")
        return matrix

    def _symbols(self, x: Floats) -> Array:
        slopes, n = self._metric.jacobian(x), len(x)
        if slopes.shape != (n, n, n):
            raise ValueError(f"jac must return shape {(n, n, n)}, got {slopes.shape}")
        lowered = (slopes + slopes.transpose(0, 2, 1) - slopes.transpose(2, 0, 1)) / 2
        return np.linalg.solve(self._matrix(x), lowered.reshape(n, -1)).reshape(n, n, n)

    def _christoffel(self, x: Floats, v: Floats, w: Floats) -> Array:
        return w @ (self._symbols(x) @ v).T

    def _contains(self, xp: Namespace, x: Array, slack: float) -> Array:
        def inside(x: Floats) -> bool:
            if not np.isfinite(x).all() or (self._domain is not None and not self._domain(x)):
                return False
            matrix = self._matrix(x)
            return bool(
                np.isfinite(matrix).all()
                and np.abs(matrix - matrix.T).max() <= slack * matrix.max()
                and np.linalg.eigvalsh(matrix)[0] > 0
            )

        return each_point(inside, 1, x, shape=()) > 0

    def _project_point(self, xp: Namespace, x: Array) -> Array:
        return x

    def _flat(self, xp: Namespace, x: Array, v: Array) -> Array:
        return each_point(lambda x, v: self._matrix(x) @ v, 1, x, v)

    def _gradient(self, xp: Namespace, x: Array, df: Array) -> Array:
        return each_point(lambda x, df: np.linalg.solve(self._matrix(x), df), 1, x, df)

    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap:
        def bend(x: Floats, df: Floats) -> Array:
            return np.tensordot(df, self._symbols(x), 1)

        bends = each_point(bend, 1, x, df, shape=(x.shape[-1],) * 2)
        return lambda d2f_v, v: self._gradient(xp, x, d2f_v - (bends @ v[..., None])[..., 0])

    def _covariant_derivative(
        self, xp: Namespace, x: Array, v: Array, w: Array, dw_v: Array
    ) -> Array:
        return dw_v + each_point(self._christoffel, 1, x, v, w)

    def _retract(self, xp: Namespace, x: Array, v: Array) -> Array:
        if not self.contains(x + v).all():
            raise StepTooLongError("x + v is outside the chart; shorten v")
        return x + v

    def _transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        return v

    def _random_point(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        def draw(_: Floats) -> Floats:
            for _attempt in range(1000):
                x = rng.standard_normal(self.dim) * 2.0 ** rng.integers(-4, 2)
                if self.contains(x):
                    return x
            raise ValueError("no random point near the origin is in the chart's domain")

        return each_point(draw, 1, np.empty((*size, self.dim)))
