"""How large a table may be."""

from pathlib import Path

from surrogate.errors import InputError

MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_VALUES = 250_000_000  # each bin of a spectrum counts as one
_CURE = "Split it, or keep only the rows and columns that you need."


def check_shape(path: Path, rows: int, values: int) -> None:
    """Refuse a table that would not fit in the memory of a lab computer."""
    if rows > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit. {_CURE}")
    if values > MAX_VALUES:
        raise InputError(f"{path} has more than {MAX_VALUES:,} values, which is the limit. {_CURE}")


def check_bytes(path: Path, size_bytes: int, limit_mb: int) -> None:
    """Refuse a file by its size, before any of it is parsed."""
    if size_bytes > limit_mb * 1_000_000:
        raise InputError(
            f"{path} holds {size_bytes / 1e6:,.0f} MB, and the limit for this format is "
            f"{limit_mb:,} MB. {_CURE}"
        )
