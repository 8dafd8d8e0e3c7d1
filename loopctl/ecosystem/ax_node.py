"""loopctl's optimiser, with its prior and gate, as a node of an Ax generation strategy."""

import json
from difflib import get_close_matches
from typing import Any

from ax.generation_strategy.external_generation_node import ExternalGenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.storage.json_store.registry import CORE_DECODER_REGISTRY, CORE_ENCODER_REGISTRY

from loopctl.ecosystem.ax_problem import ProblemSource, as_problem, check_experiment, metric_names
from loopctl.optimiser import Optimiser
from loopctl.problem import Observation
from loopctl.replay.question import problem_tables
from surrogate.errors import InputError

_FORMAT = 1


class AxNode(ExternalGenerationNode):
    """Proposes Ax's trials. Its parameters are the problem's knobs, and its metrics the outcomes.

    Ax saves the problem and the seed with its client, and the node learns again from the trials.
    """

    def __init__(self, problem: ProblemSource, seed: int = 0, **options: Any) -> None:
        # On a noisy machine, firing a setting again is often the best shot.
        super().__init__(**({"name": "loopctl"} | options), should_deduplicate=False)
        self.seed = seed
        self._optimiser = Optimiser(as_problem(problem), seed)
        self._told: dict[tuple[int, str], tuple[int, object]] = {}
        self._next_id = 0
        self._search_space: Any = None

    @property
    def optimiser(self) -> Optimiser:
        """The optimiser, told of every trial that has finished by now."""
        # Ax itself updates a node only when it wants more trials.
        strategy = self._generation_strategy
        if strategy and (experiment := strategy._experiment):
            self.update_generator_state(experiment, experiment.lookup_data())
        return self._optimiser

    def as_strategy(self) -> GenerationStrategy:
        """For `Client.set_generation_strategy`."""
        return GenerationStrategy(name=self.name, nodes=[self])

    def update_generator_state(self, experiment: Any, data: Any) -> None:
        self._search_space, problem = experiment.search_space, self._optimiser.problem
        check_experiment(experiment, problem)
        trials = experiment.trials
        measured: dict[tuple[int, str], dict[str, float]] = {}
        ours = {theirs: name for name, theirs in metric_names(problem).items()}
        for row in data.df.itertuples():
            name = ours.get(row.metric_name, row.metric_name)
            measured.setdefault((row.trial_index, row.arm_name), {})[name] = row.mean
        self._require_metrics(
            {i: metrics for (i, _), metrics in measured.items() if trials[i].status.is_completed}
        )
        for index, trial in trials.items():
            for arm in trial.arms if trial.status.is_terminal else ():
                self._learn((index, arm.name), arm.parameters, trial.status, measured)
        self._optimiser.replan_if_due()

    def _require_metrics(self, completed: dict[int, dict[str, float]]) -> None:
        """A misspelt metric must not pass for a shot that gave nothing."""
        needed = (*self._optimiser.scene.setup.responses, *self._optimiser.problem.context)
        for name in needed:
            if lacking := sorted(i for i, metrics in completed.items() if name not in metrics):
                near = get_close_matches(name, completed[lacking[0]].keys() - needed, cutoff=0)
                hint = f" The nearest name given is {near[0]!r}." if near else ""
                raise InputError(
                    f"Ax's trials {lacking} have no {name!r}.{hint} Give each its value, or NaN if "
                    f"it was not measured: client.attach_data({lacking[0]}, {{{name!r}: value}})."
                )

    def _learn(
        self,
        key: tuple[int, str],
        parameters: dict[str, float],
        status: Any,
        measured: dict[tuple[int, str], dict[str, float]],
    ) -> None:
        """Tell the optimiser of a finished arm, once, and again if its data have changed."""
        problem = self._optimiser.problem
        known = (*problem.outcomes, *problem.context)
        values = {name: value for name, value in measured.get(key, {}).items() if name in known}
        shot_id, told = self._told.get(key, (None, None))
        if told == (state := (status, repr(values))):
            return
        setpoint = {name: float(parameters[name]) for name in problem.knobs}
        if shot_id is None:
            shot_id = self._optimiser.pending_at(setpoint)
        if shot_id is None:
            shot_id = self._new_id()
        self._told[key] = shot_id, state
        if status.is_abandoned or not (values or status.is_failed):
            self._optimiser.withdraw(shot_id)
        else:
            context = {n: values[n] for n in problem.context if n in values}
            self._optimiser.observe(
                Observation(shot_id, setpoint, values, context=context, failed=not values)
            )

    def get_next_candidate(self, pending_parameters: list[dict[str, Any]]) -> dict[str, Any]:
        setpoint = self._optimiser.propose(shot_id := self._new_id()).setpoint
        candidate = {
            name: parameter.cast(setpoint[name]) if name in setpoint else parameter.value
            for name, parameter in self._search_space.parameters.items()
        }
        try:
            self._search_space.check_membership(candidate, raise_error=True)
        except ValueError as error:
            self._optimiser.withdraw(shot_id)
            raise InputError(
                f"Ax does not allow {candidate}: {error} State that in the problem too, in its "
                "knobs or constraints."
            ) from error
        return candidate

    def _gen(self, *arguments: Any, **options: Any) -> Any:
        # Ax's own external node would drop them without a word.
        if getattr(options.get("fixed_features"), "parameters", None):
            raise InputError("AxNode takes no fixed_parameters. Use Client.attach_trial instead.")
        return super()._gen(*arguments, **options)

    def _new_id(self) -> int:
        self._next_id += 1
        return self._next_id


def _encode(node: AxNode) -> dict[str, Any]:
    return {
        "__type": "loopctl.AxNode",
        "format": _FORMAT,
        "problem": json.dumps(problem_tables(node._optimiser.problem)),
        "seed": node.seed,
        "name": node.name,
        "transition_criteria": list(node.transition_criteria),
    }


def _decode(format: int, problem: str, **options: Any) -> AxNode:
    if format > _FORMAT:
        raise InputError("This Ax client was saved by a newer loopctl. Upgrade loopctl.")
    return AxNode(json.loads(problem), **options)


# Ax empties the file that it is saving to when it meets a node that is not registered.
CORE_ENCODER_REGISTRY[AxNode] = _encode
CORE_DECODER_REGISTRY["loopctl.AxNode"] = _decode
