"""How well the optimum is held while the focus drifts one Rayleigh length over 5,000 shots."""

import numpy as np

from adapters.laser.virtual import RAYLEIGH_UM, VirtualLaser
from benchmarks.sixty_shots import (
    arguments,
    best_in_core_box,
    demo_problem,
    fire_one,
    recommended_value,
)
from benchmarks.store import save
from loopctl.optimiser import Optimiser

SHOTS = 5000
EARLY_SHOTS = 200


def main() -> None:
    options = arguments(__doc__, seeds=10)
    fired, recommended, frozen = [], [], []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        laser = VirtualLaser(options.truth, seed, drift_um_per_shot=RAYLEIGH_UM / SHOTS)
        optimiser, optimum = Optimiser(demo_problem(options.model), seed), best_in_core_box(laser)
        # The optimum keeps its height, since the focus stage can follow all the way.
        assert np.isclose(best_in_core_box(laser, SHOTS), optimum, rtol=0.005)
        values = []
        for shot in range(SHOTS):
            setpoint = fire_one(optimiser, laser, shot)
            values.append(laser.true_outcomes(setpoint, shot)["e_max_mev"][0])
            if shot == EARLY_SHOTS and (early := optimiser.best()):
                later = range(0, SHOTS, 50)
                held = [laser.true_outcomes(early.setting, each)["e_max_mev"] for each in later]
                frozen.append(np.mean(held) / optimum)
        fired.append(np.mean(values) / optimum)
        recommended.append(recommended_value(optimiser, laser, SHOTS) / optimum)
    figures = {
        **vars(options),
        "model_hash": optimiser.scene.model_hash,
        "mean_share_fired": round(float(np.mean(fired)), 3),
        "share_fired_by_seed": np.round(fired, 3),
        "mean_share_recommended_at_end": round(float(np.mean(recommended)), 3),
        "mean_share_if_frozen_after_200_shots": round(float(np.mean(frozen)), 3),
    }
    save("drift", figures)


if __name__ == "__main__":
    main()
