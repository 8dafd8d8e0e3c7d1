"""The weight-space model against an exact Gaussian process, and as a BoTorch model."""

import numpy as np
import pytest
import torch
from botorch.acquisition import (
    LogExpectedImprovement,
    PosteriorMean,
    qKnowledgeGradient,
    qLogNoisyExpectedImprovement,
    qUpperConfidenceBound,
)
from botorch.optim import optimize_acqf
from gpytorch.kernels import RBFKernel

from loopctl.optimiser import Optimiser
from loopctl.optimiser.botorch_ensemble import EnsembleModel
from loopctl.problem import Observation
from surrogate.ensemble import Ensemble
from tests.loopctl.optimiser.helpers import (
    UNIT,
    hill,
    logged,
    noisy,
    problem,
    replan,
    taught,
    uniform,
)


def exact_posterior(hyper, points, values, at):
    """The textbook formulas, with GPyTorch's kernel."""
    smooth = RBFKernel(ard_num_dims=points.shape[1]).double()
    smooth.lengthscale = torch.tensor(hyper.values["log_length"]).exp()

    def kernel(left, right):
        residual = smooth(torch.tensor(left), torch.tensor(right)).to_dense().detach().numpy()
        linear = 1 + 0.03**2 * (left - 0.5) @ (right - 0.5).T
        for frequency in np.arange(1, 5) * np.pi / 1.5:
            variance = np.exp(2 * np.array(hyper.values["log_bends"]) - (0.3 * frequency) ** 2 / 2)
            ours, theirs = (np.sin(frequency * (rows + 0.25)) for rows in (left, right))
            linear += (ours * variance) @ theirs.T
        return np.exp(2 * hyper.values["log_amplitude"][0]) * residual + linear

    noise = np.exp(2 * hyper.values["log_noise"][0]) + 1e-6
    gain = np.linalg.solve(kernel(points, points) + noise * np.eye(len(points)), kernel(points, at))
    mean = hyper.centre + gain.T @ (values - hyper.centre)
    return mean, hyper.scale**2 * (kernel(at, at) - gain.T @ kernel(points, at))


@pytest.mark.parametrize("knobs", [2, 20])
def test_planned_and_updated_weights_match_an_exact_gaussian_process(knobs):
    points, at = uniform(70, knobs), uniform(30, knobs, seed=1)
    scatter = np.random.default_rng(2).uniform(-0.1, 0.1, len(points))
    values = np.sin(3 * points[:, 0]) + points[:, 1:].mean(1) + scatter
    measured = iter(values)
    shots = logged(points, lambda _: next(measured))
    optimiser = Optimiser(problem(knobs))
    optimiser.observe_many(shots[:25])
    hyper = replan(optimiser).contents.hypers["y"]
    for shot in shots[25:]:
        optimiser.observe(shot)
    mean, covariance = exact_posterior(hyper, points, values, at)
    deviation = np.sqrt(covariance.diagonal())
    forecast = optimiser.predict(shot.setpoint for shot in logged(at, hill)).outcomes["y"]
    assert np.abs((forecast.mean - mean) / deviation).max() < 0.1
    assert forecast.sd == pytest.approx(deviation, rel=0.05)
    joint = optimiser.model().posterior(torch.tensor(at)).distribution
    assert joint.mean.numpy() == pytest.approx(forecast.mean)
    assert joint.covariance_matrix.numpy() == pytest.approx(covariance, abs=0.05 * covariance.max())


def test_cached_candidates_follow_the_model_through_pending_shots_and_readbacks():
    measure = noisy(hill)
    optimiser = taught(problem(3), logged(uniform(20, 3), measure))
    in_flight = []
    for shot in range(20, 80):
        in_flight.append((shot, optimiser.propose(shot).setpoint))
        if len(in_flight) > 4:
            done, setpoint = in_flight.pop(0)
            readback = {name: value + 0.005 * (done % 2) for name, value in setpoint.items()}
            optimiser.observe(Observation(done, setpoint, {"y": measure(readback)}, readback))
    decision = optimiser.propose(80)
    fresh = optimiser.predict([decision.setpoint]).outcomes["y"]
    mean, _, high = decision.prediction["y"]
    assert (mean, high - mean) == pytest.approx((fresh.mean[0], 1.96 * fresh.shot_sd[0]), rel=1e-3)


def test_intervals_cover_new_shots():
    measure = noisy(hill, 0.15)
    optimiser = taught(problem(), logged(uniform(300), measure))
    shots = logged(uniform(1000, seed=5), measure)
    forecast = optimiser.predict(shot.setpoint for shot in shots).outcomes["y"]
    errors = np.abs([shot.outcomes["y"] for shot in shots] - forecast.mean) / forecast.shot_sd
    assert 0.91 < (errors < 1.96).mean() < 0.985
    # The scatter is 15% of the value, so it is far higher on the hill than at its foot.
    top, foot = optimiser.predict([{"x0": x, "x1": x} for x in (0.3, 0.95)]).outcomes["y"].shot_sd
    assert top > 3 * foot


@pytest.fixture(scope="module")
def model():
    return taught(problem(), logged(uniform(25), noisy(hill, 0.03))).model()


def test_conditioning_equals_observing():
    optimiser = taught(problem(), logged(uniform(12), noisy(hill, 0.05)))
    before, new, at = optimiser.model(), uniform(3, seed=3), torch.tensor(uniform(9, seed=4))
    unchanged = before.posterior(at).mean.clone()

    def surprising(setting):
        """But no outlier, which only the optimiser would play down."""
        forecast = optimiser.predict([setting]).outcomes["y"]
        return float(forecast.mean[0] + 1.5 * forecast.shot_sd[0])

    shots = logged(new, surprising, first=12)
    optimiser.observe_many(shots)
    values = torch.tensor([[shot.outcomes["y"]] for shot in shots])
    conditioned = before.condition_on_observations(torch.tensor(new[:1]), values[:1])
    conditioned = conditioned.condition_on_observations(torch.tensor(new[1:]), values[1:])
    theirs, ours = conditioned.posterior(at), optimiser.model().posterior(at)
    assert theirs.mean.numpy() == pytest.approx(ours.mean.numpy(), abs=2e-3)
    assert theirs.variance.numpy() == pytest.approx(ours.variance.numpy(), rel=0.02)
    assert torch.equal(before.posterior(at).mean, unchanged)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_stock_acquisition_functions_find_the_top(model):
    torch.manual_seed(0)
    for acquisition, q in (
        (PosteriorMean(model), 1),
        (LogExpectedImprovement(model, 0.95), 1),
        (qLogNoisyExpectedImprovement(model, torch.tensor(uniform(25))), 2),
    ):
        found, _ = optimize_acqf(acquisition, model.bounds, q, 2, 32, options={"maxiter": 15})
        assert (found - 0.3).norm(dim=-1).min() < 0.15


def test_fantasies_give_the_knowledge_gradient_a_value_and_a_gradient(model):
    points = torch.tensor(uniform(15).reshape(3, 5, 2), requires_grad=True)
    value = qKnowledgeGradient(model, num_fantasies=4)(points)
    value.sum().backward()
    assert value.shape == (3,)
    assert points.grad.isfinite().all() and points.grad.any()


def test_gradients_pass_through_the_prior_and_a_log_knob(hill_model):
    knobs = {"a": {"min": 0.01, "max": 1, "log": True}, "b": UNIT}
    model = Optimiser(problem(knobs, prior={"model": hill_model})).model()
    point = torch.tensor([[0.35, 0.6]], dtype=torch.float64, requires_grad=True)
    model.posterior(point).mean.sum().backward()
    assert model.log_outputs == (True,)
    assert point.grad[0].tolist() == pytest.approx([0.5 / 0.15, -0.4 / 0.15], rel=0.3)


def test_the_ensemble_is_a_botorch_model_with_its_calibrated_spread(hill_model):
    ensemble = Ensemble.load(hill_model)
    model, points = EnsembleModel(ensemble), uniform(6)
    posterior, belief = model.posterior(torch.tensor(points)[:, None]), ensemble.belief(points)
    assert posterior.mean[:, 0].numpy() == pytest.approx(belief.mean, abs=1e-4)
    assert posterior.variance[:, 0].sqrt().numpy() == pytest.approx(belief.epistemic_sd, rel=1e-2)
    torch.manual_seed(0)
    for acquisition in (PosteriorMean(model), qUpperConfidenceBound(model, 0.1)):
        found, _ = optimize_acqf(acquisition, model.bounds, 1, 2, 32)
        assert found[0].tolist() == pytest.approx([0.6, 0.4], abs=0.08)


def test_intervals_widen_when_the_machine_grows_noisier():
    optimiser = taught(problem(1), logged(uniform(600, 1), noisy(lambda _: 1, 0.1)))
    covered = []
    for shot in logged(uniform(200, 1, seed=1), noisy(lambda _: 1, 0.17, seed=1), first=600):
        forecast = optimiser.predict([shot.setpoint]).outcomes["y"]
        covered.append(abs(shot.outcomes["y"] - forecast.mean[0]) < 1.96 * forecast.shot_sd[0])
        optimiser.observe(shot)
    # The old scatter alone would cover 75%.
    assert np.mean(covered[50:]) > 0.88
