"""Ablations and baselines, trained on the shipped model's runs and tested on the core box."""

from benchmarks.store import save
from loopctl.model_report import stored_runs
from surrogate.ensemble import Ensemble
from surrogate.evaluation import Evaluation
from surrogate.studies.baselines import compare_baselines


def main() -> None:
    model = Ensemble.load()
    tables = stored_runs(model)
    compared = compare_baselines(Evaluation(model, tables[0]), tables)
    save("surrogate_baselines", {"model_hash": model.hash, **compared})


if __name__ == "__main__":
    main()
