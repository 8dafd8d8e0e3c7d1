"""A campaign's status for a person: as text, and live in the terminal."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from loopctl.cli.output import progress_console

_PLAIN_EVERY_S = 5.0


def describe_setting(setting: Mapping[str, float], units: Mapping[str, str]) -> str:
    return ", ".join(f"{n} = {v:.4g} {units.get(n, '')}".rstrip() for n, v in setting.items())


def describe_status(status: Mapping[str, Any], whole: bool = True) -> str:
    """`whole` adds the notices, the Pareto front and the record's place."""
    units = status.get("units", {})
    budget = f" of {status['budget_shots']}" if status.get("budget_shots") else ""
    others = [f"{n} {name}" for name, n in status.get("statuses", {}).items() if n and name != "ok"]
    others += [f"{status['pending']} pending"] if status.get("pending") else []
    rows = [
        ("State", ": ".join(filter(None, (status["state"], status.get("reason"))))),
        ("Paused", status.get("paused")),
        ("Last safe", status.get("paused") and describe_setting(status["last_safe"] or {}, units)),
        ("Shots", f"{status.get('shots', 0)}{budget}, at {status.get('shots_per_s', 0):.4g}/s"),
        ("Besides ok", ", ".join(others)),
        ("Rejected", f"{status.get('rejected', 0)} proposals, by the gate"),
        ("Core-hours", status.get("core_hours") and f"{status['core_hours']:.3g}"),
        ("Best", describe_setting(status.get("best") or {}, units)),
        *(
            ("Predicted", _describe_estimate(name, estimate, units))
            for name, estimate in (status.get("goals", {}) | status.get("outcomes", {})).items()
        ),
        ("Warning", status.get("feasible") is False and "no setting meets the constraints yet"),
    ]
    if whole:
        for point in status.get("pareto", ()):
            goals = {name: estimate["mean"] for name, estimate in point["goals"].items()}
            at = describe_setting(point["best"], units)
            rows.append(("Pareto", f"{describe_setting(goals, units)} at {at}"))
        rows += [("Notice", text) for text in status.get("diagnostics", {}).get("notices", ())]
        rows += [("Record", status["record"]), ("Report", status.get("report"))]
    return "\n".join(f"{label:<11}{text}" for label, text in rows if text)


def _describe_estimate(name: str, estimate: Mapping[str, float], units: Mapping[str, str]) -> str:
    if None in estimate.values():
        return f"{name} is not known yet"
    value = describe_setting({name: estimate["mean"]}, units)
    return f"{value} (95%: {estimate['lo']:.4g} to {estimate['hi']:.4g})"


@contextmanager
def live_status(redraw: bool) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """A watcher that shows the status: redrawn in a terminal, otherwise a line now and then.

    The printing has its own thread, so that a slow or scrolled terminal never holds up a shot.
    """
    from rich.live import Live
    from rich.text import Text

    latest, done = ["Starting..."], threading.Event()

    def watcher(status: Mapping[str, Any]) -> None:
        latest[0] = describe_status(status, whole=False)

    if redraw and progress_console.is_terminal:
        with Live(
            get_renderable=lambda: Text(latest[0], overflow="fold", no_wrap=False),
            console=progress_console,
            transient=True,
        ):
            yield watcher
        return

    def print_lines() -> None:
        while redraw and not done.wait(_PLAIN_EVERY_S):
            progress_console.print(
                time.strftime("%H:%M:%S"), " ".join(latest[0].replace("\n", " | ").split())
            )

    threading.Thread(target=print_lines, daemon=True).start()
    try:
        yield watcher
    finally:
        done.set()
