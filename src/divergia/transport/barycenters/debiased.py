"""The debiased barycentre, by an interior-point method on the scaling of its plan to itself.

With K = exp(-C/reg), the loss over reg is, up to a constant, the least over d >= 0 of
d' K d/2 + psi(d), where psi is the plain barycentre's value under the prior d. That is convex if K
is positive semi-definite. At the optimum b = d K d, and b/d <= K d where both vanish. Many bins
often do, and the fixed-point iteration of Janati, Cuturi and Gramfort (2020) then crawls.
"""

import numpy as np

from divergia._core.arrays import Floats
from divergia.transport.barycenters.ascent import Ascent
from divergia.transport.barycenters.curvature import Curvature
from divergia.transport.barycenters.dual import Dual, Point

_MOST_STEPS = 150
# The plain barycentre that each step asks for is never solved more loosely than this.
_INNER_ERROR = 1e-6
_TO_BOUNDARY = 0.99


def self_kernel(cost: Floats, reg: float, slack: float) -> Floats:
    """Return K, refusing a cost under which the debiased loss is not a convex divergence.

    Costs that differ by `slack` count as equal.
    """
    n, m = cost.shape
    if n != m or max(np.abs(cost - cost.T).max(), np.ptp(cost.diagonal())) > slack:
        raise ValueError(
            "debias=True needs a cost between the same bins: square, symmetric and with a constant "
            "diagonal"
        )
    with np.errstate(over="ignore"):
        kernel: Floats = np.exp((cost[0, 0] - (cost + cost.T) / 2) / reg)
    kernel[kernel < 1e-100] = 0.0
    try:
        definite = np.isfinite(np.linalg.cholesky(kernel + (1e-9 + slack / reg) * np.eye(n))).all()
    except np.linalg.LinAlgError:
        definite = np.False_
    if not definite:
        raise ValueError(
            "debias=True needs exp(-cost/reg) to be positive semi-definite, as it is for Euclidean "
            "distances and their squares; lower reg, or pass debias=False"
        )
    return kernel


def self_values(kernel: Floats, a: Floats) -> Floats:
    """Return, for each row, the least of <C/reg + log P, P> over its plans to itself."""
    u = np.sqrt(a)
    # Each round at least halves the error, and the value's error is its square.
    for _ in range(40):
        u = np.sqrt(u * a / np.where(a > 0, u @ kernel, 1.0))
    mass = np.vecdot(u, u @ kernel)
    values: Floats = 2 * np.vecdot(a, np.log(np.where(a > 0, u, 1.0))) - np.log(mass)
    return values


def remove_bias(
    dual: Dual, phi: Floats, kernel: Floats, ascent: Ascent, tol: float
) -> tuple[Point, float, float]:
    """From the start `phi`, return the debiased barycentre, log(d' K d)/2, and its residual."""
    m = len(kernel)
    d = np.full(m, kernel.sum() ** -0.5)
    slack, centring = kernel @ d, 0.3

    def follow(d: Floats, phi: Floats, accuracy: float) -> Point:
        dual.log_prior = np.log(d)
        return ascent.settle(dual, dual.at(phi), accuracy)

    def merit(point: Point, d: Floats, barrier: float) -> float:
        return float(point.value + d @ kernel @ d / 2 - barrier * np.log(d).sum())

    point = follow(d, phi, _INNER_ERROR)
    for step in range(_MOST_STEPS + 1):
        own = d * (kernel @ d)
        residual = _residual(point, d, own)
        if residual <= tol or ascent.spent or step == _MOST_STEPS:
            break
        ascent.count(residual)
        barrier = max(centring * float(d @ slack), 0.1 * tol) / m
        curvature = Curvature(dual, point, 1e-3)
        # In relative changes of d, the Hessian of psi is diag(b) less b's response.
        hessian = d[:, None] * kernel * d - curvature.response()
        hessian.flat[:: m + 1] += point.b + d * slack
        descent = point.b - own + barrier
        change = np.linalg.solve(hessian, descent)
        slack_change = barrier / (d * slack) - 1 - change

        accuracy = min(max(0.1 * tol, 1e-3 * residual), _INNER_ERROR)
        ceiling = merit(point, d, barrier) + dual.noise(point) + point.error
        for length in _longest(change) * 0.5 ** np.arange(12):
            moved = d * (1 + length * change)
            trial = follow(moved, point.phi + curvature.step(np.log(moved / d)), accuracy)
            if merit(trial, moved, barrier) <= ceiling - 1e-4 * length * (descent @ change):
                break
        point, d = trial, moved
        slack = np.maximum(slack * (1 + _longest(slack_change) * slack_change), 0.01 * barrier / d)
        centring = max(0.1, (1 - min(length, _longest(slack_change))) ** 2)
    return point, float(np.log(own.sum())) / 2, residual


def _residual(point: Point, d: Floats, own: Floats) -> float:
    """Return the worst of the margins' errors, and of the mass that empty bins still call for."""
    wanted = (np.maximum(point.b - own, 0.0) / d) @ (point.b / d)
    return float(max(point.error, np.abs(own - point.b).sum(), wanted))


def _longest(change: Floats) -> float:
    """Return the longest step, up to 1, that keeps 1 + step * change safely positive."""
    return _TO_BOUNDARY / max(_TO_BOUNDARY, -float(change.min()))
