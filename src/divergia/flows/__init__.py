"""Who moved from which option to which, given only the results of each unit."""

from divergia.flows.estimation import estimate
from divergia.flows.result import Flows, Range
from divergia.flows.synthetic import simulate

__all__ = ["Flows", "Range", "estimate", "simulate"]
