"""Telling a log's knobs from its bookkeeping and its other measurements."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from loopctl.optimiser.space import Floats
from loopctl.replay.levels import distinct_rows, levels
from surrogate.scale import OUTCOME_WORDS
from surrogate.tables import plain_name
from surrogate.tables.cells import is_number

_SHOT_NUMBER = re.compile(
    r"(shot|trial|sim|run|case|row|event)?_?(id|index|idx|no|nr|num|number)?", re.I
)
_CLOCK = re.compile(
    r"(shot_?)?(date_?)?time(_?stamp)?(_utc|_s)?|date|elapsed_time|(unix|epoch)_\w+", re.I
)
_BOOKKEEPING = re.compile(
    r"(scan|bin|burst|batch|day|seed|split|status|valid|ok|comments?|notes?|remarks?)"
    r"(_?(id|no|nr|num|number))?|xopt_\w+|asked|admitted|supported|unnamed\w*|column_\d+|\w*timestamp\w*"
    r"|\w+_(readback|predicted|predicted_lo|predicted_hi|sem|std|err|error)",
    re.I,
)
_MEASURED = re.compile(
    r"counts|signal|transmi|reflect|cost|runtime|temperature|humidity|pressure", re.I
)
_SET = re.compile(r"focus|thick|gdd|gvd|tod|delay|angle|pos|stage|energy_m?j|^[xyz](_|$)", re.I)
_DELAY_UNIT = re.compile(r"\W[fpnuµμ]s\W*$")
_SCAN_SETTINGS = 5


def word(header: str) -> str:
    """A header as one word, to be matched against the usual names."""
    return re.sub(r"\W+", "_", plain_name(header)).strip("_")


def is_shot_number(header: str) -> bool:
    return bool(_SHOT_NUMBER.fullmatch(word(header)))


def is_clock(header: str) -> bool:
    """A `time (ps)` is a delay, and no clock."""
    return bool(_CLOCK.fullmatch(word(header))) and not _DELAY_UNIT.search(header)


def _is_bookkeeping(header: str) -> bool:
    return is_shot_number(header) or is_clock(header) or bool(_BOOKKEEPING.fullmatch(word(header)))


def numeric_headers(table: pd.DataFrame) -> list[str]:
    """Columns that are mostly numbers. One with a slip in it must be mended, not passed over."""

    def is_numeric(column: pd.Series) -> bool:
        cells = column.dropna().iloc[:50]
        if column.dtype.kind in "iuf" or not len(cells):
            return bool(len(cells))
        return sum(is_number(str(cell)[:40]) for cell in cells) > len(cells) / 2

    return [header for header in table.columns if is_numeric(table[header])]


def worded_settings(table: pd.DataFrame) -> list[str]:
    """Columns that give every shot one of a few words, such as a target's material."""
    numeric = numeric_headers(table)
    return [
        header
        for header, cells in table.items()
        if pd.api.types.is_string_dtype(cells) or pd.api.types.is_bool_dtype(cells)
        if header not in numeric and not _is_bookkeeping(header)
        if cells.notna().all() and 1 < cells.nunique() <= len(cells) / 4
    ]


def candidate_headers(table: pd.DataFrame) -> list[str]:
    """The numeric columns that may be knobs, by their names."""
    headers = numeric_headers(table)
    if {"shot_id", "status", "time_utc"} <= set(table.columns):  # an export lists its knobs first
        leading = table.columns[: table.columns.get_loc("time_utc")]
        read_back = [header for header in leading if f"{header}_readback" in table]
        headers = [h for h in leading if h in headers and f"{h}_predicted" not in table]
        headers = headers[: headers.index(read_back[-1]) + 1] if read_back else headers
    return [header for header in headers if not _is_bookkeeping(header)]


def possible_outcomes(table: pd.DataFrame) -> list[str]:
    """The numeric columns that vary, and are neither bookkeeping nor plainly knobs."""
    numeric = numeric_headers(table)
    varying = [h for h in numeric if not _is_bookkeeping(h) and table[h].nunique() > 1]
    measured = [h for h in varying if h not in (table.attrs.get("knobs") or ())]
    return [h for h in measured if not _is_set(h, table[h])] or measured or numeric


def _is_set(header: str, column: pd.Series) -> bool:
    if _is_named_as_measured(header):
        return False
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    return bool(_SET.search(header)) or _is_stepped(values[np.isfinite(values)])


def _is_named_as_measured(name: str) -> bool:
    return bool(OUTCOME_WORDS.search(name) or _MEASURED.search(name))


def _is_stepped(values: Floats) -> bool:
    return len(values) > 0 and len(np.unique(levels(values))) <= len(values) / 2


def choose_knobs(
    columns: dict[str, Floats], before_goal: Collection[str], certain: Collection[str]
) -> list[str]:
    """Those of the varying columns that were set, not measured. `certain` ones are known to be.

    A knob returns to the same levels, or is named like one. Where settings were not repeated, the
    habit of listing knobs before outcomes decides.
    """
    named = {
        name: values
        for name, values in columns.items()
        if name in certain or not _is_named_as_measured(name)
    }
    known = {name: values[np.isfinite(values)] for name, values in named.items()}
    stepped = [n for n, v in known.items() if _is_stepped(v)]
    is_scan = False
    if stepped:
        rows = np.column_stack([levels(np.nan_to_num(named[name])) for name in stepped])
        is_scan = _SCAN_SETTINGS <= len(distinct_rows(rows)[0]) <= len(rows) / 2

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
