"""A replay's findings for the terminal, and as files."""

import textwrap
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic_core import to_json

from loopctl.replay import figures, wording
from loopctl.replay.findings import Findings
from loopctl.shot_figures import calibration
from surrogate.figures.page import Section, format_value, write_page
from surrogate.files import atomic_path
from surrogate.tables import write_table

_HAPPENED, _OTHERS = "What happened?", "What would another search have found?"
_WHY = "Why did it fire that shot?"


def as_text(findings: Findings, one_shot: bool = False) -> str:
    """Asked about `one_shot`, the answer comes first, and what happened is left to the page."""
    accuracy = [block for name in findings.graded for block in wording.accuracy(findings, name)]
    happened = [*wording.overview(findings), *wording.machine(findings), *accuracy]
    parts = {
        _HAPPENED: happened + wording.next_settings(findings),
        _OTHERS: wording.searches(findings),
    }
    if one_shot:
        others = {_OTHERS: parts[_OTHERS]} if findings.searches else {}
        parts = {_WHY: wording.decisions(findings)} | others
    elif findings.decisions:
        parts[_WHY] = wording.decisions(findings)
    return "\n\n".join(
        "\n".join([title, "=" * len(title), *map(_block_text, blocks)]).rstrip()
        for title, blocks in parts.items()
    )


def _block_text(block: wording.Block) -> str:
    if isinstance(block, pd.DataFrame):
        table = block.map(lambda cell: f" {format_value(cell)}").to_string(index=False)
        return f"\n{table}\n"
    return textwrap.fill(block, 100, break_on_hyphens=False)


def write_replay_report(findings: Findings, folder: str | Path) -> Path:
    """Write `report.html`, `replay.json` and `replay_shots.csv`. Returns the page's path."""
    folder = Path(folder)
    write_table(findings.shot_table(), folder / "replay_shots.csv")
    with atomic_path(folder / "replay.json") as path:
        path.write_bytes(to_json(findings.summary(), indent=1, inf_nan_mode="null"))
    others: list[Any] = wording.searches(findings)
    if findings.searches:
        others.insert(-1, figures.searches(findings.searches))
    sections = [
        Section(_HAPPENED, _happened(findings)),
        Section("Settings", _settings(findings)),
        Section(_OTHERS, others),
        Section(_WHY, wording.decisions(findings)),
    ]
    if findings.notices:
        sections.insert(0, Section("How the log was read", findings.notices))
    title = f"Replay of {Path(findings.log.source).resolve().name}"
    return write_page(folder / "report.html", title, sections)


def _happened(findings: Findings) -> list[Any]:
    goals = findings.recommendation.goals
    headline = {
        f"best {name} (95% interval)": wording.interval_text(e) for name, e in goals.items()
    }
    best = wording.dialled(findings.best, findings.log.problem)
    blocks: list[Any] = [headline | best, *wording.overview(findings)]
    for name, graded in findings.graded.items():
        blocks += wording.accuracy(findings, name)
        if len(graded):
            blocks += [figures.predictions_in_order(findings, name), calibration(graded)]
    drift = figures.drift(findings)
    return blocks + wording.machine(findings) + ([] if drift is None else [drift])


def _settings(findings: Findings) -> list[Any]:
    return [
        figures.goal_by_knob(findings),
        "The logged settings with the best means, from their live shots:",
        wording.leading_settings(findings, 10),
        *wording.next_settings(findings),
    ]
