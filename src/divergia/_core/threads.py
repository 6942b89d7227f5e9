"""One shared pool that runs GIL-free kernels over blocks of rows.

Numba's own `parallel=True` kills the process after a fork or when two threads call it, and
joblib, Dask and DataLoader do both.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

# Waking a thread costs about as much as this many nanoseconds of work, several times over.
_SMALLEST_BLOCK = 100_000
SMALLEST_SHARED_JOB = 2 * _SMALLEST_BLOCK
# Python sees Ctrl-C between blocks, so none may run long.
_LARGEST_BLOCK = 50_000_000


@cache
def thread_count() -> int:
    """Return DIVERGIA_NUM_THREADS, else OMP_NUM_THREADS (which joblib sets), else the cores."""
    for variable in ("DIVERGIA_NUM_THREADS", "OMP_NUM_THREADS"):
        setting = os.environ.get(variable, "")
        if setting.isdigit() and int(setting) > 0:
            return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_blocks(work: Callable[..., T], n_rows: int, row_cost: float, *args: Any) -> list[T]:
    """Call `work(start, stop, *args)` on blocks that cover `range(n_rows)`, on all threads.

    `row_cost` is a rough time for one row in nanoseconds; small jobs stay on the caller's thread.
    Results come in block order, so that sums of them do not depend on timing.
    """
    total = n_rows * row_cost
    if total < SMALLEST_SHARED_JOB:
        return [work(0, n_rows, *args)]
    n_threads = min(thread_count(), n_rows, int(total // _SMALLEST_BLOCK))
    n_blocks = min(n_rows, n_threads * int(1 + total // (n_threads * _LARGEST_BLOCK)))
    results: list[Any] = [None] * n_blocks
    unclaimed = iter(range(n_blocks))

    def drain() -> None:
        for block in unclaimed:
            start, stop = n_rows * block // n_blocks, n_rows * (block + 1) // n_blocks
            results[block] = work(start, stop, *args)

    # A cancelled job waits in the pool's queue, and must not keep the arrays alive meanwhile.
    job = [drain]
    helpers = []
    try:
        # The pool refuses work once the main thread has ended, though other threads may run on.
        with suppress(RuntimeError):
            for _ in range(n_threads - 1):
                helpers.append(_pool().submit(lambda: job[0]()))
        drain()
    finally:
        # After an error or Ctrl-C, leave the helpers nothing more to claim.
        list(unclaimed)
        # A helper that never started is not awaited, so nested calls cannot deadlock.
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        job.clear()
    return results


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, thread_count() - 1), thread_name_prefix="divergia")


class _BlasLimit:
    """A count of the callers that want BLAS on one thread, since that setting is process-wide."""

    lock = threading.Lock()
    users = 0
    limiter: Any = None


@cache
def _blas_controller() -> Any:
    # SciPy brings its own BLAS, which must be loaded to be found.
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that its idle workers do not spin against the pool."""
    with _BlasLimit.lock:
        if _BlasLimit.users == 0:
            _BlasLimit.limiter = _blas_controller().limit(limits=1)
        _BlasLimit.users += 1
    try:
        yield
    finally:
        with _BlasLimit.lock:
            _BlasLimit.users -= 1
            if _BlasLimit.users == 0:
                _BlasLimit.limiter.restore_original_limits()


def _forget_parent() -> None:
    """A forked child has none of its parent's threads, and must not wait for their lock."""
    _pool.cache_clear()
    _BlasLimit.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
