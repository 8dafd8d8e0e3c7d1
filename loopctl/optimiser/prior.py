"""The prior: the ensemble seen through a campaign's knobs and its diagnostic."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pydantic import BaseModel

from loopctl.optimiser.mapping import PriorMapping
from loopctl.optimiser.responses import Response
from loopctl.optimiser.setup import Setup
from loopctl.optimiser.space import Floats
from loopctl.optimiser.spectra import summarise
from surrogate.arrays import Array, in_chunks
from surrogate.errors import InputError, did_you_mean
from surrogate.features import CUTOFF

if TYPE_CHECKING:
    from surrogate.ensemble import Ensemble

_SLOPE_STEP = 0.01
_SLOPE_MEMBERS = 2  # a slope takes a pass for each knob, and need not be exact
_UNDEFINED_SPREAD = 1e6  # where an expression gives no number
_CHUNK_ROWS = 96
_SPECTRUM_POINTS = 48
_ENERGY_STEP = 0.15  # in log energy: about the scatter of a cutoff from shot to shot
_WIDEST_WINDOW_MEV = (0.05, 2000.0)
_COUNT_FLOOR = 0.01  # of the highest count that the prior expects anywhere


class Alignment(BaseModel):
    """How the machine's settings and energies sit against the model's."""

    shift: tuple[float, ...]  # added to a point; the last entry is added to the log energy scale
    log_energy_scale: float = 0.0  # as the measured cutoffs give it
    count_floors: dict[str, float] = {}


class Layout(NamedTuple):
    """The columns of an outcome's prior rows: mean, doubt, the members' deviations, the slopes."""

    members: int
    slopes: tuple[int, ...]  # indices into `Alignment.shift`


def load_ensemble(model: str) -> "Ensemble":
    from surrogate.ensemble import Ensemble

    return Ensemble.load(None if model == "shipped" else model)


class Prior:
    """What the ensemble expects of each outcome at any point, and how far it can be wrong."""

    def __init__(self, setup: Setup, ensemble: "Ensemble", model: str) -> None:
        self.ensemble, self.model = ensemble, model
        self._rough = ensemble.thinned(_SLOPE_MEMBERS)
        self._space = setup.space
        self.mapping = PriorMapping(setup.problem, setup.space, ensemble)
        self._scalar = [r for name, r in setup.responses.items() if name in self.mapping.outputs]
        self._spectral = [
            response
            for response in setup.responses.values()
            if response.outcome.spectrum not in (None, "cutoff") and ensemble.has_spectrum
        ]
        if not self._scalar and not self._spectral:
            name = next(iter(setup.responses))
            raise InputError(
                f"outcomes.{name}: the model predicts none of the outcomes in use. "
                + (
                    "Train it with spectra, or remove [prior]."
                    if setup.responses[name].outcome.spectrum
                    else f'Say which output it is, as prior = "...". '
                    f"{did_you_mean(name, ensemble.outputs)}"
                )
            )
        expressions = [
            *self.mapping.inputs.values(),
            *(self.mapping.outputs[response.name] for response in self._scalar),
            self.mapping.spectrum_factor,
        ]
        used = {name for expression in expressions for name in expression.names}
        self.known = [index for index, name in enumerate(self._space.names) if name in used]
        self._sloped = [index for index in self.known if index in self._space.ordered]
        self._middle = np.array([np.mean(ensemble.domain[name]) for name in ensemble.inputs])
        members = len(ensemble.members(self._middle[None]))
        self.layouts = {r.name: Layout(members, tuple(self._sloped)) for r in self._scalar}
        for response in self._spectral:
            members = len(ensemble.member_spectra(self._middle[None], np.ones(1)))
            self.layouts[response.name] = Layout(members, (*self._sloped, self._space.size))

    @property
    def threshold(self) -> float:
        return self.ensemble.gate.threshold

    def _inputs(self, settings: Floats) -> Floats:
        inputs = self.mapping.physics_inputs(settings)
        return np.where(np.isfinite(inputs), inputs, self._middle)

    def spread(self, settings: Floats) -> Floats:
        """What the gate judges, at `[n, size]` settings."""
        spread = self.ensemble.gate.judge(self.mapping.physics_inputs(settings)).spread
        return np.asarray(np.fmin(spread, _UNDEFINED_SPREAD), float)

    def blame(self, settings: Floats) -> list[str]:
        return [
            str(name)
            for name in self.ensemble.gate.judge(self.mapping.physics_inputs(settings)).blame
        ]

    def log_cutoffs(self, points: Floats, alignment: Alignment) -> Floats | None:
        """The model's own cutoffs, if it has any."""
        if CUTOFF not in self.ensemble.outputs:
            return None
        inputs = self._inputs(self._space.to_settings(self._shifted(points, alignment)))
        means = self.ensemble.mean(inputs)[:, self.ensemble.outputs.index(CUTOFF)]
        return np.asarray(
            np.log(np.maximum(self.ensemble.scales[CUTOFF].inverse(means), 1e-6)), float
        )

    def count_floors(self, points: Floats, alignment: Alignment) -> dict[str, float]:
        """Counts too small to tell from none. They turn the cliff at the cutoff into a slope."""
        settings = self._space.to_settings(points)
        counts = {
            response.name: self._from_spectra(self.ensemble, response, settings, alignment)[1]
            for response in self._spectral
            if response.outcome.spectrum == "count" and response.log
        }
        return {name: _COUNT_FLOOR * float(each.mean(0).max()) for name, each in counts.items()}

    def _shifted(self, points: Floats, alignment: Alignment) -> Floats:
        # Beyond a knob's range, the expressions may have no meaning.
        shifted = points + alignment.shift[:-1]
        return np.clip(shifted, np.minimum(points, 0), np.maximum(points, 1))

    def rows(self, points: Floats, alignment: Alignment) -> dict[str, Floats]:
        """For each outcome that the prior knows, `[n, columns]` as its `Layout` lists them."""
        count = len(points)
        centres = self._shifted(points, alignment)
        steps = np.where(centres[:, self._sloped] > 1 - _SLOPE_STEP, -_SLOPE_STEP, _SLOPE_STEP)
        probes = np.tile(centres, (1 + len(self._sloped), 1, 1))
        for probe, index in enumerate(self._sloped):
            probes[1 + probe, :, index] += steps[:, probe]
        settings = self._space.to_settings(probes.reshape(-1, self._space.size))
        inputs = self._inputs(settings)
        means, members, spread = in_chunks(self._evaluate, inputs[:count], _CHUNK_ROWS)
        doubt = 1 - self.threshold / np.maximum(spread, self.threshold)
        unshifted = (points + alignment.shift[:-1] - centres)[:, self._sloped]

        def columns(mean: Floats, members: Floats, probed: Floats, *energy_slope: Floats) -> Floats:
            probed = probed.reshape(-1, count)
            slopes = (probed[1:] - probed[0]).T / steps
            deviations = (members - members.mean(0)).T / math.sqrt(max(len(members) - 1, 1))
            mean = mean + (slopes * unshifted).sum(1)
            rows: Floats = np.column_stack([mean, doubt, deviations, slopes, *energy_slope])
            return np.where(np.isfinite(rows), rows, 0)

        rows = {}
        probed = self._rough.mean(inputs) if self._scalar else means
        for response in self._scalar:
            rows[response.name] = columns(
                self._from_outputs(response, settings[:count], means),
                self._from_outputs(response, settings[:count], members.swapaxes(0, 1)),
                self._from_outputs(response, settings, probed),
            )
        for response in self._spectral:
            floor = alignment.count_floors.get(response.name, 0)
            values, rough = (
                _on_scale(response, self._from_spectra(model, response, where, alignment) + floor)
                for model, where in ((self.ensemble, settings[:count]), (self._rough, settings))
            )
            lower, middle, higher = values.mean(1)
            energy_slope = (higher - lower) / (2 * _ENERGY_STEP)
            rows[response.name] = columns(middle, values[1], rough[1].mean(0), energy_slope)
        return rows

    def _evaluate(self, inputs: Array) -> tuple[Array, Array, Array]:
        """Means `[n, k]`, members `[n, m, k]` and spread `[n]`, from one pass."""
        belief, deviations = self.ensemble.scalars.evaluate(inputs)
        members = belief.mean + belief.epistemic_sd * deviations
        return belief.mean, members.swapaxes(0, 1), belief.spread

    def _from_outputs(self, response: Response, settings: Floats, outputs: Array) -> Floats:
        """`[..., n, k]` outputs of the ensemble to `[..., n]` values of an outcome."""
        expression = self.mapping.outputs[response.name]
        values = self._space.columns(settings)
        for index, name in enumerate(self.ensemble.outputs):
            if name in expression.names:
                column, scale = outputs[..., index].astype(float), self.ensemble.scales[name]
                if scale.log and response.log and expression.text == name:
                    return np.asarray(column)
                values[name] = np.exp(np.minimum(column, 200)) if scale.log else column
        return _on_scale(response, expression.evaluate(values) + np.zeros(outputs.shape[:-1]))

    def _from_spectra(
        self, ensemble: "Ensemble", response: Response, settings: Floats, alignment: Alignment
    ) -> Floats:
        """`[3, m, n]` values of an outcome, at a lower, the likeliest and a higher energy scale."""
        low, high = np.clip(response.window_mev, *_WIDEST_WINDOW_MEV)
        margin = math.exp(2.5 * _ENERGY_STEP)
        energy_mev = np.geomspace(low / margin, high * margin, _SPECTRUM_POINTS)
        scale = math.exp(alignment.log_energy_scale + alignment.shift[-1])
        spectra = ensemble.member_spectra(self._inputs(settings), energy_mev / scale)
        factor = self.mapping.spectrum_factor.evaluate(self._space.columns(settings))
        spectra = spectra * np.reshape(factor / scale, (-1, 1))
        values = np.array(
            [
                summarise(response.outcome, response.window_mev, energy_mev * gain, spectra / gain)
                for gain in np.exp(_ENERGY_STEP * np.arange(-2, 3))
            ]
        )
        # An empty window has no mean or spread: take it for a wide one at the window's low end.
        values = np.nan_to_num(values, nan=low if response.outcome.spectrum == "mean" else 1.0)
        blurred: Floats = (values[:-2] + 2 * values[1:-1] + values[2:]) / 4
        return blurred


def _on_scale(response: Response, values: Floats) -> Floats:
    return np.log(np.maximum(values, 1e-100)) if response.log else values
