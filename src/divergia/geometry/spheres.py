"""`intersect_spheres`: the points at given divergences from given centres."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from divergia._core.arrays import Array, Floats, Mask, is_single_precision
from divergia._core.errors import ConvergenceError, InfeasibleError
from divergia._core.validation import as_count, as_generator, as_number, check_memory
from divergia.divergences import Divergence, DuallyFlat
from divergia.divergences.simplex import Linked
from divergia.geometry.cost import link_inverse
from divergia.geometry.frame import Frame, opposite, sided
from divergia.geometry.inputs import as_amounts, as_sided, as_stack, cast_like, without_doubling
from divergia.geometry.line import LEAST_BINS, chord
from divergia.geometry.multipliers import independent_rows, solve_multipliers
from divergia.geometry.multistart import Equations
from divergia.geometry.projection import nearest, normalised, rescales_onto_simplex
from divergia.geometry.section import Section
from divergia.geometry.sets import AffineSet, Curve, as_affine, as_region


@dataclass(frozen=True, eq=False)
class Intersection:
    """What some spheres have in common.

    Attributes
    ----------
    dim : int
        -1 if nothing, 0 for finitely many points, and otherwise the dimension of a surface.
    points : array
        The points, in lexicographic order, if `dim` is 0. Otherwise it has no rows.
    center, radius
        The intersection lies on this smaller sphere, provided that `center` has no empty bin.
        The radius is 0 if the spheres are tangent. Both are None if the intersection is empty,
        or was not found by `exhaustive` means.
    exhaustive : bool
        True if the spheres reduced to one sphere in a flat, so that no solution can be missing.
        False if their equations were solved from many starts.
    """

    dim: int
    points: Array
    center: Array = None
    radius: float | None = None
    exhaustive: bool = True
    _draw: Callable[[int, np.random.Generator], Array] | None = field(default=None, repr=False)

    def sample(self, n: int, random_state: int | np.random.Generator | None = None) -> Array:
        """Draw `n` points of the intersection. On a surface they are spread, but not uniformly."""
        count, rng = as_count(n, "n", at_least=0), as_generator(random_state)
        if self.dim < 0:
            raise ValueError("the spheres do not meet, so there is nothing to sample")
        size = math.prod(self.points.shape[1:])
        check_memory(100.0 * count * size, f"sampling {count} points", "draw fewer at a time")
        if self._draw is None:
            return rng.choice(self.points, count)
        return cast_like(self._draw(count, rng), self.points)


def intersect_spheres(
    centers: Array,
    radii: Array,
    *,
    divergence: Divergence | str,
    side: str = "right",
    on: str | AffineSet | None = None,
    tol: float | None = None,
) -> Intersection:
    """Find every x with D(x : centers[k]) = radii[k] for all k, or D(centers[k] : x) on the left.

    For Bregman and alpha divergences, and increasing functions of them, the differences of these
    equations are linear in a chart, which leaves one sphere in a flat. Any other divergence, and
    a set `on` that is not flat in that chart, is solved from many starts. So is a problem whose
    chart spans too many orders of magnitude to be solved in floating point; if nothing is found
    then, it raises ConvergenceError.

    Parameters
    ----------
    centers : array of shape (n, d), or (n, d, d) for matrices
    radii : array of shape (n,)
        Values of the divergence, not their roots.
    on : "simplex" or AffineSet, optional
    tol : float, optional
        The relative error that the radii may carry. It decides whether spheres are tangent, and
        whether surplus ones agree. By default 1e-12, or 1e-6 for float32.

    Examples
    --------
    >>> meeting = intersect_spheres([[0, 0], [6, 0]], [25, 25], divergence="squared-euclidean")
    >>> meeting.dim, meeting.points.round(9)
    (0, array([[ 3., -4.],
           [ 3.,  4.]]))
    """
    divergence = as_sided(divergence, side)
    region = as_region(on, "on", divergence.domain)
    if isinstance(region, Curve):
        raise ValueError("on cannot be a Curve here; intersect the spheres of a Curved divergence")
    known = as_stack(divergence, centers, "centers")
    sizes = as_amounts(radii, len(known), "radii")
    if tol is None:
        tol = 1e-6 if is_single_precision(centers) or is_single_precision(radii) else 1e-12
    tol = max(as_number(tol, "tol", at_least=0), 1e-14)
    affine = as_affine(region, divergence.domain, known.shape[1:])
    with np.errstate(all="ignore"):
        try:
            found = _intersect(Equations(divergence, side, known, sizes, affine), tol)
        except InfeasibleError:
            found = Intersection(-1, known[:0])
    flat = found.points.reshape(len(found.points), known[0].size)
    # Entries that differ only by rounding should not decide the order.
    order = np.lexsort((flat / (abs(flat).max(initial=0.0) or 1.0)).round(10).T[::-1])
    center = None if found.center is None else cast_like(found.center, centers)
    return replace(found, points=cast_like(found.points[order], centers).copy(), center=center)


def _intersect(given: Equations, tol: float) -> Intersection:
    """Choose a method. InfeasibleError means that the intersection is empty."""
    if not given.radii.all():
        return _only_at_a_center(given, tol)
    divergence, times = without_doubling(given.divergence)
    radii, region, in_doubt = given.radii / times, given.region, False
    if isinstance(divergence, Linked):
        radii = link_inverse(divergence, radii)
        divergence = divergence.inner
    if isinstance(divergence, DuallyFlat):
        frame = Frame(divergence, given.side)
        if divergence.symmetric:
            frame = Frame(divergence, "right")
        on_simplex = _is_unit_mass(region) and rescales_onto_simplex(divergence)
        if frame.linear or on_simplex or not len(region.b):
            reduced = replace(given, divergence=divergence, radii=radii)
            try:
                found = _reduce(frame, reduced, on_simplex, tol)
            except (InfeasibleError, ConvergenceError) as error:
                if isinstance(error, InfeasibleError) and not _is_steep(frame, given.centers):
                    raise
                in_doubt = True
            else:
                if found.radius and (on_simplex or divergence is not given.divergence):
                    # Every point of the intersection is equally far from the rescaled centre, too.
                    center = normalised(found.center) if on_simplex else found.center
                    radius = sided(given.divergence, given.side, found.sample(1, 0)[0], center)
                    return replace(found, center=center, radius=float(radius))
                return found
    dim, points = given.search(tol)
    if in_doubt and (dim < 0 or dim < given.centers[0].size - len(radii) - len(region.b)):
        raise ConvergenceError(
            "cannot tell what the spheres have in common: under this divergence, the centres' "
            "entries span too many orders of magnitude"
        )
    draw = partial(given.sample, tol=tol) if dim > 0 else None
    return Intersection(dim, points, exhaustive=False, _draw=draw)


def _is_steep(frame: Frame, centers: Floats) -> bool:
    """Say whether a chart spreads some bin of the centres so far that it may lose the answer."""
    if frame.powers is None or min(frame.powers) >= 0:
        return False
    spans = np.log(centers.max(0) / centers.min(0, where=centers > 0, initial=np.inf))
    return bool(max(map(abs, frame.powers)) * spans.max() > 12)


def _only_at_a_center(given: Equations, tol: float) -> Intersection:
    """A sphere of radius 0 is its centre."""
    point, region = given.centers[given.radii.argmin()], given.region
    values = sided(given.divergence, given.side, point, given.centers)
    products = region.A.reshape(len(region.b), point.size) * point.ravel()
    if (
        (abs(values - given.radii) > tol * given.radii).any()
        or (abs(products.sum(1) - region.b) > tol * abs(products).sum(1)).any()
        or (region.nonnegative and (point < 0).any())
    ):
        raise InfeasibleError
    return Intersection(0, point[None], point.copy(), 0.0)


def _reduce(frame: Frame, given: Equations, on_simplex: bool, tol: float) -> Intersection:
    """Find the flat of the radical hyperplanes, and its nearest point to the centres."""
    # Small spheres lead, and weigh more, so that a huge one does not drown their digits.
    order = given.radii.argsort()
    centers, radii, count = given.centers[order], given.radii[order], len(order)
    weights = np.maximum(radii[0] / radii, 1e-200)
    weights /= weights.sum()
    # The mean of the equations is a sphere about the centroid from the other side. Unlike any
    # one centre, that has an empty bin only where every solution must, or every centre does.
    across = Frame(frame.divergence, opposite(frame.side))
    anchor = across.mean(centers, weights)
    frame = frame.about(anchor)
    live, offsets = _live_entries(frame, anchor), across.value(centers, anchor)
    radius, size = float(weights @ (radii - offsets)), float(weights @ (radii + offsets))
    if not radius >= -tol * size or size == math.inf:
        return Intersection(-1, centers[:0])
    slopes = frame.dual(centers).reshape(count, -1)[:, live]
    start = frame.primal(anchor).ravel()[live]
    rows, shifts = slopes[1:] - slopes[0], (offsets - radii)[1:] - (offsets - radii)[0]
    errors = tol * ((offsets + radii)[1:] + offsets[0] + radii[0])
    if frame.linear and len(given.region.b):
        A = given.region.A.reshape(len(given.region.b), -1)[:, live]
        extra = A, given.region.b - A @ start, tol * abs(given.region.b)
    elif on_simplex and frame.powers:
        # In the lifted space, unit mass is one more hyperplane.
        bent = frame.powers[1] * radius / frame.stiffen(anchor, 1 / anchor)[anchor.argmax()]
        extra = (
            anchor[None, live],
            np.array([1 - anchor.sum() - bent]),
            np.array([tol * (1 + size)]),
        )
    else:
        extra = rows[:0], shifts[:0], errors[:0]
    rows, shifts, errors = map(np.concatenate, zip((rows, shifts, errors), extra, strict=True))
    slack = tol * size + 8 * frame.rounding(anchor) * math.sqrt(size)
    usual = LEAST_BINS <= anchor.size == len(rows) + 1 and anchor.all()
    if usual and (line := chord(frame, anchor, rows, shifts, radius, slack)):
        found = Intersection(0, line.points, line.nearest, radius - line.lowest)
        return _verified(found, frame, given, tol)
    errors += 1e-15 * (abs(rows) @ abs(start))
    kept = independent_rows(rows, shifts, errors)
    basis, change = _orthonormal(rows[kept], live)
    point, lowest, multipliers = _nearest_in_flat(
        frame, anchor, live, basis, change @ shifts[kept], radius + tol * size, given.region
    )
    freedom = len(start) if anchor.ndim == 1 else len(anchor) * (len(anchor) + 1) // 2
    freedom -= len(kept)
    if abs(radius - lowest) <= slack:
        return _verified(Intersection(0, point[None], point, 0.0), frame, given, tol)
    if radius < lowest or freedom <= 0:
        # Errors in the radii move the flat too. If they could explain the miss, look nearby.
        doubtful = abs(radius - lowest) <= slack + abs(multipliers @ change) @ errors[kept]
        nearby = given.solve_from(point, 2 * tol) if doubtful else None
        if nearby is None:
            raise InfeasibleError
        return Intersection(0, nearby[None], nearby, 0.0)
    section = Section(frame, anchor, radius, point, basis, live, given.region.nonnegative)
    if freedom == 1:
        found = Intersection(0, _ends_of_line(section, given, tol), point, radius - lowest)
    else:
        found = Intersection(freedom - 1, centers[:0], point, radius - lowest, _draw=section.sample)
    if not len(found.points if freedom == 1 else section.hits):
        raise InfeasibleError
    return _verified(found, frame, given, tol)


def _verified(found: Intersection, frame: Frame, given: Equations, tol: float) -> Intersection:
    """Hold an answer, and each later sample, against the equations that the chart may have lost.

    A steep chart can lose any of them. Any chart loses the unit mass beside a huge radius.
    """
    steep, on_simplex = _is_steep(frame, given.centers), _is_unit_mass(given.region)
    if not (steep or on_simplex):
        return found

    @np.errstate(all="ignore")
    def mend(points: Floats) -> Floats:
        """Polish the points that miss, and leave out those that cannot be."""
        sound = np.ones(len(points), bool)
        if steep and len(points):
            sound = given.hold_at(points, max(1e-8, 2 * tol))
        if on_simplex:
            sound &= abs(points.sum(1) - 1) <= 10 * tol * abs(points).sum(1)
        for k in np.flatnonzero(~sound):
            start = points[k] / points[k].sum() if on_simplex else points[k]
            if (polished := given.solve_from(start, 2 * tol)) is not None:
                points[k], sound[k] = polished, True
        return points[sound]

    def draw(count: int, rng: np.random.Generator) -> Array:
        points = given.centers[:0]
        for _ in range(8):
            if len(points) < count:
                points = np.concatenate([points, mend(found.sample(count - len(points), rng))])
        return np.concatenate([points, given.sample(count - len(points), rng, tol)])

    rough = found.sample(8, 0) if found.dim and steep else found.points
    points = mend(rough.copy())
    # Polishing must not move a point far: it might then be another solution, found twice.
    if len(points) < len(rough) or not (
        found.dim or (abs(points - rough) <= 1e-3 * abs(rough)).all()
    ):
        raise ConvergenceError("the chart has lost too many digits", rough)
    return replace(found, _draw=draw) if found.dim else replace(found, points=points)


def _is_unit_mass(region: AffineSet) -> bool:
    return bool(region.A.ndim == 2 and len(region.b) == 1 == region.b[0] and (region.A == 1).all())


def _live_entries(frame: Frame, anchor: Floats) -> Mask:
    """Return the entries in which a solution need not be 0."""
    if frame.powers is None:
        return np.ones(anchor.size, bool)
    live: Mask = anchor > 0
    if live.all() or frame.value(np.ones(1), np.zeros(1)) == math.inf:
        return live
    if frame.powers[0] <= 0:
        raise ValueError(
            f"bin {live.argmin()} is empty in every centre, which leaves these spheres no chart; "
            "drop that bin"
        )
    return np.ones(anchor.size, bool)


def _orthonormal(rows: Floats, live: Mask) -> tuple[Floats, Floats]:
    """Return an orthonormal basis over all entries, and the matrix that makes it from `rows`."""
    from scipy.linalg import qr
    from scipy.linalg.lapack import dtrtri

    basis = np.zeros((len(rows), len(live)))
    if not len(rows):
        return basis, np.zeros((0, 0))
    axes, triangle = qr(rows.T, mode="economic", check_finite=False)
    basis[:, live] = axes.T
    return basis, dtrtri(triangle)[0].T


def _nearest_in_flat(
    frame: Frame,
    anchor: Floats,
    live: Mask,
    basis: Floats,
    shifts: Floats,
    radius: float,
    region: AffineSet,
) -> tuple[Floats, float, Floats]:
    """Return the point of the flat nearest to the anchor, its value and its multipliers."""
    targets = basis @ np.where(live, frame.primal(anchor).ravel(), 0.0) + shifts
    if frame.linear and frame.powers is None:
        flat = AffineSet(basis.reshape(-1, *anchor.shape), targets, region.nonnegative)
        found, _ = nearest(frame.divergence, "left", anchor, flat)
        return found.point, found.value, found.parameter[: len(basis)]
    if live.all():
        found = solve_multipliers(frame, anchor, basis, targets)
        point = found.point
    else:
        part = frame if frame.unit is None else replace(frame, unit=frame.unit[live])
        found = solve_multipliers(part, anchor[live], basis[:, live], targets)
        point = np.zeros(len(anchor))
        point[live] = found.point
    value = float(frame.value(point, anchor))
    if not found.converged:
        # By weak duality, this bounds the value from below all over the flat.
        residual = targets - basis @ np.where(live, frame.primal(point).ravel(), 0.0)
        if value + found.parameter @ residual > radius:
            raise InfeasibleError
        raise ConvergenceError("the spheres are too ill conditioned to intersect", point)
    return point, value, found.parameter


def _ends_of_line(section: Section, given: Equations, tol: float) -> Floats:
    """Return the points, at most two, where a line meets the sphere."""
    direction = section.directions(1, np.random.default_rng(0))
    ends, hit = section.shoot(section.nearest, np.vstack([direction, -direction]))
    powers = section.frame.powers
    if powers and min(powers) < 0:
        # A steep chart crowds small entries against its end; their logarithms have room.
        for k in np.flatnonzero(~hit & np.isfinite(ends).all(1)):
            found = given.solve_from(ends[k], tol)
            if found is not None and not any(np.allclose(found, end, 1e-6, 0) for end in ends[hit]):
                ends[k], hit[k] = found, True
    points: Floats = ends[hit]
    return points
