"""The Fisher metric of any smooth family of densities, from its log-density alone."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from divergia._core.arrays import Array, Floats
from divergia._core.validation import as_floats
from divergia.distributions.base import as_parameter, as_positive
from divergia.geometry.numerics import derivative
from divergia.manifolds import Chart

LogDensity = Callable[[Array, Floats], Array]
# Outcomes, and the logarithm of the weight that each has in a sum or an integral.
Rule = tuple[Array, Floats]

_MASS_TOLERANCE = 1e-6
# Outcomes with less mass than this are left out, since their scores may overflow.
_NEGLIGIBLE = 1e-30
_FIRST = np.array([3 / 4, -3 / 20, 1 / 60])
_SECOND = np.array([3 / 2, -3 / 20, 1 / 90])


def fisher_chart(
    log_density: LogDensity,
    dim: int | None = None,
    *,
    outcomes: Array = None,
    weights: Array = None,
    interval: tuple[float, float] | None = None,
    domain: Callable[[Floats], bool] | None = None,
) -> Chart:
    """Return the `Chart` with metric g(u) = E s s', where s is the gradient of log p(x; u) in u.

    Scores are differences, good to about nine digits. The support must not depend on u. The
    density must be normalised; at every u, its total is checked to 1e-6.

    Parameters
    ----------
    log_density : callable
        `log_density(x, u)` gives one value for each of a stack of outcomes, in NumPy.
    dim : int, optional
        The length of u.
    outcomes, weights : arrays, optional
        The outcomes to sum over, along the first axis. With `weights` they are the nodes of your
        own quadrature, in any dimension.
    interval : (low, high), optional
        In place of `outcomes`: the support of a density on numbers. Either end may be infinite.
    domain : callable, optional
        Says whether u is valid. By default it is wherever the log-density is a number.

    Examples
    --------
    >>> waiting = fisher_chart(lambda x, u: np.log(u[0]) - u[0] * x, interval=(0, np.inf))
    >>> round(float(waiting.dist([1.0], [np.e**2])), 6)
    2.0
    """
    if not callable(log_density):
        raise ValueError(f"log_density must be a function of (x, u), got {log_density!r}")
    if (outcomes is None) == (interval is None) or (weights is not None and outcomes is None):
        raise ValueError("give either outcomes, with or without weights, or an interval")
    if interval is None:
        nodes = as_parameter(outcomes, "outcomes")
        shares = np.ones(nodes.shape[:1]) if weights is None else as_positive(weights, "weights")
        if not nodes.ndim or shares.shape != nodes.shape[:1]:
            raise ValueError("outcomes must be a stack, with one weight for each")
        model = _Model(log_density, domain, rule=(nodes, np.log(shares)))
    else:
        ends = as_floats(interval, "interval")
        if ends.shape != (2,) or not ends[0] < ends[1]:
            raise ValueError(f"interval must be (low, high) with low < high, got {interval!r}")
        model = _Model(log_density, domain, interval=(ends[0], ends[1]))
    return Chart(model.metric, dim, jac=model.metric_slopes, domain=domain)


def difference_steps(
    function: Callable[[Floats], Floats], u: Floats, length: Callable[[Floats], float]
) -> Floats:
    """Choose a step for each parameter, over which `function` is straight and its change small.

    `length` measures a change in the Fisher metric, so the parameters' units do not matter.
    """
    steps = np.empty(len(u))
    for k, axis in enumerate(np.eye(len(u))):
        step, growths, least = 1e-3 * (abs(u[k]) or 1.0), 12, math.inf
        steps[k] = step
        for _ in range(80):
            step = (u[k] + step) - u[k]
            near, far = (function(u + h * axis) - function(u - h * axis) for h in (step, 2 * step))
            size, bend = length(near), length(far - 2 * near)
            if size < 2e-3 and growths and bend <= max(1e-5 * size, 1e-12):
                step, growths = step * 3e-3 / max(size, 3e-5), growths - 1
                continue
            if size <= 1e-2 and bend <= least * size:
                steps[k], least = step, bend / size if size else 0.0
            if least <= 1e-5 or not step or size < 1e-12:
                break
            step, growths = step / 4, 0
    return steps


def differences(function: Callable[[Floats], Floats], u: Floats, steps: Floats) -> Array:
    """Return the derivative of a vector in each parameter, one to a row."""
    return derivative(function, u, np.diag(steps)) / steps[:, None]


@dataclass
class _Model:
    log_density: LogDensity
    domain: Callable[[Floats], bool] | None
    rule: Rule | None = None
    interval: tuple[float, float] = (-math.inf, math.inf)
    # A chart asks for the metric and its slopes at one point in turn.
    last: tuple[bytes, tuple[Rule, Floats] | None] = (b"", None)

    @np.errstate(all="ignore")
    def metric(self, u: Floats) -> Array:
        prepared = self._prepare(u)
        if prepared is None:
            return np.full(u.shape * 2, np.nan)
        (x, log_weights), steps = prepared
        roots = np.exp((self._logs(x, u) + log_weights) / 2)
        scores = roots * differences(lambda u: self._logs(x, u), u, steps)
        mean, metric = scores @ roots, scores @ scores.T
        if not (abs(mean) <= 1e-3 * np.sqrt(metric.diagonal())).all():
            raise ValueError(
                f"at u = {u} the score has mean {mean}, not 0, so there is no Fisher metric; the "
                "density must be smooth in u, and its support must not depend on u"
            )
        return metric

    @np.errstate(all="ignore")
    def metric_slopes(self, u: Floats) -> Array:
        prepared = self._prepare(u)
        if prepared is None:
            return np.full(u.shape * 3, np.nan)
        (x, log_weights), steps = prepared
        here, axes = self._logs(x, u), np.diag((u + 3 * steps) - u)

        def along(step: Floats) -> tuple[Array, Array]:
            """Return the first and second differences of the log-density, to sixth order."""
            ahead, behind = (
                np.array([self._logs(x, u + k * way) - here for k in (1, 2, 3)])
                for way in (step, -step)
            )
            return _FIRST @ (ahead - behind), _SECOND @ (ahead + behind)

        # The derivative of g[i, j] in u[k] is E s_i s_j s_k + E s_i H_jk + E s_j H_ik.
        scores, bends = np.stack([along(step) for step in axes], axis=1)
        weighted = scores * np.exp(here + log_weights)
        mixed = np.empty(u.shape * 3)
        for j, k in itertools.combinations_with_replacement(range(len(u)), 2):
            bend = bends[j] if j == k else (along(axes[j] + axes[k])[1] - bends[j] - bends[k]) / 2
            mixed[:, j, k] = mixed[:, k, j] = weighted @ (bend + scores[j] * scores[k] / 2)
        steps = axes.diagonal()
        return (mixed + mixed.transpose(1, 0, 2)) / steps / steps[:, None] / steps[:, None, None]

    def _logs(self, x: Array, u: Floats) -> Floats:
        if self.domain is not None and not self.domain(u):
            return np.full(len(x), np.nan)
        values = as_floats(self.log_density(x, u), "the value of log_density")
        if values.shape != (len(x),):
            raise ValueError(
                f"log_density must give one value for each of {len(x)} outcomes, "
                f"but gave shape {values.shape}"
            )
        return values

    def _prepare(self, u: Floats) -> tuple[Rule, Floats] | None:
        key, prepared = self.last
        if key != u.tobytes():
            self.last = u.tobytes(), (prepared := self._plan(u))
        return prepared

    def _plan(self, u: Floats) -> tuple[Rule, Floats] | None:
        """Return the outcomes that matter at u and steps for the scores; None if u is invalid."""
        rule = self.rule or self._quadrature(u)
        if rule is None:
            return None
        masses = np.exp(self._logs(rule[0], u) + rule[1])
        if np.isnan(masses).any():
            return None
        if not abs(masses.sum() - 1) <= _MASS_TOLERANCE:
            raise ValueError(
                f"at u = {u} the density has total {masses.sum():.8g}, not 1. Normalise it and "
                "cover its support; if it has narrow peaks far apart, give outcomes and weights; "
                "if this u is not valid, give domain"
            )
        kept = masses > _NEGLIGIBLE
        x, masses = rule[0][kept], masses[kept]
        steps = difference_steps(
            lambda u: self._logs(x, u), u, lambda change: math.sqrt(masses @ change**2)
        )
        return (x, rule[1][kept]), steps

    def _unfold(self, t: Floats) -> Rule:
        """Map the line onto the interval; also return the logarithm of the map's slope."""
        low, high = self.interval
        if math.isfinite(high - low):
            slopes = math.log(high - low) + special.log_expit(t) + special.log_expit(-t)
            inwards = (high - low) * special.expit(-abs(t))
            return np.where(t < 0, low + inwards, high - inwards), slopes
        if math.isfinite(low) or math.isfinite(high):
            return (low + np.exp(t) if math.isfinite(low) else high - np.exp(t)), t
        return t, np.zeros_like(t)

    def _heights(self, t: Floats, u: Floats) -> Floats:
        """Return the log-density of t, and -inf where it or the outcome is out of range."""
        (x, slopes), heights = self._unfold(t), np.full(len(t), -np.inf)
        inside = (x > self.interval[0]) & (x < self.interval[1])
        heights[inside] = self._logs(x[inside], u) + slopes[inside]
        return np.where(heights < np.inf, heights, -np.inf)

    def _quadrature(self, u: Floats) -> Rule | None:
        """Find the peak and its width, and refine a double-exponential rule around it."""
        t = np.sinh(np.linspace(-60, 60, 481))
        for _ in range(60):
            heights = self._heights(t, u)
            top = int(np.clip(heights.argmax(), 1, len(t) - 2))
            if heights[top] == -np.inf:
                return None
            if heights[top] - heights[top - 1 : top + 2].min() < 0.1:
                break
            t = np.linspace(t[top - 1], t[top + 1], 33)
        # The mass is 1, so the width is about the reciprocal of the height.
        peak, width = t[top], np.exp(-heights[top]) / 2
        previous = math.inf
        for count in 2 ** np.arange(7, 17):
            s = (np.arange(count) + 0.5) * (8 / count) - 4
            t = peak + width * np.sinh(1.5 * np.sinh(s))
            log_weights = np.log(12 / count * width * np.cosh(1.5 * np.sinh(s)) * np.cosh(s))
            masses = np.exp(self._heights(t, u) + log_weights)
            if max(abs(masses.sum() - previous), abs(masses.sum() - 1)) < 1e-9:
                break
            previous = masses.sum()
        x, slopes = self._unfold(t[masses > 0])
        return x, slopes + log_weights[masses > 0]
