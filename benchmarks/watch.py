"""The live page at a million shots, and what it costs a campaign at 1 kHz."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from playwright.sync_api import Browser, sync_playwright

from benchmarks.store import save
from loopctl.campaign.campaign import Campaign
from loopctl.monitor.lookup import Lookup
from loopctl.record.database import connect, read_summary
from surrogate.errors import InputError

LOOPCTL = (sys.executable, "-m", "loopctl")
SCREEN: Any = {"width": 1920, "height": 1080}
_LOOPBACK_ONLY = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--no-pings", "--no-proxy-server", "--disable-gpu"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_REAL_SHOTS = 2000

Figures = dict[str, Any]


@contextmanager
def chromium() -> Iterator[Browser]:
    """A headless browser that can reach nothing but 127.0.0.1."""
    with sync_playwright() as driver:
        path = shutil.which("chromium")
        with closing(driver.chromium.launch(executable_path=path, args=_LOOPBACK_ONLY)) as browser:
            yield browser


def lengthen(folder: Path, shots: int) -> None:
    """Repeat the later half of a record's shots under new ids, until there are `shots`."""
    repeat = """
        INSERT INTO log (time_s, kind, shot_id, body)
        SELECT time_s, kind, shot_id + :shift,
               iif(kind = 'result', json_set(body, '$.shot_id', shot_id + :shift), body)
        FROM pattern WHERE shot_id + :shift <= :shots"""
    with Lookup(folder) as record:
        count = record.highest_shot("result")
    with closing(connect(folder, writable=True)) as database:
        database.execute("BEGIN")
        database.execute(
            "CREATE TEMP TABLE pattern AS SELECT * FROM log WHERE shot_id > ? ORDER BY seq",
            (count - count // 2,),
        )
        shifts = range(count // 2, shots, count // 2)
        database.executemany(repeat, ({"shift": shift, "shots": shots} for shift in shifts))
        summary = read_summary(database) | {"shots": shots, "budget_shots": shots}
        database.execute("UPDATE summary SET body = ?", (json.dumps(summary),))
        database.execute("COMMIT")


@contextmanager
def _watching(folder: Path) -> Iterator[tuple[psutil.Process, str]]:
    command = [*LOOPCTL, "watch", str(folder), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            yield psutil.Process(server.pid), json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()


def _paint_s(browser: Browser, url: str, started_s: float) -> dict[str, float]:
    """When each part is on the page, and the processor time that the tab's main thread used."""
    marks = {"headline": "#tiles .value", "first_figure": "#outcome .point"}
    marks["model_slice"] = "#slice .hm image"
    with closing(browser.new_page(viewport=SCREEN)) as page:
        tab = page.context.new_cdp_session(page)
        tab.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.goto(url, wait_until="commit")
        times_s = {}
        for name, selector in marks.items():
            page.wait_for_selector(selector, state="attached", timeout=120_000)
            times_s[name] = time.perf_counter() - started_s
        metrics = tab.send("Performance.getMetrics")["metrics"]
        times_s["tab_cpu"] = next(each["value"] for each in metrics if each["name"] == "ThreadTime")
    return times_s


def _open_once(browser: Browser, folder: Path) -> Figures:
    started_s = time.perf_counter()
    with _watching(folder) as (server, url):
        figures: Figures = {"from_command_s": _paint_s(browser, url, started_s)}
        figures["server_cpu_s"] = _cpu_s([server])[server.pid]
        figures["from_opening_s"] = _paint_s(browser, url, time.perf_counter())
        figures["server_mb"] = server.memory_info().rss / 1e6
    started_s, children_s = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([*LOOPCTL, "report", str(folder)], check=True, capture_output=True)
    return figures | {
        "report_s": time.perf_counter() - started_s,
        "report_cpu_s": sum(os.times()[2:4]) - children_s,
        "report_mb": (folder / "report.html").stat().st_size / 1e6,
        "record_mb": (folder / "record.sqlite").stat().st_size / 1e6,
    }


def million(folder: Path, options: argparse.Namespace) -> Figures:
    Campaign.demo(folder, 0).run(_REAL_SHOTS, {"adapter.laser.rate_hz": 0})
    with chromium() as browser:
        figures = {str(_REAL_SHOTS): _open_once(browser, folder)}
        lengthen(folder, options.shots)
        return figures | {str(options.shots): _open_once(browser, folder)}


def _cpu_s(processes: Iterable[psutil.Process]) -> dict[int, float]:
    """By process id, for those that are still there."""
    used_s = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            used_s[process.pid] = sum(process.cpu_times()[:2])
    return used_s


def _shots(campaign: Campaign) -> int:
    try:
        return int(campaign.status().get("shots", 0))
    except InputError:
        return 0


def _window(campaign: Campaign, server: psutil.Process, wait: Callable[[], object]) -> Figures:
    """The shot rate while `wait` runs, and the share of a core that the page takes meanwhile."""
    children = psutil.Process().children(recursive=True)
    parts = {"server": [server], "browser": [each for each in children if _is_browser(each)]}
    before_s = _cpu_s([server, *children])
    shots, started_s = _shots(campaign), time.perf_counter()
    wait()
    shots, seconds = _shots(campaign) - shots, time.perf_counter() - started_s
    cores = {
        f"{name}_cores": sum(now - before_s[pid] for pid, now in _cpu_s(each).items()) / seconds
        for name, each in parts.items()
    }
    return {"seconds": seconds, "shots_per_s": shots / seconds} | cores


def _is_browser(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return "chrom" in process.name()
    return False


def cost(folder: Path, options: argparse.Namespace) -> Figures:
    """One campaign: with the page closed, while it loads, with it open, and closed again."""
    campaign = Campaign(folder)
    command = [*LOOPCTL, "demo", "--rate", "1000", "--shots", "100000000", "--out", str(folder)]
    quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with chromium() as browser, subprocess.Popen(command, **quiet) as running:
        try:
            while _shots(campaign) < 5000:
                assert running.poll() is None, "the campaign ended"
                time.sleep(0.5)
            with _watching(folder) as (server, url):
                page, window_s = browser.new_page(viewport=SCREEN), options.window_s

                def load() -> None:
                    page.goto(url)
                    page.wait_for_selector("#knobs .point", state="attached", timeout=120_000)

                windows = {"before": _window(campaign, server, lambda: time.sleep(window_s))}
                windows["loading"] = _window(campaign, server, load)
                windows["open"] = _window(campaign, server, lambda: time.sleep(2 * window_s))
                page.close()
                windows["after"] = _window(campaign, server, lambda: time.sleep(window_s))
        finally:
            running.terminate()
    closed = (windows["before"]["shots_per_s"] + windows["after"]["shots_per_s"]) / 2
    return windows | {"cost": 1 - windows["open"]["shots_per_s"] / closed}


def main() -> None:
    cases = {"million": million, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--shots", type=int, default=1_000_000)
    parser.add_argument("--window-s", type=float, default=30)
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            load = psutil.getloadavg()[0]
            save(f"watch_{name}", cases[name](Path(folder), options) | {"load_before": load})


if __name__ == "__main__":
    main()
