"""Time from a result to the next proposal, and of a 500-shot campaign, beside the peers.

Each measurement has a fresh process with one thread, which is ended when a call passes a cap.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from adapters.laser.truth import Array
from benchmarks.shots.tasks import GOAL, TASKS, Task
from benchmarks.shots.tools import PEERS, make_tool
from benchmarks.store import RESULTS, save

CALL_CAP_S = 120.0
MEMORY_CAP_GB = 8.0
CAMPAIGN_SHOTS = 500
_DECISIONS = 21
_ENOUGH_S = 10.0  # of deciding: a slow tool makes fewer decisions

_CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


class Trial(NamedTuple):
    """What is timed, and by which clock."""

    tool: str
    task: str
    clock: str


def loopctl_steps(task: Task, earlier: Array, clock: Callable[[], float]) -> Iterator[float]:
    """Seconds to take in the `earlier` points and propose, then for each result and proposal."""
    from gest_api.vocs import VOCS

    from benchmarks.shots.tools.loopctl_search import sections
    from loopctl import Generator

    def result(setting: dict[str, float], shot: int) -> dict[str, float]:
        return setting | {GOAL: task.fire(task.point(setting), shot).value}

    results = [result(task.setting(point), shot) for shot, point in enumerate(earlier)]
    variables = {name: [knob["min"], knob["max"]] for name, knob in task.knobs.items()}
    started = clock()
    vocs = VOCS(variables=variables, objectives={GOAL: "MAXIMIZE"})
    generator = Generator(vocs, seed=task.seed, **sections(task))
    for shot in itertools.count(len(earlier)):
        generator.ingest(results)
        (setting,) = generator.suggest(1)
        yield clock() - started
        results = [result(setting, shot)]
        started = clock()


def peer_steps(
    name: str, task: Task, earlier: Array, clock: Callable[[], float]
) -> Iterator[float]:
    """As `loopctl_steps`, for a peer."""
    results = [(point, task.fire(point, shot)) for shot, point in enumerate(earlier)]
    started = clock()
    tool = make_tool(name, task)
    for shot in itertools.count(len(earlier)):
        for point, reading in results:
            tool.tell(point, reading)
        point = tool.ask()
        yield clock() - started
        results = [(point, task.fire(point, shot))]
        started = clock()


def _send_steps(pipe: Connection, trial: Trial, results: int) -> None:
    warnings.simplefilter("ignore")
    task, clock = TASKS[trial.task](0), _CLOCKS[trial.clock]

    def steps(count: int) -> Iterator[float]:
        earlier = np.random.default_rng(0).random((count, task.width))
        if trial.tool == "loopctl":
            return loopctl_steps(task, earlier, clock)
        return peer_steps(trial.tool, task, earlier, clock)

    try:
        list(itertools.islice(steps(12), 2))  # imports and compilation are not timed
        import torch

        torch.set_num_threads(1)
        threadpool_limits(1)
        pipe.send(0.0)
        for seconds in steps(results):
            pipe.send(seconds)
    except (MemoryError, RuntimeError) as error:
        pipe.send(f"{type(error).__name__}: {str(error)[:160]}")


def capped_steps(
    trial: Trial, results: int, enough: Callable[[list[float]], bool]
) -> tuple[list[float], str | None]:
    """The seconds of each step until there are `enough`, and what cut them short if anything."""
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    process = context.Process(target=_send_steps, args=(far_end, trial, results))
    process.start()
    far_end.close()
    watched = psutil.Process(process.pid)

    def receive() -> float | str:
        deadline = time.monotonic() + CALL_CAP_S
        with contextlib.suppress(EOFError):
            while not pipe.poll(0.1):
                if time.monotonic() > deadline:
                    return f"a call took over {CALL_CAP_S:g} s"
                if watched.memory_info().rss > MEMORY_CAP_GB * 1e9:
                    return f"it took over {MEMORY_CAP_GB:g} GB"
            answer: float | str = pipe.recv()
            return answer
        return "its process died"

    seconds: list[float] = []
    try:
        answer = receive()
        while not isinstance(answer, str) and not isinstance(answer := receive(), str):
            seconds.append(answer)
            if enough(seconds):
                return seconds, None
        return seconds, answer
    finally:
        process.kill()
        process.join()


def time_decisions(trial: Trial, results: int) -> dict[str, Any]:
    """Decisions from `results` results on. Those that replan count like any other."""
    seconds, stopped = capped_steps(
        trial, results - 1, lambda s: len(s) > _DECISIONS or sum(s[1:]) > _ENOUGH_S
    )
    if not (decisions := seconds[1:]):
        return {"stopped": stopped}
    return {
        "median_ms": round(1e3 * statistics.median(decisions), 3),
        "mean_ms": round(1e3 * statistics.mean(decisions), 3),
        "decisions": len(decisions),
        "loading_s": round(seconds[0], 2),
    }


def time_campaign(trial: Trial, limit_s: float) -> dict[str, Any]:
    """A whole campaign, given up once it has taken `limit_s`."""
    seconds, _ = capped_steps(trial, 0, lambda s: len(s) > CAMPAIGN_SHOTS or sum(s) > limit_s)
    return {"seconds": round(sum(seconds), 2), "shots": max(len(seconds) - 1, 0)}


def compare(part: str, peers: list[str], task: str, clock: str) -> dict[str, Any]:
    """One row: loopctl, each peer, and how many times faster than the fastest loopctl is."""
    row: dict[str, Any] = {"task": task, "clock": clock}
    finished: dict[str, float] = {}
    for tool in ("loopctl", *peers):
        if part == "campaign":
            # A peer that has fallen behind the fastest one cannot change the ratio.
            limit_s = min((finished[peer] for peer in peers if peer in finished), default=np.inf)
            row[tool] = time_campaign(Trial(tool, task, clock), limit_s)
            if row[tool]["shots"] == CAMPAIGN_SHOTS:
                finished[tool] = row[tool]["seconds"]
        else:
            row[tool] = time_decisions(Trial(tool, task, clock), int(part))
            if "median_ms" in row[tool]:
                finished[tool] = row[tool]["median_ms"]
        print(part, tool, row[tool], flush=True)
    if (ours := finished.pop("loopctl", None)) and finished:
        row["times_faster"] = round(min(finished.values()) / ours, 1)
    return row


def main() -> None:
    parts = ["50", "1000", "100000", "campaign"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--task", choices=["pic", "analytic"], default="pic")
    parser.add_argument("--clock", choices=_CLOCKS, default="wall", help="cpu on a busy machine")
    parser.add_argument("--no-save", action="store_true")
    options = parser.parse_args()
    rows = {
        part: compare(part, options.peers, options.task, options.clock) for part in options.parts
    }
    if not options.no_save:
        stored = RESULTS / "decision_time.json"
        save(stored.stem, (json.loads(stored.read_bytes()) if stored.exists() else {}) | rows)


if __name__ == "__main__":
    main()
