"""The sets to which a centre can be confined."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.validation import as_count, as_floats, as_generator, check_finite, refuse_where
from divergia.divergences.custom import check_functions
from divergia.divergences.domains import SIMPLEX, Domain


class NotUniqueWarning(UserWarning):
    """Several different points are equally good, and one of them was returned."""


@dataclass(frozen=True, eq=False)
class AffineSet:
    """The points c of a divergence's domain with <A[k], c> = b[k] for every k.

    Parameters
    ----------
    A : array of shape (m, d), or (m, n, n) for matrices
        Rows may be redundant.
    b : array of shape (m,)
    nonnegative : bool
        Ask for c >= 0 even where the domain does not.
    """

    A: Floats
    b: Floats
    nonnegative: bool = False

    def __post_init__(self) -> None:
        A, b = as_floats(self.A, "A"), as_floats(self.b, "b")
        if b.ndim == 0:
            A, b = A[None], b[None]
        if b.ndim != 1 or A.ndim < 2 or len(A) != len(b):
            raise ValueError(
                f"A must have one row for each entry of b, but their shapes are {A.shape} and "
                f"{b.shape}"
            )
        check_finite(A, "A")
        check_finite(b, "b")
        object.__setattr__(self, "A", A)
        object.__setattr__(self, "b", b)


@dataclass(frozen=True, eq=False)
class Curve:
    """The curve or surface of the points embedding(u), for vectors u of k parameters.

    Give `bounds`, `start` or both. The search restarts from points spread within the bounds, or
    around the start where a bound is infinite.

    Parameters
    ----------
    embedding : callable
        From one vector u to one point. Where that is outside the domain, u is avoided.
    bounds : (low, high), or k such pairs, optional
        Limits of the parameters, which may be infinite.
    start : array of shape (k,) or (count, k), optional
        Parameters from which to search.
    jacobian : callable, optional
        From u to the derivative of the embedding, with the parameters along the last axis.
        By default it is taken by differences.
    restarts : int
        How many further searches to make.
    random_state : int or Generator
    """

    embedding: Callable[[Floats], Array]
    bounds: Array = None
    start: Array = None
    jacobian: Callable[[Floats], Array] | None = None
    restarts: int = 8
    random_state: int | np.random.Generator | None = 0

    def __post_init__(self) -> None:
        check_functions(embedding=self.embedding)
        if self.jacobian is not None:
            check_functions(jacobian=self.jacobian)
        if self.bounds is None and self.start is None:
            raise ValueError("a Curve needs bounds or a start, to say where its parameters lie")
        as_count(self.restarts, "restarts", at_least=0)
        as_generator(self.random_state)
        bounds = (-np.inf, np.inf) if self.bounds is None else self.bounds
        bounds = np.atleast_2d(as_floats(bounds, "bounds"))
        if bounds.ndim != 2 or bounds.shape[1] != 2 or not (bounds[:, 0] < bounds[:, 1]).all():
            raise ValueError(f"bounds must be pairs (low, high) with low < high, got {self.bounds}")
        start = np.empty((0, len(bounds))) if self.start is None else self.start
        start = np.atleast_2d(as_floats(start, "start"))
        if start.ndim != 2 or not start.shape[1] or len(bounds) not in (1, start.shape[1]):
            raise ValueError(f"start has shape {start.shape}, but there are {len(bounds)} bounds")
        check_finite(start, "start")
        outside = (start < bounds[:, 0]) | (start > bounds[:, 1])
        refuse_where(outside, start, "start", "must lie within the bounds")
        object.__setattr__(self, "bounds", np.broadcast_to(bounds, (start.shape[1], 2)))
        object.__setattr__(self, "start", start)


Region: TypeAlias = str | AffineSet | Curve | None


def as_region(region: Region, name: str, domain: Domain) -> Region:
    """Check `region`. None means the whole domain, which may itself be the simplex."""
    if region is None:
        return "simplex" if domain == SIMPLEX else None
    if isinstance(region, AffineSet | Curve):
        return region
    if not isinstance(region, str) or region != "simplex":
        raise ValueError(f"{name} must be 'simplex', an AffineSet or a Curve, got {region!r}")
    if domain.ndim != 1:
        raise ValueError(f"{name}='simplex' is for vectors; fix a trace by AffineSet(eye(n), 1)")
    return region


def as_affine(region: str | AffineSet | None, domain: Domain, shape: tuple[int, ...]) -> AffineSet:
    """Write out every constraint, those that the domain implies last."""
    if region is None:
        A, b, nonnegative = np.empty((0, *shape)), np.empty(0), False
    elif isinstance(region, str):
        return AffineSet(np.ones((1, *shape)), np.ones(1), nonnegative=True)
    else:
        A, b, nonnegative = region.A, region.b, region.nonnegative
    if A.shape[1:] != shape:
        raise ValueError(f"rows of A have shape {A.shape[1:]}, but points have shape {shape}")
    if domain.ndim == 2:
        if nonnegative:
            raise ValueError("nonnegative=True is for vectors, not matrices")
        A = (A + A.mT) / 2
    if domain == SIMPLEX:
        A, b = np.vstack([A, np.ones(shape)]), np.append(b, 1.0)
    return AffineSet(A, b, nonnegative or domain.name in ("cone", "simplex"))
