"""Figures of how a model does on its test rows."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from surrogate import metrics
from surrogate.evaluation import Evaluation, on_scale
from surrogate.figures.style import (
    BLUE,
    COLOUR_SCALE,
    GREY,
    INK,
    PALETTE,
    VERMILION,
    band,
    new_figure,
    new_panels,
    plain,
    use_log_axis,
)
from surrogate.spectrum_branch import SPEEDS, at_speeds
from surrogate.spectrum_runs import SpectrumRuns, normalised_shapes

_SPECTRUM_LABEL = "dN/dE (per MeV)"
_MAX_MARKERS = 3000
_DASHED = {"color": GREY, "dash": "dash", "width": 1}


def _setting_title(names: Any, values: Any) -> str:
    """A setting in few characters, for a panel's title."""
    short = {
        "tau_fs": "{} fs",
        "n0_nc": "{} nc",
        "thickness_um": "{} um",
        "preplasma_um": "L {} um",
    }
    pairs = list(zip(names, values, strict=True))[:5]
    return ", ".join(short.get(n, "{1} {0}").format(f"{v:.3g}", n) for n, v in pairs)


def _draw_spectrum(
    figure: go.Figure, panel: dict[str, int], evaluation: Evaluation, row: int
) -> None:
    """Draw one of `spectrum_rows` in a panel: the truth, the prediction and its band."""
    truth, scored = evaluation.spectra[0], evaluation.spectrum_rows[row]
    predicted = evaluation.ensemble.predict(
        evaluation.rows.where(np.array([scored])).frame(), spectra=True
    ).iloc[0]
    energy, first = predicted["energy_mev"], panel == {"row": 1, "col": 1}
    low, high, mean = (
        np.maximum(predicted[name], truth.floor / 10)
        for name in ("spectrum_lo", "spectrum_hi", "spectrum")
    )
    figure.add_trace(band(energy, low, high, VERMILION, "95% band" if first else ""), **panel)
    shown = truth.below_cutoff[row]
    true_energy = np.r_[truth.energy_mev[shown][::4], [truth.cutoff_mev[row]] * 2]
    logged = truth.log_values[row, shown]
    true_values = np.r_[np.exp(logged[::4]), np.exp(logged[-1:]), truth.floor / 10]
    for name, x, y, colour in (
        ("run", true_energy, true_values, INK),
        ("model", energy, mean, VERMILION),
    ):
        line = {"color": colour, "width": 1.6}
        figure.add_scatter(x=x, y=y, name=name, mode="lines", line=line, showlegend=first, **panel)
    bottom = max(min(np.exp(logged.min()), mean[len(mean) // 2]) / 30, truth.floor)
    ends = np.log10([bottom, 3 * max(true_values.max(), mean.max())])
    figure.update_xaxes(title_text="Energy (MeV)", rangemode="tozero", **panel)
    use_log_axis(figure.update_yaxes, 10**ends, range=ends, **panel)
    figure.update_yaxes(title_text=_SPECTRUM_LABEL, col=1)


def example_spectra(evaluation: Evaluation, count: int = 6) -> go.Figure:
    """Test runs at fixed ranks of the cutoff: not picked for how well they fit."""
    order = evaluation.spectra[0].cutoff_mev.argsort()
    ranks = 0.99 * np.linspace(0.15, 1, count) ** 0.7
    chosen = order[np.unique((ranks * len(order)).astype(int))]
    rows = evaluation.rows.where(evaluation.spectrum_rows[chosen])
    figure, panels = new_panels([_setting_title(rows.inputs, x) for x in rows.x], 3)
    for panel, row in zip(panels, chosen, strict=True):
        _draw_spectrum(figure, panel, evaluation, row)
    return figure.update_annotations(font_size=11)


def waterfall(evaluation: Evaluation) -> go.Figure:
    """Test spectra in order of cutoff: true, through the VAE and back, and predicted."""
    (truth, forecast), ensemble = evaluation.spectra, evaluation.ensemble
    shown = truth.cutoff_mev.argsort()[:: -(-len(truth.cutoff_mev) // 280)]
    rows = evaluation.rows.where(evaluation.spectrum_rows[shown])
    runs = SpectrumRuns.of(ensemble, rows, evaluation.all_spectra)
    shapes, height = normalised_shapes(runs, truth.floor)
    energy, cutoff = truth.energy_mev[::8], runs.cutoff_mev[:, None]
    speeds = np.sqrt(energy / cutoff)
    rebuilt = at_speeds(ensemble.spectrum_branch.reconstruct(shapes), speeds)
    rebuilt = np.where(speeds <= SPEEDS[-1], rebuilt + height[:, None] - np.log(cutoff), -np.inf)
    predicted = np.log(np.maximum(forecast.values()[shown, ::8], truth.floor))
    figure, panels = new_panels(
        ["Truth", "VAE reconstruction", "Prediction"],
        3,
        400,
        shared_yaxes=True,
        horizontal_spacing=0.02,
    )
    for panel, logged in zip(
        panels, (truth.log_values[shown, ::8], rebuilt, predicted), strict=True
    ):
        z = np.where(logged > np.log(truth.floor) + 1e-3, logged / np.log(10), np.nan)
        figure.add_heatmap(x=energy, z=z.astype(np.float32), coloraxis="coloraxis", **panel)
    use_log_axis(figure.update_xaxes, energy, title_text="Energy (MeV)", showgrid=False)
    figure.update_yaxes(showgrid=False).update_yaxes(title_text="Test runs, by cutoff", col=1)
    colours = {
        "colorscale": COLOUR_SCALE,
        "colorbar": {"title": {"text": "log10 dN/dE", "side": "right"}},
    }
    return figure.update_layout(coloraxis=colours)


def parity(evaluation: Evaluation) -> go.Figure:
    """For each outcome, prediction against truth, and the histogram of the errors."""
    ensemble, outputs = evaluation.ensemble, evaluation.outputs
    figure, panels = new_panels([t for name in outputs for t in (name, f"Error in {name}")], 2, 360)
    admitted = evaluation.admitted[:_MAX_MARKERS]
    for number, (name, k) in enumerate(outputs.items()):
        scale, left, right = ensemble.scales[name], panels[2 * number], panels[2 * number + 1]
        scaled = on_scale(ensemble, k, evaluation.rows.y[:, k]), evaluation.belief.mean[:, k]
        truth, predicted = (scale.inverse(each[:_MAX_MARKERS]) for each in scaled)
        ends = np.array([np.nanmin(truth), np.nanmax(truth)])
        figure.add_scatter(x=ends, y=ends, mode="lines", line=_DASHED, showlegend=False, **left)
        for label, mask, colour in (
            ("admitted", admitted, BLUE),
            ("rejected", ~admitted, VERMILION),
        ):
            marker = {"color": colour, "size": 4, "opacity": 0.7}
            style = {"mode": "markers", "marker": marker, "showlegend": number == 0}
            figure.add_scatter(x=truth[mask], y=predicted[mask], name=label, **style, **left)
        figure.update_xaxes(title_text="True", **left).update_yaxes(title_text="Predicted", **left)
        error = pd.Series(scaled[1] - scaled[0]).dropna()
        if scale.log:
            use_log_axis(figure.update_xaxes, ends, **left)
            use_log_axis(figure.update_yaxes, ends, **left)
            error = 100 * np.expm1(error)
        reach = np.quantile(error.abs(), 0.98) or 1.0
        counts, edges = np.histogram(error.clip(-reach, reach), 41, (-reach, reach))
        centres = (edges[1:] + edges[:-1]) / 2
        figure.add_bar(x=centres, y=counts, marker_color=BLUE, showlegend=False, **right)
        unit = " (%)" if scale.log else ""
        figure.update_xaxes(
            title_text=f"Predicted less true{unit}; the end bars hold the tails", **right
        )
        figure.update_yaxes(title_text="Rows", **right)
    return figure.update_layout(bargap=0.05)


def reliability(evaluation: Evaluation) -> go.Figure:
    """The share of test values inside each central interval, against the share it claims."""
    curves = {
        name: (evaluation.scores(k), evaluation.dof(k)) for name, k in evaluation.outputs.items()
    }
    if len(evaluation.spectrum_rows):
        curves["spectrum"] = evaluation.spectrum_scores(), evaluation.spectra[1].dof
    curves = {name: (scores[~np.isnan(scores)], dof) for name, (scores, dof) in curves.items()}
    titles = [
        f"{name}: error {metrics.calibration_error(*each):.1%}" for name, each in curves.items()
    ]
    figure, panels = new_panels(titles, 3)
    for panel, each in zip(panels, curves.values(), strict=True):
        figure.add_scatter(x=[0, 1], y=[0, 1], mode="lines", line=_DASHED, **panel)
        observed = metrics.coverages(*each)
        figure.add_scatter(
            x=metrics.NOMINAL_LEVELS, y=observed, mode="lines+markers", line_color=BLUE, **panel
        )
    figure.update_xaxes(title_text="Stated coverage", tickformat=".0%", range=[0, 1])
    figure.update_yaxes(tickformat=".0%", range=[0, 1]).update_yaxes(title_text="Observed", col=1)
    return figure.update_layout(showlegend=False)


def spread_by_quartile(evaluation: Evaluation) -> go.Figure:
    """Epistemic spread and run-to-run noise, in the leading input's top quartile and the rest."""
    ensemble, belief, top = evaluation.ensemble, evaluation.belief, evaluation.top_quartile
    figure, panels = new_panels(list(evaluation.outputs), 2)
    where = np.where(top, plain(f"top quartile of {evaluation.leading_input}"), "the rest")
    for panel, (name, k) in zip(panels, evaluation.outputs.items(), strict=True):
        factor, unit = (100, " (%)") if ensemble.scales[name].log else (1, "")
        kinds = (("epistemic", belief.epistemic_sd, BLUE), ("noise", belief.noise_sd, VERMILION))
        for kind, sd, colour in kinds:
            style = {"marker": {"color": colour, "size": 3}, "showlegend": panel is panels[0]}
            y = factor * sd[:_MAX_MARKERS, k]
            figure.add_box(
                x=where[:_MAX_MARKERS], y=y, name=kind, offsetgroup=kind, **style, **panel
            )
        both = factor * np.r_[belief.epistemic_sd[:, k], belief.noise_sd[:, k]]
        use_log_axis(figure.update_yaxes, both, title_text=f"Standard deviation{unit}", **panel)
    return figure.update_layout(boxmode="group")


def importance_bars(importance: pd.DataFrame) -> go.Figure:
    """Permutation importance, the weightiest input first."""
    ordered = importance.sort_values(importance.columns[0], ascending=False)
    figure = new_figure("", "Rise in error when shuffled (%)")
    for number, name in enumerate(ordered):
        figure.add_bar(
            x=[plain(label) for label in ordered.index],
            y=ordered[name],
            name=plain(name),
            marker_color=PALETTE[number % len(PALETTE)],
            texttemplate="%{y:.0f}",
        )
    return figure.update_layout(showlegend=True).update_xaxes(type="category")
