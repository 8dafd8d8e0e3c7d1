"""The queue behind the link, as a campaign meets it."""

import json
import subprocess
import sys
from concurrent.futures import Future
from contextlib import contextmanager

import pytest

from adapters.link.client import Link
from adapters.pic.queue.device import serve_pic
from adapters.pic.queue.executors import ExecutorLost, LocalExecutor
from adapters.pic.queue.importing import import_runs
from tests.adapters.pic.queue import toy


@contextmanager
def served(folder, *arguments, address="tcp://127.0.0.1:0"):
    """`loopctl serve pic` in its own process, which is killed at the end."""
    command = [sys.executable, "-m", "loopctl", "serve", "pic", *arguments, "--json"]
    command += ["--address", address, "--folder", folder / "queue"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["address"]
        finally:
            server.kill()


def collect(link, count):
    reports = []
    toy.wait_until(lambda: reports.extend(link.poll(0.05)) or len(reports) >= count)
    return {report.shot_id: report for report in reports}


def test_a_slow_or_broken_run_holds_up_no_other(tmp_path):
    queue = toy.write_queue_file(tmp_path, top="workers = 2")
    with served(tmp_path, queue) as address, Link(address, "study", 1) as link:
        declaration = link.connect(wait_s=60)
        assert set(declaration.outcomes) == {"y", "twice_seed", "cost_s"}
        for shot_id, mode in enumerate([toy.WAIT, toy.CRASH, toy.GOOD]):
            link.send(shot_id, {"x": 3, "mode": mode})
        reports = collect(link, 2)
        assert (reports[1].status, reports[1].details["fault"]) == ("fault", "crashed")
        assert "Segmentation fault in the pusher" in reports[1].message
        assert reports[1].outcomes["cost_s"] > 0
        assert (reports[2].outcomes["y"], reports[2].outcomes["twice_seed"]) == (9, 4)
        (tmp_path / "go").touch()
        assert collect(link, 1)[0].status == "ok"
    assert import_runs([tmp_path / "queue"])["seed"].tolist() == [0, 2]


def test_after_a_kill_a_finished_run_is_kept_and_an_unfinished_one_is_done(tmp_path):
    queue = toy.write_queue_file(tmp_path, top="workers = 1")
    with served(tmp_path, queue) as address, Link(address, "study", 1) as link:
        link.connect(wait_s=60)
        link.send(0, {"x": 2, "mode": toy.GOOD})
        link.send(1, {"x": 3, "mode": toy.WAIT})
        toy.wait_until(lambda: [link.poll(0.05)] and len(toy.starts(tmp_path)) == 2)
    toy.wait_until(lambda: all(map(toy.has_ended, toy.starts(tmp_path))))
    (tmp_path / "go").touch()
    with served(tmp_path, queue) as address, Link(address, "study", 2) as link:
        link.connect(open_shots=[0, 1], wait_s=60)
        reports = collect(link, 2)
    assert [reports[shot_id].outcomes["y"] for shot_id in (0, 1)] == [4, 9]
    assert len(toy.starts(tmp_path)) == 3


def test_a_lost_executor_stops_the_queue_and_blames_no_case(tmp_path, monkeypatch):
    queue = toy.write_queue_file(tmp_path)
    failed = Future()
    failed.set_exception(ExecutorLost("The scheduler is gone."))

    def order_a_run(address):
        with Link(address, "study", 1) as link:
            link.connect(wait_s=60)
            link.send(0, {"x": 2, "mode": toy.GOOD})
            toy.wait_until(lambda: [link.poll(0.05)] and submitted)

    submitted = []
    monkeypatch.setattr(LocalExecutor, "submit", lambda _, task: submitted.append(task) or failed)
    with pytest.raises(OSError, match="The scheduler is gone"):
        serve_pic(queue, tmp_path / "queue", "tcp://127.0.0.1:0", ready=order_a_run)
    with served(tmp_path, queue) as address, Link(address, "study", 2) as link:
        link.connect(open_shots=[0], wait_s=60)
        assert collect(link, 1)[0].outcomes["y"] == 4
