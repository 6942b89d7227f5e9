"""Fixed points among probability vectors, found in their logarithms."""

from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.errors import ConvergenceError
from divergia.geometry.projection import normalised

_MOST_STEPS = 20_000


def fixed_point(log_target: Callable[[Floats], Floats], center: Floats, safe: float) -> Array:
    """Head for each target, given by its logarithms up to a constant.

    While progress is slow, the share of the way falls to `safe`, and then momentum builds up.
    """
    share, last, run, coasting = 1.0, np.inf, 0, False
    logs = origin = goal = landed = np.log(center)
    for _ in range(_MOST_STEPS):
        aim, target = _normalised_logs(log_target(center))
        moved = abs(target - center).sum()
        # Under a negative power a minute entry counts too.
        small = moved < 1e-14 or (last <= moved < 1e-11 and run <= 1)
        if small and (abs(target - center) <= 1e-7 * target + 1e-290).all():
            return target
        quick = moved <= 0.8 * last
        if quick or share == safe:
            origin, goal, last, coasting = logs, aim, moved, coasting or not quick
        else:
            # Go back, since a step that overshot may have emptied bins for good.
            share = max(safe, share / 2)
        logs, center = _normalised_logs(goal if share == 1 else share * goal + (1 - share) * origin)
        before, landed = landed, logs
        if coasting:
            # Nesterov's momentum, dropped whenever the step opposes it.
            speed, push = (np.where(np.isfinite(logs + x), logs - x, 0.0) for x in (before, origin))
            run = run + 1 if center @ (speed * push) > 0 else 0
            logs, center = _normalised_logs(logs + max(run - 1, 0) / (run + 2) * speed)
    raise ConvergenceError(f"the centroid was still moving by {moved:.3g} a step", center)


def _normalised_logs(logs: Floats) -> tuple[Array, Array]:
    point = normalised(np.exp(logs - logs.max()))
    return logs - logs.max() + np.log(point.max()), point
