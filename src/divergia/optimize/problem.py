"""A cost on a manifold, as the solvers see it."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.validation import as_floats, check_finite, check_memory
from divergia.manifolds import Euclidean, Manifold, StepTooLongError
from divergia.optimize.objective import Linear, Objective

# A step keeps about this many arrays like x.
_WORKING_COPIES = 12


def check_manifold(manifold: object) -> None:
    """Refuse what is not a manifold."""
    if not isinstance(manifold, Manifold):
        raise ValueError(f"manifold must be a manifold such as Sphere(3), got {manifold!r}")


def as_start(x0: Array, name: str = "x0") -> Floats:
    """Return a copy of the point from which a search starts."""
    size = math.prod(getattr(x0, "shape", ()))
    check_memory(8 * _WORKING_COPIES * size, f"a search from {name}", "use fewer unknowns")
    x = np.array(as_floats(x0, name), order="C")
    if x.ndim == 0 or x.size == 0:
        raise ValueError(f"{name} must be an array with at least one entry, got shape {x.shape}")
    return x


class Space:
    """The geometry of one search. Leading axes of a point count as further factors."""

    def __init__(self, manifold: Manifold | None, x0: Array, name: str = "x0") -> None:
        x = as_start(x0, name)
        manifold = Euclidean(*x.shape) if manifold is None else manifold
        check_manifold(manifold)
        manifold.check_point(x0, name)
        self.manifold, self.geometry = manifold, manifold.unchecked()
        # A start that is off by its rounding is mended. One that is exact stays so, bit for bit.
        mended = self.geometry.project_point(x)
        self.x0: Floats = mended if np.abs(mended - x).max() > 1e-14 * np.abs(x).max() else x

    def flat(self, x: Floats, v: Floats) -> Array:
        return v if self.manifold.embedded else self.geometry.flat(x, v)

    def inner(self, x: Floats, u: Floats, v: Floats) -> float:
        if self.manifold.embedded:
            return float(np.vdot(u, v))
        return float(np.sum(self.geometry.inner(x, u, v)))

    def norm(self, x: Floats, v: Floats) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            square = abs(self.inner(x, v, v))
            if 1e-290 < square < math.inf:
                return math.sqrt(square)
            # A square that underflowed would pass for convergence.
            unit = float(np.abs(v).max())
            return unit and unit * math.sqrt(abs(self.inner(x, v / unit, v / unit)))

    def longest_multiple(self, x: Floats, v: Floats) -> float:
        """Return how many times `v` a solver may step at once."""
        used = float(self.geometry.reach_used(x, v))
        return 1 / used if used else math.inf

    def retract(self, x: Floats, v: Floats) -> Floats | None:
        """Return the end of a step, or None if the step is too long to have one."""
        try:
            with np.errstate(all="ignore"):
                y: Floats = self.geometry.retract(x, v)
        except (StepTooLongError, np.linalg.LinAlgError):
            return None
        return y if np.isfinite(y).all() else None


class Point:
    """A point and its cost. The gradient is found when it is first read."""

    def __init__(self, space: Space, x: Floats, fun: float, find_df: Callable[[], Floats]) -> None:
        self.space, self.x, self.fun, self._find_df = space, x, fun, find_df

    @cached_property
    def df(self) -> Floats:
        df = self._find_df()
        check_finite(df, "jac(x)")
        return df

    @cached_property
    def grad(self) -> Array:
        geometry = self.space.geometry
        # Near an optimum most of df is normal, and one projection leaves its rounding behind.
        return geometry.project(self.x, geometry.gradient(self.x, self.df))

    @cached_property
    def grad_norm(self) -> float:
        return self.space.norm(self.x, self.grad)


class Problem:
    """Evaluates a cost along steps, and knows how finely that cost resolves.

    `target` is the gradient norm at which the search will stop.
    """

    def __init__(self, objective: Objective, space: Space) -> None:
        self.objective, self.space = objective, space
        self.target = 0.0
        # The count of evaluations when the cost was last NaN.
        self.last_nan: int | None = None
        self.start = self.evaluate(space.x0)
        if not math.isfinite(self.start.fun):
            raise ValueError(
                f"fun returned {_spell(self.start.fun)} at the start; it must be finite"
            )

    def evaluate(self, x: Floats) -> Point:
        return Point(self.space, x, *self.objective.evaluate(x))

    def at(self, x: Floats) -> Point | None:
        """Evaluate the cost, unless `x` is outside its domain."""
        point = self.evaluate(x)
        if math.isnan(point.fun):
            self.last_nan = self.objective.nfev
        if point.fun == -math.inf:
            raise ValueError("fun returned -inf, so it has no minimum")
        return point if math.isfinite(point.fun) else None

    def step(self, point: Point, v: Floats) -> Point | None:
        """Return the point reached along `v`, or None if the step must be shortened."""
        y = self.space.retract(point.x, v)
        return None if y is None else self.at(y)

    def carry(self, origin: Point, end: Point, v: Floats) -> Array:
        return self.space.geometry.transport(origin.x, end.x, v)

    def hessian_at(self, point: Point) -> Linear:
        ambient = self.objective.hessian_at(point.x)
        convert = self.space.geometry.hessian_at(point.x, point.df)
        return lambda v: convert(ambient(v), v)

    def noise(self, point: Point) -> float:
        """Return the change in cost below which rounding decides, and only slopes are trusted."""
        # Terms that cancel at the optimum show in the gradient, or in the cost at the start.
        terms = abs(point.fun) + float(np.vdot(np.abs(point.df), np.abs(point.x)))
        return self.objective.eps * (100 * terms + 4 * abs(self.start.fun))

    def curvature(self, point: Point) -> float:
        """Return the gradient's change per unit length, along itself."""
        length = 1e-3
        probe = self.step(point, -length * (point.grad / point.grad_norm))
        if probe is None:
            return 0.0
        return self.space.norm(probe.x, probe.grad - self.carry(point, probe, point.grad)) / length


def _spell(value: float) -> str:
    return "NaN" if math.isnan(value) else str(value)
