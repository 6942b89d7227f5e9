"""Divergences by name, and the functions that take one."""

import inspect
from importlib import import_module

from divergia._core.arrays import Array
from divergia.divergences.base import Divergence

# How each is written, and its class. Names, not classes, since some classes take a name too.
NAMES = {
    "kl": "KL",
    "alpha:ALPHA": "Alpha",
    "beta:BETA": "Beta",
    "tsallis:Q": "Tsallis",
    "renyi:ALPHA": "Renyi",
    "hellinger": "Hellinger",
    "itakura-saito": "ItakuraSaito",
    "jensen-shannon": "JensenShannon",
    "jeffreys": "Jeffreys",
    "fisher-rao": "FisherRao",
    "squared-euclidean": "SquaredEuclidean",
    "log-det": "LogDet",
    "stein": "Stein",
    "affine-invariant": "AffineInvariant",
    "symmetrized:NAME": "Symmetrized",
}
_ALIASES = {
    "kullbackleibler": "kl",
    "js": "jensenshannon",
    "sqeuclidean": "squaredeuclidean",
    "symmetrised": "symmetrized",
}
_SPELLINGS = {name.lower(): spelling for spelling, name in NAMES.items()}


def as_divergence(divergence: Divergence | str) -> Divergence:
    """Return a divergence as it is, or build one from a name such as "kl" or "renyi:0.3".

    Case, spaces, hyphens and underscores in the name do not matter.

    Examples
    --------
    >>> as_divergence("Renyi:0.3"), as_divergence("symmetrized:beta:0.5")
    (Renyi(alpha=0.3), Symmetrized(base=Beta(beta=0.5)))
    """
    if isinstance(divergence, Divergence):
        return divergence
    if inspect.isclass(divergence) and issubclass(divergence, Divergence):
        name = divergence.__name__
        raise ValueError(f"divergence is the class {name}; pass an instance, {name}(...)")
    name, colon, parameter = str(divergence).partition(":")
    key = "".join(filter(str.isalnum, name.lower()))
    spelling = _SPELLINGS.get(_ALIASES.get(key, key))
    if spelling is None:
        raise ValueError(
            f"divergence must be a Divergence or one of {', '.join(NAMES)}; got {divergence!r}"
        )
    if bool(colon) != (":" in spelling):
        raise ValueError(f"divergence {divergence!r} must be written {spelling}")
    build = getattr(import_module("divergia.divergences"), NAMES[spelling])
    built: Divergence = build(parameter) if colon else build()
    return built


def pairwise(X: Array, Y: Array | None = None, *, divergence: Divergence | str) -> Array:
    """Return the matrix [i, j] = D(X[i] : Y[j]). Y defaults to X.

    Most entries come from a matrix product. Those whose rounding error could exceed 1e-12 of
    their value, such as near duplicates, are recomputed by the stable formula.

    Parameters
    ----------
    X, Y : arrays or tensors of shape (n, d) and (m, d), or (n, d, d) and (m, d, d) for matrices
    divergence : Divergence or str

    Returns
    -------
    (n, m) array: a differentiable tensor if X or Y is a tensor, and a lazy Dask array if either
    is a Dask array. It is float32 if the input is, and else float64.

    Examples
    --------
    >>> pairwise([[0.5, 0.5], [0.9, 0.1]], divergence="kl").round(4)
    array([[0.    , 0.5108],
           [0.3681, 0.    ]])
    """
    return as_divergence(divergence).pairwise(X, Y)
