"""How a result reads at a prompt."""

from dataclasses import fields
from typing import Any

import numpy as np


def describe(result: Any) -> str:
    """Return a dataclass's repr, with bare NumPy scalars and only the ends of long arrays."""

    def shown(value: Any) -> str:
        return str(value) if isinstance(value, np.generic) else " ".join(repr(value).split())

    with np.printoptions(threshold=8, edgeitems=2):
        parts = [f"{f.name}={shown(getattr(result, f.name))}" for f in fields(result) if f.repr]
    return f"{type(result).__name__}({', '.join(parts)})"
