import io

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
