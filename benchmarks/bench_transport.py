"""Regularised transport on a stored cost. Name parts to run only those: renyi, kl:200, ..."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import ot
import regot

from benchmarks.harness import duration, header, measure, report
from benchmarks.race import race
from benchmarks.transport_problems import KINDS, margin_error, problem
from divergia.transport import solve

KL_TARGETS = {1e-1: 2, 1e-2: 2, 1e-3: 5, 1e-4: 20}
# Peers stop on a 2-norm, so they are allowed twice our margin error.
ALLOWED = 2e-9


def renyi_value(plan, cost, a, b, alpha, reg):
    plan = np.maximum(plan, 0)
    power = (plan**alpha * np.outer(a, b) ** (1 - alpha)).sum()
    return (plan * cost).sum() + reg * np.log(power) / (alpha - 1)


def clarabel(cost, a, b, alpha, reg):
    import cvxpy as cp

    # Of the four ways tried to write this problem, the only one that Clarabel often solves.
    plan = cp.Variable(cost.shape, nonneg=True)
    power = cp.sum(cp.multiply(np.outer(a, b) ** (1 - alpha), cp.power(plan, alpha)))
    objective = cp.sum(cp.multiply(cost, plan)) + reg * cp.log(power) / (alpha - 1)
    margins = [cp.sum(plan, axis=1) == a, cp.sum(plan, axis=0) == b]
    try:
        cp.Problem(cp.Minimize(objective), margins).solve(cp.CLARABEL, accept_unknown=True)
    except cp.SolverError:
        return None
    return plan.value


def pot_generic(cost, a, b, alpha, reg):
    product = np.outer(a, b)

    def terms(plan):
        return np.maximum(plan, 1e-300) ** alpha * product ** (1 - alpha)

    def divergence(plan):
        return np.log(terms(plan).sum()) / (alpha - 1)

    def gradient(plan):
        return alpha / (alpha - 1) * terms(plan) / np.maximum(plan, 1e-300) / terms(plan).sum()

    return ot.solve(cost, a, b, reg=reg, reg_type=(divergence, gradient)).plan


def renyi():
    for kind in KINDS:
        cost, a, b = problem(kind, 100)
        for alpha in 0.3, 0.01:
            ours, result = measure(partial(solve, cost, a, b, reg=0.1, divergence=f"renyi:{alpha}"))
            theirs, plan = measure(partial(clarabel, cost, a, b, alpha, 0.1), most=1)
            floor = result.value - result.gap
            misses = [
                "fails"
                if x is None
                else f"{abs(renyi_value(x, cost, a, b, alpha, 0.1) / floor - 1):.0e}"
                for x in (result.plan, plan, pot_generic(cost, a, b, alpha, 0.1))
            ]
            accuracy = "value off by {}; Clarabel {}; POT {}".format(*misses)
            report(
                f"Renyi {alpha}, {kind}, 100", ours, "CVXPY", theirs, target=100, accuracy=accuracy
            )
    for kind in KINDS:
        cost, a, b = problem(kind, 2000)
        theirs, _ = measure(partial(ot.emd, a, b, cost, numItermax=10**9))
        for alpha, target in (0.3, 1), (0.01, 1 / 3):
            ours, result = measure(partial(solve, cost, a, b, reg=0.1, divergence=f"renyi:{alpha}"))
            accuracy = f"margins {margin_error(result.plan, a, b):.0e}"
            report(
                f"Renyi {alpha}, {kind}, 2000",
                ours,
                "POT emd",
                theirs,
                target=target,
                accuracy=accuracy,
            )


def ott(cost, a, b, reg, log_domain):
    import jax

    jax.config.update("jax_enable_x64", True)
    from ott.geometry.geometry import Geometry
    from ott.solvers import linear

    def plan(cost, a, b):
        options = {"threshold": 1e-9, "lse_mode": log_domain, "max_iterations": 10**6}
        return linear.solve(Geometry(cost, epsilon=reg), a, b, **options).matrix

    arrays = [jax.numpy.asarray(x) for x in (cost, a, b)]
    compiled = jax.jit(plan).lower(*arrays).compile()
    return lambda: compiled(*arrays).block_until_ready()


def regot_peer(name, cost, a, b, reg):
    solver, by_column = getattr(regot, name), np.asfortranarray(cost)
    return lambda: solver(by_column, a, b, reg, tol=1e-9 / len(a) ** 0.5, max_iter=10**6).plan


def kl_peers(cost, a, b, reg):
    sinkhorn = partial(ot.sinkhorn, a, b, cost, reg, stopThr=1e-9 / len(a) ** 0.5, numItermax=10**7)
    peers = {"POT": lambda: sinkhorn}
    names = ("newton", "ssns", "splr") if reg < 0.05 else ("bcd",)
    peers |= {f"RegOT {x}": partial(regot_peer, f"sinkhorn_{x}", cost, a, b, reg) for x in names}
    # Below 1e-3 the plain kernel underflows, and only the log-domain solvers stand a chance.
    peers["OTT-JAX"] = partial(ott, cost, a, b, reg, reg < 1e-3)
    if reg < 1e-3:
        peers["POT stabilized"] = lambda: partial(sinkhorn, method="sinkhorn_stabilized")
    return peers


def against(work, call, peers, a, b, target):
    ours, result = measure(call, budget=0.2, most=200)
    limit = max(1.1 * target * ours, 1.0)
    best, *others = race(peers, limit, lambda plan: margin_error(plan, a, b), ALLOWED)
    accuracy = f"margins {margin_error(result.plan, a, b):.0e}; "
    if best.error is None:
        report(
            work, ours, "none finished; stopped at", limit, target=target, accuracy=accuracy[:-2]
        )
    else:
        report(
            work,
            ours,
            best.name,
            best.seconds,
            target=target,
            accuracy=f"{accuracy}peer {best.error:.0e}",
        )
    return [finish.name for finish in (best, *others) if finish.error is not None]


def kl(*sizes):
    leaders = {}
    for n in map(int, sizes or (200, 1000, 4000)):
        for kind in KINDS:
            cost, a, b = problem(kind, n)
            for reg, target in KL_TARGETS.items():
                call, peers = partial(solve, cost, a, b, reg=reg), kl_peers(cost, a, b, reg)
                if n > 1000 and (kind, reg) in leaders:
                    # Waiting for every peer would take hours, so only those with a chance run.
                    kept = {leaders[kind, reg], "POT", "OTT-JAX" if reg > 5e-3 else None}
                    kept -= {"POT"} if reg < 1e-3 else set()
                    peers = {name: peers[name] for name in peers if name in kept}
                finished = against(f"KL, reg {reg:g}, {kind}, {n}", call, peers, a, b, target)
                if finished:
                    leaders[kind, reg] = finished[0]


def tsallis():
    for kind in KINDS:
        cost, a, b = problem(kind, 1000)
        for reg in 100, 1:
            # The peers' regulariser is half the squared norm.
            call = partial(
                solve, cost, a, b, reg=reg, divergence="tsallis:2", reference=np.ones(cost.shape)
            )
            peers = {
                f"RegOT {x}": partial(regot_peer, f"qrot_{x}", cost, a, b, 2 * reg)
                for x in ("grssn", "assn", "lbfgs_semi_dual")
            }
            smooth = partial(
                ot.smooth.smooth_ot_dual, a, b, cost, 2 * reg, stopThr=1e-30, numItermax=10**6
            )
            peers["POT L2"] = lambda smooth=smooth: smooth
            against(f"Tsallis 2, reg {reg}, {kind}, 1000", call, peers, a, b, 2)


def resources():
    print("\n| Work | Measured | Target |\n|---|---|---|")
    first = "import numpy, divergia as dv; cost = numpy.random.rand(50, 50);"
    first += "dv.transport.solve(cost, reg=0.01, divergence='{}')"
    print(f"| `import divergia`, whole process | {duration(fresh('import divergia'))} | 0.3 s |")
    for divergence in "kl", "renyi:0.3":
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (fresh(first.format(divergence), NUMBA_CACHE_DIR=cache) for _ in range(4))
        print(f"| 50 x 50, {divergence}, first ever | {duration(cold)} | 10 s |")
        print(f"| the same in a later process | {duration(np.median(warm))} | 1.5 s |")
    cost, a, b = problem("2-D", 2000)
    for divergence, reg in ("kl", 1e-4), ("renyi:0.01", 0.1):
        solve(cost[:300, :300], reg=reg, divergence=divergence)
        tracemalloc.start()
        solve(cost, a, b, reg=reg, divergence=divergence)
        arrays = tracemalloc.get_traced_memory()[1] / cost.nbytes
        tracemalloc.stop()
        print(f"| peak memory, {divergence}, 2000, with the plan | {arrays:.1f} costs | 4 |")


def fresh(script, **variables):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | variables)
    return time.perf_counter() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header()
    for part in sys.argv[1:] or ("renyi", "kl", "tsallis", "resources"):
        name, *arguments = part.split(":")
        {"renyi": renyi, "kl": kl, "tsallis": tsallis, "resources": resources}[name](*arguments)
