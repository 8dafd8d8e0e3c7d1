"""Stand-ins for the spectra that a model was trained on, which it does not keep."""

import numpy as np
import pandas as pd

from surrogate.ensemble import Ensemble
from surrogate.features import CUTOFF, FLUX
from surrogate.spectrum_branch import SPEEDS

_POINTS = 250


def runs_with_spectra(ensemble: Ensemble, rng: np.random.Generator) -> pd.DataFrame:
    """The model's runs, each with the shape that it predicts there, at the run's cutoff and flux.

    The shapes scatter as the real ones did. Exact ones would teach a new model too narrow a band.
    """
    runs, branch = ensemble.runs(), ensemble.spectrum_branch
    known = runs[runs[CUTOFF] > 0]
    x = known[list(ensemble.inputs)].to_numpy()
    components, height, log_noise = (
        part.mean(0) for part in branch.shapes(ensemble.input_map.expand(x))
    )
    direction = rng.standard_normal(components.shape, dtype=np.float32)
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    curves = branch.curves(components + np.exp(log_noise)[:, None] * direction)

    cutoff_mev = known[CUTOFF].to_numpy()
    log_flux = ensemble.cutoff_and_flux(ensemble.mean(x))[1]
    if branch.follows_flux:
        own = ensemble.scales[FLUX].forward(known[FLUX].to_numpy())
        log_flux = np.where(np.isnan(own), log_flux, own)
    energy_mev = cutoff_mev[:, None] * np.linspace(SPEEDS[0], 1, _POINTS) ** 2
    spectra = np.exp(branch.place(curves, height, np.log(cutoff_mev), log_flux, energy_mev))
    columns = {"energy_mev": list(energy_mev), "spectrum": list(spectra)}
    return runs.join(pd.DataFrame(columns, known.index))
