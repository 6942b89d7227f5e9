"""The solvers and checks, beside SciPy, pymanopt, pyRiemann and the plain loops."""

import numpy as np
import pymanopt
import scipy.optimize
from pyriemann.geometry.mean import mean_riemann

from benchmarks.survey import Case
from divergia import manifolds as m
from divergia import optimize

SPHERE, BALL, CONE = m.Sphere(9), m.Stereographic(9), m.SPD(7)


def near(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def valley(n, rng):
    """A sum of quartic bowls, of condition number 30."""
    return rng.uniform(1, 30, n), rng.standard_normal(n)


def valley_functions(steep):
    return (
        lambda x: steep @ (x * x) / 2 + (x * x) @ (x * x) / 4,
        lambda x: (steep + x * x) * x,
        lambda x, v: (steep + 3 * x * x) * v,
    )


def flat_case(method, peer, **options):
    second = method in ("newton", "trust-region")

    def ours(steep, x0):
        fun, jac, hessp = valley_functions(np.asarray(steep))
        return optimize.minimize(fun, x0, jac=jac, hessp=hessp, method=method).x

    def theirs(steep, x0):
        fun, jac, hessp = valley_functions(steep)
        given = {"jac": jac, "hessp": hessp if second else None, "options": options}
        return scipy.optimize.minimize(fun, x0, method=peer, **given).x

    # Beyond 10,000 unknowns, the threads of SciPy's BLAS and NumPy's slow each other down.
    name = f"minimize, {method}"
    return Case(name, valley, ours, f"SciPy {peer}", theirs, 4, 9000, near, ("frame",))


def spectrum(n, rng):
    return np.append(0.0, rng.uniform(0.1, 1, n - 1)), m.Sphere(n).random_point(random_state=rng)


def rayleigh(values):
    return lambda x: values @ (x * x), lambda x: 2 * values * x, lambda x, v: 2 * values * v


def their_problem(values):
    space = pymanopt.manifolds.Sphere(len(values))
    fun, jac, hessp = map(pymanopt.function.numpy(space), rayleigh(values))
    return pymanopt.Problem(space, fun, euclidean_gradient=jac, euclidean_hessian=hessp)


def sphere_case(method, peer):
    def ours(values, x0):
        fun, jac, hessp = rayleigh(values)
        space = m.Sphere(len(x0))
        return abs(
            optimize.minimize(fun, x0, manifold=space, jac=jac, hessp=hessp, method=method).x
        )

    def theirs(values, x0):
        solver = getattr(pymanopt.optimizers, peer)(min_gradient_norm=1e-8, verbosity=0)
        return abs(solver.run(their_problem(values), initial_point=x0).point)

    name = f"minimize on a sphere, {method}"
    return Case(name, spectrum, ours, f"pymanopt {peer}", theirs, 4, 20_000, near)


def cloud(space):
    def make(n, rng):
        x = space.random_point(random_state=rng)
        v = space.random_tangent(np.broadcast_to(x, (n, *x.shape)), random_state=rng)
        return (space.exp(x, v),)

    return make


def mean_on(space):
    return lambda points: optimize.frechet_mean(points, manifold=space).x


def karcher_flow(exp, log):
    def mean(points):
        x = points[0]
        while np.linalg.norm(step := log(x, points).mean(0)) > 1e-8:
            x = exp(x, step)
        return x

    return mean


def sphere_exp(x, v):
    return np.cos(np.linalg.norm(v)) * x + np.sinc(np.linalg.norm(v) / np.pi) * v


def sphere_log(x, y):
    cosine = (y @ x).clip(-1, 1)[:, None]
    return (y - cosine * x) / np.sinc(np.arccos(cosine) / np.pi)


def mobius(x, y):
    xx, xy, yy = x @ x, (y @ x)[..., None], np.vecdot(y, y)[..., None]
    return ((1 + 2 * xy + yy) * x + (1 - xx) * y) / (1 + 2 * xy + xx * yy)


def ball_exp(x, v):
    return mobius(x, np.tanh(np.linalg.norm(v) / (1 - x @ x)) * v / np.linalg.norm(v))


def ball_log(x, y):
    gap = mobius(-x, y)
    size = np.sqrt(np.vecdot(gap, gap))[:, None] + 1e-300
    return (1 - x @ x) * np.arctanh(size) / size * gap


def our_root(steep, x0):
    _, field, jvp = valley_functions(steep)
    return optimize.root(field, x0, jvp=jvp).x


def their_root(steep, x0):
    return scipy.optimize.newton_krylov(valley_functions(steep)[1], x0, f_tol=1e-8)


def portfolio(n, rng):
    return (rng.lognormal(0, 0.6, (60, n)),)


def our_portfolio(relatives):
    def cost(w):
        wealth = relatives @ w
        return -np.log(wealth).mean(), -(1 / wealth) @ relatives / len(wealth)

    start = np.ones(relatives.shape[1])
    return optimize.mirror_descent(cost, start, jac=True, projection="simplex", tol=1e-6).fun


def cover_portfolio(relatives):
    w = np.full(relatives.shape[1], 1 / relatives.shape[1])
    while (gains := 1 / (relatives @ w) @ relatives / len(relatives)).max() > 1 + 1e-6:
        w = np.maximum(w * gains, 1e-200)
    return -np.log(relatives @ w).mean()


def our_checks(values, x):
    (fun, jac, hessp), space = rayleigh(values), m.Sphere(len(x))
    return (
        optimize.check_gradient(fun, x, manifold=space, jac=jac)
        and optimize.check_hessian(fun, x, manifold=space, jac=jac, hessp=hessp)
        and optimize.check_retraction(space, x)
    ).passed


def plain_checks(values, x):
    """Three Taylor remainders at 40 steps each. Pymanopt's own checks fail under NumPy 2.4."""
    (fun, jac, hessp), steps = rayleigh(values), np.geomspace(1e-10, 0.3, 40)
    v = np.random.default_rng(0).standard_normal(len(x))
    v -= (x @ v) * x
    v /= np.linalg.norm(v)
    start, slope, bend = fun(x), jac(x) @ v, v @ hessp(x, v) - x @ jac(x)
    errors = []
    for t in steps:
        y, end = (x + t * v) / np.hypot(1, t), sphere_exp(x, t * v)
        second = fun(end) - start - t * slope - t * t * bend / 2
        errors.append([fun(y) - start - t * slope, second, np.linalg.norm(y - end)])
    return (
        np.log(np.abs(errors[29]) / np.abs(errors[28])) > 1.7 * np.log(steps[1] / steps[0])
    ).all()


CASES = [
    flat_case("lbfgs", "L-BFGS-B", gtol=1e-8, ftol=0),
    flat_case("cg", "CG", gtol=1e-8, norm=2),
    flat_case("newton", "Newton-CG", xtol=1e-10),
    flat_case("trust-region", "trust-ncg", gtol=1e-8),
    sphere_case("trust-region", "TrustRegions"),
    sphere_case("cg", "ConjugateGradient"),
    sphere_case("gradient-descent", "SteepestDescent"),
    Case(
        "frechet_mean, sphere",
        cloud(SPHERE),
        mean_on(SPHERE),
        "NumPy fixed point",
        karcher_flow(sphere_exp, sphere_log),
        5,
        60_000,
        near,
        ("frame", "torch"),
    ),
    Case(
        "frechet_mean, ball",
        cloud(BALL),
        mean_on(BALL),
        "NumPy fixed point",
        karcher_flow(ball_exp, ball_log),
        5,
        60_000,
        near,
        ("frame", "torch"),
    ),
    Case(
        "frechet_mean, SPD",
        cloud(CONE),
        mean_on(CONE),
        "pyRiemann",
        lambda points: mean_riemann(points, tol=1e-8),
        5,
        1500,
        near,
        ("torch",),
    ),
    Case("root", valley, our_root, "SciPy newton_krylov", their_root, 4, 5000, near),
    Case("mirror_descent", portfolio, our_portfolio, "Cover's rule", cover_portfolio, 4, 700, near),
    Case("check_*", spectrum, our_checks, "NumPy", plain_checks, 4, 20_000),
]
