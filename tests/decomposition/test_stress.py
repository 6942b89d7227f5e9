"""Every array argument in its awkward forms, against closed forms; then scalars and sizes."""

import numpy as np
import pytest
from awkward import stress
from numpy.testing import assert_allclose
from scipy import linalg, ndimage, sparse, special

from divergia.decomposition import (
    NMF,
    DictionaryLearning,
    Prior,
    descriptors,
    half_step,
    recover_factor,
    sparsity,
)

pytestmark = [
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:.*no observed entry"),
]

SPD = "symmetrized:log-det"
RNG = np.random.default_rng(0)
X = RNG.integers(1, 9, (6, 4)).astype(float)
# These cover separate columns, which gives every code a closed form.
PARTS = np.array([[1.0, 3, 0, 0], [0, 0, 2, 1]])
CODES = RNG.integers(1, 5, (5, 2)).astype(float)
ROOTS = RNG.integers(-3, 4, (5, 2, 6))
STACK = (ROOTS @ ROOTS.mT).astype(float)
IMAGE = RNG.integers(0, 9, (6, 8)) + 0.5
FEATURES = RNG.integers(0, 9, (4, 6, 2)).astype(float)


def exact(array):
    """Widen, so that a reference neither overflows nor underflows."""
    return np.asarray(array, np.longdouble)


def assert_close(answer, expected, rtol=1e-7):
    assert answer.shape == expected.shape
    # What is beyond the range of float64 is rightly inf, or has few digits.
    rounded = expected.astype(float)
    floor = rtol * abs(rounded[np.isfinite(rounded)]).max(initial=0) + 1e-320
    assert_allclose(answer, rounded, rtol=rtol, atol=floor)


def shares(array):
    totals = exact(array).sum(axis=-1, keepdims=True)
    return exact(array) / np.where(totals > 0, totals, 1)


def without_nan(call):
    """NaN marks a missing entry, which other tests cover."""

    def guarded(array):
        if isinstance(array, np.ndarray) and array.dtype.kind == "f" and np.isnan(array).any():
            raise ValueError("missing")
        return call(array)

    return guarded


def fitted(data, *, parameters=None, **arguments):
    model = NMF(1, tol=1e-13, random_state=0, **parameters or {})
    return model.inverse_transform(model.fit_transform(data, **arguments))


def check_margins(data, answer):
    assert (data >= 0).all()
    assert_close(answer, np.outer(exact(data).sum(1), shares(exact(data).sum(0))))


def test_nmf_data():
    stress(without_nan(fitted), X, check_margins)


def test_nmf_data_under_squared_error():
    def check(data, answer):
        unit = data.max() or 1
        axis = exact(np.linalg.svd(data / unit).Vh[:1])
        assert_close(answer, data @ axis.T @ axis, 1e-6)

    stress(without_nan(lambda data: fitted(data, parameters={"divergence": "beta:2"})), X, check)


def test_nmf_weights():
    def check(weights, answer):
        weights = np.broadcast_to(exact(weights), X.shape)
        for axis in range(2):
            assert_allclose((weights * answer).sum(axis) / (weights * X).sum(axis), 1, rtol=1e-6)

    stress(lambda weights: fitted(X, weights=weights), X[::-1], check)


@pytest.mark.parametrize("name", ["W", "H"])
def test_nmf_starts(name):
    start = {"W": X[:, :1], "H": X[:1]}
    stress(
        lambda factor: fitted(X, parameters={"init": "custom"}, **start | {name: factor}),
        start[name],
        lambda _, answer: check_margins(X, answer),
    )


def separate_codes(data, parts):
    totals = exact(parts).sum(axis=1)
    return exact(data) @ (parts > 0).T / np.where(totals > 0, totals, 1)


def test_nmf_transform_and_its_inverse():
    model = NMF.from_components(PARTS)
    stress(without_nan(model.transform), X, lambda x, W: assert_close(W, separate_codes(x, PARTS)))
    stress(model.inverse_transform, CODES, lambda W, x: assert_close(x, exact(W) @ PARTS))
    stress(
        lambda parts: NMF.from_components(parts).transform(X),
        PARTS,
        lambda parts, W: assert_close(W, separate_codes(X, parts)),
    )


@pytest.mark.parametrize("name", ["kl", "beta:2", "itakura-saito", "hellinger", "beta:3"])
def test_a_code_does_not_depend_on_the_scale_of_other_rows(name):
    model, scales = NMF.from_components(PARTS + 1, divergence=name), np.logspace(-300, 300, 6)
    assert_allclose(
        model.transform(X * scales[:, None]) / scales[:, None], model.transform(X), 1e-7
    )


def test_a_prior_target():
    def call(target):
        prior = Prior(2.0, 0, target)
        return NMF.from_components(PARTS, divergence="beta:2", prior_W=prior).transform(X)

    def check(target, W):
        assert_close(W, (X @ PARTS.T + 2 * exact(target)) / ((PARTS**2).sum(axis=1) + 2))

    stress(call, X[:, :2], check)


@pytest.mark.parametrize("name", ["kl", "hellinger"])
def test_histogram_dictionaries(name):
    power = 1 if name == "kl" else 0.5

    def check_atom(data, atom):
        assert_close(
            atom, shares((shares(data) ** power).sum(0, keepdims=True) ** (1 / power)), 1e-5
        )

    def best_codes(data, atoms):
        overlaps = atoms > 0 if name == "kl" else np.sqrt(shares(atoms))
        return shares(shares(data) ** power @ overlaps.T)

    def check_centers(codes, centers):
        assert_close(centers, shares((exact(codes) @ shares(PARTS) ** power) ** (1 / power)))

    learner = DictionaryLearning(1, divergence=name, tol=1e-13, random_state=0)
    stress(lambda data: learner.fit(data).components_, X, check_atom)
    model = DictionaryLearning.from_components(PARTS, divergence=name)
    stress(model.transform, X, lambda data, codes: assert_close(codes, best_codes(data, PARTS)))
    stress(model.inverse_transform, CODES, check_centers)
    stress(
        lambda atoms: DictionaryLearning.from_components(atoms, divergence=name).encode(X).codes,
        PARTS,
        lambda atoms, codes: assert_close(codes, best_codes(X, atoms)),
    )


def symmetrised_center(weights, stack):
    unit = abs(stack).max()
    weights, stack = shares(weights).astype(float), stack / unit
    mean, inverse = (np.tensordot(weights, side, 1) for side in (stack, np.linalg.inv(stack)))
    return mean @ linalg.sqrtm(np.linalg.inv(inverse @ mean)) * exact(unit)


def test_spd_dictionaries():
    def check_atom(stack, atoms):
        assert_close(atoms[0], symmetrised_center(np.ones(len(stack)), stack), 1e-6)

    def check_centers(codes, centers):
        expected = [symmetrised_center(code, STACK[:2]) for code in codes]
        assert_close(centers, np.reshape(expected, (-1, 2, 2)))

    def losses(stack, atom):
        return DictionaryLearning.from_components(atom, divergence=SPD).encode(stack).losses

    def check_losses(stack, atom, answer):
        ratios = exact([linalg.eigvalsh(x / x.max(), atom[0] / atom.max()) for x in stack])
        ratios *= exact(stack.max(axis=(1, 2)))[:, None] / atom.max()
        assert_allclose(answer, (ratios + 1 / ratios - 2).sum(axis=1), rtol=1e-7, atol=1e-14)

    learner = DictionaryLearning(1, divergence=SPD, random_state=0)
    stress(lambda stack: learner.fit(stack).components_, STACK, check_atom)
    model, atom = DictionaryLearning.from_components(STACK[:2], divergence=SPD), STACK[:1]
    stress(model.inverse_transform, CODES, check_centers)
    stress(lambda s: losses(s, atom), STACK, lambda s, found: check_losses(s, atom, found))
    stress(lambda a: losses(STACK, a), atom, lambda a, found: check_losses(STACK, a, found))


def test_half_steps():
    def call(D, C):
        return half_step(D, C, prior=Prior(2.0, 0), divergence="beta:2").factor

    def check(D, C, factor):
        assert_close(factor, (exact(D) @ C.T + 2) / ((exact(C) ** 2).sum(axis=1) + 2))

    stress(lambda D: call(D, PARTS), X, lambda D, factor: check(D, PARTS, factor))
    stress(lambda C: call(X, C), PARTS, lambda C, factor: check(X, C, factor))


def test_recovered_factors():
    def call(Y, C):
        return recover_factor(Y, C, prior=Prior(2.0, 0))

    def check(Y, C, factor):
        pulls = np.where(C > 0, exact(Y)[:, None] * C, 0).sum(axis=2)
        assert_close(factor, np.maximum(1 + pulls / 2, 0))

    stress(lambda Y: call(Y, PARTS), X - 4, lambda Y, factor: check(Y, PARTS, factor))
    stress(lambda C: call(X - 4, C), PARTS, lambda C, factor: check(X - 4, C, factor))


def test_sparsity():
    def check(codes, answer):
        weights = shares(codes[codes.any(axis=1)]).astype(float)
        effective = np.exp(special.entr(weights).sum(axis=1))
        assert_allclose(
            answer, [(weights > 0).sum(1).mean(), effective.mean(), (weights <= 0.01).mean()]
        )

    stress(sparsity, X - 1, check)


def covariance(samples):
    centered = exact(samples) - exact(samples).mean(axis=0)
    return centered.T @ centered / (len(samples) - 1)


def test_covariances():
    def check_blocks(image, answer):
        corners = np.ndindex(len(image) // 2, image.shape[1] // 2)
        blocks = (image[2 * i : 2 * i + 2, 2 * j : 2 * j + 2].reshape(4, -1) for i, j in corners)
        assert_close(answer, np.array([covariance(block) for block in blocks]))

    def check_mask(mask, answer):
        assert mask.min() >= 0
        assert_close(answer, covariance(FEATURES[mask > 0]))

    stress(
        descriptors.region_covariance,
        FEATURES,
        lambda image, answer: assert_close(answer, covariance(np.concatenate(image))),
    )
    stress(lambda mask: descriptors.region_covariance(FEATURES, mask), FEATURES[..., 0], check_mask)
    stress(lambda image: descriptors.block_covariances(image, 2), FEATURES, check_blocks)


def texture(image):
    unit = image.max() or 1
    slopes = (
        abs(ndimage.correlate1d(image / unit, weights, axis))
        for weights in ([-0.5, 0, 0.5], [1, -2, 1])
        for axis in (1, 0)
    )
    return np.stack([image / unit, *slopes], axis=-1) * exact(unit)


def test_image_features():
    def check_blocks(image, answer):
        block = texture(image)[:5, :5].reshape(25, 5)
        assert_close(answer[0], block.T @ block + 1e-3 * np.eye(5))

    def check_object(image, answer):
        unit = image.max() or 1
        features = descriptors.object_features(image / unit).reshape(-1, 5) * exact(unit)
        assert_close(answer, covariance(features) + 1e-8 * np.eye(5))

    def check_filters(image, answer):
        unit = image.max() or 1
        smooth = ndimage.correlate(image / unit, np.outer([1, 2, 1], [1, 2, 1]))
        assert_close(answer[..., 0], smooth * exact(unit))
        steepness = np.hypot(*(ndimage.sobel(image / unit, axis) for axis in range(2))) / 32**0.5
        assert_close(answer[..., 3], steepness * exact(unit))

    stress(descriptors.texture_features, IMAGE, lambda image, z: assert_close(z, texture(image)))
    stress(lambda image: descriptors.texture_descriptors(image, 5), IMAGE, check_blocks)
    stress(descriptors.object_features, IMAGE, check_filters)
    stress(descriptors.object_descriptor, IMAGE, check_object)


@pytest.mark.parametrize("kind", [NMF, DictionaryLearning])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n_components", [0, -1, 1.5, "2", None, 10**12]),
        ("tol", [-1, np.nan, np.inf, "a", None]),
        ("max_iter", [0, 1.5, None]),
        ("random_state", [-1, 0.5, "a"]),
        ("divergence", ["a", None, 3]),
        ("side", ["up", None]),
        ("init", ["a", 3, X]),
        ("max_nonzero", [0, 1.5, "a"]),
    ],
)
def test_bad_parameters_are_named(kind, name, values):
    for value in values if name in kind().get_params() else []:
        with pytest.raises(ValueError, match=name):
            kind(**{name: value}).fit(X)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("strength", lambda value: Prior(value)),
        ("index", lambda value: Prior(1.0, value)),
        ("prior", lambda value: half_step(X, PARTS, prior=value)),
        ("prior", lambda value: recover_factor(X, PARTS, prior=value)),
        ("tol", lambda value: half_step(X, PARTS, prior=Prior(1.0), tol=value)),
        ("max_iter", lambda value: half_step(X, PARTS, prior=Prior(1.0), max_iter=value)),
        ("ridge", lambda value: descriptors.region_covariance(FEATURES, ridge=value)),
        ("size", lambda value: descriptors.block_covariances(FEATURES, value)),
        ("sigma", lambda value: descriptors.object_features(IMAGE, sigma=value)),
        ("dim", lambda value: descriptors.face_descriptor(IMAGE, value)),
    ],
)
def test_bad_numbers_are_named(name, call):
    for value in (np.nan, np.inf, "a", None):
        with pytest.raises(ValueError, match=name):
            call(value)


def huge(*shape):
    return np.broadcast_to(1.0, shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda: NMF().fit(huge(10**6, 10**6)),
        lambda: NMF().fit(sparse.csr_array((2, 10**12))),
        lambda: NMF().fit(sparse.coo_array((10**12, 2))),
        lambda: NMF().fit(sparse.eye_array(10**6), weights=huge(10**6, 10**6)),
        lambda: NMF.from_components(sparse.eye_array(10**6)),
        lambda: NMF.from_components(PARTS).transform(huge(10**12, 4)),
        lambda: NMF.from_components(PARTS).inverse_transform(huge(10**12, 2)),
        lambda: DictionaryLearning().fit(huge(10**6, 10**6)),
        lambda: DictionaryLearning.from_components(sparse.eye_array(10**6)),
        lambda: DictionaryLearning(divergence=SPD).fit(huge(10**11, 3, 3)),
        lambda: half_step(huge(10**12, 4), PARTS, prior=Prior(1.0)),
        lambda: half_step(X, huge(10**6, 4), prior=Prior(1.0)),
        lambda: recover_factor(huge(10**6, 4), huge(10**6, 4), prior=Prior(1.0)),
        lambda: Prior(1.0, 1, huge(10**12, 2)),
        lambda: sparsity(huge(10**12, 2)),
        lambda: descriptors.region_covariance(huge(2, 2, 10**6)),
        lambda: descriptors.block_covariances(huge(10**6, 10**6, 2), 2),
        lambda: descriptors.texture_features(huge(10**6, 10**6)),
        lambda: descriptors.face_descriptor(huge(10**6, 10**6)),
    ],
)
def test_what_cannot_fit_is_refused_at_once(call):
    with pytest.raises(ValueError, match="GB of memory"):
        call()


def test_a_code_beyond_the_range_of_its_type_is_refused():
    for large, dtype in (1e30, "f4"), (1e200, "f8"):
        model = NMF.from_components(np.array([[1 / large]], dtype))
        with pytest.raises(ValueError, match="out of all proportion"):
            model.transform(np.array([[large]], dtype))


def test_tensors_give_arrays():
    torch = pytest.importorskip("torch")
    model = NMF.from_components(PARTS)
    codes = model.transform(torch.tensor(X, requires_grad=True).float())
    assert_close(codes, separate_codes(X, PARTS))
    assert model.inverse_transform(torch.tensor(codes)).dtype == np.float32
