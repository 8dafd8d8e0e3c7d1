"""A table of shots, seen through a problem."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loopctl.optimiser.prior import load_ensemble
from loopctl.optimiser.responses import outcomes_in_use
from loopctl.optimiser.space import Floats, Indices, Mask
from loopctl.problem import Observation, Problem
from loopctl.record.table import shot_table
from loopctl.replay.levels import distinct_rows, intended
from loopctl.replay.rows import counted_by, order_of_firing, shot_numbers, usable_rows
from surrogate.examples import check_model_units
from surrogate.notices import Notices
from surrogate.tables import check_units, find_columns, find_header, has_column, read_table
from surrogate.tables.headers import numeric_headers, word
from surrogate.tables.status import failed_rows, measured_values

logger = Notices(__name__)

_BOUNDS = ("saturated", "undetected")


@dataclass(frozen=True)
class ShotLog:
    """The `n` shots of a log that can be used, in the order in which they were fired."""

    source: str
    problem: Problem
    rows: int  # all that the file holds
    numbers: NDArray[np.int64]  # [n]: the log's own shot numbers, or else rows counted from 1
    counted_by: str  # "shot", or "row" where the log has shot numbers that cannot be used
    setpoints: Floats  # [n, knobs]
    readbacks: Floats  # [n, knobs]
    context: Floats  # [n, context]
    outcomes: dict[str, Floats]  # each [n]; NaN where unmeasured
    failed: Mask
    extras: dict[str, NDArray[Any]]  # spectra with their axes, and the names of mere bounds

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def grouping(self) -> tuple[Floats, Indices]:
        """The `[s, knobs]` settings in the order first fired, and each shot's index among them."""
        return distinct_rows(self.setpoints)

    def named(self, setting: Floats) -> dict[str, float]:
        return dict(zip(self.problem.knobs, setting.tolist(), strict=True))

    def values(self, text: str) -> Floats:
        """An expression of knobs, context and outcomes, at each shot."""
        columns = dict(zip(self.problem.knobs, self.readbacks.T, strict=True))
        columns |= dict(zip(self.problem.context, self.context.T, strict=True))
        known = self.problem.constants | columns | self.outcomes
        return np.broadcast_to(self.problem.expression(text).evaluate(known), len(self))

    def observations(self, rows: slice) -> Iterator[Observation]:
        """Shots as the optimiser is told them. Their ids are their places in this log."""
        knobs, context, names = self.problem.knobs, self.problem.context, list(self.outcomes)
        measured = np.column_stack([self.outcomes[name][rows] for name in names]).tolist()
        arrays = (self.setpoints, self.readbacks, self.context, self.failed)
        for shot, outcomes, setpoint, readback, around, failed in zip(
            range(len(self))[rows], measured, *(a[rows].tolist() for a in arrays), strict=True
        ):
            yield Observation(
                shot,
                dict(zip(knobs, setpoint, strict=True)),
                dict(zip(names, outcomes, strict=True)),
                None if readback == setpoint else dict(zip(knobs, readback, strict=True)),
                dict(zip(context, around, strict=True)) if context else None,
                failed=failed,
                **{name: column[shot] for name, column in self.extras.items()},
            )


def read_log_table(path: str | Path | pd.DataFrame, spectra: bool = True) -> pd.DataFrame:
    """A table, a history, or the record in a campaign's folder."""
    if isinstance(path, pd.DataFrame):
        table = path.reset_index(drop=True).rename(columns=str)
        table.attrs = {"source": "The table"} | path.attrs
        table.attrs.pop("lines", None)  # its rows may since have been sorted or filtered
        return _with_words_numbered(table)
    if not Path(path).is_dir():
        return _with_words_numbered(read_table(path, spectra))
    table = shot_table(Path(path), spectra)
    table.attrs["source"] = str(path)
    return table


def _with_words_numbered(table: pd.DataFrame) -> pd.DataFrame:
    """A history's knobs may be a choice of words. `attrs` lists those as `unordered`."""
    for name in table.attrs.get("knobs", ()):
        if pd.api.types.is_string_dtype(table[name]) and not numeric_headers(table[[name]]):
            codes, words = pd.factorize(table[name], sort=True)
            table[name] = np.where(codes < 0, np.nan, codes)
            table.attrs.setdefault("unordered", []).append(name)
            meanings = ", ".join(f"{code} is {text}" for code, text in enumerate(words))
            logger.info("The words of %s are numbered: %s.", name, meanings)
    return table


def needs_spectra(problem: Problem) -> bool:
    return any(outcome.spectrum for outcome in problem.outcomes.values())


def observations_from(path: str | Path, problem: Problem) -> list[Observation]:
    """Any log, as the observations that warm-start a search. It needs a column for each knob."""
    log = shot_log(read_log_table(path, needs_spectra(problem)), problem)
    return [replace(seen, earlier=True) for seen in log.observations(slice(None))]


def shot_log(table: pd.DataFrame, problem: Problem) -> ShotLog:
    """Pick the problem's columns. Rows that cannot be used are counted in a notice."""
    source, rows = table.attrs["source"], len(table)
    _check_units(table, problem)
    modelled = {word(name).casefold() for name in (*problem.setting_names, *problem.outcomes)}
    bookkeeping = table[[h for h in table.columns if word(h).casefold() not in modelled]]
    numbers = shot_numbers(bookkeeping)
    label = counted_by(bookkeeping, numbers)
    table = table.loc[order_of_firing(bookkeeping, numbers)]
    settings = find_columns(table, [*problem.knobs, *problem.context])
    usable = usable_rows(table, settings, problem)
    table, settings = table[usable], settings[usable]
    failed = failed_rows(table, modelled).to_numpy(bool)
    written = settings[list(problem.knobs)].to_numpy()
    setpoints, readbacks = written.copy(), written.copy()
    for index, name in enumerate(problem.knobs):
        if has_column(table, f"{name}_readback"):
            read = find_columns(table, [f"{name}_readback"]).to_numpy()[:, 0]
            readbacks[:, index] = np.where(np.isfinite(read), read, written[:, index])
        else:
            setpoints[:, index] = intended(written[:, index], table)
    outcomes = {name: np.where(failed, np.nan, y) for name, y in _outcomes(table, problem).items()}
    return ShotLog(
        source,
        problem,
        rows,
        (table.index + 1 if numbers is None else numbers[table.index]).to_numpy(np.int64),
        label,
        setpoints,
        readbacks,
        settings[list(problem.context)].to_numpy(),
        outcomes,
        failed,
        _extras(table, problem),
    )


def _check_units(table: pd.DataFrame, problem: Problem) -> None:
    """The prior's outcomes are not checked, since the shots fix their scale."""
    units = {f"{name}_readback": knob.unit for name, knob in problem.knobs.items()}
    for section in (problem.knobs, problem.context, problem.outcomes):
        units |= {name: item.unit for name, item in section.items()}
    check_units(table, {name: unit for name, unit in units.items() if unit}, "the campaign's")
    if prior := problem.prior:
        ensemble = load_ensemble(prior.model)
        as_they_are = [name for name in ensemble.inputs if prior.inputs.get(name, name) == name]
        check_model_units(table, as_they_are, ensemble.card.provenance)


def _outcomes(table: pd.DataFrame, problem: Problem) -> dict[str, Floats]:
    needed = outcomes_in_use(problem)
    outcomes = {}
    for name, outcome in problem.outcomes.items():
        derivable = outcome.spectrum and "spectrum" in table
        if has_column(table, name) or (name in needed and not derivable):
            outcomes[name] = measured_values(table, name)
        else:
            outcomes[name] = np.full(len(table), np.nan)
    return outcomes


def _extras(table: pd.DataFrame, problem: Problem) -> dict[str, NDArray[Any]]:
    extras = {}
    if "spectrum" in table and needs_spectra(problem):
        find_header(table, "energy_mev")
        for name in ("spectrum", "energy_mev"):
            extras[name] = table[name].where(table["spectrum"].notna(), None).to_numpy()
    for name in _BOUNDS:
        if name in table and table[name].dtype.kind == "O":
            cells = table[name].fillna("").astype(str)
            extras[name] = np.fromiter((tuple(filter(None, c.split(","))) for c in cells), object)
    return extras
