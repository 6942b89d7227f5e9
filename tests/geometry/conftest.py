import numpy as np
import pytest

from divergia.divergences import Bregman, Divergence, Representational
from divergia.divergences.domains import CONE


class Triangular(Divergence):
    """A user's divergence that offers nothing but its value."""

    domain = CONE

    def evaluate(self, p, q):
        return ((p - q) ** 2 / (p + 2 * q)).sum(-1)


def softplus(x):
    return np.log1p(np.exp(x).sum(-1))


def softplus_slope(x):
    return np.exp(x - softplus(x)[..., None])


OWN = {
    "own-exp": Bregman(np.exp, np.exp),
    "own-burg": Bregman(lambda x: -np.log(x), lambda x: -1 / x, domain="cone"),
    "own-softplus": Bregman(softplus, softplus_slope),
    "own-log": Representational("squared-euclidean", np.log, np.exp, domain="cone"),
    "own-root": Representational("kl", np.sqrt, np.square, domain="cone"),
    "own-value": Triangular(),
}


@pytest.fixture
def divergence(request):
    """Build the divergence that the test's parameter names; 'own-' ones are a user's."""
    from divergia.divergences import Symmetrized, as_divergence

    name = request.param.removeprefix("symmetrized:")
    base = OWN.get(name) or as_divergence(name)
    return base if name == request.param else Symmetrized(base)


@pytest.fixture
def rng():
    return np.random.default_rng(7)
