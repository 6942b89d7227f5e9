"""The one family of regularisers: every plan is a q-exponential of its reduced cost."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from divergia.divergences import KL, Divergence, Renyi, Tsallis, as_divergence


@dataclass(frozen=True)
class Regulariser:
    """Tsallis of index `q`, which is KL at 1; or, if `renyi`, Renyi of order `q`.

    With u = P/Q, the Tsallis plan at strength w is u = exp_(2-q)((f + g - C)/(q w)). The Renyi
    plan at `reg` is the Tsallis plan at w = reg/Z, where Z = sum Q u^q.
    """

    q: float
    renyi: bool = False


def as_regulariser(divergence: Any) -> Regulariser:
    """Read `divergence=`, and refuse one that does not give a convex problem of this family."""
    return _named(divergence) if isinstance(divergence, str) else _of(as_divergence(divergence))


@lru_cache(maxsize=64)
def _named(name: str) -> Regulariser:
    return _of(as_divergence(name))


def _of(chosen: Divergence) -> Regulariser:
    if isinstance(chosen, KL):
        return Regulariser(1.0)
    if isinstance(chosen, Tsallis) and chosen.q > 0:
        return Regulariser(float(chosen.q))
    if isinstance(chosen, Renyi) and 0 < chosen.alpha <= 1:
        return Regulariser(float(chosen.alpha), renyi=chosen.alpha < 1)
    raise ValueError(
        f"divergence={chosen!r} cannot regularise transport; choose KL, Tsallis with q > 0, or "
        "Renyi with 0 < alpha <= 1 (above 1 the problem is not convex)"
    )
