"""Coverage of the 95% interval by cross-validation: four times the runs that the test set has."""

import numpy as np
import pandas as pd

from benchmarks.store import save
from loopctl.model_report import stored_runs
from surrogate.calibration import LEVEL
from surrogate.ensemble import Ensemble
from surrogate.evaluation import Evaluation
from surrogate.metrics import binomial_interval
from surrogate.tables import read_table
from surrogate.training import train

FOLDS, CALIBRATION_SHARE = 5, 0.15


def main() -> None:
    paths = stored_runs(Ensemble.load())
    runs = pd.concat([read_table(path).assign(is_core=path == paths[0]) for path in paths])
    runs = runs[runs["split"].isin(["train", "calibration"])].reset_index(drop=True)
    rng = np.random.default_rng(1)
    fold, tables = rng.permutation(len(runs)) % FOLDS, []
    for held in range(FOLDS):
        split = np.where(rng.random(len(runs)) < CALIBRATION_SHARE, "calibration", "train")
        model = train(runs.assign(split=split)[fold != held], spectra=False)
        tables.append(Evaluation(model, runs[runs["is_core"] & (fold == held)]).coverage_table())
    groups = {}
    for name, folds in pd.concat(tables).groupby("group", sort=False):
        rows = int(folds["rows"].sum())
        covered = {each: np.average(folds[each], weights=folds["rows"]) for each in model.outputs}
        groups[str(name)] = {
            "rows": rows,
            "chance_allows": binomial_interval(rows, LEVEL),
        } | covered
    save("surrogate_coverage", groups)


if __name__ == "__main__":
    main()
