"""A table of shots, seen through a problem."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loopctl.problem import Observation, Problem
from loopctl.record.table import shot_table
from loopctl.replay.levels import Floats, Indices, distinct_rows, levels
from loopctl.replay.roles import SHOT_NUMBER, TIME, word
from surrogate.errors import InputError
from surrogate.tables import (
    elapsed_seconds,
    find_columns,
    find_header,
    has_column,
    place,
    read_table,
)

logger = logging.getLogger(__name__)

_FAILED = r"fail(ed|ure)?|fault|error|no.?data|bad|invalid|misfire|dead"
_UNFIRED = (
    r"pending|withdrawn|refused|lost|interlock|out.of.targets|not evaluated|ignored|cancell?ed"
    r"|running|candidate|staged|abandoned|stale"
)
_BOUNDS = ("saturated", "undetected")


@dataclass(frozen=True)
class ShotLog:
    """The `n` shots of a log that can be used, in the order in which they were fired."""

    source: str
    problem: Problem
    rows: int  # all that the file holds
    numbers: NDArray[np.int64]  # [n]: the log's own shot numbers, or else rows counted from 1
    setpoints: Floats  # [n, knobs]
    readbacks: Floats  # [n, knobs]
    context: Floats  # [n, context]
    outcomes: dict[str, Floats]  # each [n]; NaN where unmeasured
    failed: NDArray[np.bool_]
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


def read_log_table(path: str | Path) -> pd.DataFrame:
    """A table, a history, or the record in a campaign's folder."""
    if not Path(path).is_dir():
        return read_table(path)
    table = shot_table(Path(path))
    table.attrs["source"] = str(path)
    return table


def observations_from(path: str | Path, problem: Problem) -> list[Observation]:
    """Any log, as the observations that warm-start a search. It needs a column for each knob."""
    log = shot_log(read_log_table(path), problem)
    return [replace(seen, earlier=True) for seen in log.observations(slice(None))]


def shot_log(table: pd.DataFrame, problem: Problem) -> ShotLog:
    """Pick the problem's columns. Rows that cannot be used are counted in a notice."""
    source, rows = table.attrs["source"], len(table)
    modelled = {word(name).casefold() for name in (*problem.setting_names, *problem.outcomes)}
    bookkeeping = table[[h for h in table.columns if word(h).casefold() not in modelled]]
    numbers = _shot_numbers(bookkeeping)
    table = table.loc[_order_of_firing(bookkeeping, numbers)]
    settings = find_columns(table, [*problem.knobs, *problem.context])
    status = _status(table)
    unfired = status.str.fullmatch(_UNFIRED)
    unplaced = ~np.isfinite(settings).all(axis="columns") & ~unfired
    if unplaced.sum() > (~unfired).sum() / 2:
        raise InputError(
            f"{source}: {settings.isna().sum().idxmax()!r} or another knob is blank in "
            f"{unplaced.sum()} of {rows} rows, first at {place(table, unplaced.idxmax())}. "
            "If it is written only where it changes, fill it down. Otherwise leave it out."
        )
    _report(table, unfired, f"have the status {' or '.join(status[unfired].unique())}")
    _report(table, unplaced, "lack the value of a knob or of the context")
    usable = ~(unfired | unplaced)
    if not usable.any():
        raise InputError(f"{source} has no fired shot with a value for every knob.")
    table, settings = table[usable], settings[usable]
    failed = status[usable].str.fullmatch(_FAILED).to_numpy(bool)
    written = settings[list(problem.knobs)].to_numpy()
    setpoints, readbacks = written.copy(), written.copy()
    for index, name in enumerate(problem.knobs):
        if has_column(table, f"{name}_readback"):
            read = find_columns(table, [f"{name}_readback"]).to_numpy()[:, 0]
            readbacks[:, index] = np.where(np.isfinite(read), read, written[:, index])
        else:
            setpoints[:, index] = levels(written[:, index])
    outcomes = {
        name: np.where(failed | np.isinf(values), np.nan, values)
        for name, values in _outcomes(table, problem).items()
    }
    return ShotLog(
        source,
        problem,
        rows,
        (table.index + 1 if numbers is None else numbers[table.index]).to_numpy(np.int64),
        setpoints,
        readbacks,
        settings[list(problem.context)].to_numpy(),
        outcomes,
        failed,
        _extras(table, problem),
    )


def _report(table: pd.DataFrame, rows: pd.Series, reason: str) -> None:
    if rows.any():
        logger.warning(
            "%s: %d of %d rows %s, and are not used. The first is %s.",
            *(table.attrs["source"], rows.sum(), len(rows), reason, place(table, rows.idxmax())),
        )


def _status(table: pd.DataFrame) -> pd.Series:
    if not has_column(table, "status"):
        return pd.Series("ok", table.index, dtype="category")
    words = table[find_header(table, "status")].fillna("ok").astype(str)
    return words.str.strip().str.lower().astype("category")


def _matching(table: pd.DataFrame, pattern: re.Pattern[str]) -> list[str]:
    return [header for header in table.columns if pattern.fullmatch(word(header))]


def _shot_numbers(table: pd.DataFrame) -> pd.Series | None:
    for header in _matching(table, SHOT_NUMBER):
        if table[header].dtype.kind in "iu" and table[header].is_unique:
            return table[header]
    return None


def _order_of_firing(table: pd.DataFrame, numbers: pd.Series | None) -> pd.Index:
    """A sheet that was sorted by something else goes back into the order of firing."""
    if numbers is not None:
        key, name = numbers.to_numpy(), numbers.name
    elif headers := _matching(table, TIME):
        cells = table[headers[0]]
        if len(headers) == 2 and word(headers[0]).casefold() == "date":
            days = cells.astype(str).str.removesuffix(" 00:00:00")
            cells = (days + " " + table[headers[1]].astype(str)).rename(" and ".join(headers))
        try:
            key, name = elapsed_seconds(table, cells), cells.name
        except InputError as error:
            logger.warning("%s The rows are taken in the order of the file.", error)
            return table.index
        key = pd.Series(key).ffill().bfill().to_numpy()
    else:
        return table.index
    if not (np.diff(key) < 0).any():
        return table.index
    logger.info("%s: the rows are taken in the order of %r.", table.attrs["source"], name)
    step = -1 if (np.diff(key) <= 0).all() else 1  # newest first, also among equal times
    return table.index[::step][np.argsort(key[::step], kind="stable")]


def _outcomes(table: pd.DataFrame, problem: Problem) -> dict[str, Floats]:
    texts = [goal.text for goal in problem.goals] + [rule.keep for rule in problem.constraints]
    needed = {name for text in texts for name in problem.outcomes_in(text)}
    outcomes = {}
    for name, outcome in problem.outcomes.items():
        derivable = outcome.spectrum and "spectrum" in table
        if has_column(table, name) or (name in needed and not derivable):
            outcomes[name] = find_columns(table, [name])[name].to_numpy()
        else:
            outcomes[name] = np.full(len(table), np.nan)
    return outcomes


def _extras(table: pd.DataFrame, problem: Problem) -> dict[str, NDArray[Any]]:
    extras = {}
    if "spectrum" in table and any(outcome.spectrum for outcome in problem.outcomes.values()):
        find_header(table, "energy_mev")
        for name in ("spectrum", "energy_mev"):
            extras[name] = table[name].where(table["spectrum"].notna(), None).to_numpy()
    for name in _BOUNDS:
        if name in table and table[name].dtype.kind == "O":
            cells = table[name].fillna("").astype(str)
            extras[name] = np.fromiter((tuple(filter(None, c.split(","))) for c in cells), object)
    return extras
