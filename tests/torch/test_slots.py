"""A module keeps its manifolds when torch replaces its parameters."""

import copy
import pickle

import pytest
import torch

from divergia.manifolds import Sphere, Stereographic
from divergia.torch import ManifoldParameter, RiemannianSGD


def model(kappa=None):
    module = torch.nn.Module()
    module.table = torch.nn.Embedding(3, 3)
    module.table.weight = ManifoldParameter(torch.eye(3), Sphere(3))
    if kappa is not None:
        module.kappa = torch.nn.Parameter(torch.tensor(kappa))
        module.balls = torch.nn.ParameterList(
            [ManifoldParameter(torch.zeros(2), Stereographic(2, module.kappa))]
        )
    return module


def assert_steps_on_the_sphere(module):
    optimizer = RiemannianSGD(module.parameters(), lr=0.5)
    module.table.weight.sum().backward()
    optimizer.step()
    assert not torch.equal(module.table.weight, torch.eye(3))
    torch.testing.assert_close(module.table.weight.norm(dim=1), torch.ones(3))


def on_meta(_):
    with torch.device("meta"):
        return model(-1.0)


@pytest.mark.parametrize(
    "prepare", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), on_meta]
)
def test_loading_by_assignment(prepare):
    module, state = prepare(model(-1.0)), model(-3.0).state_dict()
    module.load_state_dict(state, assign=True)
    assert module.table.weight.data_ptr() == state["table.weight"].data_ptr()
    assert type(state["table.weight"]) is torch.Tensor
    assert module.balls[0].manifold.kappa is module.kappa
    assert module.kappa == -3
    assert_steps_on_the_sphere(module)


def test_a_move_through_the_meta_device():
    module = copy.deepcopy(model()).to("meta").to_empty(device="cpu")
    module.load_state_dict(model().state_dict())
    assert_steps_on_the_sphere(module)
    parted = model(-1.0).to("meta").to_empty(device="cpu")
    with pytest.raises(ValueError, match=r"parted the parameter '0'.*curvature"):
        RiemannianSGD(parted.parameters())


def test_a_parameter_that_the_user_replaces_stays_plain():
    module = model()
    module.table.weight = torch.nn.Parameter(torch.eye(3))
    module.load_state_dict(model().state_dict(), assign=True)
    RiemannianSGD(module.parameters())
    assert type(module.table.weight) is torch.nn.Parameter
