"""Small logs whose truth is known, and a campaign that runs in a second."""

from functools import partial

import numpy as np
import pandas as pd

from loopctl import Campaign

SCATTER = 0.1


def true_yield(z_um, gdd_fs2):
    return 1e10 * (0.2 + np.exp(-(((z_um - 25) / 50) ** 2) - (gdd_fs2 / 600) ** 2))


def scan(seed=0, burst=4):
    """A grid scan of 21 settings, whose best is z_um = 25 and gdd_fs2 = 0."""
    grid = [(z, gdd) for gdd in (-500.0, 0.0, 500.0) for z in np.arange(-75.0, 76, 25)]
    log = pd.DataFrame(np.repeat(grid, burst, axis=0), columns=["z_um", "gdd_fs2"])
    noise = np.random.default_rng(seed).lognormal(0, SCATTER, len(log))
    return log.assign(n_protons=true_yield(log.z_um, log.gdd_fs2) * noise)


def run_campaign(folder, shots, watcher=None, approve=None, **tables):
    """Focus and thickness on the virtual laser, with the background planner."""
    usual = {
        "knobs": {
            "focus_um": {"min": -100, "max": 100},
            "thickness_um": {"min": 0.1, "max": 3, "log": True},
        },
        "constants": {"energy_j": 3, "gdd_fs2": 0, "preplasma_um": 0.1},
        "outcomes": {"e_max_mev": {"log": True}},
        "goals": [{"maximize": "e_max_mev"}],
        "adapter": {"laser": {"truth": "analytic", "rate_hz": 30}},
        "stop": {"shots": shots},
    }
    file = folder.with_name(f"{folder.name}-{shots}.toml")
    Campaign.init(file, usual | tables)
    campaign = Campaign(file, folder)
    campaign.run(approve=approve, watcher=watcher and partial(watcher, campaign))
    return campaign
