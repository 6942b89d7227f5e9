"""Coding SPD matrices by the symmetrised-KL centre of weighted atoms, by Gauss-Newton steps.

With A and B the weighted means of the atoms and of their inverses, the centre M solves M B M = A.
All work is done in a frame F with F' M F = I and F' A F = inv(F) B inv(F)' = diag(s). There an
atom C moves the centre by (F' C F - inv(F' C F))[k, l] / (s[k] + s[l]), free of eigenvalue gaps.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.compilation import lean_kernel
from divergia._core.threads import map_blocks
from divergia.decomposition.lanes import as_table, combine, gram, row_loop, scatter, zero_table
from divergia.decomposition.quadratic import Quadratic, minimize_nonnegative

# Where many codes fit equally well, the start leans this much towards the nearer atoms.
_LOCALITY = 1e-3


class _Atoms(NamedTuple):
    # Each atom and its inverse, flattened into a row.
    rows: Floats
    # [0] holds the atoms and [1] their inverses, with one atom a lane.
    lanes: Floats
    counting: Any


class _Room(NamedTuple):
    means: Floats
    # Row k is column k of F, followed by row k of inv(F).
    frame: Floats
    scales: Floats
    # The datum and its inverse, in the frame.
    seen: Floats
    half: Floats
    signed: Floats
    jacobian: Floats
    stiffness: Floats
    vectors: Floats
    quadratic: Quadratic


class MatrixCodes(NamedTuple):
    codes: Floats
    losses: Floats
    # The gradient of each loss in its code, and that of their sum in the atoms.
    slopes: Floats
    atom_slopes: Floats


def code_matrices(
    pairs: Floats,
    atoms: Floats,
    *,
    allowed: Any = None,
    start: Floats | None = None,
    tol: float = 1e-12,
    enough: float = 0.0,
    max_iter: int = 200,
) -> MatrixCodes:
    """Code each matrix, given as a row of `with_inverses`, under Symmetrized(LogDet()).

    A search ends when a step promises less than `tol` times the loss, plus `enough`.
    """
    (rank, n, _), count = atoms.shape, len(pairs)
    flat = with_inverses(atoms)
    lanes = as_table(flat.T).reshape(2, n, -1)
    size = n * (n + 1) // 2 + 1
    fixed = _Atoms(as_table(flat), lanes, np.arange(max(rank, 2 * n * n, size), dtype=np.int32))
    mask = as_table(np.ones((1, rank)) if allowed is None else allowed)
    codes = zero_table(count, rank) if start is None else as_table(start)
    losses, slopes = np.empty(count), zero_table(count, rank)

    def block(first: int, last: int) -> Floats:
        room = _Room(
            zero_table(2 * n * n),
            np.empty((n, 2 * n)),
            np.empty(n),
            np.empty((3, n, n)),
            zero_table(2 * n, rank),
            np.empty(2 * n),
            zero_table(size, rank),
            np.empty(size),
            zero_table(4, rank),
            Quadratic.empty(rank),
        )
        pulls = zero_table(2 * n * n, rank)
        limits = tol, enough, max_iter, start is None
        _code_block(first, last, pairs, fixed, mask, *limits, room, codes, losses, slopes, pulls)
        return pulls

    pulls = sum(map_blocks(block, count, 20 * n**3 + 2 * n * rank * (n * n + rank)))
    direct, inverse = np.moveaxis(np.asarray(pulls)[:, :rank].reshape(2, n, n, rank), 3, 1)
    inverses = flat[:, n * n :].reshape(rank, n, n)
    return MatrixCodes(
        codes[:, :rank], losses, slopes[:, :rank], direct + inverses @ inverse @ inverses
    )


def center_roots(weights: Floats, atoms: Floats) -> Floats:
    """Return, for each row of weights, a matrix G for which G' G is the centre of the atoms."""
    count, n = len(weights), atoms.shape[-1]
    frames, means = np.empty((count, n, 2 * n)), weights @ with_inverses(atoms)
    map_blocks(_find_frames, count, 20 * n**3, means, frames, np.empty((count, n)))
    return frames[..., n:]


@lean_kernel
def _find_frames(first: int, last: int, means: Floats, frames: Floats, scales: Floats) -> None:
    for i in range(first, last):
        _find_frame(means[i], frames[i], scales[i])


def with_inverses(matrices: Floats) -> Floats:
    """Flatten each matrix and its inverse into a row."""
    inverses = np.linalg.inv(matrices)
    return np.stack([matrices, (inverses + inverses.mT) / 2], axis=1).reshape(len(matrices), -1)


@row_loop
def _find_frame(means: Floats, frame: Floats, scales: Floats) -> None:
    """Rotate the Cholesky factor of B until it diagonalises A, by one-sided Jacobi sweeps."""
    n = len(scales)
    for k in range(n):
        for j in range(n):
            total = means[n * n + k * n + j] if j >= k else 0.0
            for c in range(k if j >= k else 0):
                total -= frame[c, k] * frame[c, j]
            frame[k, j] = total if j < k else math.sqrt(total) if j == k else total / frame[k, k]
        scales[k] = 0.0
        for j in range(n):
            total = 0.0
            for c in range(k, n):
                total += frame[k, c] * means[j * n + c]
            frame[k, n + j] = total
            scales[k] += total * frame[k, j]
    for _ in range(30):
        worst = 0.0
        for p in range(n):
            for q in range(p):
                first, second = frame[p], frame[q]
                overlap = 0.0
                for j in range(n):
                    overlap += first[j] * second[n + j]
                gap, product = (scales[q] - scales[p]) / 2, scales[p] * scales[q]
                skew = overlap * overlap / product
                # At a lone atom any frame will do. Rounding must not pick one: steps depend on it.
                if not skew > 1e-31 or skew + gap * gap / product < 1e-24:
                    continue
                worst = max(worst, skew)
                tangent = overlap / (gap + math.copysign(math.sqrt(gap**2 + overlap**2), gap))
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                for j in range(2 * n):
                    x, y = first[j], second[j]
                    first[j], second[j] = cosine * (x - tangent * y), cosine * (y + tangent * x)
                scales[p] -= tangent * overlap
                scales[q] += tangent * overlap
        if worst < 1e-20:
            break
    for k in range(n):
        scales[k] = math.sqrt(scales[k])
        root = 1 / math.sqrt(scales[k])
        for j in range(n):
            frame[k, j] *= root
            frame[k, n + j] *= root / scales[k]


@row_loop
def _view_datum(pair: Floats, room: _Room) -> float:
    """Put a datum and its inverse into the frame, and return its loss."""
    frame, seen, half, n = room.frame, room.seen, room.signed, len(room.scales)
    value = 0.0
    for side in range(2):
        for k in range(n):
            for j in range(n):
                total = 0.0
                for c in range(n):
                    total += frame[k, side * n + c] * pair[(side * n + j) * n + c]
                half[j] = total
            for j in range(k + 1):
                total = 0.0
                for c in range(n):
                    total += frame[j, side * n + c] * half[c]
                seen[side, k, j] = seen[side, j, k] = total
            value += seen[side, k, k] - 1
    return value


@row_loop
def _linearize(atoms: _Atoms, room: _Room, slopes: Floats) -> None:
    """Fill `slopes` and the Gauss-Newton matrix.

    The centre ignores the scale of a code v, so it is linearised on the plane reach @ v = 1, where
    reach measures how far each atom is. The last row of the Jacobian holds that constraint.
    """
    frame, scales, seen, jacobian = room.frame, room.scales, room.seen, room.jacobian
    n, counting, half, signed = len(scales), atoms.counting, room.half, room.signed
    reach, spare = jacobian[-1], room.vectors[0]
    for j in range(len(reach)):
        reach[j] = slopes[j] = 0.0
    e = 0
    for k in range(n):
        combine(atoms.lanes[0], counting, n, frame[k], half)
        combine(atoms.lanes[1], counting, n, frame[k, n:], half[n:])
        combine(half, counting, 2 * n, frame[k], spare)
        for j in range(len(reach)):
            reach[j] += spare[j] / (2 * n * scales[k])
        for c in range(k + 1):
            share = 1 / (scales[k] + scales[c])
            for j in range(n):
                signed[j], signed[n + j] = share * frame[c, j], -share * frame[c, n + j]
            combine(half, counting, 2 * n, signed, jacobian[e])
            e += 1
    e = 0
    for k in range(n):
        for c in range(k + 1):
            twice = 1.0 if c == k else 2.0
            bend = (seen[0, k, k] + seen[1, k, k] + seen[0, c, c] + seen[1, c, c]) / 2
            slope, row = seen[1, k, c] - seen[0, k, c], jacobian[e]
            room.stiffness[e] = twice * bend
            for j in range(len(reach)):
                slopes[j] += twice * slope * row[j]
                row[j] += slope / bend * reach[j]
            e += 1
    room.stiffness[e] = 1.0
    gram(jacobian, counting, e + 1, room.stiffness, room.quadratic.hessian)


@row_loop
def _add_pulls(atoms: _Atoms, room: _Room, code: Floats, pulls: Floats) -> None:
    """Add each atom's share of the loss's gradients in A and, negated, in B."""
    frame, scales, seen, n = room.frame, room.scales, room.seen, len(room.scales)
    for k in range(n):
        for c in range(n):
            seen[2, k, c] = (seen[1, k, c] - seen[0, k, c]) / (scales[k] + scales[c])
    for a in range(2 * n):
        for k in range(n):
            total = 0.0
            for c in range(n):
                total += frame[c, a] * seen[2, k, c]
            room.signed[k] = total
        for b in range(n):
            total = 0.0
            for k in range(n):
                total += room.signed[k] * frame[k, a // n * n + b]
            room.means[a * n + b] = total
    scatter(pulls, atoms.counting, 2 * n * n, room.means, code)


@lean_kernel
def _code_block(
    first: int,
    last: int,
    pairs: Floats,
    atoms: _Atoms,
    mask: Floats,
    tol: float,
    enough: float,
    max_iter: int,
    cold: bool,
    room: _Room,
    codes: Floats,
    losses: Floats,
    slopes: Floats,
    pulls: Floats,
) -> None:
    rank, quadratic, reach = len(atoms.rows), room.quadratic, room.jacobian[-1]
    base, proposal, gradient = room.vectors[1], room.vectors[2], room.vectors[3]
    rounding = 1e-15 * len(room.scales)
    for i in range(first, last):
        code, allowed, starting = codes[i], mask[min(i, len(mask) - 1)], cold
        n_iter, share, bound, descent, final = 0, 0.0, math.inf, 0.0, False
        while True:
            # In the datum's own frame an exact code solves a linear system, which gives the start.
            if not starting:
                combine(atoms.rows, atoms.counting, rank, code, room.means)
            _find_frame(pairs[i] if starting else room.means, room.frame, room.scales)
            value = _view_datum(pairs[i], room)
            if share > 0 and not value <= bound + 0.1 * share * descent:
                # Back off to the minimum of the parabola through what is known.
                rise = value - bound - share * descent
                share *= min(0.7, max(0.1, -share * descent / (2 * rise))) if rise > 0 else 0.1
                if final or share < 1e-6:
                    share, final = 0.0, True
                for k in range(rank):
                    code[k] = (1 - share) * base[k] + share * proposal[k] if share > 0 else base[k]
                continue
            _linearize(atoms, room, slopes[i])
            if not starting and (final or n_iter >= max_iter or not value > enough):
                break
            combine(quadratic.hessian, atoms.counting, rank, code, gradient)
            for k in range(rank):
                gradient[k] -= reach[k] + (_LOCALITY if starting else 0.0)
                base[k] = proposal[k] = code[k]
                quadratic.slack[k] = 1e-11 * reach[k]
            minimize_nonnegative(quadratic, allowed, proposal, gradient)
            length = descent = 0.0
            for k in range(rank):
                length += reach[k] * proposal[k]
            for k in range(rank):
                code[k] = proposal[k] = proposal[k] / length
                descent += slopes[i, k] * proposal[k]
            if starting:
                starting = False
                continue
            # The last step is taken whole, for its zeros, unless it does harm.
            final = -descent <= tol * value + enough + rounding
            n_iter, share = n_iter + 1, 1.0
            bound = value + rounding * (1 + value) - (descent if final else 0.0)
        _add_pulls(atoms, room, code, pulls)
        total = 0.0
        for k in range(rank):
            total += code[k]
        for k in range(rank):
            code[k] /= total
            slopes[i, k] *= total
        losses[i] = 0.0 if value < 0 else value
