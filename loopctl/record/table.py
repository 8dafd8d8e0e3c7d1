"""A record as a table with a row for each shot."""

import functools
from pathlib import Path
from typing import Any

import pandas as pd

from loopctl.record.entries import Result
from loopctl.record.reader import Record

_LAST_TIME_S = 9e9  # that pandas can hold; an adapter that counts milliseconds is far past it
_BLOCK_SHOTS = 5000  # as dicts, a shot takes ten times the memory that it does in columns
_OWN_COLUMNS = {
    *("shot_id", "status", "time_utc", "asked", "facility_shot", "message"),
    *("saturated", "undetected", "spectrum", "energy_mev"),
    *("spread", "threshold", "admitted", "supported", "rejected"),
}


def shot_table(folder: Path, spectra: bool = True) -> pd.DataFrame:
    """Every shot as last corrected. One whose fate is not yet known has the status `pending`."""
    blocks, names = [pd.DataFrame()], []
    with Record(folder) as record, record.snapshot():
        axis = functools.lru_cache(maxsize=1)(record.array)
        for shot_ids in record.id_blocks(_BLOCK_SHOTS):
            block = pd.DataFrame(_rows(record, shot_ids))
            names += list(block)
            # A column of nothing but None would turn the other blocks' numbers into objects.
            blocks.append(block.dropna(axis="columns", how="all"))
        table = pd.concat(blocks, ignore_index=True)
        left_out = "spectrum" in table and not spectra
        for name, read in (("spectrum", record.array), ("energy_mev", axis)):
            if name in table:
                blob_ids = table.pop(name).astype(object)
                if spectra:
                    table[name] = blob_ids.map(read, na_action="ignore")
        start = record.last("start")
    settings = start.body["settings"] if start else {"knobs": {}, "outcomes": {}}
    first = ["shot_id", "status", *map(_column, [*settings["knobs"], *settings["outcomes"]])]
    used = (name for name in names if name in table)
    table = table.reindex(columns=list(dict.fromkeys([*first, "time_utc", *used])))
    times_s = table["time_utc"].astype(float).where(lambda time_s: time_s.abs() < _LAST_TIME_S)
    table["time_utc"] = pd.to_datetime(times_s, unit="s", utc=True).dt.round("us")
    table.attrs["spectra_left_out"] = left_out
    return table


def _rows(record: Record, shot_ids: range) -> list[dict[str, Any]]:
    rows = {i: _result_columns(Result(**body)) for i, body in record.bodies("result", shot_ids)}
    for shot_id, intent in record.bodies("intent", shot_ids):
        if shot_id not in rows:
            rows[shot_id] = _result_columns(Result(shot_id, "pending", intent["setpoint"]))
        rows[shot_id].update(_decision_columns(intent))
    return [rows[shot_id] for shot_id in sorted(rows)]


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
        "spectrum": result.spectrum,
        "energy_mev": result.energy_mev,
    }


def _decision_columns(decision: dict[str, Any]) -> dict[str, Any]:
    columns = {name: decision[name] for name in ("spread", "threshold", "admitted", "supported")}
    columns["rejected"] = len(decision["rejections"])
    for name, (mean, lo, hi) in decision["prediction"].items():
        columns[f"{name}_predicted"] = mean
        columns[f"{name}_predicted_lo"], columns[f"{name}_predicted_hi"] = lo, hi
    return columns
