import json
import time

import numpy as np
import pandas as pd
import pytest

from adapters.laser import truth
from adapters.laser.device import LaserDevice
from adapters.laser.settings import LaserSettings
from adapters.laser.virtual import RAYLEIGH_UM, VirtualLaser
from adapters.link.device import Shot

SETTING = {"energy_j": 3, "focus_um": 0, "gdd_fs2": 0, "thickness_um": 0.5, "preplasma_um": 0.1}


def test_shots_scatter_about_the_truth_and_some_are_dead():
    laser = VirtualLaser("analytic", seed=1, dead_share=0.05)
    cutoffs = np.array([laser.fire(SETTING, shot)["e_max_mev"] for shot in range(3000)])
    ratios = cutoffs / laser.true_outcomes(SETTING)["e_max_mev"]
    live = ratios[ratios > 0.1]
    assert (live.mean(), live.std()) == pytest.approx((1, 0.15), abs=0.01)
    assert 1 - live.size / ratios.size == pytest.approx(0.05, abs=0.01)


def test_the_best_focus_is_hidden_and_drifts():
    laser = VirtualLaser("analytic", seed=2, drift_um_per_shot=RAYLEIGH_UM / 1000)
    scan = SETTING | {"focus_um": np.linspace(-100, 100, 2001)}
    early, late = (
        scan["focus_um"][laser.physics_inputs(scan, n)["a0"].argmax()] for n in (0, 1000)
    )
    assert abs(early) > 5
    assert late - early == pytest.approx(RAYLEIGH_UM, abs=0.2)


@pytest.mark.parametrize("name", ["pic", "analytic", "live"])
def test_the_spectrum_ends_at_the_cutoff_and_holds_the_protons(name):
    laser = VirtualLaser(name, seed=1, spectrum_bins=2000)
    shot = laser.fire(SETTING, 0)
    assert laser.energy_mev[shot["spectrum"] > 0][-1] == pytest.approx(shot["e_max_mev"], rel=0.01)
    counted = laser.energy_mev > laser.offsets.energy_scale
    protons = np.trapezoid(shot["spectrum"][counted], laser.energy_mev[counted])
    assert protons == pytest.approx(shot["n_protons"], rel=0.25)


def test_the_pic_truth_predicts_runs_that_it_was_not_fitted_to():
    inputs, beams = truth.stored_runs()

    def part(rows):
        return {k: v[rows] for k, v in inputs.items()}, truth.Beam(
            *(v[rows] for v in vars(beams).values())
        )

    held_inputs, held = part(slice(-100, None))
    predicted = truth.SplineFit(*part(slice(-100)))(held_inputs)
    assert np.median(np.abs(predicted.e_max_mev / held.e_max_mev - 1)) < 0.12


def test_the_ensembles_data_share_no_run_with_the_truth(pytestconfig):
    inputs, _ = truth.stored_runs()
    training = pd.read_parquet(pytestconfig.rootpath / "datasets", columns=list(inputs))
    assert pd.DataFrame(inputs).merge(training).empty


def test_a_late_order_misses_triggers_and_every_shot_is_logged(tmp_path):
    device = LaserDevice(LaserSettings(truth="analytic", rate_hz=1000), tmp_path / "shots.jsonl")
    now_s = time.monotonic()
    triggers = [
        device.fire(Shot("c", shot_id, SETTING, arrived_s=now_s + late_s)).facility_shot
        for shot_id, late_s in enumerate([0, 0, 0, 0.0305])
    ]
    device.close()
    assert np.diff(triggers).tolist() == pytest.approx([1, 1, 28.5], abs=0.5)
    lines = (tmp_path / "shots.jsonl").read_text().splitlines()
    assert [json.loads(line)["shot_id"] for line in lines] == [0, 1, 2, 3]
