"""Exponential families, their curved subfamilies, q-Gaussians and maximum entropy."""

from divergia.distributions.base import Distribution
from divergia.distributions.curved import CurvedFamily, CurvedFit
from divergia.distributions.dirichlet import Beta, Dirichlet
from divergia.distributions.discrete import Bernoulli, Categorical, Poisson
from divergia.distributions.entropy import MaximumEntropy, maximum_entropy
from divergia.distributions.family import Cumulant, ExponentialFamily
from divergia.distributions.fisher import fisher_chart
from divergia.distributions.gamma import Exponential, Gamma
from divergia.distributions.normal import ComplexNormal, Normal
from divergia.distributions.q_gaussian import QGaussian

__all__ = [
    "Bernoulli",
    "Beta",
    "Categorical",
    "ComplexNormal",
    "Cumulant",
    "CurvedFamily",
    "CurvedFit",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "ExponentialFamily",
    "Gamma",
    "MaximumEntropy",
    "Normal",
    "Poisson",
    "QGaussian",
    "fisher_chart",
    "maximum_entropy",
]
