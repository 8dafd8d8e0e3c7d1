"""A table of cases through the built-in solver, on every core, losing no finished run."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from adapters.pic.case import INPUTS, Case
from adapters.pic.queue.backends import OUTCOMES, SNAPSHOTS_NAME, BuiltIn
from adapters.pic.queue.executors import usable_cores
from adapters.pic.queue.result import RunResult
from adapters.pic.queue.settings import QueueSettings
from adapters.pic.queue.task import Task
from adapters.pic.solver import estimate_cost_s
from adapters.pic.solver.resolution import check_refinement
from surrogate.errors import InputError
from surrogate.files import atomic_path
from surrogate.tables import (
    check_writable,
    find_columns,
    find_header,
    has_column,
    place,
    read_table,
    source_of,
    write_table,
)

logger = logging.getLogger(__name__)

Cases: TypeAlias = pd.DataFrame | str | PathLike[str]
ShowCost = Callable[[float, float], None]  # the estimated CPU seconds done, and in all

_SNAPSHOTS = 24
_LARGEST_SEED = 2**53  # a table's numbers are read as doubles


class CaseTable:
    """A user's cases, each checked, with its seed and its estimated cost."""

    def __init__(self, cases: Cases, seed: int | None = None, refinement: float = 1.0) -> None:
        check_refinement(refinement)
        if seed is not None and not 0 <= seed <= _LARGEST_SEED:
            raise InputError(f"The seed is {seed}. Give a whole number from 0 to 2^53.")
        self.table = table = cases if isinstance(cases, pd.DataFrame) else read_table(Path(cases))
        source = source_of(table)
        if table.empty:
            raise InputError(f"{source} has no cases. Give a row of {', '.join(INPUTS)}.")
        optional = ["wavelength_um"] if seed is not None else ["wavelength_um", "seed"]
        names = [*INPUTS, *(name for name in optional if has_column(table, name))]
        self._headers = [find_header(table, name) for name in names]
        rows = find_columns(table, names, complete=True).to_dict("records")
        self.cases: list[Case] = []
        self.seeds: list[int] = []
        self.costs_s: list[float] = []
        for label, row in zip(table.index, rows, strict=True):
            try:
                self.cases.append(Case.from_row(row))
                self.seeds.append(_whole_seed(row.get("seed", seed or 0)))
                self.costs_s.append(estimate_cost_s(self.cases[-1], refinement))
            except InputError as error:
                raise InputError(f"{source}, {place(table, label)}: {error}") from None

    def with_results(self, results: list[RunResult | None]) -> pd.DataFrame:
        """A row for each case, in order: the user's other columns, the inputs, then the run."""
        runs = pd.DataFrame(map(_row, self.cases, self.seeds, results))
        # Results that the table already held would pass for this run's.
        stale = [*self._headers, *runs.columns, "spectrum", "energy_mev", "message"]
        labels = self.table.drop(columns=stale, errors="ignore").reset_index(drop=True)
        return pd.concat([labels, runs], axis="columns")


def _whole_seed(seed: float) -> int:
    if seed != int(seed) or not 0 <= seed <= _LARGEST_SEED:
        raise InputError(f"seed is {seed:g}. Give a whole number from 0 to 2^53.")
    return int(seed)


def _row(case: Case, seed: int, result: RunResult | None) -> dict[str, Any]:
    row = asdict(case) | dict.fromkeys(OUTCOMES, float("nan")) | {"status": "not_run", "seed": seed}
    if result is None:
        return row
    if result.fault:
        return row | {"status": result.fault, "message": result.message.partition("\n")[0]}
    return row | result.row() | {"status": "ok"}


def describe_cost(cost_s: float) -> str:
    """A duration in the unit that suits it."""
    unit, size = ("s", 1) if cost_s < 100 else ("min", 60) if cost_s < 6000 else ("h", 3600)
    return f"{cost_s / size:.1f} {unit}"


def simulate_table(
    cases: Cases,
    out: str | PathLike[str] | None = None,
    *,
    seed: int | None = None,
    refinement: float = 1.0,
    snapshots: str | PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: ShowCost = lambda done_s, total_s: None,
) -> pd.DataFrame:
    """Run every row, and return (and write to `out`) a row for each.

    Without `seed`, a column `seed` is used, or else 0. Finished runs wait in the folder
    `OUT.runs` until all are done, so after an interruption the same call goes on from there.
    `snapshots` names a folder for each run's `row-N.h5` and its plots, `row-N.html`.
    """
    table = CaseTable(cases, seed, refinement)
    path = None if out is None else check_writable(Path(out))
    if snapshots is not None:
        Path(snapshots).mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if path is None:
            runs = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="loopctl-")))
        else:
            runs = path.resolve().with_name(f"{path.name}.runs")
        tasks = [
            _task(case, case_seed, refinement, snapshots is not None, runs)
            for case, case_seed in zip(table.cases, table.seeds, strict=True)
        ]
        try:
            _run(tasks, table.costs_s, runs, workers, scheduler, progress)
        finally:
            results = [task.stored() for task in tasks]
            frame = table.with_results(results)
            if path is not None and any(results):
                write_table(frame, path)
        for number, (task, result) in enumerate(zip(tasks, results, strict=True), 1):
            if result and result.fault:
                logger.warning("Row %d failed. %s", number, result.message)
            elif result and snapshots is not None:
                _keep_snapshots(task, result, Path(snapshots) / f"row-{number}.h5")
        for folder in {task.folder for task in tasks}:
            shutil.rmtree(folder)
        with contextlib.suppress(OSError):  # it may hold the runs of another table
            runs.rmdir()
    return frame


def _task(case: Case, seed: int, refinement: float, snapshots: bool, runs: Path) -> Task:
    backend = BuiltIn(
        wavelength_um=case.wavelength_um,
        refinement=refinement,
        snapshots=_SNAPSHOTS if snapshots else 0,
    )
    inputs = {name: getattr(case, name) for name in INPUTS}
    return Task(name="case", backend=backend, inputs=inputs, seed=seed, runs=runs)


def _run(
    tasks: list[Task],
    costs_s: list[float],
    runs: Path,
    workers: int | None,
    scheduler: str | None,
    progress: ShowCost,
) -> None:
    distinct = {task.folder: (task, cost_s) for task, cost_s in zip(tasks, costs_s, strict=True)}
    waiting = [(task, cost_s) for task, cost_s in distinct.values() if task.stored() is None]
    if len(waiting) < len(distinct):
        logger.info("%d of %d runs are done already.", len(distinct) - len(waiting), len(distinct))
    if not waiting:
        return
    if not scheduler:
        workers = min(workers or usable_cores(), len(waiting))
    total_s, done_s = sum(cost_s for _, cost_s in waiting), 0.0
    with QueueSettings.load(workers=workers, scheduler=scheduler).executor(runs) as executor:
        logger.info(
            "Runs: %d. Estimated CPU time: %s. Workers: %d.",
            len(waiting),
            describe_cost(total_s),
            executor.workers,
        )
        progress(done_s, total_s)
        for index, _ in executor.run_all(task for task, _ in waiting):
            done_s += waiting[index][1]
            progress(done_s, total_s)


def _keep_snapshots(task: Task, result: RunResult, path: Path) -> None:
    from adapters.pic.solver.snapshots import Snapshots
    from loopctl.kinetics import write_snapshot_page

    with atomic_path(path) as temporary:
        shutil.copyfile(max(task.folder.glob(f"*/{SNAPSHOTS_NAME}")), temporary)
    write_snapshot_page(Snapshots.load(path), path.with_suffix(".html"), result.outcomes)
