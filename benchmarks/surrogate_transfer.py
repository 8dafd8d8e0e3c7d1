"""Fine-tuning the shipped model on 30 shots of a virtual laser with hidden offsets.

The shots are logged by their nominal physics inputs, as a facility would log them. Errors are the
RMS of ln(predicted / true) on new settings, against the laser's noise-free truth.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import qmc

from adapters.laser import virtual
from benchmarks.store import save
from surrogate import optics
from surrogate.ensemble import Ensemble
from surrogate.training import train
from surrogate.transfer import fine_tune

SHOTS, NEW_SETTINGS, SEEDS = 30, 400, range(20)
# Focus is not varied and dispersion keeps one sign, so that the inputs of a row fix its knobs.
RANGES = {
    "energy_j": (0.3, 4.0),
    "gdd_fs2": (0.0, 500.0),
    "thickness_um": (0.1, 3.5),
    "preplasma_um": (0.0, 0.5),
}


def draw(count: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Space-filling knob settings, and the physics inputs that the data sheet gives for them."""
    unit = qmc.LatinHypercube(len(RANGES), seed=seed).random(count)
    knobs = pd.DataFrame({"focus_um": np.zeros(count)})
    for (name, (low, high)), column in zip(RANGES.items(), unit.T, strict=True):
        knobs[name] = low * (high / low) ** column if low else high * column
    tau_fs = optics.duration_fs(virtual.SHORTEST_FS, knobs["gdd_fs2"].to_numpy())
    a0 = optics.a0(knobs["energy_j"].to_numpy(), tau_fs, virtual.FOCAL_SPOT_UM)
    nominal = knobs[["thickness_um", "preplasma_um"]]
    return knobs, nominal.assign(a0=a0, tau_fs=tau_fs, n0_nc=virtual.DENSITY_NC)


def trial(model: Ensemble, seed: int) -> dict[str, Any]:
    """The models' errors on one laser, and how often the tuned interval holds a new shot."""
    laser = virtual.VirtualLaser("pic", seed)

    def fire(knobs: pd.DataFrame, first_shot: int) -> list[float]:
        settings = enumerate(knobs.to_dict("records"), first_shot)
        return [laser.fire(setting, shot)["e_max_mev"] for shot, setting in settings]

    (knobs, nominal), (new_knobs, new) = draw(SHOTS, seed), draw(NEW_SETTINGS, 1000 + seed)
    shots = nominal.assign(e_max_mev=fire(knobs, 0))
    truth = laser.true_outcomes(new_knobs)["e_max_mev"]
    models = {"untuned": model, "shots_alone": train(shots), "tuned": fine_tune(model, shots)}
    predicted = {name: each.predict(new) for name, each in models.items()}
    # No shots could teach more about the machine: what is left is the model's misfit to the truth.
    told = model.predict(laser.physics_inputs(new_knobs))
    predicted["told_the_offsets"] = told[["e_max_mev"]] * laser.offsets.energy_scale
    errors = {
        name: float(np.sqrt(np.mean(np.log(each["e_max_mev"] / truth) ** 2)))
        for name, each in predicted.items()
    }
    ends = predicted["tuned"]["e_max_mev_lo"], predicted["tuned"]["e_max_mev_hi"]
    return errors | {
        "tuned_over_better_rival": errors["tuned"] / min(errors["untuned"], errors["shots_alone"]),
        "coverage_95": pd.Series(fire(new_knobs, SHOTS)).between(*ends).mean(),
    }


def main() -> None:
    model = Ensemble.load()
    trials = pd.DataFrame([trial(model, seed) for seed in SEEDS])
    figures = {"median": trials.median().to_dict(), "seeds": trials.round(4).to_dict("list")}
    save("surrogate_transfer", {"model_hash": model.hash, **figures})


if __name__ == "__main__":
    main()
