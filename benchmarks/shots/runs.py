"""One tool on one task and seed, a shot at a time."""

import json
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from benchmarks.shots.tasks import TASKS, Task, prior_model
from benchmarks.shots.tools import PEERS, Tool, make_tool, suits
from benchmarks.store import SCRATCH
from surrogate.ensemble import Ensemble
from surrogate.files import atomic_path

CHECKPOINTS = SCRATCH / "shots"


@dataclass
class Run:
    """The points fired, and by rule the share of the optimum recommended after each."""

    optimum: float
    model: str = ""  # the hash of the ensemble, for a tool that may use one
    points: list[list[float]] = field(default_factory=list)
    shares: dict[str, list[float]] = field(default_factory=dict)
    cpu_s: float = 0.0


def advance(run: Run, task: Task, tool: Tool, shots: int) -> Iterator[int]:
    """Bring a fresh tool up to date with `run`, then go on to `shots`, yielding each count."""
    for shot, fired in enumerate(np.array(run.points)):
        tool.tell(fired, task.fire(fired, shot))
    point = tool.ask()
    for shot in range(len(run.points), shots):
        started_s = time.process_time()
        run.points.append(point.tolist())
        tool.tell(point, task.fire(point, shot))
        # Asking fits the model to the new result, so recommending needs no fit of its own.
        point = tool.ask()
        for rule, best in tool.recommend().items():
            run.shares.setdefault(rule, []).append(task.share(best))
        run.cpu_s += time.process_time() - started_s
        yield shot + 1


def read_run(path: Path) -> Run:
    return Run(**json.loads(path.read_text(encoding="utf-8")))


def extend(task_name: str, tool_name: str, seed: int, shots: int) -> Run | None:
    """Take a run to `shots`. None if the tool does not suit the task, or another process has it.

    A peer goes on from its checkpoint. loopctl starts afresh, since its code may have changed.
    """
    task = TASKS[task_name](seed)
    if not suits(tool_name, task):
        return None
    path = CHECKPOINTS / task_name / tool_name / f"{seed}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path.with_suffix(".lock")).acquire(blocking=False)
    except Timeout:
        return None
    with lock:
        run = read_run(path) if path.exists() and not tool_name.startswith("loopctl") else None
        model = Ensemble.load(prior_model()).hash if task.prior and tool_name not in PEERS else ""
        # Another optimum means that the task has changed since the checkpoint.
        if not run or run.model != model or abs(run.optimum / task.optimum - 1) > 1e-4:
            run = Run(task.optimum, model)
        if len(run.points) < shots:
            for done in advance(run, task, make_tool(tool_name, task), shots):
                if done % 10 == 0 or done == shots:
                    with atomic_path(path) as partial:
                        partial.write_text(json.dumps(asdict(run)), encoding="utf-8")
        return run
