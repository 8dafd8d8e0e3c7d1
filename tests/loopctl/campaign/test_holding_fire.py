"""Pauses, stops and the operator, in the cases where they are easiest to miss."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from adapters.protocol import Measurement
from benchmarks.fault_proxy import FaultProxy
from loopctl import InputError
from loopctl.campaign import control
from tests.adapters.link.helpers import until
from tests.loopctl.campaign.conftest import RandomSearch


def settled(status):
    return status["state"] in ("paused", *control.ENDED)


@pytest.mark.parametrize("status", ["withdrawn", "refused"])
def test_an_adapter_that_fires_nothing_pauses_the_campaign(lab, status):
    lab.serve(lambda s: Measurement(status=status, message="shutter closed"), window=4)
    campaign = lab.campaign(stop={"minutes": 0.05}, safety={"failures_in_a_row": 5})
    lab.start(campaign)
    assert "shutter closed" in lab.wait_for(campaign, settled)["paused"]


def test_a_pause_asked_for_during_the_start_comes_before_the_first_shot(lab, monkeypatch):
    def until_asked(search, known):
        until(lambda: any((lab.folder / "scan/requests").iterdir()))

    monkeypatch.setattr(RandomSearch, "begin", until_asked)
    lab.serve()
    campaign = lab.campaign()
    lab.start(campaign)
    lab.wait_for(campaign, lambda status: status["state"] == "starting")
    assert (campaign.pause()["state"], lab.fired) == ("paused", [])


def test_a_pause_that_the_run_died_too_soon_to_see_holds_in_the_next(lab, monkeypatch):
    def die(status):
        asked.wait(30)
        raise RuntimeError("dead")

    asked = threading.Event()
    monkeypatch.setattr(control, "_ANSWER_WITHIN_S", 0.1)
    lab.serve()
    campaign = lab.campaign()
    running = lab.start(campaign, watcher=die)
    lab.wait_for(campaign, lambda status: status["state"] == "starting")
    try:
        with pytest.raises(InputError, match="has not answered"):
            campaign.pause()
    finally:
        asked.set()
    assert running.exception()
    lab.start(campaign)
    status = lab.wait_for(campaign, lambda status: status["epoch"] == 2 and settled(status))
    assert (status["state"], lab.fired) == ("paused", [])


def test_a_limit_that_broke_while_the_loop_was_away_stops_the_first_shot(lab):
    lab.serve(lambda s: Measurement(outcomes={"y": 1}, facility_shot=1))
    limit = {"keep": "y", "below": 5, "critical": True}
    lab.campaign(constraints=[limit]).run(shots=1)
    lab.report("update", Measurement(outcomes={"y": 9}, facility_shot=1))
    with FaultProxy(lab.address, rule=lambda m: (0.3,) if m.get("reports") else (0,)) as proxy:
        campaign = lab.campaign(constraints=[limit], adapter={"address": proxy.address})
        lab.start(campaign)
        lab.wait_for(campaign, lambda status: status["paused"] and not status["pending"])
        campaign.stop()
    assert len(lab.fired) == 1


def test_a_lasting_cause_is_said_once_and_a_later_one_does_not_hide_it(lab):
    lab.serve(lambda s: Measurement(status="interlock", message="door open"))
    campaign = lab.campaign()
    lab.start(campaign)
    lab.wait_for(campaign, settled)
    for _ in range(200):
        lab.report("unasked", Measurement(status="interlock", message="door open"))
    lab.wait_for(campaign, lambda status: status["statuses"]["interlock"] == 201)
    paused = campaign.pause()["paused"]
    assert "door open" in paused and "A person" in paused
    assert len(lab.events(campaign)) < 10


def test_a_stage_that_misses_a_constant_pauses_the_campaign(lab):
    answer = Measurement(outcomes={"y": 1}, readback={"foil": 7})
    lab.serve(lambda s: answer, knobs={"x": (0, 100), "foil": (0, 9)})
    campaign = lab.campaign(constants={"foil": 1})
    lab.start(campaign)
    assert "foil was told 1 and reads 7" in lab.wait_for(campaign, settled)["paused"]


def test_a_supervised_run_stops_cleanly_when_its_input_ends(lab, cli, monkeypatch):
    (typed := lab.folder / "typed").write_bytes(b"\nYes\r\n")
    lab.serve()
    with typed.open() as keyboard:
        monkeypatch.setattr(sys, "stdin", keyboard)
        answer = cli("run", lab.campaign().file, "--supervised", "--json")
    assert (answer.code, answer.json["state"], len(lab.fired)) == (0, "stopped", 1)
    assert answer.json["statuses"] == {"ok": 1, "withdrawn": 2}


def test_a_shot_held_for_an_operator_who_fails_is_not_left_in_doubt(lab):
    lab.serve()
    campaign = lab.campaign()
    with pytest.raises(ZeroDivisionError):
        campaign.run(approve=lambda decision: 1 / 0)
    assert campaign.shots()["status"].tolist() == ["withdrawn"]


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGINT for one process")
def test_ctrl_c_at_the_question_stops_cleanly(lab):
    lab.serve()
    campaign = lab.campaign()
    script = """
from loopctl.campaign import run
from loopctl.cli.app import main
from tests.loopctl.campaign.conftest import RandomSearch
run._search = RandomSearch
main()
"""
    command = [sys.executable, "-c", script, "run", campaign.file, "--supervised"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=Path(__file__).parents[3], **pipes) as process:
        lab.wait_for(campaign, lambda status: status["pending"])
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0, process.stderr.read()
    assert (campaign.shots()["status"].tolist(), lab.fired) == (["withdrawn"], [])


def test_shots_of_the_virtual_laser_cannot_pass_for_a_real_machines(lab):
    lab.serve()
    lab.campaign().run(shots=1)
    with pytest.raises(InputError, match="do not come from the virtual laser"):
        lab.campaign(adapter={"laser": {}}).run()
