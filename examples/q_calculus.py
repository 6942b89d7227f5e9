"""Draw the q-logarithm, the q-exponential and the q-softmax.

python examples/q_calculus.py out/q_calculus.png
"""

import numpy as np
from common import output_path

import divergia as dv
from divergia.plot.style import SERIES, new_figure, styled_axes

COLOURS = {0: SERIES[2], 0.5: SERIES[3], 1: SERIES[0], 2: SERIES[1]}


def main() -> None:
    output = output_path(__doc__)
    figure = new_figure(11, 3.2, shown=False)
    titles = "log_q(x)", "exp_q(u)", "First entry of q_softmax([s, 0])"
    logs, exps, shares = map(styled_axes, figure.subplots(1, 3), titles)
    x, u = np.linspace(0, 4, 401), np.linspace(-4, 4, 401)
    for q, colour in COLOURS.items():
        logs.plot(x, dv.log_q(x, q), color=colour, label=f"q = {q}")
        exps.plot(u, dv.exp_q(u, q), color=colour)
        shares.plot(u, dv.q_softmax(np.column_stack([u, 0 * u]), q)[:, 0], color=colour)
    logs.set(xlabel="x", ylim=(-3, 3))
    exps.set(xlabel="u", xlim=(-4, 2), ylim=(-0.1, 3))
    shares.set(xlabel="s")
    logs.legend(frameon=False, fontsize=9, loc="lower right")
    figure.savefig(output, dpi=100)
    print(f"wrote {output}")


if __name__ == "__main__":
    main()
