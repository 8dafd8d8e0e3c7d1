"""The latest spectrum, and the band in which the shots before it said that it would lie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopctl.campaign.observations import finite
from loopctl.monitor.digest import Digest
from loopctl.monitor.model import Model
from loopctl.optimiser.space import Floats, overlay
from loopctl.optimiser.spectra import MeasuredSpectrum
from loopctl.problem import Outcome
from loopctl.record.entries import Result
from loopctl.record.reader import Record
from surrogate.features import CUTOFF

_WITNESSES = 79  # so that the second lowest and the second highest bound 95%
_FEWEST_WITNESSES = 4
_SPARE = 12
_POINTS = 400
_FRACTIONS = np.linspace(0.15, 0.95, 24) ** 2  # of the cutoff, where two shapes are compared


class Band(NamedTuple):
    energy_mev: Floats
    middle: Floats
    low: Floats
    high: Floats
    level: float
    shots: int
    predicted: bool  # False: the earlier spectra as they were, for want of a model


class LatestSpectrum(NamedTuple):
    shot_id: int
    energy_mev: Floats
    measured: Floats
    band: Band | None


def _with_spectra(digest: Digest) -> list[Result]:
    """The latest shots that have a spectrum."""
    measured = (r for r in digest.results.values() if r.status == "ok" and r.spectrum is not None)
    return [result for result in measured if result.energy_mev is not None][-_WITNESSES - _SPARE :]


def latest_spectrum(digest: Digest, model: Model | None) -> LatestSpectrum | None:
    """Each earlier spectrum is carried to the latest shot's setting, as the ensemble directs.

    The machine's own energy scale, units and scatter are in those spectra, so the band needs no
    fit, and its ranks give its level.
    """
    results, spectra = _with_spectra(digest), []
    if not results:
        return None
    with Record(digest.folder) as record:
        for result in results:
            energy_mev, signal = record.array(result.energy_mev), record.array(result.spectrum)
            assert energy_mev is not None and signal is not None
            bins = slice(min(len(energy_mev), len(signal)))
            spectra.append(MeasuredSpectrum(energy_mev[bins], signal[bins], digest.file.diagnostic))
    latest = spectra[-1]
    # A blank frame is a dead shot, and says nothing of what a live one looks like.
    usable = [i for i, each in enumerate(spectra[:-1]) if np.count_nonzero(each.signal) > 1]
    band = None
    if len(usable) >= _FEWEST_WITNESSES and len(latest.signal) > 1:
        usable = [*usable[-_WITNESSES:], -1]
        band = _band([results[i] for i in usable], [spectra[i] for i in usable], model)
    return LatestSpectrum(results[-1].shot_id, latest.energy_mev, latest.signal, band)


def _band(
    results: Sequence[Result], spectra: Sequence[MeasuredSpectrum], model: Model | None
) -> Band:
    *witnesses, latest = spectra
    expected = _expected(results, model) if model else None
    cutoffs, shapes = expected or (np.ones(len(spectra)), np.ones((len(spectra), len(_FRACTIONS))))
    carried = []
    for spectrum, cutoff, shape in zip(witnesses, cutoffs, shapes, strict=False):
        ends_mev = spectrum.read(Outcome(spectrum="cutoff"), (0, np.inf))
        gain = np.interp(spectrum.energy_mev, _FRACTIONS * ends_mev, shapes[-1] / shape)
        carried.append((spectrum.energy_mev * cutoffs[-1] / cutoff, spectrum.signal * gain))
    energy_mev = latest.energy_mev[:: -(-len(latest.energy_mev) // _POINTS)]
    ranked = np.sort([np.interp(energy_mev, *each, right=0) for each in carried], axis=0)
    count = len(ranked)
    rank = max((count + 1) // 40, 1)
    ends = (ranked[count // 2], ranked[rank - 1], ranked[-rank])
    return Band(energy_mev, *ends, 1 - 2 * rank / (count + 1), count, expected is not None)


def _expected(results: Sequence[Result], model: Model) -> tuple[Floats, Floats] | None:
    """The ensemble's `[n]` cutoffs, and its `[n, fractions]` dN/dE at fractions of them."""
    ensemble = model.ensemble
    if ensemble is None or CUTOFF not in ensemble.outputs:
        return None
    settings = [
        overlay(
            model.through.tolist(),
            model.space.names,
            {**r.context, **r.setpoint, **finite(r.readback)},
        )
        for r in results
    ]
    inputs, factors = model.ensemble_inputs(np.array(settings))
    cutoffs = np.exp(ensemble.cutoff_and_flux(ensemble.mean(inputs))[0].astype(float))
    shapes = np.ones((len(results), len(_FRACTIONS)))
    if ensemble.has_spectrum:
        shapes = ensemble.spectra(inputs, cutoffs[:, None] * _FRACTIONS).values() * factors[:, None]
    return (cutoffs, shapes) if np.all(shapes > 0) and np.all(cutoffs > 0) else None
