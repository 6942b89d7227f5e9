"""The optimisers against torch's own, against the update rules, and through checkpoints."""

import copy
import io
import pickle
from functools import partial

import pytest
import torch

from divergia.manifolds import SPD, Euclidean, Lorentz, Sphere, Stereographic, Stiefel
from divergia.torch import ManifoldParameter, RiemannianAdam, RiemannianSGD
from divergia.torch.update import Update

OPTIMIZERS = {
    "adam": partial(RiemannianAdam, lr=0.1),
    "amsgrad": partial(RiemannianAdam, lr=0.1, betas=(0.8, 0.5), amsgrad=True),
    "sgd": partial(RiemannianSGD, lr=0.1),
    "momentum": partial(RiemannianSGD, lr=0.1, momentum=0.8),
}
each_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def table(space, n=6, dtype=torch.float64, seed=0):
    points = torch.tensor(space.random_point(n, random_state=seed), dtype=dtype)
    return ManifoldParameter(points, space)


def drive(optimizer, seeds=range(6), spoil=lambda grad: grad):
    """Step on seeded random gradients, and return the parameters."""
    parameters = [one for group in optimizer.param_groups for one in group["params"]]
    for seed in seeds:
        rng = torch.Generator().manual_seed(seed)
        for one in parameters:
            one.grad = spoil(torch.randn(one.shape, dtype=one.dtype, generator=rng))
        optimizer.step()
    return parameters


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (RiemannianAdam, torch.optim.Adam, {}),
        (RiemannianAdam, torch.optim.Adam, {"amsgrad": True, "betas": (0.5, 0.5)}),
        (RiemannianAdam, torch.optim.Adam, {"weight_decay": 0.3, "maximize": True}),
        (RiemannianSGD, torch.optim.SGD, {"weight_decay": 0.3}),
        (RiemannianSGD, torch.optim.SGD, {"momentum": 0.9}),
        (RiemannianSGD, torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
    ],
)
def test_flat_parameters_take_the_steps_of_torch(ours, theirs, options):
    def run(kind):
        starts = [torch.tensor(1.0).double(), torch.ones(2, 3).double(), torch.ones(2).cdouble()]
        groups = [
            {"params": [*map(torch.nn.Parameter, starts), torch.nn.Parameter(torch.ones(0))]},
            {"params": [table(Euclidean(3))], "lr": 0.5},
        ]
        optimizer = kind(groups, lr=0.1, **options)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        for seed in range(7):
            parameters = drive(optimizer, [seed])
            schedule.step()
        return parameters

    torch.testing.assert_close(run(ours), run(theirs), rtol=1e-12, atol=1e-12)


@each_optimizer
@each_dtype
@pytest.mark.parametrize(
    "space", [Stereographic(3, k) for k in (-2.0, 0.0, 0.5)] + [Stereographic(2) ** 3], ids=repr
)
def test_the_kernel_agrees_with_tensor_operations(make, dtype, space, monkeypatch):
    fused = drive(make([table(space, 150, dtype)]))
    monkeypatch.setattr(Update, "fuse", lambda *_: False)
    slack = 100 * torch.finfo(dtype).eps
    torch.testing.assert_close(
        fused, drive(make([table(space, 150, dtype)])), rtol=slack, atol=slack
    )


@pytest.mark.parametrize("make", [OPTIMIZERS["adam"], OPTIMIZERS["momentum"]])
@pytest.mark.parametrize(
    "space",
    [Stereographic(3), Sphere(3), Lorentz(2), SPD(2), Sphere(3) * Stereographic(2)],
    ids=repr,
)
def test_finds_a_known_minimum(make, space):
    x, goal = table(space, 3), table(space, 3, seed=1).detach()
    optimizer = make([x])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 150)

    def closure():
        optimizer.zero_grad()
        loss = space.squared_dist(x, goal).sum()
        loss.backward()
        return loss

    for _ in range(150):
        loss = optimizer.step(closure)
        schedule.step()
    assert loss < 1e-3


@each_optimizer
def test_blocks_agree_with_tensor_operations(make, monkeypatch):
    space = Sphere(3) * Lorentz(2)
    in_blocks = drive(make([table(space, 25_000)], lr=0.01), range(2))
    monkeypatch.setattr(space, "_entry_cost", 0.0)
    torch.testing.assert_close(in_blocks, drive(make([table(space, 25_000)], lr=0.01), range(2)))


def test_adam_adapts_to_each_row_and_factor():
    space = Sphere(3) * Stereographic(2)
    x = table(space, 2)
    before = x.detach().clone()
    sizes = torch.tensor([[1, 1, 1, 1e3, 1e3], [1e5, 1e5, 1e5, 10, 10]])
    drive(RiemannianAdam([x], lr=1e-3), [0], lambda grad: grad * sizes)
    for factor, *ends in zip(space.factors, space.split(before), space.split(x), strict=True):
        assert factor.dist(*ends).tolist() == pytest.approx([1e-3, 1e-3], rel=1e-5)


@each_optimizer
@pytest.mark.parametrize("space", [Stereographic(3), Sphere(3), Stiefel(3, 2)], ids=repr)
@pytest.mark.parametrize("sparse_dim", [1, 2])
def test_sparse_gradients_move_only_their_rows(make, space, sparse_dim):
    def two_rows(grad):
        return grad.index_fill(0, torch.tensor([0, 2, 3, 5]), 0)

    (dense,) = drive(make([table(space)]), spoil=two_rows)
    optimizer = make([table(space)])
    (sparse,) = drive(optimizer, spoil=lambda grad: two_rows(grad).to_sparse(sparse_dim))
    torch.testing.assert_close(sparse, dense)
    before = sparse.detach().clone()
    drive(optimizer, spoil=lambda grad: (0 * grad).to_sparse(sparse_dim))
    assert torch.equal(sparse, before)


def test_a_sparse_embedding_sums_repeated_rows():
    results = []
    for sparse in (False, True):
        layer = torch.nn.Embedding(6, 3, sparse=sparse)
        layer.weight = table(Stereographic(3))
        layer(torch.tensor([1, 4, 1])).square().sum().backward()
        RiemannianSGD(layer.parameters(), lr=0.1).step()
        results.append(layer.weight)
    torch.testing.assert_close(*results)


@each_optimizer
@each_dtype
def test_huge_steps_stay_in_the_ball(make, dtype):
    (x,) = drive(make([table(Stereographic(3), 200, dtype)], lr=1e3), range(20))
    assert x.manifold.contains(x).all()


@each_optimizer
def test_state_stays_on_the_device_of_the_parameter(make):
    # The meta device has no numbers to check, and refuses to mix with the CPU.
    points = torch.empty(6, 3, device="meta")
    moved = [torch.nn.Parameter(points.clone())]
    moved.append(ManifoldParameter._restore(points, True, {"manifold": Lorentz(2)}))
    optimizer = make(moved)
    for one in moved:
        one.grad = torch.empty_like(one)
    optimizer.step()
    held = [*moved, *(value for state in optimizer.state.values() for value in state.values())]
    assert {value.device.type for value in held if torch.is_tensor(value)} == {"meta"}


def make_module(seed, dtype=torch.float64):
    module = torch.nn.Module()
    module.kappa = torch.nn.Parameter(torch.tensor(-0.1 * seed, dtype=dtype))
    module.ball = table(Stereographic(3, module.kappa), dtype=dtype, seed=seed)
    module.pair = table(Sphere(3) * Stiefel(3, 2), dtype=dtype, seed=seed)
    return module


@each_optimizer
@each_dtype
def test_a_checkpoint_resumes_bit_for_bit(make, dtype):
    first, second, file = make_module(1, dtype), make_module(2, dtype), io.BytesIO()
    going, resumed = make(first.parameters()), make(second.parameters(), lr=9.0)
    drive(going, range(3))
    torch.save([first.state_dict(), going.state_dict()], file)
    file.seek(0)
    for owner, state in zip((second, resumed), torch.load(file, weights_only=True), strict=True):
        owner.load_state_dict(state)
    torch.testing.assert_close(drive(going), drive(resumed), rtol=0, atol=0)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_manifolds_and_curvature(duplicate):
    module = make_module(1)
    twin = duplicate(module).float()
    assert twin.ball.manifold.kappa is twin.kappa is not module.kappa
    assert (twin.ball.dtype, module.ball.dtype) == (torch.float32, torch.float64)
    assert repr(twin.pair.manifold) == "Product(Sphere(3), Stiefel(3, 2))"
    twin.kappa.grad = torch.tensor(1e3)
    torch.optim.SGD([twin.kappa], lr=1).step()
    assert twin.ball.manifold.contains(twin.ball).all()


def test_steps_spare_the_callers_data_and_tell_autograd():
    start = torch.full((2, 2), 0.25)
    x = ManifoldParameter(start, Stereographic(2))
    stale = (x * x).sum()
    drive(RiemannianAdam([x]))
    assert (start == 0.25).all()
    with pytest.raises(RuntimeError, match="inplace"):
        stale.backward()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: ManifoldParameter([[0, 0], [2, 0]], Stereographic(2)), r"data\[1\] is not on"),
        (lambda _: ManifoldParameter([0.0], Stereographic(2)), "shape"),
        (lambda _: ManifoldParameter([0.0], "ball"), "manifold must be"),
        (lambda x: RiemannianAdam([x], lr=-1), "lr must be at least 0"),
        (lambda x: RiemannianAdam([{"params": [x], "betas": (0.9, 1)}]), "betas"),
        (lambda x: RiemannianSGD([x], nesterov=True), "momentum above 0"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(table(Sphere(2)))
