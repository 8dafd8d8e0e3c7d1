"""Reading a log: which columns are knobs, which shots share a setting, which rows count."""

import json
import logging
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopctl import InputError, Problem, read_table, replay_log, write_table
from loopctl.replay.levels import levels, strays
from loopctl.replay.log import observations_from, read_log_table, shot_log
from loopctl.replay.question import problem_of_log
from tests.loopctl.replay.logs import run_campaign, scan


@pytest.fixture
def as_log(tmp_path):
    def read(frame, knobs=None, goal="n_protons"):
        write_table(frame, tmp_path / "log.csv")
        table = read_table(tmp_path / "log.csv")
        return shot_log(table, problem_of_log(table, {"maximize": goal}, knobs, [], None))

    return read


@given(st.integers(0, 1000), st.floats(1e-7, 0.3), st.sampled_from([4e-14, 1, 1e10]), st.booleans())
def test_jittering_readbacks_are_grouped_in_any_unit_and_order(seed, jitter, unit, shuffled):
    random = np.random.default_rng(seed)
    meant = np.repeat([-150.0, -100, -75, -50, 0, 25, 50, 150], [5, 5, 5, 5, 5, 60, 5, 5])
    meant = random.permutation(meant) if shuffled else meant
    found = levels((meant + random.normal(0, jitter, len(meant))) * unit)
    assert len(np.unique(found)) == 8
    np.testing.assert_allclose(found / unit, meant, atol=4 * jitter + 1e-6)


@pytest.mark.parametrize(
    "values",
    [
        np.repeat([0.0, 100, 101, 102, 300], 5),
        np.append(np.linspace(100, 104, 20), [-200, 300]),
        np.random.default_rng(0).random(200),
        np.random.default_rng(0).choice([0.01, 0.05, 0.2, 0.5, 1, 1.5, 4, 10, 25, 100, 1000], 99),
        np.append(np.random.default_rng(0).choice([0.0, 25, 50, 75], 20), -9999),
        np.repeat([0.0, 25, 50, 75, 1e6], 5),
    ],
    ids=[
        "fine scan in bursts",
        "fine sweep",
        "random search",
        "foils over five decades",
        "slip",
        "parked",
    ],
)
def test_settings_that_really_differ_stay_apart(values):
    np.testing.assert_allclose(levels(values), values, atol=1e-6)


def near_three_optima(random):
    probes = random.choice([0, 0.3, 1], 30) + random.normal(0, 0.01, 30)
    return np.append(random.random(6), probes.clip(0, 1))


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.random(8),
        lambda random: 10 ** random.uniform(-6, 0, 15),
        lambda random: -(10 ** random.uniform(-4, 0, 10)),
        near_three_optima,
    ],
    ids=["uniform", "six decades", "negative", "pressed on its bounds"],
)
def test_values_that_crowd_by_chance_are_hardly_ever_merged(draw):
    scans = [draw(np.random.default_rng(seed)) for seed in range(300)]
    assert sum(len(np.unique(levels(each))) < len(np.unique(each)) for each in scans) <= 2


@pytest.mark.parametrize("reading", [np.abs, lambda values: values.clip(max=75).round(2)])
def test_jitter_against_an_end_stop_is_grouped(reading):
    meant = np.repeat([0.0, 25, 50, 75], 12)
    values = reading(meant + np.random.default_rng(0).normal(0, 0.1, len(meant)))
    assert len(np.unique(levels(values))) == 4


def test_the_first_steps_of_a_search_that_has_closed_in_are_no_strays():
    near = np.random.default_rng(0).normal(0.3, 1e-3, 200)
    assert not strays(np.append([0.9, 0.1, 0.6, 0.75], near)).any()
    assert np.flatnonzero(strays(np.append(-9999, near))).tolist() == [0]


def test_bookkeeping_and_other_readings_are_not_taken_for_knobs(as_log):
    random, log = np.random.default_rng(0), scan()
    log.insert(0, "Shot #", np.arange(len(log)) + 100)
    log.insert(1, "Bin #", np.arange(len(log)) // 4)
    log.insert(2, "laser_energy_j", random.normal(3, 0.05, len(log)))
    log = log.assign(cutoff_mev=random.integers(5, 9, len(log)), camera=random.random(len(log)))
    found = as_log(log.rename(columns={"z_um": "z_um (µm)"}).assign(comment="fine", tod=0))
    assert list(found.problem.knobs) == ["z_um", "gdd_fs2"]
    assert len(found.grouping[0]) == 21 and found.numbers[0] == 100


def test_without_repeats_the_columns_before_the_goal_are_the_knobs(as_log):
    log = pd.DataFrame(np.random.default_rng(0).random((30, 4)), columns=["a", "b", "f", "g"])
    assert list(as_log(log, goal="f").problem.knobs) == ["a", "b"]
    assert list(as_log(log, ["B", "g"], goal="f").problem.knobs) == ["B", "g"]


def test_a_rounded_reading_or_a_grade_after_the_goal_is_no_knob(as_log):
    log = scan()
    log["grade"] = np.random.default_rng(0).permutation(log.index % 3)
    log["tof"] = (log.n_protons / 2e9).round()
    assert list(as_log(log).problem.knobs) == ["z_um", "gdd_fs2"]
    twice = pd.concat([log.assign(foil=1), log.assign(foil=2)])
    assert list(as_log(twice).problem.knobs) == ["z_um", "gdd_fs2", "foil"]


def test_a_scanned_pressure_is_a_knob_and_the_room_s_temperature_is_not(as_log):
    log = pd.concat([scan(seed) for seed in range(3)], ignore_index=True)
    log.insert(0, "backing_pressure_bar", 10 + 10 * (log.index // 84))
    log.insert(0, "temperature", 21 + 0.5 * (log.index // 50))
    assert list(as_log(log).problem.knobs) == ["backing_pressure_bar", "z_um", "gdd_fs2"]


@pytest.mark.parametrize(
    ("name", "good", "bad"), [("ok", True, False), ("status", 1, 0), ("status", 0, 3)]
)
def test_rows_flagged_by_a_truth_value_or_a_code_are_not_used(as_log, caplog, name, good, bad):
    found = as_log(scan().assign(**{name: [bad] * 4 + [good] * 80}))
    assert found.numbers.tolist() == list(range(5, 85)) and "4 of 84 rows" in caplog.text


def test_nines_for_an_outcome_are_no_measurement_unless_they_could_be_one(as_log, caplog):
    log = scan().assign(counts=lambda log: log.n_protons / 1e7)
    log.loc[3, ["n_protons", "counts"]] = -9999, 999
    found = as_log(log)
    assert np.isnan(found.outcomes["n_protons"][3]) and found.problem.outcomes["n_protons"].log
    assert "n_protons = -9999" in caplog.text
    assert as_log(log, goal="counts").outcomes["counts"][3] == 999


def test_shot_numbers_filled_in_ahead_are_no_shots(as_log):
    log = scan().reindex(range(200)).rename_axis("shot").reset_index()
    assert as_log(log).numbers.tolist() == list(range(84))


def test_shots_whose_numbers_start_anew_are_called_rows(caplog):
    findings = replay_log(scan(burst=1).assign(shot=np.arange(21) % 10), "n_protons", seeds=0)
    assert findings.shot_table().columns[0] == "row"
    assert "'shot' repeats a number or is blank, first at row 11" in caplog.text


def test_the_replay_of_a_warm_started_campaign_mentions_the_earlier_shots(tmp_path):
    (tmp_path / "old.csv").write_text("focus_um,thickness_um,e_max_mev\n0,1,8\n50,2,4\n")
    run_campaign(tmp_path / "run", 3, warm_start=str(tmp_path / "old.csv"))
    assert "began with 2 earlier shots" in " ".join(replay_log(tmp_path / "run", seeds=0).notices)


def test_one_knob_may_be_named_without_a_list():
    findings = replay_log(scan().query("gdd_fs2 == 0"), "n_protons", knobs="z_um", seeds=0)
    assert findings.best == {"z_um": 25}


def test_a_missing_spectrum_file_stops_no_replay_that_needs_none(tmp_path):
    write_table(scan(burst=1).assign(spectrum="lost.txt"), tmp_path / "log.csv")
    assert replay_log(tmp_path / "log.csv", "n_protons", seeds=0).measured == 21


@pytest.mark.parametrize(
    ("headers", "complaint"),
    [
        ("focus (µm),cutoff (raw)", None),
        ("focus (mm),cutoff", "is in mm, but the campaign's focus is in um"),
        ("focus,cutoff [keV]", "is in keV, but the campaign's cutoff is in MeV"),
    ],
)
def test_a_header_s_unit_must_be_the_campaign_s(tmp_path, headers, complaint):
    (tmp_path / "log.csv").write_text(f"{headers}\n1,2\n3,4\n", encoding="utf-8")
    tables = {"knobs": {"focus": {"min": 0, "max": 5, "unit": "um"}}}
    tables |= {"outcomes": {"cutoff": {"unit": "MeV"}}, "goals": [{"maximize": "cutoff"}]}
    with pytest.raises(InputError, match=complaint) if complaint else nullcontext():
        assert len(observations_from(tmp_path / "log.csv", Problem.parse(tables))) == 2


@pytest.mark.parametrize(
    "rule", [["LESS_THAN", 0.55], {"type": "LessThanConstraint", "value": 0.55}]
)
def test_an_xopt_dump_keeps_its_constraint_and_its_context(tmp_path, rule):
    x, h = np.linspace(0, 1, 11).tolist(), np.random.default_rng(0).random(11).tolist()
    vocs = {
        "variables": {"x": [0, 1], "h": {"type": "ContextualVariable"}},
        "objectives": {"f": "MAXIMIZE"},
        "constraints": {"refl": rule},
    }
    dump = {"vocs": vocs, "data": {"x": x, "h": h, "f": x, "refl": x}}
    (tmp_path / "dump.json").write_text(json.dumps(dump))
    findings = replay_log(tmp_path / "dump.json", seeds=0)
    assert 0.35 < findings.best["x"] < 0.55 and list(findings.log.problem.context) == ["h"]


@pytest.mark.filterwarnings("ignore:::ax")
def test_an_ax_snapshot_keeps_its_constraints_and_its_choice_of_words(tmp_path, caplog):
    ax = pytest.importorskip("ax")
    client = ax.Client()
    ranges = [ax.RangeParameterConfig(name, (0.0, 1.0), "float") for name in "xy"]
    foil = ax.ChoiceParameterConfig("foil", ["Ti", "Al", "Au"], "str", is_ordered=False)
    client.configure_experiment([*ranges, foil], parameter_constraints=["x + y <= 1.5"])
    client.configure_optimization("f", ["refl <= 0.5", "unseen >= 1"])
    for x, word in [(0.1, "Ti"), (0.4, "Al"), (0.7, "Au")]:
        trial = client.attach_trial({"x": x, "y": x, "foil": word})
        client.complete_trial(trial, {"f": x, "refl": x})
    client.save_to_json_file(str(tmp_path / "ax.json"))
    table = read_log_table(tmp_path / "ax.json")
    problem = problem_of_log(table, None, None, [], None)
    assert table.foil.tolist() == [2, 0, 1] and not problem.knobs["foil"].ordered
    kept = ["refl below 0.5", "1.0 * x + 1.0 * y below 1.5"]
    assert list(map(str, problem.constraints)) == kept
    assert "constraint on 'unseen' cannot be carried over" in caplog.text


def test_a_slip_in_a_knob_column_is_named(as_log):
    log = scan().astype({"z_um": object})
    log.loc[7, "z_um"] = "ca. 50"
    with pytest.raises(InputError, match=r"line 9: 'ca\. 50'"):
        as_log(log)


def test_a_knob_written_only_where_it_changes_is_not_guessed(as_log):
    log = scan()
    log["z_um"] = log.z_um.where(log.index % 4 == 0)
    with pytest.raises(InputError, match=r"'z_um'.*63 of 84 rows.*fill it down"):
        as_log(log)


def test_rows_that_cannot_be_used_are_counted_aloud(as_log, caplog):
    log = scan().assign(status="ok")
    log.loc[3, "z_um"], log.loc[4, "n_protons"] = np.nan, np.nan
    log.loc[5, "status"], log.loc[6, "status"] = "withdrawn", "Fault"
    with caplog.at_level(logging.WARNING):
        found = as_log(log)
    assert (found.rows, len(found)) == (84, 82)
    assert found.numbers[np.isnan(found.outcomes["n_protons"])].tolist() == [5, 7]
    assert "lack the value of a knob" in caplog.text and "line 5" in caplog.text
    assert "status withdrawn" in caplog.text


def test_rows_marked_invalid_or_skipped_are_not_used_and_an_unknown_status_is_named(as_log, caplog):
    log = scan().assign(status="good", Valid="yes")
    log.loc[3, "Valid"], log.loc[4, "status"], log.loc[5, "status"] = "No", "skipped", "shutter?"
    assert as_log(log).numbers[:5].tolist() == [1, 2, 3, 6, 7]
    assert "1 of 84 rows are marked as not valid" in caplog.text
    assert "unknown status shutter?" in caplog.text


@pytest.mark.parametrize("order", ["gdd_fs2", "z_um"], ids=["in blocks", "interleaved"])
def test_rows_at_another_value_of_a_constant_are_not_used(tmp_path, caplog, order):
    energy_j = np.random.default_rng(0).normal(3, 0.2, 84).round(2)
    log = pd.concat([scan(seed, burst=1) for seed in range(4)]).sort_values(order, kind="stable")
    write_table(log.assign(energy_j=energy_j), tmp_path / "log.csv")
    tables = {"knobs": {"z_um": {"min": -75, "max": 75}}, "outcomes": {"n_protons": {}}}
    tables |= {"constants": {"gdd_fs2": 0, "energy_j": 3}, "goals": [{"maximize": "n_protons"}]}
    shots = observations_from(tmp_path / "log.csv", Problem.parse(tables))
    expected = log.query("gdd_fs2 == 0").n_protons.tolist()
    assert [shot.outcomes["n_protons"] for shot in shots] == expected
    assert "56 of 84 rows have another gdd_fs2 than 0" in caplog.text


def test_neither_target_labels_nor_a_delay_change_the_order_of_a_timed_log(as_log):
    log = scan().rename(columns={"z_um": "time (ps)"})
    log["id"] = np.random.default_rng(0).permutation(len(log))
    found = as_log(log.assign(timestamp=pd.date_range("2024-03-28", periods=len(log), freq="s")))
    assert list(found.problem.knobs) == ["time", "gdd_fs2"]
    np.testing.assert_array_equal(found.outcomes["n_protons"], log.n_protons)


@pytest.mark.parametrize("clock", ["shot", "time"])
def test_a_sorted_sheet_goes_back_into_the_order_of_firing(as_log, clock):
    log = scan()
    times = pd.date_range("2024-03-28", periods=len(log), freq="min").strftime("%d/%m/%Y %H:%M")
    log[clock] = times if clock == "time" else log.index
    found = as_log(log.sort_values("n_protons"))
    np.testing.assert_array_equal(found.outcomes["n_protons"], log.n_protons)


def test_a_log_becomes_a_warm_start(tmp_path):
    write_table(scan().assign(z_um_readback=lambda log: log.z_um + 0.05), tmp_path / "log.xlsx")
    problem = Problem.parse(
        {
            "knobs": {"z_um": {"min": 0, "max": 50}, "gdd_fs2": {"min": -900, "max": 900}},
            "outcomes": {"n_protons": {}},
            "goals": [{"maximize": "n_protons"}],
        }
    )
    shots = observations_from(tmp_path / "log.xlsx", problem)
    assert [shot.outcomes["n_protons"] for shot in shots] == scan().n_protons.tolist()
    assert all(shot.earlier for shot in shots)
    assert (shots[0].setpoint["z_um"], shots[0].readback["z_um"]) == (-75, -74.95)


@pytest.mark.parametrize("jitter", [0, 1e-4, 1e-3, 3e-3])
def test_the_bella_shots_fall_into_their_45_settings(field_data, as_log, jitter):
    log = read_table(field_data / "bella-ip2" / "experimental_data.csv")
    random = np.random.default_rng(0)
    for name in ("z_target_um", "TOD_fs3", "GVD"):
        log[name] += random.normal(0, jitter * np.ptp(log[name]), len(log))
    assert as_log(log).grouping[0].shape == (45, 3)
