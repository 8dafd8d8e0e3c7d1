"""The one reader and the one writer of tables."""

from surrogate.tables.columns import (
    check_units,
    find_columns,
    find_header,
    has_column,
    place,
    plain_name,
    source_of,
)
from surrogate.tables.read import read_table
from surrogate.tables.spectra import read_spectrum
from surrogate.tables.times import elapsed_seconds
from surrogate.tables.write import check_writable, keeps_arrays, write_table

__all__ = [
    "check_units",
    "check_writable",
    "elapsed_seconds",
    "find_columns",
    "find_header",
    "has_column",
    "keeps_arrays",
    "place",
    "plain_name",
    "read_spectrum",
    "read_table",
    "source_of",
    "write_table",
]
