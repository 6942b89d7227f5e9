import dask.array as da
import numpy as np
import pytest
from clusters import killing_a_worker, oversized, worker_ids

from divergia._core.chunks import as_chunks
from divergia._core.validation import check_finite

ROWS = np.random.default_rng(0).random((100, 6))


def scaled(rows, weights, factor):
    return rows * weights[:, None] * factor


@pytest.mark.parametrize("wrap", [np.asarray, lambda rows: da.from_array(rows, chunks=(7, 4))])
def test_one_program_serves_memory_and_dask(wrap):
    chunks = as_chunks(wrap(ROWS))
    weights = np.arange(100.0)
    parts = chunks.map(scaled, chunks.beside(weights), 2.0).keep_if_room(ROWS.nbytes)
    expected = 2 * ROWS * weights[:, None]
    np.testing.assert_array_equal(parts.join(np.float64, 6), expected)
    assert parts.map(np.sum).reduce(sum) == pytest.approx(expected.sum())
    assert parts.reduce(np.concatenate).tolist() == expected.tolist()


def test_a_filtered_array_loses_its_empty_chunks_and_is_not_changed():
    rows = da.from_array(ROWS, chunks=2)
    filtered = rows[rows[:, 0] > 0.8]
    chunks = as_chunks(filtered)
    assert min(chunks.map(len).collect()) > 0
    np.testing.assert_array_equal(chunks.join(np.float64, 6), ROWS[ROWS[:, 0] > 0.8])
    assert np.isnan(filtered.shape[0])


def test_an_error_names_its_chunk():
    rows = ROWS.copy()
    rows[43, 2] = np.nan
    with pytest.raises(ValueError, match=r"starts at row 40: X must be finite, but X\[3, 2\]"):
        as_chunks(da.from_array(rows, chunks=10)).map(check_finite, "X").collect()


def test_kept_parts_outlive_their_worker(client):
    state = as_chunks(da.from_array(ROWS, chunks=10))
    with killing_a_worker(client, after_tasks=25):
        for step in range(10):
            state = state.map(np.add, step).keep()
            total = state.map(np.sum).reduce(sum)
    assert total == pytest.approx(ROWS.sum() + 45 * ROWS.size)


def test_parts_are_kept_only_if_they_fit(client):
    workers = worker_ids(client)
    data = oversized(np.ones((20_000, 100)))
    chunks = as_chunks(data)
    assert chunks.keep_if_room(data.nbytes) is chunks
    assert chunks.keep_if_room(data.nbytes).map(np.sum).reduce(sum) == data.size
    assert worker_ids(client) == workers
    small = chunks.only([0, 5]).keep_if_room(32e6)
    assert len(client.futures_of(small.parts)) == 2
