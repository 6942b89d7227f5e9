"""Centroids that depend on the data only through an average of statistics."""

from dataclasses import dataclass

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.errors import ConvergenceError
from divergia.divergences import KL, Divergence, DuallyFlat, LogDet, Symmetrized
from divergia.divergences.flat import SIDES
from divergia.geometry import symmetrised
from divergia.geometry.cost import Cost, Pull, Solution
from divergia.geometry.frame import Frame
from divergia.geometry.inputs import as_sided
from divergia.geometry.projection import (
    minimise,
    nearest,
    normalised,
    rescales_onto_simplex,
    unsettled,
    warn_unless,
)
from divergia.geometry.sets import Region, as_region


@dataclass(frozen=True)
class Averaging:
    """The centroid of X is finish(the weighted mean of statistics(X) over its points).

    Get one from `averaging`. Both methods take float64 stacks with any leading axes, so one call
    finishes many clusters, and neither checks its input. The statistic of an empty bin may be
    infinite: leave out points of weight 0, and do not subtract statistics.
    """

    frames: tuple[Frame, ...]
    region: Region

    def statistics(self, points: Floats) -> Array:
        """Map points (..., *shape) to (..., *shape), or to (..., 2, *shape) if symmetrised.

        The result may be `points` itself.
        """
        if len(self.frames) == 1:
            return self.frames[0].primal(points)
        return np.stack([frame.primal(points) for frame in self.frames], axis=-1 - self._ndim)

    def finish(self, means: Floats) -> Array:
        """Map averaged statistics to centroids."""
        parts = [means] if len(self.frames) == 1 else np.moveaxis(means, -1 - self._ndim, 0)
        pairs = zip(self.frames, parts, strict=True)
        return self.settle([frame.from_primal(part) for frame, part in pairs])

    @property
    def _ndim(self) -> int:
        return self.frames[0].divergence.domain.ndim

    def settle(self, free: list[Floats]) -> Array:
        """Go from the free centroid of each frame to the answer."""
        closed = self._closed_form(*free)
        if closed is not None:
            return closed
        centers = np.empty(free[0].shape)
        for place in np.ndindex(centers.shape[: -self._ndim]):
            centers[place] = accepted(*self._search([center[place] for center in free])).point
        return centers

    def _closed_form(self, right: Floats, left: Floats | None = None) -> Array:
        frame, region = self.frames[0], self.region
        if left is None:
            if region == "simplex" and rescales_onto_simplex(frame.divergence):
                return normalised(right)
            if region == "simplex" and right.min() >= 0 and abs(right.sum(-1) - 1).max() < 1e-14:
                return right
            return right if region is None else None
        if isinstance(frame.divergence, KL) and region == "simplex":
            return symmetrised.jeffreys_on_simplex(right, left)
        if region is not None:
            return None
        if isinstance(frame.divergence, KL):
            return symmetrised.jeffreys(right, left)
        if frame.powers:
            return symmetrised.between_power_means(right, left, *frame.powers)
        return symmetrised.riccati(right, left) if isinstance(frame.divergence, LogDet) else None

    def _search(self, free: list[Floats]) -> tuple[Solution, bool]:
        if len(free) == 1:
            return nearest(self.frames[0].divergence, self.frames[0].side, free[0], self.region)
        pulls = (
            Pull(frame.divergence, frame.side, center[None], np.ones(1))
            for frame, center in zip(self.frames, free, strict=True)
        )
        return minimise(Cost(tuple(pulls)), self.region)


def averaging(
    divergence: Divergence | str, *, side: str = "right", on: Region = None
) -> Averaging | None:
    """Split `centroid` into statistics, an average and a finish, or return None if it has no split.

    Bregman, alpha and representational divergences have one, and so do their symmetrised forms.

    Examples
    --------
    >>> rule = averaging("kl", side="left")
    >>> rule.finish(rule.statistics(np.array([[1.0, 2.0], [4.0, 8.0]])).mean(0)).round(12)
    array([2., 4.])
    """
    divergence = as_sided(divergence, side)
    region = as_region(on, "on", divergence.domain)
    sides: tuple[str, ...] = (side,)
    while isinstance(divergence, Symmetrized):
        divergence, sides = divergence.base, SIDES
    if not isinstance(divergence, DuallyFlat):
        return None
    sides = ("right",) if divergence.symmetric else sides
    return Averaging(tuple(Frame(divergence, way) for way in sides), region)


def accepted(solution: Solution, unique: bool) -> Solution:
    """Raise if a search did not settle, and warn if it tied with another."""
    if not solution.converged:
        raise ConvergenceError(unsettled(solution), solution.point)
    warn_unless(unique)
    return solution
