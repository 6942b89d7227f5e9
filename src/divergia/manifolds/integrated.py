"""Geodesics with no closed form: exp and parallel transport by integration, log by shooting."""

import itertools
from abc import abstractmethod

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace
from divergia._core.errors import ConvergenceError
from divergia.manifolds.base import Manifold, StepTooLongError
from divergia.manifolds.pointwise import each_point

_TOLERANCE = 1e-11
# A geodesic that needs more evaluations than this is running into a singularity.
_MOST_EVALUATIONS = 50_000
_SHORTEST_STAGE = 1 / 64


class Integrated(Manifold):
    """A manifold known through x'' = -Gamma(x', x') and w' = -Gamma(x', w).

    `log` finds a geodesic no longer than the straight path pressed onto the manifold. Beyond the
    cut locus that need not be the shortest.
    """

    @abstractmethod
    def _christoffel(self, x: Floats, v: Floats, w: Floats) -> Array:
        """Return Gamma(v, w) at one point, for a stack of vectors w."""

    def _exp(self, xp: Namespace, x: Array, v: Array) -> Array:
        return each_point(lambda x, v: self._follow(x, v)[0], len(self.shape), x, v)

    def _log(self, xp: Namespace, x: Array, y: Array) -> Array:
        return each_point(self._shoot, len(self.shape), x, y)

    def _parallel_transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        def carry(x: Floats, y: Floats, velocity: Floats, v: Floats) -> Array:
            return self._project(np, y, self._follow(x, velocity, v)[1])

        return each_point(carry, len(self.shape), x, y, self._log(xp, x, y), v)

    def _follow(self, x: Floats, v: Floats, *carried: Floats) -> tuple[Floats, Floats]:
        """Return the geodesic's end, and there the last of `v` and the vectors carried along."""
        from scipy.integrate import solve_ivp

        # The state holds the displacement, so that a short step keeps its relative accuracy.
        start = np.stack([np.zeros_like(x), v, *carried])
        if not v.any():
            return x, start[-1]
        sizes = np.repeat([np.abs(part).max() or 1.0 for part in (v, v, *carried)], x.size)
        calls = itertools.count()

        def rate(time: float, flat: Floats) -> Array:
            if next(calls) > _MOST_EVALUATIONS:
                raise StepTooLongError("the geodesic could not be followed to its end; shorten v")
            state = flat.reshape(start.shape)
            turn = self._christoffel(x + state[0], state[1], state[1:])
            return np.concatenate([state[1].ravel(), -turn.ravel()])

        with np.errstate(all="ignore"):
            path = solve_ivp(
                rate, (0, 1), start.ravel(), "DOP853", rtol=_TOLERANCE, atol=sizes * _TOLERANCE / 10
            )
        end = path.y[:, -1].reshape(start.shape)
        if not (path.success and self.contains(x + end[0])):
            raise StepTooLongError(f"the geodesic leaves {self!r}; shorten v")
        return self._project_point(np, x + end[0]), end[-1]

    def _shoot(self, x: Floats, y: Floats) -> Array:
        """Aim at y; after a miss, aim at points on the way and extrapolate."""
        if np.array_equal(x, y):
            return np.zeros_like(x)
        # Ends that are off the manifold by their rounding could never be joined exactly.
        x, y = self._project_point(np, np.stack([x, y]))
        reached, stage, v = 0.0, 1.0, None
        while reached < 1 and stage >= _SHORTEST_STAGE:
            share = min(1.0, reached + stage)
            hit = self._aim(x, x + share * (y - x), None if v is None else v * share / reached)
            if hit is None:
                stage /= 2
            else:
                reached, v = share, hit
        if reached < 1:
            raise ConvergenceError(
                f"found no geodesic from x to y on {self!r}; y may be at or past the cut locus"
            )
        return v

    def _aim(self, x: Floats, ambient_target: Floats, guess: Floats | None) -> Array:
        """Return the velocity that reaches the target, or None."""
        from scipy.optimize import root

        try:
            with np.errstate(all="ignore"):
                target = self._project_point(np, ambient_target)
                bound = self._chord_length(x, target)
                if guess is None:
                    guess = self._project(np, x, target - x)
                    guess = guess * (bound / self._norm(np, x, guess))
                if not np.isfinite(guess).all():
                    guess = self._project(np, x, target - x)
            here, there = self._tangent_basis(x), self._tangent_basis(target)

            # The unknowns start at 1, since MINPACK takes its differences relative to them.
            def velocity(unknowns: Floats) -> Array:
                return guess + np.linalg.norm(guess) * ((unknowns - 1) @ here).reshape(x.shape)

            def miss(unknowns: Floats) -> Array:
                return (self._exp(np, x, velocity(unknowns)) - target).ravel()

            options = {"xtol": _TOLERANCE, "factor": 0.3, "maxfev": 40 + 4 * len(here)}
            found = root(lambda c: there @ miss(c), np.ones(len(here)), options=options).x
            error = np.linalg.norm(miss(found))
        except (StepTooLongError, np.linalg.LinAlgError):
            return None
        v = velocity(found)
        rounding = 1e-13 * float(np.linalg.norm(target))
        close = error <= 1e-9 * np.linalg.norm(target - x) + rounding
        return v if close and not self._norm(np, x, v) > 1.02 * bound + rounding else None

    def _chord_length(self, x: Floats, y: Floats) -> float:
        """Measure the straight path pressed onto the manifold; infinite if that fails."""
        try:
            path = self.project_point(np.linspace(x, y, 33))
        except ValueError:
            return np.inf
        steps = np.diff(path, axis=0)
        return float(np.sum(self._norm(np, path[:-1], steps) + self._norm(np, path[1:], steps)) / 2)

    def _tangent_basis(self, x: Floats) -> Array:
        """Return orthonormal rows that span the tangent space."""
        projector = self._project(np, x, np.eye(x.size).reshape(-1, *x.shape))
        values, vectors = np.linalg.eigh(projector.reshape(x.size, x.size))
        return vectors[:, values > 0.5].T
