"""Recolour a photograph by Renyi transport, and by KL at the same strength.

python examples/colour_transfer.py out/colour_transfer.jpg
"""

import argparse
import time
from pathlib import Path

from sklearn.datasets import load_sample_image

from divergia import plot
from divergia.plot.style import new_figure
from divergia.transport.colour import transfer_colours

REG = 0.1
REGULARISERS = {"renyi:0.05": "Rényi, \N{GREEK SMALL LETTER ALPHA} = 0.05", "kl": "KL (Sinkhorn)"}
CREDIT = (
    "Photographs by danielbuechele and vultilion on Flickr, CC BY 2.0, as shipped with "
    "scikit-learn; recoloured here."
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output", type=Path, help="the picture to write")
    arguments = parser.parse_args()

    source, target = load_sample_image("china.jpg"), load_sample_image("flower.jpg")
    recoloured = {}
    for divergence, name in REGULARISERS.items():
        started = time.perf_counter()
        transfer = transfer_colours(source, target, reg=REG, divergence=divergence)
        result = transfer.transport
        print(
            f"{divergence:<10} {result.plan.shape[0]} x {result.plan.shape[1]} colours, "
            f"value {result.value:.6f}, gap {result.gap:.1e}, {time.perf_counter() - started:.1f} s"
        )
        recoloured[f"{name}, reg = {REG}"] = transfer.image

    figure = new_figure(shown=False)
    plot.colour_transfer(source, target, recoloured, credit=CREDIT, figure=figure)
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    lossy = arguments.output.suffix.lower() in (".jpg", ".jpeg")
    quality = {"pil_kwargs": {"quality": 88, "optimize": True}} if lossy else {}
    figure.savefig(arguments.output, **quality)
    print(f"wrote {arguments.output}")


if __name__ == "__main__":
    main()
