"""Awkward versions of a good array. An entry point must give the right answer or a clear error."""

import contextlib
import warnings

import numpy as np

from divergia import ConvergenceError

# Words of NumPy, Numba or LAPACK, which name no argument of ours.
_OBSCURE = (
    "operands could not",
    "cannot reshape",
    "zero-size array",
    "matmul",
    "einstein",
    "out of bounds for",
    "values to unpack",
    "math domain",
    "empty sequence",
    "did not converge",
    "infs or NaNs",
    "inhomogeneous",
    "concatenat",
    "could not broadcast",
)


def same_values(good):
    """Yield `good` as users' programs may hold it."""
    frozen = good.copy()
    frozen.setflags(write=False)
    yield "read-only", frozen
    yield "strided", np.repeat(good, 2, axis=-1)[..., ::2]
    yield "reversed", good[::-1].copy()[::-1]
    yield "Fortran", np.asfortranarray(good)
    yield "big-endian", good.astype(good.dtype.newbyteorder(">"))
    yield "list", good.tolist()
    if (good == np.round(good)).all():
        yield "integer", good.astype(np.int64)
        if good.min() >= 0 and good.max() < 256:
            yield "bytes", good.astype(np.uint8)


def other_values(good):
    """Yield arrays that may or may not lie in the domain."""
    for kind, value in [("infinite", np.inf), ("-infinite", -np.inf), ("negative", -1.0)]:
        yield kind, _with_entry(good, value)
    yield "zero", np.zeros(good.shape)
    yield "huge", good * 1e150
    yield "tiny", good * 1e-150
    yield "largest", good / np.abs(good).max() * 1e308
    yield "subnormal", good / np.abs(good).max() * 1e-310
    yield "no rows", good[:0]
    yield "no columns", good[..., :0]
    yield "one row", good[:1]
    yield "one element", good[(slice(1),) * good.ndim]
    yield "a row short", good[:-1]
    yield "a column short", good[..., :-1]
    yield "an axis more", good[None]
    yield "an axis fewer", np.asarray(good[0])
    yield "scalar", np.asarray(good.flat[0])


def never_valid(good):
    yield "NaN", _with_entry(good, np.nan)
    yield "complex", good + 1j
    yield "text", np.full(good.shape, "a")
    yield "ragged", [[1.0, 2.0], [3.0]]


def stress(call, good, check, *, rtol=1e-9):
    """Run `call(array)`, which returns numbers, on every awkward version of `good`.

    `check(array, answer)` asserts, by independent means, that an answer is right. It sees every
    answer that is returned, so it also fails an input that should have been refused.
    """
    good = np.asarray(good, dtype=np.float64)
    expected = np.asarray(call(good.copy()))
    _judge(check, good, expected)
    for kind, array in same_values(good):
        with _naming(kind):
            floor = rtol * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(call(array), expected, rtol=rtol, atol=floor)
            np.testing.assert_array_equal(array, good, "the input was changed")
    for kind, array in other_values(good):
        with _naming(kind):
            answer = _answer_or_refusal(call, array.copy())
            if answer is not None:
                _judge(check, array, answer)
    for kind, array in never_valid(good):
        with _naming(kind):
            assert _answer_or_refusal(call, array) is None, "it was accepted"


def _answer_or_refusal(call, array):
    try:
        return np.asarray(call(array))
    except (ValueError, ConvergenceError) as error:
        refusal = error
    obscure = any(words in str(refusal) for words in _OBSCURE)
    # A message of ours may quote NumPy's, after naming the argument.
    if isinstance(refusal, np.linalg.LinAlgError) or (obscure and " must " not in str(refusal)):
        raise AssertionError("the error names no cause") from refusal
    return None


def _judge(check, array, answer):
    assert not np.isnan(answer).any(), "the answer has NaN"
    # The reference may overflow where the library does not.
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check(array, answer)


def _with_entry(good, value):
    array = good.copy()
    array.flat[array.size // 2] = value
    return array


@contextlib.contextmanager
def _naming(kind):
    try:
        yield
    except Exception as error:
        error.add_note(f"The input was: {kind}")
        raise
