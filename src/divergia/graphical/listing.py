"""Inference for q < 1 by listing the support, best configuration first."""

import math

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia.deformed import q_softmax
from divergia.graphical.law import Law, log_heights
from divergia.graphical.models import Model

_FIRST_BATCH = 64


class Listing(Law):
    """The best configurations found so far. Once `extend` says so, they are the whole support.

    Listing more can only raise theta, and so narrow the band of energies that the support spans.
    """

    method = "enumeration"

    def __init__(self, model: Model, q: float, log_theta: float | None) -> None:
        super().__init__(model, q, log_theta)
        self.count, self._log_total = 0, 0.0

    @property
    def log_total(self) -> float:
        return self._log_total

    @property
    def depth(self) -> float:
        """How far below the largest energy the support can reach."""
        log_theta = self.power * self._log_total if self.log_theta is None else self.log_theta
        return max(math.exp(-log_theta) / self.power, math.ulp(0.0))

    def extend(self, most: int) -> bool:
        """List up to `most` configurations, and say whether they hold the whole support."""
        while self.count <= most:
            asked = max(_FIRST_BATCH, 8 * self.count)
            # One more than the limit shows whether the support ends at it.
            asked = most + 1 if 2 * asked > most else asked
            states, deficits = self.model.tree.best(asked, -self.depth * (1 + 1e-9))
            if self.log_theta is None:
                probs = q_softmax(deficits, 1 - self.power)
            else:
                probs = np.exp(log_heights(deficits, self.log_theta, self.power))
            self._log_total = math.log(probs.sum() / probs[0])
            self.count = len(probs)
            if self.count < asked or probs[-1] == 0:
                self._states, self._probs = states, probs / probs.sum()
                return True
        return False

    def marginals(self) -> Floats:
        width = max(self.model.sizes)
        return np.array([np.bincount(column, self._probs, width) for column in self._states.T])

    def joint(self, scope: tuple[int, ...]) -> Floats:
        shape = [self.model.sizes[node] for node in scope]
        cells = np.ravel_multi_index(tuple(self._states[:, scope].T), shape)
        return np.asarray(np.bincount(cells, self._probs, math.prod(shape)), float).reshape(shape)

    def sample(self, size: int, rng: np.random.Generator) -> Indices:
        return np.asarray(self._states[rng.choice(self.count, size, p=self._probs)], np.intp)
