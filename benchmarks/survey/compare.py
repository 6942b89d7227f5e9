"""Divergences, pairwise matrices, centroids, projections, balls and spheres."""

from functools import partial

import numpy as np
from scipy import optimize, special
from scipy.spatial.distance import cdist
from sklearn.metrics import euclidean_distances

import divergia as dv
from benchmarks.survey import Case, close
from divergia import geometry

BINS, SIZE = 37, 7
BOTH = ("frame", "torch")
PRECISION = np.eye(BINS) + 0.3
LOGISTIC = dv.Bregman(
    lambda x: np.logaddexp(0, x),
    special.expit,
    hess=lambda x: special.expit(x) * special.expit(-x),
    grad_inverse=special.logit,
)


def histograms(n, rng, bins=BINS):
    return rng.dirichlet(np.full(bins, 2.0), n)


def reals(n, rng):
    return rng.normal(size=(n, BINS))


def covariances(n, rng):
    samples = rng.normal(size=(n, SIZE, 3 * SIZE))
    return samples @ samples.mT / (3 * SIZE)


def kl(p, q):
    return (p * np.log(p / q) - p + q).sum(-1)


def jensen_shannon(p, q):
    middle = (p + q) / 2
    return (p * np.log(p / middle) + q * np.log(q / middle)).sum(-1) / 2


def log_det(p, q):
    ratio = np.linalg.solve(q, p)
    return np.linalg.trace(ratio) - np.linalg.slogdet(ratio)[1] - SIZE


def stein(p, q):
    middle, first, second = (np.linalg.slogdet(x)[1] for x in ((p + q) / 2, p, q))
    return middle - (first + second) / 2


def affine_invariant(p, q):
    whiten = np.linalg.inv(np.linalg.cholesky(q))
    return (np.log(np.linalg.eigvalsh(whiten @ p @ whiten.mT)) ** 2).sum(-1)


def logistic(p, q):
    return (np.logaddexp(0, p) - np.logaddexp(0, q) - (p - q) * special.expit(q)).sum(-1)


def call(name, divergence, formula, draw=histograms, large=40_000):
    """Row against row. The plain formulas check nothing, and cancel for close pairs."""
    interfaces = ("torch",) if draw is covariances else () if divergence is LOGISTIC else BOTH
    return Case(
        f"{name}(p, q)",
        lambda n, rng: (draw(n, rng), draw(n, rng)),
        divergence,
        "NumPy formula",
        formula,
        3,
        large,
        interfaces=interfaces,
    )


def matrix(name, peer, theirs, draw=histograms, large=6000, columns=310, divergence=None):
    return Case(
        f"pairwise {name}",
        lambda n, rng: (draw(n, rng), draw(min(n, columns), rng)),
        partial(dv.pairwise, divergence=divergence or name),
        peer,
        theirs,
        3,
        large,
        interfaces=("torch",) if draw is covariances else BOTH,
    )


def kl_product(X, Y):
    return (X * np.log(X) - X).sum(1)[:, None] + Y.sum(1) - X @ np.log(Y).T


def log_det_product(X, Y):
    traces = X.reshape(len(X), -1) @ np.linalg.inv(Y).reshape(len(Y), -1).T
    return traces - np.linalg.slogdet(X)[1][:, None] + np.linalg.slogdet(Y)[1] - SIZE


def riemann(name, *args, **options):
    from pyriemann.geometry import distance, mean

    return getattr(mean if name.startswith("mean") else distance, name)(*args, **options)


def centre(name, peer, theirs, draw=histograms, large=100_000, **options):
    return Case(
        " ".join(["centroid", name, *options.values()]),
        lambda n, rng: (draw(n, rng),),
        partial(dv.centroid, divergence=name, **options),
        peer,
        theirs,
        5,
        large,
        interfaces=("torch",) if draw is covariances else BOTH,
    )


def iterate(step, center):
    while abs((new := step(center)) - center).max() > 1e-12 * center.max():
        center = new
    return new


def jeffreys_centroid(X):
    mean = X.mean(0)
    return mean / special.lambertw(np.e * mean / np.exp(np.log(X).mean(0))).real


def jensen_shannon_centroid(X):
    def newton(c):
        ratios = X / c
        return c * np.exp((np.log1p(ratios).mean(0) - np.log(2)) / (ratios / (1 + ratios)).mean(0))

    return iterate(newton, X.mean(0))


def renyi_centroid(X, alpha=0.6):
    powers = X**alpha

    def step(c):
        target = ((1 / (powers @ c ** (1 - alpha))) @ powers) ** (1 / alpha)
        return target / target.sum()

    return iterate(step, X.mean(0))


def fisher_rao_median(X):
    roots = np.sqrt(X)

    def weiszfeld(c):
        target = ((1 - (roots @ np.sqrt(c)) ** 2) ** -0.5 @ roots) ** 2
        return target / target.sum()

    return iterate(weiszfeld, X.mean(0))


def moments(n, rng):
    A = np.vstack([np.ones(n), rng.normal(size=(3, n))])
    x, inside = histograms(2, rng, n)
    return x, A, A @ inside


def project_affine(x, A, b, side):
    return dv.project(x, onto=geometry.AffineSet(A, b), divergence="kl", side=side).point


def dual_newton(x, A, b, side):
    """Solve for the multipliers by SciPy's root finder, with the exact Jacobian."""

    def point(multipliers):
        return x * np.exp(multipliers @ A) if side == "left" else x / (1 - multipliers @ A)

    def equations(multipliers):
        c = point(multipliers)
        return A @ c - b, (A * (c if side == "left" else c * c / x)) @ A.T

    return point(optimize.root(equations, np.zeros(len(b)), jac=True, tol=1e-12).x)


def sorted_simplex(x):
    falling = np.sort(x)[::-1]
    return np.maximum(x - ((falling.cumsum() - 1) / np.arange(1, len(x) + 1)).max(), 0)


def tilted(u, n):
    return special.softmax(u[0] * np.linspace(-1, 1, n))


def fit_curve(x):
    curve = geometry.Curve(partial(tilted, n=len(x)), (-5, 5), restarts=0)
    return dv.project(x, onto=curve, divergence="kl").value


def fit_curve_by_scipy(x):
    return optimize.minimize(lambda u: kl(x, tilted(u, len(x))), [1.0], bounds=[(-5, 5)]).fun


def smallest_radius(X, values, slopes):
    """Minimise t subject to values(c) <= t, by SLSQP with exact derivatives."""
    start = np.append(X.mean(0), values(X, X.mean(0)).max())
    return optimize.minimize(
        lambda v: (v[-1], np.eye(len(v))[-1]),
        start,
        jac=True,
        method="SLSQP",
        bounds=[(1e-9, None)] * len(start),
        constraints={
            "type": "ineq",
            "fun": lambda v: v[-1] - values(X, v[:-1]),
            "jac": lambda v: np.column_stack([-slopes(X, v[:-1]), np.ones(len(X))]),
        },
        tol=1e-10,
    ).fun


def ball(name, ours, values, slopes, large):
    return Case(
        name,
        lambda n, rng: (histograms(n, rng, 11),),
        lambda X: ours(X).radius,
        "SciPy SLSQP",
        partial(smallest_radius, values=values, slopes=slopes),
        5,
        large,
        interfaces=BOTH,
    )


def least_norm(X, p=3):
    def cost(logs):
        values = kl(X, c := np.exp(logs))
        norm = np.linalg.norm(values, p)
        return norm, (values / norm) ** (p - 1) @ (c - X)

    return optimize.minimize(cost, np.log(X.mean(0)), jac=True, method="L-BFGS-B", tol=1e-11).fun


def spheres(n, rng):
    """As many spheres as bins, through one point. The work grows as n, the cube of that."""
    hidden, *centers = histograms(round(n ** (1 / 3)) + 1, rng, round(n ** (1 / 3)))
    return np.array(centers), kl(hidden, np.array(centers))


def one_crossing(centers, radii):
    def equations(logs):
        x = np.exp(logs)
        return kl(x, centers) - radii, x * (logs - np.log(centers))

    return np.exp(optimize.root(equations, np.log(centers.mean(0)), jac=True, tol=1e-12).x)


def among(points, point):
    close(points[abs(points - point).sum(1).argmin()], point)


def balls(n, rng):
    return histograms(n, rng), histograms(23, rng), rng.uniform(0.4, 0.8, 23)


def one_ball(n, rng):
    return histograms(1, rng, n)[0], 0.3


def flatten(plane):
    return np.append(*plane)


CASES = [
    call("KL", dv.KL(), kl),
    call("Alpha", dv.Alpha(0.4), lambda p, q: (0.3 * p + 0.7 * q - p**0.3 * q**0.7).sum(-1) / 0.21),
    call(
        "Beta",
        dv.Beta(1.3),
        lambda p, q: (p**1.3 + (0.3 * q - 1.3 * p) * q**0.3).sum(-1) / 0.39,
    ),
    call("Tsallis", dv.Tsallis(1.7), lambda p, q: ((q * (p / q) ** 1.7).sum(-1) - 1) / 0.7),
    call("Hellinger", dv.Hellinger(), lambda p, q: ((p**0.5 - q**0.5) ** 2).sum(-1) / 2),
    call("ItakuraSaito", dv.ItakuraSaito(), lambda p, q: (p / q - np.log(p / q) - 1).sum(-1)),
    call("JensenShannon", dv.JensenShannon(), jensen_shannon),
    call("Jeffreys", dv.Jeffreys(), lambda p, q: ((p - q) * np.log(p / q)).sum(-1)),
    call("Renyi", dv.Renyi(0.6), lambda p, q: np.log((q * (p / q) ** 0.6).sum(-1)) / -0.4),
    call("FisherRao", dv.FisherRao(), lambda p, q: 2 * np.arccos(np.sqrt(p * q).sum(-1))),
    call("SquaredEuclidean", dv.SquaredEuclidean(), lambda p, q: ((p - q) ** 2).sum(-1), reals),
    call(
        "Mahalanobis",
        dv.Mahalanobis(PRECISION),
        lambda p, q: np.vecdot((p - q) @ PRECISION, p - q),
        reals,
    ),
    call("LogDet", dv.LogDet(), log_det, covariances, 3000),
    call("Stein", dv.Stein(), stein, covariances, 3000),
    call("AffineInvariant", dv.AffineInvariant(), affine_invariant, covariances, 3000),
    call("Bregman", LOGISTIC, logistic, reals, 3000),
    call(
        "Curved",
        dv.Curved("squared-euclidean", lambda u: u**3),
        lambda p, q: ((p**3 - q**3) ** 2).sum(-1),
        large=10_000,
    ),
    matrix("kl", "NumPy product", kl_product),
    matrix("jeffreys", "NumPy products", lambda X, Y: kl_product(X, Y) + kl_product(Y, X).T),
    matrix("renyi:0.6", "NumPy product", lambda X, Y: np.log(X**0.6 @ Y.T**0.4) / -0.4),
    matrix("fisher-rao", "NumPy product", lambda X, Y: 2 * np.arccos(X**0.5 @ Y.T**0.5)),
    matrix("js", "SciPy cdist", lambda X, Y: cdist(X, Y, "jensenshannon") ** 2, large=800),
    matrix("squared-euclidean", "scikit-learn", partial(euclidean_distances, squared=True), reals),
    matrix(
        "Representational",
        "scikit-learn",
        lambda X, Y: euclidean_distances(X**0.5, Y**0.5, squared=True),
        divergence=dv.Representational("sqeuclidean", lambda x: x**0.5, np.square, domain="cone"),
    ),
    matrix("log-det", "NumPy product", log_det_product, covariances, 3000),
    matrix("stein", "NumPy formula", lambda X, Y: stein(X[:, None], Y), covariances, 700, 70),
    centre("kl", "NumPy mean", lambda X: X.mean(0)),
    centre("kl", "NumPy mean", lambda X: np.exp(np.log(X).mean(0)), side="left"),
    centre("alpha:-2", "NumPy mean", lambda X: (X**1.5).mean(0) ** (1 / 1.5)),
    centre("jeffreys", "SciPy lambertw", jeffreys_centroid),
    centre("js", "NumPy Newton", jensen_shannon_centroid, large=30_000),
    centre("renyi:0.6", "NumPy fixed point", renyi_centroid, large=30_000),
    centre("fisher-rao", "NumPy Weiszfeld", fisher_rao_median, large=30_000),
    centre(
        "symmetrized:log-det", "pyRiemann", partial(riemann, "mean_kullback_sym"), covariances, 4000
    ),
    centre(
        "stein",
        "pyRiemann",
        partial(riemann, "mean_logdet", tol=1e-10, maxiter=200),
        covariances,
        1000,
    ),
    centre(
        "affine-invariant",
        "pyRiemann",
        partial(riemann, "mean_riemann", tol=1e-10),
        covariances,
        1000,
    ),
    Case(
        "averaging",
        lambda n, rng: (histograms(9 * n, rng).reshape(n, 9, BINS),),
        lambda X: (rule := geometry.averaging("jeffreys")).finish(rule.statistics(X).mean(1)),
        "SciPy lambertw",
        lambda X: jeffreys_centroid(X.swapaxes(0, 1)),
        2,
        2000,
    ),
    *(
        Case(
            f"project kl {side}, AffineSet",
            moments,
            partial(project_affine, side=side),
            "SciPy root",
            partial(dual_newton, side=side),
            30,
            large,
            interfaces=BOTH,
        )
        for side, large in (("left", 70_000), ("right", 7000))
    ),
    Case(
        "project squared-euclidean, simplex",
        lambda n, rng: (rng.normal(size=n),),
        lambda x: dv.project(x, onto="simplex", divergence="squared-euclidean").point,
        "NumPy sort",
        sorted_simplex,
        5,
        7000,
        interfaces=BOTH,
    ),
    Case(
        "project kl, Curve",
        lambda n, rng: (histograms(1, rng, n)[0],),
        fit_curve,
        "SciPy L-BFGS-B",
        fit_curve_by_scipy,
        5,
        20_000,
    ),
    ball(
        "enclosing_ball kl",
        partial(dv.enclosing_ball, divergence="kl"),
        kl,
        lambda X, c: 1 - X / c,
        20_000,
    ),
    ball(
        "enclosing_ball js",
        partial(dv.enclosing_ball, divergence="js"),
        jensen_shannon,
        lambda X, c: np.log(2 * c / (X + c)) / 2,
        3000,
    ),
    ball("channel_capacity", geometry.channel_capacity, kl, lambda X, c: 1 - X / c, 20_000),
    Case(
        "lp_center",
        lambda n, rng: (histograms(n, rng),),
        lambda X: geometry.lp_center(X, 3).radius,
        "SciPy L-BFGS-B",
        least_norm,
        5,
        7000,
        interfaces=BOTH,
    ),
    Case(
        "jensen_shannon",
        lambda n, rng: (histograms(n, rng),),
        geometry.jensen_shannon,
        "NumPy formula",
        lambda X: kl(X, X.mean(0)).mean(),
        3,
        70_000,
        interfaces=BOTH,
    ),
    Case(
        "intersect_spheres",
        spheres,
        lambda *given: dv.intersect_spheres(*given, divergence="kl").points,
        "SciPy root, one point",
        one_crossing,
        4**3,
        330**3,
        agree=among,
        interfaces=BOTH,
    ),
    *(
        Case(
            ours.__name__,
            balls,
            partial(ours, divergence="kl"),
            "NumPy product",
            lambda X, centers, radii, join=join: join(kl_product(X, centers) <= radii, axis=1),
            3,
            40_000,
            interfaces=BOTH,
        )
        for ours, join in ((geometry.in_union, np.any), (geometry.in_intersection, np.all))
    ),
    Case(
        "lift",
        lambda n, rng: (histograms(n, rng),),
        lambda X: geometry.lift(X, divergence="kl")[1],
        "NumPy formula",
        lambda X: (X * np.log(X) - X).sum(1),
        3,
        40_000,
        interfaces=BOTH,
    ),
    Case(
        "sphere_to_plane, plane_to_sphere",
        one_ball,
        lambda *sphere: flatten(
            geometry.plane_to_sphere(
                geometry.sphere_to_plane(*sphere, divergence="kl"), divergence="kl"
            )
        ),
        "NumPy formula",
        lambda c, radius: np.append(back := np.exp(np.log(c)), radius - c.sum() + back.sum()),
        3,
        200_000,
    ),
    Case(
        "radical_hyperplane",
        lambda n, rng: (histograms(2, rng, n), np.array([0.2, 0.3])),
        lambda *given: flatten(geometry.radical_hyperplane(*given, divergence="kl")),
        "NumPy formula",
        lambda c, radii: np.append(np.log(c[1] / c[0]), np.diff(radii - c.sum(1))),
        3,
        200_000,
    ),
]
