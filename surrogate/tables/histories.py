"""Histories of Xopt, Ax, libEnsemble and Optimas, read without those packages and without pickle.

Each gives a row for each evaluation, with a `status` that is `ok` where it was measured. Where the
file says so, `attrs` holds its `knobs` and `context`, its `goals` as {outcome: "maximize" or
"minimize"}, and its `constraints` as a campaign file has them. One that no campaign file could
state has only its `keep`.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from surrogate.errors import InputError
from surrogate.tables.binary import column_from_array
from surrogate.tables.limits import check_shape
from surrogate.tables.records import frame_from_records, records_from_columns

_WIDEST_VECTOR = 20  # wider array fields are spectra or the like, not a list of knobs
_LIBENSEMBLE_OWN = re.compile(
    r"(sim|gen)_(worker|started|ended|informed)(_time)?|(last_)?(gen|given|returned|given_back)"
    r"(_time)?|allocated|cancel_requested|kill_sent|num_(procs|gpus)|trial_(status|ignored)|_id"
)


def read_document(path: Path) -> pd.DataFrame:
    """An Xopt dump, an Ax snapshot, or a plain list of records, in YAML or JSON."""
    text = path.read_text(encoding="utf-8-sig")
    document = json.loads(text) if path.suffix.lower() == ".json" else _safe_yaml(text, path)
    if isinstance(document, list) and all(isinstance(record, dict) for record in document):
        return frame_from_records(document, path)
    if isinstance(document, dict):
        experiment = document.get("experiment", document)
        if isinstance(experiment, dict) and "search_space" in experiment:
            return _ax_trials(experiment, path)
        if "vocs" in document or "generator" in document:
            return _xopt_evaluations(document, path)
        if all(isinstance(cells, dict | list) for cells in document.values()):
            return frame_from_records(records_from_columns(document), path)
    raise InputError(f"{path} is not an Xopt dump, an Ax snapshot or a list of records.")


def _safe_yaml(text: str, path: Path) -> Any:
    try:
        # The C loader would overflow its stack on deep nesting, where this one raises.
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(
            f"{path} is not plain YAML: {' '.join(str(error).split())}. "
            "Python objects in it are never loaded: save the data as CSV instead."
        ) from error


def _described(frame: pd.DataFrame, knobs: list[str], minimised: dict[str, bool]) -> pd.DataFrame:
    frame.attrs["knobs"] = [name for name in knobs if name in frame]
    frame.attrs["goals"] = {
        name: "minimize" if low else "maximize" for name, low in minimised.items()
    }
    return frame


def _xopt_evaluations(dump: dict[str, Any], path: Path) -> pd.DataFrame:
    frame = frame_from_records(records_from_columns(dump.get("data") or {}), path)
    if "xopt_error" in frame and "status" not in frame:
        frame["status"] = np.where(frame["xopt_error"].eq(True), "failed", "ok")
    vocs = dump.get("vocs") or dump["generator"].get("vocs", {})
    senses = {
        name: str(goal["type"] if isinstance(goal, dict) else goal).casefold()[:8]
        for name, goal in vocs.get("objectives", {}).items()
    }
    context = [
        name
        for name, variable in vocs.get("variables", {}).items()
        if isinstance(variable, dict) and variable.get("type") == "ContextualVariable"
    ]
    knobs = [name for name in vocs.get("variables", {}) if name not in context]
    frame.attrs["context"] = [name for name in context if name in frame]
    frame.attrs["constraints"] = [
        {"keep": name} | _xopt_bounds(rule) for name, rule in vocs.get("constraints", {}).items()
    ]
    minimised = {name: sense == "minimize" for name, sense in senses.items() if "imize" in sense}
    return _described(frame, knobs, minimised)


def _xopt_bounds(rule: Any) -> dict[str, float]:
    """Older dumps write `[LESS_THAN, 0.5]`."""
    if isinstance(rule, dict):
        rule = [rule["type"], *(rule.get("range") or [rule.get("value")])]
    sides = {"less": ["below"], "grea": ["above"], "boun": ["above", "below"]}
    return dict(zip(sides.get(rule[0].casefold()[:4], []), map(float, rule[1:]), strict=False))


def _ax_trials(experiment: dict[str, Any], path: Path) -> pd.DataFrame:
    measured = _ax_measurements(experiment)
    records = []
    for index, trial in sorted(experiment["trials"].items(), key=lambda pair: int(pair[0])):
        status = trial["status"]["name"].casefold()
        runs = [
            trial.get("generator_run"),
            *trial.get("generator_runs", []),
            *(struct["generator_run"] for struct in trial.get("generator_run_structs", [])),
        ]
        arms = {arm["name"]: arm for run in runs if run for arm in run["arms"]}
        for name, arm in arms.items():
            own = {"trial_index": int(index), "status": "ok" if status == "completed" else status}
            records.append(own | arm["parameters"] | measured.get((int(index), name), {}))
    parameters = experiment["search_space"]["parameters"]
    knobs = [p["name"] for p in parameters if p["__type"] in ("RangeParameter", "ChoiceParameter")]
    config = experiment.get("optimization_config") or {}
    frame = frame_from_records(records, path)
    rules = experiment["search_space"].get("parameter_constraints", [])
    frame.attrs["constraints"] = [
        *map(_ax_constraint, config.get("outcome_constraints", []) + rules)
    ]
    return _described(frame, knobs, _ax_minimised(config.get("objective", {})))


def _ax_constraint(rule: dict[str, Any]) -> dict[str, Any]:
    if "inequality" in rule:
        text, _, bound = rule["inequality"].rpartition(" <= ")
        return {"keep": text, "below": float(bound)}
    if "op" not in rule:
        return {"keep": rule.get("equality") or rule["__type"]}
    if "metric" in rule:
        text = rule["metric"]["name"]
    else:
        terms = zip(rule["weights"], rule["metrics"], strict=True)
        text = " + ".join(f"{weight} * {metric['name']}" for weight, metric in terms)
    if rule["relative"]:
        return {"keep": f"{text}, relative to the status quo"}
    return {"keep": text, "below" if rule["op"]["name"] == "LEQ" else "above": rule["bound"]}


def _ax_measurements(experiment: dict[str, Any]) -> dict[tuple[int, str], dict[str, Any]]:
    """Each arm's last mean of each metric."""
    history = experiment.get("data_by_trial", {}).values()
    tables = [data for by_time in history for _, data in by_time["value"]]
    measured: dict[tuple[int, str], dict[str, Any]] = {}
    for data in [*tables, *filter(None, [experiment.get("data")])]:
        rows = records_from_columns(json.loads(data["df"]["value"]))
        for row in sorted(rows, key=lambda row: row.get("step") or 0):
            arm = measured.setdefault((row["trial_index"], row["arm_name"]), {})
            arm[row["metric_name"]] = row["mean"]
    return measured


def _ax_minimised(objective: dict[str, Any]) -> dict[str, bool]:
    if "expression" in objective:
        terms = [term.strip() for term in objective["expression"].split(",")]
        return {t.lstrip("-"): t[0] == "-" for t in terms if re.fullmatch(r"-?\w+", t)}
    parts = objective.get("objectives", [objective])
    return {part["metric"]["name"]: part["minimize"] for part in parts if "metric" in part}


def latest_history(folder: Path) -> Path | None:
    """The longest history in an Optimas folder. Each is named for its number of evaluations."""
    files = folder.glob("exploration_history_after_*[0-9].npy") if folder.is_dir() else ()
    return max(files, key=lambda file: int(re.findall(r"\d+", file.stem)[-1]), default=None)


def read_libensemble(path: Path) -> pd.DataFrame:
    """The history array of libEnsemble or Optimas. A vector field `x` gives `x_0`, `x_1`, ..."""
    history = np.lib.format.open_memmap(path, mode="r")  # refuses arrays that need pickle
    if history.dtype.names is None or history.ndim != 1:
        raise InputError(
            f"{path} has no named fields. Save a history, or a CSV file with a header."
        )
    check_shape(path, len(history), history.nbytes // 8)
    columns: dict[str, Any] = {}
    for name in history.dtype.names:
        values = np.array(history[name])
        if values.ndim > 2:
            values = values.reshape(len(values), -1)
        is_spectrum = name in ("spectrum", "energy_mev")
        if values.ndim == 2 and 1 < values.shape[1] <= _WIDEST_VECTOR and not is_spectrum:
            columns |= {f"{name}_{index}": column for index, column in enumerate(values.T)}
        else:
            columns[name] = column_from_array(values)
    frame = pd.DataFrame(columns)
    ended = next((name for name in ("sim_ended", "returned") if name in frame), None)
    if ended is None:
        return frame
    knobs, minimised = _optimas_problem(path.with_name("exploration_parameters.json"))
    knobs = knobs or [name for name in frame if re.fullmatch(r"x(_\d+)?", name)]
    status = _libensemble_status(frame, ended)
    frame = frame[[name for name in frame if not _LIBENSEMBLE_OWN.fullmatch(name)]].copy()
    # Rows that were never evaluated hold zeros, which must not pass for results.
    for name in frame.select_dtypes("float").columns.difference(knobs):
        frame.loc[status == "not evaluated", name] = np.nan
    frame["status"] = status
    return _described(frame, knobs, minimised)


def _libensemble_status(frame: pd.DataFrame, ended: str) -> Any:
    status = np.full(len(frame), "ok", dtype=object)
    if "trial_status" in frame:
        status[frame["trial_status"] == "FAILED"] = "failed"
    for flag, meaning in (("kill_sent", "cancelled"), ("trial_ignored", "ignored")):
        if flag in frame:
            status[frame[flag]] = meaning
    status[~frame[ended]] = "not evaluated"
    return status


def _optimas_problem(path: Path) -> tuple[list[str], dict[str, bool]]:
    if not path.is_file():
        return [], {}
    entries = json.loads(path.read_text(encoding="utf-8")).values()
    parts = [(entry["type"], json.loads(entry["value"])) for entry in entries]
    return (
        [part["name"] for kind, part in parts if kind == "VaryingParameter"],
        {part["name"]: part["minimize"] for kind, part in parts if kind == "Objective"},
    )
