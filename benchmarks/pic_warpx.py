"""Running WarpX for the solver's benchmarks."""

import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Literal

from adapters.pic import warpx
from adapters.pic.case import Case, Run


def run_warpx(case: Case, dimensions: Literal[1, 2] = 1, cell_nm: float | None = None) -> Run:
    """One run on one core. Its cost is the program's CPU time."""
    with tempfile.TemporaryDirectory() as folder:
        warpx.write_deck(case, Path(folder), dimensions, cell_nm=cell_nm)
        before = os.times()
        subprocess.run(
            warpx.command(dimensions),
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        cost_s = sum(os.times()[2:4]) - sum(before[2:4])
        return replace(warpx.read_run(Path(folder)), cost_s=cost_s)
