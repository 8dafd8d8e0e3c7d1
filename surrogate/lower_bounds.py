"""The notice for a table that holds cases where the built-in solver does not converge."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from surrogate.solvers import is_unconverged, lower_bound_notice
from surrogate.tables import place, source_of

logger = logging.getLogger(__name__)


def warn_of_lower_bounds(table: pd.DataFrame, cases: Mapping[str, Any]) -> None:
    """Name the first such row. `cases` has a column or a constant for each input of a case."""
    rows = np.flatnonzero(np.broadcast_to(is_unconverged(cases), len(table)))
    if len(rows):
        more = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
        wavelength_um = np.broadcast_to(cases["wavelength_um"], len(table))[rows[0]]
        where = f"{source_of(table)}, {place(table, table.index[rows[0]])}{more}"
        logger.warning("%s: %s", where, lower_bound_notice(wavelength_um))
