"""When a new plan is worth its cost."""

from loopctl.optimiser.history import History

_EARLY_GROWTH, _LATE_GROWTH = 0.2, 0.3
_EARLY_RESULTS = 100
_LONGEST_GAP = 1000  # results
_FEW_FAILURES = 4


class Schedule:
    """Due after 20% more results, later 30%, or sooner after news that an update cannot carry."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._results = self._failures = self._revisions = self._run = 0
        self._hurried = False

    def asked(self) -> None:
        history = self._history
        self._results, self._failures = len(history), history.failures
        self._revisions, self._run = history.revisions, history.failures_in_a_row
        self._hurried = False

    def hurry(self) -> None:
        self._hurried = True

    @property
    def due(self) -> bool:
        history = self._history
        growth = _EARLY_GROWTH if self._results < _EARLY_RESULTS else _LATE_GROWTH
        gap = min(max(int(growth * self._results), 1), _LONGEST_GAP)
        return (
            self._hurried
            or len(history) >= self._results + gap
            or history.revisions > self._revisions
            or self._failures < history.failures <= _FEW_FAILURES
            or history.failures_in_a_row > max(2 * self._run, 2)
        )
