import numpy as np
import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

from divergia._core import arrays
from divergia.transport import clouds, device, sinkhorn_divergence, solve, solve_sample

M = (torch.arange(3.0).double()[:, None] - torch.arange(3)) ** 2
MODES = [
    {},
    {"reg": 0.3},
    {"reg": 0.3, "divergence": "renyi:0.3"},
    {"reg": 0.3, "divergence": "renyi:0.9"},
    {"reg": 0.1, "divergence": "tsallis:0.5"},
    {"reg": 0.1, "divergence": "tsallis:2"},
    {"reg": 0.3, "divergence": "renyi:0.5", "reference": np.arange(1.0, 13).reshape(4, 3)},
    {"reg": 0.3, "unbalanced": 0.7},
    {"reg": 0.3, "unbalanced": 0.7, "divergence": "tsallis:0.6"},
    {"reg": 0.3, "unbalanced": 0.7, "divergence": "tsallis:1.5", "reference": np.full((4, 3), 0.2)},
    {"max_divergence": 0.05, "tol": 1e-12},
    {"max_divergence": 0.05, "tol": 1e-12, "divergence": "renyi:0.5"},
]


def leaves(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [torch.tensor(rng.uniform(0.2, 1, shape), requires_grad=True) for shape in shapes]


def outputs(cost, a, b, **options):
    if "unbalanced" not in options:
        b = b * a.sum(-1, keepdim=True) / b.sum(-1, keepdim=True)
    result = solve(cost, a, b, **options)
    return result.value, result.value_linear, result.plan


@pytest.fixture
def remote(monkeypatch):
    """Send CPU tensors down the path of an accelerator's, in several chunks."""
    monkeypatch.setattr(arrays, "is_remote", arrays.is_tensor)
    monkeypatch.setattr(device, "_CHUNK_ENTRIES", 2000)


@pytest.mark.parametrize("options", MODES)
def test_gradcheck(options):
    assert gradcheck(lambda *x: outputs(*x, **options), leaves((4, 3), 4, 3))


@pytest.mark.parametrize("shapes", [((2, 5), (3, 2), (3, 5)), ((2, 3, 3), 3, (2, 3))])
def test_gradcheck_of_batches(shapes):
    assert gradcheck(lambda *x: outputs(*x, reg=0.2, divergence="renyi:0.5"), leaves(*shapes))


@pytest.mark.parametrize("options", [{"reg": 0.3}, {"reg": 0.3, "unbalanced": 1.0}])
def test_gradcheck_with_omitted_weights(options):
    assert gradcheck(lambda cost, b: solve(cost, None, b, **options).value, leaves((4, 3), 3))


@pytest.mark.parametrize("stored", [clouds.STORED_PAIRS, 0])
@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cosine", "kl"])
@pytest.mark.parametrize("options", [{}, {"reg": 0.1, "divergence": "renyi:0.6"}])
def test_gradcheck_in_points(monkeypatch, stored, metric, options):
    monkeypatch.setattr(clouds, "STORED_PAIRS", stored)

    def cloud_outputs(x, y, a):
        result = solve_sample(x, y, a, metric=metric, **options)
        return result.value, result.barycentric_map()

    assert gradcheck(cloud_outputs, leaves((3, 2), (4, 2), 3))


@pytest.mark.parametrize("shapes", [((4, 2), (3, 2)), (4, 3), ((2, 3, 2), (3, 2))])
@pytest.mark.parametrize("reg", [0, 0.1])
def test_gradcheck_of_the_debiased_loss(shapes, reg):
    assert gradcheck(lambda x, y: sinkhorn_divergence(x, y, reg=reg), leaves(*shapes))


def test_known_derivative_in_the_weights():
    a = torch.tensor([0.5, 0.3, 0.2], dtype=torch.float64, requires_grad=True)
    solve(M, a, a.detach().flip(0), reg=0.5).value.backward()
    assert float(a.grad[0] - a.grad[2]) == pytest.approx(2.6892, abs=1e-4)


@pytest.mark.parametrize("options", [mode for mode in MODES[1:9] if "reference" not in mode])
@pytest.mark.parametrize("flipped", [False, True])
def test_an_empty_bin_has_the_limit_of_a_light_one(options, flipped):
    def gradients(light):
        a = torch.tensor([0.5, light, 0.5], dtype=torch.float64, requires_grad=True)
        b = torch.tensor([0.4, 0.35, 0.25], dtype=torch.float64, requires_grad=True)
        value, _, plan = outputs(M / 3, *((b, a) if flipped else (a, b)), **options)
        tilted = (plan * torch.arange(9.0).reshape(3, 3).cos()).sum()
        return [torch.autograd.grad(x, (a, b), retain_graph=True) for x in (value, tilted)]

    assert_close(gradients(0.0), gradients(1e-9), atol=1e-5, rtol=1e-5)


def test_known_value_with_an_empty_bin():
    a, cost = torch.tensor([0.5, 0, 0.5], requires_grad=True), M.float().requires_grad_()
    value = solve(cost, a, torch.tensor([0.2, 0.3, 0.5]), reg=0.5).value
    value.backward()
    assert value.dtype == torch.float32
    assert float(value.detach()) == pytest.approx(0.639545, abs=1e-6)
    assert a.grad.isfinite().all()
    assert cost.grad.isfinite().all()


def test_forbidden_pairs_and_coinciding_points_give_no_nan():
    cost = torch.tensor([[1, torch.inf], [2, 3.0]], requires_grad=True)
    solve(cost, [0.25, 0.75], reg=0.5).value_linear.backward()
    assert_close(cost.grad, torch.tensor([[0.25, 0], [0.25, 0.5]], dtype=cost.dtype))
    (x,) = leaves((5, 2))
    sinkhorn_divergence(x, x.detach(), reg=0.1, metric="euclidean").backward()
    assert_close(x.grad, torch.zeros_like(x), atol=1e-8, rtol=0)


def test_what_has_no_gradient_is_refused():
    (cost,) = leaves((3, 3))
    with pytest.raises(ValueError, match="no gradient in reg"):
        solve(cost, reg=torch.tensor(0.1, requires_grad=True))
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(solve(cost, reg=0.1).value, cost, create_graph=True)


@pytest.mark.parametrize(
    "options", [{k: v for k, v in x.items() if k != "reference"} for x in MODES]
)
@pytest.mark.parametrize("shape", [(2, 5, 9), (90, 70)])
def test_the_device_passes_agree_with_the_kernels(request, options, shape):
    def run():
        cost, a, b = leaves(shape, shape[:-1], shape[-1])
        first = torch.arange(shape[-2]) == 0
        value, _, plan = outputs(cost, a * ~first, b, **options)
        return value, plan, torch.autograd.grad(value.sum() + plan.square().sum(), (cost, a, b))

    expected = run()
    request.getfixturevalue("remote")
    assert_close(run(), expected, atol=1e-6, rtol=1e-6)


@pytest.mark.usefixtures("remote")
def test_the_device_passes_alone_solve_a_small_reg():
    x, y = leaves((150, 2), (140, 2))
    result = solve_sample(x, y, reg=1e-4, max_iter=100)
    expected = solve_sample(x.detach().numpy(), y.detach().numpy(), reg=1e-4)
    assert_close(result.plan, torch.tensor(expected.plan), atol=1e-8, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_tensors_stay_on_their_device():
    cost = torch.rand(300, 200, device="cuda", requires_grad=True)
    result = solve(cost, reg=0.1, divergence="renyi:0.5")
    result.value.backward()
    assert_close(cost.grad, result.plan)
    assert_close(result.plan.cpu(), solve(cost.cpu(), reg=0.1, divergence="renyi:0.5").plan)
