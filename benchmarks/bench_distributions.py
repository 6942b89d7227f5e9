"""Log-densities, sampling and fitting, beside scipy.stats."""

import sys

import numpy as np
from scipy import stats

from benchmarks.harness import header, measure, report
from divergia import distributions as dist

rng = np.random.default_rng(0)
FACTOR = rng.normal(size=(20, 40))
COV, ALPHA, PROBS = FACTOR @ FACTOR.T / 40, rng.uniform(1, 5, 10), rng.dirichlet(np.ones(10))
STUDENT = dist.QGaussian(1 + 2 / 25, np.zeros(20), shape=COV / 5)

# Our member, SciPy's, and SciPy's fit where it has one.
CASES = {
    "Bernoulli": (dist.Bernoulli(0.3), stats.bernoulli(0.3), None),
    "Categorical, 10": (
        dist.Categorical(PROBS),
        stats.rv_discrete(values=(range(10), PROBS)),
        None,
    ),
    "Poisson": (dist.Poisson(7.5), stats.poisson(7.5), None),
    "Exponential": (dist.Exponential(2), stats.expon(0, 0.5), lambda x: stats.expon.fit(x, floc=0)),
    "Gamma": (dist.Gamma(2.5), stats.gamma(2.5), lambda x: stats.gamma.fit(x, floc=0)),
    "Beta": (dist.Beta(2, 3), stats.beta(2, 3), lambda x: stats.beta.fit(x, floc=0, fscale=1)),
    "Dirichlet, 10": (dist.Dirichlet(ALPHA), stats.dirichlet(ALPHA), None),
    "Normal": (dist.Normal(1, 4), stats.norm(1, 2), stats.norm.fit),
    "Normal, 20": (
        dist.Normal(0, COV),
        stats.multivariate_normal(cov=COV),
        stats.multivariate_normal.fit,
    ),
    "QGaussian": (dist.QGaussian(1.5, scale=0.75**0.5), stats.t(3), stats.t.fit),
    "QGaussian, 20": (STUDENT, stats.multivariate_t(shape=COV, df=5), None),
}


def compare(name, member, peer, peer_fit, entries):
    count = max(entries // int(np.prod(member.event_shape)), 50)
    x = member.rvs(count, random_state=1)
    theirs = x.T.copy() if isinstance(member, dist.Dirichlet) else x
    log_density = peer.logpmf if hasattr(member, "logpmf") else peer.logpdf
    jobs = {
        "logpdf": (lambda: member.logpdf(x), lambda: log_density(theirs)),
        "rvs": (lambda: member.rvs(count, rng), lambda: peer.rvs(size=count, random_state=rng)),
    }
    if peer_fit:
        jobs["fit"] = (lambda: type(member).fit(x), lambda: peer_fit(x))
    if name == "QGaussian":
        levels = rng.random(count)
        jobs["cdf"] = (lambda: member.cdf(x), lambda: peer.cdf(x))
        jobs["ppf"] = (lambda: member.ppf(levels), lambda: peer.ppf(levels))
    for job, calls in jobs.items():
        (ours, found), (time, expected) = (measure(call, budget=0.05) for call in calls)
        accuracy = ""
        if job == "fit" and not member.event_shape:
            gain = found.logpdf(x).mean() - peer.dist.logpdf(x, *expected).mean()
            accuracy = f"log-likelihood {gain:+.0e}"
        elif job not in ("fit", "rvs"):
            accuracy = f"within {np.max(abs(found - expected) / (1 + abs(expected))):.0e}"
        target = 2 if entries > 10_000 else 1
        report(f"{name}: {job} of {count:,}", ours, "SciPy", time, target=target, accuracy=accuracy)


if __name__ == "__main__":
    header()
    for entries in map(int, sys.argv[1:] or (1_000_000, 1000)):
        for name, case in CASES.items():
            compare(name, *case, entries)
