"""The half-step against known answers, and against its dual objective written out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from divergia import ConvergenceError, exp_q, log_q
from divergia.decomposition import Prior, half_step, recover_factor


def test_known_answers(known):
    for case in known["nmf_step"]:
        prior = Prior(case["lam"], case["q_reg"], case["B0"])
        step = half_step(case["D"], case["C"], prior=prior, divergence=f"beta:{2 - case['q_loss']}")
        assert_allclose(step.factor, case["B"], rtol=1e-7)
        assert_allclose(step.dual, case["Y"], rtol=1e-7)
        assert step.value == pytest.approx(case["value"], rel=1e-12)
        assert_allclose(recover_factor(case["Y"], case["C"], prior=prior), case["B"], rtol=1e-9)


def dual_objective(Y, D, C, p, prior):
    def conjugate(y, q):
        return log_q(exp_q(y, q), q - 1).sum()

    q, lam = prior.index, prior.strength
    at_target, at_data = log_q(prior.target, q), log_q(D, p)
    value = -lam * (conjugate(at_target + Y @ C.T / lam, q) - conjugate(at_target, q))
    return value - (conjugate(at_data - Y, p) - conjugate(at_data, p))


def problem(seed, rank=4):
    rng = np.random.default_rng(seed)
    return rng.gamma(2, size=(5, 7)), rng.gamma(0.7, size=(rank, 7)), rng.gamma(2, size=(5, rank))


indices = st.sampled_from([-0.5, 0, 0.5, 0.9, 1, 1.5, 2, 2.5])


@given(
    st.integers(0, 999),
    indices,
    indices,
    st.sampled_from([1e-3, 0.1, 30]),
    st.sampled_from([2, 10]),
)
def test_the_gap_closes(seed, p, q, strength, rank):
    D, C, target = problem(seed, rank)
    prior = Prior(strength, q, target)
    step = half_step(D, C, prior=prior, divergence=f"beta:{2 - p}")
    assert dual_objective(step.dual, D, C, p, prior) == pytest.approx(step.value, rel=1e-7)
    recovered = recover_factor(step.dual, C, prior=prior)
    assert_allclose(recovered, step.factor, rtol=1e-4, atol=1e-4)
    if q < 0.9:
        assert_array_equal(recovered == 0, step.factor == 0)


def test_an_unfinished_step_reports_its_true_gap():
    D, C, target = problem(0)
    prior = Prior(0.5, 0.5, target)
    with pytest.raises(ConvergenceError, match="gap") as caught:
        half_step(D, C, prior=prior, max_iter=1)
    step = caught.value.result
    assert step.gap == pytest.approx(
        step.value - dual_objective(step.dual, D, C, 1, prior), rel=1e-5
    )


def test_zeros_in_the_data():
    with pytest.raises(ValueError, match=r"infinite.*D\[0, 1\]"):
        half_step([[1, 0]], [[1, 1]], prior=Prior(1))
    step = half_step([[3, 0]], [[1, 1]], prior=Prior(1, 0, 0), divergence="beta:2")
    assert step.factor.item() == pytest.approx(1)
