"""Decode a noisy three-level signal by the q-product of its factors, with and without outliers.

python examples/q_viterbi.py out/q_viterbi.png

q acts on the path only through the scores log_q(factor). For q < 1 these are bounded below, so one
wild reading cannot force a switch. That is a robust loss and nothing more: a likelihood that knows
of the outliers does better still at q = 1.
"""

import numpy as np
from common import output_path

from divergia.graphical import viterbi
from divergia.plot.style import INK, MUTED, SERIES, new_figure, styled_axes

LEVELS = np.array([-1.0, 0.0, 1.0])
NOISE, STAY, OUTLIERS, WILD = 0.45, 0.97, 0.12, 4.0
MOVES = np.where(np.eye(3, dtype=bool), STAY, (1 - STAY) / 2)
SHOWN = (0.5, 1.0, 1.3)


def simulate(rng, outliers, sequences=200, steps=300):
    jumps = rng.choice(3, (sequences, steps), p=MOVES[0])
    states = jumps.cumsum(1) % 3
    spread = np.where(rng.random(states.shape) < outliers, WILD, NOISE)
    return states, LEVELS[states] + spread * rng.normal(size=states.shape)


def density(readings, spread):
    return (
        np.exp(-(((readings[..., None] - LEVELS) / spread) ** 2) / 2) / spread / (2 * np.pi) ** 0.5
    )


def decode(readings, q):
    """Use the Gaussian likelihood, which knows nothing of outliers, relative to its best state."""
    squares = ((readings[..., None] - LEVELS) / NOISE) ** 2
    return viterbi(np.exp((squares.min(-1, keepdims=True) - squares) / 2), MOVES, q=q)[0]


def main():
    output, figure = output_path(__doc__), new_figure(10, 4.6, shown=False)
    rng = np.random.default_rng(0)
    clean, dirty = simulate(rng, 0), simulate(rng, OUTLIERS)
    axes = figure.subplot_mosaic([[str(q), "errors"] for q in SHOWN], width_ratios=[3, 2])
    states, readings = dirty[0][0], dirty[1][0]
    for q in SHOWN:
        path = decode(readings, q)
        ax = styled_axes(axes[str(q)], f"q = {q:g}: {np.mean(path != states):.0%} of steps wrong")
        ax.plot(readings.clip(-2.9, 2.9), ".", color=MUTED, markersize=2.5)
        ax.plot(LEVELS[states], color=INK, linewidth=3, alpha=0.25, drawstyle="steps-mid")
        ax.plot(LEVELS[path], color=SERIES[1], linewidth=1.2, drawstyle="steps-mid")
        ax.set(xlim=(0, len(path)), ylim=(-3.1, 3.1), yticks=[-2, 0, 2])
    ax.set_xlabel("step (dots: readings, clipped; grey: truth; orange: decoded)", color=MUTED)

    ax, orders = (
        styled_axes(axes["errors"], "Steps wrong over 200 sequences"),
        np.arange(4, 27) / 20,
    )
    cases = {"no outliers": clean, f"{OUTLIERS:.0%} outliers": dirty}
    for (label, (states, readings)), colour in zip(cases.items(), SERIES, strict=False):
        errors = 100 * np.array([np.mean(decode(readings, q) != states) for q in orders])
        ax.plot(orders, errors, color=colour, label=label)
        print(
            f"{label}: {errors[orders == 1][0]:.1f}% wrong at q = 1; "
            f"least is {errors.min():.1f}%, at q = {orders[errors.argmin()]:g}"
        )
    states, readings = dirty
    mixture = (1 - OUTLIERS) * density(readings, NOISE) + OUTLIERS * density(readings, WILD)
    informed = 100 * np.mean(viterbi(mixture, MOVES, q=1)[0] != states)
    print(f"{OUTLIERS:.0%} outliers, true likelihood at q = 1: {informed:.1f}% wrong")
    ax.axhline(informed, color=SERIES[1], linestyle=":", label="outliers, true likelihood, q = 1")
    ax.set(ylim=(0, 12.5))
    ax.set_xlabel("q", color=MUTED)
    ax.set_ylabel("%", color=MUTED)
    ax.legend(frameon=False, fontsize=9, loc="upper left")
    figure.savefig(output, dpi=90)


if __name__ == "__main__":
    main()
