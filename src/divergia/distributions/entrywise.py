"""Formulas applied to each entry by kernels. NumPy would make dozens of passes for one of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Array, Floats, Indices, read_only
from divergia._core.compilation import formula, lean_kernel
from divergia._core.threads import map_blocks
from divergia.deformed import exp_excess, log_ratio


def entrywise(work: Callable[..., None], cost: float, *arrays: Array) -> Array:
    """Run `work(start, stop, out, *arrays)` on broadcast arrays. An entry takes `cost` ns."""
    out = np.empty(np.broadcast(*arrays).shape)
    map_blocks(work, out.size, cost, out.reshape(-1), *[spread(x, out.shape) for x in arrays])
    return out[()]


def spread(array: Array, shape: tuple[int, ...]) -> Floats:
    """Broadcast to `shape`, and flatten."""
    array = np.asarray(array, np.float64)
    return read_only(array if array.shape == shape else np.full(shape, array)).reshape(-1)


def log_ratios(p: Array, q: Array) -> Array:
    """Return log(p / q) to full relative accuracy."""
    return entrywise(_log_ratios, 1.0, p, q)


@lean_kernel
def _log_ratios(start: int, stop: int, out: Floats, p: Floats, q: Floats) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        out[i] = log_ratio(scalar, p[i], q[i])


def scaled_excess(scale: Array, t: Array) -> Array:
    """Return scale (exp(t) - 1 - t), for positive scales."""
    return entrywise(_scaled_excess, 2.0, scale, t)


@lean_kernel
def _scaled_excess(start: int, stop: int, out: Floats, scale: Floats, t: Floats) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        out[i] = _times_excess(scale[i], t[i])


@formula
def _times_excess(scale: float, t: float) -> Any:
    # exp(t) may overflow where the product does not.
    root = scalar.exp(t / 2)
    return scalar.where(t < 700, scale * exp_excess(scalar, t), scale * root * root)


def kl_terms(p: Array, q: Array, changes: Array) -> Array:
    """Return p log(p / q) - p + q, given q - p, which may be known better than q is."""
    return entrywise(_kl_terms, 3.0, p, q, changes)


@lean_kernel
def _kl_terms(start: int, stop: int, out: Floats, p: Floats, q: Floats, changes: Floats) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        out[i] = _kl_term(p[i], q[i], changes[i])


@formula
def _kl_term(p: float, q: float, change: float) -> Any:
    close = p * exp_excess(scalar, scalar.log1p(change / p))
    far = scalar.where(p > 0, p * (log_ratio(scalar, p, q) - 1) + q, q)
    return scalar.where(abs(change) < p / 2, close, far)


@lean_kernel
def find_labels(uniforms: Floats, thresholds: Floats, guide: Indices, out: Array) -> None:
    """Count the thresholds up to each draw. `guide` holds the counts at evenly spaced points."""
    for i in range(len(uniforms)):
        label = guide[np.uint64(uniforms[i] * len(guide))]
        while thresholds[np.uint64(label)] <= uniforms[i]:
            label += 1
        out[i] = label
