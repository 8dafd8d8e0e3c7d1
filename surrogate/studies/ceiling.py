"""The best figures that any model could reach, given that repeats of one setting differ."""

from typing import Any

import numpy as np

from surrogate.arrays import Floats
from surrogate.evaluation import Evaluation, SpectrumTruth, on_scale, outcome_figures
from surrogate.examples import REPEAT, setting_groups
from surrogate.features import CUTOFF
from surrogate.spectrum_branch import fusion
from surrogate.spectrum_tables import has_shape


def _mean_of_others(values: Floats, groups: Any) -> Floats:
    """For each row, the mean of the other rows in its group."""
    others = (groups[:, None] == groups) & ~np.eye(len(groups), dtype=bool)
    return np.asarray(others @ values / others.sum(1, keepdims=True))


def noise_ceiling(evaluation: Evaluation) -> dict[str, Any] | None:
    """Figures from the table's `repeat` rows, if it has any.

    Each R2 is one less the variance within settings over the test rows' variance. The other
    figures predict each repeat from the rest of its setting: a few percent short of the ceiling.
    """
    ensemble, rows = evaluation.ensemble, evaluation.everything
    rows = rows.where(np.flatnonzero((rows.split == REPEAT) & np.isfinite(rows.y).all(1))[:2000])
    if len(rows.x):
        rows = rows.where(np.bincount(setting_groups(rows.x))[setting_groups(rows.x)] > 1)
    if not len(rows.x):
        return None
    groups = setting_groups(rows.x)
    others = np.bincount(groups)[groups, None] - 1

    def best_r2(repeats: Floats, test: Floats) -> float:
        gap = repeats[:, None] - _mean_of_others(repeats[:, None], groups)
        return float(1 - np.mean(gap**2 * others / (others + 1)) / np.nanvar(test))

    scaled = np.stack([on_scale(ensemble, k, column) for k, column in enumerate(rows.y.T)], 1)
    predicted = _mean_of_others(scaled, groups)
    outcomes = {}
    for name, k in evaluation.outputs.items():
        test = evaluation.rows.y[:, k]
        outcomes[name] = outcome_figures(ensemble, k, rows.y[:, k], predicted)
        outcomes[name]["r2"] = best_r2(rows.y[:, k], test)
        if ensemble.scales[name].log:
            outcomes[name]["r2_log"] = best_r2(scaled[:, k], on_scale(ensemble, k, test))
    ceiling = {"rows": len(groups), "settings": int(groups.max() + 1), "outcomes": outcomes}
    if evaluation.all_spectra is None or not has_shape(rows, evaluation.all_spectra).all():
        return ceiling

    spectra, test_truth = list(evaluation.all_spectra[rows.labels]), evaluation.spectra[0]
    cutoffs, energy = rows.y[:, rows.outputs.index(CUTOFF)], test_truth.energy_mev
    truth = SpectrumTruth.on_axis(spectra, cutoffs, test_truth.floor, energy)
    cutoff = ensemble.cutoff_and_flux(predicted)[0]
    # Each of the others is held at its own end, as a model's spectrum is before the fusion.
    held = [s.log_at(energy, end, truth.floor) for s, end in zip(spectra, cutoffs, strict=True)]
    values = np.exp(_mean_of_others(np.array(held), groups) + fusion(energy, cutoff))
    return ceiling | {"spectrum": truth.score(values) | {"cutoff_r2": outcomes[CUTOFF]["r2"]}}
