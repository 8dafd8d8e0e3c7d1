"""The planner in a process of its own, so that the shot loop never waits for a fit."""

import contextlib
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Self

from loopctl.optimiser.optimiser import Optimiser
from loopctl.optimiser.plan import Plan, PlanFailure
from loopctl.optimiser.scene import Scene

_WAIT_SHARE = 0.05  # of the time between results
_FEW_RESULTS = 48  # the planner hands over once it is this few behind
_CATCH_UP_ROUNDS = 6
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

Answer = Plan | PlanFailure | None


class _Process:
    """Calls into `worker`. Unlike multiprocessing, it never runs the user's script again."""

    def __init__(self) -> None:
        self.child = subprocess.Popen(
            [sys.executable, "-P", "-m", "loopctl.optimiser.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,
        )
        self._courier = ThreadPoolExecutor(1, "planner")

    def call(self, method: str, *arguments: Any) -> "Future[Answer]":
        return self._courier.submit(self._exchange, pickle.dumps((method, arguments)))

    def _exchange(self, message: bytes) -> Answer:
        assert self.child.stdin and self.child.stdout
        try:
            self.child.stdin.write(message)
            self.child.stdin.flush()
            answer: Answer = pickle.load(self.child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.child.kill()
            return PlanFailure(f"The planner's process ended with code {self.child.wait()}.")
        return answer

    def close(self) -> None:
        self.child.kill()
        self._courier.shutdown()
        with contextlib.suppress(OSError), self.child:
            pass  # leaving closes the pipes
        self.child.wait()


class BackgroundPlanner:
    """Keeps an optimiser supplied with plans. Call `step` often, from the optimiser's thread."""

    def __init__(self, optimiser: Optimiser) -> None:
        self._optimiser = optimiser
        self._seen, self._seen_at = len(optimiser.history), time.monotonic()
        self._between_results_s = 0.0
        self._planning_s = 0.3
        self._asked_at = 0.0
        self._sent = self._rounds = 0
        self._planning = False
        self._process = _Process()
        self._scene: Scene | None = optimiser.scene
        self._call: Future[Answer] | None = self._process.call("use", self._scene)

    @property
    def pid(self) -> int:
        return self._process.child.pid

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
        answer = self._call.result() if self._call else None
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
            self._call = self._process.call("catch_up", results, last)
        elif not optimiser.replan_due:
            return
        elif self._process.child.returncode is not None or self._scene is not optimiser.scene:
            if self._process.child.returncode is not None:
                self._process.close()
                self._process = _Process()
            self._scene = optimiser.scene
            self._call = self._process.call("use", self._scene)
        else:
            request = optimiser.plan_request()
            self._sent, self._rounds, self._asked_at = request.covered, 0, time.monotonic()
            self._planning = True
            self._call = self._process.call("plan", request)

    def close(self) -> None:
        """End the process at once. It holds nothing that could be lost."""
        self._process.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
