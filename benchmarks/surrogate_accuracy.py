"""The shipped model on the frozen test runs, beside the ceiling that seed scatter sets."""

from benchmarks.store import save
from loopctl.model_report import evaluate_model, stored_runs
from surrogate.ensemble import Ensemble
from surrogate.evaluation import Evaluation
from surrogate.figures.maps import SLICE_A0, STANDARD
from surrogate.studies.importance import permutation_importance
from surrogate.studies.scans import scan


def main() -> None:
    model = Ensemble.load()
    tables = stored_runs(model)
    figures, core = evaluate_model(model, tables), Evaluation(model, tables[0])
    spread, top = core.belief.epistemic_sd, core.top_quartile
    kept = {name: figures[name] for name in ("model_hash", "tables", "ceiling", "coverage")}
    ratio = spread[top].mean(0) / spread[~top].mean(0)
    by_duration = [
        model.predict(core.frame.assign(tau_fs=tau_fs, n0_nc=20))["e_max_mev"]
        for tau_fs in (30, 60)
    ]
    thinning = scan(model, ["thickness_um"], STANDARD | {"a0": SLICE_A0}, 400)
    studies = {
        "median_cutoff_at_60_over_30_fs": (by_duration[1] / by_duration[0]).median(),
        "best_thickness_at_a0_20": thinning.best("e_max_mev", cautious=False),
        "importance_percent": permutation_importance(core).to_dict(),
        "spread_in_top_a0_quartile_over_rest": dict(zip(model.outputs, ratio, strict=True)),
    }
    save("surrogate_accuracy", kept | studies)


if __name__ == "__main__":
    main()
