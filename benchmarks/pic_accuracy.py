"""The solver against the stored WarpX runs, against finer runs of itself, and on large cases."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adapters.pic.case import Case
from adapters.pic.solver import estimate_cost_s, simulate
from benchmarks.store import save

REFERENCE = Path(__file__).parents[1] / "tests" / "adapters" / "pic" / "warpx_cases.csv"
KILOHERTZ_CASES = [
    Case(1.0, 30.0, 200.0, 0.5, 0.1),
    Case(2.0, 30.0, 200.0, 0.5, 0.05),
    Case(3.0, 40.0, 200.0, 1.0, 0.2),
]
SHARP_CASES = [
    Case(1.0, 30.0, 200.0, 0.5, 0.0),
    Case(2.0, 30.0, 200.0, 0.5, 0.0),
    Case(3.0, 40.0, 200.0, 1.0, 0.0),
]
LARGE_CASES = [
    Case(10.0, 40.0, 400.0, 2.0, 0.1),
    Case(10.0, 40.0, 100.0, 15.0, 0.2),
    Case(10.0, 500.0, 30.0, 2.0, 0.2, wavelength_um=1.053),
    Case(10.0, 500.0, 400.0, 15.0, 0.5, wavelength_um=1.053),
]


def averaged(case: Case, seeds: int, refinement: float = 1.0) -> dict[str, float]:
    runs = pd.DataFrame(simulate(case, seed, refinement).row() for seed in range(seeds))
    means = runs[
        ["e_max_mev", "flux_per_m2", "transmission", "cost_s", "cell_nm", "particles"]
    ].mean()
    figures = {**means, "estimated_cost_s": estimate_cost_s(case, refinement)}
    if seeds > 1:
        figures["e_max_scatter"] = runs["e_max_mev"].std() / means["e_max_mev"]
    return figures


def against_warpx() -> dict[str, Any]:
    reference = pd.read_csv(REFERENCE)
    ours = pd.DataFrame(averaged(Case.from_row(row), 3) for row in reference.to_dict("records"))
    judged = reference["a0"] >= 3
    cutoff, flux = (
        np.abs(ours[name][judged] / reference[name][judged] - 1)
        for name in ("e_max_mev", "flux_per_m2")
    )
    return {
        "median_cutoff_error": cutoff.median(),
        "largest_cutoff_error": cutoff.max(),
        "median_flux_error": flux.median(),
        "largest_flux_error": flux.max(),
        "cases": ours.to_dict("records"),
    }


def refined(cases: Sequence[Case], seeds_by_refinement: dict[float, int]) -> dict[str, Any]:
    return {
        "cases": [
            asdict(case) | averaged(case, seeds, refinement) | {"refinement": refinement}
            for case in cases
            for refinement, seeds in seeds_by_refinement.items()
        ]
    }


PARTS: dict[str, Callable[[], dict[str, Any]]] = {
    "warpx": against_warpx,
    "convergence": lambda: refined(KILOHERTZ_CASES, {1.0: 3, 2.0: 2}),
    "sharp": lambda: refined(SHARP_CASES, {1.0: 4, 2.0: 2, 3.0: 1}),
    "large": lambda: refined(LARGE_CASES, {1.0: 1}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    simulate(Case(1.0, 25.0, 5.0, 0.1, 0.0))  # compiles, or loads the compiled kernels
    for part in parser.parse_args().parts:
        save(f"pic_accuracy_{part}", PARTS[part]())


if __name__ == "__main__":
    main()
