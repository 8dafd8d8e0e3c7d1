"""Supervised mode: the operator is asked before each move, while the link stays alive."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from loopctl.problem import Decision

Approve = Callable[[Decision], bool]


class Supervisor:
    """Holds at most one shot, until the operator answers."""

    def __init__(self, approve: Approve) -> None:
        self._approve = approve
        self._approved: dict[str, float] | None = None
        self._answer: Future[bool] = Future()
        self._asking = False
        self.held: int | None = None

    @property
    def busy(self) -> bool:
        return self._asking

    def lets_pass(self, shot_id: int, decision: Decision) -> bool:
        """True if the shot needs no move. Otherwise it is held, and the operator is asked."""
        if decision.setpoint == self._approved:
            return True
        self.held, self._asking, self._answer = shot_id, True, Future()
        threading.Thread(target=self._ask, args=(decision, self._answer), daemon=True).start()
        return False

    def release(self) -> int | None:
        """Give up the held shot. The answer about it, when it comes, counts for nothing."""
        held, self.held = self.held, None
        return held

    def moved(self) -> None:
        """The machine is no longer where the operator last approved."""
        self._approved = None

    def answer(self) -> tuple[int, bool] | None:
        """The held shot and whether it may fire, once the operator has said."""
        if not (self._asking and self._answer.done()):
            return None
        self._asking = False
        allowed, shot_id = self._answer.result(), self.release()
        return None if shot_id is None else (shot_id, allowed)

    def _ask(self, decision: Decision, answer: Future[bool]) -> None:
        try:
            allowed = bool(self._approve(decision))
        except BaseException as error:
            answer.set_exception(error)
            return
        self._approved = decision.setpoint if allowed else self._approved
        answer.set_result(allowed)
