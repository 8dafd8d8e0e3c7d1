"""Finished run folders, read into one table."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from adapters.pic.queue.backend import Backend, ProgramBackend
from adapters.pic.queue.result import Output, RunError, RunResult
from adapters.pic.queue.settings import QueueSettings
from adapters.pic.queue.task import RESULT_NAME
from surrogate.errors import InputError
from surrogate.tables import find_columns, read_table

logger = logging.getLogger(__name__)


def import_runs(
    folders: Iterable[Path | str], queue: Path | str | None = None, cases: Path | str | None = None
) -> pd.DataFrame:
    """A row for each good run in `folders`; the others are named in a warning.

    A queue's own folder, or any run in it, is read as it stands. Other folders are read as the
    queue file `queue` says. Their inputs come from their decks, or from the table `cases`, whose
    column `folder` holds the folders' names.
    """
    backend = QueueSettings.load(Path(queue) if queue else None).code
    listed = _listed_inputs(Path(cases), backend) if cases else {}
    rows, faults = [], []
    for folder in dict.fromkeys(_run_folders(folders)):
        try:
            rows.append({"folder": str(folder), **_row(folder, backend, listed)})
        except (RunError, InputError, OSError, FloatingPointError) as error:
            faults.append(f"{folder} is left out. {error}")
    if not rows:
        raise InputError(f"No run could be read. {' '.join(faults[:3])}".strip())
    for fault in faults:
        logger.warning("%s", fault)
    return pd.DataFrame(rows)


def _run_folders(folders: Iterable[Path | str]) -> Iterator[Path]:
    for folder in (Path(each).resolve() for each in folders):
        if not folder.is_dir():
            raise InputError(f"{folder} is no folder. Name the folders of finished runs.")
        own = [*folder.glob(f"runs/*/{RESULT_NAME}"), *folder.glob(f"shot-*/{RESULT_NAME}")]
        yield from sorted(result.parent for result in own) or [folder]


def _listed_inputs(cases: Path, backend: Backend) -> dict[str, dict[str, float]]:
    table = read_table(cases)
    if "folder" not in table:
        raise InputError(f"{cases} needs a column 'folder' that names each run's folder.")
    names = [Path(str(folder)).name for folder in table["folder"]]
    if len(set(names)) < len(names):
        raise InputError(f"{cases} names two folders alike. Import them one at a time.")
    inputs = find_columns(table, list(backend.input_limits), str(cases)).to_dict("records")
    return dict(zip(names, inputs, strict=True))


def _row(folder: Path, backend: Backend, listed: dict[str, dict[str, float]]) -> dict[str, Any]:
    if (folder / RESULT_NAME).exists():
        result = RunResult.load(folder / RESULT_NAME)
        if not result.fault:
            return result.row()
        # The costly program may have finished, and only its post-processing or reading failed.
        finished = [each for each in folder.glob("attempt-*") if backend.has_finished(each)]
        if not finished or result.inputs.keys() != backend.input_limits.keys():
            raise RunError(result.fault, result.message.partition("\n")[0])
        output = backend.run(result.inputs, result.seed, finished[0])
        return _checked_row(result.inputs, result.seed, output)
    if not isinstance(backend, ProgramBackend):
        raise InputError("It is no run of a queue. Give a queue file that describes its code.")
    inputs = backend.inputs_of(folder) | listed.get(folder.name, {})
    seed = int(inputs.pop("seed", 0))
    if missing := [name for name in backend.input_limits if pd.isna(inputs.get(name))]:
        raise InputError(
            f"Its deck does not show {', '.join(missing)}. List its inputs in a table of cases."
        )
    return _checked_row(inputs, seed, backend.read(inputs, seed, folder))


def _checked_row(inputs: dict[str, float], seed: int, output: Output) -> dict[str, Any]:
    output.require_finite()
    row = RunResult(inputs=inputs, seed=seed, **dict(output)).row()
    return row | {"cost_s": output.cost_s or None}
