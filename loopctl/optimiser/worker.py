"""The planner's process. It answers its parent's calls on a private pipe, and ends with it."""

import os
import pickle
import queue
import signal
import sys
import threading
from typing import Any, BinaryIO

import psutil

from loopctl.optimiser.history import Results
from loopctl.optimiser.plan import Plan, PlanFailure, PlanRequest
from loopctl.optimiser.scene import Scene


class Desk:
    """What the planner keeps between calls."""

    def use(self, scene: Scene) -> None:
        from loopctl.optimiser.planner import make_plan

        self._scene, self._make_plan = scene, make_plan

    def plan(self, request: PlanRequest) -> None:
        self._plan = self._make_plan(self._scene, request)

    def catch_up(self, results: Results, hand_over: bool) -> Plan | None:
        self._plan.catch_up(self._scene, results)
        return self._plan if hand_over else None


def _listen(calls: "queue.SimpleQueue[Any]") -> None:
    """The pipe closes when the parent ends, however it ends."""
    try:
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _serve(answers: BinaryIO) -> None:
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(calls,), daemon=True).start()
    desk = Desk()
    while True:
        method, arguments = calls.get()
        try:
            answer = getattr(desk, method)(*arguments)
        except Exception as error:
            answer = PlanFailure.of(error)
        try:
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
        except OSError:
            os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    process = psutil.Process()
    process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", min(process.nice() + 5, 19)))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not reach the pipe
    _serve(answers)


if __name__ == "__main__":
    main()
