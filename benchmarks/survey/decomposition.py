"""Factorisations, dictionaries and descriptors. A fit must reach the peer's loss, within 1%."""

import warnings
from functools import cache

import numpy as np
from scipy import ndimage, optimize, sparse, special
from skimage import data, feature, filters, transform
from sklearn import decomposition

from benchmarks.survey import Case
from divergia.decomposition import (
    NMF,
    DictionaryLearning,
    Prior,
    descriptors,
    half_step,
    recover_factor,
    sparsity,
)
from divergia.divergences import as_divergence

RANK, COLUMNS = 6, 90
SPD = "symmetrized:log-det"
BOTH = ("frame", "torch")
PARTS = np.random.default_rng(0).dirichlet(np.full(COLUMNS, 0.4), RANK)
PRIOR = Prior(0.5)


def counts(n, rng):
    return (rng.poisson(rng.gamma(0.7, 60, (n, RANK)) @ PARTS).astype(float),)


def powers(n, rng):
    return (rng.gamma(0.7, 60, (n, RANK)) @ PARTS * rng.gamma(8, 1 / 8, (n, COLUMNS)),)


def documents(n, rng):
    topics = rng.dirichlet(np.full(3000, 0.05), RANK)
    words = [rng.choice(3000, (n, 40), p=topic) for topic in topics]
    chosen = np.choose(np.arange(n)[:, None] % RANK, words)
    return (sparse.csr_array((np.ones(40 * n), (np.arange(n).repeat(40), chosen.ravel()))),)


def gappy(n, rng):
    return (np.where(rng.random((n, COLUMNS)) < 0.2, np.nan, *counts(n, rng)),)


def codes(n, rng):
    return (rng.dirichlet(np.full(RANK, 0.5), n),)


def matrices(n, rng):
    samples = rng.standard_normal((n, 4, 12))
    return (samples @ samples.mT,)


def image(n, rng):
    return (rng.random((n, 96)),)


def features(n, rng):
    return (rng.random((n, 96, 7)),)


def no_worse(ours, theirs):
    assert ours <= 1.01 * theirs, (ours, theirs)


def peer(beta, **options):
    return decomposition.NMF(
        RANK, solver="cd" if beta == 2 else "mu", beta_loss=beta, random_state=0, **options
    )


def quietly(call, *arguments):
    with warnings.catch_warnings(action="ignore"):
        return call(*arguments)


def peer_loss(X, beta):
    return quietly(peer(beta).fit, X).reconstruction_err_ ** 2 / 2


def fit(name, beta, make, large, interfaces=BOTH):
    return Case(
        f"NMF.fit, {name}",
        make,
        lambda X: NMF(RANK, divergence=f"beta:{beta}", random_state=0).fit(X).loss_,
        "scikit-learn",
        lambda X: peer_loss(X, beta),
        25,
        large,
        no_worse,
        interfaces,
    )


def masked_updates(X):
    rng, seen, X = np.random.default_rng(0), 1.0 * ~np.isnan(X), np.nan_to_num(X)
    W, H = rng.random((len(X), RANK)), rng.random((RANK, COLUMNS))
    for _ in range(200):
        W *= X / (W @ H + 1e-300) @ H.T / (seen @ H.T)
        H *= W.T @ (X / (W @ H + 1e-300)) / (W.T @ seen)
    return (seen * special.kl_div(X, W @ H)).sum()


@cache
def known(beta):
    """Return our model and the peer's, with the same components."""
    theirs = peer(beta)
    theirs.components_, theirs.n_features_in_ = PARTS, COLUMNS
    return NMF.from_components(PARTS, divergence=f"beta:{beta}"), theirs


def coding(name, beta, large):
    def agree(ours, theirs):
        loss = as_divergence(f"beta:{beta}")
        no_worse(*(loss(X, W @ PARTS).sum() for X, W in (ours, theirs)))

    return Case(
        f"NMF.transform, {name}",
        counts,
        lambda X: (X, known(beta)[0].transform(X)),
        "scikit-learn",
        lambda X: (X, quietly(known(beta)[1].transform, X)),
        3,
        large,
        agree,
        BOTH,
    )


def shares(X):
    return X / X.sum(axis=1, keepdims=True)


def hellinger_codes(X):
    basis = np.sqrt(PARTS).T
    return shares(np.array([optimize.nnls(basis, root)[0] for root in np.sqrt(shares(X))]))


(ATOMS,) = matrices(RANK, np.random.default_rng(1))
HISTOGRAM_MODEL = DictionaryLearning.from_components(PARTS, divergence="hellinger")
MATRIX_MODEL = DictionaryLearning.from_components(ATOMS, divergence=SPD)


def matrix_centers(weights):
    mean, inverse = (np.tensordot(weights, side, 1) for side in (ATOMS, np.linalg.inv(ATOMS)))
    root = np.linalg.cholesky(mean)
    values, vectors = np.linalg.eigh(root.mT @ inverse @ root)
    half = root @ vectors * values[..., None, :] ** -0.25
    return half @ half.mT


def matrix_losses(stack):
    def loss(weights, matrix):
        ratio = np.linalg.solve(matrix_centers(weights), matrix)
        return np.trace(ratio + np.linalg.inv(ratio)) - 2 * len(matrix)

    start, bounds = np.full(RANK, 1 / RANK), [(1e-12, 1)] * RANK
    return sum(optimize.minimize(loss, start, x, "SLSQP", bounds=bounds).fun for x in stack)


def penalised_by_lbfgs(D):
    def objective(flat):
        B = flat.reshape(-1, RANK)
        model = B @ PARTS
        logs, own = np.log(model / D), np.log(B)
        value = (model * logs - model + D).sum() + 0.5 * (B * own - B + 1).sum()
        return value, (logs @ PARTS.T + 0.5 * own).ravel()

    start, bounds = np.ones(len(D) * RANK), optimize.Bounds(1e-12)
    return optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).fun


def plain_sparsity(W):
    W = shares(W)
    return (W > 0).sum(1).mean(), np.exp(special.entr(W).sum(1)).mean(), (W <= 0.01).mean()


def blocks(z):
    return z.reshape(-1, 8, 12, 8, z.shape[2]).swapaxes(1, 2).reshape(-1, 64, z.shape[2])


def block_covariances(z):
    centered = blocks(z)
    centered -= centered.mean(axis=1, keepdims=True)
    return centered.mT @ centered / 63


def texture_features(grey):
    stencils = [-0.5, 0, 0.5], [1, -2, 1]
    slopes = (abs(ndimage.correlate1d(grey, h, axis)) for h in stencils for axis in (1, 0))
    return np.dstack([grey, *slopes])


def texture_descriptors(grey):
    z = blocks(texture_features(grey))
    return z.mT @ z + 1e-3 * np.eye(5)


def object_features(grey):
    laws = [ndimage.correlate(grey, np.outer(h, h)) for h in ((1, 2, 1), (-1, 0, 1), (-1, 2, -1))]
    return np.dstack([*laws, filters.sobel(grey), abs(filters.laplace(filters.gaussian(grey)))])


def face(n, rng):
    side = round(n**0.5)
    return (transform.resize(data.camera()[60:190, 160:290], (side, side)),)


def face_descriptor(grey):
    sift = feature.SIFT()
    sift.detect_and_extract(grey)
    axes = decomposition.PCA(4, svd_solver="full").fit(1.0 * sift.descriptors).components_
    return axes.T @ axes + 1e-2 * np.eye(128)


CASES = [
    fit("KL", 1, counts, 1000),
    fit("squared error", 2, counts, 2500),
    fit("Itakura-Saito", 0, powers, 500),
    fit("KL, sparse", 1, documents, 800, ()),
    Case(
        "NMF.fit, a fifth missing",
        gappy,
        lambda X: NMF(RANK, random_state=0).fit(X).loss_,
        "NumPy, 200 updates",
        masked_updates,
        25,
        800,
        no_worse,
        BOTH,
    ),
    coding("KL", 1, 3000),
    coding("squared error", 2, 8000),
    Case(
        "NMF.inverse_transform",
        codes,
        lambda W: known(1)[0].inverse_transform(W),
        "scikit-learn",
        lambda W: known(1)[1].inverse_transform(W),
        3,
        30_000,
        interfaces=BOTH,
    ),
    Case(
        "DictionaryLearning.fit, KL",
        counts,
        lambda X: DictionaryLearning(RANK, random_state=0).fit(X).loss_,
        "scikit-learn NMF",
        lambda X: peer_loss(shares(X), 1),
        25,
        1500,
        no_worse,
        BOTH,
    ),
    Case(
        "DictionaryLearning.transform, Hellinger",
        counts,
        HISTOGRAM_MODEL.transform,
        "SciPy nnls",
        hellinger_codes,
        3,
        6000,
        interfaces=BOTH,
    ),
    Case(
        "DictionaryLearning.encode, SPD",
        matrices,
        lambda stack: MATRIX_MODEL.encode(stack).losses.sum(),
        "SciPy SLSQP",
        matrix_losses,
        2,
        60,
        no_worse,
        ("torch",),
    ),
    Case(
        "DictionaryLearning.inverse_transform, SPD",
        codes,
        MATRIX_MODEL.inverse_transform,
        "NumPy",
        matrix_centers,
        3,
        3000,
        interfaces=BOTH,
    ),
    Case(
        "half_step",
        powers,
        lambda D: half_step(D, PARTS, prior=PRIOR).value,
        "SciPy L-BFGS-B",
        penalised_by_lbfgs,
        3,
        600,
        no_worse,
        BOTH,
    ),
    Case(
        "recover_factor",
        lambda n, rng: (rng.standard_normal((n, COLUMNS)),),
        lambda Y: recover_factor(Y, PARTS, prior=PRIOR),
        "NumPy",
        lambda Y: np.exp(Y @ PARTS.T / 0.5),
        3,
        20_000,
        interfaces=BOTH,
    ),
    Case("sparsity", codes, sparsity, "NumPy", plain_sparsity, 3, 100_000, interfaces=BOTH),
    Case(
        "region_covariance",
        features,
        descriptors.region_covariance,
        "NumPy",
        lambda z: np.cov(z.reshape(-1, 7), rowvar=False),
        8,
        1600,
        interfaces=("torch",),
    ),
    Case(
        "block_covariances",
        features,
        lambda z: descriptors.block_covariances(z, 8),
        "NumPy",
        block_covariances,
        8,
        1600,
        interfaces=("torch",),
    ),
    Case(
        "texture_features", image, descriptors.texture_features, "SciPy", texture_features, 8, 3200
    ),
    Case(
        "texture_descriptors",
        image,
        lambda grey: descriptors.texture_descriptors(grey, 8),
        "SciPy",
        texture_descriptors,
        8,
        2400,
        interfaces=BOTH,
    ),
    Case(
        "object_features",
        image,
        descriptors.object_features,
        "scikit-image",
        object_features,
        8,
        1600,
    ),
    Case(
        "object_descriptor",
        image,
        descriptors.object_descriptor,
        "scikit-image",
        lambda grey: np.cov(object_features(grey).reshape(-1, 5).T) + 1e-8 * np.eye(5),
        8,
        1600,
        interfaces=BOTH,
    ),
    Case(
        "face_descriptor",
        face,
        descriptors.face_descriptor,
        "scikit-image",
        face_descriptor,
        1600,
        4000,
    ),
]
