"""A search with its prior, and a survey of where in the space it may go."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from loopctl.optimiser.history import SUCCESS
from loopctl.optimiser.hyper import Structure
from loopctl.optimiser.prior import Alignment, Prior
from loopctl.optimiser.setup import Setup
from loopctl.optimiser.space import Floats, Mask
from surrogate.errors import InputError

_SURVEY_SIZE = 2048
_LARGEST_DRAW = 2**17


class SpaceSurvey(NamedTuple):
    """Space-filling settings that obey the constraints between knobs, the middle one first."""

    settings: Floats
    admitted: Mask


class Scene:
    """What every plan for one problem and one ensemble starts from."""

    def __init__(self, setup: Setup, prior: Prior | None) -> None:
        self.setup, self.space, self.prior = setup, setup.space, prior

    @property
    def model_hash(self) -> str | None:
        return self.prior.ensemble.hash if self.prior else None

    @cached_property
    def survey(self) -> SpaceSurvey:
        setup, space = self.setup, self.space
        if setup.choices is not None:
            settings = space.with_context(setup.choices, setup.usual_context)
            settings = setup.random(0).permutation(settings)
        else:
            settings = self._fill_space()
        if not self.prior:
            return SpaceSurvey(settings, np.ones(len(settings), bool))
        return SpaceSurvey(settings, self.prior.spread(settings) <= self.prior.threshold)

    def _fill_space(self) -> Floats:
        space = self.space
        for size in (_SURVEY_SIZE, _LARGEST_DRAW):
            uniform = qmc.Sobol(space.knob_count, seed=self.setup.random(0)).random(size)
            uniform[0] = 0.5
            settings = space.spread_out(uniform, self.setup.usual_context)
            settings = distinct(
                settings[space.allowed(settings, in_any_context=True)][:_SURVEY_SIZE]
            )
            if len(settings) >= _SURVEY_SIZE // 8 or not self.setup.problem.constraints:
                break
        if not len(settings):
            raise InputError(
                f"constraints: none of {_LARGEST_DRAW:,} settings obeys the constraints between "
                "knobs. Loosen them, or narrow the knobs' ranges to where they hold."
            )
        return settings

    def structure(self, name: str) -> Structure:
        layout = self.prior.layouts.get(name) if self.prior else None
        return Structure(self.space, layout, is_success=name == SUCCESS)

    def prior_rows(self, points: Floats, alignment: Alignment) -> dict[str, Floats]:
        return self.prior.rows(points, alignment) if self.prior and len(points) else {}


def first_occurrences(settings: Floats) -> np.ndarray:
    rows = np.ascontiguousarray(settings).view(f"V{settings.shape[1] * settings.itemsize}")
    return np.sort(np.unique(rows, return_index=True)[1])


def distinct(settings: Floats) -> Floats:
    """Without repeats, and in the same order."""
    unique: Floats = settings[first_occurrences(settings)]
    return unique
