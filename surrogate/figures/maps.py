"""Figures of what a model predicts across its domain. Grey is what the gate rejects."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import plotly.graph_objects as go

from surrogate.ensemble import Ensemble
from surrogate.features import CUTOFF
from surrogate.figures.style import (
    BLUE,
    GREY,
    REJECTED_COLOUR,
    VERMILION,
    band,
    colour_axis,
    new_figure,
    new_panels,
    plain,
    use_log_axis,
)
from surrogate.studies.scans import Scan, axis, levels, scan, typical_setting

STANDARD = {"tau_fs": 40.0, "n0_nc": 20.0, "preplasma_um": 0.1}
SLICE_A0 = 20.0
_POINTS = 56
_AREAL_LABEL = "Areal density n0 D (nc um)"


def standard_setting(ensemble: Ensemble) -> dict[str, float]:
    """What the physics maps hold fixed: the usual values, or medians if out of the domain."""
    typical = {name: float(f"{value:.3g}") for name, value in typical_setting(ensemble).items()}
    return {
        name: value
        if ensemble.domain[name][0] <= value <= ensemble.domain[name][1]
        else typical[name]
        for name, value in (STANDARD | {"a0": SLICE_A0}).items()
    }


def heat_maps(
    ensemble: Ensemble,
    scans: Sequence[Scan],
    titles: Sequence[str],
    output: str,
    columns: int,
    log: bool = False,
) -> go.Figure:
    """Two-input scans side by side, on one colour scale, which is logarithmic if `log`."""
    figure, panels = new_panels(titles, columns, 300 if len(scans) > 1 else 440)
    drawn = []
    for panel, each in zip(panels, scans, strict=True):
        values = each.outcomes[output]
        z = np.log10(np.maximum(values, ensemble.scales[output].floor or 1e-300)) if log else values
        drawn.append(np.where(each.admitted, z, np.nan).T.astype(np.float32))
        x, y = each.axes.values()
        hover = {
            "customdata": values.T.astype(np.float32),
            "hovertemplate": "%{x:.3g}, %{y:.3g}: %{customdata:.3g}<extra></extra>",
        }
        figure.add_heatmap(x=x, y=y, z=drawn[-1], coloraxis="coloraxis", **hover, **panel)
        updates = (figure.update_xaxes, figure.update_yaxes)
        for update, (name, along) in zip(updates, each.axes.items(), strict=True):
            update(title_text=plain(name), showgrid=False, **panel)
            if levels(ensemble, name) is not None:
                update(type="category", **panel)
            elif not np.allclose(np.diff(along), along[1] - along[0], rtol=1e-3, atol=0):
                use_log_axis(update, along, range=np.log10(along[[0, -1]]), **panel)
    colours = colour_axis(np.concatenate([z.ravel() for z in drawn]), output, log)
    return figure.update_layout(coloraxis=colours, plot_bgcolor=REJECTED_COLOUR)


def _thickness_and_a0(ensemble: Ensemble, through: Mapping[str, float], points: int) -> Scan:
    """a0 is spaced evenly here, which gives the high cutoffs room."""
    fixed = {name: through[name] for name in STANDARD}
    a0 = np.linspace(*ensemble.domain["a0"], points)
    return scan(ensemble, {"thickness_um": axis(ensemble, "thickness_um", points), "a0": a0}, fixed)


def _plane(ensemble: Ensemble, names: Sequence[str], through: Mapping[str, float]) -> Scan:
    fixed = {name: through[name] for name in ensemble.inputs if name not in names}
    return scan(ensemble, {name: axis(ensemble, name, _POINTS) for name in names}, fixed)


def pair_maps(
    ensemble: Ensemble, names: Sequence[str], through: Mapping[str, float], output: str
) -> go.Figure:
    """`output` over each pair of the first five `names`, with the other inputs as in `through`."""
    pairs = list(combinations(names[:5], 2))
    planes = [_plane(ensemble, pair, through) for pair in pairs]
    return heat_maps(ensemble, planes, [""] * len(pairs), output, 3, ensemble.scales[output].log)


def profiles(
    ensemble: Ensemble, names: Sequence[str], through: Mapping[str, float], output: str
) -> go.Figure:
    """`output` and its 95% interval along each input, with the others as in `through`."""
    figure, panels = new_panels([""] * len(names), 3, 290)
    trusted = [through[output]]
    for panel, name in zip(panels, names, strict=True):
        x = axis(ensemble, name, 120)
        predicted = ensemble.predict({**{n: through[n] for n in ensemble.inputs}, name: x})
        scale = ensemble.scales[output]
        mean, low, high = (
            predicted[output + end].clip(scale.floor if scale.log else None)
            for end in ("", "_lo", "_hi")
        )
        trusted += [*low[predicted["in_distribution"]], *high[predicted["in_distribution"]]]
        has_levels = levels(ensemble, name) is not None
        bars = {"array": high - mean, "arrayminus": mean - low}
        style = {"mode": "markers", "error_y": bars} if has_levels else {"mode": "lines"}
        if not has_levels:
            figure.add_trace(band(x, low, high), **panel)
        for y, colour in ((mean, GREY), (mean.where(predicted["in_distribution"]), BLUE)):
            figure.add_scatter(x=x, y=y, line_color=colour, **style, **panel)
        figure.update_xaxes(title_text=plain(name), **panel)
        if has_levels:
            figure.update_xaxes(type="category", **panel)
        elif ensemble.scales[name].log:
            use_log_axis(figure.update_xaxes, x, **panel)
    figure.update_yaxes(title_text=plain(output), col=1)
    # Rejected settings can have huge intervals, which must not flatten the rest.
    ends = [min(trusted) - 0.05 * np.ptp(trusted), max(trusted) + 0.05 * np.ptp(trusted)]
    return figure.update_yaxes(range=ends).update_layout(showlegend=False, margin={"t": 20})


def cube_scans(ensemble: Ensemble, name: str, values: Sequence[float]) -> go.Figure:
    """The cutoff in the (thickness, a0, pre-plasma) cube, sliced: a column for each of `values`."""
    settings = [
        standard_setting(ensemble) | {name: value, "preplasma_um": ramp}
        for ramp in (0.02, 0.2, 0.45)
        for value in values
    ]
    planes = [_thickness_and_a0(ensemble, setting, _POINTS) for setting in settings]
    titles = [f"{name} {s[name]:g}, pre-plasma {s['preplasma_um']:g}" for s in settings]
    figure = heat_maps(ensemble, planes, titles, CUTOFF, len(values))
    return figure.update_yaxes(title_text="").update_yaxes(title_text="a0", col=1)


def phase_diagram(ensemble: Ensemble) -> go.Figure:
    """The cutoff over a0 and areal density, with lines of the transparency parameter."""
    plane = _thickness_and_a0(ensemble, standard_setting(ensemble), 140)
    figure = heat_maps(ensemble, [plane], [""], CUTOFF, 1)
    areal = plane.fixed["n0_nc"] * plane.axes["thickness_um"]
    figure.update_traces(x=areal)
    for xi, dash in ((1.0, "solid"), (3.3, "dash")):
        line = {"color": VERMILION, "dash": dash}
        figure.add_scatter(x=areal, y=xi * areal, mode="lines", line=line, name=f"xi = {xi:g}")
    figure.update_yaxes(range=ensemble.domain["a0"])
    return figure.update_xaxes(title_text=_AREAL_LABEL, range=np.log10(areal[[0, -1]]))


def spectrum_slice(ensemble: Ensemble) -> go.Figure:
    """The spectrum at the standard a0 as the target thins through transparency."""
    thickness, standard = axis(ensemble, "thickness_um", 160), standard_setting(ensemble)
    predicted = ensemble.predict(standard | {"thickness_um": thickness})
    areal, admitted = standard["n0_nc"] * thickness, predicted["in_distribution"].to_numpy()
    energy = np.linspace(0, 1.1 * predicted[CUTOFF].max(), 241)[1:]
    values = ensemble.spectra(ensemble.settings(predicted), energy).values()
    shown = (values > ensemble.spectrum_branch.floor) & (energy <= predicted[[CUTOFF]].to_numpy())
    z = np.where(shown & admitted[:, None], np.log10(values + 1e-300), np.nan).T.astype(np.float32)
    figure = new_figure(_AREAL_LABEL, "Energy (MeV)", 440)
    rejected = np.where(admitted, np.nan, np.ones((2, 1)))
    grey = [[0, REJECTED_COLOUR], [1, REJECTED_COLOUR]]
    figure.add_heatmap(x=areal, y=energy[[0, -1]], z=rejected, colorscale=grey, showscale=False)
    figure.add_heatmap(x=areal, y=energy, z=z, coloraxis="coloraxis")
    cutoff = predicted[CUTOFF].where(admitted)
    figure.add_scatter(x=areal, y=cutoff, mode="lines", line_color=VERMILION, name="cutoff")
    line = {"color": GREY, "dash": "dash"}
    figure.add_scatter(
        x=[standard["a0"]] * 2, y=energy[[0, -1]], mode="lines", line=line, name="xi = 1"
    )
    use_log_axis(figure.update_xaxes, areal, range=np.log10(areal[[0, -1]]))
    figure.update_yaxes(range=[0, energy[-1]])
    return figure.update_layout(coloraxis=colour_axis(z, "dN/dE (per MeV per m2)", True))
