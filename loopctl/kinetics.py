"""Figures of what happens inside a run, and the report sections that are made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from adapters.pic.case import INPUTS, KINETIC_CASES, WARPX_2D_TABLE, Run
from adapters.pic.solver.snapshots import Snapshots, record
from surrogate.figures import style
from surrogate.figures.page import Section, write_page
from surrogate.tables import read_table

_PHASE_SPACE_BINS = 160
_THINNEST_NC = 1e-4
_MOMENTUM_TITLE = "proton p<sub>z</sub> / mc"


def _line(x: Any, y: Any, name: str, colour: str, legend: bool, **line: Any) -> go.Scatter:
    look = {"color": colour, "width": 1.5, **line}
    return go.Scatter(x=x, y=y, name=name, legendgroup=name, showlegend=legend, line=look)


def _add_densities(
    figure: go.Figure, panel: dict[str, int], snapshots: Snapshots, frame: int
) -> None:
    for name, density, colour in (
        ("electrons", snapshots.electron_density_nc[frame], style.BLUE),
        ("protons", snapshots.proton_density_nc[frame], style.VERMILION),
    ):
        # A running mean over 5 bins tames the counting noise of the thin plasma.
        smooth = np.convolve(density, np.full(5, 0.2), "same").clip(min=0.1 * _THINNEST_NC)
        figure.add_trace(_line(snapshots.z_um[frame], smooth, name, colour, _first(panel)), **panel)
    span = [_THINNEST_NC, 5 * snapshots.case.n0_nc]
    style.use_log_axis(figure.update_yaxes, span, range=np.log10(span), **panel)


def _add_fields(figure: go.Figure, panel: dict[str, int], snapshots: Snapshots, frame: int) -> None:
    z_um, field = snapshots.z_um[frame], 1e-12 * snapshots.ez_v_per_m[frame]
    laser = snapshots.laser_a[frame]
    if laser.any():
        trace = _line(z_um, laser, "laser, a", style.GREY, _first(panel), width=1)
        figure.add_trace(trace, **panel)
    name = "E<sub>z</sub> (TV/m)"
    figure.add_trace(_line(z_um, field, name, style.GREEN, _first(panel)), **panel)


def _add_phase_space(
    figure: go.Figure, panel: dict[str, int], snapshots: Snapshots, frame: int
) -> None:
    """A point for each filled bin, so that a cold, thin stream stays visible."""
    counts, z_edges, p_edges = np.histogram2d(
        snapshots.proton_z_um[frame],
        snapshots.proton_momentum_mc[frame],
        bins=_PHASE_SPACE_BINS,
        weights=snapshots.proton_weight_per_m2[frame],
    )
    columns, rows = np.nonzero(counts)
    marker = {"size": 3, "color": np.log10(counts[columns, rows]), "coloraxis": "coloraxis"}
    z_um, momentum = (0.5 * (edges[1:] + edges[:-1]) for edges in (z_edges, p_edges))
    points = go.Scatter(
        x=z_um[columns], y=momentum[rows], mode="markers", marker=marker, showlegend=False
    )
    figure.add_trace(points, **panel)


def _first(panel: dict[str, int]) -> bool:
    return panel["col"] == 1


def state_figure(states: Mapping[str, tuple[Snapshots, int]]) -> go.Figure:
    """A titled column for each run and frame: densities, fields and proton phase space."""
    rows = (
        (_add_densities, "density (nc)"),
        (_add_fields, "a, and E<sub>z</sub> (TV/m)"),
        (_add_phase_space, _MOMENTUM_TITLE),
    )
    count = len(states)
    titles = [*states, *[""] * (2 * count)]
    figure, panels = style.new_panels(titles, count, 240, shared_xaxes=True, vertical_spacing=0.04)
    for row, (add, title) in enumerate(rows):
        for panel, state in zip(panels[row * count :], states.values(), strict=False):
            add(figure, panel, *state)
        figure.update_yaxes(title=title, row=row + 1, col=1)
    figure.update_xaxes(title="z (um)", row=len(rows))
    bar = {"title": "log<sub>10</sub> protons<br>per m2 per bin", "len": 0.33, "y": 0.15}
    return figure.update_layout(coloraxis={"colorscale": style.COLOUR_SCALE, "colorbar": bar})


def history_figure(snapshots: Snapshots) -> go.Figure:
    """The electron density against place and time."""
    figure = style.new_figure("z (um)", "time after the pulse peak (fs)", 420)
    z_um = snapshots.z_um[-1]
    frames = zip(snapshots.z_um, snapshots.electron_density_nc, strict=True)
    density = np.array([np.interp(z_um, *frame, left=0, right=0) for frame in frames])
    return figure.add_heatmap(
        x=z_um,
        y=snapshots.time_fs,
        z=np.log10(density.clip(min=_THINNEST_NC)),
        colorscale=style.COLOUR_SCALE,
        colorbar={"title": "log<sub>10</sub> n<sub>e</sub> / nc"},
    )


def write_snapshot_page(
    snapshots: Snapshots, path: str | PathLike[str], outcomes: Mapping[str, float] | None = None
) -> Path:
    """Plot a run at the pulse's peak, just after the pulse, and at its end."""
    case = snapshots.case
    frames = [np.abs(snapshots.time_fs - at).argmin() for at in (0, 2 * case.tau_fs, case.end_fs)]
    states = {f"{snapshots.time_fs[frame]:.0f} fs": (snapshots, int(frame)) for frame in frames}
    sections = [
        Section("Case", [asdict(case) | dict(outcomes or {})]),
        Section("Densities, fields and phase space", [state_figure(states)]),
        Section("Electron density in time", [history_figure(snapshots)]),
    ]
    return write_page(Path(path), "A 1D particle-in-cell run", sections)


def spectra_figure(spectra: Mapping[str, Mapping[str, tuple[Any, Any]]]) -> go.Figure:
    """A titled panel for each case, with an (energy, dN/dE) curve from each named source."""
    figure, panels = style.new_panels(list(spectra), len(spectra))
    for panel, curves in zip(panels, spectra.values(), strict=True):
        for colour, (name, curve) in zip(style.PALETTE, curves.items(), strict=False):
            figure.add_trace(_line(*curve, name, colour, _first(panel), width=2), **panel)
    span = [1e16, 1e23]
    style.use_log_axis(figure.update_yaxes, span, range=np.log10(span))
    figure.update_yaxes(title="dN/dE (per MeV per m2)", col=1)
    return figure.update_xaxes(title="proton energy (MeV)")


def kinetic_sections(ensemble: Any = None) -> list[Section]:
    """The three kinetic cases, run now in about a second, and the stored 2D runs beside them.

    An `Ensemble` of the standard problem adds its predictions.
    """
    recorded = {name: record(case) for name, case in KINETIC_CASES.items()}
    runs = [run for run, _ in recorded.values()]
    sources = {"1D": _table_of(runs), "2D WarpX, coarse": read_table(WARPX_2D_TABLE)}
    if ensemble is not None:
        cases = sources["1D"][list(INPUTS)]
        sources["ensemble"] = ensemble.predict(cases, spectra=ensemble.has_spectrum)
    summary = pd.DataFrame({"case": list(recorded), "thickness_um": sources["1D"]["thickness_um"]})
    for outcome in ("e_max_mev", "transmission"):
        for name, table in sources.items():
            if outcome in table:
                summary[f"{outcome}: {name}"] = table[outcome].to_numpy()
    curves = {
        title: {
            name: (table["energy_mev"].iloc[row], table["spectrum"].iloc[row])
            for name, table in sources.items()
            if "spectrum" in table
        }
        for row, title in enumerate(recorded)
    }
    ends = {f"{name}, at the end": (frames, -1) for name, (_, frames) in recorded.items()}
    peaks = {
        f"{name}, at the pulse's peak": (frames, int(np.abs(frames.time_fs).argmin()))
        for name, (_, frames) in recorded.items()
    }
    note = (
        "One pulse (a0 = 20, 40 fs) on three foils of 20 nc. A foil counts as transparent when "
        "it transmits over 20% of the pulse, and as opaque under 1%."
    )
    caveat = (
        "The 2D runs have a 4 um spot, 40 nm cells and one seed each, and their spectra are per "
        "area of the spot. They show the trend with dimension, and are not converged."
    )
    return [
        Section("Three kinetic cases", [note, state_figure(peaks), state_figure(ends)]),
        Section("1D against 2D", [caveat, summary, spectra_figure(curves)]),
    ]


def _table_of(runs: Sequence[Run]) -> pd.DataFrame:
    arrays = ({"energy_mev": run.energy_mev, "spectrum": run.spectrum} for run in runs)
    return pd.DataFrame(run.row() | extra for run, extra in zip(runs, arrays, strict=True))
