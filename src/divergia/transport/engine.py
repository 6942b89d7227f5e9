"""From checked `Inputs` to a `TransportResult`, whatever form the cost has."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats, namespace, to_numpy
from divergia._core.progress import progress
from divergia._core.results import missed
from divergia.transport.feasibility import check_entries, forced_zeros
from divergia.transport.inputs import Inputs
from divergia.transport.labels import aligned, on_vector
from divergia.transport.matrices import Stored, Streamed, stored
from divergia.transport.plans import DensePlan, Plan, SparsePlan, StreamedPlan
from divergia.transport.problem import Extent, Solution, survey
from divergia.transport.reduction import Reduction
from divergia.transport.regularised import solve_regularised
from divergia.transport.result import TransportResult
from divergia.transport.settings import Settings


class Answer(NamedTuple):
    """A `Solution` at unit mass, and its f as users see it. An exact plan may be a `Vertex`."""

    solution: Solution
    public_f: Floats


def find_answer(inputs: Inputs, settings: Settings, init: Any = None) -> Answer:
    """Run the solver that the settings call for."""
    with progress("transport", show=settings.verbose) as report, np.errstate(over="ignore"):
        extent = survey(inputs.cost)
        check_entries(inputs, extent)
        if settings.exact:
            return _exact_answer(inputs, extent, settings, report)
        reduction = Reduction(inputs, extent, settings)
        limits = settings.tol, settings.max_iter, report
        if settings.max_divergence is not None:
            from divergia.transport.constrained import solve_constrained

            bound = reduction.inner_bound(settings.max_divergence)
            solution = solve_constrained(reduction.problem, bound, *limits)
        elif settings.method != "newton":
            from divergia.transport.published import solve_published

            solution = solve_published(reduction.problem, settings.method, *limits)
        else:
            start = None if init is None else reduction.inner_start(*_guess(init, inputs))
            solution = solve_regularised(reduction.problem, *limits, start)
        solution = reduction.restore(solution)
        return Answer(solution, reduction.public_f(solution))


def _exact_answer(
    inputs: Inputs, extent: Extent, settings: Settings, report: Callable[..., None]
) -> Answer:
    from divergia.transport.unregularised import solve_exact

    cost, reference = inputs.cost, inputs.reference
    forced_zeros(inputs, extent)
    if reference is not None:
        cost = Stored(to_numpy(stored(cost).array), len(inputs.a)).map(
            lambda array: np.where(reference > 0, array, np.inf)
        )
    return exact_answer(solve_exact(cost, inputs.a, inputs.b, report), extent.span, settings.tol)


def exact_answer(exact: Any, span: Floats, tol: float) -> Answer:
    """Give an `ExactSolution` its verdict."""
    plan, f, g, value, gap, error, n_iter = exact
    # Rounding alone leaves a gap in proportion to the value.
    converged = (error <= tol) & (np.abs(gap) <= tol * span + 1e-13 * np.abs(value))
    reg = np.zeros(len(value))
    figures = value, value, reg + np.nan, gap, error, n_iter, converged
    return Answer(Solution(plan, f, g, reg, reg, *figures), f)


def _guess(init: Any, inputs: Inputs) -> tuple[Floats, Floats, Floats]:
    """Read `init=`: an earlier result, or a pair of potentials."""
    earlier = isinstance(init, TransportResult)
    try:
        f, g = init.potentials if earlier else init
        f = to_numpy(aligned(f, inputs.labels.rows, "init", "the cost's rows"))
        g = to_numpy(aligned(g, inputs.labels.columns, "init", "the cost's columns"))
        f, g = (
            np.broadcast_to(p, (*inputs.batch, w.shape[1])).reshape(w.shape).astype(float)
            for p, w in ((f, inputs.a), (g, inputs.b))
        )
        lift = np.broadcast_to(init._lift if earlier else 1.0, inputs.batch).ravel()
    except (TypeError, ValueError) as error:
        _, n, m = inputs.cost.shape
        raise ValueError(
            f"init must be an earlier result, or potentials (f, g) of lengths {n} and {m}: {error}"
        ) from None
    return f, g, lift


def plan_of(answer: Answer, inputs: Inputs) -> Plan:
    """Scale the answer's plan to the user's total, in place if it is stored."""
    plan, total = answer.solution.plan, inputs.total
    _, n, m = inputs.cost.shape
    if isinstance(plan, Streamed):
        return StreamedPlan(plan, float(total[0]))
    if isinstance(plan, tuple):
        return SparsePlan(plan[0], plan[1], plan[2] * total[0], (n, m))
    array = plan if isinstance(plan, np.ndarray) else plan.array
    # Weights that sum to 1 up to rounding are not worth a pass over the plan.
    if np.abs(total - 1).max() > 1e-15:
        array *= namespace(array).asarray(total[:, None, None], device=array.device)
    return DensePlan(array.reshape(*inputs.batch, n, m))


def result_of(answer: Answer, inputs: Inputs, dtype: Any, **overrides: Any) -> TransportResult:
    """Shape an answer for the user, as NumPy arrays but for the fields in `overrides`."""
    solution, total, batch = answer.solution, inputs.total, inputs.batch

    def shaped(values: Array) -> Array:
        return values.astype(dtype, copy=False).reshape((*batch, *values.shape[1:]))[()]

    labels = (None, None) if batch else inputs.labels
    regularised = (solution.reg > 0) & (solution.reg < np.inf)
    lift = np.divide(solution.strength, solution.reg, out=np.ones(len(total)), where=regularised)
    fields = {
        "value": shaped(solution.value * total),
        "value_linear": shaped(solution.linear * total),
        "divergence": shaped(solution.penalty),
        "gap": shaped(solution.gap * total),
        "marginal_error": shaped(solution.error),
        "reg": shaped(solution.reg),
        "potentials": tuple(map(on_vector, map(shaped, (answer.public_f, solution.g)), labels)),
        "converged": solution.converged.reshape(batch) if batch else bool(solution.converged[0]),
        "n_iter": solution.n_iter.reshape(batch) if batch else int(solution.n_iter[0]),
        "_labels": inputs.labels,
        "_dtype": dtype,
        "_lift": lift.reshape(batch) if inputs.reference is None else 1.0,
    }
    if "_plan" not in overrides:
        fields["_plan"] = plan_of(answer, inputs)
    return TransportResult(**fields | overrides)


def checked(
    result: TransportResult, answer: Answer, inputs: Inputs, settings: Settings
) -> TransportResult:
    """Raise ConvergenceError for a missed tolerance, unless the caller allows it."""
    solution = answer.solution
    if solution.converged.all():
        return result
    first, others = int(solution.converged.argmin()), int((~solution.converged).sum()) - 1
    why = (
        f"transport missed tol={settings.tol:g}{inputs.place(first)}"
        f"{f' and {others} more' if others else ''}: after {solution.n_iter[first]} steps the "
        f"margin error is {solution.error[first]:.2g} and the gap {solution.gap[first]:.2g}. "
        "Raise reg, tol or max_iter"
    )
    return missed(result, strict=settings.strict, why=why)
