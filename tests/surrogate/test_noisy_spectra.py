import numpy as np
import pandas as pd
import pytest

from loopctl.optimiser.spectra import MeasuredSpectrum
from loopctl.problem import Diagnostic, Outcome
from surrogate.spectrum_tables import Spectrum, with_cutoffs

ENERGY = np.geomspace(0.5, 30, 400)


def in_a_table(energy, values):
    return Spectrum(energy, values).cutoff_mev()


def in_a_campaign(energy, values):
    return MeasuredSpectrum(energy, values, Diagnostic()).read(Outcome(spectrum="cutoff"), (0, 99))


def noise(seed, blur=1):
    white = np.random.default_rng(seed).normal(size=len(ENERGY) + blur - 1)
    return np.convolve(white, np.ones(blur) / blur**0.5, "valid")


@pytest.fixture(params=[in_a_table, in_a_campaign])
def read(request):
    return request.param


def test_the_last_bin_does_not_decide(read):
    values = np.array([100, 80, 60, 40, 20, -1, 1, -1, 0, 1, -1, 3.0])
    assert read(np.arange(1.0, 13), values) == 5


@pytest.mark.parametrize(("blur", "lowest"), [(5, -np.inf), (1, 0), (5, 0)])
def test_blurred_or_clipped_noise_is_not_signal(read, blur, lowest):
    signal = 500 * np.exp(-ENERGY / 3) * (ENERGY < 9)
    found = [read(ENERGY, (signal + noise(i, blur)).clip(lowest)) for i in range(200)]
    assert np.isclose(found, 9, rtol=0.1).mean() > 0.95
    assert np.mean([read(ENERGY, noise(i, blur).clip(lowest)) == 0 for i in range(200)]) > 0.95


@pytest.mark.parametrize(("height", "start"), [(3.5, 12), (20, 19)])
def test_a_faint_broad_or_a_strong_narrow_peak_past_a_gap_counts(read, height, start):
    signal = 100.0 * (ENERGY < 3) + height * ((start < ENERGY) & (ENERGY < 20))
    assert read(ENERGY, signal + noise(0)) == pytest.approx(20, rel=0.03)


def test_the_sparse_tail_of_a_histogram_is_not_noise():
    rng = np.random.default_rng(0)
    values, edges = np.histogram(rng.exponential(2, 3000), 500, weights=rng.lognormal(0, 1, 3000))
    assert in_a_table(edges[1:], values) == edges[-1]


def test_only_a_blank_cutoff_is_read_off_the_spectrum():
    spectra = {"energy_mev": [[1, 2, 3, 4]] * 3, "spectrum": [[9, 8, 7, 0], [9, 8, 7, 0], None]}
    table = pd.DataFrame({"E_max (MeV)": [2.5, np.nan, np.nan], **spectra})
    np.testing.assert_array_equal(with_cutoffs(table)["E_max (MeV)"], [2.5, 3, np.nan])
