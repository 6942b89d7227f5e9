"""Nearest rows and k-means clusters of three-bin histograms, under three divergences.

python examples/cells_and_neighbors.py out/cells_and_neighbors.png
"""

import numpy as np
from common import output_path

from divergia import plot
from divergia.cluster import KMeans
from divergia.neighbors import NearestNeighbors
from divergia.plot.style import new_figure

DIVERGENCES = ("squared-euclidean", "kl", "itakura-saito")
QUERIES = np.array([[0.34, 0.33, 0.33], [0.5, 0.46, 0.04], [0.06, 0.08, 0.86]])


def main():
    output, figure = output_path(__doc__), new_figure(10.5, 6.6, shown=False)
    X = np.random.default_rng(0).dirichlet(np.ones(3), 600)
    for divergence, (upper, lower) in zip(DIVERGENCES, figure.subplots(2, 3).T, strict=True):
        values, _ = NearestNeighbors(30, divergence=divergence).fit(X).kneighbors(QUERIES)
        title = f"30 nearest rows, {divergence}"
        plot.balls(QUERIES, values[:, -1], divergence=divergence, points=X, title=title, ax=upper)
        centers = KMeans(5, divergence=divergence, random_state=0).fit(X).cluster_centers_
        plot.voronoi(centers, divergence=divergence, title=f"k-means, {divergence}", ax=lower)
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
