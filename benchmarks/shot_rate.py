"""The whole loop over ZeroMQ, gate and record on, against the virtual laser's trigger clock."""

import argparse
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from adapters.laser.virtual import KNOBS, VirtualLaser
from benchmarks.store import save
from loopctl.campaign.campaign import Campaign
from loopctl.record.reader import Record

# Triggers a second (0: unpaced), shots, and bins of each shot's spectrum.
CASES = {
    "unpaced": (0, 3000, 0),
    "1_khz": (1000, 100_000, 0),
    "spectra_200_hz": (200, 6000, 2000),
    "spectra_unpaced": (0, 6000, 2000),
}
SEED = 0


class MemoryWatch:
    """Resident memory of the loop and all its children, once a second."""

    def __init__(self) -> None:
        self.megabytes: list[float] = []
        self._read_s = 0.0

    def __call__(self, status: Mapping[str, Any]) -> None:
        if time.monotonic() > self._read_s + 1:
            self._read_s, loop = time.monotonic(), psutil.Process()
            if not self.megabytes:
                self._processes = [loop, *loop.children(recursive=True)]
            self.megabytes.append(sum(each.memory_info().rss for each in self._processes) / 1e6)


def steering_delays_s(folder: Path) -> np.ndarray:
    """From each shot to the firing of the first shot that was chosen with its result."""
    fired_s: dict[int | None, float] = {}
    steers: dict[int | None, int | None] = {}
    waiting: list[int | None] = []
    with Record(folder) as record:
        for entry in record.entries("intent", "result"):
            if entry.kind == "intent":
                steers |= dict.fromkeys(waiting, entry.shot_id)
                waiting.clear()
            elif entry.body["status"] == "ok":
                fired_s[entry.shot_id] = entry.body["time_s"]
                waiting.append(entry.shot_id)
    return np.array([fired_s[b] - fired_s[a] for a, b in steers.items() if b in fired_s])


def measure(rate_hz: float, shots: int, bins: int, folder: Path) -> dict[str, Any]:
    campaign, memory = Campaign.demo(folder, SEED), MemoryWatch()
    overrides: dict[str, Any] = {"adapter.laser.rate_hz": rate_hz}
    if bins:
        overrides["adapter.laser.spectrum_bins"] = bins
        overrides["outcomes.e_max_mev.spectrum"] = "cutoff"
    status = campaign.run(shots, overrides, watcher=memory)
    table = campaign.shots(spectra=False).query("status == 'ok'")
    truth = VirtualLaser(seed=SEED).true_outcomes
    fired_mev = truth({name: table[name].iloc[-2000:] for name in KNOBS})["e_max_mev"]
    delays_ms = 1000 * steering_delays_s(folder)
    figures = {
        "shots": status["shots"],
        "shots_per_s": status["shots_per_s"],
        "steering_ms": dict(
            zip(("median", "p99", "max"), np.percentile(delays_ms, [50, 99, 100]), strict=True)
        ),
        "memory_mb_by_quarter": [
            max(part, default=None) for part in np.array_split(memory.megabytes, 4)
        ],
        "true_mev_at_best": truth(status["best"])["e_max_mev"][0],
        "true_mev_of_last_2000_shots": fired_mev.mean(),
    }
    if rate_hz:
        triggers = table["facility_shot"].astype(int)
        figures["triggers_met"] = len(triggers) / (triggers.max() - triggers.min() + 1)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    for name in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as folder:
            save(f"shot_rate_{name}", measure(*CASES[name], Path(folder)))


if __name__ == "__main__":
    main()
