"""Spheres as hyperplanes, one dimension up.

Lift each point to the graph of the generator. A sphere is then where a hyperplane cuts the graph,
and its ball is the part of the graph below that hyperplane.
"""

import math
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats, Mask
from divergia._core.threads import map_blocks, serial_blas
from divergia._core.validation import as_floats, as_number, check_finite
from divergia.divergences import BregmanDivergence, Divergence, DuallyFlat
from divergia.geometry.inputs import as_amounts, as_point, as_points, as_sided, as_stack

_BLOCK_ENTRIES = 1 << 17
# Two routes to one divergence may differ by this share of it.
_ACCURACY = 2e-12


class Hyperplane(NamedTuple):
    """The affine function <normal, u> + offset of the coordinates u that `lift` gives."""

    normal: Floats
    offset: float

    def __call__(self, coordinates: Array) -> Array:
        u, shape = as_floats(coordinates, "coordinates"), np.shape(self.normal)
        if u.shape[-len(shape) :] != shape:
            raise ValueError(f"coordinates have shape {u.shape}, but the normal has {shape}")
        check_finite(u, "coordinates")
        return np.tensordot(u, self.normal, len(shape)) + self.offset


def _lifting(divergence: Divergence | str, side: str) -> tuple[DuallyFlat, BregmanDivergence]:
    """Return the divergence, and the generator whose graph holds its spheres on `side`."""
    divergence = as_sided(divergence, side)
    if not isinstance(divergence, DuallyFlat):
        raise ValueError(
            f"spheres of {divergence!r} are not cut out by hyperplanes; those of Bregman, alpha "
            "and Representational divergences are"
        )
    return divergence, divergence.generator if side == "right" else divergence.generator.dual()


def _coordinates(divergence: DuallyFlat, side: str, points: Floats, name: str) -> Array:
    r = divergence.represent(points)
    coordinates = r if side == "right" else divergence.generator.grad(r)
    check_finite(coordinates, f"coordinates({name})")
    return coordinates


def lift(X: Array, *, divergence: Divergence | str, side: str = "right") -> tuple[Array, Array]:
    """Return the coordinates u and heights of points on the graph of the generator.

    On the right these are r = represent(X) and F(r); on the left, grad F(r) and its conjugate.

    Examples
    --------
    >>> lift([[1, 2], [3, 0]], divergence="squared-euclidean")[1]
    array([5., 9.])
    """
    flat, generator = _lifting(divergence, side)
    coordinates = _coordinates(flat, side, as_points(flat, X, "X"), "X")
    return coordinates.copy(), generator.F(coordinates)


@np.errstate(all="ignore")
def sphere_to_plane(
    center: Array, radius: float, *, divergence: Divergence | str, side: str = "right"
) -> Hyperplane:
    """Return the plane for which height - plane(u) = D(x : center) - radius at every lifted x.

    On the left side the divergence is D(center : x).

    Examples
    --------
    >>> sphere_to_plane([1, 2], 4, divergence="squared-euclidean")
    Hyperplane(normal=array([2., 4.]), offset=-1.0)
    """
    flat, generator = _lifting(divergence, side)
    u = _coordinates(flat, side, as_point(flat, center, "center"), "center")
    normal = generator.grad(u)
    check_finite(normal, "slope(center)")
    tangent = float(generator.F(u) - generator.inner(u, normal))
    if not math.isfinite(tangent):
        raise ValueError("center must be rescaled: the offset of its plane overflows")
    return Hyperplane(normal, tangent + as_number(radius, "radius", at_least=0))


@np.errstate(all="ignore")
def plane_to_sphere(
    plane: tuple[Array, float], *, divergence: Divergence | str, side: str = "right"
) -> tuple[Array, float]:
    """Return the centre and radius of the sphere that a plane (normal, offset) cuts out.

    The radius is negative if the plane passes under the graph. A plane parallel to no tangent
    plane has no centre, and is refused.

    Examples
    --------
    >>> plane_to_sphere(([2, 4], -1), divergence="squared-euclidean")
    (array([1., 2.]), 4.0)
    """
    flat, generator = _lifting(divergence, side)
    if not isinstance(plane, tuple | list) or len(plane) != 2:
        raise ValueError(f"plane must be a pair (normal, offset), got {plane!r}")
    normal, offset = as_floats(plane[0], "normal"), as_number(plane[1], "offset")
    flat.generator.domain.check_shape(normal.shape, "normal")
    check_finite(normal, "normal")
    u = generator.grad_inverse(normal)
    center = flat.represent_inverse(u if side == "right" else normal)
    r = flat.represent(center)
    slope = flat.generator.grad(r) if side == "right" else r
    if not np.allclose(slope, normal, 1e-6, 1e-9 * abs(normal).max() + 1e-15):
        raise ValueError(f"no tangent plane of {flat!r} has this normal, so no sphere has it")
    return as_point(flat, center, "center").copy(), float(generator.conjugate(normal)) + offset


def radical_hyperplane(
    centers: Array, radii: Array, *, divergence: Divergence | str, side: str = "right"
) -> Hyperplane:
    """Return the function (D(x : c0) - r0) - (D(x : c1) - r1) of two spheres, which is affine in u.

    Its zero set holds their intersection. For equal radii it is the bisector of the centres.

    Examples
    --------
    >>> radical_hyperplane([[0, 0], [2, 0]], [1, 1], divergence="squared-euclidean")
    Hyperplane(normal=array([4., 0.]), offset=-4.0)
    """
    flat, _ = _lifting(divergence, side)
    centers = as_stack(flat, centers, "centers")
    if len(centers) != 2:
        raise ValueError(f"centers must hold two points, got {len(centers)}")
    first, second = (
        sphere_to_plane(center, radius, divergence=flat, side=side)
        for center, radius in zip(centers, as_amounts(radii, 2, "radii"), strict=True)
    )
    return Hyperplane(second.normal - first.normal, second.offset - first.offset)


def in_union(
    X: Array, centers: Array, radii: Array, *, divergence: Divergence | str, side: str = "right"
) -> Mask:
    """Say for each X[i] whether D(X[i] : centers[k]) <= radii[k] for some k.

    On the left side the divergence is D(centers[k] : X[i]). A point that is on a sphere to within
    rounding, 2e-12 of the radius, is in its ball.

    Examples
    --------
    >>> in_union([[0], [1], [5]], [[0], [2]], [1, 1], divergence="squared-euclidean")
    array([ True,  True, False])
    """
    return _count_balls(X, centers, radii, divergence, side) > 0


def in_intersection(
    X: Array, centers: Array, radii: Array, *, divergence: Divergence | str, side: str = "right"
) -> Mask:
    """Say for each X[i] whether it is in every ball. The arguments are those of `in_union`."""
    inside: Mask = _count_balls(X, centers, radii, divergence, side) == len(centers)
    return inside


def _count_balls(
    X: Array, centers: Array, radii: Array, divergence: Divergence | str, side: str
) -> Floats:
    """Count the balls that hold each point. Blocks of `pairwise` are the half-space tests."""
    divergence = as_sided(divergence, side)
    centers, points = as_stack(divergence, centers, "centers"), as_points(divergence, X, "X")
    radii, shape = as_amounts(radii, len(centers), "radii"), centers.shape[1:]
    if points.shape[-len(shape) :] != shape:
        raise ValueError(f"X has shape {points.shape}, but the centres have shape {shape}")
    stack, right = points.reshape(-1, *shape), side == "right"
    pairs = divergence.pairs(stack, centers) if right else divergence.pairs(centers, stack)
    counts, height = np.empty(len(stack)), max(1, _BLOCK_ENTRIES // len(centers))

    def count(first: int, last: int) -> None:
        for start in range(first, last, height):
            rows = slice(start, min(last, start + height))
            values = pairs.block(rows, slice(None)) if right else pairs.block(slice(None), rows).T
            inside = values * (1 - _ACCURACY) <= radii
            counts[rows] = np.einsum("ik->i", inside, dtype=np.intp)

    with serial_blas():
        map_blocks(count, len(stack), len(centers) * pairs.cost)
    return counts.reshape(points.shape[: -len(shape)])
