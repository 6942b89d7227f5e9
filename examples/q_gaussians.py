"""Draw q-Gaussians, fit one to heavy-tailed samples, and load a die by maximum entropy.

python examples/q_gaussians.py out/q_gaussians.png
"""

import numpy as np
from common import output_path

from divergia.distributions import Normal, QGaussian, maximum_entropy
from divergia.plot.style import MUTED, SERIES, new_figure, styled_axes

COLOURS = {0: SERIES[2], 1: SERIES[0], 2: SERIES[1]}


def draw_densities(ax) -> None:
    x = np.linspace(-5, 5, 1001)
    for q, colour in COLOURS.items():
        ax.plot(x, QGaussian(q).pdf(x), color=colour, label=f"q = {q}")
    ax.set(xlabel="x", ylabel="density")


def draw_fits(ax) -> None:
    # A normal law whose volatility varies: heavy-tailed, but not itself a q-Gaussian.
    rng = np.random.default_rng(0)
    samples = rng.normal(size=20_000) * rng.lognormal(0, 0.4, 20_000)
    heights, edges = np.histogram(samples, 41, (-8, 8), density=True)
    ax.plot((edges[1:] + edges[:-1]) / 2, heights, ".", color=MUTED, label="samples")
    x, free = np.linspace(-8, 8, 401), QGaussian.fit(samples)
    for law, name, colour in [
        (Normal.fit(samples), "normal", COLOURS[1]),
        (free, f"q = {free.q:.2f}", COLOURS[2]),
    ]:
        print(f"{law}: mean log-likelihood {law.logpdf(samples).mean():.4f}")
        ax.plot(x, law.pdf(x), color=colour, label=name)
    ax.set(xlabel="x", ylabel="density", yscale="log", ylim=(3e-5, 3))


def draw_dice(ax) -> None:
    faces = np.arange(1, 7)
    for q, colour in COLOURS.items():
        die = maximum_entropy(faces, 5, q=q)
        print(f"q = {q}: {die.probs.round(3)}, gap {die.gap:.0e}")
        ax.plot(faces, die.probs, "o-", color=colour, label=f"q = {q}")
    ax.set(xlabel="face", ylabel="probability")


def main() -> None:
    output = output_path(__doc__)
    figure = new_figure(11, 3.4, shown=False)
    panels = {
        "q-Gaussians of scale 1": draw_densities,
        "Maximum likelihood": draw_fits,
        "Maximum-entropy dice with mean 5": draw_dice,
    }
    for ax, (title, draw) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        draw(styled_axes(ax, title))
        ax.legend(frameon=False, fontsize=9, loc="upper left")
    figure.savefig(output, dpi=100)
    print(f"wrote {output}")


if __name__ == "__main__":
    main()
