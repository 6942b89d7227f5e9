"""Split a non-negative table into a few components, and each row's amounts of them.

  divergia factorize counts.csv -k 5 --codes amounts.csv --components parts.csv --plot parts.png
  divergia factorize words.mtx -k 20 --dictionary --max-nonzero 3 --codes codes.parquet
  divergia factorize covariances.npz -k 10 --components atoms.npy

The file may be CSV, TSV, xlsx, Parquet, .npy, .npz or Matrix Market. Empty cells are
missing entries, not zeros. A stack of SPD matrices gets a dictionary of such matrices.
"""

import argparse
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from divergia.cli.options import add_table_arguments, at_least, blaming, given, sources
from divergia.cli.outputs import (
    FIGURE_SUFFIXES,
    TABLE_SUFFIXES,
    check_paths,
    drawing,
    report,
    write_all,
)

_NMF_FLAGS = ("side", "init", "prior_codes", "prior_components")
_MOST_NAMED = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="one row for each sample, one column for each feature")
    count: dict[str, Any] = {"type": at_least(1), "metavar": "N"}
    add("-k", "--n-components", required=True, help="how many components", **count)
    add("-o", "--codes", type=Path, metavar="FILE", help="write each row's amounts, W")
    add("--components", type=Path, metavar="FILE", help="write the components, H")
    add("--fitted", type=Path, metavar="FILE", help="write the model, which fills in missing cells")
    add("--plot", type=Path, metavar="FILE", help="draw both, as .png, .jpg, .svg or .pdf")
    add(
        "--shape", type=at_least(1), nargs=2, metavar=("H", "W"), help="draw components as pictures"
    )
    add("-v", "--verbose", action="store_true", help="show progress, even if not at a terminal")
    add = parser.add_argument_group("the model").add_argument
    add(
        "--divergence",
        metavar="NAME",
        help="kl (default), itakura-saito, squared-euclidean, hellinger, beta:B or alpha:A",
    )
    add("--side", choices=("right", "left"), help="'left' puts the model first in the divergence")
    for factor in ("codes", "components"):
        add(
            f"--prior-{factor}",
            type=_prior,
            metavar="S[,Q[,T]]",
            help=f"a prior on the {factor}: its strength, index (default: 1) and target (1)",
        )
    add("--init", metavar="NAME", help="nndsvda (default), nndsvd, nndsvdar or random")
    add("--dictionary", action="store_true", help="treat rows, atoms and codes as distributions")
    add("--max-nonzero", help="the most atoms in a dictionary's code", **count)
    add("--tol", type=float, help="stop at this relative gain an iteration (default: 1e-4)")
    add("--max-iter", help="the most iterations (default: 2000)", **count)
    add("--seed", type=at_least(0), default=0, help="for the start (default: 0)")
    add_table_arguments(parser)


def _prior(text: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(",", 2)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not STRENGTH[,INDEX[,TARGET]]") from None
    return numbers


def run(arguments: argparse.Namespace) -> None:
    tables = arguments.codes, arguments.components, arguments.fitted
    outputs = [(path, TABLE_SUFFIXES) for path in tables]
    check_paths([arguments.data], [*outputs, (arguments.plot, FIGURE_SUFFIXES)])
    import numpy as np
    import pandas as pd

    from divergia._core.validation import check_memory
    from divergia.cli.tables import read_matrix

    (source,) = sources(arguments, arguments.data)
    data = read_matrix(source, missing=np.nan, negative=False)
    rows, features = pd.RangeIndex(data.shape[0]), pd.RangeIndex(data.shape[1])
    if isinstance(data, pd.DataFrame):
        rows, features, data = data.index, data.columns, data.to_numpy()
    model = _model(arguments, stack=data.ndim > 2)
    if arguments.shape and np.prod(arguments.shape) != data.shape[1]:
        raise ValueError(f"--shape must multiply to the number of features, {data.shape[1]}")
    if arguments.fitted:
        check_memory(16.0 * data.shape[0] * data.shape[1], "--fitted", "write the factors instead")
    stored = data if isinstance(data, np.ndarray) else data.data
    if stored.dtype.kind == "f" and (missing := int(np.isnan(stored).sum())):
        if not model.__sklearn_tags__().input_tags.allow_nan:
            raise source.error(f"{missing} entries are missing, which a dictionary cannot allow")
        warnings.warn(f"{source.path}: fitted around {missing} missing entries", stacklevel=1)
    started = time.perf_counter()
    with blaming(source):
        weights = model.fit_transform(data)
    seconds = time.perf_counter() - started
    names = pd.Index([f"component {k + 1}" for k in range(model.n_components_)], name="component")
    codes, components = pd.DataFrame(weights, rows, names.rename(None)), model.components_
    if components.ndim == 2 and not isinstance(features, pd.RangeIndex):
        components = pd.DataFrame(components, names, features)
    title = f"{type(model).__name__}, {model.divergence}, {len(names)} components"

    def draw(figure: Any) -> None:
        from divergia.plot.factors import factors

        labelled = weights if isinstance(rows, pd.RangeIndex) else codes
        factors(labelled, components, shape=arguments.shape, title=title, figure=figure)

    def write_fitted(path: Path) -> None:
        _write(model.inverse_transform(weights), rows, features, path)

    write_all(
        {
            arguments.codes: partial(_write, weights, rows, codes.columns),
            arguments.components: partial(_write, model.components_, names, features),
            arguments.fitted: write_fitted,
            arguments.plot: drawing(draw),
        }
    )
    _report(f"{' x '.join(map(str, data.shape))}; {title}", model, components, seconds)


def _model(arguments: argparse.Namespace, stack: bool) -> Any:
    """Build the estimator, and refuse flags that would have no effect on it."""
    from divergia.decomposition import NMF, DictionaryLearning, Prior

    options = given(arguments, "n_components", "divergence", "tol", "max_iter")
    options |= {"random_state": arguments.seed, "verbose": arguments.verbose or sys.stderr.isatty()}
    if stack or arguments.dictionary:
        for name in given(arguments, *_NMF_FLAGS):
            raise ValueError(f"--{name.replace('_', '-')} does not apply to a dictionary")
        options.setdefault("divergence", "symmetrized:log-det" if stack else "kl")
        return DictionaryLearning(max_nonzero=arguments.max_nonzero, **options)
    if arguments.max_nonzero is not None:
        raise ValueError("--max-nonzero needs --dictionary")
    priors = arguments.prior_codes, arguments.prior_components
    prior_W, prior_H = (Prior(*numbers) if numbers else None for numbers in priors)
    return NMF(prior_W=prior_W, prior_H=prior_H, **given(arguments, "side", "init"), **options)


def _write(values: Any, rows: Any, columns: Any, path: Path) -> None:
    """Write a table, or a stack of matrices: whole in .npy, and else one matrix a row."""
    import numpy as np
    import pandas as pd

    from divergia.cli.tables import write_array, write_table

    if values.ndim == 3 and path.suffix.lower() == ".npy":
        write_array(values, path)
        return
    if values.ndim == 3:
        columns = [f"row {i + 1} column {j + 1}" for i, j in np.ndindex(values.shape[1:])]
    write_table(pd.DataFrame(values.reshape(len(values), -1), rows, columns), path)


def _report(problem: str, model: Any, components: Any, seconds: float) -> None:
    figures = {"problem": problem, "loss": f"{model.loss_:.8g}"}
    if hasattr(model, "sparsity_"):
        support, _, small = model.sparsity_
        figures["sparsity"] = f"{support:.3g} atoms a code; {small:.0%} of weights are at most 0.01"
    figures["time"] = f"{seconds:.2f} s, {model.n_iter_} iterations"
    if hasattr(components, "iterrows"):
        for name, part in components.iterrows():
            figures[name] = ", ".join(map(str, part[part > 0].nlargest(_MOST_NAMED).index))
    report(figures)
