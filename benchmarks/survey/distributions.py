"""Distributions, beside scipy.stats, scipy.optimize and closed forms in NumPy."""

import numpy as np
from scipy import integrate, optimize, special, stats

from benchmarks.survey import Case, close
from divergia import distributions as dist

BOTH = ("frame", "torch")
ALPHA = np.array([0.7, 2, 3, 1.5, 6])
PROBS = np.arange(1, 61) / 1830
LAGS = abs(np.arange(7)[:, None] - np.arange(7))
COV = 0.6**LAGS
NORMAL, STUDENT = dist.Normal(1, COV), dist.QGaussian(1.32, scale=0.84**0.5)


def draws(member):
    return lambda n, rng: (member.rvs(n, rng),)


def same_means(ours, theirs):
    spread = theirs.std() + ours.std() + 1
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=6 * spread / np.sqrt(len(ours)))


def family(name, member, peer, large, *, logpdf=None, fit=None, fit_peer="SciPy"):
    """Return the cases of one family. `fit` gives the mean of the peer's fit."""
    logpdf = logpdf or (peer.logpmf if hasattr(member, "logpmf") else peer.logpdf)
    rng = np.random.default_rng(0)
    interfaces = BOTH if name in ("Gamma", "Normal, 7") else ()
    sizes = 40, large
    return [
        Case(
            f"{name}: logpdf",
            draws(member),
            member.logpdf,
            "SciPy",
            logpdf,
            *sizes,
            interfaces=interfaces,
        ),
        Case(
            f"{name}: rvs",
            lambda n, _: (n,),
            lambda n: member.rvs(n, rng),
            "SciPy",
            lambda n: peer.rvs(size=n, random_state=rng),
            40,
            large // 2,
            agree=same_means,
        ),
        Case(
            f"{name}: fit",
            draws(member),
            member.fit,
            fit_peer,
            fit,
            *sizes,
            agree=lambda ours, theirs: np.testing.assert_allclose(
                ours.mean(), theirs, rtol=1e-3, atol=1e-3
            ),
            interfaces=interfaces,
        ),
    ]


def gamma_fit(x):
    shape, _, scale = stats.gamma.fit(x, floc=0)
    return shape * scale


def beta_fit(x):
    a, b, *_ = stats.beta.fit(x, floc=0, fscale=1)
    return a / (a + b)


def dirichlet_fit(x):
    logs = np.log(x).mean(0)
    alpha = optimize.fsolve(lambda a: special.psi(a) - special.psi(a.sum()) - logs, 10 * x.mean(0))
    return alpha / alpha.sum()


def complex_logpdf(z):
    return -(z.real**2 + z.imag**2) / 3 - np.log(3 * np.pi)


def gammas(n, rng):
    return tuple(rng.uniform(0.5, 20, (4, n)))


def gamma_kl(a, b, c, d):
    shapes = (a - c) * special.psi(a) - special.gammaln(a) + special.gammaln(c)
    return shapes + c * np.log(b / d) + a * (d - b) / b


def gamma_moments(a, b, *_):
    return np.column_stack([special.psi(a) - np.log(b), a / b])


def gamma_shapes(eta):
    spread = np.log(eta[:, 1]) - eta[:, 0]
    return optimize.newton(
        lambda a: np.log(a) - special.psi(a) - spread,
        0.5 / spread,
        lambda a: 1 / a - special.polygamma(1, a),
    )


def gamma_fisher(a, b, *_):
    return np.stack([special.polygamma(1, a), 1 / b, 1 / b, a / b**2], -1).reshape(-1, 2, 2)


def concentrations(n, rng):
    return tuple(rng.uniform(0.5, 20, (2, n, 5)))


def dirichlet_kl(a, b):
    def log_beta(x):
        return special.gammaln(x).sum(1) - special.gammaln(x.sum(1))

    logs = special.psi(a) - special.psi(a.sum(1, keepdims=True))
    return log_beta(b) - log_beta(a) + ((a - b) * logs).sum(1)


def histograms(n, rng):
    return tuple(rng.dirichlet(np.ones(12), (2, n)))


def normals(n, rng):
    roots = rng.normal(size=(n, 7, 12))
    return rng.normal(size=(n, 7)), roots @ roots.mT


def normal_kl(means, covs):
    precision, offsets = np.linalg.inv(COV), means - 1
    logs = np.linalg.slogdet(COV)[1] - np.linalg.slogdet(covs)[1]
    return (
        (covs * precision).sum((1, 2)) + ((offsets @ precision) * offsets).sum(1) - 7 + logs
    ) / 2


def no_less_likely(ours, theirs):
    assert ours >= theirs - 1e-9


AUTOREGRESSION = dist.CurvedFamily(
    lambda u: dist.Normal(1, u[0] * u[1] ** LAGS), bounds=[(0, np.inf), (-1, 1)]
)


def curved_fit(x):
    def cost(u):
        return -stats.multivariate_normal.logpdf(x, np.ones(7), u[0] * u[1] ** LAGS).mean()

    return -optimize.minimize(cost, [2, 0], bounds=[(1e-3, None), (-0.99, 0.99)]).fun


def features(n, rng):
    table = rng.normal(size=(n, 3))
    return table, rng.dirichlet(np.ones(n)) @ table


def dual_newton(table, moments):
    offsets = table - moments

    def dual(multipliers):
        scores = offsets @ multipliers
        return special.logsumexp(scores), special.softmax(scores) @ offsets

    found = optimize.minimize(dual, np.zeros(3), jac=True, tol=1e-11)
    return special.softmax(offsets @ found.x)


def cauchy(x, u):
    return np.log(u[1] / np.pi) - np.log((x - u[0]) ** 2 + u[1] ** 2)


def integrated_metric(u):
    def integrand(x):
        square = (x - u[0]) ** 2 + u[1] ** 2
        score = np.array([2 * (x - u[0]) / square, 1 / u[1] - 2 * u[1] / square])
        return np.outer(score, score) * np.exp(cauchy(x, u))

    return integrate.quad_vec(integrand, -np.inf, np.inf)[0]


CHART = dist.fisher_chart(cauchy, interval=(-np.inf, np.inf))
MANY = 600_000
CASES = [
    *family(
        "Bernoulli", dist.Bernoulli(0.2), stats.bernoulli(0.2), MANY, fit=np.mean, fit_peer="NumPy"
    ),
    *family(
        "Categorical, 60",
        dist.Categorical(PROBS),
        stats.rv_discrete(values=(range(60), PROBS)),
        MANY // 2,
        fit=lambda x: np.bincount(x) @ np.arange(x.max() + 1) / len(x),
        fit_peer="NumPy",
    ),
    *family("Poisson", dist.Poisson(40), stats.poisson(40), MANY, fit=np.mean, fit_peer="NumPy"),
    *family(
        "Exponential",
        dist.Exponential(4),
        stats.expon(0, 0.25),
        MANY,
        fit=lambda x: stats.expon.fit(x, floc=0)[1],
    ),
    *family("Gamma", dist.Gamma(0.8, 2), stats.gamma(0.8, 0, 0.5), MANY, fit=gamma_fit),
    *family("Beta", dist.Beta(4, 1.5), stats.beta(4, 1.5), MANY // 2, fit=beta_fit),
    *family(
        "Dirichlet, 5",
        dist.Dirichlet(ALPHA),
        stats.dirichlet(ALPHA),
        MANY // 5,
        logpdf=lambda x: stats.dirichlet.logpdf(x.T, ALPHA),
        fit=dirichlet_fit,
    ),
    *family(
        "Normal, 7",
        NORMAL,
        stats.multivariate_normal(np.ones(7), COV),
        MANY // 5,
        fit=lambda x: stats.multivariate_normal.fit(x)[0],
    ),
    Case(
        "ComplexNormal: logpdf",
        draws(dist.ComplexNormal(0, 3)),
        dist.ComplexNormal(0, 3).logpdf,
        "NumPy",
        complex_logpdf,
        40,
        MANY,
    ),
    Case(
        "QGaussian: logpdf", draws(STUDENT), STUDENT.logpdf, "SciPy", stats.t(5.25).logpdf, 40, MANY
    ),
    Case("QGaussian: cdf", draws(STUDENT), STUDENT.cdf, "SciPy", stats.t(5.25).cdf, 40, 60_000),
    Case(
        "QGaussian: ppf",
        lambda n, rng: (rng.random(n),),
        STUDENT.ppf,
        "SciPy",
        stats.t(5.25).ppf,
        40,
        60_000,
    ),
    Case(
        "QGaussian: fit",
        draws(STUDENT),
        lambda x: dist.QGaussian.fit(x).logpdf(x).mean(),
        "SciPy",
        lambda x: stats.t.logpdf(x, *stats.t.fit(x)).mean(),
        200,
        15_000,
        agree=no_less_likely,
    ),
    Case(
        "A stack of Gammas: logpdf",
        gammas,
        lambda a, b, x, _: dist.Gamma(a, b).logpdf(x),
        "SciPy",
        lambda a, b, x, _: stats.gamma.logpdf(x, a, scale=1 / b),
        3,
        100_000,
    ),
    Case(
        "A stack of Gammas: kl",
        gammas,
        lambda a, b, c, d: dist.Gamma(a, b).kl(dist.Gamma(c, d)),
        "SciPy's special functions",
        gamma_kl,
        3,
        50_000,
    ),
    Case(
        "A stack of Gammas: moments",
        gammas,
        lambda a, b, *_: dist.Gamma(a, b).moments,
        "SciPy's special functions",
        gamma_moments,
        3,
        100_000,
    ),
    Case(
        "A stack of Gammas: from_moments",
        lambda n, rng: (gamma_moments(*gammas(n, rng)),),
        lambda eta: dist.Gamma.from_moments(eta).shape,
        "SciPy's newton",
        gamma_shapes,
        3,
        40_000,
    ),
    Case(
        "A stack of Gammas: fisher",
        gammas,
        lambda a, b, *_: dist.Gamma(a, b).fisher(),
        "SciPy's special functions",
        gamma_fisher,
        3,
        100_000,
    ),
    Case(
        "A stack of Dirichlets: kl",
        concentrations,
        lambda a, b: dist.Dirichlet(a).kl(dist.Dirichlet(b)),
        "SciPy's special functions",
        dirichlet_kl,
        3,
        10_000,
    ),
    Case(
        "A stack of Categoricals: kl",
        histograms,
        lambda p, r: dist.Categorical(p).kl(dist.Categorical(r)),
        "SciPy",
        lambda p, r: stats.entropy(p, r, axis=1),
        3,
        10_000,
    ),
    Case(
        "A stack of Normals: kl",
        normals,
        lambda means, covs: dist.Normal(means, covs).kl(NORMAL),
        "NumPy",
        normal_kl,
        3,
        3000,
    ),
    Case(
        "CurvedFamily: fit",
        draws(NORMAL),
        lambda x: AUTOREGRESSION.fit(x).log_likelihood,
        "SciPy's minimize, one start",
        curved_fit,
        40,
        10_000,
        agree=no_less_likely,
    ),
    Case(
        "maximum_entropy",
        features,
        lambda *x: dist.maximum_entropy(*x).probs,
        "SciPy's minimize",
        dual_newton,
        12,
        30_000,
        interfaces=BOTH,
    ),
    Case(
        "fisher_chart: sharp",
        lambda n, rng: (rng.uniform(1, 2, (n, 2)),),
        lambda points: CHART.sharp(points, points),
        "SciPy's quad_vec",
        lambda points: [np.linalg.solve(integrated_metric(u), u) for u in points],
        2,
        8,
        agree=close,
    ),
]
