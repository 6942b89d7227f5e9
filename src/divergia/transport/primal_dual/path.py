"""What the primal-dual loop needs from a regulariser: a point on its central path.

A point has a plan P > 0 and a slack s > 0, and its Newton step is
dP = W (t y - v + df + dg) for a target t, where W, y and v depend on the regulariser. Steps are
taken in full, and an entry that would fall too far is held back alone. One step length for all
would let the worst of n m pairs, often of no mass at all, hold back the rest.
"""

from abc import ABC, abstractmethod

import numpy as np

from divergia._core.arrays import Floats, Mask
from divergia.transport.matrices import Stored
from divergia.transport.problem import Problem

# Sums by row and by column of P, W, W y and W v. Then, by row only: of P y, P s and W y^2, the
# distance from the path, and the Tsallis divergence.
MASS, DEGREE, PULL, PUSH, POWER, SLACK, CURVATURE, DRIFT, PENALTY, N_SUMS = range(10)
N_COLUMN_SUMS = POWER
# No step shrinks an entry of P or s below this share of itself.
KEPT = 0.05


class Point(ABC):
    """An iterate. `f` and `g` are as in `Solution`, and `target` is the last step's t.

    `scale` is the size of the slacks at the start.
    """

    f: Floats
    g: Floats
    target: Floats
    scale: Floats
    caution = 0.0

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.cost, Stored)
        n_problems, n, m = shape = problem.cost.shape
        self.problem, self.cost, self.reference = problem, problem.cost, problem.packed_reference()
        self.floor = np.where(problem.extent.row_floor < np.inf, problem.extent.row_floor, 0.0)
        self.weights = Stored(np.empty(shape))
        self.row_sums = np.zeros((N_SUMS, n_problems, n))
        self.column_sums = np.zeros((n_problems, N_COLUMN_SUMS, m))

    @abstractmethod
    def final_target(self, totals: Floats, tol: float) -> Floats:
        """Return the t at which the path ends, given the sums of `row_sums`."""

    @abstractmethod
    def strength(self) -> Floats:
        """Return the Tsallis strength that the potentials belong to."""

    @abstractmethod
    def ground(self) -> Floats:
        """Return the share (B, 1) of each column's weight to which rounding in the margins drains.

        More would stall the transfers between clusters of columns, and less would let rounding
        swing the potentials.
        """

    @abstractmethod
    def move(self, df: Floats, dg: Floats, target: Floats, todo: Mask) -> None:
        """Take a Newton step, and bring the weights and sums up to date."""

    def mend(self, f: Floats, todo: Mask) -> None:  # noqa: B027
        """Repair what rounding has done to a settled point whose certificate failed at `f`."""

    @abstractmethod
    def plan_factors(self) -> tuple[Floats, Floats, float]:
        """Return two arrays of rows, and a number, whose product is the plan.

        The plan is 0 where the first is. The second may be one row long.
        """

    @abstractmethod
    def plan(self, tol: float) -> Stored:
        """Return the plan. This uses up the point."""
