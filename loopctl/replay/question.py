"""The problem that a log is replayed as: a campaign file's, or one read off the log itself."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from loopctl.campaign.file import Adapter, CampaignFile
from loopctl.expressions import Expression
from loopctl.optimiser.prior import load_ensemble
from loopctl.problem import Problem
from loopctl.problem.problem import MAX_KNOBS
from loopctl.problem.sections import Constraint
from loopctl.replay.levels import intended, strays
from loopctl.replay.roles import choose_knobs, possible_outcomes, worded_settings
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError, did_you_mean
from surrogate.notices import Notices
from surrogate.scale import input_scale, output_scale
from surrogate.tables import find_columns, find_header, has_column, place, plain_name
from surrogate.tables.headers import numeric_headers, possible_settings, short_names
from surrogate.tables.status import placeholders

logger = Notices(__name__)

GoalTable = dict[str, str]  # as in a campaign file: {"maximize": "n_protons"}


class _OfflineFile(CampaignFile):
    adapter: Adapter | None = None  # type: ignore[assignment]


def read_problem(path: str | Path) -> Problem:
    """The problem in a campaign file, which here needs no adapter."""
    return Problem.parse(problem_tables(_OfflineFile.read(Path(path))), str(path))


def problem_tables(problem: Problem) -> dict[str, Any]:
    return problem.model_dump(mode="json", include=set(Problem.model_fields), exclude_none=True)


def without_prior(problem: Problem, logs: dict[str, bool]) -> Problem:
    """The same problem with no prior, and its outcomes on the scales that `logs` gives."""
    tables = problem_tables(problem)
    tables.pop("prior", None)
    for name, outcome in tables["outcomes"].items():
        outcome.pop("prior", None)
        outcome["log"] = logs.get(name)
    return Problem.parse(tables)


def amended(problem: Problem, goal: GoalTable | None, prior: str | None, source: str) -> Problem:
    """A campaign's problem, with another goal or another model."""
    tables = problem_tables(problem)
    if goal and not (len(problem.goals) == 1 and goal.items() <= tables["goals"][0].items()):
        (text,) = goal.values()
        if text.isidentifier() and text not in problem.setting_names:
            tables["outcomes"].setdefault(text, {})
        tables |= {"goals": [goal], "learn": None}
    if prior:
        tables["prior"] = tables.get("prior", {}) | {"model": prior}
    if not tables["goals"]:
        raise InputError(f"{source} is a learning campaign. Name an outcome with --maximize.")
    return Problem.parse(tables, source)


def problem_of_log(
    table: pd.DataFrame,
    goal: GoalTable | None,
    knobs: Sequence[str] | None,
    context: Sequence[str],
    prior: str | None,
) -> Problem:
    """Knobs over the ranges that the log covers, and one outcome to maximise or minimise."""
    source = table.attrs["source"]
    goal = goal or _stated_goal(table)
    (name,) = goal.values()
    measured = find_columns(table, [name])[name].to_numpy()
    measured = measured[np.isfinite(measured) & ~placeholders(measured)]
    if not len(measured):
        raise InputError(f"{source}: column {name!r} holds no numbers. Name a measured outcome.")
    context = context or [
        n for n in table.attrs.get("context", ()) if n not in (name, *(knobs or ()))
    ]
    ensemble = load_ensemble(prior) if prior else None
    inputs = [n for n in ensemble.inputs if n not in context] if ensemble else []
    _require_inputs(table, inputs)
    if knobs is None:
        knobs = table.attrs.get("knobs") or _infer_knobs(table, name, inputs, context)
    if find_header(table, name) in [find_header(table, each) for each in (*knobs, *context)]:
        raise InputError(f"{source}: {name!r} is the goal. Leave it out of --knobs and --context.")
    tables = _ranges(table, knobs, context, inputs)
    if not tables["knobs"]:
        raise InputError(
            f"{source}: no knob varies, so there is nothing to search. Name the knobs with "
            f"--knobs. The numeric columns are: {', '.join(numeric_headers(table))}."
        )
    outcome: dict[str, Any] = {"log": output_scale(name, measured).log}
    if ensemble:
        outcome = {"prior": _model_output(name, ensemble)}
        tables["prior"] = {"model": prior}
    tables |= {"outcomes": {name: outcome}, "goals": [goal]}
    return Problem.parse(_with_stated_constraints(tables, table), source)


def _with_stated_constraints(tables: dict[str, Any], table: pd.DataFrame) -> dict[str, Any]:
    """A history's constraints. The columns that they name become outcomes, unless they are set."""
    sections = ("knobs", "context", "constants", "outcomes")
    known = {find_header(table, name): name for section in sections for name in tables[section]}
    constraints, outcomes = [], dict(tables["outcomes"])
    for rule in table.attrs.get("constraints", ()):
        rule = rule | {"keep": known.get(rule["keep"], rule["keep"])}
        others = [header for header in numeric_headers(table) if header not in known]
        try:
            names = Expression(rule["keep"], (*known.values(), *others)).names
            logger.info("The history's constraint holds: keep %s.", Constraint.parse(rule))
        except InputError:
            logger.warning(
                "The history's constraint on %r cannot be carried over, so the best setting may "
                "break it. State it in a file given with --campaign.",
                rule["keep"],
            )
            continue
        constraints.append(rule)
        outcomes |= {name: {} for name in others if name in names}
    return tables | {"constraints": constraints, "outcomes": outcomes}


def _stated_goal(table: pd.DataFrame) -> GoalTable:
    goals = table.attrs.get("goals", {})
    if len(goals) != 1:
        raise InputError(
            f"{table.attrs['source']}: name the outcome with --maximize or --minimize, from: "
            f"{', '.join(goals or possible_outcomes(table))}."
        )
    return {sense: name for name, sense in goals.items()}


def _require_inputs(table: pd.DataFrame, inputs: list[str]) -> None:
    if missing := [name for name in inputs if not has_column(table, name)]:
        raise InputError(
            f"{table.attrs['source']} has no column for the prior's {', '.join(missing)}. Rename "
            "the columns, or derive them in the [prior.inputs] of a file given with --campaign."
        )


def _model_output(name: str, ensemble: Ensemble) -> str:
    outputs = pd.DataFrame(columns=list(ensemble.outputs))
    if has_column(outputs, plain_name(name)):
        return find_header(outputs, plain_name(name))
    if len(ensemble.outputs) > 1:
        raise InputError(
            f"The prior does not predict {name!r}. {did_you_mean(name, ensemble.outputs)} Or "
            "relate them in the [outcomes] of a file given with --campaign."
        )
    logger.info("The prior's %s stands for %s.", ensemble.outputs[0], name)
    return ensemble.outputs[0]


def _infer_knobs(
    table: pd.DataFrame, goal: str, inputs: list[str], context: Sequence[str]
) -> list[str]:
    taken = [find_header(table, name) for name in (goal, *context)]
    known = {find_header(table, name): name for name in inputs}
    candidates = possible_settings(table, numeric_headers(table))
    headers = sorted({*candidates, *known} - set(taken), key=table.columns.get_loc)
    names = {h: known.get(h, name) for h, name in short_names(table, headers).items()}
    fired = table.dropna(how="all", subset=[*taken, *names])
    columns = {names[h]: values.to_numpy() for h, values in find_columns(fired, names).items()}
    varying = {n: v for n, v in columns.items() if len(np.unique(v[np.isfinite(v)])) > 1}
    position = table.columns.get_loc
    is_history = "knobs" in table.attrs  # whose columns stand in no order that a person chose
    goal_at = len(table.columns) if is_history else position(taken[0])
    before_goal = [name for header, name in names.items() if position(header) < goal_at]
    knobs = choose_knobs(varying, before_goal, inputs)
    if len(knobs) > MAX_KNOBS:
        raise InputError(
            f"{table.attrs['source']}: {len(knobs)} columns look like knobs, and the limit is "
            f"{MAX_KNOBS}. Choose with --knobs, from: {', '.join(knobs)}."
        )
    for header in worded_settings(table):
        logger.warning(
            "%r holds words, so it is not modelled. If it is a knob, number them.", header
        )
    others = ", ".join(name for name in varying if name not in knobs)
    logger.info(
        "Taken as knobs: %s.%s Use --knobs to choose otherwise.",
        ", ".join(knobs) or "none",
        f" Taken as other measurements: {others}." if others else "",
    )
    return knobs


def _ranges(
    table: pd.DataFrame, knobs: Sequence[str], context: Sequence[str], inputs: list[str]
) -> dict[str, Any]:
    """The [knobs], [context] and [constants] of a campaign file, and its prior's inputs by name."""
    as_input = {find_header(table, name): name for name in inputs}
    chosen = {find_header(table, name): name for name in knobs}
    tables: dict[str, Any] = {"knobs": {}, "context": {}, "constants": {}}
    for header, name in ({find_header(table, n): n for n in context} | chosen | as_input).items():
        values = find_columns(table, [header])[header].to_numpy()
        if not np.isfinite(values).any():
            raise InputError(f"{table.attrs['source']}: column {header!r} is empty. Leave it out.")
        rows = table.index[np.isfinite(values)]
        values = intended(values[np.isfinite(values)], table)
        low, high = float(values.min()), float(values.max())
        if low == high:
            tables["constants"][name] = low
        elif header in chosen and header in table.attrs.get("unordered", ()):
            tables["knobs"][name] = {"values": np.unique(values).tolist(), "ordered": False}
        elif header in chosen:
            is_log = low > 0 and input_scale(name, values).log and high > 10 * low
            if not is_log and (stray := strays(values)).any():
                low, high = float(values[~stray].min()), float(values[~stray].max())
                logger.warning(
                    "%s, %s: %s = %g lies far from the others, so the search keeps to %g to %g.",
                    *(table.attrs["source"], place(table, rows[stray.argmax()]), name),
                    *(values[stray][0], low, high),
                )
            tables["knobs"][name] = {"min": low, "max": high, "log": is_log}
        else:
            tables["context"][name] = {"min": low, "max": high}
    return tables
