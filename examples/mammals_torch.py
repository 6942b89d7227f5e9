"""Embed WordNet's mammals in torch, by Riemannian Adam and by plain Riemannian descent.

python examples/mammals_torch.py out/mammals_torch.png --data DIR

DIR, or DIVERGIA_DATA, holds wordnet/mammals.tsv, with a child and a parent on each line.
"""

import argparse
import os
from functools import partial
from pathlib import Path

import torch

from divergia.embedding import HierarchyEmbedding
from divergia.manifolds import Stereographic
from divergia.plot.style import INK, MUTED, SERIES, new_figure, styled_axes
from divergia.torch import ManifoldParameter, RiemannianAdam, RiemannianSGD

DIM, BATCH, NEGATIVES, BURN_IN = 5, 512, 20, 10
OPTIMIZERS = {
    "Riemannian Adam": partial(RiemannianAdam, lr=0.3),
    "Riemannian descent": partial(RiemannianSGD, lr=0.1),
}


def train(judge, make_optimizer, n_epochs):
    """Yield MAP after each epoch on the loss of Nickel and Kiela. `judge` scores the points."""
    torch.manual_seed(0)
    n, ball = len(judge.nodes_), Stereographic(DIM)
    pairs = torch.tensor(judge.closure())
    barred = torch.eye(n, dtype=torch.bool).index_put(tuple(pairs.T), torch.tensor(True))
    table = ManifoldParameter(1e-3 * torch.randn(n, DIM, dtype=torch.float64), ball)
    optimizer = make_optimizer([table])
    schedule = torch.optim.lr_scheduler.ConstantLR(optimizer, 0.1, BURN_IN)
    for epoch in range(n_epochs):
        for batch in pairs[torch.randperm(len(pairs))].split(BATCH):
            shape, nodes = (len(batch), NEGATIVES), batch[:, :1]
            # At first, common ancestors are the rivals, which spreads the branches out.
            common = pairs[torch.randint(len(pairs), shape), 1]
            rivals = common if epoch < BURN_IN else torch.randint(n, shape)
            logits = -ball.dist(table[nodes], table[torch.cat([batch[:, 1:], rivals], dim=1)])
            logits[:, 1:].masked_fill_(barred[nodes, rivals], -torch.inf)
            optimizer.zero_grad()
            (-logits.log_softmax(1)[:, 0].sum()).backward()
            optimizer.step()
        schedule.step()
        yield judge.evaluate(points=table).mean_average_precision


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output", type=Path, help="the picture to write")
    parser.add_argument("--data", type=Path, default=os.environ.get("DIVERGIA_DATA"))
    parser.add_argument("--epochs", type=int, default=80)
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("give --data or set DIVERGIA_DATA")
    lines = (arguments.data / "wordnet/mammals.tsv").read_text().splitlines()
    judge = HierarchyEmbedding(DIM, random_state=0).fit(line.split("\t") for line in lines)
    figure = new_figure(6, 3.6, shown=False)
    ax = styled_axes(figure.subplots(), f"MAP on the mammals, in {DIM} dimensions")
    for (name, make_optimizer), colour in zip(OPTIMIZERS.items(), SERIES, strict=False):
        scores = list(train(judge, make_optimizer, arguments.epochs))
        print(f"{name}: MAP {scores[-1]:.3f}")
        ax.plot(range(1, len(scores) + 1), scores, color=colour, label=name)
    best = judge.evaluate().mean_average_precision
    ax.axhline(best, color=MUTED, linestyle=":", label="HierarchyEmbedding")
    ax.set_xlabel("epoch", color=MUTED)
    ax.legend(frameon=False, labelcolor=INK)
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(arguments.output, dpi=100)


if __name__ == "__main__":
    main()
