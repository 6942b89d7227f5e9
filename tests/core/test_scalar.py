import mpmath
import numpy as np
import pytest

from divergia._core import scalar
from divergia._core.compilation import kernel

NAMES = ("exp", "expm1", "log", "log1p", "exp_bounded", "log_positive")


def evaluate_all(x, out):
    for i in range(x.size):
        out[0, i] = scalar.exp(x[i])
        out[1, i] = scalar.expm1(x[i])
        out[2, i] = scalar.log(x[i])
        out[3, i] = scalar.log1p(x[i])
        out[4, i] = scalar.exp_bounded(x[i])
        out[5, i] = scalar.log_positive(x[i])


compiled = kernel(evaluate_all)
compiled._cache.disable()


def evaluate(name, x):
    out = np.empty((len(NAMES), len(x)))
    compiled(np.array(x, dtype=float), out)
    return out[NAMES.index(name)]


rng = np.random.default_rng(0)
MAGNITUDES = 10 ** rng.uniform(-323, 308, 1500)
SMALL = rng.choice([-1, 1], 1500) * 10 ** rng.uniform(-20, 0, 1500)
EXPONENTS = np.concatenate([rng.uniform(-745, 709.78, 1500), SMALL, [709.78, -745.0, 5e-324]])


@pytest.mark.parametrize(
    ("name", "truth", "x"),
    [
        ("exp", mpmath.exp, EXPONENTS),
        ("expm1", mpmath.expm1, EXPONENTS),
        ("log", mpmath.log, np.concatenate([MAGNITUDES, 1 + SMALL, [5e-324, 1.79e308]])),
        ("log1p", mpmath.log1p, np.concatenate([MAGNITUDES, SMALL, [1e-16 - 1]])),
        ("exp_bounded", mpmath.exp, EXPONENTS[np.abs(EXPONENTS) < 600]),
        ("log_positive", mpmath.log, MAGNITUDES[MAGNITUDES > 1e-307]),
    ],
)
def test_within_two_units_in_the_last_place(name, truth, x):
    with mpmath.workdps(40):
        expected = np.array([float(truth(mpmath.mpf(value))) for value in x])
    assert np.all(np.abs(evaluate(name, x) - expected) <= 2 * np.spacing(np.abs(expected)))


@pytest.mark.parametrize("name", NAMES[:4])
def test_edges_match_numpy(name):
    x = np.array([0.0, np.inf, -np.inf, np.nan, -1.0, -2.0, 710.0, 1e300, -746.0, -1e300])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    np.testing.assert_allclose(evaluate(name, x), expected, rtol=1e-15)


def test_bounded_exp_saturates():
    found = evaluate("exp_bounded", [-np.inf, -1e300, -601.0, 601.0, np.inf])
    np.testing.assert_allclose(found, [0, 0, 0, np.exp(600), np.exp(600)], rtol=1e-15)
