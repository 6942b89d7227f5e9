"""Spheres with no linear reduction: solve their equations from many starts."""

from dataclasses import dataclass

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.errors import ConvergenceError
from divergia._core.validation import check_memory
from divergia.divergences import Divergence
from divergia.geometry.frame import sided
from divergia.geometry.sets import AffineSet

_STARTS = 40
_FAR = 1e6


@dataclass(frozen=True, eq=False)
class Equations:
    """D(x : centers[k]) = radii[k] and A x = b, in coordinates that keep x inside the domain."""

    divergence: Divergence
    side: str
    centers: Floats
    radii: Floats
    region: AffineSet

    def _point(self, v: Floats) -> Array:
        """Map a stack of coordinates to points."""
        if self.divergence.domain.name == "spd":
            size = self.centers.shape[-1]
            roots = np.zeros((len(v), size, size))
            i, j = np.tril_indices(size)
            roots[:, i, j] = np.where(i == j, np.exp(v), v)
            roots = np.linalg.cholesky(self.centers[0]) @ roots
            return roots @ roots.mT
        if self.region.nonnegative:
            return np.exp(v)
        return (v * self._unit).reshape(len(v), *self.centers.shape[1:])

    @property
    def _unit(self) -> float:
        return float(abs(self.centers).max()) or 1.0

    def _coordinates(self, x: Floats) -> Array:
        if self.divergence.domain.name == "spd":
            root = np.linalg.solve(np.linalg.cholesky(self.centers[0]), np.linalg.cholesky(x))
            np.fill_diagonal(root, np.log(root.diagonal()))
            return root[np.tril_indices(len(x))]
        if self.region.nonnegative:
            return np.log(np.where(x > 0, x, 1e-3 * self._unit))
        return x.ravel() / self._unit

    def hold_at(self, points: Floats, tol: float) -> Array:
        """Say of each point whether it meets every equation."""
        return (abs(self._errors_at(points)) <= tol).all(1)

    def _errors(self, v: Floats) -> Array:
        return self._errors_at(self._point(v))

    def _errors_at(self, x: Floats) -> Array:
        """Return the relative errors of the equations, for a stack of points."""
        A, b = self.region.A, self.region.b
        try:
            values = sided(self.divergence, self.side, x[:, None], self.centers)
        except np.linalg.LinAlgError:
            return np.full((len(x), len(self.radii) + len(b)), _FAR)
        A = A.reshape(len(b), self.centers[0].size)
        linear = (x.reshape(len(x), -1) @ A.T - b) / (abs(A).sum(1) * self._unit + abs(b) + 1e-300)
        errors = np.hstack([np.log(values / self.radii), linear])
        return np.clip(np.nan_to_num(errors, nan=_FAR), -_FAR, _FAR)

    def _jacobian(self, v: Floats) -> Array:
        n_bytes = 40.0 * len(v) * self.centers[0].size
        check_memory(n_bytes, f"differencing {len(v)} entries", "use fewer coordinates")
        steps = 1e-6 * np.eye(len(v))
        return (self._errors(v + steps) - self._errors(v - steps)).T / 2e-6

    @np.errstate(all="ignore")
    def solve_from(self, start: Floats, tol: float) -> Floats | None:
        """Return the solution to which damped Gauss-Newton steps lead, if they reach one."""
        return self._solve(self._coordinates(start), tol)

    def _solve(self, v: Floats, tol: float) -> Floats | None:
        errors, lengths = self._errors(v[None])[0], 0.5 ** np.arange(12)
        for _ in range(100):
            step = np.linalg.lstsq(self._jacobian(v), -errors, rcond=1e-9)[0]
            trials = v + np.outer(lengths, step / max(1.0, abs(step).max() / 4))
            outcomes = self._errors(trials)
            best = (outcomes**2).sum(1).argmin()
            if not outcomes[best] @ outcomes[best] < 0.999 * (errors @ errors):
                break
            v, errors = trials[best], outcomes[best]
        return self._point(v[None])[0] if abs(errors).max() <= max(tol, 1e-10) else None

    def _attempt(self, rng: np.random.Generator, tol: float) -> Floats | None:
        known = np.array([self._coordinates(center) for center in self.centers])
        middle = rng.dirichlet(np.ones(len(known))) @ known
        spread = (known.std(0).mean() or 0.3) * np.exp(rng.normal())
        return self._solve(middle + spread * rng.normal(size=len(middle)), tol)

    @np.errstate(all="ignore")
    def search(self, tol: float) -> tuple[int, Floats]:
        """Return the dimension of the solution set, and its points if they are isolated."""
        rng, shape = np.random.default_rng(0), self.centers.shape[1:]
        found: list[Floats] = []
        for _ in range(_STARTS):
            x = self._attempt(rng, tol)
            if x is None or any(np.allclose(x, other, 1e-5, 1e-7 * self._unit) for other in found):
                continue
            found.append(x)
            jacobian = self._jacobian(self._coordinates(x))
            free = jacobian.shape[1] - int(np.linalg.matrix_rank(jacobian, rtol=1e-6))
            # A tangent point is singular too, but every start leads back to it.
            crossing = np.linalg.matrix_rank(jacobian, rtol=1e-3) == len(jacobian)
            if free and (crossing or len(found) > 2):
                return free, np.empty((0, *shape))
        return (0 if found else -1), np.reshape(found, (-1, *shape))

    @np.errstate(all="ignore")
    def sample(self, count: int, rng: np.random.Generator, tol: float) -> Array:
        found: list[Floats] = []
        for _ in range(_STARTS * (count + 1)):
            if len(found) == count:
                return np.reshape(found, (-1, *self.centers.shape[1:]))
            if (x := self._attempt(rng, tol)) is not None:
                found.append(x)
        raise ConvergenceError(f"found only {len(found)} of {count} points", np.array(found))
