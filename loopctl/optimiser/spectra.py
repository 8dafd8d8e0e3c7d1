"""Outcomes that are read off a spectrum, for measured shots and for the prior alike."""

import numpy as np
from numpy.typing import ArrayLike

from loopctl.optimiser.space import Floats
from loopctl.problem import Diagnostic, Outcome
from surrogate.errors import InputError
from surrogate.noisy_spectra import end_of_last_stretch, last_signal_bin, noise_sd


def summarise(
    outcome: Outcome, window_mev: tuple[float, float], energy_mev: Floats, spectra: Floats
) -> Floats:
    """An outcome other than the cutoff, from `[..., e]` dN/dE on a rising axis."""
    middles = (energy_mev[1:] + energy_mev[:-1]) / 2
    edges = np.concatenate([energy_mev[:1], middles, energy_mev[-1:]])
    widths_mev = np.diff(np.clip(edges, *window_mev))
    count: Floats = spectra @ widths_mev
    if outcome.spectrum == "count":
        return count
    with np.errstate(all="ignore"):
        shares = spectra * widths_mev / count[..., None]
        if outcome.wanted:
            at_mev, heights = np.array(outcome.wanted).T
            wanted = np.interp(energy_mev, at_mev, heights, left=0, right=0)
            wanted *= widths_mev / (wanted @ widths_mev)
            return np.where(count > 0, np.abs(shares - wanted).sum(-1) / 2, 1.0)
        mean_mev: Floats = shares @ energy_mev
        if outcome.spectrum == "mean":
            return mean_mev
        spread: Floats = np.sqrt(np.maximum(shares @ energy_mev**2 - mean_mev**2, 0)) / mean_mev
        return spread


class MeasuredSpectrum:
    """One shot's spectrum, as far as the diagnostic can be believed."""

    def __init__(self, energy_mev: ArrayLike | None, spectrum: ArrayLike, diagnostic: Diagnostic):
        signal = np.asarray(spectrum, float)
        energy = np.asarray(energy_mev if energy_mev is not None else (), float)
        if signal.ndim != 1 or energy.shape != signal.shape:
            raise InputError(
                f"A spectrum of {signal.size} bins came with {energy.size} energies. "
                "Give energy_mev, one value for each bin."
            )
        seen = np.isfinite(signal) & (energy >= diagnostic.min_mev)
        seen &= energy <= (diagnostic.max_mev or np.finfo(float).max)
        order = np.flatnonzero(seen)[np.argsort(energy[seen], kind="stable")]
        self.energy_mev, signal = energy[order], signal[order]
        if diagnostic.noise_floor is None and (noise := noise_sd(signal)):
            self._last = last_signal_bin(signal, noise)
        else:
            self._last = end_of_last_stretch(signal > (diagnostic.noise_floor or 0))
        self.signal = np.where(np.arange(len(signal)) <= self._last, np.maximum(signal, 0), 0)

    @property
    def saturated(self) -> bool:
        """Whether the signal reaches the end of the range, so that the cutoff lies beyond."""
        return self._last == len(self.signal) - 1

    def read(self, outcome: Outcome, window_mev: tuple[float, float]) -> float:
        """The outcome. With no signal the cutoff is zero."""
        if len(self.signal) < 2:
            return np.nan
        if outcome.spectrum == "cutoff":
            return float(self.energy_mev[self._last]) if self._last >= 0 else 0.0
        return float(summarise(outcome, window_mev, self.energy_mev, self.signal))
