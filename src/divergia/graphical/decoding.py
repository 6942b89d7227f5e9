"""The best path through a chain."""

import math
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, is_single_precision, read_only
from divergia._core.errors import InfeasibleError
from divergia._core.threads import map_blocks
from divergia._core.validation import as_floats, as_number, check_memory
from divergia.deformed import log_q
from divergia.graphical.lanes import WIDTH
from divergia.graphical.scores import COARSE_SCORE, chain_scores
from divergia.graphical.viterbi_kernel import decode

# Where every factor**(1 - q) is below this, log_q has rounded away three digits or more.
_SATURATED = 1e-3


def viterbi(unary: Array, pairwise: Array, *, q: float | None = None) -> tuple[Indices, Any]:
    """Maximise sum_t unary[t, x_t] + sum_t pairwise[x_t, x_(t+1)], and return (path, score).

    Parameters
    ----------
    unary : array of shape (..., T, K)
    pairwise : array of shape (K, K), or (..., T - 1, K, K), or (..., 1, K, K)
        Rows are the state left, and columns the state entered. Leading axes broadcast.
    q : float, optional
        If given, both arrays hold non-negative factors, and the path maximises their q-product.
        The score is then the sum of their log_q. Without it they hold additive scores, whose best
        path is the same for every q.

    An entry of -inf forbids that state or move, in either form. A factor of 0 does so only for
    q >= 1. Among tied paths, the one with the lowest last state wins, and so on backwards.

    Raises
    ------
    InfeasibleError
        If every path of some chain is forbidden.

    Examples
    --------
    >>> path, score = viterbi([[2, 0], [0, 1], [2, 0]], [[0, -1], [-1, 0]])
    >>> path.tolist(), float(score)
    ([0, 0, 0], 4.0)
    """
    nodes, moves = chain_scores(unary, pairwise, None if q is None else as_number(q, "q"))
    if q is None:
        paths, scores = best_paths(nodes, moves)
    else:
        nodes, node_shifts = _unsaturated(nodes, unary, float(q))
        moves, move_shifts = _unsaturated(moves, pairwise, float(q))
        paths, scores = best_paths(nodes, moves)
        steps = nodes.shape[-2]
        scores = np.asarray(scores + steps * node_shifts + _sum_over_moves(move_shifts, steps))
    if is_single_precision(unary) and is_single_precision(pairwise):
        with np.errstate(over="ignore"):
            return paths, scores.astype(np.float32)[()]
    return paths, scores[()]


def _unsaturated(scores: Floats, given: Array, q: float) -> tuple[Floats, Floats]:
    """Return scores less a constant for each matrix, which moves no path, and those constants.

    log_q levels off at 1 / (q - 1), so it cannot tell tiny factors apart for q < 1, or huge ones
    for q > 1. But log_q(f) = log_q(r) + r**(1 - q) log_q(f / r), and the last term can.
    """
    # One entry alone usually shows that a matrix is far from levelling off.
    if q == 1 or (abs((1 - q) * scores[..., 0, 0]) < 1 - _SATURATED).all():
        return scores, np.zeros(scores.shape[:-2])
    factors, axes = as_floats(given, "factors").reshape(scores.shape), (-2, -1)
    if q < 1:
        scales = factors.max(axes, keepdims=True)
    else:
        scales = factors.min(axes, keepdims=True, where=factors > 0, initial=math.inf)
    scales = np.where((scales > 0) & (scales < math.inf), scales, 1.0)
    scales = np.where((1 - q) * np.log(scales) < math.log(_SATURATED), scales, 1.0)
    if (scales != 1).any():
        allowed = scores > -math.inf
        rest = scales ** (1 - q) * log_q(np.where(allowed, factors / scales, 1.0), q)
        scores = np.where(allowed, rest, -math.inf)
    return scores, np.asarray(log_q(scales[..., 0, 0], q))


def _largest(values: Floats) -> float:
    """On one number, NumPy's reduction would take a fifth of a short chain's time."""
    return float(values.item() if values.size == 1 else values.max(initial=0.0))


def _common_offsets(pairwise: Floats) -> Floats:
    """Return any large score that all of a matrix's moves share, which would hide the states'."""
    least = pairwise.min((-2, -1), where=pairwise > -math.inf, initial=math.inf)
    offsets = np.minimum(np.maximum(least, 0.0), pairwise.max((-2, -1)))
    return np.where((abs(offsets) > COARSE_SCORE) & np.isfinite(offsets), offsets, 0.0)


def _sum_over_moves(shifts: Floats, steps: int) -> Array:
    """Add up a constant for each move, or one that all of them share."""
    return shifts.sum(-1) * (steps - 1 if shifts.shape[-1] == 1 else 1)


def best_paths(unary: Floats, pairwise: Floats) -> tuple[Indices, Floats]:
    """Decode checked scores, of shapes (..., T, K) and (..., T - 1 or 1, K, K)."""
    steps, n = unary.shape[-2:]
    leading = unary.shape[:-2], pairwise.shape[:-3]
    try:
        batch = np.broadcast_shapes(*leading) if leading[1] else leading[0]
    except ValueError:
        raise ValueError(
            f"the batch shapes of unary and pairwise must broadcast, got {leading[0]} and "
            f"{leading[1]}"
        ) from None
    count = math.prod(batch)
    check_memory(8.0 * steps * (n + count), "decoding", "decode fewer or shorter chains")
    # A score that a whole matrix shares shows in its first entry.
    if _largest(abs(pairwise[..., 0, 0])) > COARSE_SCORE:
        offsets = _common_offsets(pairwise)
        if offsets.any():
            with np.errstate(over="ignore"):
                paths, scores = best_paths(unary, pairwise - offsets[..., None, None])
                return paths, np.asarray(scores + _sum_over_moves(offsets, steps))
    sources = np.zeros((*batch, 2), np.intp)
    for k, shape in enumerate(leading):
        if shape:
            sources[..., k] = np.arange(math.prod(shape)).reshape(shape)
    tables = (
        read_only(unary).reshape(math.prod(leading[0]), steps, n),
        read_only(pairwise).reshape(math.prod(leading[1]), *pairwise.shape[-3:]),
        sources.reshape(count, 2),
    )
    paths, scores = np.empty((count, steps), np.intp), np.empty(count)

    def work(start: int, stop: int) -> None:
        decode(start, stop, *tables, np.empty(steps * n + WIDTH), paths, scores)

    map_blocks(work, count, steps * (10 + n * (2 + n / 30)))
    if math.isnan(_largest(scores)):
        place = np.argwhere(np.isnan(scores).reshape(batch))[0].tolist()
        raise InfeasibleError(f"every path is forbidden{f' in chain {place}' if place else ''}")
    return paths.reshape(*batch, steps), scores.reshape(batch)
