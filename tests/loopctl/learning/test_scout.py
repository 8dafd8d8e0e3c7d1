"""Simulating before shooting, with a real link, optimiser and retraining."""

import time

import numpy as np
import pytest

from adapters.link.device import FunctionDevice
from adapters.link.server import Server
from adapters.pic.case import CORE_BOX
from loopctl.learning.scout import Scout
from loopctl.optimiser import Optimiser
from loopctl.problem import Observation, Problem
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.training import train
from tests.adapters.pic.queue.toy import wait_until

OPTIMUM = {"x": 1.5, "z": 0.5}


def truth(x, z):
    return 2 * x - 3 * (z - 0.5) ** 2


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    """Its prior knows x up to 1, and the best x is 1.5."""
    x, z, noise = np.random.default_rng(0).random((3, 200))
    folder = tmp_path_factory.mktemp("prior")
    train({"x": x, "z": z, "y": truth(x, z) + 0.05 * noise}, ["x", "z"], ["y"]).save(folder)
    knobs = {"x": {"min": 0, "max": 1.5}, "z": {"min": 0, "max": 1}}
    goal = {"goals": [{"maximize": "y"}], "gate": {"support_shots": 10_000}}
    return Problem.parse(
        {"knobs": knobs, "outcomes": {"y": {}}, "prior": {"model": str(folder)}, **goal}
    )


def simulator(folder, cases, **declared):
    def simulate(case):
        cases.append(case)
        return {"y": truth(**case)}

    knobs = dict.fromkeys("xz", (0, 9))
    device = FunctionDevice(
        simulate, **{"knobs": knobs, "window": 4, "repeatable": True} | declared
    )
    return Server(device, "tcp://127.0.0.1:0", folder / "journal")


def test_the_gate_opens_at_an_optimum_outside_it_and_stays_open_on_resuming(problem, tmp_path):
    optimiser, cases, fired, models = Optimiser(problem, seed=0), [], [], []
    assert not Ensemble.load(problem.prior.model).predict(OPTIMUM)["in_distribution"].item()

    def shoot():
        optimiser.replan_if_due()
        setpoint = optimiser.propose(len(fired)).setpoint
        optimiser.observe(Observation(len(fired), setpoint, {"y": truth(**setpoint)}))
        fired.append((len(models), setpoint["x"]))
        while event := scout.step():
            models.extend([event["folder"]] if event["event"] == "model_extended" else [])
        time.sleep(0.1)
        return setpoint["x"] > 1.4

    with simulator(tmp_path, cases) as server:
        scout = Scout(optimiser, server.address, tmp_path, max_runs=30)
        try:
            wait_until(shoot)
        finally:
            scout.close()
        before_any_model = [x for known, x in fired if known == 0]
        assert len(before_any_model) > 3  # the shots went on during the runs and the training
        assert max(before_any_model) < 1.15
        assert 0 < len(cases) <= 30

        resumed, simulated = Optimiser(problem, seed=0), len(cases)
        scout = Scout(resumed, server.address, tmp_path, max_runs=1)
        event = scout.step()
        scout.close()
    assert Ensemble.load(event["folder"]).domain["x"][1] > 1.35
    assert len(cases) == simulated


def test_a_queue_of_another_code_is_not_attached(tmp_path):
    knobs = {name: {"min": low, "max": high} for name, (low, high, _) in CORE_BOX.items()}
    goal = {"outcomes": {"e_max_mev": {}}, "goals": [{"maximize": "e_max_mev"}]}
    optimiser = Optimiser(Problem.parse({"knobs": knobs, "prior": {}, **goal}))
    limits = dict.fromkeys(CORE_BOX, (0, 999))
    with (
        simulator(tmp_path, [], knobs=limits, solver="warpx 2d") as server,
        pytest.raises(InputError, match="runs 'warpx 2d'"),
    ):
        Scout(optimiser, server.address, tmp_path)


def test_a_real_machine_is_not_taken_for_a_simulator(problem, tmp_path):
    with (
        simulator(tmp_path, [], repeatable=False) as server,
        pytest.raises(InputError, match="no simulation queue"),
    ):
        Scout(Optimiser(problem, seed=0), server.address, tmp_path)
