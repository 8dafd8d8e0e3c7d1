"""Time and memory of `loopctl replay` on a million shots, from start to report.

python -m benchmarks.replay_million [--rows N] [--logs scan.csv ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from benchmarks.store import save
from loopctl import VirtualLaser, write_table

RANGES = {
    "energy_j": (0.5, 4.0),
    "focus_um": (-80.0, 80.0),
    "gdd_fs2": (-500.0, 500.0),
    "thickness_um": (0.1, 3.0),
    "preplasma_um": (0.0, 0.5),
}


def true_cutoff(laser: VirtualLaser, settings: pd.DataFrame) -> Any:
    parts = (settings.iloc[start : start + 20_000] for start in range(0, len(settings), 20_000))
    return np.concatenate([laser.true_outcomes(dict(part))["e_max_mev"] for part in parts])


def write_log(path: Path, rows: int, laser: VirtualLaser) -> float:
    """A `scan` of 1,000 settings with jittering readbacks, or a `random` setting for every shot.

    Returns the best true value in the log.
    """
    random = np.random.default_rng(0)
    low, high = np.array(list(RANGES.values())).T
    if path.stem == "scan":
        unit = np.repeat(random.integers(0, 7, (1000, 5)) / 6, -(-rows // 1000), axis=0)[:rows]
        unit = np.abs(unit + random.normal(0, 1e-3, unit.shape))
    else:
        unit = random.random((rows, 5))
    log = pd.DataFrame(low + unit * (high - low), columns=list(RANGES))
    truth = true_cutoff(laser, log)
    log.insert(0, "shot", np.arange(rows) + 1)
    log.insert(1, "time", pd.date_range("2026-03-02 09:00", periods=rows, freq="10ms"))
    log["e_max_mev"] = truth * random.lognormal(0, 0.15, rows)
    log["comment"] = np.where(random.random(rows) < 0.001, "new target, checked", "")
    write_table(log, path)
    return float(truth.max())


def measure(path: Path) -> tuple[dict[str, Any], dict[str, float]]:
    command = ["replay", str(path), "--maximize", "e_max_mev", "--out", str(path.parent)]
    started, peak_bytes, cpu_s = time.perf_counter(), 0, 0.0
    process = psutil.Popen([sys.executable, "-m", "loopctl", *command], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        cpu_s = sum(process.cpu_times()[:2])
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"The replay of {path.name} failed.")
    cost = {"wall_s": time.perf_counter() - started, "cpu_s": cpu_s, "peak_gb": peak_bytes / 1e9}
    return json.loads((path.parent / "replay.json").read_text()), cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--logs", nargs="+", default=["scan.csv", "random.csv"])
    options = parser.parse_args()
    laser, figures = VirtualLaser("analytic"), {}
    for name in options.logs:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / name
            best_logged = write_log(path, options.rows, laser)
            found, cost = measure(path)
            figures[name] = cost | {
                "file_mb": path.stat().st_size / 1e6,
                "shots": found["shots"],
                "settings": found["settings"],
                "share_of_best_logged": laser.true_outcomes(found["best"])["e_max_mev"][0]
                / best_logged,
                "coverage_95": found["prediction"]["e_max_mev"]["all"]["coverage_95"],
            }
    save("replay_million", figures)


if __name__ == "__main__":
    main()
