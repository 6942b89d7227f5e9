"""The dual method's decisions, made for each problem of a batch in turn.

The objective is the dual with f eliminated, concave in g. Renyi adds one unknown, the log of its
Tsallis strength over reg, and stays concave. A problem starts at a large reg and is cooled.
"""

from typing import Any

import numpy as np

from divergia._core.arrays import Floats, Mask
from divergia._core.compilation import lean_kernel, loop
from divergia.deformed.elementary import box_cox
from divergia.transport.problem import LIGHT_BIN_STEPS, gap_scale

TRACK = np.dtype(
    [
        (name, np.float64)
        for name in (
            "goal",  # the reg asked for
            "reg",  # the reg of this stage
            "span",  # the range of the costs
            "reference_mass",
            "lift",  # log(strength/reg) at the trial point; 0 but for Renyi
            "lift_step",
            "objective",  # at the last accepted point
            "slope",  # of the objective along the step, there; 0 if no step is on trial
            "length",  # the share of the step that is on trial
            "radius",  # the longest move of a potential, in its natural unit
            "last_reg",  # of the stage before
            "stage_error",
            "cooling",
            "corner",
            "end",
            "dual",
            "linear",
            "penalty",
            "gap",
            "error",
            "n_iter",
            "n_converged",
            "converged",
        )
    ]
)
# Rows of the (B, VECTORS, m) array of per-column state.
STEP, LAST_STAGE, RESIDUAL, GROUND, EXTRA, BORDER, REACH, VECTORS = range(8)


FIRST_RADIUS = 5.0


@lean_kernel
def judge(
    tracks: Any,
    rows: Any,
    sums: Floats,
    b: Floats,
    g: Floats,
    vectors: Floats,
    temperatures: Floats,
    tolerances: Floats,
    todo: Mask,
    stepping: Mask,
    q: float,
    renyi: bool,
    softness: float,
    tol: float,
    max_iter: int,
) -> None:
    """Take in a pass. Each problem then stops, backs off, cools, or asks for a Newton step."""
    n, m = len(rows) // len(tracks), b.shape[1]
    bend = q - 1.0
    for problem in range(len(tracks)):
        stepping[problem] = False
        if not todo[problem]:
            continue
        track, x, column = tracks[problem], g[problem], vectors[problem]
        found, weights = sums[problem, 0], b[problem]
        strength = track["reg"] * np.exp(track["lift"])
        temperature = q * strength

        dual = noise = mass = moment = linear = error = degree = explained = strain = 0.0
        for index in range(problem * n, (problem + 1) * n):
            row = rows[index]
            if row["degree"] > 0:
                worth = row["weight"] * box_cox(np, row["f"], -softness)
                dual, noise = dual + worth, noise + abs(worth)
                miss = abs(row["weight"] - softness * worth - row["mass"])
                error, strain = error + miss, strain + _strain(miss, row["mass"])
                mass, moment = mass + row["mass"], moment + row["moment"]
                linear, degree = linear + row["linear"], degree + row["degree"]
                explained += row["mass"] * (row["mass"] / row["degree"])
        slope, imbalance, even = 0.0, 0.0, True
        for j in range(m):
            worth = weights[j] * box_cox(np, x[j], -softness)
            residual = column[RESIDUAL, j] = _target(weights[j], x[j], softness) - found[j]
            dual, noise, error = dual + worth, noise + abs(worth), error + abs(residual)
            slope, imbalance = slope + residual * column[STEP, j], imbalance + residual * x[j]
            strain += _strain(abs(residual), found[j])
            even &= abs(residual) <= 1e3 * tol * found[j]
        error /= mass + 1e-300
        power = max(mass + bend * moment, 1e-300)
        dual -= strength * (mass - track["reference_mass"] + bend * moment)
        penalty, mismatch = moment, 0.0
        if renyi:
            lift = track["lift"]
            penalty = np.log1p(max(bend * moment / mass, 1e-16 - 1)) / bend
            mismatch = -bend * penalty - lift
            dual += track["reg"] * (np.expm1(lift) - lift) / bend
            slope += track["reg"] * np.expm1(-mismatch) / bend * track["lift_step"]
        track["n_iter"] += 1

        if track["slope"] > 0 and track["n_iter"] < max_iter:
            # Close to the optimum the gain drowns in rounding, and the slope must decide.
            gain, promised = dual - track["objective"], track["length"] * track["slope"]
            unclear = abs(gain) <= 1e-14 * (noise + strength * power) + 1e-6 * promised
            if not (gain > 1e-4 * promised or (unclear and slope > -0.9 * track["slope"])):
                shrink = 0.5 * promised / (promised - gain) if gain < promised else 0.1
                shrink = min(max(shrink, 0.1), 0.5)
                back = track["length"] * (1 - shrink)
                for j in range(m):
                    x[j] -= back * column[STEP, j]
                track["lift"] -= back * track["lift_step"]
                track["length"] *= shrink
                temperatures[problem] = q * track["reg"] * np.exp(track["lift"])
                continue
            if track["length"] < 1:
                track["radius"] = max(track["radius"] * track["length"], 0.3)
            elif slope > -0.3 * track["slope"]:
                track["radius"] = min(track["radius"] * 3, 1e6)

        track["objective"], track["slope"] = dual, 0.0
        track["dual"], track["linear"], track["penalty"] = dual, linear, penalty
        track["gap"] = linear + track["reg"] * penalty - dual
        if softness > 0:
            track["gap"] = abs(imbalance) + strain / softness
        track["error"] = error
        final = track["reg"] == track["goal"]
        scale = gap_scale(track["span"], track["goal"], noise, dual)
        settled = abs(track["gap"]) <= 0.5 * tol * scale and abs(mismatch) <= 10 * tol
        track["converged"] = final and error <= tol and settled
        track["n_converged"] += track["converged"]
        finished = track["converged"] and (even or track["n_converged"] > LIGHT_BIN_STEPS)
        if finished or track["n_iter"] >= max_iter or not error < np.inf:
            todo[problem] = False
            continue
        remaining = error + abs(mismatch)
        finest = min(tol, np.sqrt(tol * scale * softness)) if softness > 0 else tol
        tolerances[problem] = max(0.01 * finest, 1e-15, min(1e-3, 0.03 * remaining * remaining))

        degrees = found if bend == 0.0 else sums[problem, 1]
        _damp(column, x, weights, found, degrees, temperature, bend, softness, track, mass / degree)
        if not final and remaining < track["stage_error"]:
            _cool(track, x, column, weights, q, remaining)
            temperatures[problem] = q * track["reg"] * np.exp(track["lift"])
            continue
        stepping[problem] = True
        if renyi:
            # Nearer q = 1 these differences cancel, and the strength hardly depends on g.
            coupled = bend < -1e-4
            for j in range(m):
                column[BORDER, j] = (sums[problem, 2, j] - found[j]) / bend if coupled else 0.0
            variance = max(power - explained, 0.0) / (bend * bend) if coupled else 0.0
            track["end"] = -power * mismatch / (bend * q)
            track["corner"] = (variance - power / (bend * q)) * (
                1 + abs(mismatch) / track["radius"]
            )


@loop
def _strain(miss: float, mass: float) -> float:
    """Estimate the KL divergence of a bin from its target. Over the softness, that is its gap."""
    return miss * (miss / (2 * mass + miss + 1e-300))


@loop
def _target(weight: float, potential: float, softness: float) -> Any:
    return weight * np.exp(min(-softness * potential, 600.0)) if softness > 0 else weight


@loop
def _damp(
    column: Floats,
    g: Floats,
    weights: Floats,
    found: Floats,
    degrees: Floats,
    temperature: float,
    bend: float,
    softness: float,
    track: Any,
    typical: float,
) -> None:
    """Set each column's ground and its extra move, in units of the temperature.

    A ground of |residual|/reach keeps every move within the reach, by the maximum principle, and
    fades as the residual does. A column far from its mass also gets what a scaling step would add
    to its linearised move, which is what brings along columns too light to sway the objective.
    """
    for j in range(len(g)):
        target, residual = _target(weights[j], g[j], softness), column[RESIDUAL, j]
        own = found[j] / degrees[j] if degrees[j] > 0 else typical
        reach = column[REACH, j] = track["radius"] * max(own, typical)
        give = softness * temperature * target
        ground = column[GROUND, j] = abs(residual) / reach + give + 1e-16 * degrees[j]
        column[EXTRA, j] = 0.0
        if target > 0 and (found[j] > 0 or bend <= 0):
            shortfall = np.log(target / max(found[j], 1e-100 * target))
            ideal = box_cox(np, shortfall, bend) / (1 / own + softness * temperature)
            ideal = min(ideal, reach) if bend > 0 else ideal
            column[EXTRA, j] = ideal - residual / (degrees[j] + ground)


@loop
def _cool(track: Any, g: Floats, column: Floats, weights: Floats, q: float, error: float) -> None:
    """Lower reg, and extrapolate g from the last two stages."""
    factor = track["cooling"] ** max(q, 1.0)
    reg = track["reg"] * factor
    reg = track["goal"] if reg * np.sqrt(factor) < track["goal"] else reg
    onward = (track["reg"] - reg) / (track["last_reg"] - track["reg"])
    for j in range(len(g)):
        now = g[j]
        g[j] += onward * (now - column[LAST_STAGE, j])
        column[LAST_STAGE, j] = now
    track["last_reg"], track["reg"] = track["reg"], reg
    track["radius"] = FIRST_RADIUS


@lean_kernel
def advance(
    tracks: Any,
    moves: Floats,
    lifts: Floats,
    b: Floats,
    g: Floats,
    vectors: Floats,
    temperatures: Floats,
    stepping: Mask,
    q: float,
    softness: float,
) -> None:
    """Put the Newton step on trial."""
    for problem in range(len(tracks)):
        if not stepping[problem]:
            continue
        track, column, move = tracks[problem], vectors[problem], moves[problem]
        temperature, plain, extra, longest = temperatures[problem], 0.0, 0.0, 0.0
        for j in range(len(move)):
            longest = max(longest, column[REACH, j])
        for j in range(len(move)):
            # An inexact solve can break the maximum principle at very light columns.
            move[j] = min(max(move[j], -2 * longest), 2 * longest)
            plain += column[RESIDUAL, j] * move[j]
            extra += column[RESIDUAL, j] * column[EXTRA, j]
        plain += track["end"] * lifts[problem]
        # The extra moves may not undo the ascent.
        share = 1.0 if extra > -0.5 * plain else -0.5 * plain / extra
        centre = 0.0
        for j in range(len(move)):
            column[STEP, j] = temperature * (move[j] + share * column[EXTRA, j])
            centre += b[problem, j] * (g[problem, j] + column[STEP, j])
        for j in range(len(move)):
            # With exact margins g is free up to a constant, and keeps most digits about 0.
            column[STEP, j] -= centre if softness == 0 else 0.0
            g[problem, j] += column[STEP, j]
        track["slope"], track["length"] = temperature * (plain + share * extra), 1.0
        track["lift_step"] = lifts[problem]
        track["lift"] += lifts[problem]
        temperatures[problem] = q * track["reg"] * np.exp(track["lift"])
