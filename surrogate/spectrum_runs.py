"""Runs that have a spectrum, and their shapes on the model's cutoff-relative axis."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from surrogate.arrays import Floats
from surrogate.ensemble import Ensemble
from surrogate.examples import Examples
from surrogate.features import CUTOFF, FLUX
from surrogate.spectra import FLUX_THRESHOLD_MEV
from surrogate.spectrum_branch import SPEEDS
from surrogate.spectrum_tables import Spectrum


@dataclass(frozen=True)
class SpectrumRuns:
    """Runs that have a spectrum."""

    expanded: Floats  # [n, f], from `InputMap.expand`
    spectra: list[Spectrum]
    cutoff_mev: Floats
    flux: Floats  # NaN where it is not known

    @classmethod
    def of(cls, ensemble: Ensemble, rows: Examples, spectra: "pd.Series") -> "SpectrumRuns":
        """From rows that all have a shape."""
        outcomes = dict(zip(rows.outputs, rows.y.T, strict=True))
        is_usable = FLUX in outcomes and ensemble.scales[FLUX].log
        flux = outcomes[FLUX] if is_usable else np.full(len(rows.x), np.nan)
        expanded = ensemble.input_map.expand(rows.x)
        return cls(expanded, list(spectra.loc[rows.labels]), outcomes[CUTOFF], flux)


def _count_above(shapes: Floats, speeds_from: Floats | float = 0.0) -> Floats:
    """The integral of each `[n, BINS]` exp(shape) over energy / cutoff."""
    counted = np.reshape(speeds_from, (-1, 1)) <= SPEEDS
    return np.asarray(np.trapezoid(np.exp(shapes) * 2 * SPEEDS * counted, SPEEDS))


def normalised_shapes(runs: SpectrumRuns, floor: float) -> tuple[Floats, Floats]:
    """`[n, BINS]` shapes whose exponentials integrate to one, and their `[n]` ln heights."""
    shapes = np.array(
        [
            spectrum.log_at(cutoff * SPEEDS**2, cutoff, floor) + np.log(cutoff)
            for spectrum, cutoff in zip(runs.spectra, runs.cutoff_mev, strict=True)
        ]
    )
    height = np.log(_count_above(shapes))
    return (shapes - height[:, None]).astype(np.float32), height


def counted_flux(runs: SpectrumRuns, shapes: Floats, height: Floats) -> Floats:
    """`[n]` integrals of the spectra above the threshold."""
    above = _count_above(shapes, np.sqrt(FLUX_THRESHOLD_MEV / runs.cutoff_mev))
    return np.asarray(above * np.exp(height))


def follows_flux(runs: SpectrumRuns, shapes: Floats, height: Floats) -> bool:
    """Whether the table's flux is the spectrum's integral above the threshold."""
    known = (runs.flux > 0) & (runs.cutoff_mev > 2 * FLUX_THRESHOLD_MEV)
    if not known.any():
        return False
    ratio = counted_flux(runs, shapes, height)[known] / runs.flux[known]
    return bool(np.median(np.abs(np.log(ratio))) < 0.05)
