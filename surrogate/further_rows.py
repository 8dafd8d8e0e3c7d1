"""Reading a table of further runs or shots for a model that exists."""

import pandas as pd

from surrogate.ensemble import Ensemble
from surrogate.examples import (
    CALIBRATION,
    Examples,
    name_unused_columns,
    read_examples,
    with_blank_outcomes,
)
from surrogate.features import CUTOFF
from surrogate.spectrum_tables import with_cutoffs


def read_further_rows(ensemble: Ensemble, frame: pd.DataFrame) -> Examples:
    """The rows to learn from. The table needs the model's inputs, and one of its outcomes."""
    ensemble.check_units(frame)
    name_unused_columns(frame, [*ensemble.inputs, *ensemble.outputs, *ensemble.constants])
    frame = with_cutoffs(frame) if CUTOFF in ensemble.outputs else frame
    frame = with_blank_outcomes(frame, ensemble.outputs)
    rows = read_examples(frame, ensemble.inputs, ensemble.outputs)
    return rows.where(rows.split <= CALIBRATION)
