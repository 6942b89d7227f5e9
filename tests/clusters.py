"""Real Dask clusters of worker processes on loopback, for tests and benchmarks."""

import itertools
import os
import signal
import tempfile
from contextlib import contextmanager, suppress

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin

N_WORKERS = 2
# A worker's libraries take about 300 MB of this.
WORKER_MEMORY = 640_000_000


@contextmanager
def local_cluster(memory_limit=WORKER_MEMORY):
    # The profiler samples the stack a hundred times a second.
    settings = {"distributed.worker.profile.enabled": False}
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=N_WORKERS,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=50,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def oversized(block):
    """Return copies of `block`, stacked, with four times the bytes that all the workers may hold.

    Every chunk is a real copy, so the answer is known from the block alone.
    """
    n_chunks = -(-4 * N_WORKERS * WORKER_MEMORY // block.nbytes)
    # Once on the workers, the block is no part of later graphs.
    source = dask.delayed(block, traverse=False).persist()
    copies = (dask.delayed(np.copy, pure=False)(source) for _ in range(n_chunks))
    return da.concatenate([da.from_delayed(copy, block.shape, block.dtype) for copy in copies])


def worker_ids(client):
    """Return the workers' process ids, which change when one is killed for its memory."""
    return set(client.run(os.getpid).values())


class _Killer(WorkerPlugin):
    name = "killer"

    def __init__(self, token, after_tasks):
        self.token, self.after_tasks = token, after_tasks

    def setup(self, worker):
        self.started = itertools.count()

    def transition(self, key, start, finish, **_):
        if finish == "executing" and next(self.started) == self.after_tasks:
            # A busy machine may starve either worker, so the first to get here takes the token.
            with suppress(FileExistsError):
                os.mkdir(self.token)
                os.kill(os.getpid(), signal.SIGKILL)


@contextmanager
def killing_a_worker(client, after_tasks):
    """Kill one worker as it starts a task, with all that it holds, and check that it died."""
    client.wait_for_workers(N_WORKERS)
    before = worker_ids(client)
    with tempfile.TemporaryDirectory() as folder:
        client.register_plugin(_Killer(os.path.join(folder, "killed"), after_tasks))
        try:
            yield
        finally:
            client.wait_for_workers(N_WORKERS, timeout=60)
            client.unregister_worker_plugin("killer")
    assert before - worker_ids(client), "the work ended before a worker was killed"
