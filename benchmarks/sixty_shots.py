"""How good the recommendation is after 60 shots at the virtual laser, with the demo's campaign."""

import argparse
import string
import tomllib
from importlib.resources import files
from typing import Any

import numpy as np
from scipy.optimize import differential_evolution

from adapters.laser.truth import Array
from adapters.laser.virtual import KNOBS, VirtualLaser
from adapters.pic.case import CORE_BOX
from benchmarks.store import save
from loopctl.optimiser import Optimiser
from loopctl.problem import Observation, Problem

MARKS = (5, 10, 20, 30, 60)


def demo_problem(model: str = "shipped") -> Problem:
    template = files("loopctl.campaign").joinpath("template.toml").read_text(encoding="utf-8")
    tables = tomllib.loads(string.Template(template).substitute(seed=0))
    tables["prior"]["model"] = model
    return Problem.parse({key: tables[key] for key in Problem.model_fields if key in tables})


def best_in_core_box(laser: VirtualLaser, shot: int = 0) -> float:
    """The highest true cutoff at which the target really sees inputs inside the core box."""

    def loss(columns: Array) -> Array:
        settings = dict(zip(KNOBS, columns, strict=True))
        inputs = laser.physics_inputs(settings, shot)
        inside = np.all(
            [
                (inputs[name] >= box.low) & (inputs[name] <= box.high)
                for name, box in CORE_BOX.items()
            ],
            axis=0,
        )
        return np.asarray(-laser.true_outcomes(settings, shot)["e_max_mev"] * inside)

    bounds = [(CORE_BOX.get(name) or stage)[:2] for name, stage in KNOBS.items()]
    found = differential_evolution(
        loss,
        bounds,
        strategy="rand1bin",  # the default can settle on a lower one of the truth's peaks
        popsize=30,
        seed=0,
        tol=1e-3,
        polish=False,
        vectorized=True,
        updating="deferred",
    )
    return float(-found.fun)


def fire_one(optimiser: Optimiser, laser: VirtualLaser, shot: int) -> dict[str, float]:
    setpoint = optimiser.propose(shot).setpoint
    optimiser.observe(Observation(shot, setpoint, laser.fire(setpoint, shot)))
    optimiser.replan_if_due()
    return setpoint


def recommended_value(optimiser: Optimiser, laser: VirtualLaser, shot: int = 0) -> float:
    best = optimiser.best()
    assert best
    return float(laser.true_outcomes(best.setting, shot)["e_max_mev"][0])


def arguments(description: str | None, seeds: int) -> Any:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--first-seed", type=int, default=0, help="100 or more while tuning")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--truth", default="pic", choices=["pic", "analytic"])
    parser.add_argument("--model", default="shipped")
    return parser.parse_args()


def main() -> None:
    options = arguments(__doc__, seeds=10)
    shares = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        laser = VirtualLaser(options.truth, seed)
        optimiser, optimum = Optimiser(demo_problem(options.model), seed), best_in_core_box(laser)
        values = []
        for shot in range(MARKS[-1]):
            fire_one(optimiser, laser, shot)
            if shot + 1 in MARKS:
                values.append(recommended_value(optimiser, laser) / optimum)
        shares.append(values)
    figures = {
        **vars(options),
        "model_hash": optimiser.scene.model_hash,
        "median_share_by_shots": dict(zip(MARKS, np.median(shares, 0).round(3), strict=True)),
        "final_share_by_seed": np.round(shares, 3)[:, -1],
    }
    save("sixty_shots", figures)


if __name__ == "__main__":
    main()
