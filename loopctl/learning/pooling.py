"""Whether a simulator's runs may join those that a model was trained on."""

import logging

import pandas as pd

from adapters.protocol import Declaration
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError

logger = logging.getLogger(__name__)


def require_poolable(model: Ensemble, simulator: Declaration, key: str) -> None:
    """Refuse runs of another code or wavelength. `key` is the campaign file's, for the message."""
    solvers, constants = model.solvers, simulator.constants or {}
    if model.is_fine_tuned:
        raise InputError(
            f"{key}: a fine-tuned model cannot be extended. Name the one it came from."
        )
    for name, value in model.contradicted_constants(pd.DataFrame([constants])).items():
        raise InputError(
            f"{key}: the model was trained at {name} = {value:g}, but {simulator.name!r} runs at "
            f"{constants[name]:g}. Use one value, or learn a model from nothing."
        )
    if solvers and not any(map(simulator.runs, solvers)):
        raise InputError(
            f"{key}: the model was trained on runs of {' and '.join(map(repr, solvers))}, but "
            f"{simulator.name!r} runs {simulator.solver or 'a code that it does not name'!r}. Use "
            "the same code, or learn a model from nothing. If the two are known to agree, put "
            f'same_as = "{solvers[0]}" under [code] in the queue file.'
        )
    if simulator.solver and not solvers:
        logger.warning(
            "The model's table had no column 'solver'. Its runs are taken to agree with %r.",
            simulator.solver,
        )
