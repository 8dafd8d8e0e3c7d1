"""How busy does one campaign keep its workers?

The campaign, the link, the record and the queue are the real ones. With `sleeping` workers, each
run is a thread that sleeps 2 to 4 s, so that two cores can stand in for a cluster. With `local`
and `dask` workers, each is a real program that sleeps for 2 s.
"""

import argparse
import math
import multiprocessing
import random
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from adapters.link.server import Server
from adapters.pic.case import CORE_BOX
from adapters.pic.queue.backends import AnyBackend, BuiltIn
from adapters.pic.queue.cluster import DaskExecutor
from adapters.pic.queue.device import PicQueue
from adapters.pic.queue.executors import Executor, LocalExecutor
from adapters.pic.queue.result import RunResult
from adapters.pic.queue.task import Task
from adapters.pic.queue.template import Template
from benchmarks.store import save
from surrogate.plasma import wilks_temperature_mev
from surrogate.spectra import CUTOFF_FRACTIONS

PROGRAM = """
import time
started = time.time()
time.sleep(2)
with open("out.csv", "w") as out:
    print("e_max_mev,started,ended", file=out)
    height = {{a0}} * {{tau_fs}} / {{n0_nc}} ** 0.5 / (1 + {{thickness_um}}) + {{preplasma_um}}
    print(height, started, time.time(), sep=",", file=out)
"""
GOALS: dict[str, dict[str, Any]] = {
    "learn": {"learn": {"favour_high": "e_max_mev"}},
    "maximize": {"goals": [{"maximize": "e_max_mev"}], "prior": {}, "gate": {"mode": "advise"}},
}
CASES = {  # executor, workers, goal, runs for each worker
    "sleeping_learn": ("sleeping", 256, "learn", 12),
    "sleeping_maximize": ("sleeping", 256, "maximize", 12),
    "local": ("local", 4, "learn", 12),
    "dask": ("dask", 4, "learn", 12),
}


class Sleepers(Executor):
    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._threads = ThreadPoolExecutor(workers)

    def submit(self, task: Task) -> Future[RunResult]:
        return self._threads.submit(self._sleep, task)

    @staticmethod
    def _sleep(task: Task) -> RunResult:
        chance, inputs, started = random.Random(task.seed), task.inputs, time.time()
        time.sleep(chance.uniform(2, 4))
        cutoff = 8 * float(wilks_temperature_mev(inputs["a0"])) * math.exp(chance.gauss(0, 0.08))
        cutoff *= (inputs["tau_fs"] / 30) ** 0.5 * (1 + inputs["preplasma_um"])
        cutoff /= (inputs["n0_nc"] * inputs["thickness_um"]) ** 0.2
        return RunResult(
            inputs=inputs,
            seed=task.seed,
            outcomes={"e_max_mev": cutoff, "started": started, "ended": time.time()},
            energy_mev=(cutoff * CUTOFF_FRACTIONS).tolist(),
            spectrum=np.exp(50 - 5 * CUTOFF_FRACTIONS).tolist(),
        )

    def close(self) -> None:
        self._threads.shutdown()


def serve(kind: str, workers: int, folder: Path, parent: Connection) -> None:
    backend: AnyBackend = Template(
        decks={"run.py": PROGRAM},
        inputs={name: span[:2] for name, span in CORE_BOX.items()},
        command=[sys.executable, "-S", "run.py"],
        table="out.csv",
        outcomes=("e_max_mev", "started", "ended"),
    )
    with ExitStack() as stack:
        executor: Executor
        if kind == "sleeping":
            backend, executor = BuiltIn(), Sleepers(workers)
        elif kind == "local":
            executor = LocalExecutor(workers)
        else:
            from distributed import LocalCluster

            cluster = LocalCluster(
                n_workers=1,
                threads_per_worker=workers,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
            )
            executor = DaskExecutor.connect(stack.enter_context(cluster).scheduler_address)
        queue = PicQueue(backend, executor, folder / "runs")
        server = stack.enter_context(Server(queue, "tcp://127.0.0.1:0", folder / "journal"))
        parent.send(server.address)
        parent.recv()


def measure(kind: str, workers: int, goal: str, runs_each: int) -> dict[str, Any]:
    """The busy share, from when every worker has had a first run until the last run starts."""
    from loopctl import Campaign

    knobs = {name: {"min": s.low, "max": s.high, "log": s.log} for name, s in CORE_BOX.items()}
    with tempfile.TemporaryDirectory() as scratch:
        spawn = multiprocessing.get_context("spawn")
        ours, theirs = spawn.Pipe()
        queue = spawn.Process(target=serve, args=(kind, workers, Path(scratch), theirs))
        queue.start()
        try:
            tables = {"knobs": knobs, "outcomes": {"e_max_mev": {}}, **GOALS[goal]}
            tables["adapter"] = {"address": ours.recv()}
            campaign = Campaign.init(Path(scratch) / "study.toml", tables)
            campaign.run(workers * runs_each)
        finally:
            ours.send("stop")
            queue.join()
        shots = campaign.shots(spectra=False).query("status == 'ok'")
    started, ended = shots["started"].to_numpy(), shots["ended"].to_numpy()
    first, last = np.sort(started)[[workers - 1, -1]]
    busy_s = (ended.clip(first, last) - started.clip(first, last)).sum()
    return {
        "workers": workers,
        "runs": len(shots),
        "busy": round(busy_s / (workers * (last - first)), 4),
        "filling_s": round(first - started.min(), 2),
        "runs_per_s": round((len(shots) - workers) / (last - first), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; these are not saved")
    if names := parser.parse_args().cases:
        print({name: measure(*CASES[name]) for name in names})
    else:
        save("queue_busy", {name: measure(*case) for name, case in CASES.items()})


if __name__ == "__main__":
    main()
