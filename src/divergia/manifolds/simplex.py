"""Probability vectors under the Fisher metric."""

import numpy as np

from divergia._core.arrays import Array, Namespace
from divergia.manifolds.base import HessianMap, Manifold, StepTooLongError
from divergia.manifolds.elementary import dot
from divergia.manifolds.fused import fuse
from divergia.manifolds.sphere import Sphere
from divergia.manifolds.sphere_kernel import sweep_sphere
from divergia.manifolds.tracking import anywhere


class Simplex(Manifold):
    """Positive vectors of n entries that sum to 1, with <u, v> = sum(u v / p).

    p -> 2 sqrt(p) is an isometry into the sphere of radius 2. Geodesics reach the boundary in
    finite time, and `exp` refuses to pass it; `retract` stays inside for every step.

    Examples
    --------
    >>> round(float(Simplex(2).dist([0.5, 0.5], [0.25, 0.75])), 6)
    0.523599
    """

    requirement = "have positive entries that sum to 1"
    longest_step = 1.0
    _entry_cost = 10.0

    def __init__(self, n: int) -> None:
        self._sphere = Sphere(n)
        self.shape = self._sphere.shape

    @property
    def dim(self) -> int:
        return self._sphere.dim

    def _fused(self, name: str, *arrays: Array) -> Array | None:
        if not (name in ("dist", "squared_dist") and all(x.size and x.min() > 0 for x in arrays)):
            return None
        # The sphere allows a squared length twice the slack that a total has here.
        angles = fuse(sweep_sphere, name, tuple(map(np.sqrt, arrays)), strictness=2.0)
        return None if angles is None else np.multiply(angles, 2 if name == "dist" else 4, angles)

    def _contains(self, xp: Namespace, x: Array, slack: float) -> Array:
        return xp.all(x > 0, axis=-1) & (xp.abs(xp.sum(x, axis=-1) - 1) <= slack)

    def _project_point(self, xp: Namespace, x: Array) -> Array:
        return x / xp.sum(xp.abs(x), axis=-1, keepdims=True)

    def _project(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v - xp.sum(v, axis=-1, keepdims=True) * x

    def _flat(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v / x

    def _gradient(self, xp: Namespace, x: Array, df: Array) -> Array:
        return x * (df - dot(xp, x, df))

    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap:
        centred = df - dot(xp, x, df)
        return lambda d2f_v, v: self._project(xp, x, x * d2f_v + centred * v / 2)

    def _covariant_derivative(
        self, xp: Namespace, x: Array, v: Array, w: Array, dw_v: Array
    ) -> Array:
        return self._project(xp, x, dw_v - v * w / (2 * x))

    def _retract(self, xp: Namespace, x: Array, v: Array) -> Array:
        # The usual x exp(v/x) lets a short step in a small entry wipe out all the others.
        return self._project_point(xp, x * xp.exp(xp.asinh(v / x)))

    def _exp(self, xp: Namespace, x: Array, v: Array) -> Array:
        root = xp.sqrt(x)
        velocity = v / (2 * root)
        end = self._sphere._exp(xp, root, velocity)
        if anywhere(end <= 0) or anywhere(dot(xp, velocity, velocity) > np.pi**2):
            raise StepTooLongError("the geodesic leaves the simplex; shorten v, or use retract")
        return end * end

    def _log(self, xp: Namespace, x: Array, y: Array) -> Array:
        root = xp.sqrt(x)
        return 2 * root * self._sphere._log(xp, root, xp.sqrt(y))

    def _squared_dist(self, xp: Namespace, x: Array, y: Array) -> Array:
        return 4 * self._sphere._squared_dist(xp, xp.sqrt(x), xp.sqrt(y))

    def _parallel_transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        start, end = xp.sqrt(x), xp.sqrt(y)
        return end * self._sphere._parallel_transport(xp, start, end, v / start)

    def _random_point(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.dirichlet(np.ones(self.shape), size)
