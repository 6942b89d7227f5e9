"""Maximise the barycentre's dual: cheap accelerated sweeps, then Newton's method if they stall."""

from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.threads import serial_blas
from divergia.transport.anderson import Anderson
from divergia.transport.barycenters.curvature import Curvature
from divergia.transport.barycenters.dual import Dual, Histograms, Point

# Sweeps converge from a cold start at this share of the costs' spread.
_FIRST_REG = 3e-3
_COOLING = 3.0
_LEAST_STAGE_ERROR = 1e-7
_MOST_NEWTON_STEPS = 400
# With more rounding than this in the potentials, their exponentials have no digits left.
_MOST_NOISE = 0.01


class Ascent:
    """One run, which may take `max_iter` steps over all the duals that it is given."""

    def __init__(self, max_iter: int, report: Callable[..., None]) -> None:
        self.max_iter, self.report = max_iter, report
        self.n_iter, self.needs_newton = 0, False

    @property
    def spent(self) -> bool:
        return self.n_iter >= self.max_iter

    def count(self, error: float) -> None:
        self.n_iter += 1
        self.report(error=error)

    def cool(self, given: Histograms, reg: float, spread: float) -> Floats:
        """Return a start at `reg`, from loose solves at falling strengths."""
        a = given.a
        log_a = np.log(np.where(a > 0, a, 1.0))
        phi, stage = log_a, _FIRST_REG * spread
        while stage > 1.5 * reg and not self.spent:
            dual = Dual(given, stage)
            # Mass left misplaced now costs ever longer moves to mend as the strength falls.
            error = max((stage / spread) ** 1.25 * 4, _LEAST_STAGE_ERROR)
            point = dual.at(phi)
            if dual.noise(point) > _MOST_NOISE:
                raise ValueError(
                    f"reg={reg:g} is lost in the rounding of the costs that must be paid; raise it "
                    f"above {stage:.0e}"
                )
            phi = self.settle(dual, point, error).phi - log_a
            ratio = _COOLING if stage > 1.5 * _COOLING * reg else stage / reg
            phi, stage = log_a + ratio * (phi - np.vecdot(phi, a)[:, None]), stage / ratio
        return phi

    def settle(self, dual: Dual, point: Point, tol: float) -> Point:
        """Climb until the rows' error is at most `tol`, or no more can be done."""
        # As many sweeps as would pay for a few Newton steps.
        patience = 30 + len(dual.cost) // (1 if dual.gibbs.shared else 2)
        point = self._sweep(dual, point, tol, 3 if self.needs_newton else patience)
        if point.error <= tol or self.spent:
            return point
        self.needs_newton = True
        with serial_blas():
            return self._newton(dual, point, tol)

    def _sweep(self, dual: Dual, point: Point, tol: float, patience: int) -> Point:
        """Anderson's mixing of Bregman projections, while each `patience` steps gain a digit."""
        mixer, noise, move = Anderson(np.sqrt(dual.masses)), dual.noise(point), point.sweep
        milestone, deadline = point.error, self.n_iter + patience
        while point.error > tol and self.n_iter < min(deadline, self.max_iter):
            trial = dual.at(point.phi + move)
            self.count(trial.error)
            if mixer.known and not trial.value >= point.value - noise:
                move, mixer.known = point.sweep, 0
                continue
            point, move = trial, mixer.next_move(move, point.sweep, trial.sweep)
            if point.error < 0.1 * milestone:
                milestone, deadline = point.error, self.n_iter + patience
        return point

    def _newton(self, dual: Dual, point: Point, tol: float) -> Point:
        damping = 0.1
        for _ in range(_MOST_NEWTON_STEPS):
            if point.error <= tol or self.spent:
                break
            move = Curvature(dual, point, damping).step()
            slope = float(dual.w @ np.vecdot(dual.a - point.rows, move))
            for length in 0.5 ** np.arange(30):
                trial = dual.at(point.phi + length * move)
                if trial.value >= point.value + 0.1 * length * slope - dual.noise(point):
                    break
            damping = float(np.clip(damping * (0.3 if length == 1 else 1 / length), 1e-3, 1.0))
            # A sweep never descends, and mends the light bins that the line search cannot see.
            point = dual.at(trial.phi + trial.sweep)
            self.count(point.error)
        return point
