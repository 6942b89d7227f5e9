import dask.array as da
import numpy as np
import pytest

from divergia._core.validation import as_floats, as_generator


def test_a_conversion_too_large_for_memory_is_refused_before_it_starts():
    with pytest.raises(ValueError, match=r"X in float64 needs 8e\+03 GB"):
        as_floats(np.broadcast_to(np.int8(1), (10**6, 10**6)), "X")


@pytest.mark.parametrize("lazy", [da.ones(3), da.ones(3).to_delayed()[0]])
def test_no_dask_collection_is_gathered_unasked(lazy):
    with pytest.raises(ValueError, match=r"X is a Dask .*X\.compute\(\)"):
        as_floats(lazy, "X")


@pytest.mark.parametrize("seeded", [int, np.random.default_rng, np.random.RandomState])
def test_each_kind_of_seed_repeats_itself(seeded):
    first, again, other = (as_generator(seeded(seed)).random() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("seed", [-1, 0.5, "one"])
def test_a_bad_seed_is_named(seed):
    with pytest.raises(ValueError, match="random_state"):
        as_generator(seed)
