"""Telling a log's knobs from its other measurements."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from loopctl.optimiser.space import Floats, Indices
from loopctl.replay.levels import distinct_rows, levels
from surrogate.tables.headers import is_bookkeeping, is_named_as_outcome, numeric_headers

_AMBIENT = re.compile(r"temperature|humidity|pressure", re.I)
_SET = re.compile(r"focus|thick|gdd|gvd|tod|delay|angle|pos|stage|energy_m?j|^[xyz](_|$)", re.I)
_SCAN_SETTINGS = 5
_AMBIENT_RANGE = 0.25  # of its mean: a room's temperature stays within it, and a scan does not


def worded_settings(table: pd.DataFrame) -> list[str]:
    """Columns that give every shot one of a few words, such as a target's material."""
    numeric = numeric_headers(table)
    return [
        header
        for header, cells in table.items()
        if pd.api.types.is_string_dtype(cells) or pd.api.types.is_bool_dtype(cells)
        if header not in numeric and not is_bookkeeping(header)
        if cells.notna().all() and 1 < cells.nunique() <= len(cells) / 4
    ]


def possible_outcomes(table: pd.DataFrame) -> list[str]:
    """The numeric columns that vary, and are neither bookkeeping nor plainly knobs."""
    numeric = numeric_headers(table)
    varying = [h for h in numeric if not is_bookkeeping(h) and table[h].nunique() > 1]
    measured = [h for h in varying if h not in (table.attrs.get("knobs") or ())]
    return [h for h in measured if not _is_set(h, table[h])] or measured or numeric


def _is_set(header: str, column: pd.Series) -> bool:
    if is_named_as_outcome(header) or _AMBIENT.search(header):
        return False
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    return bool(_SET.search(header)) or _is_stepped(values[np.isfinite(values)])


def _is_stepped(values: Floats) -> bool:
    return len(values) > 0 and len(np.unique(levels(values))) <= len(values) / 2


def _shots_by_setting(columns: list[Floats]) -> Indices:
    rows = [levels(np.nan_to_num(values)) for values in columns]
    return np.bincount(distinct_rows(np.column_stack(rows))[1] if rows else [0])


def _is_scanned(values: Floats, knobs: list[Floats]) -> bool:
    """Whether a column was stepped by plan, and not merely rounded or graded.

    It then holds each level for several shots, or visits all settings equally often. And it moves
    apart from the `knobs`, where a reading follows them.
    """
    level = levels(values[np.isfinite(values)])
    runs = np.diff(np.flatnonzero(np.diff(level, prepend=np.nan, append=np.nan)))
    shots = _shots_by_setting([*knobs, values])
    is_even = max(np.ptp(shots), np.ptp(_shots_by_setting([level]))) <= 1
    is_held = np.quantile(runs, 0.25) >= 2
    return bool(is_held or is_even) and len(shots) > len(_shots_by_setting(knobs))


def choose_knobs(
    columns: dict[str, Floats], before_goal: Collection[str], certain: Collection[str]
) -> list[str]:
    """Those of the varying columns that were set, not measured. `certain` ones are known to be.

    A knob returns to the same levels, or is named like one. Where settings were not repeated, the
    habit of listing knobs before outcomes decides.
    """
    named = {n: v for n, v in columns.items() if n in certain or not is_named_as_outcome(n)}
    known = {name: values[np.isfinite(values)] for name, values in named.items()}
    ambient = [name for name in named if name not in certain and _AMBIENT.search(name)]
    stepped = [n for n, v in known.items() if _is_stepped(v)]
    leading = [name for name in named if name in before_goal and name not in ambient]
    scanned = [named[name] for name in leading if name in stepped]

    def is_reading(name: str) -> bool:
        if name in ambient:
            is_wide = np.ptp(known[name]) > _AMBIENT_RANGE * abs(np.mean(known[name]))
            if not (name in before_goal and name in stepped and is_wide):
                return True
        elif name in certain or name in leading or not leading or _SET.search(name):
            return False
        return name in stepped and not _is_scanned(named[name], scanned)

    named = {name: values for name, values in named.items() if not is_reading(name)}
    settings = len(_shots_by_setting([named[name] for name in stepped if name in named]))
    is_scan = any(_SCAN_SETTINGS <= settings <= len(values) / 2 for values in named.values())

    def is_knob(name: str) -> bool:
        if name in certain:
            return True
        if len(known[name]) < len(named[name]) / 2 and name not in before_goal:
            return False  # a reading that was taken now and then
        if name in stepped:
            return True
        if is_scan:  # then a value that changes at every shot is a reading, unless it is swept
            values = known[name]
            return bool(_SET.search(name)) and np.std(values) > 0.1 * abs(np.mean(values))
        return bool(_SET.search(name)) or name in before_goal or not set(before_goal) & set(named)

    return [name for name in named if is_knob(name)]
