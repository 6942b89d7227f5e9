"""Time peers that may run for hours or fail, each in a process that can be stopped."""

import multiprocessing
import time
import warnings
from typing import NamedTuple

from benchmarks.harness import measure


class Finish(NamedTuple):
    name: str
    seconds: float
    error: float | None
    """None if the peer was stopped, in which case `seconds` is a lower bound."""


def race(peers, limit, error_of, allowed):
    """Return, quickest first, the peers that are within `allowed` or still running at `limit`.

    `peers` maps a name to a function that does any set-up and returns the call to time.
    """
    finishes = []
    for name, prepare in peers.items():
        best = min(
            [finish.seconds for finish in finishes if finish.error is not None], default=limit
        )
        finish = _run(name, prepare, min(limit, 3 * best + 0.2), error_of)
        if finish.error is None or finish.error <= allowed:
            finishes.append(finish)
    return sorted(finishes, key=lambda finish: (finish.error is None, finish.seconds))


def _run(name, prepare, limit, error_of):
    ours, theirs = multiprocessing.Pipe()

    def child():
        warnings.simplefilter("ignore")
        call = prepare()
        theirs.send("ready")
        start = time.perf_counter()
        answer = call()
        seconds = time.perf_counter() - start
        theirs.send("done")
        error = error_of(answer)
        theirs.send((measure(call, budget=0.2)[0] if seconds < 0.7 else seconds, error))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    theirs.close()
    try:
        ours.recv()
        if not ours.poll(limit):
            return Finish(name, limit, None)
        ours.recv()
        return Finish(name, *ours.recv())
    finally:
        process.kill()
        process.join()
