"""CPU time of the solver beside WarpX, one core each, on cases drawn afresh from the core box."""

import argparse
from dataclasses import asdict

import numpy as np
from scipy.stats import qmc

from adapters.pic.case import CORE_BOX, Case
from adapters.pic.dataset import spread_over
from adapters.pic.solver import simulate
from benchmarks.pic_warpx import run_warpx
from benchmarks.store import save


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=4)
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    unit = qmc.LatinHypercube(len(CORE_BOX), seed=options.seed).random(options.cases)
    simulate(Case(1.0, 25.0, 5.0, 0.1, 0.0))  # compiles, or loads the compiled kernels
    rows = []
    for case in map(Case.from_row, spread_over(CORE_BOX, unit)):
        theirs, ours = run_warpx(case), [simulate(case, seed) for seed in range(3)]
        row = asdict(case)
        for name in ("cost_s", "e_max_mev", "flux_per_m2", "transmission"):
            row[name] = np.mean([getattr(run, name) for run in ours])
            row[f"warpx_{name}"] = getattr(theirs, name)
        rows.append(row | {"speed_up": theirs.cost_s / row["cost_s"]})
        print(f"case {len(rows)}: {rows[-1]['speed_up']:.0f} times", flush=True)
    total = sum(row["warpx_cost_s"] for row in rows) / sum(row["cost_s"] for row in rows)
    least = min(row["speed_up"] for row in rows)
    save("pic_speed", {"speed_up": total, "least_speed_up": least, "cases": rows})


if __name__ == "__main__":
    main()
