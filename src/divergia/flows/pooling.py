"""A table of flows cut down to what a reader can take in."""

from typing import Any

import numpy as np

from divergia._core.arrays import is_labelled
from divergia._core.validation import as_floats, check_memory, check_nonnegative
from divergia.flows.margins import ENTERING, LEAVING, MOST_VOTES

MOST_OPTIONS = 12


def pooled(flows: Any) -> Any:
    """Return an estimate's table as a DataFrame without empty options, at most 12 a side."""
    import pandas as pd

    table = flows if is_labelled(flows) else getattr(flows, "table", flows)
    mass = as_floats(table, "flows")
    if mass.ndim != 2:
        raise ValueError(f"flows must be an estimate or one table, got shape {mass.shape}")
    check_memory(16 * mass.size, "pooling the flows", "merge options first")
    check_nonnegative(mass, "flows")
    with np.errstate(over="ignore"):
        if not 0 < (total := mass.sum()) < 2 * MOST_VOTES:
            raise ValueError(f"flows must sum to more than 0 and at most 1e300, not {total:g}")
    axes = []
    for axis, (flag, extra) in enumerate((("entering", ENTERING), ("leaving", LEAVING))):
        names = [*map(str, table.axes[axis] if is_labelled(table) else range(len(mass)))]
        if not is_labelled(flows) and getattr(flows, flag, False):
            names[-1] = extra
        sizes, apart = mass.sum(axis=1), np.array(names) == extra
        kept = np.flatnonzero(sizes)
        if len(kept) > MOST_OPTIONS:
            order = kept[np.argsort(-np.where(apart, np.inf, sizes)[kept], kind="stable")]
            large, small = np.sort(order[: MOST_OPTIONS - 1]), order[MOST_OPTIONS - 1 :]
            kept = np.concatenate([large[~apart[large]], [len(mass)], large[apart[large]]])
            mass = np.vstack([mass, mass[small].sum(axis=0)])
            names.append(f"({len(small)} others)")
        axes.append([names[place] for place in kept])
        mass = mass[kept].T
    return pd.DataFrame(mass, *axes)
