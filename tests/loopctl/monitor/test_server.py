import json
import sqlite3
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from loopctl import InputError
from loopctl.monitor.headline import read_headline
from loopctl.monitor.server import WatchServer
from loopctl.record.entries import Result
from loopctl.record.writer import RecordWriter
from tests.loopctl.monitor import campaigns


def ask(server, path, method="GET", **headers):
    with closing(HTTPConnection(urlsplit(server.url).netloc, timeout=120)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


@pytest.fixture
def server(recorded):
    with WatchServer(recorded("line").folder, 0) as server:
        yield server


def test_it_answers_only_under_a_loopback_name(server):
    assert urlsplit(server.url).hostname == "127.0.0.1"
    for host in ("localhost:9000", "127.0.0.1"):
        assert ask(server, "/headline", Host=host)[0] == 200
    for host in ("lab.example", "localhost.example:80", "127.0.0.1.example", ""):
        assert ask(server, "/headline", Host=host)[0] == 403


def test_it_serves_nothing_but_the_page(server):
    for path in ("/record.sqlite", "/../server.py", "/server.py"):
        assert ask(server, path)[0] == 404
    assert ask(server, "/headline", "POST")[0] == 501
    status, body = ask(server, "/panel?key=outcome&show=nonsense&shots=7")
    assert status == 200 and "figure" in json.loads(body)["blocks"][0]


def test_a_port_in_use_is_explained(server, recorded):
    with pytest.raises(InputError, match="Choose another with --port"):
        WatchServer(recorded("line").folder, urlsplit(server.url).port)


def test_it_holds_nothing_open_against_the_writer(copy_of):
    with WatchServer(folder := copy_of("line"), 0) as server:
        with RecordWriter(folder) as record:
            record.add_event("notice", "news")
            record.commit(record.summary())
            for panel in json.loads(ask(server, "/layout")[1]):
                assert ask(server, f"/panel?key={panel['key']}")[0] == 200
        # Only with no reader left can the writer make the record one file again.
        with closing(sqlite3.connect(folder / "record.sqlite")) as database:
            assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_a_campaign_that_died_before_its_first_shot_has_a_page(tmp_path):
    RecordWriter(tmp_path).close()
    with WatchServer(tmp_path, 0) as server:
        headline = json.loads(ask(server, "/headline")[1])
        assert (headline["state"], headline["tone"]) == ("interrupted", "alarm")
        assert b"Nothing has happened yet" in ask(server, "/panel?key=events")[1]


def test_a_narrow_range_far_from_zero_keeps_its_figures(tmp_path):
    tables = campaigns.LINE | {"knobs": {"x": {"min": 12345.0, "max": 12345.1}}}
    campaigns.record_campaign(tmp_path, tables, campaigns.parabola, 0)
    goals = {"y": {"mean": 100.02, "lo": 100.01, "hi": 100.03}}
    with RecordWriter(tmp_path) as record:
        record.commit(record.summary() | {"best": {"x": 12345.06781}, "goals": goals})
    headline = read_headline(tmp_path)
    assert headline.setting[0].value == "12345.068"
    assert headline.tiles[-1].note.startswith("95%: 100.01 to 100.03")


@pytest.mark.parametrize(
    ("silence_s", "shown", "note"), [(0, "10", "10 s to go"), (600, "0", "last shot 10 min ago")]
)
def test_the_rate_is_that_of_the_latest_shots(tmp_path, monkeypatch, silence_s, shown, note):
    now_s = [1000.0]
    monkeypatch.setattr(time, "time", lambda: now_s[0])
    monkeypatch.setattr("loopctl.campaign.control._is_owned", lambda folder: True)
    with RecordWriter(tmp_path) as record:
        for shot_id in range(1, 101):
            now_s[0] += 1 if shot_id < 60 else 0.1
            record.add_result(Result(shot_id, "ok", {}))
        record.commit({"state": "running", "shots": 100, "budget_shots": 200, "shots_per_s": 1.6})
    now_s[0] += silence_s
    rate = read_headline(tmp_path).tiles[1]
    assert (rate.value, rate.unit, rate.note) == (shown, "Hz", note)
