"""Riemannian Adam and hierarchy embedding beside geoopt.

    python -m benchmarks.bench_embedding [steps] [mammals] [nouns] [--data DIR]

DIR, or DIVERGIA_DATA, holds wordnet/mammals.tsv and wordnet/nouns.tsv.gz: a child and a parent on
each line. Without it, only the optimiser's steps are timed.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import duration, header, measure, report
from divergia.embedding import HierarchyEmbedding

PEER_GOAL = 0.93
# geoopt's best of the settings tried. Its Lorentz model goes farther out than its ball.
PEER_RATE, PEER_BATCH, PEER_NEGATIVES, PEER_BURN_IN = 0.3, 1024, 20, 2
PEER_SECONDS = 10


def read_edges(path):
    return pd.read_csv(path, sep="\t", header=None, keep_default_na=False).to_numpy().tolist()


def steps():
    import geoopt
    import torch

    from divergia.manifolds import Stereographic
    from divergia.torch import ManifoldParameter, RiemannianAdam

    header()
    for n, dim, dtype, touched in [
        (100_000, 10, torch.float32, None),
        (100_000, 10, torch.float64, None),
        (100_000, 10, torch.float32, 5000),
        (5000, 128, torch.float32, None),
        (100, 2, torch.float32, None),
    ]:
        ball = Stereographic(dim)
        start = torch.tensor(ball.random_point(n, random_state=0), dtype=dtype)
        grad = torch.randn(n, dim, dtype=dtype, generator=torch.Generator().manual_seed(0))
        if touched:
            rows = torch.arange(0, n, n // touched)
            grad = torch.sparse_coo_tensor(rows[None], grad[rows], (n, dim), check_invariants=True)
        ours = ManifoldParameter(start, ball)
        theirs = geoopt.ManifoldParameter(start.clone(), geoopt.PoincareBall().to(dtype))
        ours.grad, theirs.grad = grad, grad.clone()
        peer = geoopt.optim.SparseRiemannianAdam if touched else geoopt.optim.RiemannianAdam
        optimizers = RiemannianAdam([ours], lr=1e-3), peer([theirs], lr=1e-3)
        for optimizer in optimizers:
            optimizer.step()
        # geoopt steps along a straight line, and we along the geodesic.
        apart = (ours - theirs).abs().max().item()
        seconds = [measure(optimizer.step)[0] for optimizer in optimizers]
        work = f"Adam step, {n:,} x {dim}, {str(dtype).removeprefix('torch.')}"
        work += f", {touched:,} sparse rows" if touched else ""
        target = 5 if (n, touched) == (100_000, None) else 2
        accuracy = f"first steps {apart:.0e} apart"
        report(work, seconds[0], "geoopt", seconds[1], target=target, accuracy=accuracy)


def train_peer(model, seed):
    """Train geoopt on the Nickel-Kiela loss until it reaches the goal; return its time and MAP.

    Scoring is not timed.
    """
    import geoopt
    import torch

    torch.manual_seed(seed)
    rate, batch, burn_in, most = PEER_RATE, PEER_BATCH, PEER_BURN_IN, PEER_SECONDS
    n, dim = model.embedding_.shape
    pairs = torch.tensor(model.closure())
    barred = torch.eye(n, dtype=torch.bool).index_put(tuple(pairs.T), torch.tensor(True))
    popular = pairs[:, 1]
    space = geoopt.Lorentz(torch.tensor(1.0, dtype=torch.float64))
    start = space.projx(1e-3 * torch.randn(n, dim + 1, dtype=torch.float64))
    table = geoopt.ManifoldParameter(start, space)
    optimizer = geoopt.optim.RiemannianAdam([table], lr=rate, stabilize=1)
    seconds, best, epoch = 0.0, 0.0, 0
    while best < PEER_GOAL and seconds < most:
        started = time.perf_counter()
        optimizer.param_groups[0]["lr"] = rate / 10 if epoch < burn_in else rate
        for chosen in pairs[torch.randperm(len(pairs))].split(batch):
            shape = len(chosen), PEER_NEGATIVES
            early = epoch < burn_in
            others = popular[torch.randint(len(pairs), shape)] if early else torch.randint(n, shape)
            candidates = torch.cat([chosen[:, 1:], others], dim=1)
            logits = -space.dist(table[chosen[:, :1]], table[candidates])
            void = barred[chosen[:, :1], candidates]
            void[:, 0] = False
            optimizer.zero_grad()
            (-logits.masked_fill(void, -torch.inf).log_softmax(1)[:, 0].mean()).backward()
            optimizer.step()
        seconds, epoch = seconds + time.perf_counter() - started, epoch + 1
        if epoch > burn_in:
            points = table.detach().numpy()
            if not np.isfinite(points).all():
                break
            points = model.manifold_.project_point(points[:, 1:] / (1 + points[:, :1]))
            best = max(best, model.evaluate(points=points).mean_average_precision)
    return seconds, best


def mammals(data):
    edges = read_edges(data / "wordnet/mammals.tsv")
    ours, model = measure(lambda: HierarchyEmbedding(5, random_state=0).fit(edges))
    rank, precision = model.evaluate()
    quick, layout = measure(lambda: HierarchyEmbedding(5, max_iter=0, random_state=0).fit(edges))
    theirs, reached = sorted(train_peer(model, seed) for seed in range(3))[1]
    header()
    accuracy = f"MAP {layout.evaluate()[1]:.4f}; geoopt {reached:.3f}"
    report("Mammals to MAP 0.93, max_iter=0", quick, "geoopt", theirs, target=50, accuracy=accuracy)
    accuracy = f"MAP {precision:.4f} (target 0.98), mean rank {rank:.3f}; geoopt {reached:.3f}"
    report("Mammals, defaults", ours, "geoopt", theirs, target=2, accuracy=accuracy)


def nouns(data):
    edges = read_edges(data / "wordnet/nouns.tsv.gz")
    started = time.perf_counter()
    model = HierarchyEmbedding(10, random_state=0).fit(edges)
    fitted = time.perf_counter()
    rank, precision = model.evaluate()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    met = precision > 0.928 and fitted - started < 600 and peak < 1
    print(
        f"Nouns, 10 dimensions: MAP {precision:.4f}, mean rank {rank:.2f}; fitted in "
        f"{duration(fitted - started)}, scored in {duration(time.perf_counter() - fitted)}, "
        f"{peak:.2f} GB. Target (0.928, ten minutes, 1 GB) met: {'yes' if met else 'no'}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="steps|mammals|nouns")
    parser.add_argument("--data", type=Path, default=os.environ.get("DIVERGIA_DATA"))
    arguments = parser.parse_args()
    data = ["--data", str(arguments.data)] if arguments.data else []
    if len(arguments.parts) != 1:
        # A process each, so that the peak of memory is that part's own.
        for part in arguments.parts or ["steps", "mammals", "nouns"]:
            subprocess.run([sys.executable, "-m", __spec__.name, part, *data], check=True)
            print()
    elif arguments.parts == ["steps"]:
        steps()
    elif data:
        {"mammals": mammals, "nouns": nouns}[arguments.parts[0]](arguments.data)
    else:
        print(f"{arguments.parts[0]}: skipped, since DIVERGIA_DATA is not set")


if __name__ == "__main__":
    main()
