"""Picking the exact method that suits q, or refusing."""

from divergia.graphical.lattice import Lattice, lattice_cost, lattice_spacing
from divergia.graphical.law import Law
from divergia.graphical.listing import Listing
from divergia.graphical.mixture import GammaMixture, Gibbs
from divergia.graphical.models import Model

# What queueing a configuration costs, in the steps that filling in one node does.
_QUEUE_STEPS = 8
_SHORT_LIST = 512


def exact_law(model: Model, q: float, budget: int, log_theta: float | None = None) -> Law:
    """Return the law of `model` at q. For q < 1, each method may take `budget` steps."""
    if q >= 1:
        return (Gibbs if q == 1 else GammaMixture)(model, q, log_theta)
    most = budget // (len(model.sizes) + _QUEUE_STEPS)
    listing = Listing(model, q, log_theta)
    if listing.extend(min(most, _SHORT_LIST)):
        return listing
    spacing = lattice_spacing(model.terms)
    why = "the scores are not multiples of one number, so they cannot be counted by energy"
    # A longer list narrows the band of energies, which may bring counting within the budget.
    for last_chance in (False, True):
        if last_chance and listing.extend(most):
            return listing
        if spacing is not None:
            n_levels = int(min(listing.depth, model.span) / spacing * (1 + 1e-9)) + 1
            cost = lattice_cost(model.tree, n_levels)
            if cost <= budget:
                return Lattice(model, q, log_theta, spacing, n_levels, budget)
            why = f"counting them by energy, in multiples of {spacing:g}, takes {cost:.3g} steps"
    raise ValueError(
        f"exact inference at q = {q:g} is past budget = {budget:,} steps: the support has more "
        f"than {most:,} configurations, and {why}. Raise the budget, lower q, or round the scores "
        "to a coarse lattice. map and k_best need no budget"
    )
