"""What every exact method of inference provides.

With D = E - max E and power = 1 - q, the field is p = exp_q(theta D) / Z, where Z is the sum of
the numerators and theta = Z**power. That form needs only log Z, whereas alpha can overflow.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Array, Floats, Indices
from divergia.deformed import box_cox_inverse
from divergia.graphical.models import Model


class Law(ABC):
    """The distribution proportional to exp_q(theta D).

    Unless `log_theta` is given, as it is to weigh evidence, theta is the field's own.
    """

    method: str

    def __init__(self, model: Model, q: float, log_theta: float | None) -> None:
        self.model, self.power, self.log_theta = model, 1 - q, log_theta

    @property
    @abstractmethod
    def log_total(self) -> float:
        """log Z."""

    @abstractmethod
    def marginals(self) -> Floats:
        """Return nodes x states, padded with zeros."""

    @abstractmethod
    def joint(self, scope: tuple[int, ...]) -> Floats:
        """Return the marginal of some nodes."""

    @abstractmethod
    def sample(self, size: int, rng: np.random.Generator) -> Indices:
        """Return size x nodes."""

    def log_probs(self, deficits: Floats) -> Floats:
        """Return the field's log p, given E - max E."""
        log_theta = self.power * self.log_total
        return log_heights(deficits, log_theta, self.power) - self.log_total


def log_heights(deficits: Floats, log_theta: float, power: float) -> Floats:
    """Return log exp_q(theta D), also for a theta beyond the range of floats."""
    with np.errstate(divide="ignore", over="ignore"):
        if abs(log_theta) < 600:
            scaled = math.exp(log_theta) * deficits
        else:
            scaled = -np.exp(log_theta + np.log(-deficits))
        return np.asarray(box_cox_inverse(np, scaled, power))


def log_sum_exp(values: Floats) -> float:
    """Return log(sum(exp(values))), for values of which some are finite."""
    top = values.max()
    return float(top + math.log(np.exp(values - top).sum()))


def root_of_falling(function: Callable[[float], float], low: float, high: float) -> float:
    """Return the root of a decreasing function, or the end beyond which rounding has put it."""
    from scipy.optimize import brentq

    if function(high) >= 0:
        return high
    if function(low) <= 0:
        return low
    return float(brentq(function, low, high, xtol=1e-16, maxiter=500))


def choose(log_weights: Floats, rng: np.random.Generator) -> Array:
    """Draw an index along the last axis, in proportion to the weights."""
    return (log_weights + rng.gumbel(size=log_weights.shape)).argmax(-1)
