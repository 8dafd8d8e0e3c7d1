"""Run tools on tasks. With no --tools, store the curves of seeds 0 to 9 and sum them up."""

import argparse
import itertools
import warnings

from benchmarks.shots.runs import extend
from benchmarks.shots.summary import SEEDS, SHOTS, best_rule, score, store_curves, summarise
from benchmarks.shots.tasks import TASKS
from benchmarks.shots.tools import TOOLS
from benchmarks.store import save


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=[])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument(
        "--seeds", nargs=2, type=int, default=[SEEDS[0], SEEDS[-1]], metavar=("FIRST", "LAST")
    )
    parser.add_argument("--shots", type=int, default=SHOTS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if not options.tools:
        save("shots", summarise(store_curves()))
    for task, tool in itertools.product(options.tasks, options.tools):
        seeds = range(options.seeds[0], options.seeds[1] + 1)
        if runs := [run for seed in seeds if (run := extend(task, tool, seed, options.shots))]:
            scores = {rule: score(run.shares[rule] for run in runs) for rule in runs[0].shares}
            rule, best = best_rule(scores)
            last = " ".join(f"{run.shares[rule][-1]:.0%}" for run in runs)
            print(f"{task:<10}{tool:<23}{best}")
            print(
                f"  at the end: {last}; {sum(run.cpu_s for run in runs):.0f} s of CPU", flush=True
            )


if __name__ == "__main__":
    main()
