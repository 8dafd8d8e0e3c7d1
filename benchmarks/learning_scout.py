"""Does simulating before shooting reach an optimum that starts outside the gate?

The prior is trained on the stored runs with a0 up to 6, and the virtual laser is best at more than
twice that. The same campaign runs with and without a real PIC queue attached.
"""

import argparse
import logging
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import differential_evolution

from adapters.laser.virtual import KNOBS, VirtualLaser
from adapters.link.server import Server
from adapters.pic.case import INPUTS
from adapters.pic.dataset import PATHS
from adapters.pic.queue.backends import BuiltIn
from adapters.pic.queue.device import PicQueue
from adapters.pic.queue.executors import LocalExecutor
from benchmarks.store import save
from loopctl.campaign.campaign import Campaign
from loopctl.campaign.file import CampaignFile
from loopctl.optimiser import Optimiser
from loopctl.record.reader import Record
from surrogate.ensemble import Ensemble
from surrogate.tables import read_table
from surrogate.training import train

CUTOFF = "e_max_mev"
KNOWN_A0 = 6.0
SHOTS, RATE_HZ = 90, 1.0
CHECKPOINTS = (30, 60, 90)


def true_optimum(laser: VirtualLaser) -> tuple[dict[str, float], float]:
    found = differential_evolution(
        lambda x: -laser.true_outcomes(dict(zip(KNOBS, x, strict=True)))[CUTOFF],
        [stage[:2] for stage in KNOBS.values()],
        seed=0,
        vectorized=True,
        updating="deferred",
        polish=False,
    )
    return dict(zip(KNOBS, found.x, strict=True)), -found.fun


def admits(tables: dict[str, Any], model: Path, setting: dict[str, float]) -> bool:
    """The gate's verdict on knobs, mapped as the campaign maps them: with no hidden offsets."""
    file = CampaignFile.parse(tables | {"prior": tables["prior"] | {"model": str(model)}})
    inputs = Optimiser(file).physics_inputs(setting)
    return bool(Ensemble.load(model).predict(inputs)["in_distribution"].item())


def run(folder: Path, prior: Path, seed: int, address: str | None) -> dict[str, Any]:
    laser = VirtualLaser(seed=seed)
    optimum, highest = true_optimum(laser)
    tables = tomllib.loads(Campaign.demo(folder / "template", seed).file.read_text("utf-8"))
    tables["prior"]["model"] = str(prior)
    tables["adapter"]["laser"]["rate_hz"] = RATE_HZ
    if address:
        tables["simulator"] = {"address": address}
    shares: dict[int, float] = {}

    def score(status: dict[str, Any]) -> None:
        if status["shots"] in CHECKPOINTS and status["best"]:
            value = laser.true_outcomes(status["best"])[CUTOFF][0]
            shares[status["shots"]] = round(value / highest, 3)

    campaign = Campaign.init(folder / "laser.toml", tables)
    campaign.run(SHOTS, watcher=score)
    with Record(campaign.folder) as record:
        events = [entry.body for entry in record.entries("event")]
    hashes = [event["model_hash"] for event in events if "model_hash" in event]
    models = [prior, campaign.folder / "models" / hashes[-1] if hashes else prior]
    at_optimum = laser.physics_inputs(optimum)
    gaps_s = campaign.shots(spectra=False)["time_utc"].dropna().diff().dt.total_seconds()
    return {
        "share_of_optimum": shares,
        "a0_at_optimum": round(at_optimum["a0"][0], 1),
        "optimum_admitted_before_after": [admits(tables, model, optimum) for model in models],
        "true_inputs_admitted_before_after": [
            Ensemble.load(model).predict(at_optimum)["in_distribution"].item() for model in models
        ],
        "simulations": sum("inputs" in event for event in events),
        "models": len(hashes),
        "longest_gap_between_shots_s": round(gaps_s.max(), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", help="other seeds; these are not saved")
    seeds = parser.parse_args().seeds
    logging.disable(logging.WARNING)
    runs = read_table(PATHS["core"])
    figures: dict[str, Any] = {"alone": [], "with_queue": []}
    with tempfile.TemporaryDirectory() as scratch:
        folder, prior = Path(scratch), Path(scratch) / "prior"
        train(runs[runs["a0"] <= KNOWN_A0], INPUTS, [CUTOFF], spectra=False).save(prior)
        queue = PicQueue(BuiltIn(), LocalExecutor(1), folder / "runs")
        with Server(queue, "tcp://127.0.0.1:0", folder / "journal") as server:
            for seed in seeds or range(3):
                for name, address in (("alone", None), ("with_queue", server.address)):
                    figures[name].append(run(folder / f"{name}-{seed}", prior, seed, address))
    figures["median_share_of_optimum"] = {
        name: {
            shots: np.median([each["share_of_optimum"][shots] for each in results])
            for shots in CHECKPOINTS
        }
        for name, results in figures.items()
    }
    if seeds:
        print(figures)
    else:
        save("learning_scout", figures)


if __name__ == "__main__":
    main()
