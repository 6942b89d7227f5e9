"""The q-softmax: softmax, entmax and sparsemax as one map."""

import math

import numpy as np

from divergia._core.arrays import Array, is_single_precision, is_tensor, namespace
from divergia._core.validation import as_floats, as_number, refuse_where
from divergia.deformed.operands import axis_last
from divergia.deformed.softmax_kernels import softmax_rows


def q_softmax(scores: Array, q: float, *, axis: int = -1) -> Array:
    """Return p = exp_q(scores - alpha), with the alpha that makes p sum to 1 along `axis`.

    It is softmax at q = 1, sparsemax at q = 0, and (2 - q)-entmax between. For q < 1 low scores
    get exactly 0; for q > 1 the tail is a power law. A score of -inf is masked out. Tensors stay
    on their device, and can be differentiated twice.

    Examples
    --------
    >>> q_softmax([1.0, 0.5, -1.0], 0)
    array([0.75, 0.25, 0.  ])
    """
    q, xp = as_number(q, "q"), namespace(scores)
    single = is_single_precision(scores)
    if is_tensor(scores):
        array = scores.float() if single else scores.double()
    elif single and type(scores) is np.ndarray:
        array = scores.astype(np.float32, copy=False)
    else:
        array = as_floats(scores, "scores").astype(np.float32 if single else float, copy=False)
    rows = axis_last(array, "scores", axis)
    if rows.shape[-1] == 0:
        raise ValueError(f"scores must have an entry along axis {axis}")
    if is_tensor(scores):
        from divergia.deformed.autograd import differentiable_softmax

        p, valid = differentiable_softmax(rows, q)
    else:
        p, valid = softmax_rows(rows, q)
    if not valid:
        refuse_where(~(array < math.inf), array, "scores", "must be finite or -inf")
        top = xp.max(rows, axis=-1)
        refuse_where(top == -math.inf, top, "max(scores)", "must be finite in every row")
    return xp.moveaxis(p, -1, axis)
