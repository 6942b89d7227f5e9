"""A manifold defined by an equation."""

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace
from divergia._core.validation import as_count
from divergia.manifolds.base import ANY_LENGTH, HessianMap, StepTooLongError
from divergia.manifolds.integrated import Integrated
from divergia.manifolds.pointwise import each_point
from divergia.manifolds.user_function import Function, UserFunction

_EPS = np.finfo(np.float64).eps
# Normals that are closer than this to dependent leave no digits in the tangent space.
_LEAST_INDEPENDENCE = 1e-10
# Near the origin an equation's rounding comes from its constants, not from the size of x.
_LEAST_RESOLVED = 1e-14


class LevelSet(Integrated):
    """The points of R^n with constraint(x) = 0, under the dot product.

    The constraint's Jacobian must have full row rank. `retract` returns along the normals at x,
    and raises StepTooLongError if they miss the set. Operations run point by point in NumPy:
    they take tensors, but have no torch gradient.

    Parameters
    ----------
    constraint : callable
        From one point to a number, or to m of them.
    n : int, optional
        The length of a point. Needed for `dim`, random points and products.
    jac : callable, optional
        `jac(x)`, of shape (m, n). Torch finds it if the constraint is written in torch.
    hessp : callable, optional
        `hessp(x, v)`, of shape (m, n): each equation's Hessian times v. Hessians and geodesics
        need it, or torch.

    Examples
    --------
    >>> circle = LevelSet(lambda x: x @ x - 1, jac=lambda x: 2 * x)
    >>> circle.retract([1, 0], [0, 0.6]).round(12)
    array([0.8, 0.6])
    """

    requirement = "have constraint(x) = 0"
    embedded = True

    def __init__(
        self,
        constraint: Function,
        n: int | None = None,
        *,
        jac: Function | None = None,
        hessp: Function | None = None,
    ) -> None:
        self._constraint = UserFunction(constraint, "constraint", jac, hessp)
        self.shape = (ANY_LENGTH if n is None else as_count(n, "n"),)

    @property
    def dim(self) -> int:
        return self._length - len(self._residual(self.random_point(random_state=0)))

    @property
    def has_connection(self) -> bool:  # type: ignore[override]
        return self._constraint.hessp is not None or bool(self._constraint.in_torch)

    @property
    def _length(self) -> int:
        if self.shape == (ANY_LENGTH,):
            raise ValueError("this needs the length of a point: pass n to LevelSet")
        return self.shape[0]

    def __repr__(self) -> str:
        return "the LevelSet"

    def _residual(self, x: Floats) -> Floats:
        return self._constraint(x).ravel()

    def _jacobian(self, x: Floats) -> Floats:
        jacobian = self._constraint.jacobian(x)
        if jacobian.shape[-1:] != x.shape:
            raise ValueError(f"jac must have shape (m, {len(x)}), got {jacobian.shape}")
        return jacobian.reshape(-1, len(x))

    def _normals(self, x: Floats) -> tuple[Floats, Floats]:
        """Return orthonormal rows that span the normal space, and the Jacobian's pseudoinverse."""
        jacobian = self._jacobian(x)
        if not np.isfinite(jacobian).all():
            raise StepTooLongError(f"the constraint's Jacobian is not finite at {x}")
        # Rows of unit length, so that the units of the equations do not decide the rank.
        lengths = np.sqrt(np.vecdot(jacobian, jacobian))[:, None]
        if len(jacobian) == 1 and 0 < lengths.item() < np.inf:
            rows = jacobian / lengths
            return rows, rows.T / lengths
        left, singular, rows = np.linalg.svd(
            jacobian / np.where(lengths > 0, lengths, 1), full_matrices=False
        )
        rank = int(np.sum(singular > _LEAST_INDEPENDENCE))
        if rank < len(jacobian):
            raise StepTooLongError(
                f"the constraint is rank-deficient at {x}: its Jacobian has rank {rank}, not "
                f"{len(jacobian)}. Drop redundant equations, or keep away from singular points"
            )
        return rows, (rows.T / singular) @ (left / lengths).T

    def _bend(self, x: Floats, v: Floats) -> Floats:
        return self._constraint.jacobian_along(x, v).reshape(-1, len(x))

    def _contains(self, xp: Namespace, x: Array, slack: float) -> Array:
        def inside(x: Floats) -> bool:
            residual = self._residual(x)
            if not np.isfinite(residual).all():
                return False
            # Over its slope, each residual is a distance, whatever the equation's units.
            slopes = np.linalg.norm(self._jacobian(x), axis=1)
            reach = slack * np.linalg.norm(x) + _LEAST_RESOLVED
            return bool(np.all(np.abs(residual) <= reach * slopes))

        return each_point(inside, 1, x, shape=()) > 0

    def _project_point(self, xp: Namespace, x: Array) -> Array:
        def settle(x: Floats) -> Floats:
            for _ in range(200):
                step = self._normals(x)[1] @ self._residual(x)
                x = x - step
                if np.linalg.norm(step) <= 1e-12 * np.linalg.norm(x) + _LEAST_RESOLVED:
                    return x
            raise StepTooLongError("Newton's method found no point with constraint(x) = 0 near x")

        return each_point(settle, 1, x)

    def _project(self, xp: Namespace, x: Array, v: Array) -> Array:
        if xp is np and x.ndim == 1:
            rows = self._normals(x.astype(np.float64))[0].astype(x.dtype)
            return v - v @ rows.T @ rows
        return each_point(lambda x, v: self._project(np, x, v), 1, x, v)

    def _transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        return self._project(xp, y, v)

    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap:
        def convert(x: Floats, df: Floats, d2f_v: Floats, v: Floats) -> Array:
            rows, inverse = self._normals(x)
            ambient = d2f_v - df @ inverse @ self._bend(x, v)
            return ambient - ambient @ rows.T @ rows

        return lambda d2f_v, v: each_point(convert, 1, x, df, d2f_v, v)

    def _christoffel(self, x: Floats, v: Floats, w: Floats) -> Array:
        return w @ self._bend(x, v).T @ self._normals(x)[1].T

    def _retract(self, xp: Namespace, x: Array, v: Array) -> Array:
        return each_point(self._return_along_normals, 1, x, v)

    def _return_along_normals(self, x: Floats, v: Floats) -> Floats:
        rows, y, last = self._normals(x)[0], x + v, np.inf
        scale = np.linalg.norm(x) + np.linalg.norm(v)
        for _ in range(50):
            try:
                step = np.linalg.solve(self._jacobian(y) @ rows.T, self._residual(y)) @ rows
            except np.linalg.LinAlgError:
                break
            size = float(np.linalg.norm(step))
            # Steps that stop shrinking have met either rounding or no solution.
            if size <= 4 * _EPS * scale or last <= size <= 1e-10 * scale + _LEAST_RESOLVED:
                return np.asarray(y - step)
            if not size < last:
                break
            y, last = y - step, size
        raise StepTooLongError("the step is too long to return to the level set; shorten v")

    def _random_point(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._project_point(np, rng.standard_normal((*size, self._length)))
