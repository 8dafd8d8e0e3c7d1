"""The shipped model on the frozen test runs, beside the ceiling that seed scatter sets."""

from benchmarks.store import save
from loopctl.model_report import evaluate_model, stored_runs
from surrogate.ensemble import Ensemble
from surrogate.evaluation import Evaluation
from surrogate.studies.importance import permutation_importance


def main() -> None:
    model = Ensemble.load()
    tables = stored_runs(model)
    figures, core = evaluate_model(model, tables), Evaluation(model, tables[0])
    spread, top = core.belief.epistemic_sd, core.top_quartile
    kept = {name: figures[name] for name in ("model_hash", "tables", "ceiling", "coverage")}
    ratio = spread[top].mean(0) / spread[~top].mean(0)
    studies = {
        "importance_percent": permutation_importance(core).to_dict(),
        "spread_in_top_a0_quartile_over_rest": dict(zip(model.outputs, ratio, strict=True)),
    }
    save("surrogate_accuracy", kept | studies)


if __name__ == "__main__":
    main()
