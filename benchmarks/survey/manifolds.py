"""Every operation of every manifold. Ours check their arguments, and the peers do not."""

from functools import lru_cache

import geoopt
import numpy as np
import torch
from pyriemann.geometry.distance import distance_riemann
from scipy.integrate import solve_ivp
from scipy.spatial.distance import cdist

from benchmarks.survey import Case
from divergia import manifolds as m

BALL, SPHERE, LORENTZ, SIMPLEX = m.Stereographic(7), m.Sphere(7), m.Lorentz(6), m.Simplex(7)
FLAT, CONE, FRAMES, PLANES = m.Euclidean(7), m.SPD(6), m.Stiefel(24, 4), m.Grassmann(24, 4)
PAIR = m.Sphere(3) * m.Stereographic(4)
ball, sphere = geoopt.Stereographic(torch.tensor(-1.0).double()), geoopt.Sphere()
lorentz, cone = geoopt.Lorentz(torch.tensor(1.0).double()), geoopt.SymmetricPositiveDefinite()
frames = geoopt.EuclideanStiefelExact()
pair = geoopt.ProductManifold((sphere, 3), (ball, 4))


@lru_cache(3)
def drawn(space, n):
    """Return points x and y, a tangent v and an ambient w. A space's cases share them."""
    rng = np.random.default_rng(n)
    x = space.random_point(n, random_state=rng)
    x = (x + 1) / 8 if space is SIMPLEX else x
    u, v = (0.4 * space.random_tangent(x, random_state=rng) for _ in range(2))
    return {"x": x, "y": space.retract(x, u), "v": v, "w": rng.standard_normal(x.shape)}


def inputs(space, names):
    return lambda n, _: [drawn(space, n)[name] for name in names]


def case(space, operation, names, peer, theirs, large, **more):
    name, ours = f"{space!r}.{operation}", getattr(space, operation)
    more = {"interfaces": ("torch",)} | more
    return Case(name, inputs(space, names), ours, peer, theirs, 3, large, **more)


def beside_geoopt(space, large, **operations):
    def on_tensors(function):
        return lambda *arrays: function(*map(torch.from_numpy, arrays)).detach().numpy()

    for operation, (names, theirs) in operations.items():
        yield case(space, operation, names, "geoopt", on_tensors(theirs), large, agree=near)


def near(ours, theirs):
    # geoopt clamps its angles, and so is good to about this.
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def maps(peer, **more):
    usual = {"dist": ("xy", peer.dist), "exp": ("xv", peer.expmap), "log": ("xy", peer.logmap)}
    return usual | {"gradient": ("xw", lambda x, w: peer.egrad2rgrad(x, w.clone()))} | more


def trained(dist):
    def gradient(x, y):
        x, y = (torch.from_numpy(array).requires_grad_() for array in (x, y))
        dist(x, y).sum().backward()
        return x.grad.numpy()

    return gradient


def training(space, peer, large):
    ours, theirs = trained(space.dist), trained(peer.dist)

    def agree(a, b):
        x = drawn(space, len(a))["x"]
        near(space.gradient(x, a), space.gradient(x, b))

    name = f"{space!r}.dist and backward"
    return Case(name, inputs(space, "xy"), ours, "geoopt", theirs, 3, large, agree)


def principal_distance(x, y):
    return np.linalg.norm(np.arccos(np.linalg.svdvals(x.mT @ y).clip(max=1)), axis=-1)


def subspace_exp(x, v):
    left, angles, right = np.linalg.svd(v, full_matrices=False)
    return (x @ right.mT * np.cos(angles)[:, None] + left * np.sin(angles)[:, None]) @ right


def subspace_log(x, y):
    overlap = x.mT @ y
    left, tangents, right = np.linalg.svd((y - x @ overlap) @ np.linalg.inv(overlap), False)
    return left * np.arctan(tangents)[:, None] @ right


def polar(x, v):
    left, _, right = np.linalg.svd(x + v, full_matrices=False)
    return left @ right


def all_pairs(n, rng):
    return BALL.random_point(n, 1, random_state=rng), BALL.random_point(300, random_state=rng)


def poincare_table(x, y):
    rooms = (1 - np.vecdot(x, x)) * (1 - np.vecdot(y, y))
    return np.arccosh(1 + 2 * cdist(x[:, 0], y, "sqeuclidean") / rooms)


def integrate(acceleration):
    def rate(time, state):
        x, v = state.reshape(2, -1)
        return np.append(v, acceleration(x, v))

    def exp(xs, vs):
        starts = np.hstack([xs, vs])
        paths = (solve_ivp(rate, (0, 1), one, "DOP853", rtol=1e-11, atol=1e-13) for one in starts)
        return np.array([path.y[: xs.shape[1], -1] for path in paths])

    return exp


LEVEL = m.LevelSet(lambda x: x @ x - 1, 7, jac=lambda x: 2 * x, hessp=lambda x, v: 2 * v)
CHART = m.Chart(
    lambda x: 4 / (1 - x @ x) ** 2 * np.eye(7),
    7,
    jac=lambda x: 16 / (1 - x @ x) ** 3 * np.eye(7)[..., None] * x,
)


def level_acceleration(x, v):
    normal = 2 * x[None]
    return -normal.T @ np.linalg.solve(normal @ normal.T, [2 * v @ v])


def chart_acceleration(x, v):
    slopes = CHART._metric.jac(x)
    return np.linalg.solve(CHART._metric.function(x), v @ (v @ slopes) / 2 - slopes @ v @ v)


CASES = [
    *beside_geoopt(
        BALL,
        150_000,
        **maps(
            ball,
            transport=("xyv", ball.transp),
            mobius_add=("xy", ball.mobius_add),
            exp0=("v", ball.expmap0),
            log0=("x", ball.logmap0),
            inner=("xvw", lambda *arrays: ball.inner(*arrays, keepdim=True)[..., 0]),
            norm=("xv", lambda x, v: ball.norm(x, v, keepdim=True)[..., 0]),
            project_point=("x", ball.projx),
        ),
    ),
    training(BALL, ball, 100_000),
    Case("Stereographic, all pairs", all_pairs, BALL.dist, "SciPy cdist", poincare_table, 1, 2000),
    *beside_geoopt(
        SPHERE,
        150_000,
        **maps(sphere, retract=("xv", sphere.retr), project_point=("w", sphere.projx)),
    ),
    training(SPHERE, sphere, 60_000),
    *beside_geoopt(LORENTZ, 100_000, **maps(lorentz, transport=("xyv", lorentz.transp))),
    training(LORENTZ, lorentz, 40_000),
    *beside_geoopt(PAIR, 60_000, dist=("xy", pair.dist), exp=("xv", pair.expmap)),
    *beside_geoopt(CONE, 2000, exp=("xv", cone.expmap), log=("xy", cone.logmap)),
    case(CONE, "dist", "xy", "pyRiemann", distance_riemann, 2000),
    *beside_geoopt(FRAMES, 1500, exp=("xv", frames.expmap), project=("xw", frames.proju)),
    case(FRAMES, "retract", "xv", "NumPy SVD", polar, 2000),
    case(PLANES, "dist", "xy", "NumPy SVD", principal_distance, 2000),
    case(PLANES, "exp", "xv", "NumPy SVD", subspace_exp, 2000),
    case(PLANES, "log", "xy", "NumPy SVD", subspace_log, 2000),
    case(
        SIMPLEX,
        "dist",
        "xy",
        "NumPy",
        lambda x, y: 2 * np.arccos(np.sqrt(x * y).sum(-1)),
        100_000,
        interfaces=("frame", "torch"),
    ),
    case(FLAT, "dist", "xy", "NumPy", lambda x, y: np.linalg.norm(y - x, axis=-1), 150_000),
    Case(
        "LevelSet.exp",
        inputs(SPHERE, "xv"),
        LEVEL.exp,
        "SciPy solve_ivp",
        integrate(level_acceleration),
        1,
        5,
    ),
    Case(
        "Chart.exp",
        inputs(BALL, "xv"),
        CHART.exp,
        "SciPy solve_ivp",
        integrate(chart_acceleration),
        1,
        5,
    ),
]
