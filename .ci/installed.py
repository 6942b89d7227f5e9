"""Run the main job on an installed divergia. The argument lists the extras that it should have."""

import importlib.util
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import divergia as dv

COST = 1 - np.eye(2)
# Under KL at reg 1, with even weights, the plan's entries are in the ratio e to 1.
KL_PLAN = np.exp(-COST) / (2 + 2 / math.e)
# Under Tsallis 2 they are 1/4 +- 1/(16 reg).
TSALLIS_PLAN = 0.25 + (1 - 2 * COST) / 16


def main_job():
    np.testing.assert_allclose(dv.transport.solve(COST, reg=1).plan, KL_PLAN, rtol=1e-7)
    plan = dv.transport.solve(COST, reg=1, divergence="tsallis:2").plan
    np.testing.assert_allclose(plan, TSALLIS_PLAN, rtol=1e-7)
    result = dv.transport.solve(COST, [3, 1], [2, 2], reg=0.5, divergence="renyi:0.3")
    np.testing.assert_allclose(result.plan.sum(axis=1), [3, 1], rtol=1e-7)


def command():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "weights.csv").write_text("place,mass\nnorth,0.5\nsouth,0.5\n")
        (folder / "cost.csv").write_text(",north,south\nnorth,0,1\nsouth,1,0\n")
        flags = "transport weights.csv weights.csv --cost cost.csv --reg 1 -o plan.csv"
        program = Path(sys.executable).with_name("divergia")
        subprocess.run([program, *flags.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        plan = pd.read_csv(folder / "plan.csv", index_col=0)
        np.testing.assert_allclose(plan, KL_PLAN, rtol=1e-5)


def with_extras():
    import dask.array
    import torch

    cost = torch.tensor(COST, requires_grad=True)
    dv.transport.solve(cost, reg=1).value.backward()
    np.testing.assert_allclose(cost.grad, KL_PLAN, rtol=1e-7)
    assert dv.torch.RiemannianAdam
    batch = dask.array.from_array(np.stack([COST] * 4), chunks=(2, 2, 2))
    plans = dv.transport.solve(batch, reg=1).plan.compute()
    np.testing.assert_allclose(plans, [KL_PLAN] * 4, rtol=1e-7)
    assert describe_an_image().shape == (128, 128)


def without_extras():
    assert not any(map(importlib.util.find_spec, ["dask", "skimage", "torch"]))
    for name in dv.__all__:
        getattr(dv, name)
    for extra, use in [("torch", lambda: dv.torch), ("images", describe_an_image)]:
        np.testing.assert_raises_regex(ImportError, rf'pip install "\.\[{extra}\]"', use)


def describe_an_image():
    image = np.random.default_rng(0).random((24, 24)).repeat(4, axis=0).repeat(4, axis=1)
    return dv.decomposition.descriptors.face_descriptor(image)


assert Path(dv.__file__).is_relative_to(sys.prefix), dv.__file__
main_job()
command()
(with_extras if sys.argv[1] else without_extras)()
