"""Closed-loop laser-ion experiments and PIC studies. Import everything from here."""

import importlib
from typing import Any

# Names load on first use, so that importing loopctl does not wait for torch.
_HOMES = {
    "AxNode": "loopctl.ecosystem.ax_node",
    "BackgroundPlanner": "loopctl.optimiser",
    "Campaign": "loopctl.campaign.campaign",
    "Case": "adapters.pic.case",
    "CorrectedModel": "loopctl.optimiser.botorch_model",
    "Decision": "loopctl.problem",
    "Declaration": "adapters.protocol",
    "Device": "adapters.link.device",
    "Ensemble": "surrogate.ensemble",
    "EnsembleModel": "loopctl.optimiser.botorch_ensemble",
    "EpicsDevice": "adapters.epics.device",
    "FunctionDevice": "adapters.link.device",
    "Generator": "loopctl.generator",
    "InputError": "surrogate.errors",
    "Knob": "adapters.protocol",
    "Learner": "loopctl.learning.learner",
    "Limit": "adapters.protocol",
    "Link": "adapters.link.client",
    "Measurement": "adapters.protocol",
    "Observation": "loopctl.problem",
    "Optimiser": "loopctl.optimiser",
    "Problem": "loopctl.problem",
    "Recommendation": "loopctl.problem",
    "Run": "adapters.pic.case",
    "Server": "adapters.link.server",
    "Shot": "adapters.link.device",
    "Snapshots": "adapters.pic.solver.snapshots",
    "Status": "adapters.protocol",
    "UnitCube": "loopctl.optimiser.botorch_cube",
    "VirtualLaser": "adapters.laser.virtual",
    "WatchServer": "loopctl.monitor.server",
    "ax_client": "loopctl.ecosystem.ax_client",
    "ax_optimiser": "loopctl.ecosystem.ax_client",
    "campaign_to_ax": "loopctl.ecosystem.ax_client",
    "check_adapter": "adapters.link.contract",
    "create_keys": "adapters.link.security",
    "estimate_cost_s": "adapters.pic.solver",
    "evaluate": "surrogate.evaluation",
    "evaluate_model": "loopctl.model_report",
    "extend": "surrogate.training",
    "fine_tune": "surrogate.transfer",
    "import_runs": "adapters.pic.queue.importing",
    "read_spectrum": "surrogate.tables",
    "read_table": "surrogate.tables",
    "replay_log": "loopctl.replay.replay",
    "scan": "surrogate.studies.scans",
    "serve": "adapters.link.server",
    "serve_pic": "adapters.pic.queue.device",
    "simulate": "adapters.pic.solver",
    "simulate_table": "loopctl.simulation",
    "train": "surrogate.training",
    "write_map": "loopctl.model_report",
    "write_replay_report": "loopctl.replay.report",
    "write_snapshot_page": "loopctl.kinetics",
    "write_table": "surrogate.tables",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'loopctl' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
