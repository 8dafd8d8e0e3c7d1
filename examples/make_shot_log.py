"""Write shot_log.csv: a day of line scans on the virtual laser, kept as a person would keep it."""

from pathlib import Path

import numpy as np
import pandas as pd

from loopctl import VirtualLaser, write_table

SEED, BURST = 7, 4
USUAL = {"energy_j": 3.0, "focus_um": 0.0, "gdd_fs2": 0.0, "thickness_um": 2.0, "preplasma_um": 0.1}
SCANS = {
    "focus_um": np.arange(-80.0, 81, 20),
    "gdd_fs2": np.arange(-600.0, 601, 150),
    "thickness_um": np.array([3.0, 2.0, 1.5, 1.0, 0.7, 0.5, 0.35, 0.25, 0.15]),
}
MISSED_FRAMES, JAMMED = (17, 58, 59), range(128, 134)


def day_of_shots(laser: VirtualLaser, seed: int) -> pd.DataFrame:
    """Each scan leaves its knob at the best mean. The day ends with a long run there."""
    random, setting, shots = np.random.default_rng(seed), dict(USUAL), []

    def fire(count: int, comment: str) -> float:
        for repeat in range(count):
            readback = setting | {"focus_um": setting["focus_um"] + random.normal(0, 0.2)}
            measured = laser.fire(readback, len(shots))
            knobs = {name: readback[name] for name in SCANS}
            shots.append(knobs | measured | {"comment": "" if repeat else comment})
        return float(np.mean([shot["e_max_mev"] for shot in shots[-count:]]))

    for name, values in SCANS.items():
        means = []
        for value in values:
            setting[name] = value
            means.append(fire(BURST, "" if means else f"scan of {name}"))
        setting[name] = values[np.argmax(means)]
    fire(42, "stability run")
    return pd.DataFrame(shots)


if __name__ == "__main__":
    log = day_of_shots(VirtualLaser(seed=SEED), SEED)
    log.loc[JAMMED, ["e_max_mev", "n_protons"]] *= 0.02  # the target jams, and nobody notes it
    log.loc[MISSED_FRAMES, ["e_max_mev", "n_protons", "comment"]] = None, None, "missed frame"
    log = log.round({"focus_um": 2, "e_max_mev": 2})
    log["n_protons"] = log["n_protons"].map(lambda count: float(f"{count:.3g}"))
    log.insert(0, "shot", log.index + 1)
    log.insert(1, "time", pd.date_range("2026-03-02 09:30", periods=len(log), freq="40s"))
    write_table(log, Path(__file__).with_name("shot_log.csv"))
