"""Chooses shots: a planner that fits and searches, and a fast loop that updates and picks."""

from loopctl.optimiser.advice import Forecast, Forecasts
from loopctl.optimiser.background import BackgroundPlanner
from loopctl.optimiser.optimiser import Optimiser
from loopctl.optimiser.plan import Plan, PlanFailure

__all__ = ["BackgroundPlanner", "Forecast", "Forecasts", "Optimiser", "Plan", "PlanFailure"]
