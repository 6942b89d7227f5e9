"""Minimise a cost on a parametrised curve or surface, from several starts."""

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.errors import InfeasibleError
from divergia._core.validation import as_floats, as_generator, check_memory
from divergia.divergences.screening import EPSILON
from divergia.geometry.cost import Cost, Solution
from divergia.geometry.numerics import balanced_spectrum, derivative, descent_inverse
from divergia.geometry.sets import Curve

_MOST_STEPS = 500
# Candidates that are merely evaluated, for each that is searched from.
_CANDIDATES = 8


@np.errstate(all="ignore")
def search_curve(cost: Cost, curve: Curve) -> list[Solution]:
    """Return the end of each search."""
    problem = _OnCurve(cost, curve)
    given = [u for u in curve.start if problem.value(u) < np.inf]
    spread = _spread(curve, _CANDIDATES * (curve.restarts + (not given)))
    values = np.array([problem.value(u) for u in spread])
    ranked = spread[np.argsort(values)[: np.isfinite(values).sum()]]
    starts = given + _best_apart(ranked, curve.restarts + (not given))
    if not starts:
        raise InfeasibleError(
            "found no point of the curve at a finite divergence; give the Curve a start at which "
            "the embedding lies in the domain"
        )
    return [problem.descend(u) for u in starts]


def _spread(curve: Curve, count: int) -> Array:
    """Draw a Latin hypercube within the bounds, with heavy tails where they are infinite."""
    rng, (low, high) = as_generator(curve.random_state), curve.bounds.T
    check_memory(80.0 * count * len(low), f"trying {count} starts", "ask for fewer restarts")
    strata = rng.permuted(np.tile(np.arange(count), (len(low), 1)), axis=1).T
    share = (strata + rng.random(strata.shape)) / max(count, 1)
    middle = curve.start[0] if len(curve.start) else np.clip(0.0, low + 1, high - 1)
    odds = share / (1 - share)
    points = middle + np.where(middle == 0, 1.0, abs(middle)) * np.log(odds)
    points = np.where(np.isfinite(low), low + (abs(middle - low) + (middle == low)) * odds, points)
    below = high - (abs(high - middle) + (middle == high)) * odds
    points = np.where(np.isfinite(high), below, points)
    return np.where(np.isfinite(high - low), low + share * (high - low), points)


def _best_apart(ranked: Floats, count: int) -> list[Floats]:
    """Take the best candidate, then those farthest from any better one: each may head a valley."""
    if not len(ranked):
        return []
    places = ranked.argsort(0).argsort(0).astype(float)
    isolation = [
        ((places[:k] - places[k]) ** 2).sum(1).min(initial=np.inf) for k in range(len(places))
    ]
    return list(ranked[np.argsort(np.negative(isolation), kind="stable")[:count]])


class _OnCurve:
    def __init__(self, cost: Cost, curve: Curve) -> None:
        self.cost, self.curve = cost, curve
        self.low, self.high = curve.bounds.T
        typical = abs(curve.start).max(0, initial=0.0)
        self.units = np.minimum(self.high - self.low, np.where(typical > 0, typical, 1.0))

    def point(self, u: Floats) -> Floats:
        point = as_floats(self.curve.embedding(u.copy()), "embedding(u)")
        if point.shape != self.cost.guess.shape:
            raise ValueError(
                f"the embedding must map {len(u)} parameters to a point of shape "
                f"{self.cost.guess.shape}, but gave shape {point.shape}"
            )
        return point

    def value(self, u: Floats) -> float:
        return self.cost.value(self.point(u))

    def tangents(self, u: Floats, lengths: Floats) -> Array:
        if self.curve.jacobian is not None:
            jacobian = as_floats(self.curve.jacobian(u.copy()), "jacobian(u)")
            return jacobian.reshape(-1, len(u)).T
        steps = (u + 3e-4 * lengths) - u
        if (np.minimum(u - self.low, self.high - u) >= 2 * steps).all():
            return derivative(self.point, u, np.diag(steps)).reshape(len(u), -1) / steps[:, None]
        # The embedding need not exist beyond a bound, so difference towards the inside.
        steps = np.where(u - self.low < self.high - u, steps, -steps)
        stencil = np.array([-25, 48, -36, 16, -3]) / 12
        rows = [stencil @ [self.point(u + k * h).ravel() for k in range(5)] for h in np.diag(steps)]
        return np.array(rows) / steps[:, None]

    def gradient(self, u: Floats, lengths: Floats) -> tuple[Array, Array]:
        """Return the gradient, and the tangents from which it comes."""
        tangents, slope = self.tangents(u, lengths), self.cost.gradient(self.point(u)).ravel()
        return np.where(tangents == 0, 0.0, tangents * slope).sum(1), tangents

    def lengths(self, u: Floats, guess: Floats) -> tuple[Array, Array]:
        """Return the change in each parameter over which the embedding bends or the point moves."""
        lengths = np.minimum(guess, self.high - self.low)
        rounding = 1e4 * EPSILON * abs(self.point(u)).ravel()
        for _ in range(12):
            coarse, fine = self.tangents(u, 4 * lengths), self.tangents(u, lengths)
            # What the rounding of the point explains, shorter steps would only make worse.
            bends = abs(coarse - fine) - rounding / lengths[:, None]
            smooth = bends.max(1) <= 1e-8 * abs(fine).max(1)
            if smooth.all():
                break
            shorter = np.maximum(lengths / 8, 1e-3 * abs(u))
            if (shorter[~smooth] >= lengths[~smooth]).all():
                break
            lengths = np.where(smooth, lengths, shorter)
        return lengths, fine

    def hessian(self, u: Floats, lengths: Floats, gradient: Floats, tangents: Floats) -> Array:
        sizes = self.cost.sizes(self.point(u)).ravel()
        speed = np.max(abs(tangents) / sizes, axis=1, where=sizes > 0, initial=0.0)
        steps = 1e-5 * np.minimum(lengths, np.maximum(1 / speed, 1e-6 * abs(u)))
        steps = np.where(u - self.low < self.high - u, steps, -steps)
        rows = [self.gradient(u + h, lengths)[0] - gradient for h in np.diag(steps)]
        hessian = np.array(rows) / steps[:, None]
        return (hessian + hessian.T) / 2

    def descend(self, u: Floats) -> Solution:
        """Take projected Newton steps. Between fresh Hessians, BFGS updates stand in."""
        value, age, converged, flat, gap = self.value(u), len(u), False, False, np.inf
        lengths = self.units
        for n_iter in range(_MOST_STEPS):  # noqa: B007
            if fresh := age >= len(u):
                # The last lengths lead the way to scales far below the start's.
                lengths, _ = self.lengths(u, abs(u) + np.minimum(self.units, 512 * lengths))
                gradient, tangents = self.gradient(u, lengths)
                hessian, age = self.hessian(u, lengths, gradient, tangents), 0
                grain = self._grain(u)
            if not (np.isfinite(hessian).all() and np.isfinite(gradient).all()):
                converged = value == 0
                break
            free = ~(((u <= self.low) & (gradient > 0)) | ((u >= self.high) & (gradient < 0)))
            # Curvature this small is the noise of the differences.
            noise = 1e-7 * abs(value) / lengths**2 + 1e-300
            model = (hessian + np.diag(noise))[np.ix_(free, free)]
            step = np.zeros(len(u))
            step[free] = -descent_inverse(model, 1e-7) @ gradient[free]
            gap = abs(float(gradient @ step)) / 2
            reach = np.max(abs(step) / lengths)
            close = (abs(gradient * lengths)[free] <= 1e-11 * value).all() or (
                reach < 1e-10 and (gap <= 1e-20 * value or self._is_still(u, step, tangents))
            )
            trial, new_value = self._line_search(u, value, gradient, step / max(1.0, reach))
            stuck = not new_value < value and gap <= 1e-14 * value + grain
            if fresh and (close or stuck or trial is u):
                converged = bool(close or gap <= 1e-10 * value + grain)
                level = (abs(hessian.diagonal()) < 100 * noise)[free].any()
                flat = bool(level or (abs(balanced_spectrum(model)[0]) < 1e-6).any())
                if flat and (beyond := self._past_plateau(u, value, step / reach)):
                    (u, value), converged, age = beyond, False, len(u)
                    continue
                u, value = (trial, new_value) if not flat else (u, value)
                break
            new_gradient, _ = self.gradient(trial, lengths)
            if new_value > 0 and not np.isfinite(new_gradient).all():
                # The slope can be infinite on the edge of the domain, so stop short of it.
                trial, new_value = self._line_search(u, value, gradient, 0.99 * (trial - u))
                new_gradient, _ = self.gradient(trial, lengths)
            moved, change = trial - u, new_gradient - gradient
            pushed = hessian @ moved
            age = len(u) if close or stuck or trial is u else age + 1
            if moved @ change > 0 and moved @ pushed > 0:
                hessian = hessian + np.outer(change, change / (moved @ change))
                hessian -= np.outer(pushed, pushed / (moved @ pushed))
            u, value, gradient = trial, new_value, new_gradient
        return Solution(self.point(u), u, value, gap, n_iter + 1, converged, flat)

    def _grain(self, u: Floats) -> float:
        """Return how far the rounding of the point may move the cost."""
        point = self.point(u)
        return 4 * EPSILON * float(np.nansum(abs(self.cost.gradient(point) * point)))

    def _is_still(self, u: Floats, step: Floats, tangents: Floats) -> bool:
        """Say whether a step that is short beside the start is also short beside the answer."""
        data, sizes = abs(self.cost.guess).ravel(), self.cost.sizes(self.point(u)).ravel()
        # An entry that heads for an empty bin has no size of its own.
        sizes = np.where(data > 0, sizes, np.maximum(sizes, data.max() or 1.0))
        moves = np.where(abs(step) > 1e-10 * abs(u), abs(step), 0.0) @ abs(tangents)
        return bool((moves <= 1e-10 * sizes).all())

    def _past_plateau(self, u: Floats, value: float, step: Floats) -> tuple[Floats, float] | None:
        """Look for a lower cost far along `step`: data of a larger scale make the start flat."""
        for power in range(50 if np.isfinite(step).all() else 0):
            trial = np.clip(u + step * 1e3**power, self.low, self.high)
            new_value = self.value(trial)
            if new_value < value * (1 - 1e-8):
                return trial, new_value
            if new_value > value * (1 + 1e-12):
                break
        return None

    def _line_search(
        self, u: Floats, value: float, gradient: Floats, step: Floats
    ) -> tuple[Floats, float]:
        for halvings in range(50):
            trial = np.clip(u + step / 2**halvings, self.low, self.high)
            new_value = self.value(trial)
            if new_value <= value + 1e-4 * min(gradient @ (trial - u), 0.0) + 1e-13 * value:
                return trial, new_value
        return u, value
