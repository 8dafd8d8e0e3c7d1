"""What must be readable from across the room. It needs no more than a record's summary."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from adapters.protocol import NEVER_FIRED
from loopctl.campaign import control
from loopctl.monitor.lookup import Lookup

_RATE_WINDOW_S = 2.0
_RATE_SHOTS = (20, 500)
_LATE_SHOTS, _LATE_S = 5, 5.0  # a silence is worth a word once it is longer than both
_TONES = {"running": "good", "starting": "calm", "stopping": "calm", "paused": "warn"}
_TONES |= {"finished": "done", "stopped": "calm"}  # every other state is an alarm
_REASONS = {
    "starting": "Loading the model, and connecting to the adapter.",
    "adapter lost": "The campaign goes on when it answers again.",
}


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    unit: str = ""
    note: str = ""


@dataclass(frozen=True)
class Headline:
    """All of it is plain text."""

    name: str
    state: str
    tone: str
    reason: str
    shots_per_s: float
    version: str  # changes whenever the figures may have
    tiles: list[Tile] = field(default_factory=list)
    setting: list[Tile] = field(default_factory=list)


def read_headline(folder: Path) -> Headline:
    status = control.status(folder)
    state, units, best = status["state"], status.get("units", {}), status.get("best") or {}
    with Lookup(folder) as record:
        rate, rate_tile = _rate(status, record)
        start = record.last("start")
        version = f"{record.head()} {state} {best} {status.get('goals')}"
    reasons = [status.get("reason") or _REASONS.get(state)]
    if paused := status.get("paused"):
        reasons.append(paused if state == "paused" else f"Paused: {paused}")
    return Headline(
        name=folder.resolve().name,
        state=state,
        tone=_TONES.get(state, "alarm"),
        reason=" ".join(_sentence(reason) for reason in reasons if reason),
        shots_per_s=rate,
        version=version,
        tiles=[_shots(status), rate_tile, *_errors(status), *_goals(status)],
        setting=[
            Tile(name, _knob_value(best[name], knob), units.get(name, ""))
            for name, knob in (start.body["settings"]["knobs"] if start else {}).items()
            if name in best
        ],
    )


def number(value: float, figures: int = 3) -> str:
    """Short enough for a glance: 0.123, 1,230 or 1.23e9."""
    if 10**figures - 1 <= abs(value) < 10 ** max(figures + 1, 6):
        return f"{value:,.0f}"
    return f"{value:.{figures}g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def _figures(value: float, resolution: float) -> int:
    """The significant figures that show a change of `resolution`: at least three."""
    return min(math.ceil(math.log10(max(abs(value) / resolution, 500))), 10) if resolution else 3


def _knob_value(value: float, knob: dict[str, Any]) -> str:
    """Exact enough to dial in, also where the range is narrow and far from zero."""
    if knob["values"] or knob["step"]:
        return number(value, 10)
    return number(value, _figures(value, (knob["max"] - knob["min"]) / 500))


def _sentence(text: str) -> str:
    # Only our own phrases are capitalised: a failure's message may start with a user's name.
    text = (
        text.capitalize() if text.startswith(("it ", "its ", "a person ", "the search ")) else text
    )
    return text if text.endswith((".", "?")) else f"{text}."


def _duration(seconds: float) -> str:
    unit, length_s = ("h", 3600) if seconds >= 5400 else ("min", 60) if seconds >= 90 else ("s", 1)
    return f"{number(seconds / length_s, 2)} {unit}"


def _shots(status: dict[str, Any]) -> Tile:
    counts = status.get("statuses", {})
    failed = sum(n for name, n in counts.items() if name not in ("ok", *NEVER_FIRED))
    notes = [f"of {status['budget_shots']:,}"] if status.get("budget_shots") else []
    notes += [f"{failed:,} without data"] if failed else []
    return Tile("shots", f"{status.get('shots', 0):,}", note=", ".join(notes))


def _rate(status: dict[str, Any], record: Lookup) -> tuple[float, Tile]:
    """The rate of the last few seconds. That of a whole run would hide a slowdown."""
    mean_rate = status.get("shots_per_s", 0.0)
    if status["state"] in control.ENDED and mean_rate:
        ran = f"ran for {_duration(status.get('elapsed_s', 0))}"
        return 0.0, _rate_tile("mean rate", mean_rate, ran)
    fewest, most = _RATE_SHOTS
    times_s = record.fired_times_s(min(max(int(mean_rate * _RATE_WINDOW_S), fewest), most))
    if len(times_s) < 2 or times_s[-1] == times_s[0]:
        return 0.0, Tile("rate", "\N{EN DASH}")
    rate, silence_s = (len(times_s) - 1) / (times_s[-1] - times_s[0]), time.time() - times_s[-1]
    if status["state"] != "running" or silence_s > max(_LATE_SHOTS / rate, _LATE_S):
        return 0.0, _rate_tile("rate", 0, f"last shot {_duration(silence_s)} ago")
    left = (status.get("budget_shots") or 0) - status["shots"]
    return rate, _rate_tile("rate", rate, f"{_duration(left / rate)} to go" if left > 0 else "")


def _rate_tile(label: str, rate: float, note: str) -> Tile:
    if 0 < rate < 0.1:
        return Tile(label, number(3600 * rate), "an hour", note)
    return Tile(label, number(rate), "Hz", note)


def _goals(status: dict[str, Any]) -> list[Tile]:
    tiles = []
    for name, estimate in status.get("goals", {}).items():
        if None in estimate.values():
            continue
        figures = _figures(estimate["mean"], (estimate["hi"] - estimate["lo"]) / 20)
        mean, low, high = (number(estimate[end], figures) for end in ("mean", "lo", "hi"))
        note = f"95%: {low} to {high}"
        note += "" if status["feasible"] else ", but no setting meets the constraints yet"
        note += "" if status["statuses"].get("ok") else ", before any shot"
        unit = status["units"].get(name, "")
        tiles.append(Tile(f"{name} at the best setting", mean, unit, note))
    return tiles


def _errors(status: dict[str, Any]) -> list[Tile]:
    """A learning campaign's held-out errors."""
    lesson = status.get("diagnostics", {})
    return [
        Tile(
            f"RMS error of {name}",
            number(error["rms"] * (100 if error["relative"] else 1)),
            "%" if error["relative"] else status["units"].get(name, ""),
            f"on the {lesson['held_out']}",
        )
        for name, error in lesson.get("errors", {}).items()
        if error["rms"] is not None
    ]
