"""The keywords that every transport call shares, checked once."""

from dataclasses import dataclass
from typing import Any

from divergia._core.validation import as_count, as_number, check_choice
from divergia.transport.regularisers import Regulariser, as_regulariser

# The first-order methods gain digits too slowly for Newton's tolerance: (tol, max_iter).
_DEFAULTS = {"newton": (1e-9, 2000), "mirror": (1e-4, 20_000), "subgradient": (1e-3, 200_000)}


@dataclass(frozen=True)
class Settings:
    """See `solve`. `softness` is 1/unbalanced, and 0 for exact margins."""

    reg: float
    regulariser: Regulariser
    max_divergence: float | None
    softness: float
    method: str
    tol: float
    max_iter: int
    strict: bool
    verbose: bool

    @property
    def exact(self) -> bool:
        return self.reg == 0 and self.max_divergence is None


def as_settings(
    *,
    reg: float = 0.0,
    divergence: Any = "kl",
    max_divergence: float | None = None,
    unbalanced: float | None = None,
    method: str | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    strict: bool = True,
    verbose: bool = False,
    **unknown: Any,
) -> Settings:
    for name in unknown:
        raise TypeError(f"transport has no option {name!r}; see help(divergia.transport.solve)")
    numbers = {"reg": reg, "max_divergence": max_divergence, "unbalanced": unbalanced}
    for name, number in numbers.items():
        if getattr(number, "requires_grad", False):
            raise ValueError(f"there is no gradient in {name}; pass {name}.detach()")
    reg, regulariser = as_number(reg, "reg", at_least=0), as_regulariser(divergence)
    method = "newton" if method is None else method
    check_choice(method, "method", _DEFAULTS)
    if max_divergence is not None:
        max_divergence = as_number(max_divergence, "max_divergence")
        if reg:
            raise ValueError("give reg or max_divergence, not both: each determines the other")
    softness = 0.0
    if unbalanced is not None:
        softness = 1 / as_number(unbalanced, "unbalanced", above=0)
        if not reg:
            raise ValueError("unbalanced transport needs reg > 0")
        if regulariser.renyi:
            raise ValueError(
                "unbalanced transport needs a KL or Tsallis regulariser: Renyi's divergence is "
                "defined at unit mass only"
            )
    if method != "newton" and (softness or not reg):
        raise ValueError(f"method={method!r} needs reg > 0 and exact margins")
    default_tol, default_max_iter = _DEFAULTS[method]
    tol = default_tol if tol is None else as_number(tol, "tol", above=0)
    max_iter = default_max_iter if max_iter is None else as_count(max_iter, "max_iter")
    return Settings(
        reg, regulariser, max_divergence, softness, method, tol, max_iter, strict, verbose
    )
