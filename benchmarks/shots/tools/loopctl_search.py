"""loopctl with its defaults, replanning inline as `loopctl.Generator` does."""

from collections.abc import Iterable
from typing import Any

from adapters.laser.truth import Array
from benchmarks.shots.tasks import GOAL, Reading, Task, prior_model
from loopctl.optimiser import Optimiser
from loopctl.optimiser.plan import PlanFailure
from loopctl.optimiser.setup import Part
from loopctl.problem import Observation, Problem

# The best focus and compression are misplaced, and the target's two trends run backwards.
_WRONG = {
    "a0": "a0(energy_j, duration_fs(28, gdd_fs2 - 300), spot_um(4, focus_um - 60))",
    "tau_fs": "duration_fs(28, gdd_fs2 - 300)",
    "thickness_um": "0.35 / thickness_um",
    "preplasma_um": "0.5 - preplasma_um",
}
_CHANGED_INPUTS = {
    "right": {},
    "wrong": _WRONG,
    "reversed": _WRONG | {"a0": _WRONG["a0"].replace("energy_j", "0.8 / energy_j")},
}


def sections(task: Task, prior: str = "right") -> dict[str, Any]:
    """The task as sections of a campaign file, with a right, wrong or reversed prior, or none."""
    if task.prior is None or prior == "none":
        outcome = {key: value for key, value in task.outcome.items() if key != "prior"}
        return {"knobs": task.knobs, "outcomes": {GOAL: outcome}}
    inputs = task.prior["inputs"] | _CHANGED_INPUTS[prior]
    return {
        "knobs": task.knobs,
        "outcomes": {GOAL: task.outcome},
        "prior": task.prior | {"model": prior_model() or "shipped", "inputs": inputs},
    }


class Loopctl:
    def __init__(self, task: Task, prior: str = "right", without: Iterable[Part] = ()) -> None:
        problem = Problem.parse(sections(task, prior) | {"goals": [{"maximize": GOAL}]})
        self.optimiser = Optimiser(problem, task.seed, without)
        self._task = task
        self._fired: list[Array] = []

    def ask(self) -> Array:
        if isinstance(plan := self.optimiser.replan_if_due(), PlanFailure):
            raise RuntimeError(plan.message)
        return self._task.point(self.optimiser.propose(len(self._fired)).setpoint)

    def tell(self, point: Array, reading: Reading) -> None:
        self.optimiser.observe(
            Observation(
                len(self._fired),
                self._task.setting(point),
                {GOAL: reading.value} if reading.spectrum is None else {},
                spectrum=reading.spectrum,
                energy_mev=reading.energy_mev,
            )
        )
        self._fired.append(point)

    def recommend(self) -> dict[str, Array]:
        best = self.optimiser.best()
        return {"best": self._task.point(best.setting) if best else self._fired[-1]}
