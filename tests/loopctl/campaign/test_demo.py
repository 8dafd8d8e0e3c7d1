"""The real programs, end to end: laser, planner and loop, each in its own process."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pandas as pd
import psutil
import pytest

from loopctl import Campaign, VirtualLaser


@pytest.mark.skipif(os.name == "nt", reason="sends Ctrl-C to a process group")
def test_the_demo_stops_on_ctrl_c_resumes_and_finds_a_good_setting(cli, lab, tmp_path, monkeypatch):
    monkeypatch.undo()  # the real search, with the lab's waiting
    folder = tmp_path / "demo"
    arguments = ["demo", "--shots", "300", "--seed", "101", "--out", str(folder), "--json"]
    first = subprocess.Popen(
        [sys.executable, "-m", "loopctl", *arguments, "--rate", "20"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        lab.wait_for(Campaign(folder), lambda status: status["shots"] >= 40)
        children = psutil.Process(first.pid).children(recursive=True)
        os.killpg(first.pid, signal.SIGINT)
        out, err = first.communicate(timeout=60)
    finally:
        first.kill()
    assert (first.returncode, "Traceback" in err, '"state":"stopped"' in out) == (0, False, True)
    assert len(children) >= 2
    _, alive = psutil.wait_procs(children, timeout=3)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)

    done = cli(*arguments, "--rate", "100").json
    assert (done["state"], done["shots"], done["epoch"]) == ("finished", 300, 2)
    for name in (folder, folder / "demo.toml"):  # with nothing left to do, the answer stands
        again = Campaign(name).run(300, {"adapter.laser.rate_hz": 100})
        assert (again["epoch"], again["best"]) == (2, done["best"])
    assert cli("export", folder, "-o", tmp_path / "shots.csv").code == 0
    shots = pd.read_csv(tmp_path / "shots.csv").query("status == 'ok'")
    assert len(shots) == shots["shot_id"].nunique() == 300
    assert shots["admitted"].all()

    with closing(sqlite3.connect(folder / "record.sqlite")) as database:
        rejections = database.execute("SELECT spread, threshold FROM rejections").fetchall()
    assert len(rejections) == done["rejected"] > 0
    assert all(spread > threshold for spread, threshold in rejections)

    truth = VirtualLaser(seed=101).true_outcomes
    true_mev = truth(done["best"])["e_max_mev"][0]
    assert true_mev > 0.85 * truth(shots)["e_max_mev"].max()
    assert done["goals"]["e_max_mev"]["mean"] == pytest.approx(true_mev, rel=0.15)

    another_laser = cli("demo", "--seed", "5", "--out", folder)
    assert (another_laser.code, "another virtual laser" in another_laser.err) == (2, True)
