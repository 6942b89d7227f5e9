"""The shape that every solver's answer has."""

from dataclasses import dataclass
from typing import Any, TypeVar

from divergia._core.errors import ConvergenceError


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """An answer and its verdict. Subclasses add the gap or residual that justified stopping.

    Attributes
    ----------
    converged : bool, or an array of them for a batch
        Whether the tolerance was met.
    n_iter : int, or an array of them for a batch
        Iterations taken.
    """

    converged: Any
    n_iter: Any


ResultT = TypeVar("ResultT", bound=Result)


def missed(result: ResultT, *, strict: bool, why: str) -> ResultT:
    """Raise for a result that missed its tolerance, or hand it back if the caller allows that."""
    if strict:
        raise ConvergenceError(f"{why}. Pass strict=False to get the answer reached.", result)
    return result
