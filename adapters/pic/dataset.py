"""The stored runs: which cases they are, and making them again through the queue."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from scipy.stats import qmc

from adapters.pic.case import CORE_BOX, INPUTS, WIDE_BOX, Range
from adapters.pic.queue.backends import BuiltIn
from adapters.pic.queue.executors import Executor
from adapters.pic.queue.task import Task
from surrogate.errors import InputError
from surrogate.files import atomic_path

logger = logging.getLogger(__name__)

# The virtual laser's truth reaches past the ensemble's domain.
LASER_BOX = {
    "a0": Range(0.7, 35.0, log=True),
    "tau_fs": Range(22.0, 120.0),
    "n0_nc": Range(10.0, 90.0, log=True),
    "thickness_um": Range(0.04, 5.0, log=True),
    "preplasma_um": Range(0.0, 0.8),
}
PATHS = {
    "core": Path("datasets/core.parquet"),
    "wide": Path("datasets/wide.parquet"),
    "laser": Path("adapters/laser/runs.parquet"),
}
CORE_CASES = 8192

# Everything from here to `wide_plan` is fixed for good: stored models were tested on these cases.
_SPLIT_CYCLE = tuple(
    "test" if place % 5 == 0 else "calibration" if place in (3, 11, 19, 27, 36) else "train"
    for place in range(40)
)
_TESTED_CASES = 4096
_SCRAMBLES = {
    ("core", "train"): 101,
    ("core", "calibration"): 102,
    ("core", "test"): 103,
    ("core", "repeat"): 104,
    ("laser", "train"): 201,
    ("wide", "calibration"): 302,
    ("wide", "test"): 303,
}
_BOXES = {"core": CORE_BOX, "wide": WIDE_BOX, "laser": LASER_BOX}
_REPEAT_START, _LASER_START, _WIDE_START = 1_000_000, 2_000_000, 3_000_000
WIDE_CALIBRATION_START, WIDE_LEARNED_START = 3_100_000, 3_200_000


class Planned(NamedTuple):
    """One run of a data set. No two cases share a number, in any of the sets."""

    case: int
    seed: int
    split: str
    inputs: dict[str, float]


def spread_over(box: Mapping[str, Range], unit: NDArray[np.float64]) -> list[dict[str, float]]:
    """Points of the unit cube [n, d] as inputs, to six digits so that every platform agrees."""
    columns = [
        low * (high / low) ** share if log else low + (high - low) * share
        for (low, high, log), share in zip(box.values(), unit.T, strict=True)
    ]
    return [
        {name: float(f"{value:.6g}") for name, value in zip(box, point, strict=True)}
        for point in zip(*columns, strict=True)
    ]


def _sequence(name: str, split: str, count: int) -> list[dict[str, float]]:
    """Each split has a Sobol sequence to itself: every k-th point of one would not fill the box."""
    sobol = qmc.Sobol(len(INPUTS), seed=_SCRAMBLES[name, split])
    return spread_over(_BOXES[name], sobol.random_base2(count.bit_length())[:count])


def core_plan(cases: int = CORE_CASES) -> list[Planned]:
    """The first cases of the core box. A longer plan starts with the shorter one.

    The test set is frozen, so later cases that would join it are left out.
    """
    points = {split: iter(_sequence("core", split, cases)) for split in set(_SPLIT_CYCLE)}
    splits = (_SPLIT_CYCLE[case % len(_SPLIT_CYCLE)] for case in range(cases))
    return [
        Planned(case, case, split, next(points[split]))
        for case, split in enumerate(splits)
        if split != "test" or case < _TESTED_CASES
    ]


def repeat_plan(cases: int = 50, seeds: int = 8) -> list[Planned]:
    """Further cases of the core box, each with several seeds, for the noise floor."""
    return [
        Planned(_REPEAT_START + index, _REPEAT_START + 100 * index + repeat, "repeat", inputs)
        for index, inputs in enumerate(_sequence("core", "repeat", cases))
        for repeat in range(seeds)
    ]


def _plain_plan(name: str, split: str, start: int, cases: int) -> list[Planned]:
    points = enumerate(_sequence(name, split, cases), start)
    return [Planned(case, case, split, inputs) for case, inputs in points]


def laser_plan(cases: int = 600) -> list[Planned]:
    return _plain_plan("laser", "train", _LASER_START, cases)


def wide_plan(test: int = 100, calibration: int = 64) -> list[Planned]:
    """The space-filling part of the wide box. A learning campaign chooses its training runs."""
    return _plain_plan("wide", "test", _WIDE_START, test) + _plain_plan(
        "wide", "calibration", WIDE_CALIBRATION_START, calibration
    )


def plan_of(runs: pd.DataFrame) -> list[Planned]:
    """The plan that makes these stored runs again."""
    return [
        Planned(row["case"], row["seed"], row["split"], {name: row[name] for name in INPUTS})
        for row in runs.to_dict("records")
    ]


def run_plan(
    plan: Sequence[Planned],
    executor: Executor,
    runs: Path,
    progress: Callable[[], None] = lambda: None,
) -> pd.DataFrame:
    """A row for each good run. Runs that are already in the folder `runs` are only read."""
    tasks = (
        Task(
            name=f"case-{each.case:07d}",
            backend=BuiltIn(),
            inputs=each.inputs,
            seed=each.seed,
            runs=runs.resolve(),
        )
        for each in plan
    )
    rows: dict[int, dict[str, Any]] = {}
    for index, result in executor.run_all(tasks):
        if result.fault:
            logger.warning("Case %d is left out. %s", plan[index].case, result.message)
        else:
            rows[index] = {"case": plan[index].case, "split": plan[index].split, **result.row()}
        progress()
    if len(rows) < 0.9 * len(plan):
        raise InputError(
            f"{len(plan) - len(rows)} of {len(plan)} runs failed, so no table was made. "
            f"Mend the cause, and remove those runs' folders from {runs}."
        )
    return pd.DataFrame([rows[index] for index in sorted(rows)])


def store(runs: pd.DataFrame, path: Path) -> None:
    """Write runs compactly: spectra in single precision, far finer than their counting noise."""
    table = pa.Table.from_pandas(runs, preserve_index=False).replace_schema_metadata()
    arrays = ("energy_mev", "spectrum")
    for name in arrays:
        single = table[name].cast(pa.list_(pa.float32()), safe=False)
        table = table.set_column(table.column_names.index(name), name, single)
    with atomic_path(path) as temporary:
        pq.write_table(
            table,
            temporary,
            compression="zstd",
            use_dictionary=["split", "solver"],
            use_byte_stream_split=[f"{name}.list.element" for name in arrays],
        )
