"""The sections of the reports on a model. Every figure in their text is computed here."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from surrogate import plasma
from surrogate.ensemble import Ensemble
from surrogate.evaluation import Evaluation
from surrogate.features import CUTOFF
from surrogate.figures import accuracy, maps
from surrogate.figures.page import Section
from surrogate.studies.importance import permutation_importance
from surrogate.studies.scans import Scan, above_every_run, axis, scan

_FIGURES = {
    "r2": ("R2", "{:.4f}"),
    "r2_log": ("R2 of the log", "{:.4f}"),
    "median_relative_error": ("median error", "{:.1%}"),
    "median_relative_error_under_20_mev": ("median error under 20 MeV", "{:.1%}"),
    "cutoff_r2": ("R2 of the cutoff read off it", "{:.4f}"),
    "median_r2_log": ("median R2 of the log", "{:.4f}"),
    "median_r2_log_below_cutoff": ("the same, below the cutoff", "{:.4f}"),
    "median_wasserstein_mev": ("median Wasserstein distance", "{:.3g} MeV"),
    "coverage_95": ("coverage of the 95% interval", "{:.1%}"),
    "calibration_error": ("calibration error", "{:.1%}"),
}


def figure_table(columns: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """Sets of test figures side by side, as text."""
    cells: dict[str, dict[str, str]] = {}
    for title, figures in columns.items():
        parts = figures.get("outcomes", {}) | {"spectrum": figures.get("spectrum", {})}
        for part, own in parts.items():
            for key, (label, form) in _FIGURES.items():
                if np.isfinite(own.get(key, np.nan)):
                    cells.setdefault(f"{part}: {label}", {})[title] = form.format(own[key])
    return (
        pd.DataFrame.from_dict(cells, "index").reindex(columns=list(columns)).reset_index(names="")
    )


def model_section(ensemble: Ensemble) -> Section:
    """What the model is, and where it was trained."""
    card = ensemble.card
    tables = ", ".join(table["name"] for table in card.provenance.get("tables", []))
    facts = {"Model": ensemble.hash, "Trained on": tables, "Runs": len(ensemble.arrays["runs.x"])}
    domain = [
        (name, *ends, "log" if ensemble.scales[name].log else "linear")
        for name, ends in ensemble.domain.items()
    ]
    domain += [(name, value, value, "constant") for name, value in ensemble.constants.items()]
    blocks = [facts, pd.DataFrame(domain, columns=["Input", "From", "To", "Scale"])]
    return Section("The model", [*blocks, *ensemble.notes])


def accuracy_sections(evaluation: Evaluation) -> list[Section]:
    """Parity, spectra, calibration, spread and importance on one table's test rows."""
    ensemble, top = evaluation.ensemble, evaluation.top_quartile
    sections = [Section("Predicted and true", [accuracy.parity(evaluation)])]
    if len(evaluation.spectrum_rows):
        caption = (
            "Test runs at fixed ranks of the cutoff. The band holds 95% of new runs at each "
            "energy, so it falls to zero where a run may stop short."
        )
        middle = "The middle panel passes each true spectrum through the VAE, at its true cutoff."
        blocks = [
            caption,
            accuracy.example_spectra(evaluation),
            middle,
            accuracy.waterfall(evaluation),
        ]
        sections.append(Section("Spectra", blocks))
    coverage = evaluation.coverage_table()
    shares = coverage.columns[2:]
    coverage[shares] = coverage[shares].map("{:.1%}".format)
    coverage = coverage.rename(columns={"expected_from": "chance allows from", "expected_to": "to"})
    caption = "Coverage of the 95% interval in each group, and the share that the gate rejects."
    sections.append(Section("Calibration", [accuracy.reliability(evaluation), caption, coverage]))
    if top.any() and not top.all():
        sd = evaluation.belief.epistemic_sd
        ratios = ", ".join(
            f"{sd[top, k].mean() / sd[~top, k].mean():.2f} times for {name}"
            for name, k in evaluation.outputs.items()
        )
        caption = (
            f"In the top quartile of {evaluation.leading_input}, the mean epistemic spread against "
            f"the rest is {ratios} (relative spread, for an outcome on a log scale)."
        )
        sections.append(Section("Spread", [caption, accuracy.spread_by_quartile(evaluation)]))
    caption = "Each input is shuffled among the test rows." + bool(ensemble.card.features) * (
        " The physics features are recomputed from it."
    )
    bars = accuracy.importance_bars(permutation_importance(evaluation))
    return [*sections, Section("Importance", [caption, bars])]


def scan_section(ensemble: Ensemble, grid: Scan, output: str) -> Section:
    """The best admitted point of a scan, and cuts through it."""
    best, names = grid.best(output), list(grid.axes)
    facts = {"Points": grid.admitted.size, "Admitted": f"{grid.admitted.mean():.0%}"}
    if best is None:
        return Section("Scan", [facts, "The gate rejects every point of this scan."])
    caption = (
        f"The admitted setting with the highest lower bound on {output}, and cuts through it. The "
        "band holds 95% of new runs, and grey is what the gate rejects."
    )
    blocks = [facts, caption, best, *above_every_run(ensemble, output, best[output])]
    blocks.append(maps.profiles(ensemble, names, best, output))
    if len(names) > 1:
        blocks.append(maps.pair_maps(ensemble, names, best, output))
    return Section("Scan", blocks)


def physics_sections(ensemble: Ensemble) -> list[Section]:
    """The maps of the standard problem, for a model of it; else none."""
    if not ensemble.is_standard or CUTOFF not in ensemble.outputs:
        return []
    along = {"thickness_um": axis(ensemble, "thickness_um", 200)}
    held = maps.standard_setting(ensemble)
    line = scan(ensemble, along, held)
    standard = "At {tau_fs:g} fs, {n0_nc:g} nc and {preplasma_um:g} um of pre-plasma".format(**held)
    caption = f"{standard}, with xi = a0 / (n0 D) and D in um. Grey is what the gate rejects."
    if best := line.best(CUTOFF, cautious=False):
        xi = plasma.transparency_parameter(best["a0"], best["n0_nc"], best["thickness_um"])
        caption += f" At a0 = {best['a0']:g} the cutoff peaks at xi = {xi:.2g}, "
        caption += f"with {best[CUTOFF]:.3g} MeV."
    blocks = [caption, maps.phase_diagram(ensemble)]
    if ensemble.has_spectrum:
        blocks += [f"The spectrum along a0 = {held['a0']:g}.", maps.spectrum_slice(ensemble)]
    densities = maps.cube_scans(ensemble, "n0_nc", (10, 20, 50, 100))
    durations = maps.cube_scans(ensemble, "tau_fs", (30, 40, 50, 60))
    cube = "Grey is rejected. The cutoff over thickness and a0, a row for each pre-plasma, at"
    return [
        Section("Transparency", blocks),
        Section("Scans by density", [f"{cube} {held['tau_fs']:g} fs.", densities]),
        Section("Scans by duration", [f"{cube} {held['n0_nc']:g} nc.", durations]),
    ]
