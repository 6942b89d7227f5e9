"""Enclosing balls beside CVXPY, and sphere intersections beside SciPy's root finder."""

import numpy as np

from benchmarks.harness import header, measure, report
from divergia.divergences import KL, Alpha
from divergia.geometry import enclosing_ball, intersect_spheres


def ball_by_cvxpy(X):
    """Solve the compact form, with one exponential cone a bin rather than one an entry."""
    import cvxpy as cp

    log_center, radius = cp.Variable(X.shape[1]), cp.Variable()
    covered = (X * np.log(X)).sum(1) - X @ log_center <= radius
    problem = cp.Problem(cp.Minimize(radius), [covered, cp.sum(cp.exp(log_center)) <= 1])
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9)
    return np.exp(log_center.value), np.maximum(covered.dual_value, 0)


def certified_gap(X, center, weights):
    shares = weights / weights.sum()
    return KL()(X, center).max() - shares @ KL()(X, shares @ X)


def balls():
    X = np.random.default_rng(0).dirichlet(np.ones(50), 100_000)
    few = X[:1000]
    ours, ball = measure(lambda: enclosing_ball(few, divergence="kl"))
    theirs, answer = measure(lambda: ball_by_cvxpy(few))
    gaps = certified_gap(few, ball.center, ball.weights), certified_gap(few, *answer)
    accuracy = "gap {:.0e}; peer's {:.0e}".format(*gaps)
    report("KL ball, 1,000 x 50", ours, "CVXPY, Clarabel", theirs, target=100, accuracy=accuracy)

    ours, ball = measure(lambda: enclosing_ball(X, divergence="kl"))
    one_pass, _ = measure(lambda: X @ ball.center)
    accuracy = f"gap {certified_gap(X, ball.center, ball.weights):.0e}"
    peer = "200 products X @ v"
    report("KL ball, 100,000 x 50", ours, peer, 200 * one_pass, target=1, accuracy=accuracy)


def spheres_by_scipy(alpha, centers, radii):
    """Run Powell's hybrid method, with the exact Jacobian, in logarithms, from ten starts."""
    from scipy.optimize import root

    a, b = (1 - alpha) / 2, (1 + alpha) / 2
    powers, offsets = centers**b / (a * b), centers.sum(1) / a - radii

    def errors(v):
        return np.exp(v).sum() / b + offsets - powers @ np.exp(a * v)

    def jacobian(v):
        return np.exp(v) / b - powers * (a * np.exp(a * v))

    found = []
    with np.errstate(all="ignore"):
        for start in np.log(centers[:10]):
            answer = root(errors, start, jac=jacobian, tol=1e-12)
            x = np.exp(answer.x)
            solved = abs(answer.fun / radii).max() < 1e-9
            if solved and not any(np.allclose(x, other, 1e-5) for other in found):
                found.append(x)
    return found


def spheres(alpha=0.5, trials=10):
    draws = np.random.default_rng(0).uniform(0.5, 2, (trials, 51, 50))
    problems = [(points[1:], Alpha(alpha)(points[0], points[1:])) for points in draws]
    ours, answers = measure(
        lambda: [intersect_spheres(*one, divergence=Alpha(alpha)).points for one in problems]
    )
    theirs, peers = measure(lambda: [spheres_by_scipy(alpha, *one) for one in problems])

    def tally(solutions):
        pairs = zip(solutions, draws[:, 0], strict=True)
        planted = sum(any(np.allclose(x, hidden, 1e-6) for x in found) for found, hidden in pairs)
        return f"{sum(map(len, solutions))} solutions, {planted} of {trials} planted"

    accuracy = f"{tally(answers)}; peer {tally(peers)}"
    work, peer = f"50 spheres in 50 dimensions, alpha {alpha}", "SciPy root, ten starts"
    report(work, ours / trials, peer, theirs / trials, target=10, accuracy=accuracy)


def main():
    header()
    balls()
    for alpha in (0.5, -3):
        spheres(alpha)


if __name__ == "__main__":
    main()
