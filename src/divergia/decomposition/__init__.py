"""Factorisations of non-negative data, and dictionaries of distributions and SPD matrices."""

from divergia.decomposition import descriptors
from divergia.decomposition.dictionary import DictionaryLearning
from divergia.decomposition.half_steps import HalfStep, half_step, recover_factor
from divergia.decomposition.nmf import NMF
from divergia.decomposition.priors import Prior
from divergia.decomposition.support import Coding, Sparsity, sparsity

__all__ = [
    "NMF",
    "Coding",
    "DictionaryLearning",
    "HalfStep",
    "Prior",
    "Sparsity",
    "descriptors",
    "half_step",
    "recover_factor",
    "sparsity",
]
