"""Carry pandas labels through a solve, and align inputs by them."""

from typing import Any, NamedTuple

from divergia._core.arrays import Array, is_labelled

_MOST_NAMED = 6


class Labels(NamedTuple):
    """The pandas indexes of the rows and of the columns, where the input had them."""

    rows: Any = None
    columns: Any = None

    def on_plan(self, plan: Array) -> Array:
        if (self.rows is None and self.columns is None) or plan.ndim != 2:
            return plan
        import pandas as pd

        return pd.DataFrame(plan, index=self.rows, columns=self.columns, copy=False)


def on_vector(values: Array, index: Any) -> Array:
    """Label a vector, or a table with a row for each label."""
    if index is None:
        return values
    import pandas as pd

    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index=index)


def index_of(*values: Array) -> Any:
    """Return the row labels of the first value that has any."""
    return next((value.index for value in values if is_labelled(value)), None)


def aligned(value: Array, index: Any, name: str, owner: str, axis: int = 0) -> Array:
    """Put a labelled `value` in the order of `index`, which belongs to `owner`."""
    if index is None or not is_labelled(value) or value.axes[axis].equals(index):
        return value
    own = value.axes[axis]
    for labels, holder in ((own, name), (index, owner)):
        if labels.has_duplicates:
            repeated = listing(labels[labels.duplicated()].unique())
            raise ValueError(f"{name} cannot be aligned by label: {repeated} repeated in {holder}")
    missing, extra = index.difference(own, sort=False), own.difference(index, sort=False)
    if len(missing) or len(extra):
        faults = [f"lacks {listing(missing)}"] * bool(len(missing))
        faults += [f"also has {listing(extra)}"] * bool(len(extra))
        raise ValueError(
            f"{name} must have the labels of {owner}, but {' and '.join(faults)}; "
            f"pass {name}.to_numpy() to match by position"
        )
    return value.reindex(index, axis=axis)


def listing(names: Any) -> str:
    """Name the first few labels or positions."""
    shown = ", ".join(map(repr, names[:_MOST_NAMED].tolist()))
    return shown + (f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else "")
