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
    units, diagnostics = status.get("units", {}), status.get("diagnostics", {})
    rows = [
        ("State", ": ".join(filter(None, (status["state"], status.get("reason"))))),
        ("Paused", status.get("paused")),
        ("Last safe", status.get("paused") and describe_setting(status["last_safe"] or {}, units)),
        ("Shots", _describe_shots(status)),
        ("Rejected", status.get("rejected") and f"{status['rejected']:,} by the gate"),
        ("Core-hours", status.get("core_hours") and f"{status['core_hours']:.3g}"),
        ("RMS error", _describe_errors(diagnostics, units)),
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
        rows += [("Notice", text) for text in diagnostics.get("notices", ())]
        rows += [("Record", status["record"]), ("Report", status.get("report"))]
    return "\n".join(f"{label:<11}{text}" for label, text in rows if text)


def status_line(status: Mapping[str, Any]) -> str:
    """One short line for a log."""
    goals, units = status.get("goals", {}).items(), status.get("units", {})
    best = ", ".join(_describe_estimate(name, estimate, units) for name, estimate in goals)
    return f"{status['state']}, shots: {_describe_shots(status)}{best and f'; best: {best}'}"


def _describe_shots(status: Mapping[str, Any]) -> str:
    text = f"{status.get('shots', 0):,}"
    if budget := status.get("budget_shots"):
        text += f" of {budget:,}"
    # The run's mean rate would say that a campaign fires while it does not.
    if (rate := status.get("shots_per_s")) and status["state"] not in ("paused", "adapter lost"):
        text += f", at {rate:.4g}/s"
    counts = status.get("statuses", {}) | {"ok": 0, "pending": status.get("pending")}
    others = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return f"{text} ({others})" if others else text


def _describe_errors(diagnostics: Mapping[str, Any], units: Mapping[str, str]) -> str:
    """A learning campaign's held-out errors."""
    errors = [
        f"{name} = {error['rms']:.1%}"
        if error["relative"]
        else describe_setting({name: error["rms"]}, units)
        for name, error in diagnostics.get("errors", {}).items()
        if error["rms"] is not None
    ]
    return f"{', '.join(errors)}, on the {diagnostics['held_out']}" if errors else ""


def _describe_estimate(name: str, estimate: Mapping[str, float], units: Mapping[str, str]) -> str:
    if None in estimate.values():
        return f"{name} is not known yet"
    value = describe_setting({name: estimate["mean"]}, units)
    return f"{value} (95%: {estimate['lo']:.4g} to {estimate['hi']:.4g})"


@contextmanager
def live_status(redraw: bool) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """A watcher that shows the status: redrawn in a terminal, otherwise a line as it changes.

    The printing has its own thread, so that a slow or scrolled terminal never holds up a shot.
    """
    from rich.live import Live
    from rich.text import Text

    in_place = progress_console.is_terminal
    latest, done = ["Starting..."], threading.Event()

    def watcher(status: Mapping[str, Any]) -> None:
        latest[0] = describe_status(status, whole=False) if in_place else status_line(status)

    if redraw and in_place:
        with Live(
            get_renderable=lambda: Text(latest[0], overflow="fold", no_wrap=False),
            console=progress_console,
            transient=True,
        ):
            yield watcher
        return

    def print_lines() -> None:
        printed = latest[0]
        while redraw and not done.wait(_PLAIN_EVERY_S):
            if latest[0] != printed:
                progress_console.print(time.strftime("%H:%M:%S"), printed := latest[0])

    threading.Thread(target=print_lines, daemon=True).start()
    try:
        yield watcher
    finally:
        done.set()
