"""Which inputs a model leans on."""

import numpy as np
import pandas as pd

from surrogate.arrays import Floats
from surrogate.evaluation import Evaluation, on_scale


def permutation_importance(evaluation: Evaluation, repeats: int = 5, seed: int = 0) -> pd.DataFrame:
    """The rise in mean absolute error, in percent, when one input is shuffled among the test rows.

    A row for each input, a column for each outcome. Errors are on the model's scale, and the
    derived features follow the shuffled input, so each figure is that input's whole influence.
    """
    ensemble, rows = evaluation.ensemble, evaluation.rows
    columns = list(evaluation.outputs.values())
    truth = np.stack([on_scale(ensemble, k, rows.y[:, k]) for k in columns], 1)
    rng = np.random.default_rng(seed)

    def error(x: Floats) -> Floats:
        return np.asarray(np.nanmean(np.abs(ensemble.mean(x)[:, columns] - truth), 0))

    def shuffled(column: int) -> Floats:
        x = rows.x.copy()
        x[:, column] = rng.permutation(x[:, column])
        return x

    errors = [[error(shuffled(i)) for _ in range(repeats)] for i in range(len(rows.inputs))]
    rise = 100 * (np.mean(errors, 1) / error(rows.x) - 1)
    return pd.DataFrame(rise, list(rows.inputs), list(evaluation.outputs))
