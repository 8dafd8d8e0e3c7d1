"""What the planner's process runs, and keeps between calls."""

import psutil

from loopctl.optimiser.history import Results
from loopctl.optimiser.plan import Plan, PlanRequest
from loopctl.optimiser.scene import Scene

_scene: Scene
_plan: Plan


def start() -> None:
    """Yield to the shot loop, and load BoTorch before the first plan is due."""
    process = psutil.Process()
    process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", min(process.nice() + 5, 19)))
    import loopctl.optimiser.planner  # noqa: F401


def use(scene: Scene) -> None:
    global _scene
    _scene = scene


def plan(request: PlanRequest) -> None:
    from loopctl.optimiser.planner import make_plan

    global _plan
    _plan = make_plan(_scene, request)


def catch_up(results: Results, hand_over: bool) -> Plan | None:
    _plan.catch_up(_scene, results)
    return _plan if hand_over else None
