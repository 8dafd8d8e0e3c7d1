"""The ensemble as a prior, and its gate."""

import tomllib

import numpy as np
import pytest

from loopctl import InputError
from loopctl.campaign.file import CampaignFile
from loopctl.optimiser import Optimiser
from loopctl.problem import Observation
from surrogate.ensemble import Ensemble
from tests.loopctl.optimiser.helpers import UNIT, noisy, problem, replan, run, taught

KNOBS = {"a": UNIT, "b": UNIT}


def truth(setting, a=0.6, b=0.4):
    return float(np.exp(-((setting["a"] - a) ** 2 + (setting["b"] - b) ** 2) / 0.15))


def guided(model, knobs=KNOBS, inputs=None, **sections):
    return problem(knobs, prior={"model": model, "inputs": inputs or {}}, **sections)


def test_the_first_shot_is_the_priors_best_through_the_knobs_expressions(hill_model):
    knobs = {"volts": {"min": 0, "max": 10}, "b": UNIT}
    optimiser = Optimiser(guided(hill_model, knobs, {"a": "volts / 10"}))
    decision = optimiser.propose(0)
    inputs = optimiser.physics_inputs(decision.setpoint)
    assert inputs["a"] == decision.setpoint["volts"] / 10
    assert truth(inputs) > 0.95
    assert decision.prediction["y"].mean == pytest.approx(10, rel=0.2)
    assert decision.admitted and decision.spread <= decision.threshold


@pytest.mark.parametrize("log", [True, False])
def test_a_hidden_offset_and_scale_are_found_in_a_few_shots(hill_model, log):
    measure = noisy(lambda setting: 3e7 * truth(setting, a=0.45))
    optimiser, _ = run(guided(hill_model, outcomes={"y": {"log": log}}), measure, 14)
    diagnostics = optimiser.diagnostics()
    assert truth(optimiser.best().setting, a=0.45) > 0.95
    assert optimiser.best().goals["y"].mean == pytest.approx(3e7, rel=0.2)
    assert diagnostics.knob_offsets["a"] == pytest.approx(0.15, abs=0.08)
    assert diagnostics.trust["y"] > 0.6


def test_a_wrong_prior_fades(hill_model):
    def elsewhere(setting):
        return 1.5 - truth(setting) + 0.5 * setting["a"] - 0.3 * setting["b"]

    optimiser, _ = run(guided(hill_model, gate={"mode": "advise"}), noisy(elsewhere, 0.05), 30)
    assert elsewhere(optimiser.best().setting) > 0.95 * elsewhere({"a": 1, "b": 0})
    assert optimiser.diagnostics().trust["y"] < 0.3


def test_a_knob_that_the_prior_never_heard_of_is_searched_too(hill_model):
    def measure(setting):
        return truth(setting) * float(np.exp(-((setting["fixed"] - 0.8) ** 2) / 0.3))

    optimiser, _ = run(guided(hill_model, KNOBS | {"fixed": UNIT}), noisy(measure, 0.05), 25)
    assert measure(optimiser.best().setting) > 0.93
    notices = " ".join(optimiser.preflight())
    assert "fixed was always 2" in notices and "knows nothing of fixed" in notices


def test_the_gate_rejects_records_and_says_that_the_optimum_presses_against_it(foothill_model):
    setup = guided(foothill_model, gate={"support_shots": 1000})
    optimiser, decisions = run(setup, noisy(truth, 0.05), 20)
    gate = Ensemble.load(foothill_model).gate
    assert gate.judge([list(d.setpoint.values()) for d in decisions]).admitted.all()
    rejections = [rejection for decision in decisions for rejection in decision.rejections]
    assert 0 < len(rejections) == len({tuple(r.setpoint.values()) for r in rejections})
    for rejection in rejections:
        verdict = gate.judge([list(rejection.setpoint.values())])
        assert rejection.spread == pytest.approx(verdict.spread[0], rel=1e-3)
        assert rejection.spread > rejection.threshold == gate.threshold
    assert optimiser.diagnostics().presses_against_gate == "a"
    assert optimiser.promising_rejects(3)[0]["a"] > 0.4


def test_an_advising_gate_records_its_verdict_and_fires(foothill_model):
    optimiser, decisions = run(
        guided(foothill_model, gate={"mode": "advise"}), noisy(truth, 0.05), 30
    )
    assert any(not decision.admitted for decision in decisions)
    assert not any(decision.rejections for decision in decisions)
    assert truth(optimiser.best().setting) > 0.95


def test_measured_shots_open_the_gate_near_them(foothill_model):
    top, measure = {"a": 0.6, "b": 0.4}, noisy(truth, 0.05)
    settings = [top] * 5 + [{"a": 0.3, "b": 0.4}, {"a": 0.9, "b": 0.4}]
    shots = [Observation(shot, s, {"y": measure(s)}) for shot, s in enumerate(settings)]
    optimiser = taught(guided(foothill_model), shots)
    verdicts = optimiser.predict([top, settings[-1]])
    assert (verdicts.spread > verdicts.threshold).all()
    assert verdicts.admitted.tolist() == verdicts.supported.tolist() == [True, False]
    assert truth(optimiser.best().setting) > 0.95


def test_a_retrained_ensemble_opens_the_gate_with_the_next_plan(foothill_model, hill_model):
    optimiser, _ = run(guided(foothill_model), noisy(truth, 0.05), 4)
    optimiser.propose(4)
    optimiser.swap_ensemble(hill_model)
    assert optimiser.replan_due and optimiser.best().setting["a"] < 0.5
    replan(optimiser)
    assert truth(optimiser.best().setting) > 0.93


def test_a_shut_gate_names_the_input_and_gives_a_learning_campaign(foothill_model):
    optimiser = Optimiser(guided(foothill_model, {"a": {"min": 0.7, "max": 1}, "b": UNIT}))
    (notice,) = optimiser.preflight()
    assert "admits none" in notice and "a is most to blame" in notice
    campaign = CampaignFile.parse(tomllib.loads(notice[notice.index("[knobs]") :]))
    assert campaign.learn.extend == foothill_model
    assert campaign.knobs["a"].bounds == pytest.approx((0.7, 1), abs=0.01)
    with pytest.raises(InputError, match="advise"):
        optimiser.propose(0)


def test_the_gate_judges_at_the_context_of_the_shot(foothill_model):
    setup = guided(
        foothill_model,
        {"k": UNIT, "b": UNIT},
        {"a": "k + heat"},
        context={"heat": {"min": 0, "max": 0.3}},
        gate={"support_shots": 1000},
    )
    optimiser, gate = Optimiser(setup), Ensemble.load(foothill_model).gate
    for shot, heat in enumerate([0.0, 0.002, 0.0029, 0.25, 0.252, 0.1]):
        decision = optimiser.propose(shot, {"heat": heat})
        verdict = gate.judge([[decision.setpoint["k"] + heat, decision.setpoint["b"]]])
        assert verdict.admitted[0] and decision.spread == pytest.approx(verdict.spread[0], rel=1e-3)
        optimiser.withdraw(shot)


def test_preflight_says_where_the_experiment_differs(spectral_model):
    inputs = {"tau_fs": 30, "n0_nc": 30, "thickness_um": 1, "preplasma_um": 0.1}
    experiment = {"wavelength_um": 1.053, "angle_deg": 45, "material": "Kapton"}
    setup = problem(
        {"a0": {"min": 2, "max": 20}},
        outcomes={"e_max_mev": {}},
        goals=[{"maximize": "e_max_mev"}],
        prior={"model": spectral_model, "inputs": inputs, "experiment": experiment},
    )
    notice = Optimiser(setup).preflight()[-1]
    assert "1.053" in notice and "45 degrees" in notice and "Kapton" in notice


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"knobs": {"a": UNIT, "c": UNIT}}, "prior.inputs.b: is missing"),
        ({"inputs": {"aa": 1}}, "prior.inputs.aa.*Did you mean 'a'"),
        ({"outcomes": {"y": {"prior": "2 * yy"}}}, "outcomes.y.prior.*Did you mean 'y'"),
        ({"outcomes": {"z": {}}, "goals": [{"maximize": "z"}]}, "outcomes.z.*prior ="),
    ],
)
def test_a_mapping_that_does_not_fit_the_model_names_the_key(hill_model, sections, message):
    with pytest.raises(InputError, match=message):
        Optimiser(guided(hill_model, **sections))


def test_a_narrow_peak_that_the_prior_lacks_is_not_taken_for_noise(hill_model):
    def spiked(setting):
        return truth(setting) * (1 + 0.6 * np.exp(-(((setting["a"] - 0.75) / 0.05) ** 2)))

    grid = [{"a": a, "b": b} for a in np.linspace(0, 1, 13) for b in (0.1, 0.4, 0.7)] * 4
    measure = noisy(spiked, 0.1)
    shots = [Observation(i, setting, {"y": measure(setting)}) for i, setting in enumerate(grid)]
    best = taught(guided(hill_model), shots).best()
    assert best.setting["a"] == pytest.approx(0.75, abs=0.03)
