"""The q-Gaussian: a normal law with exp_q in place of exp."""

import math
from collections.abc import Sequence
from decimal import Context, Decimal, localcontext
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from divergia._core.arrays import Array
from divergia._core.validation import as_count, as_number, refuse_where
from divergia.deformed import box_cox, box_cox_inverse
from divergia.distributions import stirling
from divergia.distributions.base import Distribution, Shape, in_precision_of, refuse_nan
from divergia.distributions.blocks import map_points
from divergia.distributions.ellipsoid import Ellipsoid
from divergia.distributions.q_likelihood import log_normaliser, maximise_likelihood
from divergia.distributions.sums import row_squares

# Beyond this, one power of t gives Student's tail to rounding, and t**2 soon overflows.
_FAR_TAIL = 1e100
# A tail or a quantile takes about this many times as long as a density.
_SPECIAL_COST = 32
# A moment has half as many terms as its order, and their coefficients grow with it.
_HIGHEST_ORDER = 1000


class QGaussian(Distribution):
    """p(x) is proportional to exp_q(-(x - loc)' shape^-1 (x - loc) / 2), for q < 1 + 2 / d.

    q = 1 is the normal law N(loc, shape). Above 1 it is Student's t, with `df` degrees of
    freedom. Below 1 it lives inside an ellipsoid, and tends to the uniform law there.

    Parameters
    ----------
    q : float
    loc : float, or array of shape (d,)
    scale : float, optional
        Stands for shape = scale**2 on every axis. The default is 1.
    shape : float, or positive definite array of shape (d, d), optional

    Examples
    --------
    >>> cauchy = QGaussian(2, scale=0.5**0.5)
    >>> round(float(cauchy.cdf(1)), 12)
    0.75
    >>> float(QGaussian(0.5).support()[1])
    2.0
    """

    _event_ndims = (0, 1)

    def __init__(
        self, q: float, loc: Array = 0.0, scale: float | None = None, *, shape: Array = None
    ) -> None:
        if shape is None:
            width = as_number(1.0 if scale is None else scale, "scale", above=0)
            shape = as_number(width * width, "scale**2", above=0)
        elif scale is not None:
            raise ValueError("give scale or shape, not both")
        self._form = Ellipsoid.checked(loc, shape, ("loc", "shape"))
        if self._form.stack:
            raise ValueError(f"a QGaussian takes one loc and one shape, got {self._form.stack}")
        self.dim = self._form.dim
        self.q = _as_index(q, self.dim)
        self.event_shape = () if np.ndim(loc) == np.ndim(shape) == 0 else (self.dim,)

    @classmethod
    def from_beta(cls, q: float, beta: Array, loc: Array = 0.0) -> Self:
        """Return the law whose density is exp_q(-(x - loc)' beta (x - loc) - alpha) itself.

        `beta` is a positive definite matrix, or a number that stands for itself on every axis.
        """
        form = Ellipsoid.checked(loc, beta, ("loc", "beta"))
        q, half = _as_index(q, form.dim), form.dim / 2
        log_mass = log_normaliser(q, form.dim) - half * math.log(2) - form.log_volume
        with np.errstate(all="ignore"):
            factor = np.exp((q - 1) * log_mass / (1 + half * (1 - q))) / 2
        if not 0 < factor < math.inf:
            raise ValueError(f"at q = {q}, this beta gives a width that floats cannot hold")
        shape = factor * form.inverse_root.T @ form.inverse_root
        return cls(q, loc, shape=shape[0, 0] if np.ndim(beta) == 0 else shape)

    @classmethod
    def fit(cls, samples: Array, weights: Array | None = None, *, q: float | None = None) -> Self:
        """Maximise the likelihood of samples of shape (n,) or (n, d), over q too unless given.

        The maximum is a local one: with q free, the likelihood of any sample also grows without
        bound as the law collapses onto one point. A sample with no other maximum raises a
        ValueError, as does one that is fitted ever better as q falls towards the uniform law.
        """
        sample = cls._sample(samples, weights)
        q = None if q is None else _as_index(q, sample.points[0].size)
        q, loc, shape = maximise_likelihood(sample, q)
        event = sample.points.shape[1:]
        return cls(q, loc.reshape(event), shape=shape.reshape(event * 2))

    @property
    def loc(self) -> Array:
        """The centre."""
        return self._form.centre.reshape(self.event_shape).copy()[()]

    @property
    def shape(self) -> Array:
        """The matrix of the quadratic form, which is scale**2 for a law on numbers."""
        return self._form.matrix.reshape(self.event_shape * 2).copy()[()]

    @property
    def scale(self) -> Array:
        """The square root of the diagonal of `shape`."""
        return np.sqrt(self._form.matrix.diagonal()).reshape(self.event_shape)[()]

    @property
    def df(self) -> float:
        """The order from which moments are infinite: Student's 2 / (q - 1) - d, or inf."""
        return 2 / (self.q - 1) - self.dim if self.q > 1 else math.inf

    @property
    def alpha(self) -> float:
        """The normaliser in p(x) = exp_q(-(x - loc)' beta (x - loc) - alpha)."""
        return -float(box_cox(np, self._log_peak, 1 - self.q))

    @property
    def beta(self) -> Array:
        """The matrix in p(x) = exp_q(-(x - loc)' beta (x - loc) - alpha)."""
        precision = self._form.inverse_root.T @ self._form.inverse_root
        beta = np.exp((1 - self.q) * self._log_peak) / 2 * precision
        return beta.reshape(self.event_shape * 2)[()]

    def mean(self) -> Array:
        self._require_moment(1, "mean")
        return self.loc

    def var(self) -> Array:
        """Return the variance of each coordinate, which is inf where df <= 2."""
        return self._inflation(1) * self._form.matrix.diagonal().reshape(self.event_shape)[()]

    def cov(self) -> Array:
        """Return the covariance matrix."""
        if self.dim > 1:
            self._require_moment(2, "covariance")
        return self._inflation(1) * self.shape

    def moment(self, order: int) -> Array:
        """Return E x**order for each coordinate. An even one is inf where df <= order."""
        order = as_count(order, "order", at_least=0)
        if order > _HIGHEST_ORDER:
            raise ValueError(f"order must be at most {_HIGHEST_ORDER}, got {order}")
        if order >= self.df and order % 2 == 0:
            return np.full(self.event_shape, np.inf)[()]
        self._require_moment(order, f"moment of order {order}")
        pairs = zip(self._form.centre.tolist(), self._form.matrix.diagonal().tolist(), strict=True)
        moments = [self._moment(order, loc, square) for loc, square in pairs]
        return np.array(moments).reshape(self.event_shape)[()]

    def marginal(self, axes: int | Sequence[int]) -> Self:
        """Return the law of these coordinates: a q-Gaussian whose q is nearer 1."""
        try:
            chosen = np.asarray(axes)
        except ValueError:
            raise ValueError(f"axes must be a list of integers, got {axes!r}") from None
        if (
            chosen.dtype.kind not in "iu"
            or chosen.ndim > 1
            or ((chosen < -self.dim) | (chosen >= self.dim)).any()
            or len(np.unique(chosen % self.dim)) < chosen.size
        ):
            raise ValueError(f"axes must be distinct integers below {self.dim}, got {axes!r}")
        factor = 1 + (1 - self.q) * (self.dim - chosen.size) / 2
        shape = self._form.matrix[chosen][..., chosen] / factor
        return type(self)(1 - (1 - self.q) / factor, self._form.centre[chosen], shape=shape)

    def support(self) -> tuple[Array, Array]:
        """Return the least and the greatest value of each coordinate."""
        return self.loc - self._radius * self.scale, self.loc + self._radius * self.scale

    def cdf(self, x: Array) -> Array:
        """Return P(X <= x), in one dimension."""
        return self._tail(x, 1.0)

    def sf(self, x: Array) -> Array:
        """Return P(X > x), which keeps its digits where `1 - cdf(x)` would not."""
        return self._tail(x, -1.0)

    def ppf(self, p: Array) -> Array:
        """Return the quantiles, the inverse of `cdf`."""
        return self._quantile(p, 1.0)

    def isf(self, p: Array) -> Array:
        """Return the inverse of `sf`."""
        return self._quantile(p, -1.0)

    def _parameters(self) -> dict[str, Any]:
        width = {"shape": self.shape} if self.event_shape else {"scale": self.scale}
        return {"q": self.q, "loc": self.loc, **width}

    @cached_property
    def _log_peak(self) -> float:
        return -float(log_normaliser(self.q, self.dim) + self._form.log_volume)

    @property
    def _radius(self) -> float:
        return math.sqrt(2 / (1 - self.q)) if self.q < 1 else math.inf

    def _inflation(self, k: int) -> float:
        """Return the factor by which the moment of order 2 k outgrows a normal law's."""
        return 1 / (1 + (1 - self.q) * (self.dim / 2 + k)) if self.df > 2 * k else math.inf

    def _moment(self, order: int, loc: float, square: float) -> float:
        """Expand about the centre. A term's factors may overflow floats where the sum does not."""
        with localcontext(Context()):
            total, central = Decimal(0), Decimal(1)
            for k in range(order // 2 + 1):
                central *= (2 * k - 1) * Decimal(self._inflation(k)) * Decimal(square) if k else 1
                rest = order - 2 * k
                total += math.comb(order, rest) * central * (Decimal(loc) ** rest if rest else 1)
        return float(total)

    def _require_moment(self, order: int, name: str) -> None:
        if self.df <= order:
            raise ValueError(
                f"at q = {self.q:g} the tails are too heavy for a {name}, which needs "
                f"q < {1 + 2 / (self.dim + order):g}; see loc and shape"
            )

    def _log_density(self, x: Array) -> Array:
        x = x if self.event_shape else x[..., None]
        squares = self._form.squared_distance(x)
        values = box_cox_inverse(np, squares / -2, 1 - self.q)
        if self.q > 1 and (far := np.isinf(squares)).any():
            # A power-law tail is still finite where the squared distance overflows.
            far &= np.isfinite(x).all(-1)
            offsets = x[far] - self._form.centre
            sizes = abs(offsets).max(-1, keepdims=True)
            lengths = np.hypot.reduce(offsets / sizes @ self._form.inverse_root.T, -1, initial=0.0)
            log_squares = 2 * (np.log(lengths) + np.log(sizes[:, 0]))
            values[far] = (log_squares + math.log((self.q - 1) / 2)) / (1 - self.q)
        return values + self._log_peak

    def _draw(self, rng: np.random.Generator, stack: Shape) -> Array:
        z = rng.standard_normal((*stack, self.dim))
        if self.q < 1:
            rest = 2 * rng.standard_gamma(1 + 1 / (1 - self.q), stack)
            z *= (self._radius / np.sqrt(row_squares(z) + rest))[..., None]
        elif self.df < 1:
            logs = stirling.log_gamma_draws(rng, self.df / 2, stack) + math.log(self.q - 1)
            # Stretching last makes a draw past the largest float infinite, and not NaN.
            offsets = z @ self._form.root.T * np.exp(logs / -2)[..., None]
            return (offsets + self._form.centre).reshape(stack + self.event_shape)
        elif self.q > 1:
            z /= np.sqrt((self.q - 1) * rng.standard_gamma(self.df / 2, stack))[..., None]
        return self._form.colour(z).reshape(stack + self.event_shape)

    @property
    def _student(self) -> tuple[float, float]:
        """Return df and c for which c z / sqrt(1 - (z / radius)**2) follows Student's t."""
        if self.q < 1:
            return 2 + 2 / (1 - self.q), math.sqrt(2 - self.q)
        return self.df, math.sqrt((3 - self.q) / 2)

    def _on_line(self, values: Array, name: str) -> Array:
        if self.dim > 1:
            raise ValueError("tails and quantiles need one dimension; take a marginal first")
        values = self._as_array(values, name)
        refuse_nan(values, name)
        return values

    def _tail(self, x: Array, sign: float) -> Array:
        points, (df, stretch) = self._on_line(x, "x"), self._student
        loc, scale = self.loc.item(), sign * self.scale.item()

        def block(x: Array) -> Array:
            z = (x - loc) / scale
            if self.q == 1:
                return special.ndtr(z)
            if self.q < 1:
                share = np.clip(z / self._radius, -1, 1)
                z = z / np.sqrt((1 - share) * (1 + share))
            return _student_cdf(df, stretch * z)

        return in_precision_of(map_points(block, points, cost=_SPECIAL_COST), x)

    def _quantile(self, p: Array, sign: float) -> Array:
        levels, (df, stretch) = self._on_line(p, "p"), self._student
        refuse_where((levels < 0) | (levels > 1), levels, "p", "must lie between 0 and 1")
        loc, scale = self.loc.item(), sign * self.scale.item()

        def block(p: Array) -> Array:
            z = special.ndtri(p) if self.q == 1 else _student_quantile(df, p) / stretch
            if self.q < 1:
                z = np.sign(z) / np.hypot(1 / z, 1 / self._radius)
            return loc + scale * z

        return in_precision_of(map_points(block, levels, cost=_SPECIAL_COST), p)


def _as_index(q: float, dim: int) -> float:
    q = as_number(q, "q")
    if q > 1 and not 2 / (q - 1) - dim > 1e-14 * dim:
        raise ValueError(f"q must be below 1 + 2 / d = {1 + 2 / dim:g} to normalise, got {q:g}")
    return q


def _student_cdf(df: float, t: Array) -> Array:
    values, far = special.stdtr(df, t), abs(t) > _FAR_TAIL
    if far.any():
        tails = special.stdtr(df, -_FAR_TAIL) * (_FAR_TAIL / abs(t[far])) ** df
        values[far] = np.where(t[far] < 0, tails, 1 - tails)
    return values


def _student_quantile(df: float, p: Array) -> Array:
    tails, edge = np.minimum(p, 1 - p), special.stdtr(df, -_FAR_TAIL)
    far = np.where(tails > 0, _FAR_TAIL * (edge / tails) ** (1 / df), np.inf)
    return np.copysign(np.where(tails <= edge, far, special.stdtrit(df, tails)), p - 0.5)
