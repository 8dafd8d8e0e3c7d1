"""One small driver for each tool. A tool's library is imported only when it is run."""

import pkgutil
from typing import Any, Protocol

from adapters.laser.truth import Array
from benchmarks.shots.tasks import Reading, Task

_LOOPCTL = "loopctl_search:Loopctl"
_DRIVERS: dict[str, tuple[str, dict[str, Any]]] = {
    "optuna": ("optuna_gp:OptunaGp", {}),
    "xopt": ("xopt_ucb:XoptUcb", {}),
    "botorch": ("botorch_nei:BotorchNei", {}),
    "ax": ("ax_client:AxClient", {}),
    "xopt-prior": ("xopt_prior:XoptPrior", {}),
    "loopctl": (_LOOPCTL, {}),
    "loopctl-no-prior": (_LOOPCTL, {"prior": "none"}),
    "loopctl-wrong-prior": (_LOOPCTL, {"prior": "wrong"}),
    "loopctl-reversed-prior": (_LOOPCTL, {"prior": "reversed"}),
    "loopctl-no-mean": (_LOOPCTL, {"without": ["mean"]}),
    "loopctl-no-members": (_LOOPCTL, {"without": ["members"]}),
    "loopctl-no-seeding": (_LOOPCTL, {"without": ["seeding"]}),
}
TOOLS = tuple(_DRIVERS)
PEERS = ("optuna", "xopt", "botorch", "ax")


class Tool(Protocol):
    """An optimiser, in the task's unit cube."""

    def ask(self) -> Array: ...

    def tell(self, point: Array, reading: Reading) -> None:
        """Take a result, which on resuming is one that was not asked for."""

    def recommend(self) -> dict[str, Array]:
        """The best point by each of the tool's rules, from the model that `ask` last used."""


def make_tool(name: str, task: Task) -> Tool:
    driver, options = _DRIVERS[name]
    tool: Tool = pkgutil.resolve_name(f"{__name__}.{driver}")(task, **options)
    return tool


def suits(name: str, task: Task) -> bool:
    """Whether a tool has anything to show on a task."""
    if name == "xopt-prior":
        return "prior" in task.outcome
    return name in (*PEERS, "loopctl") or task.prior is not None
