"""Whole campaigns over a faulty line, with slow, forgetful and dying ends."""

import itertools
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from adapters.link import conversation
from adapters.link.client import Link
from benchmarks.fault_proxy import FaultProxy
from loopctl.record.reader import Record
from tests.adapters.link.helpers import program, until

ROOT = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def _ask_sooner(monkeypatch):
    monkeypatch.setattr(conversation, "ASK_EVERY_S", 0.3)


def results_by_shot(campaign):
    with Record(campaign.folder) as record:
        return Counter(entry.shot_id for entry in record.entries("result"))


def through(proxy, lab):
    return lab.campaign(adapter={"address": proxy.address})


def shots_in(message):
    return [report["shot_id"] for report in message.get("reports", [])]


def test_a_shot_whose_acknowledgement_is_lost_is_asked_about_and_never_fired_again(lab):
    asked = threading.Event()

    def deaf_after_shot_3(message):
        if {"do": "ask", "shot_id": 3} in message.get("commands", []):
            asked.set()
        return () if 3 in shots_in(message) and not asked.is_set() else (0, 0)

    lab.serve()
    with FaultProxy(lab.address, rule=deaf_after_shot_3) as proxy:
        (campaign := through(proxy, lab)).run(shots=5)
    assert asked.is_set()
    assert campaign.shots()["y"].tolist() == [shot["x"] for shot in lab.fired]
    assert len(lab.fired) == 5


def test_results_that_come_late_or_twice_are_matched_by_id_and_counted_once(lab):
    calls = itertools.count(1)

    def fire(setpoint):
        time.sleep(1.0 if next(calls) == 1 else 0.05)
        return {"y": setpoint["x"]}

    lab.serve(fire, slots=2, rate_hz=20)
    with FaultProxy(lab.address, rule=lambda m: (0, 0.3) if shots_in(m) else (0,)) as proxy:
        campaign = through(proxy, lab)
        assert campaign.run()["statuses"] == {"ok": 20}
    arrivals = results_by_shot(campaign)
    assert set(arrivals.values()) == {1} and list(arrivals) != sorted(arrivals)
    table = campaign.shots()
    assert table["y"].tolist() == table["x"].tolist()
    assert len(lab.fired) == len(lab.searches[0].seen) == 20


@pytest.mark.parametrize(
    "mishap",
    ["if shot_id == 3: return", 'if shot_id == 3: report["status"] = "fine"'],
    ids=["never sent", "malformed"],
)
def test_a_result_that_never_comes_is_marked_lost_and_the_campaign_goes_on(lab, mishap):
    source = (ROOT / "examples/minimal_adapter.py").read_text()
    keep = "        campaign.unstored.append(report)\n"
    forgetful = source.replace(keep, f"        {mishap}\n{keep}")
    forgetful = forgetful.replace('"max_move": 50', '"max_move": 200').replace("focus_um", "x")
    (script := lab.folder / "forgetful.py").write_text(forgetful.replace("e_max_mev", "y"))
    with program(script, 0) as (_, lab.address):
        (campaign := lab.campaign()).run(shots=5)
    assert campaign.shots()["status"].tolist() == ["ok", "ok", "lost", "ok", "ok"]
    assert 3 not in lab.searches[0].seen


def test_a_move_far_longer_than_the_timeout_is_no_fault(lab, monkeypatch):
    monkeypatch.setattr(Link.__init__, "__defaults__", (None, None, 1.5))
    lab.serve(lambda setpoint: time.sleep(3.5) or {"y": 1})
    campaign = lab.campaign()
    assert campaign.run(shots=1)["statuses"] == {"ok": 1}
    assert "adapter_lost" not in lab.events(campaign)


def test_a_stop_ends_though_the_adapter_is_lost_and_the_next_run_collects_its_shot(
    lab, monkeypatch
):
    monkeypatch.setattr(Link.__init__, "__defaults__", (None, None, 1.0))
    cut = threading.Event()
    lab.serve(lambda setpoint: cut.set() or {"y": 1})
    with FaultProxy(lab.address, rule=lambda message: () if cut.is_set() else (0,)) as proxy:
        running = lab.start(campaign := through(proxy, lab))
        assert cut.wait(60)
        campaign.stop()
        assert (running.result()["state"], running.result()["pending"]) == ("stopped", 1)
    assert lab.campaign().run(shots=1)["statuses"] == {"ok": 1}
    assert len(lab.fired) == 1


def test_two_workers_kill_resume_cancel_resume_keeps_every_finished_result_once(lab):
    allowed = threading.Semaphore(3)

    def simulate(setpoint):
        assert allowed.acquire(timeout=60)
        return {"y": setpoint["x"]}

    lab.serve(simulate, slots=2, repeatable=True)
    campaign = lab.campaign()
    script = f"""
from loopctl import Campaign
from loopctl.campaign import run
from tests.loopctl.campaign.conftest import RandomSearch
run._search = RandomSearch
print(flush=True)
Campaign({str(campaign.file)!r}).run()
"""
    with program("-c", script, cwd=ROOT):
        lab.wait_for(campaign, lambda status: status["shots"] == 3)
        until(lambda: len(lab.fired) == 5)
    allowed.release(4)  # two of these runs finish with no loop to hear of it
    running = lab.start(campaign)
    lab.wait_for(campaign, lambda status: status["shots"] == 7)
    until(lambda: len(lab.fired) == 9)
    campaign.stop()
    assert running.result()["state"] == "stopped"
    allowed.release(100)
    assert campaign.run()["statuses"] == {"ok": 20}
    assert sorted(campaign.shots()["y"]) == sorted(shot["x"] for shot in lab.fired)
    assert set(results_by_shot(campaign).values()) == {1}
