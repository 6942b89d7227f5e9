"""The centroid of fixed points, and their divergences from it, as functions of the weights.

By duality, the centres of enclosing balls and l_p centres are such centroids.
"""

import math
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats, Indices
from divergia._core.errors import InfeasibleError
from divergia.divergences import Divergence, DuallyFlat
from divergia.divergences.screening import EPSILON
from divergia.geometry.centroids import find_centroid
from divergia.geometry.cost import Cost
from divergia.geometry.frame import Frame, sided
from divergia.geometry.projection import normalised, rescales_onto_simplex
from divergia.geometry.sample import Sample
from divergia.geometry.sets import Curve, Region, as_affine


class State(NamedTuple):
    """Weights that sum to 1, their centroid, and each point's divergence from it."""

    weights: Floats
    center: Floats
    values: Floats

    @property
    def mean(self) -> float:
        """The least weighted divergence of any centre, and so a lower bound on the radius."""
        mean = float(self.weights @ self.values)
        if math.isnan(mean):
            return float(self.weights @ np.where(self.weights == 0, 0.0, self.values))
        return mean


class Mixtures:
    """For any divergence that has a centroid."""

    # How many new points a step may take in, and whether weights may be negative.
    batch = 12
    signed = False

    def __init__(self, divergence: Divergence, side: str, points: Floats, region: Region) -> None:
        self.divergence, self.side, self.points, self.region = divergence, side, points, region

    def first(self) -> State:
        return self.at(np.full(len(self.points), 1 / len(self.points)))

    def at(self, weights: Floats) -> State:
        center = self._centroid(weights)
        return State(weights, center, self._values(center))

    def attempt(self, weights: Floats) -> State | None:
        """Do as `at` does, unless these weights leave the centroid undetermined."""
        try:
            return self.at(weights)
        except InfeasibleError:
            return None

    def exact(self, state: State) -> State:
        """Return `state` with the values that decide the certificate at full accuracy."""
        return state

    def noise(self, state: State) -> float:
        """Return how far the rounding of the centre may move a value."""
        return 8 * self._rounding(state.center) * math.sqrt(state.values.max())

    def _rounding(self, center: Floats) -> float:
        """Return r: rounding the centre moves a value v by about r sqrt(v)."""
        bend = float(self.divergence.evaluate(center, center * (1 + 1e-6)))
        return EPSILON * 1e6 * math.sqrt(2 * bend) if 0 < bend < math.inf else 0.0

    def factor(self, state: State, rows: Indices) -> Array:
        """Return B: moving weight t to the point rows[j] changes values[rows] by -t B B[j]."""
        used = state.weights > 0
        cost = Cost.of(self.divergence, self.side, self.points[used], state.weights[used])
        if cost.termwise and not isinstance(self.region, Curve):
            affine = as_affine(self.region, cost.domain, state.center.shape)
            live = (state.center != 0) | (not affine.nonnegative)
            bends = cost.curvature(state.center, diagonal=True)[live]
            if (bends > 0).all():
                pulls = (pull._replace(points=self.points[rows]) for pull in cost.pulls)
                slopes: Array = sum(pull.slopes(state.center) for pull in pulls)
                units = bends**-0.5
                return _tangential(slopes[:, live] * units, affine.A[:, live] * units)
        return self._factor_by_differences(state, rows)

    def _factor_by_differences(self, state: State, rows: Indices) -> Array:
        # Among nearly equal points, a short step would not move the centre past its rounding.
        step, changes = np.clip(math.sqrt(self.noise(state) / state.values.max()), 1e-5, 0.5), []
        for row in rows:
            weights = state.weights * (1 - step)
            weights[row] += step
            changes.append(state.values[rows] - self._values(self._centroid(weights), rows))
        gram = np.array(changes) / step
        # To second order, the move also raises every value by the same amount.
        return _root(gram + gram.diagonal()[:, None] * (step / (2 - step)))

    def _centroid(self, weights: Floats) -> Array:
        used = weights > 0
        sample = Sample(self.points[used], weights[used])
        return find_centroid(self.divergence, self.side, sample, self.region)

    def _values(self, center: Floats, rows: Indices | slice = slice(None)) -> Array:
        return sided(self.divergence, self.side, self.points[rows], center)


class FlatMixtures(Mixtures):
    """For a dually flat divergence: by the three-point identity, all values are one product."""

    batch = 48
    signed = True

    def __init__(self, divergence: DuallyFlat, side: str, points: Floats, region: Region) -> None:
        super().__init__(divergence, side, points, region)
        self._even = np.full(len(points), 1 / len(points))
        frame = Frame(divergence, side)
        mean = frame.mean(points, self._even)
        self.frame = frame.about(mean)
        self._flat = self.frame.primal(points).reshape(len(points), -1)
        # A bin that is empty in this centroid is empty in every centre of finite radius.
        dead = ~np.isfinite(self.frame.dual(mean) + self.frame.primal(mean)).ravel()
        self._dead = dead if dead.any() else None
        if self._dead is not None:
            self._flat = np.where(self._dead, 0.0, self._flat)
        self._anchor_at(self._even, mean if region is None else normalised(mean))

    def _anchor_at(self, weights: Floats, center: Floats) -> None:
        self._anchor = State(weights, center, self._values(center))
        self._anchor_slope = self._live(self.frame.dual(center))
        self._anchor_place = self._live(self.frame.primal(center))
        self._anchor_size = self._anchor.values.max()

    def _live(self, coordinates: Floats) -> Array:
        flat = coordinates.ravel()
        return flat if self._dead is None else np.where(self._dead, 0.0, flat)

    def first(self) -> State:
        return self._anchor

    def _free_centroid(self, weights: Floats) -> Array:
        used = (weights != 0).nonzero()[0]
        few = 4 * len(used) < len(weights)
        mean = weights[used] @ self._flat[used] if few else weights @ self._flat
        center = self.frame.from_primal(mean.reshape(self.points.shape[1:]))
        if self._dead is None:
            return center
        return np.where(self._dead.reshape(center.shape), self._anchor.center, center)

    def at(self, weights: Floats) -> State:
        center = self._free_centroid(weights)
        center = center if self.region is None else center / center.sum()
        tilt = self._anchor_slope - self._live(self.frame.dual(center))
        if not np.isfinite(tilt).all():
            inside = np.isfinite(center).all()
            values = self._values(center) if inside else np.full(len(weights), math.inf)
            return State(weights, center, values)
        values = self._flat @ tilt
        values += self._anchor.values
        between = self.frame.value(self._anchor.center, center)
        values += between - self._anchor_place @ tilt
        if values.max() < 1e-2 * self._anchor_size:
            # The terms have cancelled, and would again at every later step.
            self._anchor_at(weights, center)
            return self._anchor
        return State(weights, center, np.maximum(values, 0.0, out=values))

    def exact(self, state: State) -> State:
        rows = np.flatnonzero((state.weights != 0) | (state.values > 0.99 * state.values.max()))
        values = state.values.copy()
        values[rows] = self._values(state.center, rows)
        return state._replace(values=values)

    def _rounding(self, center: Floats) -> float:
        return self.frame.rounding(center)

    def factor(self, state: State, rows: Indices) -> Array:
        frame, center = self.frame, state.center
        free = center if self.region is None else self._free_centroid(state.weights)
        offsets = self._flat[rows] - self._live(frame.primal(free))
        if frame.powers:
            factor = offsets * np.sqrt(frame.stiffen(center, np.ones(len(center))))
            if self.region is not None:
                # Rescaling the centre takes out the direction in which its mass changes.
                factor -= np.outer(factor @ np.sqrt(center), np.sqrt(center))
                factor *= free.sum() ** (-frame.powers[0] / 2)
            wide = len(center) > 8 * len(rows)
            return np.transpose(np.linalg.qr(factor.T, "r")) if wide else factor
        few = len(rows) <= center.size
        probes = offsets if few else np.eye(center.size)
        gram = frame.stiffen(center, probes.reshape(-1, *center.shape)).reshape(probes.shape)
        return _root(gram @ offsets.T) if few else offsets @ _root(np.nan_to_num(gram))


def mixtures_of(divergence: Divergence, side: str, points: Floats, region: Region) -> Mixtures:
    if isinstance(divergence, DuallyFlat) and (
        region is None or (region == "simplex" and rescales_onto_simplex(divergence))
    ):
        return FlatMixtures(divergence, side, points, region)
    return Mixtures(divergence, side, points, region)


def _tangential(vectors: Floats, normals: Floats) -> Array:
    """Take from each row its part in the span of the normals."""
    if normals.size:
        return vectors - vectors @ np.linalg.pinv(normals) @ normals
    return vectors


def _root(gram: Floats) -> Array:
    """Return B with B B' = gram, less any negative part that rounding has left."""
    roots = np.sqrt(abs(gram.diagonal()))
    roots = np.where(roots > 0, roots, 1.0)
    spectrum, axes = np.linalg.eigh((gram + gram.T) / 2 / roots / roots[:, None])
    return roots[:, None] * axes * np.sqrt(np.maximum(spectrum, 0.0))
