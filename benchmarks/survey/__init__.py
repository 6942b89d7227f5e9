"""Every entry point, timed beside a peer. Each module lists its area's `CASES`."""

import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.harness import duration, measure


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)


@dataclass(frozen=True)
class Case:
    """One call. `make(n, rng)` returns its arguments, whose size is proportional to `n`."""

    name: str
    make: Callable
    ours: Callable
    peer: str
    theirs: Callable
    tiny: int
    large: int
    # Raises unless our answer equals the peer's, or is the better one.
    agree: Callable = close
    # What else the call takes in place of NumPy arrays: "frame", "torch".
    interfaces: tuple = ()


def header():
    print("| Call | Peer | Tiny | Large | DataFrames | torch | 10x: time, memory |")
    print("|---|---|---|---|---|---|---|", flush=True)


def survey(case):
    """Print a row: tiny and large times with speed-ups, through other interfaces, and growth."""
    cells, others = [case.name, case.peer], {"frame": [], "torch": []}
    for n in (case.tiny, case.large):
        arguments = case.make(n, np.random.default_rng(n))
        ours, answer = _time(case.ours, arguments)
        theirs, reference = _time(case.theirs, arguments)
        case.agree(answer, reference)
        cells.append(f"{duration(ours)} ({_times(theirs / ours)})")
        for interface in case.interfaces:
            converted = [_convert(argument, interface) for argument in arguments]
            others[interface].append(duration(_time(case.ours, converted)[0]))
    cells += [", ".join(times) for times in others.values()]
    larger = case.make(10 * case.large, np.random.default_rng(0))
    memory = _peak(case.ours, larger) / _peak(case.ours, arguments)
    growth = _time(case.ours, larger)[0] / ours
    # A virtual machine is slow to hand over fresh pages, which a few calls do not get past.
    if growth > 15:
        growth = _time(case.ours, larger, budget=0.6)[0] / ours
    cells.append(f"{_times(growth)}, {_times(memory)}")
    print("|", " | ".join(cells), "|", flush=True)


def _time(call, arguments, budget=0.05):
    return measure(lambda: call(*arguments), budget=budget, most=200, settle=0.02)


def _peak(call, arguments):
    tracemalloc.start()
    call(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _convert(argument, interface):
    if not isinstance(argument, np.ndarray):
        return argument
    if interface == "torch":
        import torch

        return torch.tensor(argument)
    import pandas as pd

    return {1: pd.Series, 2: pd.DataFrame}.get(argument.ndim, np.asarray)(argument)


def _times(ratio):
    return f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.2g}x"
