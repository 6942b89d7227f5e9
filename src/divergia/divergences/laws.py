"""A check of the laws that any divergence must obey, for people who define their own."""

from collections.abc import Iterator

import numpy as np

from divergia._core.arrays import Array, Floats, to_numpy
from divergia._core.validation import as_number
from divergia.divergences.base import Divergence
from divergia.divergences.flat import BregmanDivergence, DuallyFlat
from divergia.divergences.names import as_divergence

# What a law says, and its two sides. The first axis of each runs over the points.
_Law = tuple[str, Floats, Floats]
_STEP = 1e-5


@np.errstate(all="ignore")
def check_laws(divergence: Divergence | str, points: Array, *, tol: float = 1e-6) -> None:
    """Raise an AssertionError that names the first law broken on these sample points.

    Any divergence must be 0 between equal points and positive between others, be symmetric if it
    says so, and agree with its own `pairwise`. A generator must match its gradient, Hessian,
    inverse gradient and conjugate, and a representation its inverse.

    Parameters
    ----------
    divergence : Divergence or str
    points : array of shape (n, d), or (n, d, d) for matrices
        A few distinct points, well inside the domain and well apart.
    tol : float
        The error allowed, relative to the largest entry of either side of a law.

    Examples
    --------
    >>> from divergia.divergences import Bregman
    >>> check_laws(Bregman(np.exp, np.exp), [[0.0, 1.0], [0.5, -1.0]])
    >>> check_laws(Bregman(np.square, lambda x: x), [[0.0, 1.0], [0.5, -1.0]])
    Traceback (most recent call last):
    AssertionError: Bregman(square) breaks a law near points[...]: grad is the gradient of F...
    """
    divergence, tol = as_divergence(divergence), as_number(tol, "tol", above=0)
    X = to_numpy(divergence.validate(points, "points"))
    if X.ndim != divergence.domain.ndim + 1 or len(X) < 2 or len(np.unique(X, axis=0)) < len(X):
        raise ValueError("points must be a stack of two or more distinct points")
    if abs(X).max() > 1e150:
        raise ValueError("points must be of moderate size, or the laws overflow")
    for law, found, expected in _laws(divergence, X):
        errors = abs(found - expected).reshape(len(X), -1).max(axis=1)
        allowed = tol * max(abs(found).max(), abs(expected).max())
        if not (errors <= allowed).all():
            worst = int(np.argmax(errors))
            raise AssertionError(
                f"{divergence!r} breaks a law near points[{worst}]: {law} "
                f"(error {errors[worst]:.3g}, allowed {allowed:.3g})"
            )


def _laws(divergence: Divergence, X: Floats) -> Iterator[_Law]:
    if isinstance(divergence, DuallyFlat):
        r = divergence.represent(X)
        yield "the representation is undone by its inverse", divergence.represent_inverse(r), X
        yield from _generator_laws(divergence.generator, r)
        through = divergence.generator(r[:, None], r)
        yield "D is its generator's divergence", divergence(X[:, None], X), through
    values = divergence(X[:, None], X)
    apart = 1 - np.eye(len(X))
    yield "D(p : p) is 0", values, values * apart
    yield "D(p : q) is positive", np.sign(values) * apart, apart
    yield "pairwise agrees with the call", divergence.pairwise(X), values
    if divergence.symmetric:
        yield "D is symmetric, as it says", values, values.T


def _generator_laws(bregman: BregmanDivergence, x: Floats) -> Iterator[_Law]:
    # The midpoint of two points has room to move either way, since the domain is convex.
    y = np.roll(x, 1, axis=0)
    middle, step = (x + y) / 2, _STEP * (x - y)
    ahead, behind = middle + step, middle - step
    slope = bregman.inner(2 * step, bregman.grad(middle))
    yield "grad is the gradient of F", slope, bregman.F(ahead) - bregman.F(behind)
    bend = bregman.hess_product(middle, 2 * step)
    yield "hess is the derivative of grad", bend, bregman.grad(ahead) - bregman.grad(behind)
    definition = bregman.F(x) - bregman.F(y) - bregman.inner(x - y, bregman.grad(y))
    yield "B(x : y) is F(x) - F(y) - <x - y, grad F(y)>", bregman(x, y), definition
    yield "B(x : y) is positive, so F is strictly convex", np.sign(definition), np.ones(len(x))
    eta = bregman.grad(x)
    yield "grad_inverse undoes grad", bregman.grad_inverse(eta), x
    legendre = bregman.inner(x, eta) - bregman.F(x)
    yield "conjugate is the Legendre transform of F", bregman.conjugate(eta), legendre
