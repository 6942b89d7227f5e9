"""Classify handwritten digits with a Mobius layer and a hyperbolic head, in a learned curvature.

python examples/hyperbolic_classifier.py out/hyperbolic_classifier.png
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.patches import Circle
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from divergia.plot.style import FAINT, INK, MUTED, new_figure, styled_axes
from divergia.torch import HyperbolicClassifier, MobiusLinear, RiemannianAdam

N_STEPS = 400


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.kappa = torch.nn.Parameter(torch.tensor(-1.0))
        self.features = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.Tanh())
        self.to_disk = MobiusLinear(32, 2, self.kappa)
        self.head = HyperbolicClassifier(2, 10, self.kappa)

    def embed(self, images):
        return self.to_disk(self.to_disk.manifold.exp0(self.features(images) / 4))

    def forward(self, images):
        return self.head(self.embed(images))


def draw(network, images, labels, title):
    figure = new_figure(5.4, 5.4, shown=False)
    ax = styled_axes(figure.subplots(), title)
    points, kappa = network.embed(images).numpy(), network.kappa.item()
    reach = 1.1 * np.linalg.norm(points, axis=1).max()
    if kappa < 0:
        reach = (-kappa) ** -0.5
        ax.add_patch(Circle((0, 0), reach, fill=False, color=MUTED))
    radii, angles = torch.meshgrid(
        torch.linspace(0, 0.999 * reach, 200), torch.linspace(0, 2 * np.pi, 400), indexing="ij"
    )
    grid = torch.view_as_real(torch.polar(radii, angles))
    winners = network.head(grid).argmax(-1)
    for digit in range(10):
        ax.contour(*grid.unbind(-1), winners == digit, [0.5], colors=FAINT, linewidths=1)
        middle = np.median(points[labels == digit], axis=0)
        ax.text(*middle, str(digit), color=INK, weight="bold", ha="center", va="center")
    ax.scatter(*points.T, s=9, c=labels, cmap="tab10", alpha=0.6, linewidths=0)
    ax.set(xlim=(-1.02 * reach, 1.02 * reach), ylim=(-1.02 * reach, 1.02 * reach), aspect="equal")
    ax.set_axis_off()
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output", type=Path, help="the picture to write")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split((images / 16).astype("float32"), labels, random_state=0)
    train, test, train_labels, test_labels = map(torch.tensor, parts)
    torch.manual_seed(0)
    network = Network()
    groups = [
        {"params": [p for p in network.parameters() if p is not network.kappa]},
        {"params": [network.kappa], "lr": 1e-3, "weight_decay": 0.0},
    ]
    optimizer = RiemannianAdam(groups, lr=0.02, weight_decay=1e-3)
    for _ in range(N_STEPS):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(train), train_labels).backward()
        optimizer.step()
    with torch.no_grad():
        accuracy = (network(test).argmax(1) == test_labels).float().mean()
        title = f"Test digits: {accuracy:.1%} right, curvature {network.kappa.item():.2f}"
        print(title)
        draw(network, test, test_labels.numpy(), title).savefig(output, dpi=100)


if __name__ == "__main__":
    main()
