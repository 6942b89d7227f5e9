"""The catalogue of divergences, and `pairwise` for any of them."""

from divergia.divergences.base import ClosedForm, Divergence, Separable
from divergia.divergences.custom import Bregman, Curved, Representational
from divergia.divergences.flat import BregmanDivergence, DuallyFlat
from divergia.divergences.jensen_shannon import JensenShannon
from divergia.divergences.laws import check_laws
from divergia.divergences.names import as_divergence, pairwise
from divergia.divergences.pairs import Pairs
from divergia.divergences.power import KL, Alpha, Beta, Hellinger, ItakuraSaito, Tsallis
from divergia.divergences.quadratic import Mahalanobis, SquaredEuclidean
from divergia.divergences.simplex import FisherRao, Renyi
from divergia.divergences.spd import AffineInvariant, LogDet, Stein
from divergia.divergences.symmetrized import Jeffreys, Symmetrized

__all__ = [
    "KL",
    "AffineInvariant",
    "Alpha",
    "Beta",
    "Bregman",
    "BregmanDivergence",
    "ClosedForm",
    "Curved",
    "Divergence",
    "DuallyFlat",
    "FisherRao",
    "Hellinger",
    "ItakuraSaito",
    "Jeffreys",
    "JensenShannon",
    "LogDet",
    "Mahalanobis",
    "Pairs",
    "Renyi",
    "Representational",
    "Separable",
    "SquaredEuclidean",
    "Stein",
    "Symmetrized",
    "Tsallis",
    "as_divergence",
    "check_laws",
    "pairwise",
]
