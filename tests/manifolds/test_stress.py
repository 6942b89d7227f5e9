"""Awkward input to every operation, against textbook formulas in extended precision."""

import numpy as np
import pytest
import scipy.linalg
from awkward import stress
from manifolds.catalogue import ALL, chart_ball, level_sphere, nearby
from numpy.testing import assert_allclose

from divergia import manifolds as m


def dot(a, b):
    return np.sum(a * b, axis=-1, keepdims=True)


def length(a):
    return np.sqrt(dot(a, a))


def unit(a):
    return a / np.where(length(a) > 0, length(a), 1)


def minkowski(a, b):
    return dot(a, b) - 2 * a[..., :1] * b[..., :1]


def mobius(x, y):
    top = (1 + 2 * dot(x, y) + dot(y, y)) * x + (1 - dot(x, x)) * y
    return top / (1 + 2 * dot(x, y) + dot(x, x) * dot(y, y))


def stretch(x):
    return 2 / (1 - dot(x, x))


def exp0(v):
    return np.tanh(length(v)) * unit(v)


def log0(x):
    return np.arctanh(length(x)) * unit(x)


def each_matrix(function):
    def batched(*arrays):
        arrays = np.broadcast_arrays(*(array.astype(float) for array in arrays))
        leading = arrays[0].shape[:-2]
        answers = [function(*(a[index] for a in arrays)) for index in np.ndindex(leading)]
        return np.reshape(answers, (*leading, *np.shape(answers)[1:]))

    return batched


@each_matrix
def spd_dist(x, y):
    a, b = np.abs(x).max(), np.abs(y).max()
    logs = np.log(scipy.linalg.eigvalsh(y / b, x / a)) + np.log(b) - np.log(a)
    return [np.linalg.norm(logs)]


@each_matrix
def polar(x):
    return scipy.linalg.polar(x / (np.abs(x).max() or 1))[0]


def sphere_exp(x, v):
    return np.cos(length(v)) * x + np.sin(length(v)) * unit(v)


def lorentz_exp(x, v):
    speed = np.sqrt(np.abs(minkowski(v, v)))
    return np.cosh(speed) * x + np.sinh(speed) * v / np.where(speed > 0, speed, 1)


BALL, SPHERE, PLANES = m.Stereographic(3), m.Sphere(3), m.Grassmann(4, 2)
TRUTHS = [
    (m.Euclidean(3), "dist", "xy", lambda x, y: length(y - x)),
    (m.Euclidean(3), "exp", "xv", lambda x, v: x + v),
    (m.Euclidean(3), "inner", "xvw", lambda x, v, w: dot(v, w) + 0 * x[..., :1]),
    (SPHERE, "dist", "xy", lambda x, y: 2 * np.arcsin(length(y - x) / 2)),
    (SPHERE, "log", "xy", lambda x, y: np.arccos(dot(x, y)) * unit(y - dot(x, y) * x)),
    (SPHERE, "exp", "xv", sphere_exp),
    (SPHERE, "retract", "xv", lambda x, v: unit(x + v)),
    (SPHERE, "norm", "xv", lambda x, v: length(v + 0 * x)),
    (SPHERE, "gradient", "xw", lambda x, w: w - dot(x, w) * x),
    (SPHERE, "project_point", "w", unit),
    (SPHERE, "transport", "xyv", lambda x, y, v: v - dot(y, v) / (1 + dot(x, y)) * (x + y)),
    (SPHERE, "hessian", "xwwv", lambda x, g, h, v: h - dot(x, h) * x - dot(x, g) * v),
    (SPHERE, "covariant_derivative", "xvvw", lambda x, u, v, w: w - dot(x, w) * x + 0 * u * v),
    (BALL, "dist", "xy", lambda x, y: 2 * np.arctanh(length(mobius(-x, y)))),
    (BALL, "log", "xy", lambda x, y: 2 / stretch(x) * log0(mobius(-x, y))),
    (BALL, "exp", "xv", lambda x, v: mobius(x, exp0(stretch(x) * v / 2))),
    (BALL, "norm", "xv", lambda x, v: stretch(x) * length(v)),
    (BALL, "flat", "xv", lambda x, v: stretch(x) ** 2 * v),
    (BALL, "gradient", "xw", lambda x, w: w / stretch(x) ** 2),
    (BALL, "project_point", "w", lambda w: np.minimum(length(w), 1) * unit(w)),
    (BALL, "conformal_factor", "x", stretch),
    (BALL, "mobius_add", "xy", mobius),
    (BALL, "exp0", "w", exp0),
    (BALL, "log0", "x", log0),
    (BALL, "mobius_scale", "tx", lambda t, x: exp0(t[..., None] * log0(x))),
    (BALL, "mobius_matvec", "Mx", lambda a, x: exp0(dot(a, log0(x)[..., None, :])[..., 0])),
    (m.Euclidean(3), "geodesic", "xyt", lambda x, y, t: x + t[..., None] * (y - x)),
    (m.Lorentz(2), "dist", "xy", lambda x, y: np.arccosh(-minkowski(x, y))),
    (m.Lorentz(2), "exp", "xv", lorentz_exp),
    (m.Lorentz(2), "project", "xw", lambda x, w: w + minkowski(x, w) * x),
    (m.Simplex(3), "dist", "xy", lambda x, y: 2 * np.arccos(dot(x**0.5, y**0.5))),
    (m.Simplex(3), "project_point", "x", lambda x: x / x.sum(-1, keepdims=True)),
    (m.SPD(2), "dist", "xy", spd_dist),
    (m.SPD(2), "gradient", "xv", lambda x, v: x @ (v + v.mT) @ x / 2),
    (m.SPD(2), "exp", "xv", each_matrix(lambda x, v: x @ scipy.linalg.expm(np.linalg.solve(x, v)))),
    (m.Stiefel(4, 2), "retract", "xv", lambda x, v: polar(x + v)),
    (m.Stiefel(4, 2), "project_point", "w", polar),
    (m.Stiefel(4, 1), "exp", "xv", lambda x, v: sphere_exp(x.mT, v.mT).mT),
    (m.Grassmann(4, 1), "exp", "xv", lambda x, v: sphere_exp(x.mT, v.mT).mT),
    (PLANES, "dist", "xy", each_matrix(lambda x, y: length(scipy.linalg.subspace_angles(x, y)))),
    (m.Euclidean(1) * m.Euclidean(2), "dist", "xy", lambda x, y: length(y - x)),
    (level_sphere(), "gradient", "xw", lambda x, w: w - dot(x, w) * x),
    (level_sphere(), "project_point", "x", unit),
    (level_sphere(), "exp", "xv", sphere_exp),
    (chart_ball(), "gradient", "xw", lambda x, w: w / stretch(x) ** 2),
    (chart_ball(), "exp", "xv", lambda x, v: mobius(x, exp0(stretch(x) * v / 2))),
]


@pytest.mark.parametrize(
    ("space", "name", "letters", "truth"), TRUTHS, ids=[f"{row[0]!r}.{row[1]}" for row in TRUTHS]
)
def test_each_argument(space, name, letters, truth):
    given = dict(zip("xvy", nearby(space, 2), strict=True))
    given |= {"w": np.cos(5 * given["x"]), "t": np.array([0.5, 2.0]), "M": np.eye(2, 3) - 0.3}
    good = [given[letter] for letter in letters]
    for place in range(len(good)):

        def arguments(array, place=place):
            return [*good[:place], array, *good[place + 1 :]]

        def check(array, answer, arguments=arguments):
            arrays = [np.asarray(a, np.longdouble) for a in arguments(array)]
            if name == "exp" and np.abs(arrays[1]).max(initial=0) > 1e15 and space.embedded:
                # No digit of so large an angle is known, but the end must be on the manifold.
                assert space.contains(answer).all()
                return
            expected = truth(*arrays).reshape(answer.shape)
            floor = 1e-9 * np.abs(expected).max(initial=0) + 1e-150
            assert (np.abs(answer - expected) <= floor).all(), (answer, expected)

        stress(lambda array, f=arguments: getattr(space, name)(*f(array)), good[place], check)


def test_split_and_join():
    space, other = m.Euclidean(2) * m.Euclidean(1), np.ones((2, 1))
    stress(
        lambda x: space.split(np.asarray(space.check_point(x)))[1],
        np.eye(2, 3),
        lambda x, part: assert_allclose(part, x[..., 2:]),
    )
    with pytest.raises(ValueError, match="part 1 must broadcast"):
        space.join(np.ones((3, 2)), other)


@pytest.mark.parametrize("space", ALL, ids=repr)
def test_what_would_not_fit_is_refused(space):
    x = space.random_point(random_state=np.random.RandomState(0))
    many = np.broadcast_to(x, (10**6, *x.shape))
    for call in (
        lambda: space.dist(many[:, None], many),
        lambda: space.contains(np.broadcast_to(x, (10**13, *x.shape))),
        lambda: space.random_point(10**13),
    ):
        with pytest.raises(ValueError, match="GB of memory"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SPHERE.random_point(-1), "each size must be at least 0"),
        (lambda: SPHERE.random_point((2, 3)), "each size must be an integer"),
        (lambda: SPHERE.random_point(random_state="a"), "random_state must"),
        (lambda: m.Stereographic(2, margin=0), "margin must"),
        (lambda: m.Sphere(2.5), "n must be an integer"),
        (lambda: SPHERE**0, "count must be at least 1"),
        (lambda: m.Simplex(2).project_point([-1, -2]), "no nearest point"),
        (lambda: m.SPD(1).exp([[1]], [[-1e4]]), "range of float64"),
        (lambda: m.Chart(np.diag).norm([1, 2], [1]), "the same length"),
        (lambda: m.Chart(np.diag, domain=True), "domain must be a function"),
        (lambda: m.LevelSet(np.sum, jac=1), "jac must be a function"),
    ],
)
def test_bad_parameters(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_dask_array_is_refused():
    points = pytest.importorskip("dask.array").zeros((4, 3))
    with pytest.raises(ValueError, match="y is a Dask array"):
        BALL.dist(np.zeros(3), points)
