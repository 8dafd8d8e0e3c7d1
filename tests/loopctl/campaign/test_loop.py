import json
import math
import sqlite3
import time
from dataclasses import replace

import numpy as np
import pytest

from adapters.protocol import Knob, Measurement
from loopctl import InputError, read_table
from loopctl.record.reader import Record
from loopctl.record.writer import RecordWriter


def slowly(setpoint):
    time.sleep(0.01)
    return {"y": setpoint["x"]}


def test_every_intent_is_on_disk_before_its_shot_fires(lab):
    def fire(setpoint):
        with Record(lab.folder / "scan") as record:
            stored = [entry.body["setpoint"] for entry in record.entries("intent")]
        return {"y": float(setpoint in stored)}

    lab.serve(fire, window=8, rate_hz=1000)
    campaign = lab.campaign()
    assert campaign.run()["state"] == "finished"
    assert campaign.shots()["y"].tolist() == [1] * 20


def test_a_larger_budget_resumes_with_all_earlier_shots_under_the_new_ranges(lab):
    lab.serve()
    lab.campaign().run()
    campaign = lab.campaign(knobs={"x": {"min": 10, "max": 11}})
    assert campaign.run(shots=30)["shots"] == 30
    table = campaign.shots()
    assert table["x"].tolist() == [shot["x"] for shot in lab.fired]
    assert table["x"][20:].between(10, 11).all()
    assert len(lab.searches[-1].seen) == 30
    campaign.run(shots=30)
    assert len(lab.fired) == 30


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"knobs": {"x": {"min": 0, "max": 101}}}, "keep it within 0 to 100"),
        ({"knobs": {"x": {"min": 0, "max": 1, "unit": "mm"}}}, "'um', not 'mm'"),
        ({"stop": {"core_hours": 1}}, "reports no cost_s"),
    ],
)
def test_a_mismatch_with_the_adapter_stops_it_before_any_shot(lab, tables, message):
    lab.serve()
    with pytest.raises(InputError, match=message):
        lab.campaign(**tables).run()
    assert not lab.fired
    assert lab.campaign().run()["shots"] == 20


def test_a_campaign_must_respect_the_adapters_largest_move(lab):
    lab.serve(knobs={"x": Knob(low=0, high=100, max_move=5)})
    with pytest.raises(InputError, match=r"Set max_move = 5\.0"):
        lab.campaign().run()


def test_a_changed_unit_cannot_mix_with_recorded_shots(lab):
    lab.serve()
    lab.campaign(outcomes={"y": {"unit": "MeV"}}).run()
    with pytest.raises(InputError, match="are in 'MeV', not 'keV'"):
        lab.campaign(outcomes={"y": {"unit": "keV"}}).run(shots=30)


def test_shots_at_another_constant_stay_in_the_record_but_out_of_the_model(lab):
    lab.serve(knobs={"x": Knob(low=0, high=100), "foil": Knob(low=0, high=9)})
    lab.campaign(constants={"foil": 1}).run()
    campaign = lab.campaign(constants={"foil": 2})
    campaign.run(shots=25)
    assert campaign.shots()["foil"].tolist() == [1] * 20 + [2] * 5
    assert sorted(lab.searches[-1].seen) == [21, 22, 23, 24, 25]


def test_nan_and_infinity_are_unmeasured_and_export_as_strict_json(lab, cli):
    values = iter([4e-14, 1.2345678901234567e10, math.nan, math.inf, None, -math.inf])
    lab.serve(lambda setpoint: {"y": next(values)})
    campaign = lab.campaign()
    campaign.run(shots=6)
    assert campaign.shots()["status"].tolist() == ["ok"] * 2 + ["no_data"] * 4
    assert [seen.failed for seen in lab.searches[0].seen.values()] == [False] * 2 + [True] * 4
    assert cli("export", campaign.folder, "-o", lab.folder / "out.jsonl").code == 0
    lines = (lab.folder / "out.jsonl").read_text().splitlines()
    rows = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert [row["y"] for row in rows] == [4e-14, 1.2345678901234567e10, None, None, None, None]


def test_setpoint_and_readback_are_both_stored_and_the_model_gets_the_readback(lab):
    lab.serve(lambda s: Measurement(outcomes={"y": 1}, readback={"x": s["x"] + 0.05}))
    campaign = lab.campaign()
    campaign.run()
    table = campaign.shots()
    assert np.allclose(table["x_readback"] - table["x"], 0.05)
    assert [s.readback["x"] for s in lab.searches[0].seen.values()] == table["x_readback"].tolist()
    assert "readback" not in lab.events(campaign)


def test_a_stage_that_keeps_missing_its_setpoint_pauses_the_campaign(lab):
    lab.serve(lambda s: Measurement(outcomes={"y": 1}, readback={"x": 100}))
    campaign = lab.campaign(knobs={"x": {"min": 39, "max": 41}})
    lab.start(campaign)
    status = lab.wait_for(campaign, lambda status: status["paused"])
    assert "reads 100" in status["paused"]
    assert lab.events(campaign).count("readback") == len(lab.fired) == 3


@pytest.mark.parametrize("keep", ["dose", "2 * dose - 5"])
def test_a_critical_limit_pauses_and_offers_the_last_safe_setting(lab, keep):
    lab.serve(lambda s: {"y": 1, "dose": 9 if len(lab.fired) == 5 else 1})
    limit = {"keep": keep, "below": 5, "critical": True}
    campaign = lab.campaign(outcomes={"y": {}, "dose": {}}, constraints=[limit])
    running = lab.start(campaign)
    status = lab.wait_for(campaign, lambda status: status["paused"])
    assert (len(lab.fired), status["last_safe"]) == (5, lab.fired[3])
    campaign.resume()
    assert running.result()["shots"] == 20


def test_an_interlock_holds_across_a_restart_until_a_person_resumes(lab):
    door = Measurement(status="interlock", message="door open")
    lab.serve(lambda s: door if len(lab.fired) == 3 else {"y": 1}, window=4, rate_hz=1000)
    campaign = lab.campaign()
    running = lab.start(campaign)
    lab.wait_for(campaign, lambda status: "door open" in status["paused"])
    assert campaign.stop()["state"] == running.result()["state"] == "stopped"
    running = lab.start(campaign)
    lab.wait_for(campaign, lambda status: status["state"] == "paused")
    time.sleep(0.3)
    assert len(lab.fired) == 3
    campaign.resume()
    assert running.result()["statuses"]["ok"] == 20


def test_a_machine_that_only_fails_is_paused(lab):
    lab.serve(lambda s: 1 / 0)
    campaign = lab.campaign(safety={"failures_in_a_row": 4})
    lab.start(campaign)
    assert "4 shots in a row" in lab.wait_for(campaign, lambda status: status["paused"])["paused"]


def test_pause_withdraws_the_queue_and_the_record_matches_what_fired(lab, cli):
    lab.serve(slowly, window=64, rate_hz=100)
    campaign = lab.campaign(stop={})
    running = lab.start(campaign)
    lab.wait_for(campaign, lambda status: status["shots"] > 2)
    with pytest.raises(InputError, match="already running"):
        campaign.run()
    paused = cli("pause", campaign.folder, "--json").json
    assert (paused["state"], paused["pending"], paused["shots"]) == ("paused", 0, len(lab.fired))
    assert paused["statuses"]["withdrawn"] > 0
    assert cli("resume", campaign.folder).code == 0
    lab.wait_for(campaign, lambda status: status["shots"] > paused["shots"])
    assert cli("stop", campaign.folder, "--json").json["state"] == "stopped"
    running.result()
    table = campaign.shots()
    assert table.loc[table["status"] == "ok", "x"].tolist() == [shot["x"] for shot in lab.fired]
    assert cli("pause", campaign.folder).code == 2


def test_supervised_mode_fires_only_what_the_operator_allows(lab):
    lab.serve(window=8)
    campaign = lab.campaign(safety={"supervised": True})
    with pytest.raises(InputError, match="approve"):
        campaign.run()
    campaign.run(shots=5, approve=lambda decision: decision.setpoint["x"] < 50)
    table = campaign.shots()
    assert len(lab.fired) == 5
    assert ((table["x"] < 50) == (table["status"] == "ok")).all()
    assert (table["status"] == "withdrawn").any()


def test_parts_join_by_the_facilitys_number_in_any_order_and_corrections_keep_history(lab):
    def fire(setpoint):
        number = 700 + len(lab.fired)
        if number == 701:
            lab.report("update", Measurement(outcomes={"early": 1}, facility_shot=701))
        if number == 702:
            lab.report("update", Measurement(outcomes={"y": 5}, facility_shot=701))
            lab.report("update", Measurement(outcomes={"y": 6}, facility_shot=701))
            lab.report("unasked", Measurement(outcomes={"y": 7}, readback={"x": 3}))
        return Measurement(outcomes={"camera": 2}, facility_shot=number, complete=number > 701)

    lab.serve(fire)
    campaign = lab.campaign()
    status = campaign.run(shots=3)
    table = campaign.shots().set_index("shot_id")
    assert table.loc[1, ["status", "y", "early", "camera"]].tolist() == ["ok", 6, 1, 2]
    assert table.loc[~table["asked"], ["x", "y"]].to_numpy().tolist() == [[3, 7]]
    assert (status["shots"], status["statuses"]) == (3, {"ok": 2, "no_data": 2})
    assert sorted(s.outcomes["y"] for s in lab.searches[0].seen.values() if not s.failed) == [6, 7]
    with Record(campaign.folder) as record:
        history = [e.body["outcomes"].get("y") for e in record.entries("result") if e.shot_id == 1]
    assert history == [None, 5, 6]


@pytest.mark.parametrize("suffix", [".parquet", ".h5"])
def test_a_five_bin_spectrum_is_one_shot_and_exports_exactly(lab, suffix):
    spectrum = [5.0, 4.0, 1 / 3, 2e-300, 0.0]
    lab.serve(
        lambda s: Measurement(outcomes={"y": 1}, spectrum=spectrum), energy_mev=[1, 2, 3, 4, 5]
    )
    campaign = lab.campaign()
    campaign.run(shots=1)
    assert campaign.export(lab.folder / f"out{suffix}") == 1
    row = read_table(lab.folder / f"out{suffix}").iloc[0]
    assert (list(row["spectrum"]), list(row["energy_mev"])) == (spectrum, [1, 2, 3, 4, 5])


def test_a_full_disk_sends_no_further_shot_and_loses_none(lab, monkeypatch):
    opened = RecordWriter.__init__

    def with_little_room(record, folder):
        opened(record, folder)
        record._database.execute("PRAGMA max_page_count = 20")

    lab.serve(window=4, rate_hz=1000)
    campaign = lab.campaign(stop={"shots": 300})
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk is full"):
        patch.setattr(RecordWriter, "__init__", with_little_room)
        campaign.run()
    assert 0 < len(lab.fired) <= len(campaign.shots()) < 300
    with sqlite3.connect(campaign.folder / "record.sqlite") as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    campaign.run()
    table = campaign.shots()
    assert table.loc[table["status"] == "ok", "x"].tolist() == [shot["x"] for shot in lab.fired]


@pytest.mark.parametrize(
    ("stop", "reason"),
    [({"minutes": 0.005}, "minutes have passed"), ({"reached": 90}, "reached 90")],
)
def test_it_stops_by_time_or_by_a_reached_value(lab, stop, reason):
    lab.serve(slowly)
    assert reason in lab.campaign(stop=stop).run()["reason"]


def test_a_value_that_the_last_fit_takes_back_ends_nothing(lab):
    doubted_at = []

    def doubt_once(search):
        if not doubted_at:
            doubted_at.append(len(lab.fired))
            search.seen = {k: replace(v, outcomes={"y": 0}) for k, v in search.seen.items()}

    def fire(setpoint):
        search = lab.searches[-1]
        if len(lab.fired) == 1:
            search.finish = lambda: doubt_once(search)
        time.sleep(0.01)
        return {"y": 100}

    lab.serve(fire)
    campaign = lab.campaign(stop={"reached": 90})
    status = campaign.run()
    assert "reached 90" in status["reason"] and status["shots"] > doubted_at[0]


def test_a_context_that_allows_no_setting_pauses_the_campaign_until_it_changes(lab, monkeypatch):
    monkeypatch.undo()  # the real optimiser
    now = {"heat": 1}

    def fire(setpoint):
        now["heat"] = 3 if len(lab.fired) == 3 else 1
        return Measurement(outcomes={"y": 1}, context=dict(now))

    lab.serve(fire, read=lambda: now, context={"heat": ""})
    limit = {"keep": "heat", "below": 2.5}
    campaign = lab.campaign(context={"heat": {"min": 0, "max": 4}}, constraints=[limit])
    lab.start(campaign)
    status = lab.wait_for(campaign, lambda status: status["paused"])
    assert "At heat = 3, no setting keeps heat below 2.5" in status["paused"]
    assert len(lab.fired) == 3
    now["heat"] = 1

    def resumed(status):
        if status["paused"]:  # again, if the new reading had not yet arrived
            campaign.resume()
        return status["shots"] == 20

    lab.wait_for(campaign, resumed)


def test_a_warm_start_is_copied_in_once_and_spends_no_budget(lab):
    lab.serve()
    lab.campaign("monday").run()
    campaign = lab.campaign("tuesday", warm_start="monday")
    campaign.run(shots=3)
    (lab.folder / "monday" / "record.sqlite").unlink()
    assert campaign.run(shots=5)["shots"] == 5
    assert [seen.earlier for seen in lab.searches[-1].seen.values()] == [True] * 20 + [False] * 5


@pytest.mark.parametrize("micro", ["\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"])
def test_a_unit_may_be_typed_with_a_micro_sign(lab, micro):
    lab.serve()
    lab.campaign().run(shots=1)
    knobs = {"x": {"min": 0, "max": 100, "unit": f"{micro}m"}}
    assert lab.campaign(knobs=knobs).run(shots=2)["statuses"] == {"ok": 2}
