"""Outcomes that come in parts, late, or corrected."""

import threading

import pytest

from adapters.protocol import Measurement, Report
from loopctl.campaign.assembly import Assembly
from loopctl.record.writer import RecordWriter


def part(lab, number, **fields):
    lab.report("update", Measurement(facility_shot=number, **fields))


def test_shot_numbers_that_start_again_do_not_touch_an_earlier_days_shots(lab):
    def fire(setpoint):
        number = (len(lab.fired) - 1) % 3
        part(lab, number, outcomes={"y": setpoint["x"]})
        return Measurement(facility_shot=number)

    lab.serve(fire)
    campaign = lab.campaign()
    campaign.run(shots=3)
    campaign.run(shots=6)
    assert campaign.shots()["y"].tolist() == [shot["x"] for shot in lab.fired]


def test_an_earlier_days_shot_can_be_corrected_while_others_fire(lab):
    def fire(setpoint):
        if len(lab.fired) == 3:
            part(lab, 1, outcomes={"y": 5})
            part(lab, 1, outcomes={"y": 6})
        return Measurement(outcomes={"y": 1}, facility_shot=len(lab.fired))

    lab.serve(fire)
    campaign = lab.campaign()
    campaign.run(shots=2)
    assert campaign.run(shots=3)["statuses"] == {"ok": 3}
    assert campaign.shots()["y"].tolist() == [6, 1, 1]
    assert lab.searches[-1].seen[1].outcomes == {"y": 6}


def test_a_correction_that_waits_for_an_open_shot_outlasts_a_crash(tmp_path):
    with RecordWriter(tmp_path) as record:
        for shot_id in (1, 2):
            record.add("intent", {"setpoint": {"x": shot_id}}, shot_id)
        record.add_result(Assembly(record).join(Report(shot_id=1, facility_shot=7))[1])
        update = Report(kind="update", id="a", facility_shot=7, outcomes={"y": 6})
        assert Assembly(record).join(update) is None
        assembly = Assembly(record)
        assert assembly.next_correction() is None
        record.add_result(assembly.join(Report(shot_id=2, facility_shot=8))[1])
        _, corrected = assembly.next_correction()
        assert (corrected.shot_id, corrected.outcomes) == (1, {"y": 6})
        assert Assembly(record).next_correction() is None


def test_a_part_of_a_shot_from_before_the_order_joins_no_later_one(lab):
    lab.serve(lambda s: Measurement(outcomes={"y": 1}, facility_shot=len(lab.fired)))
    campaign = lab.campaign()
    campaign.run(shots=1)
    part(lab, 3, outcomes={"y": 99})  # of the night shift, whose numbers then start again
    campaign.run(shots=3)
    assert campaign.shots()["y"].tolist() == [1, 1, 1]


def test_the_run_waits_for_the_last_shots_parts(lab):
    def fire(setpoint):
        threading.Timer(0.3, part, (lab, 1), {"outcomes": {"y": 4}}).start()
        return Measurement(facility_shot=1, complete=False)

    lab.serve(fire)
    campaign = lab.campaign()
    campaign.run(shots=1)
    assert campaign.shots()[["status", "y"]].to_numpy().tolist() == [["ok", 4]]


@pytest.mark.parametrize("order", [1, -1])
def test_a_cameras_part_does_not_make_a_faulty_shot_good(lab, order):
    def fire(setpoint):
        if len(lab.fired) == 2:
            for fields in [{"status": "fault"}, {"outcomes": {"y": 0}}][::order]:
                part(lab, 1, **fields)
        return Measurement(outcomes={"y": 1}, facility_shot=len(lab.fired))

    lab.serve(fire)
    campaign = lab.campaign()
    campaign.run(shots=2)
    assert campaign.shots()["status"].tolist() == ["fault", "ok"]


def test_shots_whose_last_part_brings_no_data_pause_the_campaign(lab, monkeypatch):
    def fire(setpoint):
        if len(lab.fired) > 1:
            part(lab, len(lab.fired) - 1, status="no_data")
        return Measurement(facility_shot=len(lab.fired), complete=False)

    monkeypatch.setattr("loopctl.campaign.assembly._LAST_PART_WITHIN_S", 0)
    lab.serve(fire)
    campaign = lab.campaign(safety={"failures_in_a_row": 4})
    lab.start(campaign)
    status = lab.wait_for(campaign, lambda s: s["paused"] or s["state"] == "finished")
    assert "4 shots in a row" in status["paused"]


def test_an_unasked_shot_at_another_constant_stays_out_of_the_model(lab):
    def fire(setpoint):
        for foil in (1.001, 2):
            lab.report(
                "unasked", Measurement(outcomes={"y": foil}, readback={"x": 3, "foil": foil})
            )
        return {"y": 0}

    lab.serve(fire, knobs={"x": (0, 100), "foil": (0, 9)})
    lab.campaign(constants={"foil": 1}).run(shots=1)
    assert sorted(seen.outcomes["y"] for seen in lab.searches[0].seen.values()) == [0, 1.001]
