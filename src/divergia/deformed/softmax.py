"""The q-softmax: softmax, entmax and sparsemax as one map."""

import math

from divergia._core.arrays import Array, is_tensor, namespace
from divergia._core.validation import as_number, refuse_where
from divergia.deformed.operands import as_operand, as_rows, axis_back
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
    array = as_operand(scores, "scores")
    rows = as_rows(array, "scores", axis)
    if is_tensor(scores):
        from divergia.deformed.autograd import differentiable_softmax

        p, valid = differentiable_softmax(rows, q)
    else:
        p, valid = softmax_rows(rows, q)
    if not valid:
        refuse_where(~(array < math.inf), array, "scores", "must be finite or -inf")
        top = xp.max(rows, axis=-1)
        refuse_where(top == -math.inf, top, "max(scores)", "must be finite in every row")
    return axis_back(p, axis)
