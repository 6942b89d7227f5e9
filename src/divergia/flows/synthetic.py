"""Simulated electorates, whose true flows are known."""

from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.validation import as_count, as_generator, as_number, check_memory

# In log odds. Beyond this the voters' own opinions would be lost in rounding.
_STRONGEST = 1e6


class Electorate(NamedTuple):
    """Two results by unit, and the true table of the voters who took part in both."""

    before: Floats
    after: Floats
    truth: Floats


def simulate(
    n_units: int = 60,
    n_before: int = 6,
    n_after: int = 6,
    *,
    voters: int = 600,
    loyalty: float = 2.5,
    segregation: float = 0.3,
    context: float = 1.0,
    shift: float = 0.5,
    swing: float = 0.15,
    growth: float = 0.0,
    random_state: Any = None,
) -> Electorate:
    """Draw voters with opinions in a plane, who twice choose an option by a logit model.

    Option i is the same in both elections, so the last ones appear or vanish. This is not the
    model that `estimate` fits.

    Parameters
    ----------
    voters : int
        The median size of a unit.
    loyalty : float
        The typical log odds in favour of one's earlier choice.
    segregation : float
        The spread of opinion between units, where that within a unit is 1.
    context : float
        How far a unit's leaning sways the second choice, given the first. At 0 it does not, as
        ecological regression assumes.
    shift, swing : float
        The spread of the options' gains in log odds: overall, and from unit to unit.
    growth : float
        The mean log change in a unit's size. It varies with the unit's leaning, and those who enter
        or leave have a leaning of their own.

    Examples
    --------
    >>> before, after, truth = simulate(20, 3, 4, random_state=0)
    >>> bool((truth.sum(axis=1) == before.sum(axis=0)).all())
    True
    """
    n_units, n, m = map(as_count, (n_units, n_before, n_after), ("n_units", "n_before", "n_after"))
    voters, most = as_count(voters, "voters"), max(n, m)
    loyalty, context = _moderate(loyalty, "loyalty"), _moderate(context, "context")
    segregation, growth = _moderate(segregation, "segregation"), _moderate(growth, "growth")
    shift, swing = _moderate(shift, "shift", 0.0), _moderate(swing, "swing", 0.0)
    job = f"simulating {n_units} units of {voters} voters"
    check_memory(n_units * voters * (40 * most + 80) + 16 * n * m, job, "lower n_units or voters")
    rng = as_generator(random_state)
    sizes = np.ceil(voters * rng.lognormal(0, 0.6, n_units)).astype(int)
    change = growth * rng.normal(1, 0.5, n_units)
    unit = np.repeat(np.arange(n_units), sizes)
    stands = rng.normal(0, 1, (2, most)) * [[0.9], [0.6]]
    appeal = rng.normal(0, 0.5, most) - 6.0 * np.arange(most) / (most + 6)
    appeal -= (stands**2).sum(axis=0) / 2
    centres = rng.normal(size=(n_units, 2))
    leaning = segregation * (centres @ stands + 0.4 * rng.normal(size=(n_units, most)))
    change += 0.5 * growth * centres[:, 0]
    opinions = rng.normal(size=(len(unit), 2))
    taste = opinions @ stands + appeal

    def choose(utility: Floats) -> Any:
        noisy = rng.gumbel(size=utility.shape)
        return np.add(noisy, utility, out=noisy).argmax(axis=1)

    first = choose((taste + leaning[unit])[:, :n])
    local = context * leaning + rng.normal(0, swing, leaning.shape) + rng.normal(0, shift, most)
    utility = taste + local[unit]
    utility[np.arange(len(unit)), first] += (loyalty * rng.lognormal(0, 0.2, most))[first]
    second = choose(utility[:, :m])
    chance = -np.expm1(-np.abs(change[unit])) * (1 + 0.5 * np.tanh(opinions[:, 1]))
    once = rng.random(len(unit)) < chance

    def count(rows: Any, columns: Any, kept: Any, shape: tuple[int, int]) -> Floats:
        cells = np.bincount((rows * shape[1] + columns)[kept], minlength=shape[0] * shape[1])
        return cells.reshape(shape).astype(np.float64)

    return Electorate(
        count(unit, first, ~(once & (change[unit] > 0)), (n_units, n)),
        count(unit, second, ~(once & (change[unit] < 0)), (n_units, m)),
        count(first, second, ~once, (n, m)),
    )


def _moderate(value: float, name: str, least: float = -_STRONGEST) -> float:
    number = as_number(value, name, at_least=least)
    if number > _STRONGEST:
        raise ValueError(f"{name} must be at most {_STRONGEST:g}, got {number:g}")
    return number
