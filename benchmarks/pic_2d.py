"""Three coarse 2D WarpX runs beside the 1D solver. Rewrites the table that reports show."""

from statistics import mean

import pandas as pd

from adapters.pic.case import KINETIC_CASES, WARPX_2D_TABLE
from adapters.pic.solver import simulate
from benchmarks.pic_warpx import run_warpx
from benchmarks.store import save
from surrogate.tables import write_table

CELL_NM = 40.0


def main() -> None:
    rows, figures = [], {}
    for name, case in KINETIC_CASES.items():
        run = run_warpx(case, dimensions=2, cell_nm=CELL_NM)
        rows.append(run.row() | {"energy_mev": run.energy_mev, "spectrum": run.spectrum})
        flat = [simulate(case, seed) for seed in range(3)]
        figures[name] = {
            outcome: {"2d": getattr(run, outcome), "1d": mean(getattr(r, outcome) for r in flat)}
            for outcome in ("e_max_mev", "flux_per_m2", "transmission", "cost_s")
        }
        print(name, figures[name], flush=True)
    write_table(pd.DataFrame(rows), WARPX_2D_TABLE)
    save("pic_2d", {"cell_nm": CELL_NM, "cases": figures})


if __name__ == "__main__":
    main()
