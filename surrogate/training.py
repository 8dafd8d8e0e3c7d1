"""Training an ensemble on any table."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from surrogate.arrays import Floats, under_prefix, with_prefix
from surrogate.calibration import noise_share
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.evaluation import SpectrumTruth, evaluate, on_scale, outcome_figures
from surrogate.examples import (
    CALIBRATION,
    TEST,
    TRAIN,
    Examples,
    Table,
    as_frame,
    choose_columns,
    describe_table,
    read_examples,
    read_split,
    set_constants_aside,
    setting_groups,
    table_names,
    tables_of,
)
from surrogate.features import CUTOFF, InputMap, applicable_features
from surrogate.fitting import Effort, plan_effort
from surrogate.further_rows import read_further_rows
from surrogate.progress import ShowProgress
from surrogate.recall import runs_with_spectra
from surrogate.scalar_training import fit_scalars
from surrogate.scale import input_scale, log_scale, output_scale
from surrogate.solvers import solvers_agree
from surrogate.spectrum_branch import fusion
from surrogate.spectrum_runs import SpectrumRuns
from surrogate.spectrum_tables import has_shape, has_spectra, read_spectra, with_cutoffs
from surrogate.spectrum_training import MAX_SPECTRA, calibrate_band, fit_spectrum
from surrogate.storage import Card
from surrogate.tables import find_header, source_of

logger = logging.getLogger(__name__)

ENOUGH_CALIBRATION_ROWS = 100
MIN_SETTINGS, MIN_SPECTRA = 12, 20
MAX_ROWS, MAX_INPUTS, MAX_OUTPUTS = 200_000, 50, 16
REJECTED_SHARE = 0.05
_ROWS_FOR_ONE_HOLD_OUT = 1000
_SCORED_SPECTRA = 100


def train(
    table: Table,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    spectra: bool = True,
    seed: int = 0,
    effort: str | float = "normal",
    progress: ShowProgress | None = None,
    *,
    start: Ensemble | None = None,
    device: str = "cpu",
    rejected_share: float = REJECTED_SHARE,
    physics_features: bool = True,
) -> Ensemble:
    """Train, calibrate and test an ensemble.

    A `split` column (train, calibration, test, repeat) is honoured. `effort` is low, normal, high
    or a multiple of the normal number of steps. `start` is a model whose weights to go on from.
    The gate rejects at most `rejected_share` of in-domain settings.
    """
    plan = plan_effort(effort, seed, device, progress)
    if not 0.001 <= rejected_share <= 0.5:
        raise InputError(f"The rejected share is {rejected_share}. Give one from 0.001 to 0.5.")
    parts = [as_frame(part, spectra) for part in tables_of(table)]
    frame = as_frame(parts)
    row_spectra = read_spectra(frame) if spectra and has_spectra(frame) else None
    if start is not None:
        inputs, outputs = inputs or start.inputs, outputs or start.outputs
    if row_spectra is not None:
        frame = with_cutoffs(frame)
    inputs, outputs = choose_columns(frame, inputs, outputs)
    if row_spectra is not None and CUTOFF not in outputs:
        if find_header(frame, CUTOFF) in [find_header(frame, name) for name in inputs + outputs]:
            raise InputError(f"To learn spectra, name the cutoff {CUTOFF!r} among the outputs.")
        logger.info("%s joins the outputs, as spectra are learned up to it.", CUTOFF)
        outputs = (*outputs, CUTOFF)

    examples = read_examples(frame, inputs, outputs)
    with_repeats = examples.where(examples.split != TEST)
    examples = _assign_calibration(examples.where(examples.split <= CALIBRATION), plan.rng)
    _check_size(examples, source_of(frame))
    examples, constants = set_constants_aside(examples)
    if start is not None and (start.inputs, start.outputs) != (examples.inputs, examples.outputs):
        start = None
    card = _describe(examples, constants, physics_features, start)
    input_map = InputMap(card.domain, card.scales, card.constants, card.features)
    earlier = {} if start is None else start.arrays
    arrays, held_out = fit_scalars(examples, input_map, card.scales, rejected_share, plan, earlier)
    arrays |= {"runs.x": examples.x, "runs.y": examples.y, "runs.split": examples.split * 1.0}
    ensemble = _separate_noise(Ensemble(card, arrays), with_repeats, earlier)
    of_spectrum: dict[str, Any] = {}
    if row_spectra is not None:
        ensemble, of_spectrum = _add_spectrum(ensemble, examples, row_spectra, held_out, plan)

    provenance = {
        "tables": [describe_table(part) for part in parts],
        "training_rows": int((examples.split == TRAIN).sum()),
        "calibration_rows": int((examples.split == CALIBRATION).sum()),
        "seed": seed,
        "effort": effort,
        "rejected_share": rejected_share,
        "loopctl": version("loopctl"),
    }
    figures = _test_figures(ensemble, parts, examples, held_out, of_spectrum)
    return ensemble.described(provenance=provenance, test_figures=figures)


def _separate_noise(ensemble: Ensemble, rows: Examples, earlier: Mapping[str, Floats]) -> Ensemble:
    """Let repeated settings say how much of the unexplained scatter is noise. Intervals stay."""
    x = rows.x[:, [rows.inputs.index(name) for name in ensemble.inputs]]
    groups = setting_groups(x)
    _, first, count = np.unique(groups, return_index=True, return_counts=True)
    repeated = count[groups] > 1
    noise_sd = ensemble.noise_sd(x[first[groups[repeated]]])
    shares = [
        noise_share(on_scale(ensemble, k, y[repeated]), groups[repeated], noise_sd[:, k])
        for k, y in enumerate(rows.y.T)
    ]
    name = "calibration.noise_share"
    found = np.array(shares, np.float32) if min(shares) < 1 else earlier.get(name)
    return ensemble if found is None else Ensemble(ensemble.card, ensemble.arrays | {name: found})


def _add_spectrum(
    ensemble: Ensemble, examples: Examples, spectra: "pd.Series", held_out: Floats, effort: Effort
) -> tuple[Ensemble, dict[str, Any]]:
    """The ensemble with a spectrum branch, and its figures on the rows held out to calibrate it."""
    usable = has_shape(examples, spectra)
    if usable.sum() < MIN_SPECTRA:
        logger.warning(
            "Only %d rows have a spectrum with signal, and %d are needed: the model predicts none.",
            usable.sum(),
            MIN_SPECTRA,
        )
        return ensemble, {}
    held = usable & (examples.split == CALIBRATION) & np.isfinite(held_out).all(1)
    if held.sum() < MIN_SPECTRA:
        groups = setting_groups(examples.x)
        order = np.argsort(effort.rng.permutation(groups.max() + 1)[groups])
        held[order[usable[order]][: usable.sum() // 5]] = True
    trained = usable & ~held
    trained = effort.rng.permutation(np.flatnonzero(trained))[:MAX_SPECTRA]
    arrays = fit_spectrum(SpectrumRuns.of(ensemble, examples.where(trained), spectra), effort)
    # After cross-validation the members have seen every row, so centre them on the folds' means.
    members = ensemble.members(examples.x[held])
    members += np.nan_to_num(held_out[held] - members.mean(0))
    runs = SpectrumRuns.of(ensemble, examples.where(held), spectra)
    cutoff, flux = ensemble.cutoff_and_flux(members)
    arrays |= calibrate_band(arrays, runs, cutoff, flux)
    ensemble = Ensemble(ensemble.card, ensemble.arrays | with_prefix("spectrum", arrays))

    branch, few = ensemble.spectrum_branch, slice(_SCORED_SPECTRA)
    truth = SpectrumTruth.on_axis(runs.spectra[few], runs.cutoff_mev[few], branch.floor)
    centre = branch.summarise(runs.expanded[few], cutoff[:, few], flux[:, few], truth.energy_mev)[0]
    values = np.exp(centre + fusion(truth.energy_mev, cutoff[:, few].mean(0)))
    return ensemble, {"spectrum": truth.score(values)}


def _test_figures(
    ensemble: Ensemble,
    parts: list[pd.DataFrame],
    examples: Examples,
    held_out: Floats,
    of_spectrum: dict[str, Any],
) -> dict[str, Any]:
    """Figures on each table's test rows. Without any, those of the rows held out to calibrate."""
    figures = {
        name: evaluate(ensemble, part)
        for name, part in zip(table_names(parts), parts, strict=True)
        if (read_split(part) == TEST).sum() > 1
    }
    outcomes = {
        name: outcome_figures(ensemble, k, examples.y[:, k], held_out)
        for k, name in enumerate(ensemble.outputs)
    }
    method = "calibration rows" if (examples.split == CALIBRATION).any() else "cross-validation"
    return figures or {
        method: {
            "rows": int(np.isfinite(held_out[:, 0]).sum()),
            "outcomes": outcomes,
            **of_spectrum,
        }
    }


def extend(
    ensemble: Ensemble,
    table: Table,
    seed: int = 0,
    effort: str | float = "low",
    progress: ShowProgress | None = None,
    *,
    spectra: bool = True,
    rejected_share: float | None = None,
    **options: Any,
) -> Ensemble:
    """The model retrained on its own runs and on further ones of the same kind.

    The domain and the gate grow to take in the new runs. The spectrum's shape is learned anew
    if `spectra` and enough of them have one, and otherwise kept. The gate keeps its
    `rejected_share` unless one is given. `options` go to `train`.
    """
    frame = as_frame(table, spectra)
    _check_same_kind(ensemble, frame)
    new = read_further_rows(ensemble, frame)
    old, added = ensemble.runs(), new.frame()
    if spectra and ensemble.has_spectrum and has_spectra(frame):
        new_spectra = read_spectra(frame).loc[new.labels].dropna()
        if len(new_spectra) >= MIN_SPECTRA:
            old = runs_with_spectra(ensemble, np.random.default_rng(seed))
            added["energy_mev"] = new_spectra.map(lambda spectrum: spectrum.energy_mev)
            added["spectrum"] = new_spectra.map(lambda spectrum: spectrum.values)
    rows = pd.concat([old, added], ignore_index=True)
    rows = rows.drop_duplicates([*ensemble.inputs, *ensemble.outputs])
    if rows.index.max() < len(old):
        raise InputError(
            f"{source_of(frame)} adds nothing: each row lacks an input or an outcome, is a test or "
            "repeat row, or is in the model already. Give a table of new runs."
        )
    if rejected_share is None:
        rejected_share = ensemble.card.provenance.get("rejected_share", REJECTED_SHARE)
    options |= {"start": ensemble, "rejected_share": rejected_share}
    grown = train(rows, None, None, True, seed, effort, progress, **options)
    tables = [*ensemble.card.provenance.get("tables", []), describe_table(frame)]
    provenance = grown.card.provenance | {"tables": tables, "extends": ensemble.hash}
    kept = with_prefix("spectrum", under_prefix("spectrum", ensemble.arrays))
    arrays = grown.arrays if grown.has_spectrum else grown.arrays | kept
    # The stand-ins for the old spectra would flatter a score of the spectrum.
    figures = {
        method: {name: part for name, part in own.items() if name != "spectrum"}
        for method, own in grown.card.test_figures.items()
    }
    return Ensemble(grown.card, arrays).described(provenance=provenance, test_figures=figures)


def _check_same_kind(ensemble: Ensemble, frame: pd.DataFrame) -> None:
    if ensemble.is_fine_tuned:
        raise InputError(
            "This model is fine-tuned. Extend the one it came from (`model.untuned()` in Python), "
            "then tune again."
        )
    for name, value in ensemble.contradicted_constants(frame).items():
        raise InputError(
            f"{source_of(frame)}: {name} differs from {value:g}, its one value in the model's own "
            "runs. Train a new model on all the tables, or fine-tune this one."
        )
    for solver in describe_table(frame).get("solvers", ()):
        if ensemble.solvers and not any(solvers_agree(solver, own) for own in ensemble.solvers):
            raise InputError(
                f"{source_of(frame)} holds runs of {solver!r}, but the model was trained on "
                f"{' and '.join(map(repr, ensemble.solvers))}. Fine-tune it instead. If the two "
                "are known to agree, remove the column 'solver'."
            )


def _check_size(examples: Examples, source: str) -> None:
    for count, limit, what in (
        (len(examples.x), MAX_ROWS, "rows"),
        (len(examples.inputs), MAX_INPUTS, "inputs"),
        (len(examples.outputs), MAX_OUTPUTS, "outputs"),
    ):
        if count > limit:
            raise InputError(f"{source} has {count} {what}. Choose at most {limit} to train on.")
    trained = examples.where(examples.split == TRAIN)
    for name, column in zip(examples.outputs, trained.y.T, strict=True):
        measured = np.isfinite(column)
        settings = setting_groups(trained.x[measured]).max() + 1 if measured.any() else 0
        if settings < MIN_SETTINGS:
            raise InputError(
                f"{source} has {name!r} at {settings} different training settings. Training needs "
                f"at least {MIN_SETTINGS}, and 50 to be of use. Add rows, or fine-tune a model."
            )
        if np.ptp(column[measured]) == 0:
            raise InputError(
                f"{source}: {name!r} is always {column[measured][0]:g}, so there is nothing to "
                "learn. Choose other outputs with --outputs."
            )


def _assign_calibration(examples: Examples, rng: np.random.Generator) -> Examples:
    """Keep the table's calibration rows if they suffice. Else hold some out, or use folds."""
    if (examples.split == CALIBRATION).sum() >= ENOUGH_CALIBRATION_ROWS:
        return examples
    if not len(examples.x):
        return examples
    groups = setting_groups(examples.x)
    split = np.full(len(groups), TRAIN)
    if groups.max() >= _ROWS_FOR_ONE_HOLD_OUT:
        split[rng.permutation(groups.max() + 1)[groups] < min(0.15 * groups.max(), 2000)] = (
            CALIBRATION
        )
    return replace(examples, split=split)


def _describe(
    examples: Examples, constants: dict[str, float], physics_features: bool, start: Ensemble | None
) -> Card:
    """The domain, scales and features of the model that these rows will make."""
    scales, domain = {}, {}
    for name, column in zip(examples.inputs, examples.x.T, strict=True):
        scales[name] = input_scale(name, column)
        domain[name] = float(column.min()), float(column.max())
    for name, column in zip(examples.outputs, examples.y.T, strict=True):
        scales[name] = output_scale(name, column[np.isfinite(column)])
    features = applicable_features(examples.inputs, constants) if physics_features else ()
    if start is not None:
        # The weights fit the old scales. Only a floor may be new, for a first zero.
        columns = dict(zip(scales, [*examples.x.T, *examples.y.T], strict=True))
        for name, old in start.scales.items():
            lacks_floor = old.log and not old.floor and np.nanmin(columns[name]) <= 0
            scales[name] = log_scale(columns[name]) if lacks_floor else old
        constants, features = start.constants | constants, start.card.features
    return Card(
        inputs=examples.inputs,
        outputs=examples.outputs,
        domain=domain,
        constants=constants,
        scales=scales,
        features=features,
    )
