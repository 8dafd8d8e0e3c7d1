"""The planner in a process of its own, so that the shot loop never waits for a fit."""

import multiprocessing
import signal
import time
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self

import psutil

from adapters.processes import exit_with_parent
from loopctl.optimiser.history import Results
from loopctl.optimiser.optimiser import Optimiser
from loopctl.optimiser.plan import Plan, PlanFailure, PlanRequest
from loopctl.optimiser.scene import Scene

_WAIT_SHARE = 0.05  # of the time between results
_FEW_RESULTS = 48  # the shot loop takes in this many itself
_CATCH_UP_ROUNDS = 6


class _Desk:
    """What the planner's process keeps between calls."""

    scene: Scene
    plan: Plan


def _set_up() -> None:
    exit_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    process = psutil.Process()
    process.nice(
        psutil.BELOW_NORMAL_PRIORITY_CLASS if psutil.WINDOWS else min(process.nice() + 5, 19)
    )  # type: ignore[attr-defined,unused-ignore]


def _use(scene: Scene) -> None:
    import loopctl.optimiser.planner  # noqa: F401  (loads BoTorch before the first request)

    _Desk.scene = scene


def _plan(request: PlanRequest) -> None:
    from loopctl.optimiser.planner import make_plan

    _Desk.plan = make_plan(_Desk.scene, request)


def _catch_up(results: Results, hand_over: bool) -> Plan | None:
    _Desk.plan.catch_up(_Desk.scene, results)
    return _Desk.plan if hand_over else None


class BackgroundPlanner:
    """Keeps an optimiser supplied with plans. Call `step` often, from the optimiser's thread."""

    def __init__(self, optimiser: Optimiser) -> None:
        self._optimiser = optimiser
        self._seen = len(optimiser.history)
        self._seen_at = time.monotonic()
        self._between_results_s = 0.0
        self._planning_s = 0.3
        self._asked_at = 0.0
        self._sent = self._rounds = 0
        self._start_process()

    def _start_process(self) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up)
        self._send_scene()

    def _send_scene(self) -> None:
        self._scene: Scene | None = self._optimiser.scene
        self._planning = False
        self._call: Future[Any] | None = self._pool.submit(_use, self._optimiser.scene)

    @property
    def pid(self) -> int:
        """The planner's process id."""
        return next(iter(self._pool._processes))

    def wait_ready(self, timeout_s: float = 120.0) -> None:
        """Wait for the process to load BoTorch, which takes a few seconds."""
        if self._call and not self._planning:
            wait([self._call], timeout_s)

    def step(self) -> Plan | PlanFailure | None:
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
        while True:
            outcome = self._advance()
            left_s = deadline - time.monotonic()
            if outcome or not self._call or left_s <= 0:
                return outcome
            wait([self._call], left_s)

    def finish(self, timeout_s: float = 120.0) -> Plan | PlanFailure | None:
        """Wait for the plan under way, or the one that is due, as before a final answer."""
        while not (outcome := self._advance()) and self._call:
            if not wait([self._call], timeout_s).done:
                break
        return outcome

    def _advance(self) -> Plan | PlanFailure | None:
        if self._call and not self._call.done():
            return None
        call, self._call = self._call, None
        try:
            plan: Plan | None = call.result() if call else None
            if plan is None:
                self._submit_next()
                return None
        except Exception as error:
            self._planning = False
            if isinstance(error, BrokenProcessPool):
                self._pool.shutdown(wait=False)
                self._scene = None  # restarted when the next plan is due
            return PlanFailure(f"{type(error).__name__}: {error}")
        self._planning = False
        self._planning_s = time.monotonic() - self._asked_at
        self._optimiser.adopt(plan)
        return plan

    def _submit_next(self) -> None:
        optimiser, history = self._optimiser, self._optimiser.history
        if self._planning:
            results = history.results(self._sent, len(history))
            self._sent, self._rounds = len(history), self._rounds + 1
            last = len(results) <= _FEW_RESULTS or self._rounds >= _CATCH_UP_ROUNDS
            self._call = self._pool.submit(_catch_up, results, last)
        elif not optimiser.replan_due:
            return
        elif self._scene is None:
            self._start_process()
        elif self._scene is not optimiser.scene:
            self._send_scene()
        else:
            request = optimiser.plan_request()
            self._sent, self._rounds, self._asked_at = request.covered, 0, time.monotonic()
            self._planning = True
            self._call = self._pool.submit(_plan, request)

    def close(self) -> None:
        """End the process at once. It holds nothing that could be lost."""
        for process in list((self._pool._processes or {}).values()):
            process.terminate()
        self._pool.shutdown(cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
