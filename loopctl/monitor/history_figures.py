"""Figures of what a campaign has done. Each takes data, and touches no file."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from loopctl.monitor.digest import Shots
from loopctl.problem import Z_95, Problem
from loopctl.shot_figures import against_forecasts, dots
from surrogate.figures.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALETTE,
    PURPLE,
    SKY,
    VERMILION,
    new_figure,
    new_panels,
    plain,
    translucent,
    use_log_axis,
)

Label = Callable[[str], str]  # a name with its unit

_CROWDED = 600  # shots, beyond which each one's own interval would fill the figure
_SMOOTHED_OVER = 15
_MAX_DOTS = 2500


def is_log(problem: Problem, shots: Shots, text: str) -> bool:
    """As declared, or else as the forecasts were made: on a log scale they reach further up."""
    outcome = problem.outcomes.get(text)
    if outcome is None or outcome.log is not None:
        return bool(outcome and outcome.log)
    middle, low, high = shots.predictions(text)
    return bool(np.any((low > 0) & (high - middle > 1.0001 * (middle - low))))


def outcome_by_shot(problem: Problem, shots: Shots, text: str, label: Label) -> go.Figure:
    """A goal or an outcome against the shot's number, on what was predicted for it."""
    values, forecasts, sides = shots.values(text), shots.predictions(text), shots.sides(text)
    if len(shots) > _CROWDED:
        forecasts = _running_median(forecasts.T).T
    log = is_log(problem, shots, text)
    weak, live = sides < 0, values[np.isfinite(values) & (sides >= 0)]
    if log and len(live) and any(goal.maximize == text for goal in problem.goals):
        weak |= values < np.quantile(live, 0.02) / 3
    weak_name = "off the scale" if (weak & (sides >= 0)).any() else "below detection"
    figure = against_forecasts(label(text), shots.ids, values, forecasts, log, weak, weak_name)
    if np.isnan(forecasts).all() and len(shots) > 2 * _SMOOTHED_OVER:
        trend = _running_median(values[:, None])[:, 0]
        figure.add_scatter(x=shots.ids, y=trend, name="running median", line_color=BLUE)
    if (over := sides > 0).any():
        marker = {"symbol": "triangle-up", "size": 8}
        figure.add_trace(dots(shots.ids[over], values[over], "saturated", ORANGE, **marker))
    if (missing := np.isnan(values)).any():
        ticks = {"symbol": "line-ns-open", "size": 14}
        rug = dots(shots.ids[missing], np.zeros(missing.sum()), "no data", PURPLE, **ticks)
        figure.add_trace(rug.update(yaxis="y2", hoverinfo="x+name"))
        figure.update_layout(yaxis2={"overlaying": "y", "range": [-0.02, 1], "visible": False})
    for rule in problem.constraints:
        for limit in rule.bounds if rule.keep == text else ():
            if np.isfinite(limit):
                line = {"color": GREEN, "dash": "dash"}
                figure.add_scatter(
                    x=shots.ids[[0, -1]], y=[limit] * 2, mode="lines", line=line, name="limit"
                )
    return _count_axis(figure, len(shots))


def _running_median(columns: Any) -> Any:
    rolling = pd.DataFrame(columns).rolling(_SMOOTHED_OVER, center=True, min_periods=1)
    return rolling.median().to_numpy()


def _count_axis(figure: go.Figure, shots: int) -> go.Figure:
    """There is no shot 1.5."""
    return figure.update_xaxes(tickformat=",d", dtick=1 if shots < 8 else None)


def one_legend(figure: go.Figure) -> go.Figure:
    """List each name once, however many panels it is drawn in."""
    listed: set[str | None] = {None}
    for trace in figure.data:
        trace.showlegend = trace.name not in listed and len(trace.x) > 0
        trace.legendgroup = trace.name
        listed.add(trace.name if trace.showlegend else None)
    return figure


def grid_columns(panels: int) -> int:
    return 2 if panels == 4 else min(panels, 3 if panels <= 9 else 4)


def knob_traces(
    problem: Problem, shots: Shots, best: Mapping[str, float], label: Label
) -> go.Figure:
    """Each knob across its whole range, and each context value."""
    names = [*problem.knobs, *problem.context]
    columns = grid_columns(len(names))
    figure, panels = new_panels([label(name) for name in names], columns, 200)
    mode, shown = "lines+markers" if len(shots) < 100 else "lines", slice(None)
    if len(shots) > _CROWDED:  # lines would merge into a block, and dots are slow to draw
        mode, shown = "markers", slice(None, None, len(shots) * len(names) // _MAX_DOTS + 1)
    ids = shots.ids[shown]

    def draw(x: object, y: object, name: str, panel: dict[str, int], **line: object) -> None:
        style = {"mode": "lines" if "dash" in line else mode, "marker_size": 3}
        figure.add_scatter(x=x, y=y, line={"width": 1} | line, name=name, **style, **panel)

    for name, panel in zip(names, panels, strict=True):
        values, knob = shots.values(name), problem.knobs.get(name)
        if knob is None:
            draw(ids, values[shown], "context", panel, color=GREEN)
            continue
        if not np.array_equal(values, told := shots.setpoints(name), equal_nan=True):
            draw(ids, values[shown], "readback", panel, color=ORANGE)
        draw(ids, told[shown], "setpoint", panel, color=BLUE)
        if name in best:
            draw(
                shots.ids[[0, -1]], [best[name]] * 2, "best", panel, color=INK, dash="dot", width=2
            )
        seen = np.concatenate([knob.bounds, values[values > 0 if knob.log else values == values]])
        ends = np.array([seen.min(), seen.max()])
        if knob.log:
            use_log_axis(figure.update_yaxes, ends, **panel)
            ends = np.log10(ends)
        figure.update_yaxes(range=ends + np.ptp(ends) * np.array([-0.06, 0.06]), **panel)
    for panel in panels[-columns:]:
        figure.update_xaxes(title="shot", **panel)
    return _count_axis(one_legend(figure), len(shots)).update_xaxes(nticks=4)


def graded_shots(problem: Problem, shots: Shots, name: str) -> pd.DataFrame:
    """What `calibration` takes: the shots that were predicted, and measured within range."""
    values = np.vstack([shots.values(name), shots.predictions(name)])
    with np.errstate(divide="ignore", invalid="ignore"):
        measured, middle, _, high = np.log(values) if is_log(problem, shots, name) else values
        sigmas = Z_95 * (measured - middle) / (high - middle)
    columns = {"sigmas": sigmas}
    if shots.from_the_start:
        settings = pd.DataFrame({knob: shots.setpoints(knob) for knob in problem.knobs})
        columns["first"] = ~settings.duplicated().to_numpy()
    return pd.DataFrame(columns, shots.ids - 1)[np.isfinite(sigmas) & (shots.sides(name) == 0)]


def pareto_front(
    problem: Problem, shots: Shots, front: Sequence[Mapping[str, Any]], label: Label
) -> go.Figure:
    """The model's front with its 95% intervals, over the shots, for each pair of goals."""
    pairs = list(combinations(problem.goals, 2))
    figure, panels = new_panels([""] * len(pairs), 1, 360)
    for panel, pair in zip(panels, pairs, strict=True):
        measured = dots(
            shots.values(pair[0].text), shots.values(pair[1].text), "shot", GREY, size=4
        )
        points = dots(None, None, "front", BLUE, size=7)
        for goal, axis in zip(pair, "xy", strict=True):
            ends = [[p["goals"][goal.text][end] for end in ("mean", "lo", "hi")] for p in front]
            middle, low, high = np.array(ends, float).reshape(-1, 3).T
            bars = {"array": high - middle, "arrayminus": middle - low, "thickness": 1, "width": 0}
            points.update({axis: middle, f"error_{axis}": bars | {"color": translucent(BLUE)}})
            update = figure.update_xaxes if axis == "x" else figure.update_yaxes
            aim = "explored" if goal.explore else f"{'more' if goal.sign > 0 else 'less'} is better"
            update(title=plain(f"{label(goal.text)}, {aim}"), **panel)
            values = np.concatenate([measured[axis], middle])
            if is_log(problem, shots, goal.text) and (values > 0).any():
                use_log_axis(update, values[values > 0], **panel)
        figure.add_trace(measured, **panel).add_trace(points, **panel)
    return one_legend(figure).update_layout(margin_t=40)


def gate_verdicts(shots: Shots) -> go.Figure:
    """The ensemble's spread at each shot, and at the worst proposal rejected for it."""
    fired = np.array([intent.spread if intent else np.nan for intent in shots.intents])
    worst = np.array(
        [max(i.rejections)[0] if i and i.rejections else np.nan for i in shots.intents]
    )
    figure = new_figure("shot", "spread / threshold", 300)
    rejected = np.isfinite(worst)
    marker = {"symbol": "x-thin-open", "size": 5}
    figure.add_trace(dots(shots.ids[rejected], worst[rejected], "rejected", VERMILION, **marker))
    near = np.array([bool(intent and intent.supported) for intent in shots.intents])
    figure.add_trace(dots(shots.ids[~near], fired[~near], "fired", BLUE, size=4))
    marker = {"symbol": "square", "size": 4}
    figure.add_trace(dots(shots.ids[near], fired[near], "fired near known shots", SKY, **marker))
    line = {"color": INK, "dash": "dash", "width": 1}
    figure.add_scatter(x=shots.ids[[0, -1]], y=[1, 1], mode="lines", line=line, name="threshold")
    use_log_axis(figure.update_yaxes, [*fired, *worst, 1])
    return _count_axis(figure, len(shots))


def learning_curve(lessons: Sequence[Mapping[str, Any]], label: Label) -> go.Figure:
    """The held-out error after each retraining."""
    names = list(dict.fromkeys(name for lesson in lessons for name in lesson["errors"]))
    figure, panels = new_panels([""] * len(names), 3, 300)
    parts = {"rms": "all runs", "top_tenth_rms": "the highest tenth"}
    for name, panel in zip(names, panels, strict=True):
        judged = [lesson for lesson in lessons if name in lesson["errors"]]
        for (key, part), colour, dash in zip(
            parts.items(), PALETTE, ("solid", "dot"), strict=False
        ):
            figure.add_scatter(
                x=[lesson["runs"] for lesson in judged],
                y=[lesson["errors"][name][key] for lesson in judged],
                mode="lines+markers",
                line={"color": colour, "dash": dash},
                name=part,
                **panel,
            )
        relative = judged[-1]["errors"][name]["relative"]
        title = plain(f"RMS error of {name if relative else label(name)}")
        figure.update_yaxes(title=title, tickformat=".0%" if relative else None, **panel)
    figure.update_xaxes(title="runs trained on", rangemode="tozero").update_yaxes(
        rangemode="tozero"
    )
    return one_legend(figure).update_layout(margin_t=40)
