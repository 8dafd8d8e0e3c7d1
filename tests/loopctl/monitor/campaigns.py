"""Records made by the real searches, but with no link and no background process."""

from dataclasses import replace

import numpy as np

from adapters.laser.virtual import VirtualLaser
from loopctl import Campaign
from loopctl.campaign import run
from loopctl.campaign.file import CampaignFile
from loopctl.campaign.learning import Learning
from loopctl.campaign.optimising import Optimising
from loopctl.record.entries import Result
from loopctl.record.writer import RecordWriter

HOSTILE = {
    "knob": "<img src=x onerror='window.hacked=1'>",
    "other": "</script><script>window.hacked=1</script>",
    "outcome": '<a href="http://127.0.0.1:9/">%{y} &amp; "link"</a>',
    "unit": "<b>bold</b>",
}
LINE = {
    "knobs": {"x": {"min": 0, "max": 100, "unit": "um"}},
    "outcomes": {"y": {"unit": "pC"}},
    "goals": [{"maximize": "y"}],
}


class Inline(Optimising):
    def begin(self, known):
        self.chooser.observe_many(known)

    def finish(self):
        self._log_planning(self.chooser.replan())


def record_campaign(folder, tables, fire, shots, plan_at=()):
    """`fire(setpoint, shot_id)` gives a Result's fields. Returns the search, as it ended."""
    file = CampaignFile.parse({"adapter": {"address": "tcp://127.0.0.1:1"}} | tables)
    folder.mkdir(exist_ok=True)
    with RecordWriter(folder) as record:
        progress = run._next_epoch(file, record)
        search = (Learning if file.learn else Inline)(file, record)
        run._begin(search, file, "", progress, record)
        context = dict.fromkeys(file.context, 20.0)
        for shot_id in range(first := record.next_shot_id(), first + shots):
            decision, setpoint = search.propose(shot_id, context, {})
            fields = fire(setpoint, shot_id)
            spectrum = record.add_spectrum(fields.pop("spectrum", None), fields.pop("axis", None))
            result = replace(Result(shot_id, "ok", setpoint, **spectrum), **fields)
            search.apply(result)
            progress.count(result.status)
            progress.shots += 1
            progress.rejected += len(decision.rejections)
            if shot_id in plan_at:
                search.finish()
        vars(progress).update(search.findings(), state="finished", reason="all are fired")
        record.commit(vars(progress))
        search.close()
    return search


def noise(shot_id, size=None):
    return np.random.default_rng(shot_id).normal(size=size)


def parabola(setpoint, shot_id):
    return {"outcomes": {"y": 10 - (setpoint["x"] - 60) ** 2 / 400 + 0.3 * noise(shot_id)}}


def demo_tables(folder):
    file = CampaignFile.read(Campaign.demo(folder).file)
    return file.model_dump(mode="json", exclude_unset=True)


def laser(folder, shots=120):
    """The demo's campaign, with spectra."""
    machine = VirtualLaser("analytic", spectrum_bins=200)

    def fire(setpoint, shot_id):
        seen = machine.fire(setpoint, shot_id)
        return {"spectrum": seen.pop("spectrum"), "axis": machine.energy_mev, "outcomes": seen}

    return record_campaign(folder, demo_tables(folder), fire, shots, {10, shots})


def line(folder, shots=40):
    """One knob, and no prior."""
    return record_campaign(folder, LINE, parabola, shots, {6, shots})


def awkward(folder):
    """Hostile names, two goals, context, listed values, constraints, bounds and failures."""
    knob, other, outcome, unit = HOSTILE.values()
    tables = {
        "knobs": {
            knob: {"min": 0, "max": 1, "unit": unit},
            other: {"values": [1, 2, 5]},
            "w": {"min": 0, "max": 1},
        },
        "context": {"room": {"min": 18, "max": 24, "unit": "C"}},
        "outcomes": {outcome: {"unit": unit, "ceiling": 1.6}, "z": {"log": True}},
        "goals": [{"maximize": outcome}, {"minimize": "z / 2"}],
        "constraints": [{"keep": "w", "below": 0.8}, {"keep": "z", "below": 9}],
    }

    def fire(setpoint, shot_id):
        if shot_id % 13 == 0:
            return {"status": "no_data"}
        gain, loss = 0.05 * noise(shot_id, 2) + setpoint[knob]
        outcomes = {outcome: gain + setpoint["w"], "z": np.exp(2 * loss**2 + setpoint[other] / 9)}
        readback = {"w": setpoint["w"] + 0.01, knob: None}
        return {"outcomes": outcomes, "readback": readback, "context": {"room": 20 + shot_id / 40}}

    search = record_campaign(folder, tables, fire, 40, {12, 40})
    with RecordWriter(folder) as record:
        record.add_event(other, knob)
        record.commit(record.summary() | {"state": "failed", "reason": knob})
    return search


def learning(folder):
    tables = {
        "knobs": {"a": {"min": 0, "max": 1}, "b": {"min": 1, "max": 100, "log": True}},
        "outcomes": {"y": {"unit": "MeV"}},
        "learn": {},
    }

    def fire(setpoint, shot_id):
        return {"outcomes": {"y": np.sin(3 * setpoint["a"]) - np.log10(setpoint["b"])}}

    return record_campaign(folder, tables, fire, 40, {26, 40})
