"""Figures of shots against their forecasts, for a live campaign and a replayed log alike."""

from statistics import NormalDist

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray

from surrogate.arrays import Floats
from surrogate.figures.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    VERMILION,
    band,
    new_figure,
    new_panels,
    use_log_axis,
)


def dots(x: object, y: object, name: str, colour: str, **marker: object) -> go.Scatter:
    style = {"color": colour, "size": 5} | marker
    return go.Scatter(x=x, y=y, mode="markers", name=name, marker=style)


def against_forecasts(
    label: str,
    numbers: NDArray[np.int_],
    values: Floats,
    forecasts: Floats,
    log: bool,
    weak: NDArray[np.bool_],
    weak_name: str,
) -> go.Figure:
    """Each shot on its `[3, n]` forecast and interval. The `weak` ones do not set the range."""
    figure = new_figure("shot", label, 420)
    if (known := np.isfinite(forecasts).all(0)).any():
        at, (middle, low, high) = numbers[known], forecasts[:, known]
        figure.add_trace(band(at, low, high, BLUE, "95% interval"))
        line = {"color": BLUE, "width": 1.5}
        figure.add_scatter(x=at, y=middle, name="predicted", mode="lines", line=line)
    weak = (weak | (values <= 0) & log) & ~np.isnan(values)
    size = 6 if len(values) < 100 else 4
    figure.add_trace(dots(numbers[~weak], values[~weak], "measured", INK, size=size, opacity=0.75))
    foot, shown = -np.inf, values[~weak & np.isfinite(values)]
    if len(shown):
        # The first, wide intervals and the weak shots would squeeze all else into a line.
        shown = np.log10(shown) if log else shown
        ends = np.array([shown.min(), shown.max()])
        ends += (np.ptp(ends) or 1) * np.array([-0.25, 0.15])
        foot = ends[0] + 0.03 * np.ptp(ends)
        figure.update_yaxes(range=ends)
        if log:
            foot = 10**foot
            use_log_axis(figure.update_yaxes, 10**ends)
    if weak.any():
        edge = np.maximum(values[weak], foot)
        figure.add_trace(
            dots(numbers[weak], edge, weak_name, VERMILION, symbol="triangle-down", size=8)
        )
    return figure


def calibration(graded: pd.DataFrame) -> go.Figure:
    """How often intervals of each width held the shot, and the errors in the order fired.

    `graded` is indexed by the shots fired before. It has each error in `sigmas`, and if known,
    whether the shot was the `first` at its setting.
    """
    figure, (left, right) = new_panels(["Calibration", "Error, in predicted deviations"], 2)
    stated = np.linspace(0, 0.99, 100)
    sizes = np.sort(graded["sigmas"].abs())
    held = np.searchsorted(sizes, [NormalDist().inv_cdf(0.5 + s / 2) for s in stated]) / len(sizes)
    ideal = {"color": GREY, "dash": "dash"}
    figure.add_scatter(x=[0, 1], y=[0, 1], mode="lines", line=ideal, name="ideal", **left)
    figure.add_scatter(x=stated, y=held, line={"color": BLUE}, name="live shots", **left)
    figure.update_xaxes(title="stated interval", tickformat=".0%", **left)
    figure.update_yaxes(title="shots inside", tickformat=".0%", **left)
    parts = [(graded, "shot", GREY)]
    if "first" in graded:
        first = graded["first"]
        parts = [(graded[~first], "repeat", GREY), (graded[first], "first at its setting", ORANGE)]
    for shots, name, colour in parts:
        figure.add_trace(dots(shots.index + 1, shots["sigmas"], name, colour, size=4), **right)
    return figure.update_xaxes(title="shots so far", tickformat=",d", nticks=6, **right)
