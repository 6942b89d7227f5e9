"""The part of one sphere that lies in a flat of the primal chart, reached along rays."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from divergia._core.arrays import Array, Floats, Mask
from divergia._core.errors import ConvergenceError
from divergia.divergences import KL
from divergia.geometry.frame import Frame
from divergia.geometry.multipliers import solve_multipliers
from divergia.geometry.numerics import rising_root


@dataclass(frozen=True, eq=False)
class Section:
    """{x : frame.value(x, anchor) = radius, and primal(x) - primal(nearest) is normal to `rows`}.

    Only the `live` entries move. `rows` are orthonormal, and `nearest` is inside the ball.
    """

    frame: Frame
    anchor: Floats
    radius: float
    nearest: Floats
    rows: Floats
    live: Mask
    nonnegative: bool

    @cached_property
    def _wall(self) -> Array:
        """The least primal coordinate, if the domain ends at one."""
        if self.frame.powers and self.frame.powers[0] > 0:
            return self.frame.primal(np.zeros(len(self.anchor)))[0]
        return 0.0 if self.nonnegative and self.frame.linear else None

    def _flat(self, coordinates: Floats) -> Array:
        flat = coordinates.reshape(-1, self.anchor.size)
        return flat if self.live.all() else np.where(self.live, flat, 0.0)

    def directions(self, count: int, rng: np.random.Generator) -> Array:
        """Draw unit vectors along the flat."""
        draws = rng.normal(size=(count, *self.anchor.shape))
        along = self._flat(draws + draws.mT if self.anchor.ndim == 2 else draws)
        for _ in range(2):
            along = along - along @ self.rows.T @ self.rows
        return along / np.linalg.norm(along, axis=1, keepdims=True)

    def _points(self, u: Floats) -> Array:
        """Map rows of primal coordinates to points, with NaN for any outside the domain."""
        frame, shape = self.frame, self.anchor.shape
        if frame.powers:
            x = frame.from_primal(u) if self.live.all() else frame.from_primal(u) * self.live
            return x if self._wall is None else np.where(u >= self._wall, x, np.nan)
        points = np.full((len(u), *shape), np.nan)
        for k, row in enumerate(u.reshape(-1, *shape)):
            try:
                x = frame.divergence.domain.validate(frame.from_primal(row), "x")
            except (ValueError, ConvergenceError):
                continue
            # A user's inverse may fold what lies outside its range back into the domain.
            faithful = np.allclose(frame.primal(x), row, 1e-6, 1e-9 * abs(row).max())
            points[k] = x if faithful and not (self.nonnegative and (x < 0).any()) else np.nan
        return points

    def _safely(self, points: Floats) -> tuple[Array, Array]:
        """Return the values and dual coordinates of points, with NaN for those that are NaN."""
        outside = ~np.isfinite(points.reshape(len(points), -1)).all(1)
        if outside.any():
            points = points.copy()
            points[outside] = self.anchor
        values = np.where(outside, np.nan, self.frame.value(points, self.anchor))
        return values, self._flat(self.frame.dual(points))

    @np.errstate(all="ignore")
    def shoot(self, origin: Floats, directions: Floats) -> tuple[Array, Mask]:
        """Follow rays from inside the ball. Return their ends, and which are on the sphere.

        The others have met the boundary of the domain first.
        """
        frame, start = self.frame, self._flat(self.frame.primal(origin))
        base, slope = float(frame.value(origin, self.anchor)), self._flat(frame.dual(self.anchor))
        stiff = self._flat(frame.stiffen(origin, directions.reshape(-1, *origin.shape)))
        guess = np.log(2 * (self.radius - base) / np.vecdot(directions, stiff)) / 2
        guess = np.where(np.isfinite(guess), guess, np.log(abs(start).max() or 1.0))
        low, high = guess - 60, guess + 60
        if self._wall is not None:
            room = np.where(directions < -1e-14, (self._wall - start) / directions, np.inf).min(1)
            high = np.minimum(high, np.log(room) - 2e-16)

        def ends(logs: Floats) -> Array:
            u = start + np.exp(logs)[:, None] * directions
            return self._points(u if self._wall is None else np.maximum(u, self._wall))

        def overshoot(logs: Floats) -> tuple[Array, Array]:
            # The rise is nearly a power of the length, so in logarithms it is nearly linear.
            values, duals = self._safely(ends(logs))
            rise, speed = np.maximum(values - base, 0.0), np.vecdot(directions, duals - slope)
            return np.log(rise / (self.radius - base)), np.exp(logs) * speed / rise

        if self._wall is not None:
            # A ray that is still inside the ball at the wall need not be searched.
            low = np.where(self._safely(ends(high))[0] < self.radius, high, np.minimum(low, high))
        first = np.maximum(low, np.minimum(guess, high - 0.1))
        points = ends(rising_root(overshoot, low, high, first))
        slack = 1e-9 * self.radius + 100 * frame.rounding(origin) * math.sqrt(self.radius)
        return points, abs(self._safely(points)[0] - self.radius) <= slack

    @cached_property
    @np.errstate(all="ignore")
    def origin(self) -> Floats:
        """A point inside the ball and, if the flat has one, clear of the domain's boundary."""
        if self._wall is None or (self.nearest[self.live] > 0).all():
            return self.nearest
        start = self._flat(self.frame.primal(self.nearest))[0]
        clearance, rows = (start - self._wall)[self.live], self.rows[:, self.live]
        level = np.full(len(clearance), clearance.mean() or 1.0)
        inner = solve_multipliers(Frame(KL(), "right"), level, rows, rows @ clearance)
        step = np.zeros(len(start))
        step[self.live] = inner.point - clearance
        end, _ = self.shoot(self.nearest, step[None])
        reach = (self._flat(self.frame.primal(end))[0] - start) @ step / (step @ step)
        inside: Floats = self._points(start + min(1.0, reach / 2) * step[None])[0]
        return inside if inner.converged and np.isfinite(inside).all() else self.nearest

    @cached_property
    @np.errstate(all="ignore")
    def hits(self) -> Array:
        """Some directions whose rays reach the sphere. There are none if the domain cuts it off."""
        rng = np.random.default_rng(0)
        directions: Floats = self.directions(32, rng)
        hit = self.shoot(self.origin, directions)[1]
        if hit.any() or self._wall is None:
            return directions[hit]
        # The divergence is convex, so it is largest at a corner. Climb from corner to corner.
        from scipy.optimize import linprog

        start = self._flat(self.frame.primal(self.origin))[0]
        room = np.where(self.live, start - self._wall, 0.0)
        unit = room.max() or 1.0
        bounds = np.column_stack([-room / unit, 1e6 * self.live])
        aims = np.vstack([directions, np.eye(len(start))[np.argsort(room)[:32]]])
        for _ in range(3):
            answers = (
                linprog(-aim, None, None, self.rows, 0 * self.rows[:, 0], bounds) for aim in aims
            )
            directions = np.array([answer.x for answer in answers if answer.success])
            directions = np.unique(directions.reshape(-1, len(start)).round(12), axis=0) * unit
            directions -= directions @ self.rows.T @ self.rows
            hit = self.shoot(self.origin, directions)[1]
            if hit.any():
                break
            corners = self._points(start + 0.999 * directions)
            aims = np.nan_to_num(
                self._flat(self.frame.dual(corners) - self.frame.dual(self.anchor))
            )
        return directions[hit] / np.linalg.norm(directions[hit], axis=1, keepdims=True)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Shoot random rays. Bend those that miss ever nearer to one that is known to hit."""
        points, pending = np.empty((count, *self.anchor.shape)), np.arange(count)
        for attempt in range(50):
            if not len(pending):
                break
            directions = self.directions(len(pending), rng)
            if attempt > 2:
                scatter = 0.6 ** (attempt - 3) if attempt < 49 else 0.0
                directions = rng.choice(self.hits, len(pending)) + scatter * directions
            ends, hit = self.shoot(self.origin, directions)
            points[pending[hit]], pending = ends[hit], pending[~hit]
        return points
