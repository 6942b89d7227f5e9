import multiprocessing
import os

import pytest
from threadpoolctl import threadpool_info

from divergia._core.threads import map_blocks, serial_blas


def covered(n_rows=1000):
    return [row for block in map_blocks(range, n_rows, 1e6) for row in block]


@pytest.mark.parametrize("n_rows", [0, 1, 3, 1000])
def test_blocks_cover_the_rows_in_order(n_rows):
    assert covered(n_rows) == list(range(n_rows))


def test_nested_calls_do_not_deadlock():
    sizes = map_blocks(lambda start, stop: len(covered()) * (stop - start), 8, 1e8)
    assert sum(sizes) == 8000


def test_an_error_in_any_block_is_raised():
    def fail_last(start, stop):
        if stop == 1000:
            raise KeyError(stop)

    with pytest.raises(KeyError):
        map_blocks(fail_last, 1000, 1e6)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_its_own_pool():
    covered()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(covered).get(timeout=60) == list(range(1000))


def test_blas_threads_are_restored():
    def counts():
        return [entry["num_threads"] for entry in threadpool_info() if entry["user_api"] == "blas"]

    with serial_blas():
        pass
    before = counts()
    with serial_blas(), serial_blas():
        assert min(counts()) == 1
    assert counts() == before
