"""Making the stored runs again, and checking them against today's solver."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from adapters.link.address import ANY_PORT, DEFAULT_ADDRESS
from adapters.link.server import Server
from adapters.pic import dataset
from adapters.pic.case import INPUTS, WIDE_BOX
from adapters.pic.queue.backends import BuiltIn
from adapters.pic.queue.device import PicQueue
from adapters.pic.queue.executors import Executor
from adapters.pic.queue.importing import import_runs
from adapters.pic.queue.settings import QueueSettings
from loopctl.campaign.campaign import Campaign
from surrogate.errors import InputError, did_you_mean
from surrogate.features import CUTOFF, FLUX
from surrogate.progress import ShowProgress
from surrogate.spectra import log10_flux
from surrogate.tables import read_table

LEARNED_RUNS = 600
# Medians. A change of numerics acts like a new seed, and seeds differ by less than this.
TOLERANCES = {CUTOFF: 0.06, FLUX: 0.04}
# A median is blind to a change in one corner of the box, and no seed moves a cutoff so far.
LARGEST_CUTOFF_RATIO = 1.5


def make_datasets(
    names: Sequence[str],
    root: Path | str = ".",
    runs: Path | str = "dataset-runs",
    cases: int = dataset.CORE_CASES,
    progress: ShowProgress = lambda *_: None,
    **queue: Any,
) -> dict[str, int]:
    """Write data sets under `root`, and return their sizes. Runs found in `runs` are not repeated.

    `cases` is the size of the core set. The wide set keeps the training cases that its file
    holds; without that file, a learning campaign chooses them. `queue` takes `QueueSettings`.
    """
    root, runs, sizes = Path(root), Path(runs), {}
    settings = QueueSettings.load(**queue)
    for name in _known(names):
        path = root / dataset.PATHS[name]
        stored = read_table(path) if path.exists() else None
        if name == "core":
            plan = dataset.core_plan(cases) + dataset.repeat_plan()
            if stored is not None and len(stored) > len(plan):
                raise InputError(f"{path} has more runs than that. Raise --cases, or give --root.")
        elif name == "laser":
            plan = dataset.laser_plan()
        else:
            plan = dataset.wide_plan() if stored is None else dataset.plan_of(stored)
        with settings.executor(runs) as executor:
            table = dataset.run_plan(plan, executor, runs, _counter(progress, name, len(plan)))
            if name == "wide" and stored is None:
                learned = learn_wide_box(root / dataset.PATHS["core"], executor, runs, progress)
                table = pd.concat([table, learned[table.columns]], ignore_index=True)
        dataset.store(table, path)
        sizes[name] = len(table)
    return sizes


def learn_wide_box(
    core: Path, executor: Executor, runs: Path, progress: ShowProgress
) -> pd.DataFrame:
    """The runs of a learning campaign that extends a model of the core box to the wide box."""
    from surrogate.training import train

    folder, base = runs / "wide-campaign", (runs / "core-model").resolve()
    if not base.exists():
        train(core, INPUTS, [CUTOFF, FLUX], spectra=False).save(base)
    tables = {
        "knobs": {
            name: {"min": low, "max": high, "log": log}
            for name, (low, high, log) in WIDE_BOX.items()
        },
        "outcomes": {CUTOFF: {}, FLUX: {}},
        "learn": {"extend": str(base), "per_cost": True},
        "adapter": {"address": DEFAULT_ADDRESS},
    }
    queue = PicQueue(BuiltIn(), executor, folder / "runs")
    with Server(queue, ANY_PORT, folder / "journal") as server:
        Campaign.init(folder.with_suffix(".toml"), tables).run(
            LEARNED_RUNS,
            {"adapter.address": server.address},
            watcher=lambda status: progress("wide, learned", status["shots"], LEARNED_RUNS),
        )
    learned = import_runs([folder])
    if Campaign(folder).status()["state"] != "finished":
        raise KeyboardInterrupt  # the campaign has taken the signal for itself
    return learned.assign(case=dataset.WIDE_LEARNED_START + learned["seed"], split="train")


def check_datasets(
    names: Sequence[str],
    root: Path | str = ".",
    sample: int = 40,
    progress: ShowProgress = lambda *_: None,
    **queue: Any,
) -> dict[str, dict[str, Any]]:
    """Run a sample of each set again, and give the median size of the relative changes."""
    findings = {}
    for name in _known(names):
        stored = read_table(Path(root) / dataset.PATHS[name])
        stored = stored.sample(min(sample, len(stored)), random_state=0)
        # A fresh folder, since a solver that changed without a new version would meet old results.
        with (
            TemporaryDirectory(prefix="dataset-check-", dir=root) as scratch,
            QueueSettings.load(**queue).executor(Path(scratch)) as executor,
        ):
            counter = _counter(progress, name, len(stored))
            again = dataset.run_plan(dataset.plan_of(stored), executor, Path(scratch), counter)
        stored = stored.merge(again, "left", ["case", "seed"], suffixes=("", "_again"))
        ratios = {
            CUTOFF: stored[f"{CUTOFF}_again"] / stored[CUTOFF],
            FLUX: 10 ** (log10_flux(stored[f"{FLUX}_again"]) - log10_flux(stored[FLUX])),
        }
        changes = {outcome: float(np.median(abs(ratio - 1))) for outcome, ratio in ratios.items()}
        holds = all(changes[outcome] <= TOLERANCES[outcome] for outcome in changes)
        is_near = ratios[CUTOFF].between(1 / LARGEST_CUTOFF_RATIO, LARGEST_CUTOFF_RATIO)
        findings[name] = {
            "runs": len(stored),
            "median_change": changes,
            "far_off": stored["case"][~is_near].tolist(),
            "holds": holds and bool(is_near.all()),
        }
    return findings


def _known(names: Sequence[str]) -> list[str]:
    for name in names:
        if name not in dataset.PATHS:
            raise InputError(f"There is no data set {name!r}. {did_you_mean(name, dataset.PATHS)}")
    return [name for name in dataset.PATHS if name in names]


def _counter(progress: ShowProgress, name: str, total: int) -> Callable[[], None]:
    done = itertools.count(1)
    return lambda: progress(name, next(done), total)
