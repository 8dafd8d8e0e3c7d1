"""What a released version stored must open, whole, in every later one."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from loopctl import Campaign, Ensemble
from loopctl.replay.decisions import repeat_decisions


@pytest.fixture(
    params=sorted((Path(__file__).parent / "fixtures").glob("format-*")), ids=lambda path: path.name
)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "campaign")


def test_a_stored_record_gives_the_same_shots(stored):
    expected, campaign = pd.read_parquet(stored / "shots.parquet"), Campaign(stored)
    assert campaign.status()["shots"] == len(expected) == 40
    pd.testing.assert_frame_equal(campaign.shots()[expected.columns], expected, check_dtype=False)
    assert "e_max_mev" in campaign.report().read_text(encoding="utf-8")


def test_a_stored_records_decisions_can_be_followed(stored):
    found = repeat_decisions(stored)
    assert found.decisions == 40
    assert found.plans > 0


def test_a_stored_model_predicts_the_same(stored):
    expected = pd.read_parquet(stored / "predictions.parquet")
    model = Ensemble.load(next((stored / "models").iterdir()))
    predicted = model.predict(expected[list(model.inputs)], spectra=True)
    for name in ("e_max_mev", "e_max_mev_lo", "flux_per_m2_hi", "spread", "spectrum"):
        np.testing.assert_allclose(np.stack(predicted[name]), np.stack(expected[name]), rtol=1e-2)
