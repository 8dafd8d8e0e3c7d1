"""A cheap stand-in for PIC runs, whose truth is known."""

import numpy as np
import pandas as pd

INPUTS = ["a0", "tau_fs", "n0_nc", "thickness_um", "preplasma_um"]
CUTOFF_NOISE = 0.05


def settings(unit):
    a0, tau, n0, thickness, preplasma = np.asarray(unit).T
    columns = [30**a0, 25 + 35 * tau, 5 * 20**n0, 0.1 * 35**thickness, 0.5 * preplasma]
    return pd.DataFrame(dict(zip(INPUTS, columns, strict=True)))


def true_cutoff(x):
    xi = x.a0 / (x.n0_nc * x.thickness_um)
    transparency = 1 + 1.5 * np.exp(-(np.log(xi / 2.5) ** 2))
    return 2.5 * x.a0**1.1 * (x.tau_fs / 40) ** 0.5 * (1 + x.preplasma_um) * transparency


def true_spectrum(x, cutoff, energy):
    """An exponential whose temperature is a share of the cutoff; `energy` is `[n, e]`."""
    temperature = (cutoff * (0.12 + 0.02 * np.log(x.a0))).to_numpy()[:, None]
    number = (1e21 * x.a0 * x.thickness_um**0.3).to_numpy()[:, None]
    below = energy <= cutoff.to_numpy()[:, None]
    return number / temperature * np.exp(-energy / temperature) * below


def runs(count, seed=0, spectra=False):
    rng = np.random.default_rng(seed)
    x = settings(rng.random((count, 5)))
    cutoff = true_cutoff(x) * np.exp(rng.normal(0, CUTOFF_NOISE, count))
    amplitude = np.exp(rng.normal(0, 0.03, (count, 1)))
    above = np.linspace(1, cutoff, 400).T
    flux = np.trapezoid(amplitude * true_spectrum(x, cutoff, above), above)
    table = x.assign(e_max_mev=cutoff, flux_per_m2=flux)
    if spectra:
        energy = cutoff.to_numpy()[:, None] * np.linspace(0.03, 1, 80) ** 2
        values = amplitude * true_spectrum(x, cutoff, energy)
        table = table.assign(energy_mev=list(energy), spectrum=list(values))
    return table
