"""The set of symmetric positive definite matrices."""

import numpy as np

from divergia._core.arrays import Array, Floats, to_numpy
from divergia.divergences.cholesky import cholesky
from divergia.divergences.domains import REAL, Domain, first_fault
from divergia.divergences.screening import EPSILON


@np.errstate(over="ignore")
def _check_spd(points: Array, name: str, tolerance: float) -> None:
    matrices = to_numpy(points)
    if matrices.shape[-1] != matrices.shape[-2]:
        raise ValueError(f"{name} must hold square matrices, but its shape is {matrices.shape}")
    REAL.check(matrices, name, tolerance)
    # Both tests are relative to the diagonal, so that the units of a variable do not matter.
    diagonal = matrices.diagonal(axis1=-2, axis2=-1)
    scales = np.sqrt(np.where(diagonal == 0, 1.0, abs(diagonal)))
    if not np.array_equal(matrices, matrices.mT):
        skewed = abs(matrices - matrices.mT) > tolerance * scales[..., None] * scales[..., None, :]
        if skewed.any():
            _, matrix = first_fault(skewed.any(axis=(-2, -1)), name)
            raise ValueError(
                f"{name} must hold symmetric matrices, but {matrix} is not; "
                "if rounding is the cause, use (A + A.T) / 2"
            )
    size = matrices.shape[-1]
    if _smallest_pivot(matrices, scales) ** 2 > 1e4 * size * EPSILON:
        return
    spectra = np.linalg.eigvalsh(matrices / scales[..., None] / scales[..., None, :])
    floors = size * EPSILON * abs(spectra).max(axis=-1, keepdims=True)
    faulty = (spectra <= floors).any(axis=-1)
    if faulty.any():
        place, matrix = first_fault(faulty, name)
        if (spectra[place] < -floors[place]).any():
            fault = f"has the eigenvalue {np.linalg.eigvalsh(matrices[place])[0]:.3g}"
        else:
            fault = f"has rank {(spectra[place] > floors[place]).sum()} of {size}"
        raise ValueError(
            f"{name} must hold positive definite matrices, but matrix {matrix} {fault}; shrink a "
            "covariance A towards the identity, as in 0.99 * A + 0.01 * trace(A) / n * eye(n)"
        )


def _smallest_pivot(matrices: Floats, scales: Floats) -> float:
    """Return the least scaled diagonal entry of the Cholesky factors, or 0 if one has none."""
    try:
        pivots = cholesky(matrices).diagonal(axis1=-2, axis2=-1)
    except np.linalg.LinAlgError:
        return 0.0
    return float((pivots / scales).min(initial=1.0))


SPD = Domain("spd", 2, _check_spd)
