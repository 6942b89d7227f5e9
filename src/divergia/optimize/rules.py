"""The momentum and Adam updates, as plain functions of their state.

`minimize`, the torch optimisers and compiled kernels all take their steps from here. The
formulas run on scalars too. The steps take `geometry = manifold.unchecked(xp)`, and change
none of their arguments.
"""

from typing import NamedTuple

from divergia._core.arrays import Array, Namespace
from divergia._core.compilation import formula
from divergia.manifolds.base import Unchecked


class AdamSettings(NamedTuple):
    lr: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    amsgrad: bool = False


class AdamState(NamedTuple):
    """Running means, all 0 at first: the gradient, each factor's squared norm, and its peak."""

    mean: Array
    square: Array
    peak: Array


@formula
def blend(average: Array, sample: Array, decay: float) -> Array:
    """Return the next value of an exponential moving average."""
    return decay * average + (1.0 - decay) * sample


@formula
def bias_corrections(settings: AdamSettings, count: int) -> tuple[float, float]:
    """Return the total weights in Adam's two averages after `count` samples."""
    return 1.0 - settings.beta1**count, 1.0 - settings.beta2**count


@formula
def adam_rate(
    xp: Namespace,
    settings: AdamSettings,
    corrections: tuple[float, float],
    square: Array,
    peak: Array,
    squared_norm: Array,
) -> tuple[Array, Array, Array]:
    """Return a factor's rate, by which the step is -rate * mean, and its new square and peak."""
    square = blend(square, squared_norm, settings.beta2)
    peak = xp.where(peak > square, peak, square) if settings.amsgrad else square
    rate = settings.lr / corrections[0] / (xp.sqrt(peak / corrections[1]) + settings.eps)
    return rate, square, peak


def adam_step(
    geometry: Unchecked, x: Array, grad: Array, state: AdamState, count: int, settings: AdamSettings
) -> tuple[Array, AdamState]:
    """Take step number `count` (from 1) of Riemannian Adam, given the Riemannian gradient.

    Each factor of a product, each point of a batch and each Euclidean entry adapts on its own.

    References
    ----------
    Becigneul and Ganea, Riemannian adaptive optimization methods, 2019.
    """
    mean = blend(state.mean, grad, settings.beta1)
    corrections, squares = bias_corrections(settings, count), geometry.factor_squares(x, grad)
    rate, square, peak = adam_rate(
        geometry.xp, settings, corrections, state.square, state.peak, squares
    )
    y = geometry.retract(x, -rate * mean)
    return y, AdamState(geometry.transport(x, y, mean), square, peak)


@formula
def momentum_direction(
    velocity: Array, grad: Array, momentum: float, nesterov: bool
) -> tuple[Array, Array]:
    """Return the direction to step against, and the new velocity."""
    velocity = momentum * velocity + grad
    return (grad + momentum * velocity if nesterov else velocity), velocity


def momentum_step(
    geometry: Unchecked,
    x: Array,
    grad: Array,
    velocity: Array,
    lr: float,
    momentum: float,
    nesterov: bool = False,
) -> tuple[Array, Array]:
    """Take one step of Riemannian descent with momentum; return the point and its velocity."""
    direction, velocity = momentum_direction(velocity, grad, momentum, nesterov)
    y = geometry.retract(x, -lr * direction)
    return y, geometry.transport(x, y, velocity) if momentum else 0 * velocity
