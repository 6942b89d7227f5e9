"""Spaces of constant curvature in one chart, for every real curvature."""

import math
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Namespace, is_single_precision, is_tensor
from divergia._core.validation import as_count, as_floats, as_number
from divergia.manifolds import coefficients
from divergia.manifolds.ball_kernel import sweep_ball
from divergia.manifolds.base import HessianMap, Manifold
from divergia.manifolds.calls import Kind, Operation, alike, call, check_leading
from divergia.manifolds.elementary import atan_ratio, dot, tan_ratio
from divergia.manifolds.fused import fuse
from divergia.manifolds.tracking import anywhere, is_transformed, require_finite

_CONFORMAL_FACTOR = Operation("conformal_factor", {"x": Kind.POINT}, Kind.NUMBER)
_MOBIUS_ADD = Operation("mobius_add", {"x": Kind.POINT, "y": Kind.POINT}, Kind.POINT)
_EXP0 = Operation("exp0", {"v": Kind.AMBIENT}, Kind.POINT)
_LOG0 = Operation("log0", {"x": Kind.POINT}, Kind.TANGENT)


class Stereographic(Manifold):
    """Points with 1 + kappa |x|^2 > 0, under the metric (2/(1 + kappa |x|^2))^2 I.

    kappa < 0 is the Poincare ball of radius 1/sqrt(-kappa), kappa > 0 a sphere less one pole,
    and kappa = 0 is flat, with distance 2 |x - y|. Every map is smooth in kappa through 0.

    Parameters
    ----------
    dim : int
    kappa : float or a tensor of one element
        The curvature. A tensor is read afresh by each call, so it can be learned.
    margin : float, optional
        In a ball, points that a map returns stay this fraction of the radius from the rim, which
        rounding would otherwise reach. By default 1e-10, or 1e-5 in float32.

    Examples
    --------
    >>> round(float(Stereographic(2, -1.0).dist([0.9999, 0], [-0.9999, 0])), 4)
    19.8069

    References
    ----------
    Bachmann, Becigneul and Ganea, Constant curvature graph convolutional networks, 2020.
    """

    requirement = "have 1 + kappa |x|^2 > 0"
    _entry_cost, _has_fused_slope = 10.0, True

    def __init__(self, dim: int, kappa: Array = -1.0, *, margin: float | None = None) -> None:
        self.shape = (as_count(dim, "dim"),)
        if is_tensor(kappa) and kappa.numel() != 1:
            raise ValueError("kappa must be one number; a Product gives each factor its own")
        if is_tensor(kappa):
            require_finite(kappa, "kappa")
        self.kappa: Array = kappa if is_tensor(kappa) else as_number(kappa, "kappa")
        self.margin = None if margin is None else as_number(margin, "margin", above=0)
        if self.margin is not None and self.margin >= 1:
            raise ValueError(f"margin must be less than 1, got {self.margin:g}")

    @property
    def dim(self) -> int:
        return self.shape[0]

    @property
    def longest_step(self) -> float:  # type: ignore[override]
        kappa = self._kappa(np, None)
        return 2 / math.sqrt(abs(kappa)) if kappa else math.inf

    def __repr__(self) -> str:
        hidden = is_tensor(self.kappa) and (self.kappa.is_meta or is_transformed(self.kappa))
        kappa = "..." if hidden else f"{self._kappa(np, None):g}"
        return f"Stereographic({self.dim}, kappa={kappa})"

    def margin_for(self, x: Array) -> float:
        """Return the margin that applies to points of `x`'s precision."""
        return self.margin or (1e-5 if is_single_precision(x) else 1e-10)

    def conformal_factor(self, x: Array) -> Array:
        """Return 2/(1 + kappa |x|^2), by which the metric stretches lengths at `x`."""
        return call(self, _CONFORMAL_FACTOR, x)

    def mobius_add(self, x: Array, y: Array) -> Array:
        """Return x (+) y, the isometry that takes 0 to `x` applied to `y`."""
        return call(self, _MOBIUS_ADD, x, y)

    def mobius_scale(self, t: Array, x: Array) -> Array:
        """Return exp_0(t log_0 x). `t` broadcasts against the leading axes."""
        return self.exp0(self._scaled(self.log0(x), t, "t"))

    def mobius_matvec(self, matrix: Array, x: Array) -> Array:
        """Return exp_0(matrix log_0 x), in the space of as many dimensions as `matrix` has rows."""
        v = self.log0(x)
        matrix = matrix if is_tensor(matrix) else as_floats(matrix, "matrix")
        if matrix.ndim < 2 or matrix.shape[-1] != self.dim or not matrix.shape[-2]:
            raise ValueError(
                f"matrix must have shape (..., m, {self.dim}), got {tuple(matrix.shape)}"
            )
        check_leading(matrix.shape[:-2], v.shape[:-1], matrix.shape[-2], "matrix")
        require_finite(matrix, "matrix")
        v, matrix = alike([v, matrix], like=[v])
        with np.errstate(all="ignore"):
            image = v @ matrix.mT if matrix.ndim == 2 else (matrix @ v[..., None])[..., 0]
        return Stereographic(matrix.shape[-2], self.kappa, margin=self.margin).exp0(image)

    def exp0(self, v: Array) -> Array:
        """Return exp at the origin."""
        return call(self, _EXP0, v)

    def log0(self, x: Array) -> Array:
        """Return log at the origin."""
        return call(self, _LOG0, x)

    def _parameters(self) -> tuple[Array, ...]:
        return (self.kappa,)

    def _kappa(self, xp: Namespace, like: Array) -> Any:
        if not is_tensor(self.kappa):
            return self.kappa
        return self.kappa.item() if xp is np else self.kappa.reshape(()).to(like)

    def _fused(self, name: str, *arrays: Array) -> Array | None:
        if name in ("exp0", "log0"):
            name, arrays = name[:-1], (np.zeros(self.shape, arrays[0].dtype), *arrays)
        return fuse(sweep_ball, name, arrays, self._kappa(np, None), self.margin_for(arrays[0]))

    def _exp0(self, xp: Namespace, v: Array) -> Array:
        return self._project_point(xp, tan_ratio(xp, self._kappa(xp, v) * _square(xp, v)) * v)

    def _log0(self, xp: Namespace, x: Array) -> Array:
        z = self._kappa(xp, x) * dot(xp, x, x)
        return atan_ratio(xp, z, 1 + z) * x

    def _conformal_factor(self, xp: Namespace, x: Array) -> Array:
        return self._stretch(xp, x)[..., 0]

    def _stretch(self, xp: Namespace, x: Array) -> Array:
        return coefficients.conformal_factor(self._kappa(xp, x), dot(xp, x, x))

    def _contains(self, xp: Namespace, x: Array, slack: float) -> Array:
        return 1 + self._kappa(xp, x) * dot(xp, x, x)[..., 0] > 0

    def _project_point(self, xp: Namespace, x: Array) -> Array:
        k, margin = self._kappa(xp, x), self.margin_for(x)
        return coefficients.pull_back_factor(xp, k, _square(xp, x), margin) * x

    def _flat(self, xp: Namespace, x: Array, v: Array) -> Array:
        return self._stretch(xp, x) ** 2 * v

    def _gradient(self, xp: Namespace, x: Array, df: Array) -> Array:
        return df / self._stretch(xp, x) ** 2

    def _log_stretch_slope(self, xp: Namespace, x: Array) -> Array:
        return -self._kappa(xp, x) * self._stretch(xp, x) * x

    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap:
        g = self._log_stretch_slope(xp, x)
        return lambda d2f_v, v: self._gradient(
            xp, x, d2f_v - dot(xp, g, v) * df - dot(xp, df, v) * g + dot(xp, g, df) * v
        )

    def _covariant_derivative(
        self, xp: Namespace, x: Array, v: Array, w: Array, dw_v: Array
    ) -> Array:
        g = self._log_stretch_slope(xp, x)
        return dw_v + dot(xp, g, v) * w + dot(xp, g, w) * v - dot(xp, v, w) * g

    def _exp(self, xp: Namespace, x: Array, v: Array) -> Array:
        k = self._kappa(xp, x)
        a, b = coefficients.exp_coefficients(xp, k, dot(xp, x, x), dot(xp, x, v), dot(xp, v, v))
        return self._project_point(xp, x + (a * x + b * v))

    def _pair(self, xp: Namespace, x: Array, y: Array, refusal: str = "") -> tuple[Array, ...]:
        """Return e, kappa, xx, yy, ee and n. Antipodes raise `refusal`, if there is one."""
        k, e = self._kappa(xp, x), y - x
        xx, yy, ee = dot(xp, x, x), dot(xp, y, y), dot(xp, e, e)
        n = coefficients.separation(k, xx, yy, ee)
        opposite = coefficients.is_opposite(k, ee, n)
        if anywhere(opposite):
            miss = coefficients.antipodal_miss(k, xx, x, y)
            usable = opposite & (xx > 0)
            n = xp.where(usable, dot(xp, miss, miss) / xp.where(usable, xx, 1.0), n)
            least = xp.finfo(x.dtype).eps ** 2
            if refusal and anywhere(n <= 16 * least):
                raise ValueError(refusal)
            n = xp.where(n < least, least, n)
        return e, k, xx, yy, ee, n

    def _squared_dist(self, xp: Namespace, x: Array, y: Array) -> Array:
        return coefficients.squared_distance(xp, *self._pair(xp, x, y)[1:])[..., 0]

    def _log(self, xp: Namespace, x: Array, y: Array) -> Array:
        e, *scalars = self._pair(xp, x, y, "log is undefined: y is the antipode of x")
        a, b = coefficients.log_coefficients(xp, *scalars)
        return a * x + b * e

    def _parallel_transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        e, k, xx, yy, ee, n = self._pair(xp, x, y, "transport is undefined: y is the antipode of x")
        xe, xv, ev = dot(xp, x, e), dot(xp, x, v), dot(xp, e, v)
        a, b, c = coefficients.transport_coefficients(k, xx, yy, xe, ee, xv, ev, n)
        return a * x + b * e + c * v

    def _mobius_add(self, xp: Namespace, x: Array, y: Array) -> Array:
        e, k, xx, _, ee, n = self._pair(xp, -x, y, "x (+) y is the pole that the chart leaves out")
        a, b = coefficients.difference_coefficients(k, xx, ee, n)
        return self._project_point(xp, b * e - a * x)

    def _random_point(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        spread = 2 * math.sqrt(self.dim * max(1.0, abs(self._kappa(np, None))))
        return self._exp(np, np.zeros(self.shape), rng.standard_normal(size + self.shape) / spread)


def _square(xp: Namespace, x: Array) -> Array:
    """Return |x|^2. Infinity would send a far point to the origin, whereas NaN is refused."""
    xx = dot(xp, x, x)
    return xp.where(xx < math.inf, xx, math.nan)
