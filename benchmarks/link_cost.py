"""What the link alone costs at each end: `python -m benchmarks.link_cost`."""

import multiprocessing
import tempfile
import time
from multiprocessing.connection import Connection

import numpy as np

from adapters.link.client import Link
from adapters.link.device import FunctionDevice
from adapters.link.server import Server
from adapters.protocol import Measurement
from benchmarks import store

SHOTS = 20_000
SETPOINT = {f"knob_{number}": 1 / (3 + number) for number in range(5)}


def _adapter(window: int, bins: int, journal: str, parent: Connection) -> None:
    axis = np.linspace(0.1, 40, bins) if bins else None
    outcomes = {"e_max_mev": np.pi, "n_protons": np.e * 1e9}
    device = FunctionDevice(
        lambda setpoint: Measurement(outcomes=outcomes, readback=setpoint, spectrum=axis),
        knobs=dict.fromkeys(SETPOINT, (0, 1)),
        window=window,
        energy_mev=axis,
    )
    with Server(device, "tcp://127.0.0.1:0", journal) as server:
        started_s = time.process_time()
        parent.send(server.address)
        parent.recv()
        parent.send(time.process_time() - started_s)


def measure(window: int, bins: int) -> dict[str, float]:
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    with tempfile.TemporaryDirectory() as journal:
        adapter = spawn.Process(target=_adapter, args=(window, bins, journal, theirs), daemon=True)
        adapter.start()
        with Link(ours.recv(), "cost", 1) as link:
            link.connect()
            sent = measured = 0
            wall_s, cpu_s = time.perf_counter(), time.process_time()
            while measured < SHOTS:
                for _ in range(link.free):
                    link.send(sent := sent + 1, SETPOINT)
                reports = link.poll(1)
                link.acknowledge(len(reports))
                measured += sum(report.status == "ok" for report in reports)
            wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
        ours.send("done")
        adapter_cpu_s = ours.recv()
        adapter.join()
    return {
        "window": window,
        "bins": bins,
        "shots_per_s": measured / wall_s,
        "loop_cpu_us": 1e6 * cpu_s / measured,
        "adapter_cpu_us": 1e6 * adapter_cpu_s / measured,
    }


if __name__ == "__main__":
    store.save("link_cost", {"cases": [measure(*case) for case in ((32, 0), (32, 2000), (1, 0))]})
