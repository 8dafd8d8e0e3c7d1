"""The soak's short form: the real programs through one fault of each kind."""

import json

from benchmarks.soak import Rig, judge, soak


def test_no_promise_is_broken_and_the_judge_would_notice(tmp_path):
    figures = soak(tmp_path, shots=1000, faults=7, seed=1)
    assert not any(figures["violations"].values()), figures
    assert min(figures["fired"], figures["acknowledged"]) >= 1000
    assert len(figures["messages_spoilt"]) == 4

    rig = Rig(tmp_path)
    first, _, *rest = rig.shot_log.read_text().splitlines()
    knobs = {"energy_j": 400, "focus_um": 0, "gdd_fs2": 0, "thickness_um": 50, "preplasma_um": 5}
    wild = json.dumps({"shot_id": 10**9, "setpoint": knobs})
    rig.shot_log.write_text("\n".join([first, *rest, first, wild]))
    violations = judge(rig, {1: {"outcomes": {"e_max_mev": -1}}})["violations"]
    unnoticed = {name for name, count in violations.items() if not count}
    assert unnoticed == {"counted_twice", "left_open", "orphans"}
