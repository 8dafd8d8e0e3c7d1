"""Which columns and rows of a user's table a model learns from."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from loopctl import replay_log
from surrogate.errors import InputError
from surrogate.examples import as_frame, choose_columns, read_examples
from surrogate.features import PHYSICS_INPUTS
from surrogate.training import extend, train
from surrogate.transfer import fine_tune


def table(*headers):
    return pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (20, len(headers))), None, headers)


@pytest.fixture(autouse=True)
def notices(caplog):
    caplog.set_level("INFO")


def test_rows_that_were_not_measured_are_left_out(caplog):
    runs = table("z", "dose").assign(status="ok", valid="yes")
    runs.loc[0, "status"], runs.loc[1, "status"], runs.loc[2, "valid"] = "failed", "skipped", "no"
    runs.loc[3, "dose"] = -9999
    assert read_examples(runs, ["z"], ["dose"]).labels.tolist() == list(range(4, 20))
    for reason in ("failed shot", "status skipped", "not valid", "dose = -9999"):
        assert reason in caplog.text


def test_neither_outcomes_nor_bookkeeping_become_inputs(caplog):
    runs = table(
        *("Elapsed Time", "Bin #", "_id", "xopt_runtime", "U_Hex ypos Alias:z (um)", "z_readback"),
        *("pressure", "e_max_mev", "cutoff_mev", "n_protons", "UC_Cam MaxCounts"),
    )
    assert choose_columns(runs, None, None) == (("z", "pressure"), ("e_max_mev",))
    assert "they vary: cutoff_mev, n_protons, UC_Cam MaxCounts." in caplog.text


def test_an_export_gives_its_knobs_as_inputs():
    export = table("shot_id", "status", "z", "thickness_um", "e_max_mev", "time_utc", "spread")
    export = export.assign(status="ok", thickness_um_readback=1.0, admitted=True)
    assert choose_columns(export, None, None)[0] == ("thickness_um", "z")


def test_a_history_gives_its_variables_and_objectives(tmp_path):
    vocs = {"variables": {"x": [1, 2]}, "objectives": {"f": "MAXIMIZE"}}
    data = table("x", "f", "refl").to_dict("list")
    (tmp_path / "dump.json").write_text(json.dumps({"vocs": vocs, "data": data}))
    assert choose_columns(as_frame(tmp_path / "dump.json"), None, None) == (("x",), ("f",))


def test_a_column_beside_the_physics_inputs_is_named_but_the_solver_s_own_are_not(caplog):
    choose_columns(as_frame(Path(__file__).parents[2] / "datasets/wide.parquet"), None, None)
    assert "they vary" not in caplog.text
    choose_columns(table(*PHYSICS_INPUTS, "angle_deg", "e_max_mev"), None, None)
    assert "they vary: angle_deg." in caplog.text


def test_a_constant_outcome_is_set_aside_while_another_remains(caplog):
    runs = table("z", "n_protons").assign(charge_state=1)
    assert choose_columns(runs, None, None) == (("z",), ("n_protons",))
    assert "charge_state never varies" in caplog.text


@pytest.mark.parametrize("header", ["Z_um", "z_um [um]", "z (µm)"])
def test_tables_are_joined_however_they_spell_a_header(header):
    runs = as_frame([table("z_um", "dose"), table(header, "dose")])
    assert len(read_examples(runs, *choose_columns(runs, None, None)).x) == 40


@pytest.mark.parametrize(
    ("header", "complaint"), [("y", "b.csv has no values of 'z'"), ("z (mm)", "b.csv: .* in mm")]
)
def test_a_table_that_cannot_join_is_named(header, complaint):
    other = table(header, "dose")
    other.attrs["source"] = "b.csv"
    with pytest.raises(InputError, match=complaint):
        read_examples(as_frame([table("z (um)", "dose"), other]), ["z"], ["dose"])


def test_a_model_refuses_other_units_than_it_was_trained_on(tmp_path, caplog):
    model, in_mm = train(table("z (um)", "dose"), effort=0.02), table("z (mm)", "dose")
    model.save(tmp_path / "model")
    for use in (
        lambda: replay_log(in_mm, "dose", prior=tmp_path / "model", seeds=0),
        lambda: model.predict(in_mm),
        lambda: fine_tune(model, in_mm),
        lambda: extend(model, in_mm),
    ):
        with pytest.raises(InputError, match="in mm, but the model's z is in um"):
            use()
    fine_tune(model, table("z", "dose", "angle_deg"))
    assert "they vary: angle_deg." in caplog.text


@pytest.mark.parametrize("good", ["ok", None, "0"])
def test_stray_error_codes_are_never_the_usual_status(good):
    table = pd.DataFrame({"z": np.arange(40.0), "y": 5.0, "status": [good] * 37 + ["3", "3", "7"]})
    assert read_examples(table, ["z"], ["y"]).x[:, 0].tolist() == list(range(37))


def test_failures_whose_every_cell_is_filled_do_not_outvote_the_shots():
    table = pd.DataFrame({"z": np.arange(40.0), "y": 5.0, "q": np.nan, "status": 0})
    table.loc[34:, ["y", "q", "status"]] = [0, 0, 1]
    assert read_examples(table, ["z"], ["y", "q"]).x[:, 0].tolist() == list(range(34))
    table.loc[34:, ["y", "q"]] = -1
    with pytest.raises(InputError, match="which were measured is not clear"):
        read_examples(table, ["z"], ["y", "q"])


def test_status_codes_hold_across_tables_and_beside_a_larger_one_without_any():
    plain = pd.DataFrame({"z": np.arange(40.0), "y": 5.0})
    tables = [plain, plain[:10].assign(status=0), plain[:2].assign(status=1)]
    kept = read_examples(as_frame(tables), ["z"], ["y"]).x[:, 0]
    assert kept.tolist() == [*range(40), *range(10)]


def test_status_codes_are_told_apart_by_their_outcomes_or_refused():
    table = pd.DataFrame({"z": np.arange(40.0), "y": 5.0, "status": [1] * 24 + [0] * 16})
    with pytest.raises(InputError, match="which were measured is not clear"):
        read_examples(table, ["z"], ["y"])
    table.loc[table.status == 1, "y"] = np.nan
    assert read_examples(table, ["z"], ["y"]).x[:, 0].tolist() == list(range(24, 40))
