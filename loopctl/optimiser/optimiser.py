"""The optimiser: results in, decisions out. It holds no thread, socket or clock."""

import dataclasses
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from loopctl.optimiser.advice import Adviser, Forecasts, diagnose, estimate, forecast
from loopctl.optimiser.chooser import Chooser
from loopctl.optimiser.history import History
from loopctl.optimiser.intake import Intake
from loopctl.optimiser.plan import Plan, PlanFailure, PlanRequest, Recipe, Settled, learn
from loopctl.optimiser.preflight import preflight
from loopctl.optimiser.prior import Prior, load_ensemble
from loopctl.optimiser.scene import Scene, distinct
from loopctl.optimiser.schedule import Schedule
from loopctl.optimiser.setup import Part, prepare
from loopctl.optimiser.space import Floats, overlay
from loopctl.optimiser.start import first_plan
from loopctl.problem import Decision, Diagnostics, Observation, Problem, Recommendation
from surrogate.errors import InputError

if TYPE_CHECKING:
    from loopctl.optimiser.botorch_model import CorrectedModel

logger = logging.getLogger(__name__)

_LARGEST_UPDATE = 256  # a longer batch of results waits for the next plan
_CHUNK = 16384

Settings = Iterable[Mapping[str, float]]


class Optimiser:
    """Chooses shots. The same calls in the same order give the same decisions.

    Between plans it only updates the current one. New plans come from `replan_if_due`, or from a
    `BackgroundPlanner`. `without` switches off uses of the ensemble, for benchmarks.
    """

    def __init__(self, problem: Problem, seed: int = 0, without: Iterable[Part] = ()) -> None:
        self.problem = problem
        model = problem.prior.model if problem.prior else None
        ensemble = load_ensemble(model) if model else None
        setup = prepare(problem, seed, ensemble, frozenset(without))
        self._space = setup.space
        # The next plan is made for `scene`. The current one may belong to an older ensemble.
        self.scene = Scene(setup, Prior(setup, ensemble, model) if ensemble and model else None)
        self._scenes = {self.scene.model_hash: self.scene}
        self._history = History(setup.space.size, tuple(setup.recorded))
        self._intake = Intake(setup, self._history)
        self._schedule = Schedule(self._history)
        if ensemble:
            self._schedule.hurry()  # the planner finds the prior's peak better than the first plan
        self._context = setup.usual_context
        self._started: Chooser | None = None
        self._position: Floats | None = None

    @property
    def _chooser(self) -> Chooser:
        return self._started or self._start(self.scene, first_plan(self.scene, self._request(0)))

    def _start(self, scene: Scene, plan: Plan) -> Chooser:
        self._started = Chooser(scene, plan)
        if self._position is not None:
            self._started.resting = self._position
        self._started.has_fired = self._intake.has_own_shots
        return self._started

    def _rest_at(self, position: Floats) -> None:
        self._position = position
        if self._started:
            self._started.resting = position

    def _settings(self, settings: Settings) -> Floats:
        rows = [self._space.row(setting, self._context) for setting in settings]
        return np.reshape(rows, (-1, self._space.size))

    # Shots

    def propose(
        self,
        shot_id: int,
        context: Mapping[str, float] | None = None,
        sent: Mapping[str, float] | None = None,
    ) -> Decision:
        """The next shot, which is pending until it is observed or withdrawn.

        A replay gives the setpoint that was really `sent`, which is then the pending one.
        """
        if context:
            names = tuple(self.problem.context)
            self._context = np.array(overlay(self._context.tolist(), names, context))
        chooser = self._chooser
        chooser.withdraw(shot_id, refused=False)
        setting = None if sent is None else self._settings([sent])[0]
        choice = chooser.choose(shot_id, self._context, self._history.last_was_dead, setting)
        scene, outlook = chooser.scene, chooser.plan.candidates.outlook
        prediction = {}
        for name in chooser.plan.informed:
            mean, sd, scatter = outlook.at(name, choice.index)
            shot_sd = math.hypot(sd, scatter) * outlook.trackers[name].model.widening
            prediction[name] = estimate(scene.setup.responses[name], mean, shot_sd)
        verdicts, index = choice.verdicts, choice.verdict_index
        return Decision(
            setpoint=self._space.setpoint(outlook.settings[choice.index]),
            prediction=prediction,
            spread=verdicts.spread.item(index) if scene.prior else None,
            threshold=scene.prior.threshold if scene.prior else None,
            admitted=verdicts.admitted.item(index),
            supported=verdicts.supported.item(index),
            rejections=tuple(choice.rejections),
            reason=choice.reason,
        )

    def observe(self, observation: Observation) -> None:
        """Learn from a shot, asked for or not. The same id again is a correction."""
        chooser, history = self._chooser, self._history
        shot = None if observation.earlier else chooser.pending.get(observation.shot_id)
        context = shot.setting[self._space.knob_count :] if shot else self._context
        aimed_at = shot.index if shot else None
        up_to_date = chooser.plan.absorbed == len(history)
        self._take([observation], context, aimed_at)
        if up_to_date:
            results = history.results(len(history) - 1, len(history))
            chooser.plan.absorb(chooser.scene, results, aimed_at, bool(shot and shot.expected))
        if shot:
            del chooser.pending[observation.shot_id]
            if not chooser.pending:
                chooser.forget_pending()

    def observe_many(self, observations: Iterable[Observation]) -> None:
        """Learn from a log or a record. Over 256 results take effect with the next plan."""
        start, remaining = len(self._history), iter(observations)
        while chunk := list(islice(remaining, _CHUNK)):
            self._take(chunk, self._context, None)
            for observation in chunk if self._started and self._started.pending else ():
                if not observation.earlier:
                    self._chooser.pending.pop(observation.shot_id, None)
        if self._started:
            self._started.forget_pending()
        if (
            0 < len(self._history) - start <= _LARGEST_UPDATE
            and self._chooser.plan.absorbed == start
        ):
            self._chooser.plan.absorb(
                self._chooser.scene, self._history.results(start, len(self._history))
            )

    def _take(
        self, observations: Sequence[Observation], context: Floats, aimed_at: int | None
    ) -> None:
        plan = self._started.plan if self._started else None
        if (settings := self._intake.take(observations, context, plan, aimed_at)) is None:
            return
        latest = [
            row
            for row, shot in enumerate(observations)
            if not shot.earlier and (not self._started or self._started.answer(shot.shot_id))
        ]
        if latest:
            self._rest_at(settings[latest[-1], : self._space.knob_count])
            if observations[latest[-1]].context:
                self._context = settings[latest[-1], self._space.knob_count :]

    def withdraw(self, shot_id: int, refused: bool = False) -> None:
        """Forget a pending shot. If it was `refused`, as by an operator, avoid that setting."""
        if self._started:
            self._started.withdraw(shot_id, refused)

    def pending_at(self, setpoint: Mapping[str, float]) -> int | None:
        """The oldest pending shot with this setpoint, for a result that has lost its id."""
        pending = self._started.pending if self._started else {}
        return next(
            (i for i, s in pending.items() if self._space.setpoint(s.setting) == setpoint), None
        )

    def move_to(self, position: Mapping[str, float]) -> None:
        """Say where the machine is, for the largest move and the travel time."""
        known = (
            [math.nan] * self._space.knob_count
            if self._position is None
            else self._position.tolist()
        )
        self._rest_at(np.array(overlay(known, self._space.knob_names, position)))

    def measure(self, observation: Observation) -> dict[str, float]:
        """The outcomes that follow from a shot's spectrum. They can stand in for it later."""
        return self._intake.reader.measure(observation)

    def restrict(self, settings: Settings) -> None:
        """Propose and recommend only these settings. Call it before anything else."""
        choices = distinct(self._settings(settings)[:, : self._space.knob_count])
        if self._started or not len(choices):
            raise InputError("restrict() needs one or more settings, and comes before any shot.")
        self.scene = Scene(dataclasses.replace(self.scene.setup, choices=choices), self.scene.prior)
        self._scenes = {self.scene.model_hash: self.scene}

    # Answers

    def _adviser(self) -> Adviser | None:
        return Adviser.of(self._chooser.scene, self._chooser.plan)

    def best(self) -> Recommendation | None:
        """The model's best setting; of several goals, a compromise. None with no model yet."""
        return adviser.best() if (adviser := self._adviser()) else None

    def pareto(self) -> list[Recommendation]:
        """The settings that no other beats in every goal, best in the first goal first."""
        return adviser.pareto() if (adviser := self._adviser()) else []

    def predict(self, settings: Settings) -> Forecasts:
        """What the model expects at any settings, which may hold context too."""
        return forecast(self._chooser.scene, self._chooser.plan, self._settings(settings))

    def diagnostics(self) -> Diagnostics:
        return diagnose(self._chooser.scene, self._chooser.plan, self._history)

    def dead_shots(self) -> list[int]:
        """The ids of shots that gave almost nothing at a setting that works."""
        return self._history.dead_ids()

    def preflight(self) -> list[str]:
        """Notices for the user before the first shot."""
        return preflight(self.scene)

    def promising_rejects(self, count: int) -> list[dict[str, float]]:
        """Up to `count` settings beyond the gate that are worth simulating, the best first."""
        if adviser := self._adviser():
            return adviser.promising_rejects(count)
        survey = self._chooser.scene.survey
        return [self._space.setpoint(row) for row in survey.settings[~survey.admitted][:count]]

    def physics_inputs(self, setting: Mapping[str, float]) -> dict[str, float]:
        """The ensemble's inputs at a setting. Empty without a prior."""
        if not (prior := self.scene.prior):
            return {}
        inputs = prior.mapping.physics_inputs(self._settings([setting]))[0]
        return dict(zip(prior.ensemble.inputs, inputs.tolist(), strict=True))

    def model(self) -> "CorrectedModel":
        """The current posterior, as a BoTorch model of its own."""
        from loopctl.optimiser.botorch_model import CorrectedModel

        return CorrectedModel.snapshot(self._chooser.scene, self._chooser.plan.knowledge)

    # Plans

    def swap_ensemble(self, model: str | PathLike[str]) -> None:
        """From the next plan on, use the model in this folder, such as a retrained one."""
        if not self.problem.prior:
            raise InputError("The problem has no [prior] whose model could be replaced. Add one.")
        if not self._started and not len(self._history):
            self._scenes.clear()
        setup = self.scene.setup
        self.scene = Scene(setup, Prior(setup, load_ensemble(str(model)), str(model)))
        self._scenes[self.scene.model_hash] = self.scene
        self._schedule.hurry()

    @property
    def replan_due(self) -> bool:
        return self._schedule.due

    def _request(self, covered: int) -> PlanRequest:
        plan = self._started.plan if self._started else None
        settled = plan.settled if plan else Settled(0, {})
        if self._history.corrected_since(settled.results, covered):
            settled = Settled(0, {})
        results = self._history.results(settled.results, covered)
        previous = plan.contents if plan else None
        return PlanRequest(settled, results, previous, self._context, self._intake.reads_jitter)

    def plan_request(self) -> PlanRequest:
        """What a planner needs beside `scene`. Asking changes no decision."""
        self._schedule.asked()
        return self._request(len(self._history))

    @property
    def history(self) -> History:
        return self._history

    def replan(self) -> Plan | PlanFailure:
        """Make and adopt a plan now. If that fails, the last good plan goes on."""
        from loopctl.optimiser.planner import make_plan

        try:
            plan = make_plan(self.scene, self.plan_request())
        except InputError:
            raise
        except Exception as error:
            failure = PlanFailure.of(error)
            logger.warning("Planning failed, so the last plan goes on. %s", failure.message)
            return failure
        self.adopt(plan)
        return plan

    def replan_if_due(self) -> Plan | PlanFailure | None:
        """Replan on a schedule that thins as results accumulate."""
        return self.replan() if self.replan_due else None

    def adopt(self, plan: Plan) -> None:
        """Go on with a new plan, after telling it the results that it has not seen."""
        scene = self._scenes[plan.contents.model_hash]
        self._scenes = {each.model_hash: each for each in (scene, self.scene)}
        plan.absorb(scene, self._history.results(plan.absorbed, len(self._history)))
        if self._started:
            self._started.adopt(scene, plan)
        else:
            self._start(scene, plan)

    def rebuild(self, stored: bytes) -> Plan:
        """The plan that `Plan.recipe` describes, without a fit. Earlier plans must be adopted."""
        recipe = Recipe.read(stored)
        if recipe.model_hash not in self._scenes:
            raise InputError(
                f"The plan was made with the model {recipe.model_hash}, which this optimiser "
                "does not hold. Give that model as the prior, or to swap_ensemble()."
            )
        scene = self._scenes[recipe.model_hash]
        pooled = self._request(recipe.covered).pooled(scene)
        plan = Plan(scene, recipe, pooled, learn(scene, recipe, pooled))
        for end in recipe.caught_up:
            plan.absorb(scene, self._history.results(plan.absorbed, end))
        return plan
