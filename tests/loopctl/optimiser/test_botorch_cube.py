"""Both models on the unit cube, searched by the real BoTorch as the docs say."""

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.acquisition import PosteriorMean, qKnowledgeGradient, qLogNoisyExpectedImprovement
from botorch.optim import optimize_acqf

from loopctl import EnsembleModel, InputError, Observation, UnitCube, train
from tests.loopctl.optimiser.helpers import problem, taught, uniform

SEARCH = {
    "num_restarts": 8,
    "raw_samples": 256,
    "options": {"factr": 0, "pgtol": 0},
    "retry_on_optimization_warning": False,
}
KNOBS = {
    "tod_fs3": {"min": -8e4, "max": 8e4},
    "tau_s": {"min": 25e-15, "max": 100e-15},
    "thickness_um": {"min": 0.01, "max": 10, "log": True},
}
U = uniform(80, 3)
SETTINGS = pd.DataFrame(
    np.column_stack([16e4 * U[:, 0] - 8e4, (25 + 75 * U[:, 1]) * 1e-15, 0.01 * 1000 ** U[:, 2]]),
    columns=list(KNOBS),
)
CHARGE_C = 1e-9 * (2 - ((U - 0.4) ** 2).sum(1))
TOP = [-16e3, 55e-15, 0.01 * 1000**0.4]


@pytest.fixture(scope="module")
def corrected():
    rows = SETTINGS.to_dict("records")
    shots = [Observation(i, row, {"y": CHARGE_C[i]}) for i, row in enumerate(rows)]
    return taught(problem(KNOBS), shots).model()


@pytest.fixture(scope="module")
def ensemble():
    return EnsembleModel(train(SETTINGS.assign(y=CHARGE_C), list(KNOBS), ["y"], effort="low"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["corrected", "ensemble"])
def test_every_seed_finds_the_optimum_in_real_units(kind, request):
    cube, found = UnitCube(request.getfixturevalue(kind)), []
    for seed in range(3):
        torch.manual_seed(seed)
        found.append(optimize_acqf(PosteriorMean(cube), cube.bounds, 1, **SEARCH)[0])
    assert (torch.cat(found) - found[0]).abs().max() < 1e-3
    assert cube.to_settings(found[0])[0].tolist() == pytest.approx(TOP, rel=0.3, abs=0)


def test_the_cube_is_the_same_model_in_other_coordinates(corrected):
    cube, points, settings = UnitCube(corrected), torch.tensor(U), torch.tensor(SETTINGS.values)
    torch.testing.assert_close(cube.to_points(settings), points)
    np.testing.assert_allclose(cube.to_settings(points), settings)
    ends = cube.to_settings(cube.bounds)
    assert (ends >= corrected.bounds[0]).all() and (ends <= corrected.bounds[1]).all()
    surprise = torch.tensor([[3e-9]])
    ours = cube.condition_on_observations(points[:1], surprise).posterior(points)
    theirs = corrected.condition_on_observations(settings[:1], surprise).posterior(settings)
    np.testing.assert_allclose(ours.mean, theirs.mean, rtol=1e-6)
    with pytest.raises(InputError, match="3 columns"):
        cube.to_settings(points[:, :1])


def test_acquisition_functions_with_baselines_and_fantasies_have_gradients(corrected):
    cube = UnitCube(corrected)
    for acquisition in (
        qKnowledgeGradient(cube, num_fantasies=4),
        qLogNoisyExpectedImprovement(cube, torch.tensor(U[:5])),
    ):
        points = torch.tensor(U[5:20].reshape(3, 5, 3), requires_grad=True)
        acquisition(points).sum().backward()
        assert points.grad.isfinite().all() and points.grad.any()
