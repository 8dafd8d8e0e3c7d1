"""The page and the report as Chromium shows them."""

import shutil
import threading
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from adapters.link.client import Link
from benchmarks.fault_proxy import FaultProxy
from benchmarks.watch import chromium
from loopctl.monitor.report import write_report
from loopctl.monitor.server import WatchServer
from tests.loopctl.monitor.campaigns import HOSTILE

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with closing(browser.new_page(viewport={"width": 1300, "height": 800})) as page:
        page.set_default_timeout(PATIENCE_MS)
        page.complaints, page.asked = [], []
        page.on("pageerror", lambda error: page.complaints.append(error))
        page.on("console", lambda said: said.type == "error" and page.complaints.append(said.text))
        page.on("request", lambda request: page.asked.append(request.url))
        yield page


def assert_harmless(page, home):
    assert page.complaints == []
    assert [url for url in page.asked if not url.startswith((home, "data:", "blob:"))] == []
    assert page.evaluate("window.hacked") is None
    assert page.locator("body img, body b, svg a, body a:not([href^='#'])").count() == 0
    assert page.locator(".modebar-btn").count() > 0
    assert page.locator(".modebar-btn[data-title*='hare']").count() == 0
    titles = page.locator("svg text").all_text_contents()
    assert f"{HOSTILE['outcome']} ({HOSTILE['unit']})" in titles
    assert HOSTILE["other"] in titles
    for name in HOSTILE.values():
        assert name in page.locator("body").inner_text()


def test_names_stay_text_on_the_page_and_nothing_comes_from_outside(page, recorded):
    with WatchServer(recorded("awkward").folder, 0) as server:
        page.set_viewport_size({"width": 1300, "height": 4000})
        page.goto(server.url)
        expect(page.locator("#events table")).to_contain_text(HOSTILE["other"])
        expect(page.locator("#reason")).to_contain_text(HOSTILE["knob"])
        assert "cannot be drawn" not in page.locator("main").inner_text()
        assert_harmless(page, server.url)


def test_names_stay_text_in_the_report_and_it_is_one_file(page, recorded, tmp_path):
    path = write_report(recorded("awkward").folder, tmp_path / "report.html")
    page.goto(path.as_uri())
    expect(page.locator(".plotly-graph-div").last.locator(".point").first).to_be_attached()
    assert_harmless(page, path.as_uri())


def test_the_slice_goes_through_any_two_knobs(page, recorded):
    with WatchServer(recorded("laser").folder, 0) as server:
        page.goto(server.url)
        page.locator("#slice select[name=x]").select_option("thickness_um")
        expect(page.locator("#slice .xtitle")).to_have_text("thickness_um (um)")
        page.locator("#slice select[name=y]").select_option("gdd_fs2")
        expect(page.locator("#slice .ytitle")).to_have_text("gdd_fs2 (fs2)")
        expect(page.locator("#slice .legend")).to_contain_text("gated")
        assert not any("key=events" in url for url in page.asked), "it is off the screen"
        assert page.complaints == []


def test_the_page_follows_a_campaign_and_admits_when_it_cannot(page, lab):
    lab.serve(lambda setpoint: time.sleep(0.1) or {"y": setpoint["x"]})
    campaign = lab.campaign(stop={})
    running = lab.start(campaign)
    lab.wait_for(campaign, lambda status: status["shots"] > 0)
    state, points = page.locator("#state"), page.locator("#outcome .point")
    with WatchServer(campaign.folder, 0) as server:
        page.goto(server.url)
        expect(state).to_have_text("running")
        expect(points.first).to_be_attached()
        fired = campaign.status()["shots"]
        lab.wait_for(campaign, lambda status: status["shots"] > fired + 2)
        fired = campaign.pause()["shots"]
        expect(state).to_have_text("paused")
        expect(page.locator("#reason")).to_have_text("A person paused it.")
        expect(points).to_have_count(fired)
        campaign.stop()
        running.result()
        expect(state).to_have_text("stopped")
    expect(state).to_have_text("state unknown")


def test_the_page_raises_the_alarm_while_the_adapter_is_lost(page, lab, monkeypatch, caplog):
    monkeypatch.setattr(Link.__init__, "__defaults__", (None, None, 1.0))
    cut = threading.Event()
    lab.serve(lambda setpoint: time.sleep(0.1) or {"y": setpoint["x"]})
    banner, rate = page.locator("#banner"), page.locator("#tiles > div").nth(1)
    with FaultProxy(lab.address, rule=lambda message: () if cut.is_set() else (0,)) as proxy:
        campaign = lab.campaign(adapter={"address": proxy.address}, stop={})
        running = lab.start(campaign)
        lab.wait_for(campaign, lambda status: status["shots"] > 2)
        with WatchServer(campaign.folder, 0) as server:
            cut.set()
            page.goto(server.url)
            expect(page.locator("#state")).to_have_text("adapter lost")
            expect(banner).to_have_attribute("data-tone", "alarm")
            expect(rate).to_contain_text("0Hzlast shot")
            cut.clear()
            expect(page.locator("#state")).to_have_text("running")
            expect(banner).to_have_attribute("data-tone", "good")
        campaign.stop()
        running.result()
    assert "The adapter does not answer" in caplog.text
