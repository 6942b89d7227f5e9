"""q-Bregman priors on a factor, and the scalar equation that every update with one solves."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, Mask, is_chunked
from divergia._core.validation import as_floats, as_number
from divergia.decomposition.checks import as_nonnegative
from divergia.decomposition.lanes import as_table, row_loop
from divergia.decomposition.loss import general_term
from divergia.deformed import box_cox
from divergia.divergences import Beta
from divergia.divergences.terms import PowerTerm

# A root below this is returned as 0.
LEAST_ENTRY = 1e-300
_MOST_ROOT_STEPS = 100


@dataclass(frozen=True, eq=False)
class Prior:
    """The penalty strength * Beta(2 - index)(B : target) on a factor B.

    Index 0 is half the squared distance, 1 is KL and 2 is Itakura-Saito. An index below 1 gives
    exact zeros. One of 1 or more keeps B positive where `target` is, and 0 where it is 0.

    Parameters
    ----------
    strength : float
        Positive, in units of the loss.
    index : float
    target : float, or an array that broadcasts to the factor
        For the codes of a Dask array, it may be a Dask array too.
    """

    strength: float
    index: float = 1.0
    target: Array = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "strength", as_number(self.strength, "strength", above=0))
        object.__setattr__(self, "index", as_number(self.index, "index"))
        if not is_chunked(self.target):
            as_nonnegative(self.target, "target")

    def spread(self, shape: tuple[int, int]) -> Floats:
        """Return the target of a factor of this shape."""
        target = as_floats(self.target, "target")
        try:
            return np.broadcast_to(target, shape)
        except ValueError:
            raise ValueError(
                f"a prior's target has shape {target.shape}, but its factor has shape {shape}"
            ) from None

    def rows(self, shape: tuple[int, int], transposed: bool = False) -> Floats:
        """Return the target's rows for a factor of this shape: only one, if all are alike."""
        target = self.spread(shape[::-1]).T if transposed else self.spread(shape)
        return target[:1] if target.strides[0] == 0 else target


def check_prior(prior: object) -> None:
    if not isinstance(prior, Prior):
        raise ValueError(f"a prior must be a Prior(strength, index, target), got {prior!r}")


class Penalty(NamedTuple):
    """A prior in scaled units, with strength 0 for none. Its tables have one row or all."""

    strength: float
    q: float
    term: PowerTerm
    target: Floats
    # 1 for the entries that may be positive, and else 0.
    allowed: Floats

    def of_rows(self, chosen: Indices) -> "Penalty":
        target, allowed = (
            table if len(table) == 1 else table[chosen] for table in (self.target, self.allowed)
        )
        return self._replace(target=target, allowed=allowed)


_NO_TERM = general_term(Beta(2))


def as_penalty(
    prior: Prior | None,
    allowed: Mask,
    n_rows: int,
    *,
    unit: float = 1.0,
    log_loss_unit: float = 0.0,
    transposed: bool = False,
) -> Penalty:
    """Express a prior on a factor that is divided by `unit`, beside a loss that is scaled too."""
    if prior is None:
        return Penalty(0.0, 0.0, _NO_TERM, as_table(0.0 * allowed[:1]), as_table(1.0 * allowed))
    check_prior(prior)
    rank, index = allowed.shape[1], prior.index
    target = prior.rows((n_rows, rank), transposed)
    log_strength = math.log(prior.strength) + (2 - index) * math.log(unit) - log_loss_unit
    if abs(log_strength) > 300:
        raise ValueError("a prior's strength is out of all proportion to the loss; rescale it")
    if float(target.max()) > 1e100 * float(unit):
        raise ValueError("a prior's target is out of all proportion to its factor; rescale it")
    allowed = allowed & ((target > 0) | (index < 1))
    tables = as_table(target / unit), as_table(1.0 * allowed)
    return Penalty(math.exp(log_strength), index, general_term(Beta(2 - index)), *tables)


def penalty_values(penalty: Penalty, table: Floats) -> Array:
    """Return the penalty on each row of a factor, or a single 0 if there is none."""
    if penalty.strength == 0:
        return np.zeros(1)
    return penalty.strength * Beta(2 - penalty.q).evaluate(table, penalty.target)


class RowPenalty(NamedTuple):
    strength: float
    q: float
    target: Floats
    allowed: Floats


@row_loop
def penalty_of_row(penalty: Penalty, i: int) -> RowPenalty:
    target = penalty.target[min(i, len(penalty.target) - 1)]
    allowed = penalty.allowed[min(i, len(penalty.allowed) - 1)]
    return RowPenalty(penalty.strength, penalty.q, target, allowed)


@row_loop
def prior_slope(penalty: RowPenalty, k: int, entry: float) -> float:
    """Return strength * (log_q(entry) - log_q(target[k])), without their common constant."""
    target, power = penalty.target[k], 1 - penalty.q
    logs = math.log(max(entry, LEAST_ENTRY)) - math.log(target)
    # The target's share is then nothing, and its ratio to the entry might overflow.
    if target == 0 or power * logs > 100:
        return float(penalty.strength * entry**power / power)
    return float(penalty.strength * target**power * box_cox(np, logs, power))


@row_loop
def balance(
    penalty: RowPenalty, k: int, entry: float, push: float, pull: float, rise: float, fall: float
) -> float:
    """Return the b = u * entry at which push u**rise - pull u**fall + prior_slope(b) is 0.

    That sum must increase with b. It is read as push log(u) - pull if both powers are 0.
    """
    low, high = math.log(LEAST_ENTRY) - math.log(entry), math.log(1e100) - math.log(entry)
    # The first trial is the lower end, which settles the exact zeros. Then Newton's, in log(u).
    z = low
    for step in range(_MOST_ROOT_STEPS):
        b = entry * math.exp(z)
        if rise == 0 and fall == 0:
            value, slope = push * z - pull, push
        else:
            up = push * math.exp(min(rise * z, 600.0))
            down = pull * math.exp(min(fall * z, 600.0))
            value, slope = up - down, rise * up - fall * down
        value += prior_slope(penalty, k, b)
        if step == 0:
            if value >= 0:
                return 0.0
            z = 0.0
            continue
        low, high = (low, z) if value > 0 else (z, high)
        move = -value / (slope + penalty.strength * b ** (1 - penalty.q))
        if abs(move) < 1e-8:
            return b * math.exp(move)
        # Newton's steps crawl down the side of an exponential, so later ones take turns to bisect.
        crawling = step > 5 and step % 2 == 0 and abs(move) > 0.05
        z = z + move if low < z + move < high and not crawling else (low + high) / 2
    return entry * math.exp(z)
