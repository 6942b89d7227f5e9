"""Graphical models whose probabilities are q-exponentials: p(x) = exp_q(E(x) - alpha)."""

from divergia.graphical.decoding import viterbi
from divergia.graphical.field import Marginals, MarkovField
from divergia.graphical.hammersley import (
    clique_potentials,
    is_q_markov,
    minimal_graph,
    table_from_potentials,
)

__all__ = [
    "Marginals",
    "MarkovField",
    "clique_potentials",
    "is_q_markov",
    "minimal_graph",
    "table_from_potentials",
    "viterbi",
]
