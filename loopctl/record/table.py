"""A record as a table with a row for each shot."""

import functools
from pathlib import Path
from typing import Any

import pandas as pd

from loopctl.record.entries import Result
from loopctl.record.reader import Record

_LAST_TIME_S = 9e9  # that pandas can hold; an adapter that counts milliseconds is far past it
_OWN_COLUMNS = {
    *("shot_id", "status", "time_utc", "asked", "facility_shot", "message", "saturated"),
    *(
        "undetected",
        "spread",
        "threshold",
        "admitted",
        "supported",
        "rejected",
        "spectrum",
        "energy_mev",
    ),
}


def shot_table(folder: Path, spectra: bool = True) -> pd.DataFrame:
    """Every shot as last corrected. One whose fate is not yet known has the status `pending`."""
    with Record(folder) as record, record.snapshot():
        axis = functools.lru_cache(maxsize=1)(record.array)
        rows: dict[int | None, dict[str, Any]] = {}
        left_out = False
        for result in record.results():
            rows[result.shot_id] = row = _result_columns(result)
            left_out |= result.spectrum is not None and not spectra
            if spectra and result.spectrum is not None:
                row["spectrum"] = record.array(result.spectrum)
                row["energy_mev"] = axis(result.energy_mev)
        for intent in record.entries("intent"):
            if intent.shot_id not in rows:
                pending = Result(intent.shot_id or 0, "pending", intent.body["setpoint"])
                rows[intent.shot_id] = _result_columns(pending)
            rows[intent.shot_id].update(_decision_columns(intent.body))
        start = record.last("start")
    settings = start.body["settings"] if start else {"knobs": {}, "outcomes": {}}
    first = ["shot_id", "status", *map(_column, [*settings["knobs"], *settings["outcomes"]])]
    table = pd.DataFrame(list(rows.values()))
    used = table.dropna(axis="columns", how="all").columns
    table = table.reindex(columns=list(dict.fromkeys([*first, "time_utc", *used])))
    times_s = table["time_utc"].astype(float).where(lambda time_s: time_s.abs() < _LAST_TIME_S)
    table["time_utc"] = pd.to_datetime(times_s, unit="s", utc=True).dt.round("us")
    table.attrs["spectra_left_out"] = left_out
    return table.sort_values("shot_id", ignore_index=True)


def _column(name: str) -> str:
    return f"{name}_" if name in _OWN_COLUMNS else name


def _result_columns(result: Result) -> dict[str, Any]:
    values = {**result.context, **result.outcomes, **result.derived, **result.setpoint}
    return {
        "shot_id": result.shot_id,
        "status": result.status,
        **{_column(name): value for name, value in values.items()},
        **{f"{name}_readback": value for name, value in result.readback.items()},
        "time_utc": result.time_s,
        "asked": result.asked,
        "facility_shot": result.facility_shot,
        "saturated": ",".join(result.saturated) or None,
        "undetected": ",".join(result.undetected) or None,
        "message": result.message or None,
    }


def _decision_columns(decision: dict[str, Any]) -> dict[str, Any]:
    columns = {name: decision[name] for name in ("spread", "threshold", "admitted", "supported")}
    columns["rejected"] = len(decision["rejections"])
    for name, (mean, lo, hi) in decision["prediction"].items():
        columns[f"{name}_predicted"] = mean
        columns[f"{name}_predicted_lo"], columns[f"{name}_predicted_hi"] = lo, hi
    return columns
