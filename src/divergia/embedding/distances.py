"""`DistanceEmbedding`: points, and the curvature of their space, from a matrix of distances."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import eigh
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from divergia._core.arrays import Floats, Indices
from divergia._core.threads import serial_blas
from divergia._core.validation import (
    as_count,
    as_floats,
    as_generator,
    as_number,
    check_memory,
    check_nonnegative,
    refuse_where,
)
from divergia.embedding.stress import stress, to_points
from divergia.manifolds import Product, Stereographic
from divergia.manifolds.elementary import sin_ratio
from divergia.optimize import Iterate, minimize

# Curvatures to start from, where the greatest distance is 1. A sphere's is at most pi^2.
_FIRST_KAPPAS = (0.0, -10.0, 0.9 * math.pi**2, -80.0)
_TRIAL_STEPS = 60
_PATIENCE = 20
_ASYMMETRY = 1e-6
_COPIES, _BYTES_PER_COORDINATE = 12, 400
_MOST_KAPPA = 1e12


class _Fit(NamedTuple):
    stress: float
    tangents: Floats
    kappas: Floats
    n_iter: int
    converged: bool


class DistanceEmbedding(BaseEstimator):  # type: ignore[misc]
    """Minimise sum (dist(x_i, x_j) - D_ij)^2 over the points and the curvature of their space.

    Tree-like distances end in a hyperbolic space, and those on a globe in a sphere. Distances
    keep their units: multiplying them by c divides the curvature by c^2.

    Parameters
    ----------
    n_components : int or sequence of int
        The dimension. Several give a product of spaces, with a curvature each.
    kappa : float or sequence of float, optional
        Hold the curvatures at these values, in place of learning them.
    n_init : int
        Starts to try for each factor. The best after a few steps is followed to the end.
    max_iter : int
    tol : float
        Stop when 20 steps of L-BFGS lower `stress_` by less than this share of it, or than tol^2.
    random_state : int or Generator, optional

    Attributes
    ----------
    embedding_ : array of shape (n_points, total dimension)
    kappa_ : float, or an array for a product
    manifold_ : Stereographic or Product
        Its `dist` between rows of `embedding_` gives the fitted distances.
    stress_ : float
        The root of the squared errors' sum over the squared distances' sum.
    n_iter_ : int

    Examples
    --------
    >>> from divergia.manifolds import Sphere
    >>> x = Sphere(3).random_point(20, random_state=0)
    >>> model = DistanceEmbedding(2, random_state=0).fit(2 * Sphere(3).dist(x[:, None], x))
    >>> round(model.kappa_, 4)
    0.25
    """

    def __init__(
        self,
        n_components: int | Sequence[int] = 2,
        *,
        kappa: float | Sequence[float] | None = None,
        n_init: int = 4,
        max_iter: int = 3000,
        tol: float = 1e-3,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.kappa = kappa
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, distances: Any, y: None = None) -> Self:
        """Embed a square, symmetric matrix of distances with a zero diagonal."""
        dims = [as_count(dim, "n_components") for dim in np.ravel(self.n_components).tolist()]
        as_count(len(dims), "the length of n_components")
        n_starts = as_count(self.n_init, "n_init") * len(dims)
        max_iter, tol = as_count(self.max_iter, "max_iter"), as_number(self.tol, "tol", at_least=0)
        target, unit = _checked(distances)
        job = f"embedding {len(target):,} points in {sum(dims):,} dimensions"
        check_memory(_BYTES_PER_COORDINATE * len(target) * sum(dims), job, "use fewer dimensions")
        ends, held = np.cumsum([0, *dims]), self._held_kappas(len(dims), unit)
        rng = as_generator(self.random_state)
        starts = _starts(target, ends, None if held is None else held * unit * unit, n_starts, rng)

        def improve(start: _Fit, steps: int) -> _Fit:
            return _improve(start, ends, target, held is None, steps, tol)

        with serial_blas():
            trials = (improve(start, min(_TRIAL_STEPS * len(dims), max_iter)) for start in starts)
            best = min(trials, key=lambda fit: fit.stress)
            if not best.converged:
                best = improve(best, max_iter - best.n_iter)
        if not best.converged:
            message = f"the stress was still falling after {max_iter} steps; raise max_iter"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        kappas = best.kappas / unit / unit if held is None else held
        spaces = [Stereographic(dim, kappa) for dim, kappa in zip(dims, kappas, strict=True)]
        single = np.ndim(self.n_components) == 0
        self.manifold_ = spaces[0] if single else Product(*spaces)
        self.kappa_ = float(kappas[0]) if single else kappas
        self.embedding_ = unit * to_points(best.tangents, best.kappas, ends)[0]
        self.stress_, self.n_iter_ = best.stress, best.n_iter
        return self

    def fit_transform(self, distances: Any, y: None = None) -> Floats:
        """Fit, and return the points."""
        return self.fit(distances).embedding_.copy()

    def _held_kappas(self, n_factors: int, unit: float) -> Floats | None:
        if self.kappa is None:
            return None
        given = [as_number(kappa, "kappa") for kappa in np.ravel(self.kappa).tolist()]
        if len(given) not in (1, n_factors):
            raise ValueError(f"kappa must be one number or one for each of the {n_factors} factors")
        if (largest := max(map(abs, given))) * unit * unit > _MOST_KAPPA:
            raise ValueError(
                f"kappa must be within {_MOST_KAPPA / unit / unit:.3g} of 0 for distances up to "
                f"{unit:g}, got one of size {largest:g}"
            )
        return np.resize(given, n_factors)


def _checked(distances: Any) -> tuple[Floats, float]:
    """Return the distances over the greatest of them, and that."""
    size = math.prod(getattr(distances, "shape", ()))
    check_memory(8 * _COPIES * size, f"embedding {size:,} distances", "embed a sample")
    matrix = as_floats(distances, "distances")
    if matrix.ndim != 2 or not len(matrix) == matrix.shape[1] > 1:
        raise ValueError(
            f"distances must be a square matrix of two or more points, got shape {matrix.shape}"
        )
    check_nonnegative(matrix, "distances")
    unit = float(matrix.max())
    if not 1e-100 < unit < 1e100:
        raise ValueError(f"the greatest distance must lie between 1e-100 and 1e100, got {unit:g}")
    target = matrix / unit
    refuse_where(abs(target - target.T) > _ASYMMETRY, matrix, "distances", "must be symmetric")
    diagonal = np.diag(target.diagonal() > _ASYMMETRY)
    refuse_where(diagonal, matrix, "distances", "must have a zero diagonal")
    np.fill_diagonal(target, 0.0)
    return np.ascontiguousarray(target + target.T) / 2, unit


def _starts(
    target: Floats, ends: Indices, held: Floats | None, count: int, rng: np.random.Generator
) -> Iterator[_Fit]:
    n_factors, dim = len(ends) - 1, ends[-1]
    for trial in range(count):
        kappas = np.full(n_factors, _FIRST_KAPPAS[trial % len(_FIRST_KAPPAS)])
        if n_factors > 1 and trial:
            kappas = rng.choice(_FIRST_KAPPAS[1:3], n_factors)
        kappas = kappas if held is None else held
        if n_factors > 1 and trial:
            tangents, kappas = _share_axes(target, ends, kappas, held is None, rng)
        else:
            tangents = _classical_scaling(target, float(np.clip(kappas.mean(), -400, 400)), dim)
        # Noise parts points that the projection has merged; in later starts it explores.
        explores = trial >= (len(_FIRST_KAPPAS) if held is None else 1)
        tangents += rng.normal(0, 0.03 if explores else 1e-4, tangents.shape)
        # A curvature held far below 0 would put the start on the rim.
        reach = math.sqrt(max(-kappas.min(), 0) * np.vecdot(tangents, tangents).max())
        yield _Fit(math.inf, tangents / max(reach / 8, 1), kappas, 0, False)


def _classical_scaling(target: Floats, kappa: float, dim: int) -> Floats:
    """Return tangents at the most central point, exact for distances in a space of this kappa."""
    centre = np.argmin(np.vecdot(target, target))
    radii = target[centre]
    chords = (target * sin_ratio(np, kappa * target**2 / 4)) ** 2
    # The law of cosines, in chords.
    out, sines = chords[centre], radii * sin_ratio(np, kappa * radii**2)
    products = (out[:, None] + out - chords) / 2 - kappa / 4 * np.outer(out, out)
    sines[abs(sines) < 1e-12] = 1.0
    gram = np.clip(products / np.outer(sines, sines), -1, 1) * np.outer(radii, radii)
    return _stretched(_principal_axes(gram, dim), radii / 2)


def _share_axes(
    target: Floats, ends: Indices, kappas: Floats, learns: bool, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Deal the principal axes of flat scaling to the factors. A sphere takes one extra."""
    gram = target**2 / -2
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    axes = _principal_axes(gram, ends[-1] + len(kappas))
    tangents, kappas, used = np.empty((len(target), ends[-1])), kappas.copy(), 0
    for factor in rng.permutation(len(kappas)):
        place, round_ = slice(ends[factor], ends[factor + 1]), bool(kappas[factor] > 0)
        width = place.stop - place.start + round_
        part, used = axes[:, used : used + width], used + width
        if round_:
            if learns:
                # Arcs outrun chords, so flat scaling shows a sphere a third too large.
                kappas[factor] = 1.8 / max(np.vecdot(part, part).mean(), 1e-3)
            sine, radius = np.linalg.norm(part[:, 1:], axis=1), kappas[factor] ** -0.5
            part = _stretched(part[:, 1:], radius * np.arctan2(sine, part[:, 0]))
        tangents[:, place] = part / 2
    return tangents, kappas


def _principal_axes(gram: Floats, count: int) -> Floats:
    n = len(gram)
    values, vectors = eigh(gram, subset_by_index=(max(n - count, 0), n - 1), overwrite_a=True)
    axes = np.zeros((n, count))
    axes[:, : len(values)] = (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1]
    return axes


def _stretched(vectors: Floats, lengths: Floats) -> Floats:
    norms = np.linalg.norm(vectors, axis=1)
    return np.asarray(vectors * (lengths / np.where(norms > 0, norms, 1.0))[:, None])


def _improve(
    start: _Fit, ends: Indices, target: Floats, learns: bool, steps: int, tol: float
) -> _Fit:
    shape, n_factors = start.tangents.shape, len(start.kappas)
    whole = float(np.vdot(target, target)) / 2
    # A curvature moves every distance but only slightly; in this unit it is like a coordinate.
    unit = 100 / math.sqrt(len(target))
    history: list[float] = []

    def unpack(variables: Floats) -> tuple[Floats, Floats]:
        return variables[n_factors:].reshape(shape), start.kappas + unit * variables[:n_factors]

    def cost(variables: Floats) -> tuple[float, Floats]:
        value, by_tangent, by_kappa = stress(*unpack(variables), ends, target)
        return value / whole, np.append(learns * unit * by_kappa, by_tangent) / whole

    def stalled(iterate: Iterate) -> bool:
        history.append(math.sqrt(iterate.fun))
        gain = history[-_PATIENCE - 1] - history[-1] if len(history) > _PATIENCE else math.inf
        return gain <= tol * max(history[-1], tol)

    variables = np.append(np.zeros(n_factors), start.tangents)
    result = minimize(
        cost, variables, jac=True, tol=1e-12, max_iter=steps, callback=stalled, strict=False
    )
    n_iter = start.n_iter + result.n_iter
    return _Fit(math.sqrt(result.fun), *unpack(result.x), n_iter, result.n_iter < steps)
