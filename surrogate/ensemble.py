"""The trained surrogate. It runs on numpy, and on torch when it is given tensors."""

import logging
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from surrogate.arrays import Array, Floats, in_chunks, namespace, under_prefix
from surrogate.calibration import LEVEL, calibrated_noise, half_width
from surrogate.errors import InputError
from surrogate.examples import Examples, Table, as_frame, check_model_units
from surrogate.features import CUTOFF, FLUX, PHYSICS_INPUTS, WAVELENGTH, InputMap
from surrogate.gate import Gate
from surrogate.plasma import STANDARD_WAVELENGTH_UM
from surrogate.scalars import Belief, ScalarBranches
from surrogate.spectrum_branch import COARSE_SPEEDS, SpectrumBranch, SpectrumForecast, fusion
from surrogate.storage import SHIPPED_MODEL, Card, fingerprint, load_model, save_model, weights_path
from surrogate.tables import find_columns, has_column, place, source_of

logger = logging.getLogger(__name__)

_ONE_DIMENSION_NOTE = "These are 1D PIC values: 2D runs and experiments give lower cutoffs."
_CHUNK_ROWS, _CHUNK_SPECTRA, _CHUNK_COARSE_CURVES = 512, 16, 512
_BY_MEMBER = ("networks.", "spectrum.router.", "spectrum.experts.")
_OF_TUNING = ("correction.", "tuned_", "untuned.")
_NO_SPECTRUM = "This model predicts no spectrum. Train one on a table with a column 'spectrum'."


class Ensemble:
    """A calibrated deep ensemble, with its gate.

    Methods that take `x` want `[n, d]` settings in the user's units and the order of `inputs`.
    Given a tensor they return tensors, with gradients; given anything else, numpy arrays.
    """

    def __init__(self, card: Card, arrays: Mapping[str, Floats]) -> None:
        self.arrays = dict(arrays)
        self.hash = fingerprint(card, arrays)
        self.card = card.model_copy(update={"hash": self.hash})
        self.inputs, self.outputs = card.inputs, card.outputs
        self.domain, self.constants, self.scales = card.domain, card.constants, card.scales
        shape = under_prefix("spectrum", arrays)
        self.has_spectrum = bool(shape)
        self._spectrum = SpectrumBranch(shape) if shape else None
        self.input_map = InputMap(card.domain, card.scales, card.constants, card.features)
        self.scalars = ScalarBranches(self.input_map, arrays)
        threshold = float(arrays["calibration.threshold"][0])
        self.gate = Gate(self.input_map, lambda x: self.belief(x).spread, threshold)

    @classmethod
    def load(cls, path: str | PathLike[str] | None = None) -> "Ensemble":
        """Read a model's folder. Without one, the shipped model of 1D PIC runs."""
        return cls(*load_model(SHIPPED_MODEL if path is None else Path(path)))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as a folder, replacing a model that is there."""
        save_model(Path(path), self.card, self.arrays)

    @property
    def is_shipped(self) -> bool:
        """Whether this is the package's own model, or a copy of it."""
        return weights_path(SHIPPED_MODEL, self.hash).is_file()

    @property
    def is_standard(self) -> bool:
        """Whether its inputs are the five of the standard problem, in any order."""
        return set(self.inputs) == set(PHYSICS_INPUTS)

    @property
    def is_fine_tuned(self) -> bool:
        """Whether it has been corrected to another truth than its runs."""
        return "fine_tunes" in self.card.provenance

    def untuned(self) -> "Ensemble":
        """The model as it was before any fine-tuning."""
        if not self.is_fine_tuned:
            return self
        if "untuned" not in self.card.provenance:
            raise InputError(
                "This model was fine-tuned by a loopctl before 0.4.0, which kept no way back. "
                "Use the one it came from."
            )
        kept = {name: a for name, a in self.arrays.items() if not name.startswith(_OF_TUNING)}
        card = Card.model_validate(self.card.provenance["untuned"])
        return Ensemble(card, kept | under_prefix("untuned", self.arrays))

    @property
    def notes(self) -> list[str]:
        """What a reader of its predictions must know about where they come from."""
        if not self.is_fine_tuned:
            return [_ONE_DIMENSION_NOTE] * self.is_shipped
        origin = self.card.provenance
        tuned = origin["tuned_outputs"] + ["the spectrum"] * origin.get("tuned_spectrum", False)
        notes = [f"Fine-tuned on {origin['tuned_on']['name']}: {', '.join(tuned)}."]
        rest = [name for name in self.outputs if name not in tuned]
        if self.has_spectrum and not origin.get("tuned_spectrum", True):
            rest.append(
                "the spectrum's shape and height" if FLUX in rest else "the spectrum's shape"
            )
        is_1d = any(solver.startswith("loopctl-pic") for solver in self.solvers)
        source = "1D PIC runs" if is_1d else "the original model"
        return notes + [f"Not tuned, and so still as in {source}: {', '.join(rest)}."] * bool(rest)

    @property
    def solvers(self) -> list[str]:
        """The solvers that its tables of runs named."""
        tables = self.card.provenance.get("tables", [])
        return sorted({solver for table in tables for solver in table.get("solvers", ())})

    def described(self, **entries: Any) -> "Ensemble":
        """The same model, with other `provenance` or `test_figures` on its card."""
        return Ensemble(self.card.model_copy(update=entries), self.arrays)

    @property
    def size(self) -> int:
        """The number of members."""
        return len(self.arrays["networks.weight0"]) // len(self.outputs)

    def thinned(self, members: int) -> "Ensemble":
        """The first few members alone: cheaper and rougher, with no calibration."""
        arrays = self.arrays | {
            name: array[: len(array) // self.size * members]
            for name, array in self.arrays.items()
            if name.startswith(_BY_MEMBER)
        }
        if "correction.draws" in arrays:
            arrays["correction.draws"] = arrays["correction.draws"][..., :members]
        return Ensemble(self.card, arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ensemble, (self.card, self.arrays)

    def __repr__(self) -> str:
        return f"Ensemble({', '.join(self.inputs)} -> {', '.join(self.outputs)}; {self.hash})"

    def _checked(self, x: Array) -> Array:
        if namespace(x) is np:
            x = np.asarray(x, np.float64)
        if x.ndim != 2 or x.shape[1] != len(self.inputs):
            raise InputError(
                f"The settings have shape {tuple(x.shape)}. Give a row for each setting, with "
                f"the columns {', '.join(self.inputs)}."
            )
        return x

    def belief(self, x: Array) -> Belief:
        """Mean, epistemic and noise deviations on the model's scale, and the gate's spread."""
        x = self._checked(x)
        if namespace(x) is not np:
            return self.scalars.evaluate(x)[0]
        return Belief(*in_chunks(lambda rows: self.scalars.evaluate(rows)[0], x, _CHUNK_ROWS))

    def mean(self, x: Array) -> Array:
        """The `[n, k]` mean on the model's scale. Faster than `belief`."""
        x = self._checked(x)
        if namespace(x) is not np:
            return self.scalars.mean(x)
        return in_chunks(lambda rows: (self.scalars.mean(rows),), x, _CHUNK_ROWS)[0]

    def members(self, x: Array) -> Array:
        """`[m, n, k]` on the model's scale. Their sample deviation is the calibrated one."""

        def by_row(rows: Array) -> tuple[Array]:
            belief, deviations = self.scalars.evaluate(rows)
            return ((belief.mean + belief.epistemic_sd * deviations).swapaxes(0, 1),)

        x = self._checked(x)
        (members,) = in_chunks(by_row, x, _CHUNK_ROWS) if namespace(x) is np else by_row(x)
        return members.swapaxes(0, 1)

    def noise_sd(self, x: Array) -> Array:
        """`[n, k]` run-to-run scatter on the model's scale."""
        return self.belief(x).noise_sd

    @property
    def spectrum_branch(self) -> SpectrumBranch:
        """The branch that predicts spectra. An error if the model has none."""
        if self._spectrum is None:
            raise InputError(_NO_SPECTRUM)
        return self._spectrum

    def cutoff_and_flux(self, values: Array) -> tuple[Array, Array]:
        """The logarithms of those two among `[..., k]` outcomes, kept within reason."""
        xp = namespace(values)
        if CUTOFF not in self.outputs:
            raise InputError(_NO_SPECTRUM)
        cutoff = values[..., self.outputs.index(CUTOFF)]
        if not self.scales[CUTOFF].log:
            cutoff = xp.log(xp.clip(cutoff, 1e-6, None))
        has_flux = FLUX in self.outputs
        flux = values[..., self.outputs.index(FLUX)] if has_flux else xp.zeros_like(cutoff)
        return xp.clip(cutoff, -14.0, 14.0), xp.clip(flux, -80.0, 80.0)

    def member_spectra(self, x: Array, energy_mev: Array) -> Array:
        """`[m, n, e]` dN/dE at `[e]` energies, each true to its member's cutoff and flux."""
        branch, x = self.spectrum_branch, self._checked(x)
        xp = namespace(x)
        energy = np.asarray(energy_mev) if xp is np else xp.as_tensor(energy_mev).to(x)

        def by_row(rows: Array) -> tuple[Array]:
            cutoff, flux = self.cutoff_and_flux(self.members(rows))
            components, height, _ = branch.shapes(self.input_map.expand(rows))
            curves = branch.curves(components, coarse=True)
            logged = branch.place(curves, height, cutoff, flux, energy)
            return (xp.exp(xp.clip(logged + fusion(energy, cutoff), None, 80.0)).swapaxes(0, 1),)

        if xp is np:
            return in_chunks(by_row, x, _CHUNK_COARSE_CURVES // self.size)[0].swapaxes(0, 1)
        return xp.cat([by_row(rows)[0] for rows in x.split(256)]).swapaxes(0, 1)

    def spectra(self, x: Array, energy_mev: Array) -> SpectrumForecast:
        """The spectrum of one new run, with its band, at `[e]` or `[n, e]` energies. In numpy."""
        branch, x = self.spectrum_branch, self._checked(np.asarray(x))
        energy = np.broadcast_to(np.asarray(energy_mev, float), (len(x), np.shape(energy_mev)[-1]))
        w = branch.weights.arrays

        def by_row(index: Array) -> tuple[Floats, Floats]:
            cutoff, flux = self.cutoff_and_flux(self.members(x[index]))
            expanded = self.input_map.expand(x[index])
            centre, disagreement, head = branch.summarise(expanded, cutoff, flux, energy[index])
            noise = calibrated_noise(branch.log_noise(head, cutoff.mean(0), energy[index]), w)
            return centre, np.sqrt(noise + w["gain"] * disagreement)

        centre, sd = in_chunks(by_row, np.arange(len(x)), _CHUNK_SPECTRA)
        belief = self.belief(x)
        cutoff, higher = self.cutoff_and_flux(
            np.stack([belief.mean, belief.mean + belief.total_sd])
        )[0]
        cutoff_dof = self.arrays["calibration.dof"][self.outputs.index(CUTOFF)]
        return SpectrumForecast(
            energy, centre, sd, float(w["dof"][0]), cutoff, higher - cutoff, float(cutoff_dof)
        )

    def settings(self, table: Table) -> Floats:
        """A table's inputs as `[n, d]`, checked."""
        frame = as_frame(table, spectrum_files=False)
        check_model_units(frame, self.inputs, self.card.provenance)
        x: Floats = find_columns(frame, self.inputs, complete=True).to_numpy()
        for name, column in zip(self.inputs, x.T, strict=True):
            may_be_zero = self.domain[name][0] <= 0 or name == "preplasma_um"
            wrong = column < 0 if may_be_zero else column <= 0
            if name in PHYSICS_INPUTS and self.domain[name][0] >= 0 and wrong.any():
                raise InputError(
                    f"{source_of(frame)}, {place(frame, frame.index[wrong.argmax()])}: {name} is "
                    f"{column[wrong][0]:g}, which is not physical. Give a positive value."
                )
        self.warn_of_constants(frame)
        return x

    def check_units(self, frame: pd.DataFrame) -> None:
        """Refuse a table that states another unit for an input or an outcome than the model's."""
        check_model_units(frame, [*self.inputs, *self.outputs], self.card.provenance)

    def warn_of_constants(self, frame: pd.DataFrame) -> None:
        """Say which of a table's columns differ from what the model has to assume."""
        for name, value in self.contradicted_constants(frame).items():
            logger.warning("%s was always %g in training: predictions ignore it.", name, value)

    def contradicted_constants(self, frame: pd.DataFrame) -> dict[str, float]:
        """What was constant in training but has another value in some row of `frame`."""
        assumed = {WAVELENGTH: STANDARD_WAVELENGTH_UM} if self.is_standard else {}
        return {
            name: value
            for name, value in (assumed | self.constants).items()
            if has_column(frame, name)
            and not np.allclose(find_columns(frame, [name]).dropna(), value, atol=0)
        }

    def interval(self, belief: Belief, level: float = LEVEL) -> tuple[Floats, Floats]:
        """The `[n, k]` ends, on the model's scale, of the interval that holds one new run."""
        reach = half_width(self.arrays["calibration.dof"], level) * belief.total_sd
        return belief.mean - reach, belief.mean + reach

    def in_units(self, values: Floats) -> Floats:
        """`[..., k]` outcomes from the model's scale to the user's. Below detection is zero."""
        columns = []
        for k, name in enumerate(self.outputs):
            scale, column = self.scales[name], values[..., k]
            restored = scale.inverse(np.minimum(column, 700.0) if scale.log else column)
            columns.append(np.where(scale.log & (restored < 1.001 * scale.floor), 0.0, restored))
        return np.stack(columns, -1)

    def predict(self, table: Table, level: float = LEVEL, spectra: bool = False) -> pd.DataFrame:
        """The inputs; `Y`, `Y_lo` and `Y_hi` for each outcome; and the gate's verdict.

        With `spectra`, also the array columns `energy_mev`, `spectrum` and its `_lo` and `_hi`.
        """
        if not 0 < level < 1:
            raise InputError(f"The level is {level}. Give a share between 0 and 1, such as 0.95.")
        frame = as_frame(table, spectrum_files=False)
        x = self.settings(frame)
        belief = self.belief(x)
        columns: dict[str, Any] = dict(zip(self.inputs, x.T, strict=True))
        columns |= dict(find_columns(frame, [c for c in self.constants if has_column(frame, c)]))
        values = [self.in_units(each) for each in (belief.mean, *self.interval(belief, level))]
        for k, name in enumerate(self.outputs):
            for suffix, value in zip(("", "_lo", "_hi"), values, strict=True):
                columns[name + suffix] = value[:, k]
        verdicts = self.gate.verdicts(x, belief.spread)
        judged = {
            "in_distribution": verdicts.admitted,
            "spread": verdicts.spread.astype(np.float64),
            "blame": verdicts.blame,
        }
        # A user's own column keeps its name.
        columns |= {"gate_" * (name in columns) + name: value for name, value in judged.items()}
        if spectra:
            columns |= self._spectrum_columns(x, belief, level)
        return pd.DataFrame(columns, index=frame.index)

    def _spectrum_columns(self, x: Floats, belief: Belief, level: float) -> dict[str, list[Floats]]:
        reach = np.exp(self.cutoff_and_flux(self.interval(belief, level)[1])[0])
        forecast = self.spectra(x, 1.05 * reach[:, None] * COARSE_SPEEDS**2)
        curves = (forecast.energy_mev, forecast.values(), *forecast.band(level))
        names = ("energy_mev", "spectrum", "spectrum_lo", "spectrum_hi")
        return {name: list(curve) for name, curve in zip(names, curves, strict=True)}

    def runs(self) -> pd.DataFrame:
        """The training and calibration rows, scalars only: what a later fit must not forget."""
        x, y, split = (self.arrays[f"runs.{name}"] for name in ("x", "y", "split"))
        return Examples(
            self.inputs, self.outputs, x, y, split.astype(int), np.arange(len(x))
        ).frame()
