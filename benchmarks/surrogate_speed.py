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


def best_s(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest wall time of a few runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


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
    x = model.input_map.from_unit(np.random.default_rng(0).random((200_000, len(model.inputs))))
    table = dict(zip(model.inputs, x[: len(x) // 4].T, strict=True))
    energy = np.geomspace(0.5, 300, 200)
    figures: dict[str, object] = {
        "model_hash": model.hash,
        "rows_per_s": {
            "mean": len(x) / best_s(lambda: model.mean(x)),
            "with_spread_and_gate": len(x) / best_s(lambda: model.belief(x)),
            "as_table_with_blame": len(x) / 4 / best_s(lambda: model.predict(table)),
            "member_spectra": 2000 / best_s(lambda: model.member_spectra(x[:2000], energy)),
        },
        "gate_one_setting_us": 1e3 * best_s(lambda: [model.gate.judge(row) for row in x[:1000]]),
        "million_point_map": command("map", "--points", 16**5, "-o", SCRATCH / "map.parquet"),
    }
    if "--no-training" not in sys.argv:
        figures["training"] = command("train", *stored_runs(model), "-o", SCRATCH / "model")
    save("surrogate_speed", figures)


if __name__ == "__main__":
    main()
