"""The figures of a replay."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from loopctl.replay.findings import Findings
from loopctl.replay.searches import Trial
from loopctl.shot_figures import against_forecasts, dots
from surrogate.figures.style import (
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    VERMILION,
    band,
    new_figure,
    new_panels,
    plain,
)

_MAX_POINTS = 3000


def _thinned(count: int) -> slice:
    return slice(None, None, -(-max(count, 1) // _MAX_POINTS))


def predictions_in_order(findings: Findings, name: str) -> go.Figure:
    """Each shot against what was predicted for it."""
    log, predictions = findings.log, findings.walk.predictions[name]
    numbers, values = log.numbers[predictions.shots], log.outcomes[name][predictions.shots]
    forecasts, dead = np.array(predictions.in_units()), findings.walk.dead[predictions.shots]
    is_log = predictions.response.log
    figure = against_forecasts(name, numbers, values, forecasts, is_log, dead, "dead")
    figure.update_xaxes(title=log.counted_by)
    if not predictions.admitted.all():
        out = ~predictions.admitted
        figure.add_trace(
            dots(numbers[out], values[out], "gate objected", ORANGE, symbol="circle-open", size=8)
        )
    return figure


def goal_by_knob(findings: Findings) -> go.Figure:
    """Each setting's mean against each knob, with the recommended value marked."""
    problem, settings = findings.log.problem, findings.walk.settings
    figure, panels = new_panels([""] * len(problem.knobs), 3, 280)
    shown = _thinned(len(settings) * len(problem.knobs) // 2)
    error = settings.goal.standard_error[shown]
    for index, ((name, knob), panel) in enumerate(zip(problem.knobs.items(), panels, strict=True)):
        means = dots(
            settings.points[shown, index], settings.goal.mean[shown], "mean at a setting", BLUE
        )
        means.update(error_y={"array": error, "thickness": 1, "width": 0}, showlegend=not index)
        figure.add_trace(means, **panel)
        ends = [np.nanmin(settings.goal.mean), np.nanmax(settings.goal.mean)]
        figure.add_scatter(
            x=[findings.best[name]] * 2,
            y=ends,
            mode="lines",
            line={"color": VERMILION, "dash": "dot"},
            name="best setting",
            showlegend=not index,
            **panel,
        )
        scale = {"type": "log", "dtick": "D2", "tickformat": "~g"} if knob.log else {}
        figure.update_xaxes(title=plain(name), **scale, **panel)
    return figure.update_yaxes(title=plain(problem.goals[0].text), col=1)


def drift(findings: Findings) -> go.Figure | None:
    """Repeated shots less their setting's mean, through time. None if there are too few."""
    log, settings, group = findings.log, findings.walk.settings, findings.log.grouping[1]
    text = log.problem.goals[0].text
    mean = settings.goal.mean[group]
    is_relative = bool(np.nanmin(mean) > 0)
    deviation = (log.values(text) - mean) / (mean if is_relative else 1)
    shots = np.flatnonzero(
        (settings.goal.live[group] >= 3) & ~findings.walk.dead & ~np.isnan(deviation)
    )
    if len(shots) < 20:
        return None
    trend = pd.Series(deviation[shots]).rolling(max(9, len(shots) // 25), center=True).mean()
    shown, numbers = _thinned(len(shots)), log.numbers[shots]
    figure = new_figure(log.counted_by, "shot less its setting's mean", 320)
    figure.update_yaxes(tickformat="+.0%" if is_relative else None)
    figure.add_trace(dots(numbers[shown], deviation[shots][shown], "shot", GREY, size=4))
    return figure.add_scatter(
        x=numbers[shown], y=trend[shown], name="running mean", line_color=BLUE
    )


def searches(trials: dict[str, Trial]) -> go.Figure:
    """How soon each strategy fired the best setting, and what it gave up on the way."""
    figure, (left, right) = new_panels(
        ["Runs that have fired the best", "Cumulative regret"], 2, 360
    )
    for (name, trial), colour in zip(trials.items(), PALETTE, strict=False):
        shots = np.arange(1, trial.regret.shape[1] + 1)
        found = (trial.shots_to_best[:, None] <= shots).mean(axis=0)
        total = trial.regret.cumsum(axis=1)
        # Single runs are dashed, so that they hide no line that they coincide with.
        line = {"color": colour, "dash": "dash" if len(trial.regret) == 1 else "solid"}
        style = {"line": line, "name": name, "legendgroup": name, "mode": "lines"}
        figure.add_scatter(x=shots, y=found, line_shape="hv", **style, **left)
        low, high = np.quantile(total, [0.1, 0.9], axis=0)
        figure.add_trace(band(shots, low, high, colour), **right)
        figure.add_scatter(x=shots, y=total.mean(axis=0), showlegend=False, **style, **right)
    figure.update_yaxes(tickformat=".0%", range=[-0.03, 1.03], **left)
    return figure.update_xaxes(title="shots")
