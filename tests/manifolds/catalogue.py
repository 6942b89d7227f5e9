"""The manifolds that the laws and the solvers are tested on."""

import numpy as np

from divergia import manifolds as m


def level_sphere(n=3):
    return m.LevelSet(lambda x: x @ x - 1, n, jac=lambda x: 2 * x, hessp=lambda x, v: 2 * v)


def chart_ball(dim=2):
    return m.Chart(
        lambda x: 4 / (1 - x @ x) ** 2 * np.eye(dim),
        dim,
        jac=lambda x: 16 / (1 - x @ x) ** 3 * np.eye(dim)[..., None] * x,
        domain=lambda x: x @ x < 1,
    )


CLOSED_FORM = [
    m.Euclidean(2, 3),
    m.Sphere(4),
    m.Grassmann(5, 2),
    m.SPD(3),
    m.Simplex(4),
    m.Lorentz(3),
    *(m.Stereographic(3, kappa) for kappa in (-2.0, -1e-9, 0.0, 0.7)),
    m.Sphere(3) ** 2,
    m.SPD(2) * m.Stereographic(2, -1.0) ** 2 * m.Euclidean(1),
]
ALL = [*CLOSED_FORM, m.Stiefel(5, 2), level_sphere(), chart_ball()]


def nearby(manifold, *size, seed=0):
    """Return points, short tangent vectors and their end points, well inside every cut locus."""
    x = manifold.random_point(*size, random_state=seed)
    if isinstance(manifold, m.Simplex):
        x = (x + 1) / (1 + x.shape[-1])
    v = 0.4 * manifold.random_tangent(x, random_state=seed + 1)
    return x, v, manifold.exp(x, v)
