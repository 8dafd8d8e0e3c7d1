import io
from importlib.metadata import version

from rich.console import Console

from loopctl.cli import display


def test_the_live_display_shows_every_knob_in_a_narrow_terminal(monkeypatch):
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=True, width=40, soft_wrap=True, _environ={})
    monkeypatch.setattr(display, "progress_console", console)
    best = {f"[red]knob_{number}": number for number in range(8)}
    with display.live_status(redraw=True) as watcher:
        watcher({"state": "running", "best": best})
        console.print("a notice, which redraws the display")
    assert all(name in screen.getvalue() for name in best)


def test_a_campaign_that_cannot_fire_shows_no_rate():
    status = {"shots": 1200, "shots_per_s": 9.5, "statuses": {"ok": 1199, "lost": 1}, "pending": 2}
    line = display.status_line(status | {"state": "running"})
    assert line == "running, shots: 1,200, at 9.5/s (1 lost, 2 pending)"
    assert "/s" not in display.status_line(status | {"state": "adapter lost"})


def test_a_learning_campaigns_status_gives_its_error():
    errors = {"y": {"rms": 0.034, "relative": True}, "z": {"rms": 2.0, "relative": False}}
    diagnostics = {"errors": errors, "held_out": "later runs"}
    status = {"state": "finished", "record": "r", "units": {"z": "pC"}, "diagnostics": diagnostics}
    text = display.describe_status(status)
    assert "y = 3.4%, z = 2 pC, on the later runs" in text


def test_the_version_is_the_installed_one(cli):
    assert cli("--version").out.split() == ["loopctl", version("loopctl")]
