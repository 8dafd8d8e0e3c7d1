"""A relativistic, electromagnetic 1D particle-in-cell solver for the standard case."""

from adapters.pic.solver.driver import SOLVER_VERSION, Simulation, simulate
from adapters.pic.solver.resolution import estimate_cost_s

__all__ = ["SOLVER_VERSION", "Simulation", "estimate_cost_s", "simulate"]
