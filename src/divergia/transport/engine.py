"""From checked `Inputs` to a `TransportResult`, whatever form the cost has."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, namespace, to_numpy
from divergia._core.progress import progress
from divergia._core.results import missed
from divergia._core.validation import as_floats
from divergia.transport.feasibility import check_entries, forced_zeros
from divergia.transport.inputs import Inputs, place, shaped
from divergia.transport.labels import Labels, aligned, on_vector
from divergia.transport.matrices import Stored, Streamed, stored
from divergia.transport.plans import DensePlan, EmbeddedPlan, Plan, SparsePlan, StreamedPlan
from divergia.transport.problem import Extent, Solution, survey
from divergia.transport.reduction import Reduction
from divergia.transport.regularised import solve_regularised
from divergia.transport.result import TransportResult
from divergia.transport.settings import Settings


class Answer(NamedTuple):
    """A `Solution` at unit mass, and its f as users see it.

    An exact plan is `Vertices`. Any other covers only the bins `kept`, if some were dropped.
    """

    solution: Solution
    public_f: Floats
    lift: Floats
    """The Tsallis strength over reg, for warm starts."""
    kept: tuple[Indices, Indices] | None = None


class Start(NamedTuple):
    """A guess at the potentials, and at the Tsallis strength over reg."""

    f: Array
    g: Array
    lift: Array


def find_answer(inputs: Inputs, settings: Settings, start: Start | None = None) -> Answer:
    """Run the solver that the settings call for."""
    guess = None if start is None else _flat_start(start, inputs)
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
            inner = None if guess is None else reduction.inner_start(*guess)
            solution = solve_regularised(reduction.problem, *limits, inner)
        regularised = (solution.reg > 0) & (solution.reg < np.inf)
        lift = np.divide(solution.strength, solution.reg, np.ones(len(inputs.a)), where=regularised)
        solution = reduction.restore(solution)
        return Answer(solution, reduction.public_f(solution), lift, reduction.kept)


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
    plan, value, gap, error = exact
    # Rounding alone leaves a gap in proportion to the value.
    converged = (error <= tol) & (np.abs(gap) <= tol * span + 1e-13 * np.abs(value))
    reg = np.zeros(len(value))
    figures = value, value, reg + np.nan, gap, error, plan.n_iter, converged
    return Answer(Solution(plan, plan.f, plan.g, reg, reg, *figures), plan.f, reg + 1)


def as_start(init: Any, labels: Labels) -> Start | None:
    """Read `init=`: an earlier result, or a pair of potentials."""
    if init is None:
        return None
    earlier = isinstance(init, TransportResult)
    try:
        f, g = init.potentials if earlier else init
    except (TypeError, ValueError):
        raise ValueError("init must be an earlier result, or a pair of potentials (f, g)") from None
    f = aligned(f, labels.rows, "init", "the cost's rows")
    g = aligned(g, labels.columns, "init", "the cost's columns")
    return Start(shaped(f, "init"), shaped(g, "init"), init._lift if earlier else 1.0)


def check_start(start: Start, batch: tuple[int, ...], n: int, m: int) -> None:
    """Refuse a start that does not broadcast to the problem's potentials."""
    for guess, shape in zip(start, ((*batch, n), (*batch, m), batch), strict=True):
        own = tuple(np.shape(guess))
        pairs = zip(own[::-1], shape[::-1], strict=False)
        if guess is None or len(own) > len(shape) or any(x not in (1, y) for x, y in pairs):
            raise ValueError(
                f"init must have potentials of shapes {(*batch, n)} and {(*batch, m)}, but has "
                f"{tuple(np.shape(start.f))} and {tuple(np.shape(start.g))}"
            )


def _flat_start(start: Start, inputs: Inputs) -> Start:
    batch, (count, n, m) = inputs.batch, inputs.cost.shape
    check_start(start, batch, n, m)
    return Start._make(
        np.broadcast_to(as_floats(guess, "init"), (*batch, *own)).reshape(count, *own)
        for guess, own in zip(start, ((n,), (m,), ()), strict=True)
    )


def plan_of(answer: Answer, inputs: Inputs) -> Plan:
    """Scale the answer's plan to the user's total, in place if it is stored."""
    plan, total = answer.solution.plan, inputs.total
    shape = (*inputs.batch, *inputs.cost.shape[1:])
    if isinstance(plan, Streamed):
        return StreamedPlan(plan, float(total[0]))
    if isinstance(plan, tuple):
        return SparsePlan(plan[0], plan[1], plan[2] * total[:, None], shape)
    array = plan.array
    # Weights that sum to 1 up to rounding are not worth a pass over the plan.
    if np.abs(total - 1).max() > 1e-15:
        array *= namespace(array).asarray(total[:, None, None], device=array.device)
    if answer.kept is not None:
        return EmbeddedPlan(array, *answer.kept, shape)
    return DensePlan(array.reshape(shape))


# A value beyond the range of its type is inf.
@np.errstate(over="ignore")
def result_of(answer: Answer, inputs: Inputs, dtype: Any, **overrides: Any) -> TransportResult:
    """Shape an answer for the user, as NumPy arrays but for the fields in `overrides`."""
    solution, total, batch = answer.solution, inputs.total, inputs.batch

    def public(values: Array) -> Array:
        values = values.astype(dtype, copy=False)
        return values.reshape((*batch, *values.shape[1:])) if batch else values[0]

    labels = (None, None) if batch else inputs.labels
    fields = {
        "value": public(solution.value * total),
        "value_linear": public(solution.linear * total),
        "divergence": public(solution.penalty),
        "gap": public(solution.gap * total),
        "marginal_error": public(solution.error),
        "reg": public(solution.reg),
        "potentials": tuple(map(on_vector, map(public, (answer.public_f, solution.g)), labels)),
        "converged": solution.converged.reshape(batch) if batch else bool(solution.converged[0]),
        "n_iter": solution.n_iter.reshape(batch) if batch else int(solution.n_iter[0]),
        "_labels": inputs.labels,
        "_dtype": dtype,
        "_lift": answer.lift.reshape(batch),
    }
    if "_plan" not in overrides:
        fields["_plan"] = plan_of(answer, inputs)
    return TransportResult(**fields | overrides)


def checked(result: TransportResult, settings: Settings) -> TransportResult:
    """Raise ConvergenceError for a missed tolerance, unless the caller allows it.

    Under Dask this waits for every chunk, and so also raises what any of them did.
    """
    if result.converged is True:
        return result
    converged = np.False_ if result.converged is False else result.converged
    n_missed = int((~converged).sum())
    if not n_missed or not settings.strict:
        return result
    first = int(converged.argmin())
    index = np.unravel_index(first, converged.shape)
    steps = int(result.n_iter[index]) if index else result.n_iter
    why = (
        f"transport missed tol={settings.tol:g}{place(first, converged.shape)}"
        f"{f' and {n_missed - 1} more' if n_missed > 1 else ''}: after {steps} steps the margin "
        f"error is {float(result.marginal_error[index]):.2g} and the gap "
        f"{float(result.gap[index]):.2g}. Raise reg, tol or max_iter"
    )
    return missed(result, strict=True, why=why)
