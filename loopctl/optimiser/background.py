"""The planner in a process of its own, so that the shot loop never waits for a fit."""

import time
from concurrent.futures import Future, wait
from typing import Any, Self

from adapters.processes import Child, spare_a_core
from loopctl.optimiser import worker
from loopctl.optimiser.optimiser import Optimiser
from loopctl.optimiser.plan import Plan, PlanFailure
from loopctl.optimiser.scene import Scene

_WAIT_SHARE = 0.05  # of the time between results
_FEW_RESULTS = 48  # the planner hands over once it is this few behind
_CATCH_UP_ROUNDS = 6

Answer = Plan | PlanFailure | None


def _start() -> Child:
    child = Child("planner")
    child.submit(worker.start)
    return child


class BackgroundPlanner:
    """Keeps an optimiser supplied with plans. Call `step` often, from the optimiser's thread."""

    def __init__(self, optimiser: Optimiser) -> None:
        self._optimiser = optimiser
        self._seen, self._seen_at = len(optimiser.history), time.monotonic()
        self._between_results_s = 0.0
        self._planning_s = 0.3
        self._asked_at = 0.0
        self._sent = self._rounds = 0
        self._planning = self._spares_a_core = False
        self._process = _start()
        self._scene: Scene | None = optimiser.scene
        self._call: Future[Any] | None = self._process.submit(worker.use, optimiser.scene)

    @property
    def pid(self) -> int:
        return self._process.pid

    def spare_a_core(self) -> None:
        """Leave one core to the shot loop, also after a restart."""
        self._spares_a_core = True
        spare_a_core(self.pid)

    def wait_ready(self, timeout_s: float = 120.0) -> None:
        """Wait for the process to load BoTorch, which takes a few seconds."""
        if self._call and not self._planning:
            wait([self._call], timeout_s)

    def step(self) -> Answer:
        """Move the planning on. Returns the plan that the optimiser has just adopted, if any.

        It waits for a plan only when that costs under 5% of the time between results.
        """
        results, now = len(self._optimiser.history), time.monotonic()
        deadline = now
        if results > self._seen:
            gap_s = (now - self._seen_at) / (results - self._seen)
            # A single long pause, as for an interlock, is no slow laser.
            self._between_results_s = min(gap_s, 3 * self._between_results_s + 3)
            self._seen, self._seen_at = results, now
            if self._planning_s < _WAIT_SHARE * self._between_results_s:
                deadline += _WAIT_SHARE * self._between_results_s
        return self._advance_until(deadline)

    def finish(self, timeout_s: float = 120.0) -> Answer:
        """Wait for the plan under way, or the one that is due, as before a final answer."""
        return self._advance_until(time.monotonic() + timeout_s)

    def _advance_until(self, deadline: float) -> Answer:
        while not (answer := self._advance()) and self._call:
            if (left_s := deadline - time.monotonic()) <= 0:
                break
            wait([self._call], left_s)
        return answer

    def _advance(self) -> Answer:
        if self._call and not self._call.done():
            return None
        answer: Answer
        try:
            answer = self._call.result() if self._call else None
        except Exception as error:
            answer = PlanFailure.of(error)
        self._call = None
        if answer is None:
            self._call_next()
            return None
        if isinstance(answer, Plan):
            self._planning_s = time.monotonic() - self._asked_at
            self._optimiser.adopt(answer)
        elif not self._planning:
            # It could not even start. Asking puts the next attempt off until a plan is due again.
            self._scene = None
            self._optimiser.plan_request()
        self._planning = False
        return answer

    def _call_next(self) -> None:
        optimiser, history = self._optimiser, self._optimiser.history
        if self._planning:
            results = history.results(self._sent, len(history))
            self._sent, self._rounds = len(history), self._rounds + 1
            last = len(results) <= _FEW_RESULTS or self._rounds >= _CATCH_UP_ROUNDS
            self._call = self._process.submit(worker.catch_up, results, last)
        elif not optimiser.replan_due:
            return
        elif not self._process.alive or self._scene is not optimiser.scene:
            if not self._process.alive:
                self._process.close()
                self._process = _start()
                if self._spares_a_core:
                    self.spare_a_core()
            self._scene = optimiser.scene
            self._call = self._process.submit(worker.use, optimiser.scene)
        else:
            request = optimiser.plan_request()
            self._sent, self._rounds, self._asked_at = request.covered, 0, time.monotonic()
            self._planning = True
            self._call = self._process.submit(worker.plan, request)

    def close(self) -> None:
        """End the process at once. It holds nothing that could be lost."""
        self._process.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
