from pathlib import Path

import numpy as np
import pytest

from adapters.pic.case import WARPX_2D_TABLE
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.evaluation import evaluate
from surrogate.examples import describe_table
from surrogate.storage import SHIPPED_MODEL
from surrogate.tables import read_table
from surrogate.training import extend

DATASETS = Path(__file__).parents[2] / "datasets"


@pytest.fixture(scope="module")
def shipped():
    return Ensemble.load()


def test_it_is_small_and_was_trained_on_the_stored_runs_as_they_are(shipped):
    assert sum(path.stat().st_size for path in SHIPPED_MODEL.iterdir()) < 10e6
    stored = [read_table(DATASETS / name) for name in ("core.parquet", "wide.parquet")]
    assert shipped.card.provenance["tables"] == [describe_table(table) for table in stored]


def test_it_scores_what_its_card_says_on_runs_it_never_saw(shipped):
    figures = evaluate(shipped, DATASETS / "core.parquet")
    stated = shipped.card.test_figures["core.parquet"]
    assert figures["rows"] >= 800 and figures["rows_seen_in_training"] == 0
    assert figures["outcomes"]["e_max_mev"]["r2"] > 0.98
    assert figures["outcomes"]["flux_per_m2"]["r2_log"] > 0.99
    assert figures["spectrum"]["median_r2_log"] > 0.9925
    assert figures["spectrum"] == pytest.approx(stated["spectrum"], abs=2e-3)


def test_it_agrees_with_warpx_across_the_transition_to_transparency(shipped):
    case = {"a0": 20, "tau_fs": 40, "n0_nc": 20, "preplasma_um": 0.1}
    predicted = shipped.predict(case | {"thickness_um": [3.33, 1.0, 0.3]})
    np.testing.assert_allclose(predicted.e_max_mev, [71.3, 113.1, 194.7], rtol=0.2)
    np.testing.assert_allclose(predicted.flux_per_m2, [5.54e22, 2.72e22, 7.66e21], rtol=0.15)


def test_its_gate_admits_a_water_sheet_and_a_tape_but_not_a_thick_slab(shipped):
    targets = {"n0_nc": [190, 250, 250], "thickness_um": [0.6, 13, 100]}
    predicted = shipped.predict({"a0": 5, "tau_fs": 40, "preplasma_um": 0.1} | targets)
    assert predicted.blame.tolist() == ["", "", "thickness_um"]


def test_runs_of_another_solver_do_not_extend_it(shipped):
    with pytest.raises(InputError, match=r"runs of 'warpx 2d', but .* 'loopctl-pic 1"):
        extend(shipped, WARPX_2D_TABLE)
