"""What the gate rejects: inside the domain, beyond it, and in regions withheld from training."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from benchmarks.store import save
from loopctl.model_report import stored_runs
from surrogate.ensemble import Ensemble
from surrogate.evaluation import REGIME_EDGES, on_scale
from surrogate.tables import read_table
from surrogate.training import train

POINTS = 2000
HOLE_RADII = (0.22, 0.12)  # as shares of two inputs' ranges, around their middle


def in_domain(model: Ensemble, runs: pd.DataFrame) -> dict[str, Any]:
    """The share of test runs rejected: of all, and of each quartile of the cutoff."""
    test = runs[runs["split"] == "test"]
    rejected = ~model.predict(test)["in_distribution"]
    quartile = pd.qcut(test["e_max_mev"], 4, labels=False)
    return {
        "all": rejected.mean(),
        "by_cutoff_quartile": rejected.groupby(quartile).mean().tolist(),
    }


def beyond_domain(model: Ensemble, ranges: float) -> dict[str, Any]:
    """For each physical side of the domain, the share rejected and the share rightly blamed."""
    sides = {}
    for column, name in enumerate(model.inputs):
        for side, position in (("below", -ranges), ("above", 1 + ranges)):
            unit = np.random.default_rng(0).random((POINTS, len(model.inputs)))
            unit[:, column] = position
            x = model.input_map.from_unit(unit)
            if x[:, column].min() > 0:
                verdicts = model.gate.judge(x)
                sides[f"{name} {side}"] = {
                    "rejected": 1 - verdicts.admitted.mean(),
                    "blamed": (verdicts.blame == name).mean(),
                }
    return sides


def holes(model: Ensemble, runs: pd.DataFrame, radius: float) -> dict[str, Any]:
    """Withhold a disc in each pair of inputs in turn, and pool the counts."""
    unit = model.input_map.to_unit(model.settings(runs))
    from_middle = pd.DataFrame((unit - unit.min(0)) / np.ptp(unit, axis=0) - 0.5, runs.index)
    from_middle.columns = pd.Index(model.inputs)
    each = {
        " and ".join(pair): withheld(runs, (from_middle[list(pair)] ** 2).sum(axis=1) < radius**2)
        for pair in combinations(model.inputs, 2)
    }
    table = pd.json_normalize(list(each.values()))
    counts = table.filter(like="large_errors")
    pooled = table.drop(columns=counts.columns).mean().to_dict() | counts.sum().to_dict()
    return {"pooled": pooled, "each": each}


def withheld(runs: pd.DataFrame, region: "pd.Series") -> dict[str, Any]:
    """Train without a region, and judge all its runs against the in-domain test runs."""
    model = train(runs[~region & (runs["split"] != "test")], spectra=False)
    known, unknown = runs[~region & (runs["split"] == "test")], runs[region]

    def errors(rows: pd.DataFrame) -> Any:
        truth = [on_scale(model, k, rows[name].to_numpy()) for k, name in enumerate(model.outputs)]
        return model.mean(model.settings(rows)) - np.stack(truth, 1)

    inside, outside = (model.gate.judge(model.settings(rows)) for rows in (known, unknown))
    known_rms, unknown_rms = (np.sqrt((errors(rows) ** 2).mean(0)) for rows in (known, unknown))
    large = np.abs(errors(unknown)) > 3 * known_rms
    pairs = len(known) * len(unknown)
    return {
        "runs": len(unknown),
        "rejected": 1 - outside.admitted.mean(),
        "in_domain_rejected": 1 - inside.admitted.mean(),
        "auroc": mannwhitneyu(outside.spread, inside.spread).statistic / pairs,
        "rms_over_in_domain": dict(zip(model.outputs, unknown_rms / known_rms, strict=True)),
        "large_errors": {
            name: {"runs": mask.sum(), "rejected": (mask & ~outside.admitted).sum()}
            for name, mask in zip(model.outputs, large.T, strict=True)
        },
    }


def main() -> None:
    model = Ensemble.load()
    tables = {path.name: read_table(path) for path in stored_runs(model)}
    core = tables["core.parquet"].query("split != 'repeat'")
    figures = {
        "model_hash": model.hash,
        "in_domain_rejected": {name: in_domain(model, runs) for name, runs in tables.items()},
        "quarter_range_outside": beyond_domain(model, 0.25),
        "full_range_outside": beyond_domain(model, 1.0),
        "high_a0": withheld(core, core["a0"] > core["a0"].quantile(0.75)),
        "transparent": withheld(core, core["transmission"] > REGIME_EDGES[1]),
        "holes": {str(radius): holes(model, core, radius) for radius in HOLE_RADII},
    }
    save("surrogate_gate", figures)


if __name__ == "__main__":
    main()
