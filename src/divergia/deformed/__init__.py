"""The q-deformed calculus: logarithm, exponential, product, entropies and softmax."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from divergia.deformed.elementary import (
    box_cox,
    box_cox_inverse,
    exp_excess,
    log_ratio,
    log_span,
    polynomial,
)

__all__ = [
    "box_cox",
    "box_cox_inverse",
    "escort",
    "exp_excess",
    "exp_q",
    "log_q",
    "log_ratio",
    "log_span",
    "polynomial",
    "q_product",
    "q_quotient",
    "q_softmax",
    "renyi_entropy",
    "tsallis_entropy",
]

# Most kernels import this package, and their disk cache follows its imports. So the rest is lazy.
_HOMES = {
    "escort": "entropies",
    "exp_q": "log_exp",
    "log_q": "log_exp",
    "q_product": "products",
    "q_quotient": "products",
    "q_softmax": "softmax",
    "renyi_entropy": "entropies",
    "tsallis_entropy": "entropies",
}

if TYPE_CHECKING:
    from divergia.deformed.entropies import escort, renyi_entropy, tsallis_entropy
    from divergia.deformed.log_exp import exp_q, log_q
    from divergia.deformed.products import q_product, q_quotient
    from divergia.deformed.softmax import q_softmax
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
