"""Figures of what a campaign's model believes. Grey is what the gate rejects."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from loopctl.monitor.digest import Shots
from loopctl.monitor.history_figures import Label, grid_columns, one_legend
from loopctl.monitor.model import Model, View
from loopctl.monitor.spectrum import LatestSpectrum
from loopctl.optimiser.space import Floats
from loopctl.shot_figures import dots
from surrogate.figures.style import (
    BLUE,
    GREY,
    INK,
    REJECTED_COLOUR,
    VERMILION,
    band,
    colour_axis,
    new_figure,
    new_panels,
    plain,
    use_log_axis,
)

_LINEAR_RATIO = 1000
_NEAR = 0.15  # of each other knob's range
_MAX_SETTINGS = 400
_SPECTRUM_DECADES = 6


def slices(
    model: Model, quantity: str, pairs: Sequence[tuple[str, str]], shots: Shots, label: Label
) -> go.Figure:
    """`quantity` over each pair of knobs, through the best setting, with the settings fired."""
    alone = len(pairs) == 1
    figure, panels = new_panels([""] * len(pairs), 3, 360 if alone else 300)
    space, scans = model.space, [model.scan(quantity, pair, 40 if alone else 28) for pair in pairs]
    inside = np.concatenate([view.value[view.admitted] for _, view in scans])
    inside = inside[np.isfinite(inside)]
    # Linear colours tell more about the peak, until they leave all else in the dark.
    log = model.is_log(quantity) and len(inside) > 0 and inside.max() > _LINEAR_RATIO * inside.min()
    fired = _settings_fired(model, shots)
    offsets = np.abs(space.to_points(fired) - space.to_points(model.through[None]))
    drawn = []
    for panel, pair, ((x, y), view) in zip(panels, pairs, scans, strict=True):
        value = np.where(view.admitted, view.value, np.nan)
        drawn.append(np.log10(np.maximum(value, 1e-300)) if log else value)
        hover = "%{x:.3g}, %{y:.3g}: %{customdata:.3g}<extra></extra>"
        grey = [[0, REJECTED_COLOUR], [1, REJECTED_COLOUR]]
        shut = np.where(view.admitted, np.nan, 1).astype(np.float32)
        for z, colours in (
            (shut, {"colorscale": grey, "showscale": False}),
            (drawn[-1].astype(np.float32), {"coloraxis": "coloraxis"}),
        ):
            about = {"customdata": view.value, "hovertemplate": hover, "hoverongaps": False}
            figure.add_heatmap(x=x, y=y, z=z, **about, **colours, **panel)
        (i, j), best = (space.names.index(name) for name in pair), model.through
        near = (np.delete(offsets, [i, j], 1) <= _NEAR).all(1)
        rim = {"color": INK, "width": 1}
        marks = [
            dots(fired[~near, i], fired[~near, j], "far shot", INK, size=4, opacity=0.4),
            dots(fired[near, i], fired[near, j], "near shot", "white", size=6, line=rim),
            dots(best[[i]], best[[j]], "best", VERMILION, symbol="star", size=16, line=rim),
        ]
        if not view.admitted.all():
            marks.append(dots([None], [None], "gated", REJECTED_COLOUR, symbol="square", size=12))
        for mark in marks:
            figure.add_trace(mark.update(cliponaxis=False), **panel)
        for update, name, along in zip(
            (figure.update_xaxes, figure.update_yaxes), pair, (x, y), strict=True
        ):
            update(title=plain(label(name)), showgrid=False, **panel)
            if _is_log_knob(model, name):
                use_log_axis(update, along, range=_edges(np.log10(along)), **panel)
            else:
                update(range=_edges(along), **panel)
    colours = colour_axis(np.concatenate([z.ravel() for z in drawn]), label(quantity), log)
    return one_legend(figure).update_layout(coloraxis=colours, margin_t=50)


def _edges(centres: Floats) -> Floats:
    edges: Floats = 1.5 * centres[[0, -1]] - 0.5 * centres[[1, -2]]
    return edges


def _is_log_knob(model: Model, name: str) -> bool:
    return any(
        k.log for n, k in zip(model.space.names, model.space.knobs, strict=False) if n == name
    )


def _settings_fired(model: Model, shots: Shots) -> Floats:
    fired = shots.settings()
    fired = np.where(np.isnan(fired), model.through, fired)
    fired = fired[np.sort(np.unique(fired, axis=0, return_index=True)[1])]
    return fired[:: len(fired) // _MAX_SETTINGS + 1]


def profiles(model: Model, quantity: str, shots: Shots, label: Label) -> go.Figure:
    """`quantity` along each knob, through the best setting, with the shots near that line."""
    space, along = model.space, model.profiles(quantity)
    columns = grid_columns(len(along))
    figure, panels = new_panels([""] * len(along), columns, 380 if len(along) == 1 else 230)
    fired = shots.settings()
    offsets = np.abs(space.to_points(fired) - space.to_points(model.through[None]))
    measured, heights = shots.values(quantity), []
    for index, (panel, (name, (x, view))) in enumerate(zip(panels, along.items(), strict=True)):
        near = np.flatnonzero(~(np.delete(offsets, index, 1) > _NEAR / 2).any(1))
        near = near[:: len(near) * len(along) // (2 * _MAX_SETTINGS) + 1]
        traces = [
            *_curve(x, view),
            dots(fired[near, index], measured[near], "near shot", INK, size=4, opacity=0.5),
        ]
        for trace in traces:
            figure.add_trace(trace, **panel)
        figure.update_xaxes(title=plain(label(name)), **panel)
        if _is_log_knob(model, name):
            use_log_axis(figure.update_xaxes, x, **panel)
        inside = view.admitted if view.admitted.any() else slice(None)
        heights += [view.low[inside], view.high[inside]]
    shown = np.concatenate(heights)
    shown = shown[np.isfinite(shown) & ((shown > 0) | (not model.is_log(quantity)))]
    if len(shown):
        ends = np.array([shown.min(), shown.max()])
        if model.is_log(quantity):
            use_log_axis(figure.update_yaxes, ends)
            ends = np.log10(ends)
        figure.update_yaxes(range=ends + np.ptp(ends) * np.array([-0.1, 0.15]))
    figure.update_yaxes(title=plain(label(quantity)), col=1)
    return one_legend(figure).update_layout(margin_t=40)


def _curve(x: Floats, view: View) -> list[go.Scatter]:
    """Solid inside the gate and dashed outside, with a band over each stretch that is allowed."""
    known = np.flatnonzero(np.isfinite(view.low + view.high))
    stretches = np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)
    traces = [band(x[s], view.low[s], view.high[s], BLUE, "95% interval") for s in stretches]
    if not view.admitted.all():
        dashed = {"color": GREY, "dash": "dash"}
        traces.append(go.Scatter(x=x, y=view.value, mode="lines", line=dashed, name="gated"))
    inside = np.where(view.admitted, view.value, np.nan)
    mode = "lines" if len(x) > 20 else "lines+markers"
    return [*traces, go.Scatter(x=x, y=inside, mode=mode, line_color=BLUE, name="model")]


def spectrum_on_band(latest: LatestSpectrum, unit: str) -> go.Figure:
    figure = new_figure("proton energy (MeV)", f"dN/dE ({unit or 'as reported'})", 380)
    curves = [(latest.energy_mev, latest.measured)]
    curves += [(latest.band.energy_mev, latest.band.high)] if latest.band else []
    energy_mev, signal = map(np.concatenate, zip(*curves, strict=True))
    if not (signal > 0).any():
        return figure
    lowest = max(signal[signal > 0].min(), signal.max() / 10**_SPECTRUM_DECADES) / 2

    def lifted(values: Floats) -> Floats:
        """Zero lies below the axis's end, and not at minus infinity."""
        return values.clip(lowest / 10)

    if each := latest.band:
        name = f"{each.level:.0%} {'predicted' if each.predicted else 'range'}"
        figure.add_trace(band(each.energy_mev, lifted(each.low), lifted(each.high), BLUE, name))
        line = {"color": BLUE, "width": 1.5, "dash": "dot"}
        figure.add_scatter(x=each.energy_mev, y=lifted(each.middle), line=line, name="median")
    name = f"shot {latest.shot_id:,}"
    figure.add_scatter(x=latest.energy_mev, y=lifted(latest.measured), line_color=INK, name=name)
    ends = np.array([lowest, 1.5 * signal.max()])
    use_log_axis(figure.update_yaxes, ends, range=np.log10(ends))
    figure.update_xaxes(range=[0, 1.1 * energy_mev[signal > lowest].max()])
    return figure.update_traces(mode="lines").update_layout(showlegend=True)
