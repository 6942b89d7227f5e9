"""Viterbi and chain marginals beside hmmlearn's compiled core, and q_softmax beside entmax."""

from functools import partial

import entmax
import numpy as np
import torch
from hmmlearn import _hmmc

from benchmarks.harness import duration, header, measure, report
from divergia import q_softmax
from divergia.graphical import MarkovField, viterbi


def hidden_markov_model(rng, steps, states):
    start, moves = rng.dirichlet(np.ones(states)), rng.dirichlet(np.ones(states), states)
    log_likelihoods = -rng.chisquare(2, (steps, states))
    unary = log_likelihoods.copy()
    unary[0] += np.log(start)
    return start, moves, log_likelihoods, unary, np.log(moves)


def decoding(rng, steps, states, target):
    start, moves, log_likelihoods, unary, pairwise = hidden_markov_model(rng, steps, states)
    ours, (path, _) = measure(lambda: viterbi(unary, pairwise), budget=0.2)
    theirs, (_, peer) = measure(lambda: _hmmc.viterbi(start, moves, log_likelihoods), budget=0.2)
    work, accuracy = f"Viterbi, {steps:,} x {states}", f"{(path != peer).sum()} steps differ"
    report(work, ours, "hmmlearn", theirs, target=target, accuracy=accuracy)


def smoothing(rng, steps, states, target):
    start, moves, log_likelihoods, unary, pairwise = hidden_markov_model(rng, steps, states)
    likelihoods = np.exp(log_likelihoods)

    def scaled_forward_backward():
        _, forward, scales = _hmmc.forward_scaling(start, moves, likelihoods)
        posterior = forward * _hmmc.backward_scaling(start, moves, likelihoods, scales)
        return posterior / posterior.sum(1, keepdims=True)

    ours, found = measure(lambda: MarkovField.chain(unary, pairwise).marginals(), most=200)
    theirs, peer = measure(scaled_forward_backward, most=200)
    work, gap = f"marginals, {steps:,} x {states}, q = 1", abs(found.array - peer).max()
    report(work, ours, "hmmlearn, scaling", theirs, target=target, accuracy=f"{gap:.0e} apart")


def softmax(rng, rows, columns, q, scale, target):
    scores, upstream = torch.from_numpy(rng.normal(size=(2, rows, columns))).float()
    scores = (scale * scores).requires_grad_()

    def both_ways(function):
        p = function(scores)
        torch.autograd.grad(p, scores, upstream)
        return p.detach()

    # 24 bisections reach float32's precision; the package's default is 50.
    peers = {"entmax_bisect, 24 steps": partial(entmax.entmax_bisect, alpha=2 - q, n_iter=24)}
    exact = q_softmax(scores.detach().double(), q)
    if q == 0.5:
        # The partial sort is fastest when told the size of the largest support.
        k = int((exact > 0).sum(-1).max()) + 1
        peers = {
            "entmax15": entmax.entmax15,
            f"entmax15, k = {k}": partial(entmax.entmax15, k=k),
        }
    ours, p = measure(lambda: both_ways(partial(q_softmax, q=q)), budget=0.2)
    runs = {name: measure(partial(both_ways, peer), budget=0.2) for name, peer in peers.items()}
    name = min(runs, key=lambda name: runs[name][0])
    errors = [float((found - exact).abs().max()) for found in (p, runs[name][1])]
    work = f"q_softmax and backward, {rows:,} x {columns:,}, q = {q}, scores of sd {scale}"
    accuracy = "from float64: {:.0e}, peer {:.0e}".format(*errors)
    report(work, ours, name, runs[name][0], target=target, accuracy=accuracy)


def growth(rng):
    lengths = (250, 1000, 4000, 16_000)
    print("\n| Marginals, 16 states |", " | ".join(f"{n:,} nodes" for n in lengths), "|")
    print("|---" * (1 + len(lengths)) + "|")
    orders = {"1 + 1/nodes": lambda n: 1 + 1 / n, "1.001": lambda n: 1.001, "1.5": lambda n: 1.5}
    for label, order in orders.items():
        cells = []
        for n in lengths:
            arguments = *hidden_markov_model(rng, n, 16)[3:], order(n)
            time, _ = measure(lambda a=arguments: MarkovField.chain(*a).marginals(), budget=0.1)
            cells.append(duration(time))
        print(f"| q = {label} |", " | ".join(cells), "|", flush=True)


def main():
    rng = np.random.default_rng(0)
    header()
    for case in [(100_000, 8, 2), (100_000, 64, 5), (100_000, 3, 1), (5000, 300, 1), (200, 8, 1)]:
        decoding(rng, *case)
    for case in [(1000, 16, 2), (50_000, 3, 1), (1000, 100, 1)]:
        smoothing(rng, *case)
    for q in (0.5, 0.3):
        softmax(rng, 4096, 1000, q, 1, target=2)
    softmax(rng, 4096, 1000, 0.5, 0.05, target=1)
    softmax(rng, 32, 50, 0.5, 1, target=1)
    growth(rng)


if __name__ == "__main__":
    main()
