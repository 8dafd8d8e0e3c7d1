"""How fast the shipped model predicts, maps and trains. `--no-training` skips the last."""

import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
import psutil

from benchmarks.store import SCRATCH, save
from loopctl.model_report import stored_runs
from surrogate.ensemble import Ensemble


def rate(work: Callable[[], object], rows: int) -> dict[str, int]:
    """Rows a second, by the wall clock and by processor time: the best of three runs."""
    times = []
    for _ in range(3):
        start = np.array([time.perf_counter(), time.process_time()])
        work()
        times.append((time.perf_counter(), time.process_time()) - start)
    wall_s, cpu_s = np.min(times, 0)
    return {"wall": round(rows / wall_s), "cpu": round(rows / cpu_s)}


def command(*arguments: object) -> dict[str, float]:
    """The wall time, processor time and peak memory of one loopctl command."""
    start, peak, cpu_s = time.perf_counter(), 0, 0.0
    line = [sys.executable, "-m", "loopctl", *map(str, arguments)]
    process = psutil.Popen(line, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak, cpu_s = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
        time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{line} failed.")
    return {"wall_s": time.perf_counter() - start, "cpu_s": cpu_s, "peak_mb": peak / 1e6}


def main() -> None:
    model = Ensemble.load()
    x = model.input_map.from_unit(np.random.default_rng(0).random((100_000, len(model.inputs))))
    table = dict(zip(model.inputs, x.T, strict=True))
    energy = np.geomspace(0.5, 300, 200)
    figures: dict[str, object] = {
        "model_hash": model.hash,
        "rows_per_s": {
            "mean": rate(lambda: model.mean(x), len(x)),
            "with_spread_and_gate": rate(lambda: model.belief(x), len(x)),
            "as_table_with_blame": rate(lambda: model.predict(table), len(x)),
            "member_spectra": rate(lambda: model.member_spectra(x[:2000], energy), 2000),
            "gate_one_at_a_time": rate(lambda: [model.gate.judge(row) for row in x[:1000]], 1000),
        },
        "million_point_map": command("map", "--points", 16**5, "-o", SCRATCH / "map.parquet"),
    }
    if "--no-training" not in sys.argv:
        seed = model.card.provenance["seed"]
        figures["training"] = command(
            "train", *stored_runs(model), "--seed", seed, "-o", SCRATCH / "model"
        )
    save("surrogate_speed", figures)


if __name__ == "__main__":
    main()
