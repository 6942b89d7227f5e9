"""Locate a distribution from nothing but its alpha-divergences to known ones.

python examples/locate_distribution.py out/locate_distribution.png
"""

import argparse
from pathlib import Path

import numpy as np

from divergia import plot
from divergia.divergences import Alpha
from divergia.geometry import intersect_spheres
from divergia.plot.style import new_figure

DIVERGENCE = Alpha(0.5)


def locate(hidden, beacons):
    """Measure the divergences from `hidden`, and then find it from those alone."""
    radii = DIVERGENCE(hidden, beacons)
    found = intersect_spheres(beacons, radii, divergence=DIVERGENCE, on="simplex")
    if found.dim > 0:
        answer = f"a set of dimension {found.dim}"
    else:
        error = abs(found.points - hidden).max(axis=1).min()
        answer = f"{len(found.points)} point(s), one within {error:.0e} of the hidden one"
    print(f"{len(hidden)} bins, {len(beacons)} known: {answer}")
    return radii


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output", type=Path, help="the picture to write")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)

    hidden = np.array([0.3, 0.25, 0.45])
    beacons = np.array([[0.6, 0.15, 0.25], [0.25, 0.5, 0.25], [0.12, 0.2, 0.68]])
    titles = ["One known: a curve", "Two: a pair of points", "Three: the distribution"]
    figure = new_figure(9.6, 3.2, shown=False)
    for count, (ax, title) in enumerate(zip(figure.subplots(1, 3), titles, strict=True), start=1):
        radii = locate(hidden, beacons[:count])
        plot.intersection(beacons[:count], radii, divergence=DIVERGENCE, title=title, ax=ax)
    figure.savefig(output, dpi=100)

    hidden, *beacons = np.random.default_rng(0).dirichlet(np.full(50, 5.0), 51)
    for count in (40, 49, 50):
        locate(hidden, np.array(beacons[:count]))


if __name__ == "__main__":
    main()
