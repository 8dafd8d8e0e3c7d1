"""The goal "learn": it takes the optimiser's place in the shot loop."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import qmc

from adapters.protocol import Declaration
from loopctl.learning.lesson import Lesson
from loopctl.learning.pooling import require_poolable
from loopctl.learning.survey import Survey, Tried
from loopctl.optimiser.prior import load_ensemble
from loopctl.optimiser.space import Floats, Space, overlay
from loopctl.problem import Decision, Observation, Problem, Recommendation
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError, did_you_mean
from surrogate.training import MIN_SETTINGS

CANDIDATES = 2048
COST = "cost_s"
GROWTH = 1.2  # of the results, from one retraining to the next
_MAX_DRAWS = 1 << 17
_NO_CONTEXT = np.empty(0)


class Learner:
    """Chooses the runs that most reduce an ensemble's epistemic variance, pending runs included.

    Like the optimiser it holds no thread, clock or socket. Until it has an ensemble it follows a
    Sobol sequence. `retrain` trains one inline; a `Retrainer` does that in the background.
    """

    def __init__(self, problem: Problem, seed: int = 0) -> None:
        if problem.learn is None:
            raise InputError("A learning campaign needs a [learn] section in place of [[goals]].")
        self.problem, self.goal, self.seed = problem, problem.learn, seed
        self._base = _load_base(problem)
        self.outputs = _learned_outputs(problem, self._base)
        _refuse_unsupported(problem)
        self._space = Space(problem)
        self._sobol = qmc.Sobol(self._space.knob_count, seed=seed)
        self._restricted = False
        self._opening = self._draw()
        self._pending: dict[int, Floats] = {}
        self._tried: dict[int, Floats] = {}
        self._rows: dict[int, dict[str, Any]] = {}  # of the tried runs that gave a result
        self._costs_s: dict[int, float] = {}
        self._uncounted: list[Floats] = []
        self._lesson: Lesson | None = None
        self._survey: Survey | None = None
        self._last_lesson_runs = 0
        self._simulator: Declaration | None = None
        if self._base is not None:
            self.retrain()

    @property
    def ensemble(self) -> Ensemble | None:
        """The latest model."""
        return self._survey.ensemble if self._survey else None

    def meet(self, simulator: Declaration) -> None:
        """Check what does the runs against the model to extend. New models will name it."""
        if self._base is not None:
            require_poolable(self._base, simulator, "learn.extend")
        self._simulator = simulator

    def _draw(self) -> Floats:
        """Fresh candidates from the Sobol sequence, or the settings that it is restricted to."""
        if self._restricted:
            return self._opening
        found = np.empty((0, self._space.size))
        for _ in range(_MAX_DRAWS // CANDIDATES):
            settings = self._space.spread_out(self._sobol.random(CANDIDATES), _NO_CONTEXT)
            found = np.vstack([found, settings[self._space.allowed(settings)]])
            if len(found) >= CANDIDATES:
                break
        if not len(found):
            raise InputError("No setting in the knobs' ranges obeys the constraints. Loosen them.")
        return found[np.sort(np.unique(found, axis=0, return_index=True)[1])][:CANDIDATES]

    def restrict(self, settings: Sequence[Mapping[str, float]]) -> None:
        """Propose only these settings, the first ones in their order."""
        self._opening = np.array([self._space.row(each, _NO_CONTEXT) for each in settings])
        self._restricted = True
        if self._survey:
            self._look_again()

    def propose(self, shot_id: int, context: Mapping[str, float] | None = None) -> Decision:
        """The next run, which is pending from now on."""
        if self._survey is None:
            if shot_id >= len(self._opening) and not self._restricted:
                self._opening = np.vstack([self._opening, self._draw()])
            # By id, so that a resumed campaign goes on where it was.
            self._pending[shot_id] = self._opening[shot_id % len(self._opening)]
            return Decision(self._space.setpoint(self._pending[shot_id]), {}, reason="cover")
        if (
            self._survey.open_share < 0.5
            and len(self._opening) >= CANDIDATES
            and not self._restricted
        ):
            self._look_again()
        survey = self._survey
        if self._uncounted:
            survey.add(np.array(self._uncounted))
            self._uncounted.clear()
        index = survey.take()
        self._pending[shot_id] = survey.candidates[index]
        spread, threshold = survey.spread(index), survey.ensemble.gate.threshold
        return Decision(
            self._space.setpoint(survey.candidates[index]),
            survey.prediction(index),
            spread,
            threshold,
            admitted=spread <= threshold,
            reason="explore",
        )

    def observe(self, observation: Observation) -> None:
        """Take a result. The same id again is a correction."""
        key = -1 - len(self._tried) if observation.earlier else observation.shot_id
        row = self._space.row(observation.setpoint, _NO_CONTEXT)
        setting = np.array(overlay(row, self._space.names, observation.readback))
        if self._pending.pop(key, None) is None and key not in self._tried:
            self._uncounted.append(setting)
        self._tried[key] = setting
        self._costs_s[key] = observation.outcomes.get(COST) or math.nan
        names = self._base.outputs if self._base else self.outputs
        outcomes = overlay([math.nan] * len(names), names, observation.outcomes)
        self._rows.pop(key, None)
        if not observation.failed and not np.isnan(outcomes).all():
            self._rows[key] = {
                **self._space.setpoint(setting),
                **self.problem.constants,
                **dict(zip(names, outcomes, strict=True)),
            }
            if observation.spectrum is not None and observation.energy_mev is not None:
                self._rows[key]["energy_mev"] = np.asarray(observation.energy_mev, float)
                self._rows[key]["spectrum"] = np.asarray(observation.spectrum, float)

    def observe_many(self, observations: Iterable[Observation]) -> None:
        for observation in observations:
            self.observe(observation)

    def withdraw(self, shot_id: int) -> None:
        """Forget a pending run that will never be done."""
        setting = self._pending.pop(shot_id, None)
        if setting is not None and self._survey:
            self._survey.remove(setting)

    def runs(self, unseen: bool = False) -> pd.DataFrame:
        """The runs with a result, or those of them that the latest model was not trained on."""
        seen = self._lesson.shots if unseen and self._lesson else ()
        return pd.DataFrame([row for key, row in self._rows.items() if key not in seen])

    @property
    def results(self) -> int:
        return len(self._rows)

    @property
    def lesson_is_due(self) -> bool:
        first = 4 if self._base else max(MIN_SETTINGS, 2 * self._space.knob_count + 2)
        tried = len(self._tried)
        return self.results >= first and tried >= GROWTH * self._last_lesson_runs + 2

    def lesson(self) -> Lesson:
        """A retraining on the runs so far."""
        self._last_lesson_runs = len(self._tried)
        tried = Tried(
            self._stack(self._tried.values()),
            np.array([key in self._rows for key in self._tried], bool),
            np.array(list(self._costs_s.values())),
        )
        runs, inputs = self.runs(), self.problem.setting_names
        if simulator := self._simulator:
            constants = simulator.constants or {}
            runs = runs.assign(**constants, solver=simulator.solver)
            inputs = tuple(dict.fromkeys([*inputs, *constants]))
        return Lesson(
            problem=self.problem,
            inputs=inputs,
            outputs=self.outputs,
            runs=runs,
            base=self._base,
            candidates=self._draw(),
            tried=tried,
            shots=frozenset(self._tried),
            seed=self.seed,
        )

    def adopt(self, lesson: Lesson, survey: Survey) -> None:
        """Choose by a lesson's survey from now on, counting the runs that came after it."""
        later = [setting for key, setting in self._tried.items() if key not in lesson.shots]
        survey.add(self._stack([*later, *self._pending.values()]))
        self._lesson, self._survey = lesson, survey
        self._uncounted.clear()

    def retrain(self) -> Ensemble:
        lesson = self.lesson()
        survey = lesson.study()
        self.adopt(lesson, survey)
        return survey.ensemble

    def _look_again(self) -> None:
        """Survey fresh candidates with the same ensemble."""
        assert self._lesson and self._survey
        lesson = replace(self._lesson, candidates=self._draw())
        self.adopt(lesson, lesson.survey(self._survey.ensemble))

    def _stack(self, settings: Iterable[Floats]) -> Floats:
        return np.array(list(settings)).reshape(-1, self._space.size)

    def best(self) -> Recommendation | None:
        """Where the latest model puts the highest favoured (or else first) outcome."""
        return self._survey.best() if self._survey else None


def _load_base(problem: Problem) -> Ensemble | None:
    assert problem.learn
    if problem.learn.extend is None:
        return None
    base = load_ensemble(problem.learn.extend)
    if missing := [name for name in base.inputs if name not in problem.setting_names]:
        raise InputError(
            f"learn.extend: that model needs {', '.join(missing)}. Add each as a knob or constant."
        )
    for name in problem.knobs:
        if name not in base.inputs:
            raise InputError(
                f"learn.extend: that model has no input {name!r}. Make it a constant, or remove "
                "extend to learn from nothing."
            )
    for name, value in base.constants.items():
        if not math.isclose(problem.constants.get(name, value), value, rel_tol=1e-6):
            raise InputError(
                f"constants.{name}: the model to extend was trained at {value:g} only. Use that "
                "value, or remove extend to learn from nothing."
            )
    return base


def _learned_outputs(problem: Problem, base: Ensemble | None) -> tuple[str, ...]:
    assert problem.learn
    favoured = [problem.learn.favour_high] if problem.learn.favour_high else []
    known = base.outputs if base else [name for name in problem.outcomes if name != COST]
    named = problem.learn.outputs or [name for name in problem.outcomes if name in known]
    outputs = tuple(dict.fromkeys([*named, *favoured]))
    for name in outputs if base else ():
        if name not in known:
            raise InputError(
                f"learn: the model to extend has no output {name!r}. {did_you_mean(name, known)}"
            )
    if not outputs:
        raise InputError("learn: there is no output to learn. Add one to [outcomes].")
    return outputs


def _refuse_unsupported(problem: Problem) -> None:
    """A simulation has no context and no travel; going on without them would mislead."""
    unsupported = {
        "[context]": problem.context,
        "[prior] (to start from a model, set learn.extend)": problem.prior,
        "max_move": any(knob.max_move for knob in problem.knobs.values()),
        "outcomes taken from the spectrum": any(o.spectrum for o in problem.outcomes.values()),
        "constraints on outcomes": any(
            problem.outcomes_in(each.keep) and not each.critical for each in problem.constraints
        ),
    }
    for what, present in unsupported.items():
        if present:
            raise InputError(f"learn: a learning campaign cannot use {what}. Remove that.")
