"""The live page at a million shots, and what it costs a campaign at 1 kHz."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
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
    marks = {"headline": "#tiles .value", "first_figure": "#outcome .point"}
    marks["model_slice"] = "#slice .hm image"
    with closing(browser.new_page(viewport=SCREEN)) as page:
        page.goto(url, wait_until="commit")
        times_s = {}
        for name, selector in marks.items():
            page.wait_for_selector(selector, state="attached", timeout=120_000)
            times_s[name] = time.perf_counter() - started_s
    return times_s


def _open_once(browser: Browser, folder: Path) -> dict[str, Any]:
    started_s = time.perf_counter()
    with _watching(folder) as (server, url):
        figures: dict[str, Any] = {"from_command_s": _paint_s(browser, url, started_s)}
        figures["from_opening_s"] = _paint_s(browser, url, time.perf_counter())
        figures["server_mb"] = server.memory_info().rss / 1e6
    started_s = time.perf_counter()
    subprocess.run([*LOOPCTL, "report", str(folder)], check=True, capture_output=True)
    return figures | {
        "report_s": time.perf_counter() - started_s,
        "report_mb": (folder / "report.html").stat().st_size / 1e6,
        "record_mb": (folder / "record.sqlite").stat().st_size / 1e6,
    }


def million(folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    Campaign.demo(folder, 0).run(_REAL_SHOTS, {"adapter.laser.rate_hz": 0})
    with chromium() as browser:
        figures = {str(_REAL_SHOTS): _open_once(browser, folder)}
        lengthen(folder, options.shots)
        return figures | {str(options.shots): _open_once(browser, folder)}


def _cpu_s(*processes: psutil.Process) -> float:
    total_s = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total_s += sum(process.cpu_times()[:2])
    return total_s


def _shots(campaign: Campaign) -> int:
    try:
        return int(campaign.status().get("shots", 0))
    except InputError:
        return 0


def cost(folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """One campaign, with the page closed and open by turns. Each opening loads it anew."""
    campaign = Campaign(folder)
    command = [*LOOPCTL, "demo", "--rate", "1000", "--shots", "100000000", "--out", str(folder)]
    rates: dict[str, list[float]] = {"closed": [], "open": []}
    used_s = {"server": 0.0, "browser": 0.0}
    quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with chromium() as browser, subprocess.Popen(command, **quiet) as running:
        try:
            while _shots(campaign) < 5000:
                assert running.poll() is None, "the campaign ended"
                time.sleep(0.5)
            with _watching(folder) as (server, url):
                _paint_s(browser, url, 0)
                for turn in ("closed", "open", "open", "closed") * options.rounds:
                    with closing(browser.new_page(viewport=SCREEN)) as page:
                        children = psutil.Process().children(recursive=True)
                        parts = {"server": [server]}
                        parts["browser"] = [each for each in children if "chrom" in each.name()]
                        before_s = {name: _cpu_s(*each) for name, each in parts.items()}
                        shots, started_s = _shots(campaign), time.perf_counter()
                        page.goto(url if turn == "open" else "about:blank")
                        page.wait_for_timeout(1000 * options.window_s)
                        rate = (_shots(campaign) - shots) / (time.perf_counter() - started_s)
                        rates[turn].append(rate)
                        for name, each in parts.items() if turn == "open" else ():
                            used_s[name] += _cpu_s(*each) - before_s[name]
        finally:
            running.terminate()
    open_s = options.window_s * len(rates["open"])
    return {
        "shots_per_s": rates,
        "cost": 1 - sum(rates["open"]) / sum(rates["closed"]),
        "share_of_a_core": {name: each / open_s for name, each in used_s.items()},
        "window_s": options.window_s,
    }


def main() -> None:
    cases = {"million": million, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--shots", type=int, default=1_000_000)
    parser.add_argument("--window-s", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            load = psutil.getloadavg()[0]
            save(f"watch_{name}", cases[name](Path(folder), options) | {"load_before": load})


if __name__ == "__main__":
    main()
