"""The layers against closed forms and brute-force geometry."""

import copy

import pytest
import torch

from divergia.manifolds import Stereographic
from divergia.torch import HyperbolicClassifier, MobiusLinear, RiemannianAdam


def build(kind, kappa, *sizes):
    torch.manual_seed(0)
    layer = kind(*sizes, kappa).double()
    torch.nn.init.normal_(layer.bias, std=0.4)
    return layer, layer.manifold.exp0(0.3 * torch.randn(5, sizes[0], dtype=torch.float64))


def test_mobius_linear_matches_its_closed_form():
    layer, x = build(MobiusLinear, -1.0, 3, 2)
    image, size = x @ layer.weight.T, x.norm(dim=1, keepdim=True)
    length = image.norm(dim=1, keepdim=True)
    a = (length / size * size.atanh()).tanh() * image / length
    b = layer.bias.norm().tanh() * layer.bias / layer.bias.norm()
    ab, aa, bb = (a @ b)[:, None], (a * a).sum(1, keepdim=True), b @ b
    expected = ((1 + 2 * ab + bb) * a + (1 - aa) * b) / (1 + 2 * ab + aa * bb)
    torch.testing.assert_close(layer(x), expected)


def test_flat_layers_are_ordinary_ones():
    layer, x = build(MobiusLinear, 0.0, 3, 2)
    torch.testing.assert_close(layer(x), x @ layer.weight.T + layer.bias)
    head, x = build(HyperbolicClassifier, 0.0, 3, 2)
    torch.testing.assert_close(head(x), 2 * x @ head.weight.T + head.weight.norm(dim=1) * head.bias)


@pytest.mark.parametrize("kappa", [-2.0, 1.0])
def test_logits_are_distances_to_a_geodesic(kappa):
    head, x = build(HyperbolicClassifier, kappa, 2, 1)
    space, length = Stereographic(2, kappa), head.weight.norm()
    axis = head.weight[0] / length
    foot = space.exp0(-head.bias * axis / 2)
    across = torch.stack([-axis[1], axis[0]]) / space.conformal_factor(foot)
    line = space.exp(foot, torch.linspace(-3, 3, 20001)[:, None] * across)
    nearest = space.dist(x[:, None], line).min(1).values
    torch.testing.assert_close(head(x)[:, 0].abs(), length * nearest, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", [MobiusLinear, HyperbolicClassifier])
@pytest.mark.parametrize("kappa", [-1.0, 0.0, 0.5])
def test_gradients_in_every_parameter(kind, kappa):
    layer, x = build(kind, torch.nn.Parameter(torch.tensor(kappa)), 2, 2)
    names, values = zip(*layer.named_parameters(), strict=True)
    assert set(names) == {"kappa", "weight", "bias"}

    def call(x, *values):
        return torch.func.functional_call(layer, dict(zip(names, values, strict=True)), x)

    assert torch.autograd.gradcheck(call, (x.detach().requires_grad_(), *values), fast_mode=True)


def test_a_network_learns_from_the_origin_to_the_rim():
    torch.manual_seed(0)
    kappa = torch.nn.Parameter(torch.tensor(-1.0))
    network = torch.nn.Sequential(MobiusLinear(2, 3, kappa), HyperbolicClassifier(3, 3, kappa))
    network = copy.deepcopy(network)
    assert network[0].kappa is network[1].kappa is not kappa
    features, labels = torch.tensor([[0.0, 0], [50, 0], [0, 1]]), torch.arange(3)
    optimizer = RiemannianAdam(network.parameters(), lr=0.05)
    for _ in range(60):
        optimizer.zero_grad()
        logits = network(network[0].manifold.exp0(features))
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
    assert torch.equal(logits.argmax(1), labels)


@pytest.mark.parametrize("kind", [MobiusLinear, HyperbolicClassifier])
def test_gradients_sample_by_sample(kind):
    layer, x = build(kind, torch.nn.Parameter(torch.tensor(-0.5)), 2, 3)
    x, given = x.detach(), dict(layer.named_parameters())

    def loss(parameters, one):
        return torch.func.functional_call(layer, parameters, one).sum()

    each = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))(given, x)
    whole = torch.autograd.grad(layer(x).sum(), list(given.values()))
    torch.testing.assert_close([grads.sum(0) for grads in each.values()], list(whole))
