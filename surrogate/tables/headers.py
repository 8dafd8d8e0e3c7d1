"""What a column's name says of it: bookkeeping, an outcome, or perhaps a setting."""

import re
from collections import Counter
from collections.abc import Iterable

import pandas as pd

from surrogate.scale import OUTCOME_WORDS
from surrogate.tables.cells import is_number
from surrogate.tables.columns import plain_name

_SHOT_NUMBER = re.compile(
    r"(shot|trial|sim|run|case|row|event)?_?(id|index|idx|no|nr|num|number)?", re.I
)
_CLOCK = re.compile(
    r"(shot_?)?(date_?)?time(_?stamp)?(_utc|_s)?|date|elapsed_time|(unix|epoch)_\w+", re.I
)
_BOOKKEEPING = re.compile(
    r"(scan|bin|burst|batch|day|seed|split|status|valid|ok|comments?|notes?|remarks?)"
    r"(_?(id|no|nr|num|number))?|(xopt|solver)_\w+|asked|admitted|supported|facility_shot|wall_s"
    r"|unnamed\w*|column_\d+|\w*timestamp\w*"
    r"|\w+_(readback|predicted|predicted_lo|predicted_hi|sem|std|err|error)",
    re.I,
)
_MEASURED = re.compile(r"counts|signal|transmi|reflect|cost|runtime|^energy_mev$", re.I)
_DELAY_UNIT = re.compile(r"\W[fpnuµμ]s\W*$")


def word(header: str) -> str:
    """A header as one word, to be matched against the usual names."""
    return re.sub(r"\W+", "_", plain_name(header)).strip("_")


def is_shot_number(header: str) -> bool:
    return bool(_SHOT_NUMBER.fullmatch(word(header)))


def is_clock(header: str) -> bool:
    """A `time (ps)` is a delay, and no clock."""
    return bool(_CLOCK.fullmatch(word(header))) and not _DELAY_UNIT.search(header)


def is_bookkeeping(header: str) -> bool:
    return is_shot_number(header) or is_clock(header) or bool(_BOOKKEEPING.fullmatch(word(header)))


def is_named_as_outcome(header: str) -> bool:
    return bool(OUTCOME_WORDS.search(header) or _MEASURED.search(header))


def numeric_headers(table: pd.DataFrame) -> list[str]:
    """Columns that are mostly numbers. One with a slip in it must be mended, not passed over."""

    def is_numeric(column: pd.Series) -> bool:
        cells = column.dropna().iloc[:50]
        if column.dtype.kind in "iuf" or not len(cells):
            return bool(len(cells))
        return sum(is_number(str(cell)[:40]) for cell in cells) > len(cells) / 2

    return [name for name, column in table.items() if isinstance(name, str) and is_numeric(column)]


def possible_settings(table: pd.DataFrame, headers: list[str]) -> list[str]:
    """Those of `headers` that are no bookkeeping, and that the file does not list as measured."""
    if stated := table.attrs.get("knobs"):
        return [h for h in headers if h in (*stated, *table.attrs.get("context", ()))]
    if {"shot_id", "status", "time_utc"} <= set(table.columns):  # an export lists its knobs first
        leading = table.columns[: table.columns.get_loc("time_utc")]
        read_back = [header for header in leading if f"{header}_readback" in table]
        leading = leading[: leading.get_loc(read_back[-1]) + 1] if read_back else leading
        headers = [h for h in headers if h in leading and f"{h}_predicted" not in table]
    return [header for header in headers if not is_bookkeeping(header)]


def short_names(table: pd.DataFrame, headers: Iterable[str]) -> dict[str, str]:
    """Each header's plain name, unless another column has that too."""
    count = Counter(plain_name(str(header)) for header in table.columns)
    return {h: plain_name(h) if count[plain_name(h)] == 1 else h for h in headers}
