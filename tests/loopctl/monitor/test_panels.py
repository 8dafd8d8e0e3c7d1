import json
import shutil
import subprocess
import sys

import numpy as np
import plotly.graph_objects as go
import pytest

from loopctl import Campaign
from loopctl.monitor import history_figures
from loopctl.monitor.model import Models
from loopctl.monitor.panels import Panels
from loopctl.monitor.spectrum import latest_spectrum
from loopctl.record.entries import Result
from loopctl.record.writer import RecordWriter
from tests.loopctl.monitor import campaigns
from tests.loopctl.monitor.test_digest import digest_of


def sections_of(folder):
    panels = Panels(folder)
    panels.refresh()
    return {section.title: section.blocks for section in panels.sections()}


def drawn(sections):
    return {t for t, blocks in sections.items() if any(isinstance(b, go.Figure) for b in blocks)}


def test_the_slice_is_the_campaigns_own_model_and_gate(recorded):
    made = recorded("laser")
    model, optimiser = Models().of(digest_of(made.folder)), made.search.chooser
    (x, y), view = model.scan("e_max_mev", ["thickness_um", "gdd_fs2"], 9)
    best = optimiser.best().setting
    seen = optimiser.predict(best | {"thickness_um": a, "gdd_fs2": b} for b in y for a in x)
    own = seen.outcomes["e_max_mev"]
    assert np.all(np.abs(np.log(view.value.ravel()) - own.mean) < 0.3 * own.sd)
    assert np.log(view.high / view.value).ravel() == pytest.approx(1.96 * own.sd, rel=0.1)
    assert view.admitted.ravel().tolist() == seen.admitted.tolist()
    assert 0 < seen.admitted.mean() < 1


def test_a_sample_of_a_long_record_still_finds_the_truth(copy_of):
    with RecordWriter(folder := copy_of("line")) as record:
        for shot_id in range(41, 20_001):
            setpoint = {"x": 40.0 + shot_id % 41}
            fields = campaigns.parabola(setpoint, shot_id)
            record.add_result(Result(shot_id, "ok", setpoint, **fields))
        record.commit(record.summary())
    (x,), view = Models().of(digest_of(folder)).scan("y", ["x"], 21)
    near = np.abs(x - 60) <= 10
    assert view.value[near] == pytest.approx(10 - (x[near] - 60) ** 2 / 400, abs=0.2)
    assert "An even sample: 1,250 of 20,000 shots." in sections_of(folder)["Outcome"]


def test_what_a_constraint_forbids_is_blank_and_listed_values_are_not_filled_in(recorded):
    model = Models().of(digest_of(recorded("awkward").folder))
    (w, listed), view = model.scan("z / 2", ["w", campaigns.HOSTILE["other"]], 20)
    assert listed.tolist() == [1, 2, 5]
    assert (np.isnan(view.value) == (w > 0.8)).all()


def test_the_band_holds_spectra_as_often_as_it_says_and_follows_the_setting(recorded):
    digest = digest_of(recorded("laser").folder)
    model, held, levels = Models().of(digest), [], []
    while len(digest.results) > 40:
        latest = latest_spectrum(digest, model)
        lit = latest.measured > 0
        held += list(
            ((latest.band.low <= latest.measured) & (latest.measured <= latest.band.high))[lit]
        )
        levels.append(latest.band.level)
        digest.results.popitem()
    assert np.mean(held) == pytest.approx(np.mean(levels), abs=0.06)

    def reach_mev():
        band = latest_spectrum(digest, model).band
        return band.energy_mev[band.middle > 0].max()

    usual_mev = reach_mev()
    digest.results[40].setpoint["energy_j"] /= 4
    assert reach_mev() < 0.7 * usual_mev


def test_calibration_counts_the_same_shots_as_the_export(recorded):
    folder = recorded("laser").folder
    digest, table = digest_of(folder), Campaign(folder).shots().query("e_max_mev > 0.2")
    graded = history_figures.graded_shots(digest.file, digest.shots("all"), "e_max_mev")
    ends = table["e_max_mev_predicted_lo"], table["e_max_mev_predicted_hi"]
    inside = graded["sigmas"].abs() <= 1.959964
    assert inside.tolist() == table["e_max_mev"].between(*ends).tolist()


@pytest.mark.parametrize(
    ("name", "besides"),
    [
        ("line", set()),
        ("laser", {"Model along each knob", "Latest spectrum", "Gate"}),
        ("awkward", {"Model along each knob", "Pareto front"}),
        ("learning", {"Model along each knob", "Held-out error", "Gate"}),
    ],
)
def test_each_kind_of_campaign_has_its_own_figures(recorded, name, besides):
    usual = {"Outcome", "Model", "Knobs", "Calibration"}
    assert drawn(sections_of(recorded(name).folder)) == usual | besides


def test_axes_have_units(recorded):
    sections = sections_of(recorded("line").folder)
    assert sections["Outcome"][0].layout.yaxis.title.text == "y (pC)"
    assert sections["Model"][0].layout.xaxis.title.text == "x (um)"


def test_before_any_shot_there_is_the_prior_or_a_word_of_explanation(tmp_path):
    campaigns.laser(tmp_path / "prior", shots=0)
    sections = sections_of(tmp_path / "prior")
    assert drawn(sections) == {"Model", "Model along each knob"}
    assert "prior alone" in sections["Model"][-1]
    campaigns.line(tmp_path / "none", shots=0)
    assert "no model yet" in sections_of(tmp_path / "none")["Model"][0]


@pytest.mark.parametrize(
    "fields",
    [
        {"status": "fault"},
        {"outcomes": {"e_max_mev": 0.0}, "spectrum": np.zeros(5), "axis": np.arange(5)},
        {"outcomes": {"e_max_mev": 2.0}, "spectrum": [np.nan], "axis": [1]},
    ],
)
def test_shots_that_all_fail_or_all_agree_are_drawn(tmp_path, fields):
    tables = campaigns.demo_tables(tmp_path)
    campaigns.record_campaign(tmp_path, tables, lambda *_: dict(fields), 7)
    assert {"Outcome", "Knobs", "Model"} <= drawn(sections_of(tmp_path))


def test_a_record_without_its_models_still_shows_its_shots(copy_of):
    shutil.rmtree((folder := copy_of("laser")) / "models")
    sections = sections_of(folder)
    assert {"Outcome", "Knobs", "Calibration", "Latest spectrum"} <= drawn(sections)
    assert "is not a model" in sections["Model"][0]


def test_a_flood_of_complaints_does_not_hide_other_events(copy_of):
    with RecordWriter(folder := copy_of("line")) as record:
        record.add_event("paused", "The door is open.")
        for shot in range(50):
            record.add_event("readback", f"Shot {shot} missed.")
        record.commit(record.summary())
    messages = sections_of(folder)["Events"][0]["message"].tolist()
    assert messages[:2] == ["Shot 49 missed. And 49 more like it.", "The door is open."]


def test_the_report_loads_no_torch_and_changes_no_record(copy_of):
    folder = copy_of("laser")
    before = (folder / "record.sqlite").read_bytes()
    script = "import sys, loopctl.cli.app as a\n"
    script += "try: a.main()\nfinally: assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, "report", folder, "--json"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    assert json.loads(printed) == {"report": str(folder / "report.html")}
    assert (folder / "record.sqlite").read_bytes() == before


def test_the_report_replaces_no_file_of_another_kind(cli, copy_of):
    record = copy_of("laser") / "record.sqlite"
    before = record.read_bytes()
    answer = cli("report", record.parent, "-o", record)
    assert answer.code == 2 and "ends in .html" in answer.err
    assert record.read_bytes() == before


@pytest.mark.parametrize("command", ["report", "watch"])
def test_a_folder_with_no_record_is_refused(cli, tmp_path, command):
    answer = cli(command, tmp_path)
    assert answer.code == 2 and "holds no record.sqlite" in answer.err
    assert not list(tmp_path.iterdir())
